"""Plain evaluation: one op at a time, on whole tensors."""

from collections.abc import Sequence

import numpy as np

from fusionviz.execute import contractions
from fusionviz.execute.arithmetic import Reduction, arithmetic_of
from fusionviz.execute.demands import aligned_shape
from fusionviz.execute.sinks import taken_by
from fusionviz.ir import op_table
from fusionviz.ir.op import Op
from fusionviz.ir.op_table import Family
from fusionviz.ir.source import Array


def evaluate(op: Op, given: Sequence[Array]) -> Array:
    """In float64. The op is not opaque."""
    out = np.zeros(op.result.shape)
    if not out.size:
        return out
    if op.access is op_table.GATHER:
        return np.take(given[0], given[1].astype(np.int64), op.attrs["axis"], mode="wrap").astype(np.float64)
    operands = [np.asarray(operand, np.float64) for operand in given]
    if op.family is Family.VIEW:
        return _rearranged(op, operands)
    if op.access is op_table.REDUCE:
        reduction = Reduction(op, operands[0].shape)
        reduction.add(operands[0], [0] * operands[0].ndim, True)
        reduction.finish(out)
    elif op.access is op_table.POOL:
        whole = [0] * out.ndim, list(out.shape)
        divisor = contractions.pool_divisor(op, operands[0].shape, whole)
        contractions.pool(op, out, _padded(op, operands[0], contractions.padding_value(op)), divisor)
    elif op.access.contracts:
        _contract(op, out, operands[0], operands[1], _aligned(op, operands[2:]))
    else:
        arithmetic_of(op)(out, *_aligned(op, operands))
    return out


def _aligned(op: Op, operands: Sequence[Array]) -> list[Array]:
    return [operand.reshape(aligned_shape(op, operand.shape)) for operand in operands]


def _contract(op: Op, out: Array, left: Array, right: Array, extras: Sequence[Array]) -> None:
    zeros = contractions.zero_points(op, extras)
    if op.access is op_table.MATMUL:
        contractions.multiply(*contractions.as_matrices(op, out, left, right), True, zeros)
    elif right.size:
        image = _padded(op, contractions.shifted(left, zeros[0]), 0)
        grouped = image.reshape(len(image), op.attrs["group"], -1, *image.shape[2:])
        contractions.convolve(out, contractions.window_view(op, grouped), right, True, [None, zeros[1]])
    contractions.add_biases(op, out, *extras)


def _padded(op: Op, image: Array, value: float) -> Array:
    """Just as far as the last window reaches."""
    attrs, margins, kept = op.attrs, [(0, 0)] * 2, [slice(None)] * 2
    for axis, count in enumerate(op.result.shape[2:]):
        width = (attrs["kernel_shape"][axis] - 1) * attrs["dilations"][axis] + 1
        needed, before = (count - 1) * attrs["strides"][axis] + width, attrs["pads"][axis]
        margins.append((before, max(needed - before - image.shape[axis + 2], 0)))
        kept.append(slice(needed))
    return np.pad(image, margins, constant_values=value)[tuple(kept)]


def _rearranged(op: Op, operands: Sequence[Array]) -> Array:
    first, attrs = operands[0], op.attrs
    match op.kind:
        case "transpose":
            return first.transpose(attrs["perm"])
        case "reshape":
            return first.reshape(op.result.shape)
        case "expand":
            return np.broadcast_to(first, op.result.shape)
        case "slice":
            return first[np.ix_(*taken_by(op, first.shape))]
        case "concat":
            return np.concatenate(operands, attrs["axis"])
    margins = list(zip(attrs["pads"], attrs["pads"][first.ndim :], strict=False))
    return np.pad(first, margins, constant_values=contractions.padding_value(op)) if margins else first
