"""The default cost model: checks a schedule, places its tensors and prices each distinct kernel once."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from fusionviz.cost.body import Body, Program, Roles, number_kernel, signature
from fusionviz.cost.dataflow import Dataflow, Placement
from fusionviz.cost.protocol import CostModel, Floor
from fusionviz.cost.regions import Loops
from fusionviz.cost.results import KernelCost, TensorUse
from fusionviz.cost.tally import Tally
from fusionviz.cost.tiles import TileChooser, likely_tiles
from fusionviz.ir.errors import TileError
from fusionviz.ir.graph import DEFAULT_RULES, Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Order, Schedule, Tile
from fusionviz.ir.tensor import Shape

_REGISTER_BYTES = 4


class _Priced(NamedTuple):
    """The part of a kernel's cost that does not depend on its tensors' names."""

    tile: Shape
    depth: int | None
    extents: Shape
    uses: tuple[TensorUse, ...]
    latency: float = 0.0
    launch_time: float = 0.0
    compute_time: float = 0.0
    slow_time: float = 0.0
    cache_time: float = 0.0
    bytes_loaded: int = 0
    bytes_stored: int = 0
    buffer_bytes: int = 0
    tiles: int = 0
    accumulators: int = 0
    steps: int = 0


class TileModel(CostModel):
    name = DEFAULT_RULES
    note = "Ideal figures from a model: real kernels reach a share of peak."
    stores_inner_results = True
    retains_freely = True

    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        super().__init__(graph, hardware)
        self._bodies: dict[tuple[object, ...], Body] = {}
        self._last_flow: Dataflow | None = None
        self._tiles = TileChooser(hardware, self.checkpoint)
        remember = lru_cache(maxsize=self.cache_size)
        self._body = remember(self._shared_body)
        self._program = remember(Program)
        self._priced = remember(self._price_program)
        self._least_compute = remember(self._compute_once)
        self._compute_whole = remember(self._compute_in_one_tile)
        costs = {
            kind: replace(cost, step_overhead=cost.step_overhead / hardware.cores)
            for kind, cost in hardware.op_costs.items()
        }
        self._pooled = replace(
            hardware, cores=1, step_cost=hardware.step_cost / hardware.cores, op_costs=costs
        )
        """For floors: no core is idle."""
        if any(op.declared for op in graph.ops):  # What is read in proportion is not padded at all.
            self._pooled = replace(self._pooled, native_tile=(1, 1), native_depth=1)

    def dataflow(self, schedule: Schedule) -> Dataflow:
        # An edit is previewed, checked and shown, each with the same schedule.
        if (flow := self._last_flow) is None or flow.schedule != schedule:
            flow = self._last_flow = Dataflow(self.graph, schedule, self.boundary)
        return flow

    def floor(self, ops: tuple[str, ...], stored: Collection[str] = ()) -> Floor:
        graph, inside = self.graph, set(ops)
        reads = tuple(dict.fromkeys(name for op in ops for name in graph.op[op].inputs if name not in inside))
        names, body = number_kernel(graph, ops, reads)
        kept = frozenset(at for at, name in enumerate(ops) if name in stored)
        covered = Program(body, Roles(kept, _NONE, _NONE)).covered
        compute = sum(self._least_compute(name) for index, name in enumerate(ops) if index in covered)
        return Floor(compute, frozenset(names[index] for index in covered if index >= len(ops)))

    def _compute_once(self, name: str) -> float:
        """One tile pads least and takes fewest steps."""
        program = self._program(self._body((name,))[1], Roles(_NONE, _NONE, _NONE))
        return self._compute_whole(program)

    def _compute_in_one_tile(self, program: Program) -> float:
        return float(Tally(program, self._pooled, Loops(), program.extents, None).compute_time)

    def likely_tilings(self, ops: tuple[str, ...]) -> list[Kernel]:
        program = self._program(self._body(ops)[1], Roles(_NONE, _NONE, _NONE))
        return [Kernel(ops, tile, depth) for tile, depth in likely_tiles(program, self.hardware)]

    def _shared_body(self, ops: tuple[str, ...]) -> tuple[tuple[str, ...], Body]:
        names, body = number_kernel(self.graph, ops, self.boundary(ops).reads)
        return names, self._bodies.setdefault(signature(body), body)

    def _price_placed(
        self, ops: tuple[str, ...], tile: Tile, depth: int | None, order: Order, placement: Placement
    ) -> KernelCost:
        if order not in (None, "rows"):
            raise TileError(
                "its tiles run by rows; only the contest's rules have a choice of traversal order"
            )
        hardware = self.hardware
        names, body = self._body(ops)
        held = sum([self.graph.tensor[name].nbytes for name in placement.resident])
        share = hardware.core_share(held)
        cache_room = (hardware.cache_capacity - held) if hardware.cache_capacity else 0
        if self.boundary(ops).size:
            room = hardware.core_capacity - share if tile is None else 0
            program = self._program(body, _roles(names, body, placement))
            priced = self._priced(program, tile, depth, room, max(cache_room, 0))
        else:
            shape = body.ops[-1].result.shape
            uses = tuple(TensorUse(each.nbytes, 0, 0, False, False, 0, 0, False) for each in body.tensors)
            priced = _Priced(shape, None, shape, uses)
        peak = share + priced.buffer_bytes
        excesses = {
            "fast memory": peak - hardware.core_capacity,
            "cache": -cache_room,
            "registers": _REGISTER_BYTES * ceil(max(priced.accumulators - hardware.most_accumulators, 0)),
        }
        overflows = tuple([(place, size) for place, size in excesses.items() if size > 0])
        return KernelCost(
            ops=ops,
            tile=priced.tile,
            depth=priced.depth,
            latency=priced.latency,
            launch_time=priced.launch_time,
            compute_time=priced.compute_time,
            memory_time=max(priced.slow_time, priced.cache_time),
            bytes_loaded=priced.bytes_loaded,
            bytes_stored=priced.bytes_stored,
            peak_fast_bytes=peak,
            excess_bytes=sum([size for _, size in overflows]),
            tiles=priced.tiles,
            extents=priced.extents,
            resident=placement.resident,
            copies=placement.copies,
            _names=names,
            _uses=priced.uses,
            cache_time=priced.cache_time,
            peak_cache_bytes=held if hardware.cache_capacity else 0,
            overflows=overflows,
            steps=priced.steps,
        )

    def _price_program(
        self, program: Program, tile: Tile, depth: int | None, room: int, cache_room: int
    ) -> _Priced:
        if tile is None:
            extents, depth = self._tiles.choose(program, room, depth, cache_room)
        else:
            extents = program.full_tile(tile)
            depth = depth or (tile if isinstance(tile, int) else None)
        tally = Tally(program, self.hardware, Loops(), extents, depth, cache_room)
        body = program.body
        uses = tuple(
            TensorUse(
                nbytes=tensor.nbytes,
                buffer_bytes=counted.buffer_bytes,
                loaded_bytes=counted.loaded_bytes,
                stored=index in program.stored,
                resident=index in program.resident,
                passes=counted.passes,
                work=self.hardware.work(body.ops[index]) if index < len(body.ops) else 0,
                online=counted.online,
                cached_bytes=counted.cached_bytes,
            )
            for index, (tensor, counted) in enumerate(zip(body.tensors, tally.tensors, strict=True))
        )
        loaded = sum(use.loaded_bytes for use in uses)
        return _Priced(
            tile=extents,
            depth=depth,
            extents=program.extents,
            uses=uses,
            latency=float(tally.latency),
            launch_time=float(tally.launch_time),
            compute_time=float(tally.compute_time),
            slow_time=tally.slow_time,
            cache_time=tally.cache_time,
            bytes_loaded=loaded,
            bytes_stored=tally.bytes_moved - loaded,
            buffer_bytes=tally.buffer_bytes,
            tiles=tally.tiles,
            accumulators=tally.accumulators,
            steps=tally.steps,
        )


_NONE: frozenset[int] = frozenset()


def _roles(names: tuple[str, ...], body: Body, placement: Placement) -> Roles:
    stored = frozenset(map(names.index, placement.stored))
    if not (placement.resident or placement.aliases):
        return Roles(stored, _NONE, _NONE)
    aliases, outside = dict(placement.aliases), range(len(body.ops), len(names))
    storage = [aliases.get(name, name) for name in names]
    resident = frozenset(index for index, name in enumerate(storage) if name in placement.resident)
    # A tensor read under two names is still fetched once.
    fetched = frozenset(storage.index(name, outside.start) for name in placement.fetched)
    first: dict[tuple[str, Shape], int] = {}
    twins = (
        (index, first.setdefault((storage[index], body.tensors[index].shape), index)) for index in outside
    )
    return Roles(stored, resident, fetched, tuple(pair for pair in twins if pair[0] != pair[1]))
