"""Opens a kernel's loops: those over its tiles, those along its reductions, and the first pass of a split."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from fusionviz.ir.hardware import Hardware
from fusionviz.ir.index_map import IndexMap
from fusionviz.ir.tensor import Shape
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum
from fusionviz.tiling.kernel import PlacedKernel, TileSizes
from fusionviz.tiling.regions import LoopContext, Nest, Region, Span


class _OpenReduction(NamedTuple):
    region: Region
    sizes: Sequence[Num]
    nest: Nest
    slices: Sequence[Span]


class KernelLoops:
    """In a kernel that is split, tile loop 0 is the first pass, and the sinks' loops follow it."""

    def __init__(
        self, kernel: PlacedKernel, hardware: Hardware, context: LoopContext, sizes: TileSizes
    ) -> None:
        self._kernel, self._context, self._sizes = kernel, context, sizes
        self._depths, self._on_cores = dict(sizes.depths), hardware.cores > 1
        if self._depths and kernel.body.is_declared:
            self._depths = {}
        is_split = sizes.split is not None and context.holds(sizes.split > 1)
        self.dealt = kernel.reductions.dealt if is_split else ()
        self.streams = bool(self.dealt) or (hardware.gpu_rules and not kernel.body.is_declared)
        """Whether reductions share loops and step along what the kernel computes, as they do on a GPU."""
        self.split: Num = 1
        """The tiles that really share the reduction, which are no more than its steps."""
        if self.dealt:
            lead, axis = self.dealt[0], kernel.reductions.dealt_axis
            steps = ceil_div(kernel.reductions.extents[lead][axis], self._slice_sizes(lead)[axis])
            self.split = minimum(sizes.split, steps)
        self.order: Sequence[int] = range(len(kernel.body.ops))
        """The ops in a topological order in which those that may share a loop come last in their level."""
        self._levels: Sequence[int] = ()
        if self.streams and len(self.order) > 1:
            levels = self._levels = kernel.reductions.levels(self.dealt)
            self.order = sorted(self.order, key=lambda at: (levels[at], at in kernel.reductions.extents))
        for index, (_, matmul) in kernel.log_sums.items():
            others = [each for each in self.order if each != index]
            others.insert(others.index(matmul) + 1, index)
            self.order = others
        self.tiles: dict[int, Region] = {}
        """The tile of each tile loop, by the loop's number. A loop over an empty shape is left out."""
        self._open: dict[object, list[_OpenReduction]] = {}

    @property
    def streams_rows(self) -> bool:
        """Whether a row is reduced step by step on one core, which then has to apply the result too."""
        rows = self._kernel.reductions.rows if self.streams and not self.dealt else ()
        return any(map(self.steps, rows))

    def steps(self, index: int) -> bool:
        """Whether the op takes its reduction in more than one slice."""
        pairs = zip(self._slice_sizes(index), self._kernel.reductions.extents.get(index, ()), strict=True)
        return any(self._context.holds(size < extent) for size, extent in pairs)

    def open_tile_loops(self, streamed: Mapping[int, Collection[int]]) -> Iterator[tuple[int, Region, int]]:
        """Each sink with its tile and its loop's number. One core runs along a loop's `streamed` axes."""
        kernel, tile = self._kernel, self._sizes.tile
        riders = kernel.reductions.riders if self.dealt else {}
        for number, (shape, sinks) in enumerate(kernel.tile_loops.items(), bool(self.dealt)):
            own = [index for index in sinks if index not in riders]
            if 0 in shape or not own:
                continue
            region = self._open_tile(shape, tile[len(tile) - len(shape) :], streamed.get(number, ()))
            self.tiles[number] = region
            for index in own:
                if index in kernel.appends:
                    gaps = [
                        end - extent
                        for end, extent in zip(kernel.body.tensors[index].shape, shape, strict=True)
                    ]
                    spans = [span.mapped(1, gap, gap) for span, gap in zip(region.spans, gaps, strict=True)]
                    yield index, Region(region.nest, tuple(spans)), number
                else:
                    yield index, region, number

    def partial_tile(self, index: int, final: Region | None) -> Region:
        """The tile of the first pass, which is as large as the region that the final pass combines."""
        if 0 not in self.tiles:
            normalized = self._kernel.body.accesses[index][0].normalized
            result = self._kernel.body.tensors[index].shape
            shape = tuple([1 if axis in normalized else extent for axis, extent in enumerate(result)])
            tile = self._open_tile(
                shape, [span.longest(final.nest) for span in final.spans] if final else shape
            )
            self.tiles = {
                0: tile._replace(nest=self._context.open_split(tile.nest, self.split)),
                **self.tiles,
            }
        return self.tiles[0]

    def open_reductions(
        self, index: int, index_map: IndexMap, region: Region, tile_loop: int
    ) -> tuple[Nest, Sequence[Span]]:
        """The loops in which an op fills a region, and the slice of each reduction axis at their steps."""
        extents, context = index_map.reductions, self._context
        if not extents or region.share_of is not None:
            return region.nest, ()
        sizes = [*self._slice_sizes(index), *extents[index_map.tiled :]]
        alike: list[_OpenReduction] = []
        if self._levels and index_map.tiled:
            key = tile_loop, self._levels[index], self._kernel.reductions.form(index)
            alike = self._open.setdefault(key, [])
        for other in alike:
            same_sizes = all(context.holds(a == b) for a, b in zip(sizes, other.sizes, strict=True))
            if (
                same_sizes
                and context.contains(region, other.region)
                and context.contains(other.region, region)
            ):
                return other.nest, other.slices
        nest, slices = region.nest, {}
        if index in self.dealt:
            axis = self._kernel.reductions.dealt_axis
            nest, slices[axis] = context.deal(nest, extents[axis], sizes[axis])
        for axis, extent in enumerate(extents):
            if axis not in slices:
                nest, slices[axis] = context.open(nest, extent, sizes[axis])
        alike.append(_OpenReduction(region, sizes, nest, [slices[axis] for axis in range(len(extents))]))
        return nest, alike[-1].slices

    def _open_tile(self, shape: Shape, sizes: Sequence[Num], streamed: Collection[int] = ()) -> Region:
        nest: Nest = {}
        spans = {}
        for axis in sorted(range(len(shape)), key=streamed.__contains__) if streamed else range(len(shape)):
            nest, span = self._context.open(nest, shape[axis], sizes[axis])
            spans[axis] = span
            if span.loop_id and self._on_cores and axis not in streamed:
                self._context.parallel.add(span.loop_id[0])
        return Region(nest, tuple([spans[axis] for axis in range(len(shape))]))

    def _slice_sizes(self, index: int) -> Sequence[Num]:
        """The length of one step along each axis that a depth can slice."""
        reductions, is_dealt = self._kernel.reductions, index in self.dealt
        extents = reductions.extents.get(index, ())
        if (depth := self._depths.get(self.dealt[0] if is_dealt else index)) is None:
            takes_depth = is_dealt or reductions.takes_depth(index, streams=self.streams)
            depth = self._sizes.depth if takes_depth else None
        most: list[Num] = list(extents)
        if is_dealt:
            most[reductions.dealt_axis] = ceil_div(extents[reductions.dealt_axis], self._sizes.split)
        if depth is None:
            return most
        if not self.streams:
            return [depth] * len(extents)
        sizes: list[Num] = []
        for limit in reversed(most):  # The depth is the elements of one step, filled from the last axis.
            sizes.insert(0, minimum(depth, limit))
            depth = maximum(depth // maximum(limit, 1), 1)
        return sizes
