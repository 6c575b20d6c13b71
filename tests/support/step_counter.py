"""The rules of docs/cost-model.md for one kernel, followed one step at a time with plain boxes.

It shares nothing with the product's index maps, tiling or closed forms.
"""

from collections import Counter
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from fusionviz.ir.tensor import DTYPE_BITS
from tests.support.steps import (
    clipped,
    contains,
    fills,
    hoisted,
    looped,
    mapped,
    pieces,
    reshaped,
    size,
    unflattened,
)


class Need(NamedTuple):
    table: dict
    loop: int
    reader: str | None = None
    registers: bool = True
    k_slices: dict | None = None
    """For a matmul's left operand, the slice of K at each step."""
    gathered: bool = False


def up(value, multiple):
    return ceil(value / multiple) * multiple


def broadcast(box, shape):
    return tuple(
        (0, 1) if n == 1 else span for span, n in zip(box[len(box) - len(shape) :], shape, strict=True)
    )


def serves(big, small):
    return not (big.gathered or small.gathered) and contains(big.table, small.table)


class StepCounter:
    """`read` has the bytes that enter the cores from outside them, and `buffers` the room that is taken."""

    def __init__(self, graph, hardware, placed, tile, depth):
        self.graph, self.hardware, self.ops, self.depth = graph, hardware, placed.ops, depth
        inputs = dict.fromkeys(
            name for op in placed.ops for name in graph.op[op].inputs if name not in placed.ops
        )
        storage = {name: name for name in placed.ops} | {name: placed.storage(name) for name in inputs}
        resident = {name for name in storage if storage[name] in placed.resident}
        self.in_place = resident if hardware.cache_capacity is None else set()
        self.kept, self.written = {*placed.stored, *resident}, {*placed.stored, *(resident - self.in_place)}
        self.read, self.buffers, self.compute_time = Counter(), Counter(), 0
        if placed.is_free:
            return
        if (op := graph.op[placed.ops[0]]).kind == "opaque":
            whole = [
                name for name in inputs if name not in self.in_place and storage[name] not in placed.fetched
            ]
            self.read.update({name: graph.tensor[name].nbytes for name in whole})
            self.compute_time = op.work / hardware.vector_rate + hardware.step_cost
            return

        # A tensor that is read under two names, in one shape, is one tensor.
        first, self.needs = {}, {name: [] for name in storage}
        for name in inputs:
            self.needs[name] = first.setdefault((storage[name], graph.tensor[name].shape), self.needs[name])
        sinks = self.sinks()
        for loop, shape in enumerate(dict.fromkeys(graph.tensor[name].shape for name in sinks)):
            table = {(): ()}
            for extent, piece in zip(shape, tile[len(tile) - len(shape) :], strict=True):
                table = looped(table, extent, piece, parallel=hardware.cores > 1)[0]
            for name in sinks:
                if graph.tensor[name].shape == shape:
                    self.needs[name].append(Need(table, loop))
        for name in reversed(graph.in_order(placed.ops)):
            self.compute(graph.op[name])
        for name in inputs:
            if name not in self.in_place and self.needs[name] is first.pop(
                (storage[name], graph.tensor[name].shape), None
            ):
                for buffer in self.shared(self.needs[name]):
                    self.hold(name, buffer)
                    self.read[name] += self.bytes(name, sum(map(size, fills(buffer.table).values())))

    def sinks(self):
        sinks, complete = set(), set()
        for name in reversed(self.graph.in_order(self.ops)):
            readers = [self.graph.op[each] for each in self.graph.readers[name] if each in self.ops]
            if self.is_covered(name, [op for op in readers if op.name in complete]):
                complete.add(name)
            elif not readers or name in self.kept:
                sinks.add(name)
                complete.add(name)
        return [name for name in self.ops if name in sinks]

    def is_covered(self, name, readers):
        """Whether one reader takes all of it even with tiles of one element, or slices along one axis do."""
        shape, sliced = self.graph.tensor[name].shape, {}
        for op in readers:
            if name in op.inputs[1:] or op.kind not in ("gather", "slice", "conv2d", "maxpool"):
                return True
            if op.kind == "slice":
                (axis,), (start,), (end,), (stride,) = (
                    op.attrs[n] for n in ("axes", "starts", "ends", "steps")
                )
                if stride == 1 or shape[axis] == 1:
                    sliced.setdefault(axis, set()).update(range(start, end))
            elif op.kind != "gather":
                count = max(op.result.shape[2:])
                pixels = [
                    [(min(at, n - 1), min(at, n - 1) + 1) for n in op.result.shape] for at in range(count)
                ]
                fields = zip(*(self.field(op, box) for box in pixels), strict=True)
                reached = [{at for span in spans for at in range(*span)} for spans in fields]
                if all(
                    seen >= {*range(min(seen), max(seen)), *range(n)}
                    for seen, n in zip(reached, shape[2:], strict=True)
                ):
                    return True
        return any(len(taken) == shape[axis] for axis, taken in sliced.items())

    def bytes(self, name, elements):
        return ceil(elements * DTYPE_BITS[self.graph.tensor[name].dtype] / 8)

    def hold(self, name, buffer):
        self.buffers[name] += self.bytes(name, max(map(size, buffer.table.values())))

    def shared(self, needs):
        buffers = []
        for need in (each._replace(table=hoisted(each.table)) for each in needs):
            if (at := next((at for at, big in enumerate(buffers) if serves(big, need)), None)) is not None:
                big = buffers[at]
                same = big.registers and need.registers and big.loop == need.loop and serves(need, big)
                buffers[at] = big._replace(registers=same, loop=min(big.loop, need.loop))
                continue
            inner = [each for each in buffers if serves(need, each)]
            loop = min(each.loop for each in [need, *inner])
            buffers = [each for each in buffers if not serves(need, each)]
            buffers.append(need._replace(registers=need.registers and not inner, loop=loop))
        return buffers

    def compute(self, op):
        needs = self.needs[op.name]
        if op.family == "view" and op.name not in self.kept:
            for need in needs:
                k_slices = None if op.kind in ("concat", "pad") else need.k_slices
                for source, table, exact, _ in self.operands(op, need.table):
                    self.need(source, Need(table, need.loop, need.reader, need.registers and exact, k_slices))
            return
        if op.kind in ("softmax", "layernorm") and not self.is_online(op, needs):
            rows = [(0, n) if axis in op.attrs["axes"] else None for axis, n in enumerate(op.result.shape)]
            whole_rows = lambda box: [row or span for row, span in zip(rows, box, strict=True)]  # noqa: E731
            needs = [need._replace(table=mapped(need.table, whole_rows)) for need in needs]
        buffers = self.shared(needs)
        elementwise = op.family == "elementwise"
        in_registers = elementwise and op.name not in self.written and all(each.registers for each in buffers)
        for buffer in buffers:
            if not in_registers and op.name not in self.in_place:
                self.hold(op.name, buffer)
            steps = fills(buffer.table)
            self.compute_time += sum(self.time(op, box) for box in steps.values())
            for position, (source, table, exact, k_slices) in enumerate(self.operands(op, steps)):
                gathered = op.kind == "gather" and position == 0 and self.table_of(op)
                source = gathered or source
                self.need(
                    source, Need(table, buffer.loop, op.name, elementwise and exact, k_slices, bool(gathered))
                )

    def table_of(self, gather):
        """The tensor from which it loads rows: through transposes and slices of other axes, then reshapes."""
        name, axis, ops = gather.inputs[0], gather.attrs["axis"], self.graph.op
        while name in self.ops and (view := ops[name]).kind in ("transpose", "slice"):
            name = view.inputs[0]
            if view.kind == "transpose":
                axis = view.attrs["perm"][axis]
            elif axis in view.attrs["axes"]:
                rows, at = range(self.graph.tensor[name].shape[axis]), view.attrs["axes"].index(axis)
                cut = slice(*(view.attrs[each][at] for each in ("starts", "ends", "steps")))
                if (rows[cut], cut.step) != (rows, 1):
                    return None
        while name in self.ops and ops[name].is_free_reshape:
            name = ops[name].inputs[0]
        return None if name in self.ops else name

    def need(self, source, need):
        if need.table:
            self.needs[source].append(need)

    def is_online(self, op, needs):
        if op.kind != "softmax" or op.name in self.kept or len({need.reader for need in needs}) != 1:
            return False
        (axis,) = op.attrs["axes"]
        return all(
            need.k_slices
            and self.graph.op[need.reader].terms == op.result.shape[axis]
            and [box[axis] for box in need.table.values()] == list(need.k_slices.values())
            for need in needs
        )

    def reduce_depth(self, op):
        source = op.inputs[0]
        alone = sum(reader in self.ops for reader in self.graph.readers[source]) == 1
        return self.depth if alone and source not in self.ops else None

    def time(self, op, box):
        """On one core, at the usual rates."""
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

    def operands(self, op, table):
        """For each operand: its name, what is needed of it, whether that is one to one, and the K slices."""
        attrs, result, first = op.attrs, op.result.shape, op.inputs[0]
        shapes = [self.graph.tensor[name].shape for name in op.inputs]
        if op.kind == "matmul":
            (sliced, loop), rows = looped(table, op.terms, self.depth), int(len(shapes[0]) > 1)
            order = -1 if attrs["transpose_b"] else 1
            left = mapped(
                sliced,
                lambda box: (*broadcast(box[: -2 - rows], shapes[0][:-2]), *box[-2 - rows : -2], box[-1]),
            )
            right = mapped(
                sliced, lambda box: broadcast(box[: -2 - rows], shapes[1][:-2]) + (box[-1], box[-2])[::order]
            )
            yield first, left, False, loop and {step: box[-1] for step, box in sliced.items()}
            yield op.inputs[1], right, False, None
        elif op.kind == "conv2d":
            yield from self.convolution_operands(op, table, shapes)
        elif op.kind == "maxpool":
            yield (
                first,
                clipped(mapped(table, lambda box: (*box[:2], *self.field(op, box))), shapes[0])[0],
                False,
                None,
            )
        elif op.kind == "reduce":
            axes = [axis for axis in range(len(shapes[0])) if attrs["keepdims"] or axis not in attrs["axes"]]
            for axis in attrs["axes"]:
                table, axes = looped(table, shapes[0][axis], self.reduce_depth(op))[0], [*axes, axis]
            by_axis = lambda box: [span for _, span in sorted(dict(zip(axes, box, strict=True)).items())]  # noqa: E731
            yield first, mapped(table, by_axis), False, None
        elif op.kind == "transpose":
            yield (
                first,
                mapped(table, lambda box: [box[axis] for axis in np.argsort(attrs["perm"])]),
                True,
                None,
            )
        elif op.kind == "reshape":
            yield first, *reshaped(table, result, shapes[0]), None
        elif op.kind == "slice":
            (axis,), (start,), (stride,) = attrs["axes"], attrs["starts"], attrs["steps"]
            taken = lambda span: (start + span[0] * stride, start + (span[1] - 1) * stride + 1)  # noqa: E731
            yield (
                first,
                mapped(table, lambda box: (*box[:axis], taken(box[axis]), *box[axis + 1 :])),
                stride == 1,
                None,
            )
        elif op.kind in ("concat", "pad"):
            offsets = list(attrs.get("pads", [0] * len(result))[: len(result)])
            for source, shape in zip(op.inputs, shapes, strict=True):
                shifted = mapped(
                    table, lambda box: [(a - by, b - by) for (a, b), by in zip(box, offsets, strict=True)]
                )
                yield source, *clipped(shifted, shape), None
                offsets[attrs.get("axis", 0)] += shape[attrs.get("axis", 0)]
        elif op.kind == "gather":
            axis = attrs["axis"]
            every_row = mapped(table, lambda box: (*box[:axis], (0, shapes[0][axis]), *box[axis + 1 :]))
            yield first, table if self.table_of(op) else every_row, False, None
            yield op.inputs[1], mapped(table, lambda box: [box[axis]]), False, None
        else:
            for source, shape in zip(op.inputs, shapes, strict=True):
                yield (
                    source,
                    {step: broadcast(box, shape) for step, box in table.items()},
                    prod(shape) == prod(result),
                    None,
                )

    def field(self, op, box):
        columns = zip(
            box[2:], *(op.attrs[n] for n in ("strides", "pads", "dilations", "kernel_shape")), strict=False
        )
        return [(a * s - pad, (b - 1) * s - pad + gap * (k - 1) + 1) for (a, b), s, pad, gap, k in columns]

    def convolution_operands(self, op, table, shapes):
        groups, (filters, width, *kernel), rank = op.attrs["group"], shapes[1], len(shapes[0])
        sliced = looped(table, width, self.depth)[0]
        # Each box gets two more axes: the groups that its filters are in, and their places in those.
        by_group = groups > 1 and unflattened(
            mapped(sliced, lambda box: (*box, box[1])), [groups, filters // groups]
        )
        by_group = by_group or mapped(sliced, lambda box: (*box, (0, groups), None))
        one_group = all(size(box[-2:-1]) == 1 for box in by_group.values())

        def image(box):
            (start, end), (first, stop) = box[-3:-1]
            channels = (
                (first * width + start, first * width + end) if one_group else (first * width, stop * width)
            )
            return box[0], channels, *self.field(op, box[:rank])

        yield op.inputs[0], clipped(mapped(by_group, image), shapes[0])[0], False, None
        yield (
            op.inputs[1],
            mapped(sliced, lambda box: (box[1], box[-1], *((0, n) for n in kernel))),
            False,
            None,
        )
        for bias in op.inputs[2:]:
            yield bias, mapped(table, lambda box: box[1:2]), False, None
