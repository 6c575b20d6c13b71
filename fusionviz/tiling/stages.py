"""The stages of a reduction that is not finished in one go: statistics, partial results and the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from fusionviz.ir.formulas import typed_formula
from fusionviz.ir.index_map import Index, IndexMap, Layout
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Operand, Reduce, Scalar, parts
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.tiling.regions import Region, Span

PARTIAL_DTYPE = "float32"
"""The type in which partial results are priced. Their values have the type of their reduction."""


class PartialResult(NamedTuple):
    """A value that each tile of a split leaves in slow memory for the final pass."""

    reduce: Reduce
    collapsed: Sequence[int]
    """The axes of the op's result along which it does not vary."""

    def shape(self, op: Op) -> Shape:
        return tuple([extent for axis, extent in enumerate(op.result.shape) if axis not in self.collapsed])

    def tensor(self, op: Op, split: int) -> Tensor:
        return Tensor(f"{op.name} partial {self.reduce.name}", (split, *self.shape(op)), PARTIAL_DTYPE)


def reductions_in(value: Scalar) -> list[Reduce]:
    """The largest first, so each comes before those that it uses."""
    found = dict.fromkeys(part for part in parts(value) if isinstance(part, Reduce))
    return sorted(found, key=lambda each: -len(list(parts(each))))


def partial_results(value: Scalar, index_map: IndexMap) -> list[PartialResult]:
    """The statistics of an online softmax do not read the right operand, so all columns share them."""
    return [
        PartialResult(reduce, () if 1 in _operands_in(reduce) else index_map.normalized or index_map.columns)
        for reduce in reductions_in(value)
        if not reduce.is_count
    ]


def statistics_map(op: Op, index_map: IndexMap) -> IndexMap:
    """The first pass of a softmax or a norm, as a reduce of its first operand."""
    axes, shape = sorted(index_map.normalized), op.result.shape
    indices = tuple(Index(reduction=axes.index(at)) if at in axes else Index(at) for at in range(len(shape)))
    unread = [Layout.UNREAD] * (len(index_map.operands) - 1)
    return IndexMap((indices, *unread), tuple(shape[axis] for axis in axes), len(axes))


def split_maps(op: Op, operands: Sequence[Tensor], index_map: IndexMap) -> tuple[IndexMap, IndexMap]:
    """What the two passes of a split read. The final pass reads what no reduction does, such as a bias."""
    inside = set().union(*map(_operands_in, reductions_in(typed_formula(op, operands))))
    first = [each if at in inside else Layout.UNREAD for at, each in enumerate(index_map.operands)]
    final = [Layout.UNREAD if at in inside else each for at, each in enumerate(index_map.operands)]
    return index_map._replace(operands=tuple(first)), IndexMap(tuple(final))


def collapsed(region: Region, axes: Sequence[int]) -> Region:
    spans = [Span(0, 1) if axis in axes else span for axis, span in enumerate(region.spans)]
    return Region(region.nest, tuple(spans))


def _operands_in(value: Scalar) -> set[int]:
    return {part.position for part in parts(value) if isinstance(part, Operand)}
