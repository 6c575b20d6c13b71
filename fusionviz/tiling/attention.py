"""Recognises the parts of attention: its mask, its log-sum-exp, and the casts and guards on its softmax."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from fusionviz.ir.op import Op
from fusionviz.ir.tensor import MASKED, NARROW_FLOATS, Band

if TYPE_CHECKING:
    from fusionviz.tiling.kernel import KernelBody, PlacedKernel


class SoftmaxChain(NamedTuple):
    """A softmax with the ops after it that an online softmax can do without."""

    softmax: int
    is_guarded: bool
    """Whether they include `where(isnan(p), 0, p)`, which gives zeros for a row that is all masked."""


def softmax_chains(kernel: "PlacedKernel") -> dict[int, SoftmaxChain]:
    """By the number of each chain's last op."""
    body, chains = kernel.body, {}
    for softmax in (index for index, op in enumerate(body.ops) if op.kind == "softmax"):
        last, is_guarded = softmax, False
        while last not in kernel.kept and kernel.kept.isdisjoint(readers := body.readers[last]):
            if _is_guard(body, last):
                is_guarded = True
            elif len(readers) != 1 or not _is_float_cast(body, readers[0]):
                break
            last = readers[-1]
        if last != softmax:
            chains[last] = SoftmaxChain(softmax, is_guarded)
    return chains


def is_log_sum_exp(op: Op) -> bool:
    return op.kind == "reduce" and op.attrs.get("mode") == "logsumexp" and not op.declared


def exponentiates(op: Op) -> bool:
    """Whether the op turns scores into weights, so that a score of −∞ counts for nothing."""
    return op.kind in ("softmax", "exp") or is_log_sum_exp(op)


def log_sums(kernel: "PlacedKernel") -> dict[int, tuple[int, int]]:
    """The log-sum-exps that attention keeps for its backward pass, each with its softmax and its matmul.

    One has a value for each row of the matmul's result, and so is computed in the tiles of that result.
    """
    body, found = kernel.body, {}
    for index, op in enumerate(body.ops):
        if not is_log_sum_exp(op) or body.readers[index] or body.is_declared or op.parameter_error:
            continue
        (scores,), rows = body.operands[index], op.result.shape[:-1]
        for softmax in body.readers[scores]:
            last = next(
                (at for at, each in kernel.softmax_chains.items() if each.softmax == softmax), softmax
            )
            for matmul in body.readers[last]:
                if (
                    (body.ops[softmax].kind, body.ops[matmul].kind) == ("softmax", "matmul")
                    and op.attrs["axes"] == body.ops[softmax].attrs["axes"] == (len(rows),)
                    and (body.operands[matmul][0], body.ops[matmul].attrs["transpose_a"]) == (last, False)
                    and body.tensors[matmul].shape[:-1] == body.tensors[scores].shape[:-1] == rows
                    and len(body.accesses[matmul][1][1]) > 1
                    and body.tensors[matmul].elements
                    and matmul in kernel.covered
                ):
                    found[index] = softmax, matmul
    return found


def masked_sums(body: "KernelBody") -> dict[int, Band]:
    """The ops to which the elements of their first operand add nothing outside a band, each with that band.

    The exponential of a masked score is zero. So is any product of it, and a matmul sums such products.
    """
    zeros: dict[int, Band] = {}
    sums: dict[int, Band] = {}
    for index, (op, operands) in enumerate(zip(body.ops, body.operands, strict=True)):
        if op.kind == "matmul" and operands[0] in zeros and "zero_points" not in op.attrs:
            sums[index] = zeros[operands[0]]
        elif op.kind != "softmax" and exponentiates(op) and (band := live_band(body, index)):
            (zeros if op.kind == "exp" else sums)[index] = band
        elif op.kind in ("mul", "neg") or _is_float_cast(body, index):
            for factor in operands:
                if factor in zeros and body.tensors[factor].shape == op.result.shape:
                    zeros[index] = zeros[factor]
    return sums


def live_band(body: "KernelBody", index: int) -> Band | None:
    """The band outside which a mask gives no weight to the input of an op that `exponentiates`, if any."""
    op, masked = body.ops[index], body.operands[index][0]
    shape = body.tensors[masked].shape
    if len(shape) < 2 or (op.kind != "exp" and op.attrs.get("axes") != (len(shape) - 1,)):
        return None
    while _is_float_cast(body, masked) or _passes_on(body, masked):
        masked = body.operands[masked][0]
    kind, operands = _definition(body, masked)
    for position, operand in enumerate(operands):
        if (band := _band(body, operand)) is None or body.tensors[operand].shape[-2:] != shape[-2:]:
            continue
        if kind == "add" and len(operands) == 2:
            fill: float | None = band.outside
        elif kind == "where" and position == 0:
            fill = body.tensors[operands[1 if band.outside else 2]].scalar
        else:
            continue
        # A finite fill leaves equal weights in a row that is all masked, so that row needs every block.
        is_outweighed = (kind == "where" or not band.inside) and _meets_every_row(band, *shape[-2:])
        is_kept_inside = kind == "add" or bool(band.inside) != bool(band.outside)
        if fill is not None and is_kept_inside and (fill == -inf or (fill <= MASKED and is_outweighed)):
            return band
    return None


def _definition(body: "KernelBody", index: int) -> tuple[str, tuple[int, ...]]:
    """The kind and the operands of the op that computes a tensor. One from outside has neither."""
    return (body.ops[index].kind, body.operands[index]) if index < len(body.ops) else ("", ())


def _is_float_cast(body: "KernelBody", index: int) -> bool:
    """Whether it is a cast that keeps values as they are. One to 8 bits or fewer rounds them too much."""
    is_cast = _definition(body, index)[0] == "cast" and "float" in body.tensors[index].dtype
    return is_cast and body.ops[index].attrs.get("dtype") not in NARROW_FLOATS


def _passes_on(body: "KernelBody", index: int) -> bool:
    """Whether the op leaves a hidden score hidden, and in its place."""
    kind, operands = _definition(body, index)
    return kind in ("expand", "sub") and body.tensors[operands[0]].shape == body.tensors[index].shape


def _is_guard(body: "KernelBody", weights: int) -> bool:
    if [body.ops[reader].kind for reader in body.readers[weights]] != ["isnan", "where"]:
        return False
    test, guard = body.readers[weights]
    condition, fill, otherwise = body.operands[guard]
    return (
        (condition, otherwise) == (test, weights)
        and body.readers[test] == [guard]
        and body.tensors[fill].scalar == 0
        and body.tensors[guard].shape == body.tensors[weights].shape
    )


def _band(body: "KernelBody", index: int) -> Band | None:
    """A tensor's values, if it is a band or the kernel makes it from one."""
    kind, operands = _definition(body, index)
    if not operands:
        return body.tensors[index].band
    band = _band(body, operands[0]) if kind in ("cast", "reshape", "expand", "not", "where") else None
    if band is None or body.tensors[operands[0]].shape[-2:] != body.tensors[index].shape[-2:]:
        return None
    if kind == "not":
        return band._replace(inside=not band.inside, outside=not band.outside)
    if kind == "where":
        inside, outside = (body.tensors[operands[1 if side else 2]].scalar for side in band[2:])
        return None if inside is None or outside is None else band._replace(inside=inside, outside=outside)
    return band if kind != "cast" or _is_float_cast(body, index) else None


def _meets_every_row(band: Band, rows: int, columns: int) -> bool:
    lower, upper = -rows if band.lower is None else band.lower, columns if band.upper is None else band.upper
    return max(lower, 0) <= upper and rows - 1 + lower < columns
