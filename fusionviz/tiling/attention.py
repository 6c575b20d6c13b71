"""Recognises the parts of attention around its softmax: the mask before it, and casts and guards after it."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple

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


def live_band(body: "KernelBody", softmax: int) -> Band | None:
    """The band outside which a mask gives the softmax's input no weight. None if it has no such mask."""
    shape, masked = body.tensors[softmax].shape, body.operands[softmax][0]
    if len(shape) < 2 or body.accesses[softmax][0].normalized != (len(shape) - 1,):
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
    kind, operands = _definition(body, index)
    return kind == "expand" and body.tensors[operands[0]].shape == body.tensors[index].shape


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
