"""The action list: a schedule as one decision for each op, in Kahn order."""

import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from pydantic import Field

from fusionviz.formats.schedule_file import TileEntry
from fusionviz.formats.schema import Record, Whole, check
from fusionviz.ir.errors import ScheduleError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule, Tile
from fusionviz.migrations.former_graphs import former_outlines
from fusionviz.migrations.former_schedules import Warn, repaired, suits


@dataclass(frozen=True)
class Action:
    """What to do with one op. The last action of a kernel decides its tile and retention."""

    fuse_with_prev: bool = False
    tile: Tile = None
    retain: tuple[int, ...] = ()
    """The ids of all results that are in fast memory after the kernel."""

    def __post_init__(self) -> None:
        # Agents pass NumPy's numbers, which JSON cannot hold.
        try:
            retain = tuple(map(operator.index, self.retain))
            tile: Any = self.tile
            if tile is not None:
                tile = tuple(map(operator.index, tile)) if np.ndim(tile) else operator.index(tile)
        except TypeError:
            raise ScheduleError(
                "an action's tile is made of whole numbers, and it retains ids, not names"
            ) from None
        for name, value in (
            ("fuse_with_prev", bool(self.fuse_with_prev)),
            ("tile", tile),
            ("retain", retain),
        ):
            object.__setattr__(self, name, value)


class ActionEntry(Record):
    fuse_with_prev: bool = False
    tile: TileEntry = None
    retain: list[Whole] = Field(default_factory=list)


class ActionList(Record):
    actions: list[ActionEntry]


def op_ids(graph: Graph) -> dict[str, int]:
    """The id of each op: its id in a node list, or else its position in the graph's file."""
    ops = graph.listed_ops
    if all(op.declared and op.name.removeprefix("-").isdecimal() for op in ops):
        return {op.name: int(op.name) for op in ops}
    return {op.name: position for position, op in enumerate(ops)}


def kahn_order(graph: Graph) -> list[str]:
    """Topological order with a first-in, first-out queue. Ops that become ready together enter by id."""
    by_id = op_ids(graph).__getitem__
    waiting = {op.name: len({name for name in op.inputs if name in graph.op}) for op in graph.ops}
    ready = deque(sorted((name for name, count in waiting.items() if not count), key=by_id))
    order = []
    while ready:
        order.append(ready.popleft())
        for reader in sorted(graph.readers[order[-1]], key=by_id):
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    return order


def read_actions(data: Any) -> list[Action]:
    entries = check(ActionList, {"actions": data}).actions
    # The first op has no kernel to join.
    return [
        Action(each.fuse_with_prev and bool(at), each.tile, tuple(each.retain))
        for at, each in enumerate(entries)
    ]


def actions_data(actions: Sequence[Action]) -> list[dict[str, Any]]:
    return [asdict(action) for action in actions]


def read_action_list(
    data: Any, graph: Graph, hardware: Hardware | None = None, warn: Warn = lambda note: None
) -> Schedule:
    """A list from an earlier release counts the ops that a model had then. `warn` is told of a repair."""
    actions = read_actions(data)
    outlines = chain([graph], former_outlines(graph) if graph.import_revision else ())
    if (counted := next((each for each in outlines if len(each.ops) == len(actions)), None)) is None:
        raise ScheduleError(f"it has {len(actions)} action(s), but the graph has {len(graph.ops)} op(s)")
    schedule = _schedule_of(counted, actions)
    if suits(schedule, graph) or not graph.import_revision:
        return schedule
    return repaired(schedule, graph, hardware or graph.machine(), warn) or schedule


def _schedule_of(graph: Graph, actions: Sequence[Action]) -> Schedule:
    return Schedule(tuple(action_kernels(graph, actions, kahn_order(graph), op_ids(graph))))


def action_kernels(
    graph: Graph, actions: Sequence[Action], order: Sequence[str], ids: dict[str, int]
) -> list[Kernel]:
    """The kernels that these actions make of the first ops of `order`."""
    names = {id_: name for name, id_ in ids.items()}
    starts = [index for index, action in enumerate(actions) if not action.fuse_with_prev]
    kernels = []
    resident: list[str] = []
    for start, stop in pairwise([*starts, len(actions)]):
        ops, last = tuple(order[start:stop]), actions[stop - 1]
        at_hand = {*resident, *ops, *(source for name in ops for source in graph.op[name].inputs)}
        with located(f"actions[{stop - 1}]"):
            for id_ in last.retain:
                if names.get(id_) not in at_hand:
                    raise ScheduleError(
                        f"it retains {id_!r}, which its kernel neither holds, reads nor computes"
                    )
            after = [names[id_] for id_ in dict.fromkeys(last.retain)]
            retain = tuple(name for name in after if name not in resident)
            release = tuple(name for name in resident if name not in after)
            kernels.append(Kernel(ops, last.tile, retain=retain, release=release))
        resident = after
    return kernels
