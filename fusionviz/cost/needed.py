"""How much of each tensor every schedule has to compute or read. Lower bounds rest on this."""

from collections.abc import Collection, Iterator
from math import prod

from fusionviz.ir.definition import Family
from fusionviz.ir.tensor import Band
from fusionviz.tiling.attention import live_band
from fusionviz.tiling.kernel import KernelBody, PlacedKernel, Roles

_ABSORBED = ("cast", "isnan", "where")
"""The ops after a softmax that an online softmax may do without."""


def needed_shares(body: KernelBody, kept: Collection[int], appends: Collection[int]) -> dict[int, float]:
    """The least share of each tensor's elements, by its number. A tensor that is left out may need none.

    The sinks and the `kept` results are computed whole. `appends` are the concats that may be in place.
    """
    kernel = PlacedKernel(body, Roles(frozenset(kept).difference(appends)))
    shares = dict.fromkeys(kernel.covered - body.bands, 1.0)
    unsure = {body.operands[index][0] for index in appends if not body.readers[index]}
    for softmax in (index for index, op in enumerate(body.ops) if op.kind == "softmax"):
        after = list(_after(body, softmax))
        for index in after:
            if body.ops[index].kind in _ABSORBED:
                shares.pop(index, None)
        if (band := live_band(body, softmax)) is None:
            continue
        share, meets_all = _live_share(band, *body.tensors[softmax].shape[-2:])
        blocks = {*_before(body, softmax), *after}
        for index in blocks & shares.keys():
            shares[index] = min(shares[index], share)
        if not meets_all:
            unsure.update(
                source for index in blocks if index < len(body.ops) for source in body.operands[index]
            )
            unsure -= blocks
    return _without(body, shares, unsure, kernel.kept) if unsure else shares


def _before(body: KernelBody, softmax: int) -> list[int]:
    """The softmax, and the tensors before it that have an element for each score, as far as a contraction."""
    scores, found = prod(body.tensors[softmax].shape[-2:]), [softmax]
    for index in found:  # The loop appends to the list that it walks.
        if index < len(body.ops) and not body.ops[index].access.contracts:
            sources = [each for each in body.operands[index] if body.tensors[each].elements >= scores]
            found += [each for each in dict.fromkeys(sources) if each not in found]
    return found


def _after(body: KernelBody, softmax: int) -> Iterator[int]:
    """The ops that take the softmax's weights element by element, and the contractions that sum them up."""
    pending, seen = [softmax], {softmax}
    while pending:
        for reader in body.readers[pending.pop()]:
            op = body.ops[reader]
            passes_on = op.family in (Family.ELEMENTWISE, Family.VIEW)
            if reader not in seen and (passes_on or op.access.contracts):
                seen.add(reader)
                pending += [reader] if passes_on else []
                yield reader


def _live_share(band: Band, rows: int, columns: int) -> tuple[float, bool]:
    """The share of the elements that are inside the band, and whether every row and column has one."""
    lower = 1 - rows if band.lower is None else max(band.lower, 1 - rows)
    upper = columns - 1 if band.upper is None else min(band.upper, columns - 1)

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    def up_to(diagonal: int) -> int:
        """The elements with column − row at most `diagonal`."""
        side = diagonal + rows
        return triangle(side) - triangle(side - rows) - triangle(side - columns)

    live = max(up_to(upper) - up_to(lower - 1), 0)
    meets_all = lower <= min(0, columns - rows) and upper >= max(0, columns - rows)
    return live / max(rows * columns, 1), meets_all


def _without(
    body: KernelBody, shares: dict[int, float], unsure: set[int], kept: Collection[int]
) -> dict[int, float]:
    """Leave out the tensors that may be needed only in part, and what nothing else needs whole."""
    for index in (*reversed(range(len(body.ops))), *range(len(body.ops), len(body.tensors))):
        sure = [reader for reader in body.readers[index] if reader not in unsure]
        is_needed = index in kept or any(
            shares.get(reader) == 1 and body.ops[reader].family in (Family.ELEMENTWISE, Family.CONTRACTION)
            for reader in sure
        )
        if len(sure) < len(body.readers[index]) and not is_needed:
            unsure.add(index)
    return {index: share for index, share in shares.items() if index not in unsure}
