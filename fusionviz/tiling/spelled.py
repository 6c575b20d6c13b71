"""Recognises a softmax or a variance that is spelled out, so that a GPU's kernel can stream it as one op."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from fusionviz.ir.op import OpSpec, infer_op

if TYPE_CHECKING:
    from fusionviz.tiling.kernel import KernelBody


class Spelled(NamedTuple):
    """Ops of a kernel that together are one op. No other op in the kernel reads any of the `parts`."""

    source: int
    parts: tuple[int, ...]
    result: int
    is_softmax: bool
    """Otherwise it is a variance."""


def spelled_ops(body: "KernelBody") -> Iterator[Spelled]:
    for index in () if body.is_declared else range(len(body.ops)):
        for found in (*_softmaxes(body, index), *_variance(body, index)):
            members = {*found.parts, found.result}
            types = {body.tensors[each].dtype for each in (found.source, *members)}
            is_closed = all(members.issuperset(body.readers[each]) for each in found.parts)
            if is_closed and len(types) == 1 and "float" in types.pop():
                yield found


def as_one_op(body: "KernelBody", spelled: Spelled) -> "KernelBody":
    """The parts become views that only pass the source on, so that every tensor keeps its number."""
    ops, tensors, operands = list(body.ops), list(body.tensors), list(body.operands)
    source, first, last = spelled.source, ops[spelled.parts[0]], ops[spelled.result]
    passing: dict[str, Any] = {"shape": tensors[source].shape}
    steps = [(index, "expand", passing) for index in spelled.parts]
    if spelled.is_softmax:
        steps.append((spelled.result, "softmax", {"axes": first.attrs["axes"]}))
    else:
        steps.append((spelled.result, "reduce", {**last.attrs, "mode": "var"}))
    for index, kind, attrs in steps:
        flops = first.work + last.work if kind == "reduce" else None
        spec = OpSpec(ops[index].name, kind, (tensors[source].name,), attrs, flops, ops[index].scope)
        ops[index] = infer_op(spec, [tensors[source]])
        tensors[index], operands[index], source = ops[index].result, (source,), index
    return replace(body, ops=tuple(ops), tensors=tuple(tensors), operands=tuple(operands))


def _softmaxes(body: "KernelBody", weights: int) -> Iterator[Spelled]:
    """Matches `weights / sum(weights)`, where `weights = exp(x - max(x))`."""
    if not _is(body, weights, "exp") or not (shifting := _centring(body, body.operands[weights][0], "max")):
        return
    for result in body.readers[weights]:
        if (total := _divisor(body, result, weights)) and _have_same_axes(body, shifting[0], total[0]):
            parts = tuple(sorted({*shifting, weights, *total}))
            yield Spelled(body.operands[shifting[0]][0], parts, result, is_softmax=True)


def _variance(body: "KernelBody", result: int) -> Iterator[Spelled]:
    """Matches `mean((x - mean(x)) ** 2)`. The centred values stay, since a norm goes on to scale them."""
    if not _is_reduce(body, result, "mean") or not _is(
        body, square := body.operands[result][0], "pow", "mul"
    ):
        return
    base, *rest = body.operands[square]
    is_square = body.tensors[rest[0]].scalar == 2 if body.ops[square].kind == "pow" else rest == [base]
    centring = _centring(body, base, "mean") if body.tensors[base].shape == body.tensors[square].shape else []
    if is_square and centring and _have_same_axes(body, centring[0], result):
        yield Spelled(body.operands[base][0], (square,), result, is_softmax=False)


def _centring(body: "KernelBody", index: int, mode: str) -> list[int]:
    """The ops of `x - statistic(x)`, from the reduce to the subtraction. Empty if it is something else."""
    if not _is(body, index, "sub"):
        return []
    statistic = _statistic(body, body.operands[index][1], mode, body.operands[index][0])
    return [*statistic, index] if statistic else []


def _divisor(body: "KernelBody", quotient: int, weights: int) -> list[int]:
    """The ops that give the sum by which `quotient` divides the weights. Empty if it does something else."""
    operands = body.operands[quotient]
    if _is(body, quotient, "div") and operands[0] == weights:
        return _statistic(body, operands[1], "sum", weights)
    factor = operands[-1] if operands[0] == weights else operands[0]
    if _is(body, quotient, "mul") and len(operands) == 2 and _is(body, factor, "reciprocal"):
        total = _statistic(body, body.operands[factor][0], "sum", weights)
        return [*total, factor] if total else []
    return []


def _statistic(body: "KernelBody", index: int, mode: str, rows: int) -> list[int]:
    """A reduce of `rows`, and then any views that line its result up with them. Empty if there is none."""
    views, shape = list[int](), body.tensors[rows].shape
    if _is(body, index, "expand") and body.tensors[index].shape == shape:
        views, index = [index], body.operands[index][0]
    aligned = body.tensors[index].shape
    if _is(body, index, "reshape"):
        views, index = [index, *views], body.operands[index][0]
    if not _is_reduce(body, index, mode) or body.operands[index] != (rows,):
        return []
    axes = body.ops[index].attrs["axes"]
    lines_up = aligned == tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    return [index, *views] if lines_up and axes and body.tensors[rows].elements else []


def _is(body: "KernelBody", index: int, *kinds: str) -> bool:
    return index < len(body.ops) and body.ops[index].kind in kinds and body.ops[index].flops is None


def _is_reduce(body: "KernelBody", index: int, mode: str) -> bool:
    attrs = body.ops[index].attrs if _is(body, index, "reduce") else {}
    return attrs.get("mode") == mode and "yields" not in attrs and "correction" not in attrs


def _have_same_axes(body: "KernelBody", first: int, second: int) -> bool:
    return set(body.ops[first].attrs["axes"]) == set(body.ops[second].attrs["axes"])
