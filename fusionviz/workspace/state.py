"""A project with its schedules priced."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from time import sleep

from fusionviz.analysis.breakdown import Breakdown, OpFacts, main_modules
from fusionviz.analysis.comparison import Entry, beside_fusers, price_entry
from fusionviz.analysis.lesson_prices import LessonPrices
from fusionviz.analysis.modules import Module, top_level_modules
from fusionviz.analysis.scopes import Scopes
from fusionviz.analysis.serving import other_phase_graph
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.limits import MAX_PAGE_OPS
from fusionviz.project.project import FIRST_SCHEDULE, Project
from fusionviz.tasks.resizing import resized_model
from fusionviz.tasks.sweeps import dimensions
from fusionviz.tiling.dataflow import Dataflow
from fusionviz.workspace.fuser_runs import FuserRuns


class Bench:
    """A graph on one device: everything that stays the same from one edit of a schedule to the next."""

    def __init__(self, project: Project, scopes: Scopes | None = None) -> None:
        if (count := len(project.graph.ops)) > MAX_PAGE_OPS:
            raise FusionvizError(
                f"it has {count:,} ops, and the page takes up to {MAX_PAGE_OPS:,}; use the command line"
            )
        self.model: CostModel = cost_model(project.graph, project.hardware)
        self.scopes = scopes if scopes and scopes.graph is project.graph else Scopes(project.graph)
        self.background_model = self.model.sibling()
        """For the jobs, which price so many kernels that `model` would forget the user's own."""
        self.runs = FuserRuns(self.model, self.background_model)
        self.lesson = LessonPrices.of(project.lesson, self.model) if project.lesson else None

    @cached_property
    def dimensions(self) -> list[str]:
        """The graph's sizes that can be swept."""
        return list(dimensions(self.model.graph))

    @cached_property
    def op_facts(self) -> OpFacts:
        return OpFacts(self.model.graph, self.runs.unfused.cost)

    @cached_property
    def main_modules(self) -> list[Module]:
        return main_modules(top_level_modules(self.scopes), self.op_facts)

    @cached_property
    def other_phase(self) -> CostModel | None:
        """For a language model, the model of its prefill if this is a decode step, and the reverse."""
        graph = other_phase_graph(self.model.graph)
        return resized_model(self.model, graph) if graph else None

    def serves(self, project: Project) -> bool:
        hardware = self.model.hardware
        is_same_device = hardware == project.hardware and hardware.name == project.hardware.name
        return self.model.graph is project.graph and is_same_device


@dataclass(frozen=True, eq=False)
class State:
    project: Project
    bench: Bench
    own: dict[str, Entry]
    """The project's schedules, by name."""

    @classmethod
    def of(cls, project: Project, old: "State | None" = None) -> "State":
        """Price the project, reusing whatever it has in common with `old`."""
        if not project.schedules:
            project = replace(project, schedules={FIRST_SCHEDULE: project.schedule})
        if old and old.bench.serves(project):
            bench, known = old.bench, old.own
        else:
            bench, known = Bench(project, old.bench.scopes if old else None), {}
        own = {
            name: known[name]
            if name in known and known[name].schedule is schedule
            else price_entry(bench.model, schedule)
            for name, schedule in project.schedules.items()
        }
        return cls(project, bench, own)

    @property
    def active(self) -> str:
        """The name of the schedule that is being edited."""
        return self.project.active or FIRST_SCHEDULE

    @property
    def entry(self) -> Entry:
        return self.own[self.active]

    @property
    def cost(self) -> ScheduleCost:
        return self.entry.cost

    @property
    def flow(self) -> Dataflow:
        return self.entry.flow

    @property
    def fusers(self) -> dict[str, Entry]:
        """The schedules of the fusers that have finished."""
        return self.bench.runs.finished(self.project.fuser_options)

    @property
    def pending_fusers(self) -> list[str]:
        return self.bench.runs.pending(self.project.fuser_options)

    def wait_for_fusers(self, checkpoint: Callable[[], object] = lambda: None) -> None:
        """Returns when every fuser has a result. Raises if they were given up, as for a change of device."""
        while self.pending_fusers:
            if self.bench.runs.is_given_up(self.project.fuser_options):
                raise FusionvizError("the device, the graph or a fuser's options changed meanwhile")
            checkpoint()
            sleep(0.05)

    @property
    def entries(self) -> dict[str, Entry]:
        """The project's schedules and the fusers', under the names that the comparison shows."""
        return beside_fusers(self.own, self.fusers)

    def find(self, name: str) -> Entry:
        if name not in (entries := self.entries):
            raise FusionvizError(f"There is no schedule “{name}” yet.")
        return entries[name]

    def own_name(self, entry: Entry) -> str | None:
        """The project's name for one of `entries`; None for a fuser's."""
        return next((name for name, each in self.own.items() if each is entry), None)

    @cached_property
    def breakdown(self) -> Breakdown:
        return Breakdown(self.entry, self.bench.op_facts)
