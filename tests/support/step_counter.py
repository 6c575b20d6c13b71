"""The rules of docs/cost-model.md for one kernel, followed one step at a time with plain boxes.

It shares nothing with the closed form. An ask is a list of (step, box): a step is the tuple of
(loop, index) pairs around it, and a box has a (start, end) for each axis.
"""

from itertools import count, product
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from fusionviz.ir.tensor import DTYPE_BITS


class Ask(NamedTuple):
    steps: list
    loop: int
    reader: str | None = None
    registers: bool = True
    depth_loop: int | None = None
    scattered: bool = False


def size(box):
    return prod(end - start for start, end in box)


def up(value, multiple):
    return ceil(value / multiple) * multiple


def pieces(extent, piece):
    return [(start, min(start + piece, extent)) for start in range(0, extent, piece)]


def broadcast(box, shape):
    return tuple(
        (0, 1) if n == 1 else span for span, n in zip(box[len(box) - len(shape) :], shape, strict=True)
    )


def clipped(steps, shape):
    cut = [
        (step, tuple((max(a, 0), min(b, n)) for (a, b), n in zip(box, shape, strict=True)))
        for step, box in steps
    ]
    return [(step, box) for step, box in cut if all(a < b for a, b in box)]


def by_deciding_loops(steps):
    """The box at each step of the outermost loops that decide it."""
    depth, table = 0, {}
    while not all(table.setdefault(step[:depth], box) == box for step, box in steps):
        depth, table = depth + 1, {}
    return depth, table


def contains(big, small):
    depth, table = by_deciding_loops(big.steps)
    return not (big.scattered or small.scattered) and all(
        step[:depth] in table
        and all(a <= c and d <= b for (a, b), (c, d) in zip(table[step[:depth]], box, strict=True))
        for step, box in small.steps
    )


def refills(ask):
    depth, table = by_deciding_loops(ask.steps)
    steps = [(step[:depth], box) for step, box in table.items()]
    return [entry for index, entry in enumerate(steps) if not index or entry[1] != steps[index - 1][1]]


def reshaped(steps, shape, target):
    """Each box's elements in `target`; axes regrouped together go whole if any step is not a box there."""
    cuts = {prod(shape[:axis]) for axis in range(len(shape) + 1)}
    groups = [[]]
    for axis in range(len(target)):
        groups[-1].append(axis)
        if prod(target[: axis + 1]) in cuts:
            groups.append([])
    positions = np.arange(prod(shape)).reshape(shape)
    boxes, broken = [], set()
    for _, box in steps:
        indices = np.unravel_index(positions[tuple(slice(*span) for span in box)].ravel(), target)
        boxes.append([(int(each.min()), int(each.max()) + 1) for each in indices])
        for group in filter(None, groups):
            if len(set(zip(*(indices[axis] for axis in group), strict=True))) < size(
                boxes[-1][a] for a in group
            ):
                broken.update(group)
    widened = [
        tuple((0, target[axis]) if axis in broken else span for axis, span in enumerate(box)) for box in boxes
    ]
    return [(step, box) for (step, _), box in zip(steps, widened, strict=True)], not broken


class StepCounter:
    def __init__(self, graph, hardware, ops, tile, depth, stored, resident, sinks):
        self.graph, self.hardware, self.ops, self.depth = graph, hardware, ops, depth
        self.kept, self.stored, self.resident = {*stored, *resident}, stored, resident
        self.loop_names = count()
        self.asks = {name: [] for name in graph.tensor}
        self.loaded, self.buffers, self.compute_time = {}, {}, 0
        shapes = list(dict.fromkeys(graph.tensor[name].shape for name in sinks))
        for loop, shape in enumerate(shapes):
            steps = [((), ())]
            for extent, piece in zip(shape, tile[len(tile) - len(shape) :], strict=True):
                steps = [(step, (*box, span)) for step, box, span in self.looped(steps, extent, piece)[1]]
            for name in sinks:
                if graph.tensor[name].shape == shape:
                    self.asks[name].append(Ask(steps, loop))
        for name in reversed(graph.in_order(ops)):
            self.compute(graph.op[name])
        for name in self.asks.keys() - {*ops, *resident}:
            for way in self.ways(self.asks[name]):
                self.hold(name, way)
                moved = sum(size(box) for _, box in refills(way))
                self.loaded[name] = self.loaded.get(name, 0) + self.bytes(name, moved)

    def looped(self, steps, extent, piece):
        loop, spans = next(self.loop_names), pieces(extent, piece or extent)
        if len(spans) == 1:
            return None, [(step, box, spans[0]) for step, box in steps]
        return loop, [
            ((*step, (loop, i)), box, span) for (step, box), (i, span) in product(steps, enumerate(spans))
        ]

    def bytes(self, name, elements):
        return ceil(elements * DTYPE_BITS[self.graph.tensor[name].dtype] / 8)

    def hold(self, name, way):
        self.buffers[name] = self.buffers.get(name, 0) + self.bytes(
            name, max(size(box) for _, box in way.steps)
        )

    def ways(self, asks):
        ways = []
        for ask in asks:
            if (big := next((way for way in ways if contains(way, ask)), None)) is not None:
                same = big.registers and ask.registers and big.loop == ask.loop and contains(ask, big)
                ways[ways.index(big)] = big._replace(registers=same, loop=min(big.loop, ask.loop))
                continue
            inner = [way for way in ways if contains(ask, way)]
            loop = min(way.loop for way in [ask, *inner])
            ways = [way for way in ways if way not in inner]
            ways.append(ask._replace(registers=ask.registers and not inner, loop=loop))
        return ways

    def compute(self, op):
        asks = self.asks[op.name]
        if op.family == "view" and op.name not in self.kept:
            for ask in asks:
                for source, steps, exact, _ in self.needs(op, ask.steps):
                    self.ask(source, ask._replace(steps=steps, registers=ask.registers and exact))
            return
        if op.kind in ("softmax", "layernorm") and not self.is_online(op, asks):
            shape, axes = op.result.shape, op.attrs["axes"]
            rows = lambda box: tuple((0, shape[a]) if a in axes else span for a, span in enumerate(box))  # noqa: E731
            asks = [ask._replace(steps=[(step, rows(box)) for step, box in ask.steps]) for ask in asks]
        ways = self.ways(asks)
        elementwise = op.family == "elementwise"
        in_registers = elementwise and op.name not in self.stored and all(way.registers for way in ways)
        for way in ways:
            if not in_registers and op.name not in self.resident:
                self.hold(op.name, way)
            steps = refills(way)
            self.compute_time += sum(self.time(op, box) for _, box in steps)
            for position, (source, asked, exact, depth_loop) in enumerate(self.needs(op, steps)):
                scattered = op.kind == "gather" and position == 0 and source not in self.ops
                self.ask(source, Ask(asked, way.loop, op.name, elementwise and exact, depth_loop, scattered))

    def ask(self, source, ask):
        if ask.steps:
            self.asks[source].append(ask)

    def is_online(self, op, asks):
        if op.kind != "softmax" or op.name in self.kept or len({ask.reader for ask in asks}) != 1:
            return False
        (axis,) = op.attrs["axes"]
        if (
            any(ask.depth_loop is None for ask in asks)
            or self.graph.op[asks[0].reader].terms != op.result.shape[axis]
        ):
            return False
        slices = pieces(op.result.shape[axis], self.depth)
        return all(box[axis] == slices[dict(step)[ask.depth_loop]] for ask in asks for step, box in ask.steps)

    def reduce_depth(self, op):
        source = op.inputs[0]
        alone = sum(reader in self.ops for reader in self.graph.readers[source]) == 1
        return self.depth if alone and source not in self.ops else None

    def time(self, op, box):
        hardware, shapes = self.hardware, [self.graph.tensor[name].shape for name in op.inputs]
        share = op.work / op.result.elements
        if op.kind in ("matmul", "conv2d"):
            if op.kind == "conv2d":
                extent, batch, rows, columns = shapes[1][1], 1, size(box[:1] + box[2:]), size(box[1:2])
            else:
                split = len(box) - 1 - (len(shapes[0]) > 1)
                extent, batch, rows, columns = (
                    op.terms,
                    size(box[:split]),
                    size(box[split:-1]),
                    size(box[-1:]),
                )
            slices = pieces(extent, self.depth or extent)
            area = batch * up(rows, hardware.native_tile[0]) * up(columns, hardware.native_tile[1])
            deep = sum(up(end - start, hardware.native_depth) for start, end in slices) / extent
            return share * area * deep / hardware.matrix_rate + len(slices) * hardware.step_cost
        steps = int(op.family != "view")
        if op.kind == "reduce" and self.reduce_depth(op):
            steps = prod(ceil(shapes[0][axis] / self.depth) for axis in op.attrs["axes"])
        return share * size(box) / hardware.vector_rate + steps * hardware.step_cost

    def needs(self, op, steps):
        """For each operand: its name, what is asked of it, whether that is one to one, and the depth loop."""
        attrs, result = op.attrs, op.result.shape
        shapes = [self.graph.tensor[name].shape for name in op.inputs]

        def each(change):
            return [(step, tuple(change(box))) for step, box in steps]

        if op.kind == "matmul":
            loop, sliced = self.looped(steps, op.terms, self.depth)
            has_rows = len(shapes[0]) > 1
            left, right = [], []
            for step, box, k in sliced:
                batch, pair = box[: -1 - has_rows], (k, box[-1])[:: -1 if attrs["transpose_b"] else 1]
                left.append((step, broadcast(batch, shapes[0][:-2]) + box[-2:-1] * has_rows + (k,)))
                right.append((step, broadcast(batch, shapes[1][:-2]) + pair))
            yield op.inputs[0], left, False, loop
            yield op.inputs[1], right, False, None
        elif op.family == "window":
            yield from self.window_needs(op, steps, shapes)
        elif op.kind == "reduce":
            kept = [axis for axis in range(len(shapes[0])) if attrs["keepdims"] or axis not in attrs["axes"]]
            asked = [(step, dict(zip(kept, box, strict=True))) for step, box in steps]
            for axis in attrs["axes"]:
                sliced = self.looped(asked, shapes[0][axis], self.reduce_depth(op))[1]
                asked = [(step, box | {axis: span}) for step, box, span in sliced]
            yield (
                op.inputs[0],
                [(step, tuple(box[a] for a in sorted(box))) for step, box in asked],
                False,
                None,
            )
        elif op.kind == "transpose":
            yield (
                op.inputs[0],
                each(lambda box: [box[axis] for axis in np.argsort(attrs["perm"])]),
                True,
                None,
            )
        elif op.kind == "reshape":
            yield op.inputs[0], *reshaped(steps, result, shapes[0]), None
        elif op.kind == "slice":
            (axis,), (start,), (stride,) = attrs["axes"], attrs["starts"], attrs["steps"]
            taken = lambda span: (start + span[0] * stride, start + (span[1] - 1) * stride + 1)  # noqa: E731
            yield (
                op.inputs[0],
                each(lambda box: (*box[:axis], taken(box[axis]), *box[axis + 1 :])),
                stride == 1,
                None,
            )
        elif op.kind in ("concat", "pad"):
            offsets = list(attrs.get("pads", [0] * len(result))[: len(result)])
            for source, shape in zip(op.inputs, shapes, strict=True):
                shifted = each(
                    lambda box: [(a - by, b - by) for (a, b), by in zip(box, offsets, strict=True)]
                )
                yield source, clipped(shifted, shape), True, None
                offsets[attrs.get("axis", 0)] += shape[attrs.get("axis", 0)]
        elif op.kind == "gather":
            axis = attrs["axis"]
            every_row = each(lambda box: (*box[:axis], (0, shapes[0][axis]), *box[axis + 1 :]))
            yield op.inputs[0], every_row if op.inputs[0] in self.ops else steps, False, None
            yield op.inputs[1], each(lambda box: [box[axis]]), False, None
        else:
            for source, shape in zip(op.inputs, shapes, strict=True):
                yield (
                    source,
                    [(step, broadcast(box, shape)) for step, box in steps],
                    prod(shape) == prod(result),
                    None,
                )

    def window_needs(self, op, steps, shapes):
        attrs = op.attrs

        def field(box):
            columns = zip(
                box[2:], *(attrs[n] for n in ("strides", "pads", "dilations", "kernel_shape")), strict=False
            )
            return [
                (a * s - pad, (b - 1) * s - pad + gap * (k - 1) + 1) for (a, b), s, pad, gap, k in columns
            ]

        if op.kind != "conv2d":
            yield (
                op.inputs[0],
                clipped([(s, (*box[:2], *field(box))) for s, box in steps], shapes[0]),
                False,
                None,
            )
            return
        groups, (filters, channels, *kernel) = attrs["group"], shapes[1]
        sliced = self.looped(steps, channels, self.depth)[1]
        yield op.inputs[1], [(s, (box[1], k, *((0, n) for n in kernel))) for s, box, k in sliced], False, None
        touched = reshaped([(s, box[1:2]) for s, box, _ in sliced], (filters,), (groups, filters // groups))[
            0
        ]
        one_group = all(end - start == 1 for _, ((start, end), _) in touched)
        asked = []
        for (step, box, k), (_, ((first, stop), _)) in zip(sliced, touched, strict=True):
            span = (
                (first * channels + k[0], first * channels + k[1])
                if one_group
                else (first * channels, stop * channels)
            )
            asked.append((step, (box[0], span, *field(box))))
        yield op.inputs[0], clipped(asked, shapes[0]), False, None
        for bias in op.inputs[2:]:
            yield bias, [(step, box[1:2]) for step, box in steps], False, None
