"""Joins the loops of elementwise statements, so that what the schedule keeps in registers stays there."""

from collections import Counter
from collections.abc import Iterator

from fusionviz.codegen.c.steps import (
    CArray,
    CBlock,
    CStep,
    ElementLoops,
    leaves,
    mentions,
    rewritten,
    written,
)


def fused(steps: CBlock) -> CBlock:
    """Also makes a variable of each buffer in registers that only one loop then uses."""
    steps = rewritten(steps, lambda block: tuple(_joined(block)))
    users = Counter(array for step in leaves(steps) for array in {each.array for each in mentions(step)})
    for step in leaves(steps):
        if isinstance(step, ElementLoops) and _is_elementwise(step):
            uses = Counter(each.array for each in mentions(step))
            for array in (each.array for each in written(step)):
                array.is_scalar = array.in_registers and users[array] == 1 and uses[array] > 1
    return steps


def _joined(block: CBlock) -> Iterator[CStep]:
    """Loops that write to registers stay open while the next statements join them or can run before them."""
    opened: list[ElementLoops] = []
    for step in block:
        if not isinstance(step, ElementLoops):
            yield from (*opened, step)
            opened = []
            continue
        # The open loops are independent of each other, so they may run in any order.
        needed = [each for each in opened if _shared(each, step)]
        opened = [each for each in opened if not _shared(each, step)]
        joining = [each for each in needed if _can_join(each, step)]
        yield from (each for each in needed if each not in joining)
        step = step._replace(writes=tuple(write for each in (*joining, step) for write in each.writes))
        if _is_elementwise(step) and any(each.array.in_registers for each in written(step)):
            opened.append(step)
        else:
            yield step
    yield from opened


def _is_elementwise(loops: ElementLoops) -> bool:
    """A store is not, since it is a copy that is quicker on its own."""
    return not any(write.combiner or write.target.array.storage is not None for write in loops.writes)


def _shared(first: ElementLoops, second: ElementLoops) -> set[CArray]:
    """The arrays that one of them writes and the other uses."""
    return {
        each.array
        for one, other in ((first, second), (second, first))
        for each in written(one)
        if any(each.array is used.array for used in mentions(other))
    }


def _can_join(first: ElementLoops, second: ElementLoops) -> bool:
    """Whether the loops are equal, and each step uses only its own element of what they share."""
    if first.axes != second.axes or not _is_elementwise(second):
        return False
    shared = _shared(first, second)
    return len({each for each in (*mentions(first), *mentions(second)) if each.array in shared}) == len(
        shared
    )
