"""Step mode: a schedule built one op at a time, by a person or an agent."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fusionviz.analysis.comparison import count_reloads, run_fuser, speed_up
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model
from fusionviz.files import write_file
from fusionviz.formats.action_list import Action, action_kernels, actions_data, kahn_order, op_ids
from fusionviz.formats.text import dump_json
from fusionviz.importers.document import Document, find_hardware
from fusionviz.ir.errors import ScheduleError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule, kernel_label


@dataclass(frozen=True)
class Observation:
    """The state of an episode after a step."""

    next_op: str | None
    """None when the episode is done."""
    open_kernel: tuple[str, ...]
    resident: Mapping[str, int]
    """The bytes of each result that stays in fast memory after the open kernel."""
    remaining_uses: Mapping[str, int]
    """For each input and each result so far that is still needed, how many ops have yet to read it."""
    cost: ScheduleCost
    """The cost of the kernels so far. Dropping a result before its last use adds a store to its kernel."""
    reloads: int
    score: float | None
    """At the end, `greedy`'s latency divided by the episode's, so above 1 is a win.

    It is 0 if a kernel does not fit.
    """

    @property
    def done(self) -> bool:
        return self.next_op is None

    @property
    def latency(self) -> float:
        return self.cost.latency

    @property
    def launches(self) -> int:
        return sum(not kernel.is_free for kernel in self.cost.kernels)


class Episode:
    """Builds a schedule from one `Action` for each op, in Kahn order.

    An invalid action raises an error and changes nothing.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        hardware: Hardware | str | Path | None = None,
        launch: str | None = None,
        tf32: bool | None = None,
    ) -> None:
        self.graph = graph
        self.order: tuple[str, ...] = tuple(kahn_order(graph))
        self.ids: dict[str, int] = op_ids(graph)
        """For each op, the id that an action uses to retain its result."""
        self.hardware = find_hardware(hardware, graph, launch, tf32)
        self._model = model = cost_model(graph, self.hardware)
        self._greedy: Callable[[], ScheduleCost] = cache(lambda: run_fuser(model, "greedy").cost)
        self.actions: tuple[Action, ...] = ()
        self.observation = self._observe(())

    @property
    def schedule(self) -> Schedule:
        """The kernels so far, then a kernel for each op that is still to come or must be computed again."""
        return self._completed(self.actions, None)[0]

    def reset(self) -> Observation:
        return self._take(())

    def step(self, action: Action) -> Observation:
        if not isinstance(action, Action):
            raise ScheduleError(f"a step takes an Action, not {type(action).__name__}")
        if self.observation.done:
            raise ScheduleError("every op has been scheduled")
        if action.fuse_with_prev and not self.actions:
            raise ScheduleError("there is no open kernel to fuse with")
        actions = (*self.actions, action)
        observation = self._observe(actions)
        if overflows := observation.cost.kernels[-1].overflows:
            label = kernel_label(len(observation.cost.kernels) - 1)
            place, excess = overflows[0]
            raise ScheduleError(f"kernel {label} would be {excess:,} bytes over the capacity of the {place}")
        self.actions, self.observation = actions, observation
        return observation

    def retainable(self, fuse_with_prev: bool) -> list[str]:
        """The results that the next action could retain, and that a later op would read. See `ids`."""
        taken = len(self.actions)
        open_ops = self.observation.open_kernel if fuse_with_prev else ()
        ops, later = (*open_ops, *self.order[taken : taken + 1]), set(self.order[taken + 1 :])
        held = {id_ for action in self.actions[: taken - len(open_ops)][-1:] for id_ in action.retain}
        at_hand = {*ops, *(source for name in ops for source in self.graph.op[name].inputs)}
        if not self._model.retains_freely:
            held, at_hand = set(), {name for name in ops if set(ops).isdisjoint(self.graph.readers[name])}
        return [
            name
            for name in self.order[: taken + 1]
            if (name in at_hand or self.ids[name] in held) and not later.isdisjoint(self.graph.readers[name])
        ]

    def back(self) -> Observation:
        """Take the last action back."""
        if not self.actions:
            raise ScheduleError("there is no step to take back")
        return self._take(self.actions[:-1])

    def clone(self) -> "Episode":
        """An independent episode at the same step. It is cheap, and shares what has been priced."""
        return copy.copy(self)

    def save(self, path: str | Path) -> None:
        write_file(Path(path), dump_json(actions_data(self.actions)))

    def load(self, path: str | Path) -> Observation:
        """Start again, from a whole or partial action list."""
        actions = Document(path).actions()
        with located(str(path)):
            return self.play(actions)

    def play(self, actions: Sequence[Action]) -> Observation:
        """Start again from these actions. Unlike `step`, it accepts kernels that do not fit."""
        if len(actions) > len(self.order):
            raise ScheduleError(f"there are {len(actions)} actions, but only {len(self.order)} op(s)")
        return self._take(
            tuple(replace(each, fuse_with_prev=False) for each in actions[:1]) + tuple(actions[1:])
        )

    def _take(self, actions: tuple[Action, ...]) -> Observation:
        self.actions, self.observation = actions, self._observe(actions)
        return self.observation

    def _completed(self, actions: Sequence[Action], tile: int | None) -> tuple[Schedule, int]:
        """A whole schedule that starts with these actions, and the number of kernels that the
        actions make.
        """
        kernels = action_kernels(self.graph, actions, self.order, self.ids)
        rest = self.order[len(actions) :]
        if not self._model.stores_inner_results:
            rest = (*self._unwritten(kernels, rest), *rest)
        return Schedule((*kernels, *(Kernel((name,), tile) for name in rest))), len(kernels)

    def _unwritten(self, kernels: Sequence[Kernel], rest: Sequence[str]) -> list[str]:
        """The ops already scheduled that `rest` would have to recompute, because their results were never
        stored.
        """
        graph, done = self.graph, self.order[: len(self.order) - len(rest)]
        written = {
            name
            for kernel in kernels
            for name in kernel.ops
            if name not in kernel.retain and set(kernel.ops).isdisjoint(graph.readers[name])
        }
        computed = set(rest)
        for name in reversed(done):
            if name not in written and not computed.isdisjoint(graph.readers[name]):
                computed.add(name)
        return [name for name in done if name in computed]

    def _observe(self, actions: tuple[Action, ...]) -> Observation:
        graph, to_come = self.graph, set(self.order[len(actions) :])
        # What a kernel stores depends on its later readers, so the remaining ops are priced too.
        schedule, count = self._completed(actions, 1)
        flow, whole = self._model.dataflow(schedule), self._model.price(schedule)
        cost = ScheduleCost(whole.kernels[:count], whole.hardware)
        kept = {id_ for action in actions[-1:] for id_ in action.retain}
        stays = {name: flow.live_range_at(count - 1, name) for name, id_ in self.ids.items() if id_ in kept}
        made = [*(tensor.name for tensor in graph.inputs), *self.order[: len(actions)]]
        uses = {name: len(to_come.intersection(graph.readers[name])) for name in made}
        return Observation(
            next_op=self.order[len(actions)] if to_come else None,
            open_kernel=cost.kernels[-1].ops if actions else (),
            resident={
                name: graph.tensor[name].nbytes for name, stay in stays.items() if stay and stay.last >= count
            },
            remaining_uses={name: left for name, left in uses.items() if left},
            cost=cost,
            reloads=count_reloads(flow, cost),
            score=None if to_come else speed_up(cost, self._greedy()) if cost.feasible else 0.0,
        )
