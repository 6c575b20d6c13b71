"""A kernel's reductions: which of them step together, and which of them a split deals out to tiles."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from math import prod
from typing import TYPE_CHECKING

from fusionviz.ir.definition import Family
from fusionviz.ir.tensor import Shape
from fusionviz.ops.reduction import REDUCE

if TYPE_CHECKING:
    from fusionviz.tiling.kernel import PlacedKernel

_ROWS_WORTH_SPLITTING = 128
"""About the cores of a GPU."""


class Reductions:
    """What holds for every tile. Ops are known by their numbers."""

    def __init__(self, kernel: "PlacedKernel") -> None:
        self._kernel, self._body = kernel, kernel.body
        self.extents: dict[int, Shape] = {}
        """For each op that reduces, the extents of the axes that a depth can slice."""
        for index, (index_map, _) in enumerate(self._body.accesses):
            if index_map.normalized:
                shape = self._body.tensors[index].shape
                self.extents[index] = tuple([shape[axis] for axis in sorted(index_map.normalized)])
            elif extents := index_map.reductions[: index_map.tiled]:
                self.extents[index] = extents

    @cached_property
    def rows(self) -> frozenset[int]:
        """The longest reductions of a kernel that has no contraction. Its depth streams their rows."""
        if any(op.access.contracts for op in self._body.ops):
            return frozenset()
        longest = max(map(prod, self.extents.values()), default=0)
        return frozenset(index for index, extents in self.extents.items() if prod(extents) == longest)

    def takes_depth(self, index: int, *, streams: bool) -> bool:
        """Whether the op steps by the kernel's depth, unless it has one of its own."""
        body, op = self._body, self._body.ops[index]
        if op.family is not Family.REDUCTION or (streams and index in self.rows):
            return True
        source = body.operands[index][:1]
        is_loaded_for_it = bool(source) and source[0] >= len(body.ops) and len(body.readers[source[0]]) == 1
        return op.access is REDUCE and is_loaded_for_it

    @cached_property
    def dealt(self) -> tuple[int, ...]:
        """The ops that a split deals out: the last with the longest axis, then those that step with it."""
        body = self._body
        able = [
            index
            for index, extents in reversed(self.extents.items())
            if max(extents) > 1 and min(extents) and body.tensors[index].elements
            if not body.ops[index].parameter_error and index not in self._kernel.log_sums
        ]
        if not able or body.is_declared:
            return ()
        longest = max(able, key=lambda index: max(self.extents[index]))
        dealt = [next((index for index in able if self._crosses_rows_of(longest, index)), longest)]
        for index in able:
            related = (index in self.upstream[other] or other in self.upstream[index] for other in dealt)
            if self.form(index) == self.form(dealt[0]) and not any(related):
                dealt.append(index)
        return tuple(dealt)

    def _crosses_rows_of(self, statistic: int, other: int) -> bool:
        """Whether `other` reduces across the rows that a statistic is applied to, as in a norm's gradient.

        Splitting the statistic instead would need a second read of the rows to apply it.
        """
        body = self._body
        op, crossing, shapes = body.ops[statistic], body.ops[other], body.accesses[statistic][1]
        if op.access is not REDUCE or crossing.access is not REDUCE or statistic in self.upstream[other]:
            return False
        sinks = self._kernel.tile_loops.get(shapes[0], ())
        return (
            body.accesses[other][1][0] == shapes[0]
            and set(op.attrs["axes"]).isdisjoint(crossing.attrs["axes"])
            and max(self.extents[other]) >= _ROWS_WORTH_SPLITTING
            and any(statistic in self.upstream[sink] for sink in sinks)
        )

    @cached_property
    def dealt_axis(self) -> int:
        """Its place among the reduction's axes."""
        extents = self.extents[self.dealt[0]]
        return extents.index(max(extents))

    @cached_property
    def riders(self) -> dict[int, tuple[int, ...]]:
        """The sinks that a split reduce computes on its way, so that their common input is read once.

        For each, the axes of the reduce's input along which its own axes lie, leaving out those of extent 1.
        """
        body, lead = self._body, self.dealt[0]
        if body.ops[lead].access is not REDUCE:
            return {}
        shape, axis = body.accesses[lead][1][0], sorted(body.ops[lead].attrs["axes"])[self.dealt_axis]
        riders: dict[int, tuple[int, ...]] = {}
        for own, sinks in self._kernel.tile_loops.items():
            long = [extent for extent in own if extent != 1]
            for axes in combinations(range(len(shape)), len(long)):
                if axis in axes and [shape[each] for each in axes] == long:
                    free = [each for each in sinks if self.upstream[each].isdisjoint(self.dealt)]
                    riders |= {each: axes for each in free if each not in self._kernel.appends}
        return riders

    @cached_property
    def upstream(self) -> list[set[int]]:
        """For each op, the ops that it depends on, and itself."""
        found: list[set[int]] = []
        for index, operands in enumerate(self._body.operands):
            found.append({index}.union(*[found[source] for source in operands if source < index]))
        return found

    def form(self, index: int) -> object:
        """Equal for two reductions that can share their loops."""
        index_map = self._body.accesses[index][0]
        if index_map.normalized:
            return index
        return self._body.tensors[index].shape, index_map.reductions, index_map.operands[0]

    def levels(self, dealt: Sequence[int]) -> list[int]:
        """For each op, how many reductions lie in a row before it. Those of one level are independent.

        The dealt ops get a level of their own, above every op that does not wait for them.
        """
        levels: list[int] = []
        for index, operands in enumerate(self._body.operands):
            after = [levels[source] + (source in self.extents) for source in operands if source < index]
            levels.append(len(self._body.ops) if index in dealt else max(after, default=0))
        return levels
