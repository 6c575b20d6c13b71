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

_RESHAPES = ("reshape", "reshape_as", "flatten", "ravel")
_CONVERSIONS = ("to", "type_as", "contiguous")
_IDLE_OPERATORS = ("type_as", "dropout", "feature_dropout", "atleast_1d", "atleast_2d", "atleast_3d")
"""These return their operand when they have nothing to do, although their schemas do not say so."""


def viewed(node: AtenNode) -> Tensor | None:
    """The operand of which the node's results are views. None if they have memory of their own.

    A schema says only that a result may share memory. The strides and the types tell whether it does.
    """
    schema, base, result = (
        node.schema,
        next(iter(node.arguments), None),
        next(filter(None, node.results), None),
    )
    if not (schema and isinstance(base, Tensor) and result):
        return None
    if schema.writes:  # An operator such as `transpose_` changes only the sizes and the strides.
        return base if node.target.removesuffix("_") in view_operators() else None
    if not any(schema.aliases) and node.target not in _IDLE_OPERATORS:
        return None
    if "dropout" in node.target:
        return None if all(node.arguments[1:3]) else base
    before, after = node.strides
    if node.target in _CONVERSIONS:
        flags = [each for each in node.arguments[1:] if isinstance(each, bool)]
        is_moved = any(size > 1 and a != b for size, a, b in zip(base.shape, before, after, strict=False))
        is_copy = is_moved or base.dtype != result.dtype or node.keywords.get("copy") or any(flags[1:])
        return None if is_copy else base
    if node.target in _RESHAPES and before:
        try:
            np.reshape(as_strided(np.empty(1, np.uint8), base.shape, before), result.shape, copy=False)
        except ValueError:
            return None
    return base


def written_through(emit: AtenEmitter, view: AtenNode, result: Tensor, base: str, value: str) -> str:
    """The tensor `base` after a write of `value` into the `result` of a view of it.

    The view is translated on its own, and its steps are undone from last to first.
    """
    source = replace(emit.tensor(base), name="base", values=None)
    scratch, steps = AtenEmitter([source], keeps_names=False), list[tuple[Op, Shape]]()
    scratch.start(view)
    found, _ = translated(scratch, view, lambda tensor: source.name)
    name = found[view.results.index(result)] if found else None
    while (op := scratch.ops.get(name or "")) and op.kind in ("reshape", "transpose", "slice"):
        steps.insert(0, (op, scratch.shape(name := op.inputs[0])))
    if name != source.name:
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
