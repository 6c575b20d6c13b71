"""Replaces the calls of a model's local functions by the functions' nodes."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy

import onnx
from onnx import shape_inference

from fusionviz.importers.onnx.subgraphs import every_node
from fusionviz.ir.errors import FormatError
from fusionviz.ir.limits import MAX_NESTING, MAX_OPS

FunctionKey = tuple[str, str, str]
"""A domain, a name and an overload."""

_REFUSALS = (RuntimeError, ValueError, onnx.checker.ValidationError, shape_inference.InferenceError)


def inlined(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[onnx.NodeProto]]:
    """The model without local functions, and its calls of functions of another opset.

    Calls that ONNX cannot inline stay, and become opaque ops.
    """
    _check_size(model)
    if not model.functions:
        return model, []
    # Functions of another opset come last, so that the others' values have the names that schedules know.
    given = _with_default_attributes(model)
    result, functions = _inlined_by_onnx(given), deepcopy(_functions_of(given))
    calls = [node for node in result.graph.node if _callee(node) in functions]
    for function in functions.values():
        _adopt_opsets(function, given)
    for _ in range(MAX_NESTING):
        if functions.keys().isdisjoint(map(_callee, every_node(result.graph.node))):
            break
        del result.functions[:]  # ONNX may have dropped one that a converted function still calls.
        result.functions.extend(functions.values())
        if (further := _inlined_once_more(result)).graph.node == result.graph.node:
            break
        result = further
    return result, calls


def _inlined_once_more(model: onnx.ModelProto) -> onnx.ModelProto:
    """Converts a function's nodes to the model's opset only if there is nothing else to inline."""
    if (result := _inlined_by_onnx(model)).graph.node == model.graph.node:
        with suppress(*_REFUSALS):  # The conversion needs the types of the operands.
            return _inlined_by_onnx(shape_inference.infer_shapes(model), convert_version=True)
    return result


def _inlined_by_onnx(model: onnx.ModelProto, *, convert_version: bool = False) -> onnx.ModelProto:
    from onnx.inliner import inline_local_functions

    try:
        return inline_local_functions(model, convert_version)
    except _REFUSALS:
        return model


def _functions_of(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def _callee(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def _check_size(model: onnx.ModelProto) -> None:
    functions, sizes = _functions_of(model), dict[FunctionKey, int]()

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise FormatError(f"its local functions call themselves, or nest more than {MAX_NESTING} deep")
        calls = list(map(_callee, every_node(nodes)))
        for key in calls:
            if key in functions and key not in sizes:
                sizes[key] = size(functions[key].node, depth + 1)
        return sum(sizes.get(key, 1) for key in calls)

    # Much of an export is constants and shape arithmetic, which fold away.
    if (count := size(model.graph.node, 0)) > 4 * MAX_OPS:
        raise FormatError(f"it has {count:,} nodes, more than the limit of {4 * MAX_OPS:,}")


def _with_default_attributes(given: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each call states its function's default attributes, which ONNX's inliner ignores."""
    model = deepcopy(given)
    functions = _functions_of(model)
    for call in (node for owner in (model.graph, *model.functions) for node in every_node(owner.node)):
        if function := functions.get(_callee(call)):
            stated = {each.name for each in call.attribute}
            call.attribute.extend(each for each in function.attribute_proto if each.name not in stated)
    return model


def _adopt_opsets(function: onnx.FunctionProto, model: onnx.ModelProto) -> None:
    """Give the function the model's version of each domain in which its nodes mean the same in both."""
    versions = {each.domain: each.version for each in model.opset_import}
    for own in function.opset_import:
        wanted = versions.get(own.domain, own.version)
        op_types = {node.op_type for node in every_node(function.node) if node.domain == own.domain}
        if all(
            _revision(each, own.version, own.domain) == _revision(each, wanted, own.domain)
            for each in op_types
        ):
            own.version = wanted


def _revision(op_type: str, opset: int, domain: str) -> int | None:
    """The opset in which the op last changed. None for an op that ONNX does not know."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain).since_version
    except onnx.defs.SchemaError:
        return None
