"""The contest's cost model. Every element counts as one byte."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import rustworkx

from fusionviz.cost.contest.floor import least_buffers, least_compute, least_loads
from fusionviz.cost.contest.flow import ContestFlow
from fusionviz.cost.contest.slices import ContestTensor, Slices
from fusionviz.cost.contest.steps import ContestKernel, Granularity, StepTotals
from fusionviz.cost.contest.tiles import choose_granularity
from fusionviz.cost.contest.traversal import named
from fusionviz.cost.protocol import CostModel, Feature, Floor, KernelFloor
from fusionviz.cost.results import KernelCost, TensorUse
from fusionviz.cost.time_parts import TimeAccount
from fusionviz.ir.errors import GraphError, HardwareError, ScheduleError, TileError, listing
from fusionviz.ir.graph import CONTEST_RULES, Graph, digraph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Order, Schedule, Tile, TileChoice
from fusionviz.tiling.batch import ceil_div
from fusionviz.tiling.dataflow import Boundary, Dataflow, Placement, boundary_of

_FIELDS = ("fast_mem_capacity", "slow_mem_bandwidth", "native_tile", "native_depth")
_UNSUPPORTED = {
    Feature.ROOFLINE: "a contest problem has no flops, so it has no roofline",
    Feature.DEPLOYMENT: (
        "a contest problem cannot be deployed: its costs have no unit of time, and its ops no kinds"
    ),
    Feature.EXECUTION: "a contest problem cannot be run: its ops have costs and sizes, but no arithmetic",
    Feature.ONNX_EXPORT: "a contest problem cannot be written as ONNX: its ops have costs, but no arithmetic",
    Feature.DATA_TYPES: "a contest problem counts elements, so it has no data type to change",
    Feature.RESIZING: "a contest problem cannot be resized: its ops' costs hold for the given sizes only",
    Feature.DEVICES: "a contest problem has its own hardware, and is priced by the contest's rules",
}


class ContestModel(CostModel):
    name = CONTEST_RULES
    note = "Priced by the rules of the MLSys 2026 contest. An element counts as a byte."
    unsupported = _UNSUPPORTED
    hardware_fields = _FIELDS
    schedule_format = "solution"
    stores_inner_results = False
    retains_freely = False

    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        super().__init__(graph, hardware)
        known = {name: getattr(hardware, name) for name in (*_FIELDS, "max_fusion_depth", "kind")}
        if hardware != Hardware(kernel_launch_cost=0, **known):
            raise HardwareError(
                f"a contest problem cannot run on {hardware.name!r}: its rules know a capacity, a bandwidth "
                "and a native tile, but no launch cost, clock, cores or rates"
            )
        remember = lru_cache(maxsize=self.cache_size)
        self._numbered = remember(self._number)
        self._slices = remember(Slices)
        self._priced = remember(self._price_numbered)

    @classmethod
    def check_graph(cls, graph: Graph) -> None:
        for tensor in graph.tensor.values():
            if len(tensor.shape) != 2 or not tensor.elements or tensor.nbytes != tensor.elements:
                raise GraphError(
                    f"tensor {tensor.name!r}: under the contest's rules it must be an int8 matrix"
                )
        for op in graph.ops:
            shapes = [graph.tensor[name].shape for name in op.inputs]
            if op.kind not in ("matmul", "pointwise") or op.flops is None or op.declared:
                raise GraphError(
                    f"op {op.name!r}: it must be a matmul or pointwise, with its base cost as 'flops'"
                )
            if op.kind == "matmul" and (
                len(shapes) != 2 or op.attrs["transpose_a"] or op.attrs["transpose_b"]
            ):
                raise GraphError(f"op {op.name!r}: under the contest's rules a matmul has two plain inputs")
            if op.kind == "pointwise" and len(set(shapes)) > 1:
                raise GraphError(
                    f"op {op.name!r}: its inputs differ in shape, and the contest has no broadcasting"
                )
        if graph.output_set != {op.name for op in graph.ops if not graph.readers[op.name]}:
            raise GraphError("outputs: under the contest's rules they are the results that nothing reads")

    @classmethod
    def largest_tile(cls, hardware: Hardware) -> tuple[int, int]:
        return hardware.native_tile

    def dataflow(self, schedule: Schedule) -> Dataflow:
        return ContestFlow(self.graph, schedule, self.boundary)

    def price_kernel(
        self, kernel: Kernel, resident: Collection[str] = (), stored: Collection[str] | None = None
    ) -> KernelCost:
        stored = self._needed_outside(kernel.ops) if stored is None else stored
        return super().price_kernel(kernel, resident, [name for name in stored if name not in resident])

    def floor(self, ops: tuple[str, ...], stored: Collection[str] = ()) -> Floor:
        (native_rows, native_columns), compute = self.hardware.native_tile, 0.0
        inside = set(ops)
        for name in ops:
            op = self.graph.op[name]
            height, width = op.result.shape
            rows, columns = ceil_div(height, native_rows), ceil_div(width, native_columns)
            tiles: float = rows * columns
            if not inside.isdisjoint(self.graph.readers[name]):  # As a k-slice it is not padded along k.
                depth, pieces = self.hardware.native_depth, self._least_pieces(op.result.shape)
                tiles = min(tiles, rows * width / depth, columns * height / depth, pieces)
            compute += op.work * tiles
        return Floor(compute, frozenset(name for each in ops for name in self.graph.op[each].inputs) - inside)

    def kernel_floor(self, ops: tuple[str, ...], stored: Collection[str] = ()) -> KernelFloor:
        names, slices = self._numbered(ops)
        sizes = least_loads(slices, self.hardware), least_buffers(slices)
        loads, buffers = ({names[index]: size for index, size in each.items()} for each in sizes)
        return KernelFloor(least_compute(slices, self.hardware), loads, buffers)

    def _least_pieces(self, shape: Sequence[int]) -> int:
        """The fewest native tiles that a result of this shape can be charged as, however it is sliced."""
        side = max(*self.hardware.native_tile, self.hardware.native_depth)
        return int(ceil_div(shape[0], side) * ceil_div(shape[1], side))

    def _check(self, ops: tuple[str, ...]) -> Boundary:
        boundary = super()._check(ops)
        place = {name: index for index, name in enumerate((*ops, *boundary.reads))}
        links = [(place[source], place[name]) for name in ops for source in self.graph.op[name].inputs]
        for source, reader in links:
            if reader < source < len(ops):
                raise ScheduleError(f"it lists {ops[reader]!r} before {ops[source]!r}, which that reads")
        parts = rustworkx.weakly_connected_components(digraph(len(place), links)) if len(ops) > 1 else []
        if len(parts) > 1:
            first, second = sorted(map(min, parts))[:2]
            raise ScheduleError(f"it is not connected: no tensor links {ops[first]!r} with {ops[second]!r}")
        slices = self._numbered(ops)[1]
        sides = ("width", "left", slices.least_width), ("height", "right", slices.least_height)
        for (side, operand, least), native in zip(sides, reversed(self.hardware.native_tile), strict=True):
            if least > native:
                raise ScheduleError(
                    f"a pointwise op feeds a matmul's {operand} input, which takes a tile of {side} "
                    f"K = {least}, but the native {side} is {native}"
                )
        return boundary

    def _number(self, ops: tuple[str, ...]) -> tuple[tuple[str, ...], Slices]:
        graph, reads = self.graph, boundary_of(self.graph, ops).reads
        number = {name: index for index, name in enumerate((*ops, *reads))}
        nodes = []
        for name in number:
            height, width = graph.tensor[name].shape
            if number[name] >= len(ops):
                nodes.append(ContestTensor(height, width))
            else:
                op = graph.op[name]
                operands = tuple([number[each] for each in op.inputs])
                nodes.append(ContestTensor(height, width, operands, op.kind == "matmul", op.work))
        return tuple(number), self._slices(tuple(nodes))

    def _price_placed(self, ops: tuple[str, ...], choice: TileChoice, placement: Placement) -> KernelCost:
        tile, depth, order, split, depths, _ = choice
        if (split or 1) > 1 or depths:
            raise TileError("the contest's rules have one depth for a kernel, and no split")
        self.boundary(ops)
        (names, slices), stored = self._numbered(ops), set(placement.stored)
        if ephemeral := stored.difference(names[index] for index in slices.outputs):
            raise ScheduleError(
                f"{listing(sorted(ephemeral))} is needed outside it, but would be ephemeral and never written"
            )
        resident = frozenset(index for index, name in enumerate(names) if name in placement.resident)
        written = frozenset(at for at in slices.outputs if at not in resident or names[at] in stored)
        held = self._held_bytes(placement)
        room = self.hardware.fast_mem_capacity - held if tile is None else 0
        cost = self._priced(ContestKernel(slices, written, resident), tile, depth, order, room)
        return self._in_schedule(cost, ops, names, placement, held)

    def _price_numbered(
        self, kernel: ContestKernel, tile: Tile, depth: int | None, order: Order, room: int
    ) -> KernelCost:
        """The cost without the tensors' names, and without the resident tensors in its peak."""
        hardware, slices = self.hardware, kernel.slices
        if tile is not None:
            granularity = self._granularity(slices, tile, depth, order)
            totals = StepTotals(kernel, hardware, granularity)
        elif isinstance(order, tuple):
            raise TileError("a traversal order that lists tiles needs a tile, not an automatic one")
        else:
            self._check_depth(slices, depth or 1)
            granularity, totals = choose_granularity(kernel, hardware, room, depth, order, self.checkpoint)
        uses = tuple(
            TensorUse(
                nbytes=(size := node.height * node.width),
                buffer_bytes=totals.buffers[index],
                loaded_bytes=totals.loaded[index],
                stored=index in kernel.written,
                resident=index in kernel.resident,
                passes=totals.computed[index] / size,
                work=node.base_cost * self._least_pieces(node[:2]),
            )
            for index, node in enumerate(slices.nodes)
        )
        loaded, stored = sum(totals.loaded), sum(uses[index].nbytes for index in kernel.written)
        return KernelCost(
            tile=granularity[:2],
            depth=granularity.depth if slices.tail_terms else None,
            latency=totals.latency,
            time=TimeAccount(
                totals.latency, 0.0, totals.compute_time, (loaded + stored) / hardware.slow_mem_bandwidth
            ),
            bytes_loaded=loaded,
            bytes_stored=stored,
            peak_fast_bytes=totals.peak,
            tiles=totals.rows * totals.columns,
            extents=(slices.height, slices.width),
            _uses=uses,
            order=granularity.order,
        )

    def _granularity(
        self, slices: Slices, tile: int | tuple[int, ...], depth: int | None, order: Order
    ) -> Granularity:
        native = self.hardware.native_tile
        deepest = min(self.hardware.native_depth, slices.least_terms or 1)
        if isinstance(tile, int):
            depth = depth or min(tile, deepest)
            tile = min(tile, native[0]), min(tile, native[1])
        if len(tile) != 2:
            raise TileError(f"its tile has {len(tile)} extent(s), but a tile here has a height and a width")
        leasts = slices.least_height, slices.least_width
        for side, operand, size, least, most in zip(
            ("height", "width"), ("right", "left"), tile, leasts, native, strict=True
        ):
            if size > most:
                raise TileError(f"its tile's {side} of {size} is above the native {most}")
            if size < least:
                raise TileError(
                    f"a pointwise op feeds a matmul's {operand} input, so the tile's {side} must be at least "
                    f"K = {least}, not {size}"
                )
        self._check_depth(slices, depth or deepest)
        rows, columns = ceil_div(slices.height, tile[0]), ceil_div(slices.width, tile[1])
        count = rows * columns
        if isinstance(order, tuple) and (len(order) != count or sorted(order) != [*range(count)]):
            raise TileError(f"its traversal order must list each tile from 0 to {count - 1:,} once")
        return Granularity(tile[0], tile[1], depth or deepest, named(order, rows, columns) or "rows")

    def _check_depth(self, slices: Slices, depth: int) -> None:
        if depth > self.hardware.native_depth:
            raise TileError(f"its depth of {depth} is above the native {self.hardware.native_depth}")
        if 0 < slices.least_terms < depth:
            raise TileError(f"its depth of {depth} is above K = {slices.least_terms} of one of its matmuls")
