"""A lesson's start, solutions and target, priced by the cost model on the present hardware."""

from typing import NamedTuple

from fusionviz.analysis.comparison import Entry, price_entry, ranked
from fusionviz.cost.protocol import CostModel
from fusionviz.edits import fit_to_depth
from fusionviz.ir.schedule import Schedule
from fusionviz.project.lesson import Lesson


class LessonPrices(NamedTuple):
    lesson: Lesson
    start: Entry
    solutions: dict[str, Entry]

    @classmethod
    def of(cls, lesson: Lesson, model: CostModel) -> "LessonPrices":
        """On a device that fuses fewer ops than the lesson's own, the deeper kernels are cut."""

        def priced(schedule: Schedule) -> Entry:
            return price_entry(model, fit_to_depth(model, schedule))

        return cls(
            lesson, priced(lesson.start), {name: priced(each) for name, each in lesson.solutions.items()}
        )

    @property
    def best(self) -> str:
        return ranked(self.solutions)[0]

    @property
    def target(self) -> float:
        return self.solutions[self.best].cost.latency * (1 + self.lesson.within)

    @property
    def obstacle(self) -> str | None:
        """Why the present device leaves the student nothing to do, if it does."""
        if not self.solutions[self.best].cost.feasible:
            return "no solution fits"
        return "the start is already as fast as any solution" if self._is_fast(self.start) else None

    def allows(self, schedule: Schedule) -> bool:
        """A locked lesson accepts only the groupings of its start and its solutions."""
        own = (each.schedule for each in (self.start, *self.solutions.values()))
        given, *known = ([set(kernel.ops) for kernel in each.kernels] for each in (schedule, *own))
        return not self.lesson.locked or given in known

    def is_met_by(self, entry: Entry) -> bool:
        return not self.obstacle and self._is_fast(entry) and self.allows(entry.schedule)

    def _is_fast(self, entry: Entry) -> bool:
        return entry.cost.feasible and entry.cost.latency <= self.target
