"""The default cost model: checks a schedule, places its tensors and prices each distinct kernel once."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from math import ceil
from typing import Self

from fusionviz.cost.floors import BodyFloor, Floors
from fusionviz.cost.gpu.remedies import as_written
from fusionviz.cost.gpu.warm_cache import WarmCache
from fusionviz.cost.kernel_timing import KernelTiming, timing_of
from fusionviz.cost.protocol import CostModel, Floor, KernelFloor
from fusionviz.cost.results import KernelCost, TensorUse
from fusionviz.cost.tiles import TileChooser, likely_tiles
from fusionviz.cost.time_parts import TimeAccount
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.errors import HardwareError, TileError
from fusionviz.ir.graph import DEFAULT_RULES, Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule, Stock, Tile, TileChoice
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.scatter import SCATTER
from fusionviz.tiling.dataflow import Dataflow, Placement
from fusionviz.tiling.kernel import KernelBody, PlacedKernel, Roles, TileSizes, number_kernel, numbered_depths
from fusionviz.tiling.regions import LoopContext
from fusionviz.tiling.updates import surely_in_place

REGISTER_BYTES = 4


class TileModel(CostModel):
    name = DEFAULT_RULES
    note = "These figures come from a model: nothing was run on a device."
    stores_inner_results = True
    retains_freely = True

    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        super().__init__(graph, hardware)
        if graph.gpus > 1 and not (hardware.runs_thread_blocks and hardware.link_bandwidth):
            raise HardwareError(
                f"{hardware.name} has no links to other GPUs, and the model is shared among {graph.gpus}"
            )
        self._bodies: dict[tuple[object, ...], KernelBody] = {}
        self._last_flow: Dataflow | None = None
        self._tiles = TileChooser(hardware)
        remember = lru_cache(maxsize=self.cache_size)
        self._body = remember(self._shared_body)
        self._placed = remember(PlacedKernel)
        self._priced = remember(self._price_tiled)
        self._shared_floor = remember(lambda *roles: self._floors.of(*roles))

    def sibling(self) -> Self:
        other = super().sibling()
        other._bodies, other._placed, other._tiles = self._bodies, self._placed, self._tiles
        return other

    @cached_property
    def _floors(self) -> Floors:
        return Floors(self.graph, self.hardware)

    def dataflow(self, schedule: Schedule) -> Dataflow:
        # An edit is previewed, checked and shown, each with the same schedule.
        if (flow := self._last_flow) is None or flow.schedule != schedule:
            flow = self._last_flow = Dataflow(self.graph, schedule, self.boundary)
        return flow

    def floor(self, ops: tuple[str, ...], stored: Collection[str] = ()) -> Floor:
        graph, inside = self.graph, set(ops)
        reads = tuple(dict.fromkeys(name for op in ops for name in graph.op[op].inputs if name not in inside))
        return self._named_floor(*number_kernel(graph, ops, reads), stored, self._floors.of)

    def kernel_floor(self, ops: tuple[str, ...], stored: Collection[str] = ()) -> KernelFloor:
        if (cycles := self.measured_latency(ops)) is not None:
            return KernelFloor(0, {}, {}, cycles - self.hardware.launch_time)
        floor, warm = self._named_floor(*self._body(ops), stored, self._shared_floor), self.warm_shares(ops)
        tensor = self.graph.tensor
        loaded = {name: int(tensor[name].nbytes * (1 - warm.get(name, 0))) for name in floor.whole_reads}
        return KernelFloor(floor.compute_time, loaded, {}, self._floors.start_time(floor.chain))

    def least_overhead(self, launches: int, chain: int) -> float:
        return self._floors.overhead(launches, chain)

    def least_stored_bytes(self, name: str) -> int:
        tensor, op = self.graph.tensor[name], self.graph.op.get(name)
        if op and op.measured_seconds is not None:
            return 0
        if op and op.access is SCATTER and not op.declared:
            return Tensor(name, self.graph.tensor[op.inputs[1]].shape, tensor.dtype).nbytes
        return tensor.nbytes - (self.graph.tensor[op.inputs[0]].nbytes if op and name in self._appends else 0)

    @cached_property
    def _appends(self) -> frozenset[str]:
        """The concats that can write only their new part."""
        concats = tuple(op.name for op in self.graph.ops if op.kind == "concat" and self.hardware.gpu_rules)
        return frozenset(surely_in_place(self.graph, Kernel(concats)))

    def _named_floor(
        self,
        names: tuple[str, ...],
        body: KernelBody,
        stored: Collection[str],
        find: Callable[..., BodyFloor],
    ) -> Floor:
        kept, appends = (
            frozenset([at for at in range(len(body.ops)) if names[at] in each])
            for each in (stored, self._appends)
        )
        compute, reads, chain, partial = find(body, kept, appends)
        return Floor(compute, frozenset([names[index] for index in reads]), chain, partial)

    def warm_shares(self, ops: tuple[str, ...], room: int | None = None) -> Mapping[str, float]:
        room = self.hardware.cache_capacity if room is None else room
        if not (room and self.hardware.runs_thread_blocks):
            return {}
        return self._warm_cache.shares(ops, room)

    @cached_property
    def _warm_cache(self) -> WarmCache:
        return WarmCache(self.graph)

    def likely_tilings(self, ops: tuple[str, ...]) -> list[Kernel]:
        kernel = self._placed(self._body(ops)[1], Roles())
        return [Kernel(ops, tile, depth) for tile, depth in likely_tiles(kernel, self.hardware)]

    def _shared_body(self, ops: tuple[str, ...]) -> tuple[tuple[str, ...], KernelBody]:
        names, body = number_kernel(self.graph, ops, self.boundary(ops).reads)
        return names, self._bodies.setdefault(body.signature, body)

    def _price_placed(self, ops: tuple[str, ...], choice: TileChoice, placement: Placement) -> KernelCost:
        tile, depth, order, split, depths, stock = choice
        if order not in (None, "rows"):
            raise TileError(
                "its tiles run by rows; only the contest's rules have a choice of traversal order"
            )
        hardware, held = self.hardware, self._held_bytes(placement)
        names, body = self._body(ops)
        if self.boundary(ops).size:
            room = hardware.core_capacity - hardware.core_share(held) if tile is None else 0
            cache_room = max((hardware.cache_capacity or 0) - held, 0)
            roles = Roles.of(names, body, placement, hardware)
            if warm := self.warm_shares(ops, cache_room):
                # What a kernel fetches to retain comes from slow memory, or no kernel might pay for it.
                loaded = (at for at, name in enumerate(names) if name in warm and at not in roles.resident)
                roles = roles._replace(warm=tuple([(at, warm[names[at]]) for at in loaded]))
            kernel = self._placed(body, roles)
            cost = self._priced(
                kernel,
                tile,
                TileSizes((), depth, split, numbered_depths(names, body, depths)),
                room,
                cache_room,
                stock,
            )
        else:
            shape, uses = body.ops[-1].result.shape, tuple(TensorUse(each.nbytes) for each in body.tensors)
            cost = KernelCost(tile=shape, extents=shape, stock=stock, _uses=uses)
        if (cycles := self.measured_latency(ops)) is not None:
            time = TimeAccount(cycles, min(hardware.launch_time, cycles), is_measured=True)
            cost = replace(cost, latency=cycles, time=time, cache_time=0, tiles=cost.tiles if cycles else 0)
        return self._in_schedule(cost, ops, names, placement, held)

    def _price_tiled(
        self,
        kernel: PlacedKernel,
        tile: Tile,
        given: TileSizes,
        room: int,
        cache_room: int,
        stock: Stock,
    ) -> KernelCost:
        """The cost without the tensors' names, and without the resident tensors in its peak."""
        if tile is None:
            sizes = self._tiles.choose(kernel, room, given, cache_room, self.checkpoint)
        else:
            depth = given.depth or (tile if isinstance(tile, int) else None)
            sizes = given._replace(tile=kernel.full_tile(tile), depth=depth)
        traffic = Traffic(kernel, self.hardware, LoopContext(), sizes, cache_room)
        rules, body, depths = timing_of(self.hardware), kernel.body, dict(sizes.depths)
        demands, remedies = as_written(traffic, rules.demands(traffic), self.hardware, stock)
        timing = KernelTiming(traffic, self.hardware, demands)
        staged, registers = rules.fullest_use(traffic)
        uses = tuple(
            TensorUse(
                nbytes=tensor.nbytes,
                buffer_bytes=counted.buffer_bytes,
                loaded_bytes=counted.loaded_bytes,
                stored=index in kernel.stored,
                resident=index in kernel.resident,
                passes=counted.passes,
                work=self.hardware.work(body.ops[index]) if index < len(body.ops) else 0,
                online=counted.online,
                cached_bytes=counted.cached_bytes,
                depth=depths.get(index),
                in_place=index in kernel.in_place,
                written_bytes=counted.stored_bytes,
                partial_bytes=counted.partial_bytes,
                has_two_passes=counted.has_two_passes,
                staged_bytes=None if staged is None else staged[index],
                register_bytes=REGISTER_BYTES * int(registers[index]),
            )
            for index, (tensor, counted) in enumerate(zip(body.tensors, traffic.tensors, strict=True))
        )
        loaded = sum(use.loaded_bytes for use in uses)
        # Waiting for the host is added last, so that it does not make all tiles look equally good.
        waiting = max(self.hardware.host_time - float(timing.latency), 0)
        time = TimeAccount(
            latency=float(timing.latency) + waiting,
            launch_time=float(timing.launch_time) + waiting,
            compute_time=float(timing.compute_time),
            memory_time=float(timing.memory_time),
            demands=tuple(timing.demands),
            hardware=self.hardware,
            remedies=remedies,
        )
        return KernelCost(
            tile=tuple(sizes.tile),
            depth=sizes.depth,
            split=traffic.split,
            stock=stock,
            extents=kernel.extents,
            _uses=uses,
            latency=time.latency,
            time=time,
            cache_time=timing.cache_time,
            bytes_loaded=loaded,
            bytes_stored=traffic.bytes_moved - loaded,
            peak_fast_bytes=sum(use.fast_bytes for use in uses),
            tiles=traffic.tiles,
            overflows=(("registers", REGISTER_BYTES * ceil(timing.spilled_elements)),),
            steps=traffic.steps,
        )
