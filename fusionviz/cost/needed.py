"""How much of each tensor every schedule has to compute or read. Lower bounds rest on this."""

from collections.abc import Collection, Iterator
from math import inf, prod

from fusionviz.cost.operand_counts import operand_counts
from fusionviz.ir.definition import Family
from fusionviz.ir.tensor import Band, Shape
from fusionviz.tiling.attention import exponentiates, is_log_sum_exp, live_band
from fusionviz.tiling.kernel import KernelBody, is_covered

_ABSORBED = ("cast", "isnan", "where")
"""The ops after a softmax that an online softmax may do without."""


class Needs:
    """Follows what is needed from the results back to the inputs. Tensors are known by their numbers."""

    def __init__(
        self, body: KernelBody, kept: Collection[int], appends: Collection[int], most_ops: int
    ) -> None:
        """The sinks and the `kept` results are computed whole. `appends` may be in place.

        `most_ops` is the most ops that a kernel can hold.
        """
        self._body, self._most_ops = body, most_ops
        self._counts: dict[int, Shape] = {}
        """On each axis, so many indices are needed in every combination with those of the other axes."""
        self._whole: set[int] = set()
        self._kernel_sizes: dict[int, float] = {}
        """For a result that is needed in part, the fewest ops of a kernel that need not compute all of it."""
        self._chains: dict[int, int] = {}
        """The most contractions that wait for each other on a way from the tensor to a result."""
        self._live, self._absorbed = _skipped_blocks(body)
        self._passes_on: set[int] = set()
        """The ops that are sure to read the operands that their needed elements depend on."""
        self._unread_caches = {index for index in appends if not body.readers[index]}
        for index in (*reversed(range(len(body.ops))), *range(len(body.ops), len(body.tensors))):
            self._visit(index, index in kept and index not in appends, index in appends)

    @property
    def shares(self) -> dict[int, float]:
        """The least share of each tensor's elements. A tensor that is left out may need none."""
        body, shares = self._body, {}
        for index in self._counts.keys() - body.bands - self._absorbed - self._unread_caches:
            if index in self._whole:
                shares[index] = self._live.get(index, (1.0,))[0]
            elif index not in self._live:
                shares[index] = prod(self._counts[index]) / body.tensors[index].elements
        return shares

    @property
    def chain(self) -> int:
        """The most contractions of which each needs the result of the one before."""
        return max(self._chains.values(), default=0)

    def _visit(self, index: int, is_kept: bool, may_append: bool) -> None:
        body, tensor = self._body, self._body.tensors[index]
        if not tensor.elements:
            return
        is_op = index < len(body.ops)
        # Inside masked attention the share of a tensor says what is skipped, so its needs are passed on.
        readers = [
            each
            for each in body.readers[index]
            if each in self._passes_on or (each in self._counts and {index, each} <= self._live.keys())
            if is_op or each not in self._absorbed
        ]
        is_whole = is_kept or (is_op and not body.readers[index]) or self._is_covered(index, readers)
        if not is_whole:
            counts = [each for reader in readers for each in self._read(index, reader, self._counts[reader])]
            if counts:
                self._counts[index] = max(counts, key=prod)
            is_whole = self._counts.get(index) == tensor.shape
        if not is_whole and is_op and not may_append:
            self._kernel_sizes[index] = self._kernel_size(index, readers)
            is_whole = self._kernel_sizes[index] > self._most_ops
        if is_whole:
            self._counts[index] = tensor.shape
            self._whole.add(index)
        skips_operands = index in self._live and not (is_whole and self._live[index][1])
        if is_op and index in self._counts and not skips_operands:
            self._passes_on.add(index)
            waiting = (self._chains.get(each, 0) for each in readers if self._always_reads(each, index))
            self._chains[index] = max(waiting, default=0) + _is_contraction(body, index)

    def _is_covered(self, index: int, readers: Collection[int]) -> bool:
        return is_covered(self._body, index, self._whole.intersection(readers), self._unread_caches)

    def _kernel_size(self, index: int, readers: Collection[int]) -> float:
        """A result that leaves its kernel is whole, so any other must share a kernel with its readers."""
        body, op = self._body, self._body.ops[index]
        if op.family is Family.OPAQUE:
            return inf
        covering = [each for each in readers if is_covered(body, index, {each}, ())]
        after = max([self._kernel_sizes.get(each, 1) for each in covering], default=1)
        return after + (not op.is_free_reshape)

    def _always_reads(self, reader: int, index: int) -> bool:
        """Whether any element of an op's result needs the tensor. One of a concat, for example, does not."""
        return any(True for _ in self._read(index, reader, (1,) * len(self._counts[reader])))

    def _read(self, index: int, reader: int, counts: Shape) -> Iterator[Shape]:
        body = self._body
        if (
            reader in body.scatters
            or reader in self._unread_caches
            or body.ops[reader].family is Family.OPAQUE
        ):
            return
        index_map, shapes = body.accesses[reader]
        for position, operand in enumerate(body.operands[reader]):
            if operand == index:
                read = operand_counts(
                    index_map, position, shapes[position], body.tensors[reader].shape, counts
                )
                if read is not None and all(read):
                    yield read


def _is_contraction(body: KernelBody, index: int) -> bool:
    op = body.ops[index]
    return op.runs_at_matrix_rate and op.access.contracts and op.family is not Family.OPAQUE and op.terms > 0


def _skipped_blocks(body: KernelBody) -> tuple[dict[int, tuple[float, bool]], set[int]]:
    """The tensors of masked attention, each with its `_live_share`; and the ops that may never run."""
    live: dict[int, tuple[float, bool]] = {}
    absorbed: set[int] = set()
    for weights in (at for at, op in enumerate(body.ops) if exponentiates(op) and not op.declared):
        op, (scores, *_) = body.ops[weights], body.operands[weights]
        after = [] if op.kind == "reduce" else list(_after(body, weights))
        if op.kind == "softmax":
            absorbed.update(index for index in after if body.ops[index].kind in _ABSORBED)
            absorbed.update(index for index in body.readers[scores] if is_log_sum_exp(body.ops[index]))
        if (band := live_band(body, weights)) is not None:
            share = _live_share(band, *body.tensors[scores].shape[-2:])
            # In a backward pass, the other factors of the weights are skipped with them.
            ends = [weights, *[each for each in after if op.kind == "exp" and body.ops[each].kind == "mul"]]
            for index in {*_before(body, ends, prod(body.tensors[scores].shape[-2:])), *after}:
                live[index] = (0.0, False) if live.get(index, share) != share else share
    return live, absorbed


def _before(body: KernelBody, ends: list[int], scores: int) -> list[int]:
    """These ops, and the tensors before them that have an element for each score, as far as a contraction."""
    found = list(ends)
    for index in found:  # The loop appends to the list that it walks.
        if index < len(body.ops) and not body.ops[index].access.contracts:
            sources = [each for each in body.operands[index] if body.tensors[each].elements >= scores]
            found += [each for each in dict.fromkeys(sources) if each not in found]
    return found


def _after(body: KernelBody, weights: int) -> Iterator[int]:
    """The ops that take attention's weights element by element, and the contractions that sum them up."""
    pending, seen = [weights], {weights}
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
