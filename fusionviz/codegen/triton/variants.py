"""A kernel's programs: the one that was priced, one for any size, and those with the next best tiles."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from fusionviz.codegen.triton.formulas import NoFormulaError
from fusionviz.codegen.triton.kernel import KernelWriter, Written
from fusionviz.codegen.triton.launcher import Program, has_same_code
from fusionviz.codegen.triton.sizes import Probes
from fusionviz.cost.results import KernelCost
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import TileChoice
from fusionviz.tiling.batch import power_of_two

_MOST_TUNED, _MOST_TRIED = 4, 24
"""How many other tiles the autotuner gets, and how many are printed in order to find those."""


class Variant(NamedTuple):
    program: Program
    others: Sequence[Program]
    """The same code with other tiles."""


class Variants:
    def __init__(self, writer: KernelWriter, probes: Probes | None, *, autotune: bool) -> None:
        self._writer, self._probes, self._autotune = writer, probes, autotune
        graphs = probes.graphs if probes else ()
        fixed = set.intersection(*map(_extents, graphs)) if graphs else set()
        self._probed = [
            KernelWriter(
                each,
                writer.flow.schedule,
                writer.model.hardware,
                writer.sizes,
                _extents(each) - fixed,
                writer.caches,
            )
            for each in graphs
        ]

    def shapes(self, names: Sequence[str]) -> list[object]:
        """The tensors' shapes at other sizes, which tell apart kernels that are alike only by chance."""
        return [
            (tensor.shape, tensor.band, tensor.values, name in each.graph.op and each.graph.op[name].attrs)
            for each in self._probed[:1]
            for name in names
            for tensor in [each.graph.tensor[name]]
        ]

    def of(self, index: int, priced: KernelCost, exact: Written) -> tuple[Variant | None, Variant | None]:
        """The kernel for the priced sizes, and that for others. If one serves both, the first is None."""
        rivals = self._rivals(index, priced) if self._autotune and exact.program.functions else []
        own = _with_others(exact.program, (self._writer.written(index, each).program for each in rivals))
        if not self._probes:
            return own, None
        attempts = self._attempts(index, priced) if exact.program.functions else iter([priced.choice])
        for choice in attempts:
            if general := self._general(index, choice, exact):
                if choice == self._pinned(index, priced, priced.choice) and general.form == exact.form:
                    others = (
                        self._general(index, self._pinned(index, priced, each), exact) for each in rivals
                    )
                    return None, _with_others(general.program, (each.program for each in others if each))
                return own, Variant(general.program, ())
        programs = [each.in_pytorch(index).program for each in self._probed]
        return own, Variant(self._probes.formulas.unified(programs), ())

    def _general(self, index: int, choice: TileChoice, exact: Written) -> Written | None:
        assert self._probes
        try:
            versions = [each.written(index, choice, exact) for each in self._probed]
            program = self._probes.formulas.unified([each.program for each in versions])
        except (NoFormulaError, FusionvizError):
            return None
        # The blocks' sizes are constants, and so must not follow the graph's.
        is_fixed = all(type(size) is int for each in program.functions for size in each.tile.values())
        is_sound = is_fixed and program.runs_in == exact.program.runs_in
        return versions[0]._replace(program=program) if is_sound else None

    def _attempts(self, index: int, priced: KernelCost) -> Iterator[TileChoice]:
        """The priced tile with and without its split, and then the best one for the largest sizes."""
        probed, pinned = self._probed[0], self._pinned(index, priced, priced.choice)
        if _may_miss_an_edge(self._writer.graph, probed.graph, priced.ops):
            return
        for choice in dict.fromkeys([pinned, pinned._replace(split=None), TileChoice(split=1)]):
            try:
                cost = probed.price(index, choice)
            except FusionvizError:
                continue
            if cost.fits or not priced.fits:
                yield choice if choice.tile else cost.choice

    def _pinned(self, index: int, priced: KernelCost, choice: TileChoice) -> TileChoice:
        """An axis or a reduction that a tile takes whole gets a loop, if it grows with a size."""
        if not isinstance(choice.tile, tuple) or not priced.tiles:
            return choice
        graph, probed = self._writer.graph, self._probed[0]
        try:
            extents = probed.price(index, choice).extents
        except FusionvizError:
            return choice
        tile = tuple(
            power_of_two(own) if size >= own != other else size
            for size, own, other in zip(choice.tile, priced.extents, extents, strict=False)
        )
        depths = dict(choice.depths)
        for name in priced.ops:
            own, other = (max(x.op[name].terms, x.op[name].reduced_elements) for x in (graph, probed.graph))
            if own != other:
                depth = min(depths.get(name) or choice.depth or own, -(-own // (choice.split or 1)))
                depths[name] = depth if depth < own else power_of_two(own)
        return choice._replace(tile=tile, depths=tuple(sorted(depths.items())))

    def _rivals(self, index: int, priced: KernelCost) -> list[TileChoice]:
        """The fastest tiles that fit, of those near the priced one and near the automatic one."""
        best = self._writer.price(index, TileChoice(split=priced.split or 1)).choice
        choices = dict.fromkeys(each for start in (priced.choice, best) for each in _neighbours(start))
        costs = [self._writer.price(index, each) for each in choices]
        ranked = sorted((each for each in costs if each.fits), key=lambda each: each.latency)
        return list(dict.fromkeys(each.choice for each in ranked if each.choice != priced.choice))[
            :_MOST_TRIED
        ]


def _may_miss_an_edge(graph: Graph, probe: Graph, ops: Sequence[str]) -> bool:
    """Whether a slice of a fixed length follows an op with edges, such as a concat, on an axis that grows.

    The slice may then reach an edge only at small sizes, and the code for large ones would leave that out.
    """
    growing: set[str] = set()
    for op in map(graph.op.__getitem__, graph.in_order(ops)):
        other = probe.op[op.name]
        if not growing.isdisjoint(op.inputs):
            growing.add(op.name)
            before = zip(graph.tensor[op.inputs[0]].shape, probe.tensor[op.inputs[0]].shape, strict=True)
            after = zip(op.result.shape, other.result.shape, strict=True)
            if op.kind == "slice" and any(
                a != b and c == d for (a, b), (c, d) in zip(before, after, strict=True)
            ):
                return True
        elif op.kind in ("concat", "pad") or op.family is Family.WINDOW:
            pairs = zip(op.result.shape, other.result.shape, graph.tensor[op.inputs[0]].shape, strict=False)
            if any(
                own != probed and (own != given or op.family is Family.WINDOW) for own, probed, given in pairs
            ):
                growing.add(op.name)
    return False


def _neighbours(choice: TileChoice) -> Iterator[TileChoice]:
    """With the depth and each of the three longest sides halved, kept or doubled."""
    assert isinstance(choice.tile, tuple)
    sizes = [*choice.tile, choice.depth or 0]
    varied = [*sorted(range(len(choice.tile)), key=lambda at: (sizes[at], at))[-3:], len(choice.tile)]
    options = [
        sorted({size, max(size // 2, 1), size * 2}) if at in varied and size > 1 else [size]
        for at, size in enumerate(sizes)
    ]
    for *tile, depth in product(*options):
        yield choice._replace(tile=tuple(tile), depth=depth or None, stock=False)


def _with_others(program: Program, candidates: Iterator[Program]) -> Variant:
    def is_alike(other: Program) -> bool:
        pairs = zip(program.functions, other.functions, strict=False)
        return other.statements == program.statements and any(has_same_code(*each) for each in pairs)

    return Variant(program, list(islice(filter(is_alike, candidates), _MOST_TUNED)))


def _extents(graph: Graph) -> set[int]:
    return {extent for tensor in graph.tensor.values() for extent in tensor.shape}
