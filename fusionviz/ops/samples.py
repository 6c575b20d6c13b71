"""The range from which a tensor's test values are drawn, so that results are finite and near 1."""

from collections.abc import Iterator
from typing import NamedTuple

from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import Tensor, integer_range
from fusionviz.ops.scatter import SCATTER
from fusionviz.ops.view import GATHER

_MOST_CLASSES = 2**24
_SMALL_INTEGERS = ("int8", "uint8", "int4", "uint4", "int2", "uint2")


class SampleRange(NamedTuple):
    low: float
    high: float
    """Values are below it. They are whole numbers if it is an `int`."""
    distinct_along: int | None = None
    """For the indices of a scatter: the axis along which they differ, if they cannot all differ."""
    is_mask: bool = False
    """A mask should be mostly ones."""


def sample_range(graph: Graph, tensor: Tensor) -> SampleRange:
    uses = list(_uses(graph, tensor.name))
    is_positive = any(place in op.definition.positive for op, place in uses)
    if counts := [count for op, place in uses if (count := _valid_indices(graph, op, place)) is not None]:
        count = max(min(counts), 1)
        axes = (_distinct_axis(tensor, count, op) for op, _ in uses if op.access is SCATTER)
        return SampleRange(0, count, next((axis for axis in axes if axis is not None), None))
    if "float" not in tensor.dtype and tensor.dtype not in _SMALL_INTEGERS:
        return SampleRange(int(is_positive), 2, is_mask=True)  # A wide integer or a flag is probably one.
    if "float" not in tensor.dtype:
        return SampleRange(
            1 if is_positive else 0 if tensor.dtype[0] == "u" else -2, 2 if tensor.dtype == "int2" else 3
        )
    if is_positive:
        return SampleRange(0.5, 1.5)
    is_weight = tensor.name in graph.weight_names
    terms = [op.terms for op, place in uses if op.access.contracts and place < 2 and (is_weight or place)]
    reach = (3 / max([1, *terms])) ** 0.5
    return SampleRange(-reach, reach)


def _distinct_axis(indices: Tensor, count: int, scatter: Op) -> int | None:
    if indices.elements <= count:
        return 0
    is_elementwise = indices.name == scatter.inputs[2] and len(indices.shape) == len(scatter.result.shape)
    return int(scatter.attrs["axes"][0]) if is_elementwise else None


def _valid_indices(graph: Graph, op: Op, place: int) -> int | None:
    """How many values this operand can take, if it is an index or is reduced to one by a remainder."""
    if op.declared:
        return None
    first, *others = (graph.tensor[name] for name in op.inputs)
    if op.access is GATHER and place:
        return int(first.shape[op.attrs["axis"]])
    if op.access is SCATTER and place > 1:
        axis = op.attrs["axes"][place - 2]
        return int(first.shape[axis] - (others[0].shape[axis] - 1) * op.attrs["consecutive"])
    if op.label == "OneHot" and not place:  # Its indices may be floats. One axis counts the classes.
        return min(op.result.shape, default=1)
    if op.kind == "mod" and not place and integer_range(op.result.dtype) and others[0].values:
        return int(min(*map(abs, others[0].values), _MOST_CLASSES))
    return None


def _uses(graph: Graph, name: str) -> Iterator[tuple[Op, int]]:
    """The ops that read a tensor, through views and casts, each with the operand's position."""
    pending, seen = [name], {name}
    while pending:
        source = pending.pop()
        for op in map(graph.op.__getitem__, graph.readers[source]):
            if op.family is not Family.VIEW and op.kind != "cast":
                yield from ((op, place) for place, each in enumerate(op.inputs) if each == source)
            elif op.name not in seen:
                seen.add(op.name)
                pending.append(op.name)
