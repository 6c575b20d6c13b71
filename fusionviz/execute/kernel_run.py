"""Follows a kernel's plan step by step. Every value that it touches comes from a `Memory`."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from fusionviz.execute import contractions
from fusionviz.execute.arithmetic import Arithmetic, Reduction, arithmetic_of
from fusionviz.execute.boxes import Box, crop, extents
from fusionviz.execute.demands import aligned_shape, origins
from fusionviz.execute.plan import Ask, Plan, Recipe, Way
from fusionviz.execute.sinks import taken_by
from fusionviz.ir import op_table
from fusionviz.ir.op_table import Family
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape


class Memory(Protocol):
    """Arrays are passed to `do`, never read: that may only note the work down for later."""

    def do(self, function: Arithmetic, *arguments: object) -> None: ...

    def load(self, way: Way, box: Box) -> Array:
        """A box of a tensor from outside the kernel."""

    def load_rows(self, way: Way, box: Box, axis: int, indices: Array) -> Array:
        """The rows of a table from outside that a gather picks. `box` is of the gather's result."""

    def buffer(self, way: Way, box: Box) -> Array:
        """Where to compute a box of a result."""

    def keep(self, way: Way, box: Box, values: Array) -> None:
        """Store or retain what was computed, if the schedule says so."""

    def scratch(self, owner: object, shape: Shape) -> Array:
        """NumPy needs a copy for some re-indexing that a real kernel would do with addresses alone."""


def take_rows(out: Array, table: Array, axis: int, indices: Array) -> None:
    np.copyto(out, table[(slice(None),) * axis + (indices.astype(np.int64) % table.shape[axis],)])


def table_part(table: Array, box: Box, axis: int, index_rank: int) -> Array:
    """All rows of a gather's table, cut on the other axes to `box` of its result."""
    cuts = crop(box)
    return table[(*cuts[:axis], slice(None), *cuts[axis + index_rank :])]


class KernelRun:
    def __init__(self, plan: Plan, memory: Memory) -> None:
        self._plan, self._memory, self._do = plan, memory, memory.do
        self._held: dict[Way, tuple[int, list[int], Array]] = {}
        """By buffer: the row at which it was filled, where its box starts, and the values."""
        self._as_loaded = plan.graph.original or plan.graph
        """A what-if type changes the bytes, not the arithmetic."""
        names = {name for op in plan.stop.ops for name in plan.graph.op[op].inputs}
        self._shapes = {name: plan.graph.tensor[name].shape for name in names}

    def run(self, after_tile: Callable[[float], None] = lambda share: None) -> None:
        count = sum(len(sinks[0].boxes) for sinks in self._plan.tile_loops)
        done = 0
        for sinks in self._plan.tile_loops:
            for row in np.flatnonzero(sinks[0].boxes.live).tolist():
                for sink in sinks:
                    self._fetch(sink, row)
                done += 1
                after_tile(done / count)

    def _fetch(self, ask: Ask, row: int) -> Array:
        box, way = ask.boxes.box(row), ask.way
        if not ask.boxes.live[row]:
            return self._memory.scratch(ask, tuple(max(extent, 0) for extent in extents(box)))
        if way is None:
            assert ask.recipe is not None
            return self._view(ask.recipe, row)
        refill = int(way.refill_rows[row * len(way.boxes) // len(ask.boxes)])
        if way not in self._held or self._held[way][0] != refill:
            own = way.boxes.box(refill)
            self._held[way] = refill, own[0], self._refill(way, refill, own)
        _, origin, values = self._held[way]
        return values[crop(box, origin)]

    def _refill(self, way: Way, row: int, box: Box) -> Array:
        if (recipe := way.recipe) is None:
            return self._memory.load(way, box)
        op, out = recipe.op, self._memory.buffer(way, box)
        if op.family is Family.VIEW:
            self._do(np.copyto, out, self._view(recipe, row))
        elif way.online:
            self._do(np.copyto, out, self._fetch(recipe.asks[0], row))
        elif op.access is op_table.MATMUL:
            self._matmul(recipe, row, out)
        elif op.access is op_table.CONVOLUTION:
            self._convolve(recipe, row, box, out)
        elif op.access is op_table.POOL:
            divisor = contractions.pool_divisor(op, self._shapes[op.inputs[0]], box)
            self._do(
                contractions.pool,
                op,
                out,
                self._windows(recipe, row, contractions.padding_value(op)),
                divisor,
            )
        elif op.access is op_table.REDUCE:
            self._reduce(recipe, row, out)
        elif op.access is op_table.GATHER:
            self._gather(recipe, row, box, out)
        else:
            self._do(
                arithmetic_of(self._as_loaded.op[op.name]), out, *self._aligned(recipe, recipe.asks, row)
            )
        self._memory.keep(way, box, out)
        return out

    def _aligned(self, recipe: Recipe, asks: Sequence[Ask], row: int) -> list[Array]:
        fetched = [self._fetch(ask, row) for ask in asks]
        return [
            each[(..., *[None] * (len(aligned_shape(recipe.op, each.shape)) - each.ndim))] for each in fetched
        ]

    def _matmul(self, recipe: Recipe, row: int, out: Array) -> None:
        op, (left, right, *others), slices = recipe.op, recipe.asks, recipe.demands.slices
        extras = self._aligned(recipe, others, row)
        zeros = contractions.zero_points(op, extras)
        online = contractions.OnlineProduct() if _is_online(left) else None
        for step in range(row * slices, (row + 1) * slices):
            matrices = contractions.as_matrices(op, out, self._fetch(left, step), self._fetch(right, step))
            self._do(online.add if online else contractions.multiply, *matrices, step == row * slices, zeros)
        if online:
            self._do(online.finish, matrices[0])
        if extras or "alpha" in op.attrs:
            self._do(contractions.add_biases, op, out, *extras)

    def _convolve(self, recipe: Recipe, row: int, box: Box, out: Array) -> None:
        op, (_, weights, *others), demands = recipe.op, recipe.asks, recipe.demands
        assert demands.depth is not None and demands.windows is not None
        extras = self._aligned(recipe, others, row)
        zeros = contractions.zero_points(op, extras)
        filters, width = self._shapes[op.inputs[1]][:2]
        for step in range(row * demands.slices, (row + 1) * demands.slices):
            image = self._windows(recipe, step, 0.0 if zeros[0] is None else zeros[0])
            kernel, first_channel = self._fetch(weights, step), int(demands.windows.lo[step, 1])
            depth = slice(int(demands.depth[0][step]), int(demands.depth[1][step]))
            for part, first, count in _by_group(box[0][1], box[1][1], filters // op.attrs["group"]):
                start = first * width - first_channel
                if count == 1:
                    groups = image[:, None, start + depth.start : start + depth.stop]
                else:
                    whole = image[:, start : start + count * width]
                    groups = np.reshape(whole, (len(image), count, width, *image.shape[2:]), copy=False)[
                        :, :, depth
                    ]
                own = [zeros[0], zeros[1][part] if zeros[1] is not None and zeros[1].size > 1 else zeros[1]]
                windows = contractions.window_view(op, groups)
                self._do(contractions.convolve, out[:, part], windows, kernel[part], depth.start == 0, own)
        if extras:
            self._do(contractions.add_biases, op, out, *extras)

    def _reduce(self, recipe: Recipe, row: int, out: Array) -> None:
        (ask,), slices = recipe.asks, recipe.demands.slices
        reduction = Reduction(recipe.op, self._shapes[ask.tensor])
        for step in range(row * slices, (row + 1) * slices):
            self._do(reduction.add, self._fetch(ask, step), ask.boxes.box(step)[0], step == row * slices)
        self._do(reduction.finish, out)

    def _gather(self, recipe: Recipe, row: int, box: Box, out: Array) -> None:
        (table, picks), axis = recipe.asks, recipe.op.attrs["axis"]
        indices = self._fetch(picks, row)
        if table.scattered and table.way is not None:
            self._do(np.copyto, out, self._memory.load_rows(table.way, box, axis, indices))
        else:
            self._do(take_rows, out, self._fetch(table, row), axis, indices)

    def _windows(self, recipe: Recipe, row: int, padding: float | Array) -> Array:
        assert recipe.demands.windows is not None
        box = recipe.demands.windows.box(row)
        return self._assembled(recipe, recipe.asks[:1], [[0] * len(box[0])], row, box, padding)

    def _view(self, recipe: Recipe, row: int) -> Array:
        op, box = recipe.op, recipe.boxes.box(row)
        if op.access in (op_table.CONCAT, op_table.PAD):
            starts = origins(op, [self._shapes[name] for name in op.inputs])
            return self._assembled(recipe, recipe.asks, starts, row, box, contractions.padding_value(op))
        values = self._fetch(recipe.asks[0], row)
        if op.access is op_table.TRANSPOSE:
            return values.transpose(op.attrs["perm"])
        if op.access is op_table.EXPAND:
            return np.broadcast_to(values, extents(box))
        if op.access is op_table.RESHAPE:
            return self._reshaped(recipe, box, values)
        steps = [taken.step for taken in taken_by(op, self._shapes[op.inputs[0]])]
        values = values[tuple(slice(None, None, step) for step in steps)] if steps else values
        return values[
            crop(box, [start if step > 0 else 0 for start, step in zip(box[0], steps, strict=True)])
        ]

    def _reshaped(self, recipe: Recipe, box: Box, values: Array) -> Array:
        lo, hi = list(box[0]), list(box[1])
        for axis in recipe.demands.widened:
            lo[axis], hi[axis] = 0, recipe.op.result.shape[axis]
        try:
            reshaped = np.reshape(values, extents((lo, hi)), copy=False)
        except ValueError:
            reshaped = self._memory.scratch(recipe, extents((lo, hi)))
            self._do(np.copyto, reshaped.reshape(values.shape), values)
        return reshaped[crop(box, lo)]

    def _assembled(
        self,
        recipe: Recipe,
        asks: Sequence[Ask],
        starts: Sequence[list[int]],
        row: int,
        box: Box,
        padding: float | Array,
    ) -> Array:
        """`box`, from operands that lie at `starts`, with `padding` wherever none does."""
        parts = []
        for ask, start in zip(asks, starts, strict=True):
            if ask.boxes.live[row]:
                values = self._fetch(ask, row)
                lo, hi = (
                    [end + shift for end, shift in zip(ends, start, strict=True)]
                    for ends in ask.boxes.box(row)
                )
                common = list(map(max, lo, box[0])), list(map(min, hi, box[1]))
                if all(extent > 0 for extent in extents(common)):
                    parts.append((common, values[crop(common, lo)]))
        if parts and parts[0][0] == box:
            return parts[0][1]
        out = self._memory.scratch(recipe, extents(box))
        if sum(values.size for _, values in parts) < out.size:
            self._do(np.copyto, out, padding)
        for common, values in parts:
            self._do(np.copyto, out[crop(common, box[0])], values)
        return out


def _is_online(ask: Ask) -> bool:
    while ask.recipe is not None:
        ask = ask.recipe.asks[0]
    return ask.online


def _by_group(first: int, stop: int, size: int) -> list[tuple[slice, int, int]]:
    """A range of filters as runs of whole groups or parts of one: each one's place, first group and count."""
    head = min(-(-first // size) * size, stop)
    tail = max(stop // size * size, head)
    runs = (first, head), (head, tail), (tail, stop)
    return [(slice(a - first, b - first), a // size, max((b - a) // size, 1)) for a, b in runs if a < b]
