"""Which results share memory with an operand, and how a write into such a view changes that operand."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators import translated
from fusionviz.importers.aten.operators.views import permute, slice_scatter
from fusionviz.importers.aten.program import AtenNode
from fusionviz.importers.aten.schemas import view_operators
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import Shape, Tensor

_RESHAPES = ("reshape", "reshape_as", "flatten")
_CONVERSIONS = ("to", "type_as", "contiguous")
_UNDECLARED_VIEWS = {"type_as", "dropout", "feature_dropout", "atleast_1d", "atleast_2d", "atleast_3d"}
_UNDECLARED_VIEWS |= {"broadcast_tensors", "meshgrid", "einsum"}
"""These can return views of their operands, although their schemas do not say so."""


def viewed(node: AtenNode, position: int = 0) -> Tensor | None:
    """The operand of which the result at `position` is a view. None if that has memory of its own.

    A schema says only that a result may share memory. The strides and the types tell whether it does.
    """
    schema, operands, result = node.schema, node.operands(), next(filter(None, node.results), None)
    if not (schema and operands and result):
        return None
    base = operands[0]
    if schema.writes:  # An operator such as `transpose_` changes only the sizes and the strides.
        return base if node.target.removesuffix("_") in view_operators() else None
    if not any(schema.aliases) and node.target not in _UNDECLARED_VIEWS:
        return None
    if node.target == "einsum":
        return base if not operands[1:] and base.elements == result.elements else None
    if isinstance(node.arguments[0], list):
        return operands[position]
    if "dropout" in node.target:
        return None if all(node.arguments[1:3]) else base
    before, after = node.strides
    if node.target in _CONVERSIONS:
        flags = [each for each in node.arguments[1:] if isinstance(each, bool)]
        is_moved = any(size > 1 and a != b for size, a, b in zip(base.shape, before, after, strict=False))
        is_copy = is_moved or base.dtype != result.dtype or node.keywords.get("copy") or any(flags[1:])
        return None if is_copy else base
    if node.target not in (*_RESHAPES, "ravel") or not before:
        return base
    layout = as_strided(np.empty(1, np.uint8), base.shape, before)  # None of its elements is ever read.
    if node.target == "ravel":
        return base if layout.flags.c_contiguous else None
    try:
        np.reshape(layout, result.shape, copy=False)
    except ValueError:
        return None
    return base


def written_through(emit: AtenEmitter, view: AtenNode, result: Tensor, base: str, value: str) -> str:
    """The tensor `base` after a write of `value` into the `result` of a view of it.

    The view is translated on its own, and its steps are undone from last to first.
    """
    position, steps = view.results.index(result), list[tuple[Op, Shape]]()
    scratch = AtenEmitter([replace(each, values=None) for each in view.operands()], keeps_names=False)
    scratch.start(view)
    found, _ = translated(scratch, view, lambda operand: operand.name)
    name = found[position] if found else None
    while (op := scratch.ops.get(name or "")) and op.kind in ("reshape", "transpose", "slice"):
        steps.insert(0, (op, scratch.shape(name := op.inputs[0])))
    if (source := viewed(view, position)) is None or name != source.name:
        return emit.opaque(f"{view.target}_scatter", [base, value], emit.tensor(base))
    return _undone(emit, steps, base, value)


def _undone(emit: AtenEmitter, steps: list[tuple[Op, Shape]], base: str, value: str) -> str:
    """Each step comes with the shape of its operand. Only a slice needs the operand's old value."""
    if not steps:
        return value
    (step, shape), *later = steps
    inner = emit(step.kind, base, **step.attrs) if any(op.kind == "slice" for op, _ in later) else base
    value = _undone(emit, later, inner, value)
    if step.kind == "reshape":
        return emit.reshape(value, shape)
    if step.kind == "transpose":
        return permute(emit, value, np.argsort(step.attrs["perm"]).tolist())
    return slice_scatter(
        emit, base, value, *(step.attrs[key][0] for key in ("axes", "starts", "ends", "steps"))
    )
