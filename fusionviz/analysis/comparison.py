"""Prices schedules, runs fusers, and ranks the results against each other."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

from fusionviz.analysis.accuracy import ExpectedError, expected_error
from fusionviz.analysis.measured import expected_latencies, has_measured_times, measured_kernel
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.fuser import Context, Fusion
from fusionviz.fusers.registry import find_fuser, fuser_name, running_order
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule
from fusionviz.project.project import Project
from fusionviz.search.budget import SearchProgress
from fusionviz.search.run import Candidate
from fusionviz.tiling.dataflow import Dataflow


@dataclass(frozen=True)
class Entry:
    """A priced schedule. If a fuser made it, the entry also has the fuser's decisions and running time."""

    flow: Dataflow
    cost: ScheduleCost
    fusion: Fusion | None = None
    run_seconds: float | None = None
    was_stopped: bool = False
    """Whether the user stopped the fuser, so that this is only the best that it had found."""

    @property
    def schedule(self) -> Schedule:
        return self.flow.schedule

    @property
    def statistics(self) -> dict[str, Any]:
        return {**self.fusion.statistics, "seconds": self.run_seconds} if self.fusion else {}

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.cost.warnings + (self.fusion.warnings if self.fusion else ())

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.schedule, self.cost)

    def beats(self, other: "Entry") -> bool:
        return self.candidate.rank[:2] < other.candidate.rank[:2]

    @property
    def bound_gap(self) -> float | None:
        """How far the latency is above the fuser's lower bound, as a share. None if there is no bound."""
        bound = self.fusion.lower_bound if self.fusion else None
        return self.cost.latency / bound - 1 if bound and self.cost.feasible else None

    @cached_property
    def expected_error(self) -> ExpectedError | None:
        return expected_error(self.flow.graph, self.cost)

    @cached_property
    def has_measured_times(self) -> bool:
        return has_measured_times(self.flow.graph, self.cost.hardware)

    @cached_property
    def is_as_run(self) -> bool:
        """Whether a profile has timed every kernel."""
        graph = self.flow.graph
        return all(measured_kernel(graph, kernel) for kernel in self.cost.kernels if not kernel.is_free)

    @cached_property
    def expected_latencies(self) -> list[float]:
        """For each kernel, its measured time if it is as a profile ran it, and otherwise its price."""
        return expected_latencies(self.flow.graph, self.cost.hardware, self.cost.kernels)

    @cached_property
    def expected_latency(self) -> float:
        return float(sum(self.expected_latencies))

    @cached_property
    def is_unfused(self) -> bool:
        return all(len(kernel.ops) == 1 for kernel in self.cost.kernels)

    @cached_property
    def reloads(self) -> int:
        return count_reloads(self.flow, self.cost)


def price_entry(model: CostModel, schedule: Schedule) -> Entry:
    flow = model.dataflow(schedule)
    return Entry(flow, model.price_flow(flow))


def run_fuser(
    model: CostModel, name: str, options: Mapping[str, Any] | None = None, context: Context | None = None
) -> Entry:
    """Run one fuser and price its schedule.

    The running time includes choosing the tiles that the model does not know yet.
    """
    fuser, start = find_fuser(name), perf_counter()
    with located(f"fuser {name!r}"):
        fusion = fuser.run(model, options, context)
        entry = price_entry(model, fusion.schedule)
    return replace(entry, fusion=fusion, run_seconds=perf_counter() - start)


def run_fusers(
    project: Project,
    warn: Callable[[str], None],
    progress: SearchProgress | None = None,
    time_limit: float | None = None,
) -> dict[str, Entry]:
    """Run every fuser that applies. A third-party fuser that fails is left out, with a warning."""
    entries: dict[str, Entry] = {}
    model = cost_model(project.graph, project.hardware)
    for name in running_order(project.graph):
        context = Context(None, [entry.candidate for entry in entries.values()], progress, time_limit)
        try:
            entries[name] = run_fuser(model, name, project.fuser_options.get(name), context)
        except FusionvizError as error:
            if not find_fuser(name).is_foreign:
                raise
            warn(str(error))
    return entries


def compare_project(
    project: Project,
    warn: Callable[[str], None],
    progress: SearchProgress | None = None,
    time_limit: float | None = None,
) -> dict[str, Entry]:
    """Price the project's own schedules, and then run every fuser."""
    model = cost_model(project.graph, project.hardware)
    own = {name: price_entry(model, schedule) for name, schedule in project.schedules.items()}
    return beside_fusers(own, run_fusers(project, warn, progress, time_limit))


def chosen_entries(project: Project, fusers: Iterable[str]) -> dict[str, Entry]:
    """Price the project's own schedules, and then run the named fusers."""
    model, options = cost_model(project.graph, project.hardware), project.fuser_options
    own = {name: price_entry(model, schedule) for name, schedule in project.schedules.items()}
    return beside_fusers(
        own, {name: run_fuser(model, name, options.get(name)) for name in map(fuser_name, fusers)}
    )


def count_reloads(flow: Dataflow, cost: ScheduleCost) -> int:
    """How often a kernel loads a tensor that an earlier kernel had in fast memory."""
    seen: set[str] = set()
    count = 0
    for kernel in cost.kernels:
        loaded = {flow.storage(name) for name, use in kernel.tensors.items() if use.loaded_bytes}
        count += len(loaded & seen)
        seen.update(loaded, kernel.ops)
    return count


def baseline_of(graph: Graph) -> str:
    """The fuser against which speed-ups are measured: how the model runs if nobody fuses anything."""
    return "eager" if graph.runs_in_pytorch else "unfused"


def speed_up(cost: ScheduleCost, baseline: ScheduleCost) -> float:
    if not cost.latency:
        return float("inf") if baseline.latency else 1.0
    return baseline.latency / cost.latency


def ranked(entries: Mapping[str, Entry]) -> list[str]:
    """The schedules' names from fastest to slowest. Schedules that do not fit come last."""
    return sorted(entries, key=lambda name: (not entries[name].cost.feasible, entries[name].cost.latency))


def pinned_names(entries: Mapping[str, Entry]) -> list[str]:
    """For a PyTorch model, its usual ways to run, which stand above the ranking."""
    is_pytorch = any(entry.flow.graph.runs_in_pytorch for entry in entries.values())
    return [name for name in ("eager", "inductor", "serving") if is_pytorch and name in entries]


def listed(entries: Mapping[str, Entry]) -> list[str]:
    """The names as a comparison shows them."""
    first = pinned_names(entries)
    return first + [name for name in ranked(entries) if name not in first]


def beside_fusers(own: Mapping[str, Entry], fusers: Mapping[str, Entry]) -> dict[str, Entry]:
    """Merge the user's schedules with the fusers'. One that has a fuser's name gets "(yours)" added."""
    return {f"{name} (yours)" if name in fusers else name: entry for name, entry in own.items()} | dict(
        fusers
    )
