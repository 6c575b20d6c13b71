"""Which of a kernel's results its tile loops run over."""

from collections.abc import Collection, Sequence

from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.op_table import GATHER, SLICE, Family
from fusionviz.ir.shapes import slice_ranges
from fusionviz.ir.tensor import Shape


def find_sinks(graph: Graph, ops: Sequence[str], kept: Collection[str]) -> list[str]:
    """In the order of `ops`: those that nothing in the kernel reads, and the `kept` that are read in part."""
    inside = set(ops)
    sinks, complete = set(), set()
    for name in reversed(graph.in_order(ops)):
        readers = [graph.op[reader] for reader in graph.readers[name] if reader in inside]
        working = [op for op in readers if op.name in complete and op.result.elements]
        if _all_is_read(name, graph.tensor[name].shape, working):
            complete.add(name)
        elif not readers or name in kept:
            sinks.add(name)
            complete.add(name)
    return [name for name in ops if name in sinks]


def taken_by(op: Op, shape: Shape) -> list[range]:
    """The indices that a slice takes on each axis."""
    return slice_ranges(shape, op.attrs["axes"], op.attrs["starts"], op.attrs["ends"], op.attrs["steps"])


def _all_is_read(name: str, shape: Shape, readers: Sequence[Op]) -> bool:
    strips: list[tuple[int, int, int]] = []
    for op in readers:
        if op.access is SLICE:
            cuts = [(axis, each) for axis, each in enumerate(taken_by(op, shape)) if len(each) != shape[axis]]
            if not cuts:
                return True
            strips += [(axis, each.start, each.stop) for axis, each in cuts if len(cuts) == each.step == 1]
        elif name in op.inputs[1:] or not (op.access is GATHER or _windows_leave_gaps(op, shape)):
            return True
    reached = [0] * len(shape)
    for axis, start, stop in sorted(strips):
        if start <= reached[axis]:
            reached[axis] = max(reached[axis], stop)
    return any(reached[axis] >= shape[axis] for axis, _, _ in strips)


def _windows_leave_gaps(op: Op, shape: Shape) -> bool:
    if op.family is not Family.WINDOW:
        return False
    for axis, (size, count) in enumerate(zip(shape[2:], op.result.shape[2:], strict=True)):
        stride, pad = op.attrs["strides"][axis], op.attrs["pads"][axis]
        width = (op.attrs["kernel_shape"][axis] - 1) * op.attrs["dilations"][axis] + 1
        if (count > 1 and stride > width) or (count - 1) * stride + width - pad < size:
            return True
    return False
