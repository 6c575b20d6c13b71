"""The partial results of a split: how its first pass stores them, and how its final pass combines them."""

from collections.abc import Mapping, Sequence
from math import prod

from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Call, Expr, Let, Previous, Reduce, cast
from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.compute import read_of
from fusionviz.loopir.names import Declarations
from fusionviz.loopir.nodes import Assign, Block, Buffer, BufferLoad, BufferStore, MemorySpace, Range, Read
from fusionviz.loopir.scopes import SPLIT
from fusionviz.tiling.stages import PartialResult


class PartialTensors:
    """The tensors in slow memory that hold one op's partial results. Their first axis is the split."""

    def __init__(
        self, declarations: Declarations, op: Op, results: Sequence[PartialResult], split: int
    ) -> None:
        self._declarations, self._results, self._split = declarations, results, split
        self._tensors = []
        for result in results:
            tensor = result.tensor(op, split)
            region = tuple(
                Range(f"d{at}", constant(0), constant(size)) for at, size in enumerate(tensor.shape)
            )
            self._tensors.append(
                declarations.buffer(
                    tensor, "", MemorySpace.WORKSPACE, region, tensor.shape, result.reduce.dtype, tensor.name
                )
            )

    def stores(self, tile: Buffer, values: Mapping[Expr, Read]) -> Block:
        """Store the value of each reduction, for the region of `tile`."""
        block: Block = ()
        for result, whole in zip(self._results, self._tensors, strict=True):
            part = self._part(result, whole, tile, steps_of(SPLIT, 1, self._split), 1)
            block += Assign(part, values[result.reduce]), BufferStore(whole, part)
        return block

    def loads(self, tile: Buffer, step: Range, size: int) -> tuple[Block, dict[str, Expr]]:
        """Load what `size` tiles of the split have stored. Also gives the value for each reduction's name."""
        loads, values = [], dict[str, Expr]()
        for result, whole in zip(self._results, self._tensors, strict=True):
            part = self._part(result, whole, tile, step, size)
            loads.append(BufferLoad(part, whole))
            values[result.reduce.name] = read_of(part)
        return tuple(loads), values

    def _part(self, result: PartialResult, whole: Buffer, tile: Buffer, step: Range, count: int) -> Buffer:
        collapsed = [f"d{axis}" for axis in result.collapsed]
        axes = [
            each for each in zip(tile.region, tile.shape, strict=True) if each[0].variable not in collapsed
        ]
        region, shape = (step, *[each for each, _ in axes]), (count, *[size for _, size in axes])
        return self._declarations.buffer(
            whole.tensor, "tile", MemorySpace.REGISTERS, region, shape, whole.dtype
        )


def steps_of(name: str, size: int, split: int) -> Range:
    """The split's axis, at the `size` tiles that a loop variable names."""
    start = variable(name).times(size)
    return Range("r0", start, start.plus(size).apply("min", split) if split % size else start.plus(size))


def terms_of_part(part: Affine, extents: Sequence[int], axis: int, depth: int, split: int) -> Affine:
    """How many terms one tile of a split takes, when slices of `depth` along `axis` are dealt out in turn."""
    rounds, rest = divmod(extents[axis], depth * split)
    last = constant(rest).plus(part, -depth).apply("max", 0).apply("min", depth)
    return last.plus(rounds * depth).times(prod(extents) // extents[axis])


def combined(value: Expr, partial: Mapping[str, Expr], *, of_part: bool = False) -> Expr:
    """The formula with each reduction running over its partial results instead of its terms.

    A partial result is corrected just as the running one is, so `of_part` puts it in place of `Previous`.
    """
    match value:
        case Reduce(name, combiner, _, None, merge):
            return Reduce(name, combiner, partial[name] if merge is None else combined(merge, partial))
        case Reduce(name, combiner, _, rescale) if rescale is not None:
            term = cast(combined(rescale, partial, of_part=True), value.dtype)
            return Reduce(name, combiner, term, combined(rescale, partial))
        case Previous(name) if of_part or value.of_part:
            return partial[name]
        case Let(name, named):
            return Let(name, combined(named, partial, of_part=of_part))
        case Call():
            return value.mapped(lambda each: combined(each, partial, of_part=of_part))
    return value
