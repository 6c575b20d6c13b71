"""A lesson's start, solutions and target, priced by the cost model on the present hardware."""

from typing import NamedTuple

from fusionviz.analysis.comparison import Entry, price_entry, ranked
from fusionviz.cost.protocol import CostModel
from fusionviz.project.lesson import Lesson


class LessonPrices(NamedTuple):
    lesson: Lesson
    start: Entry
    solutions: dict[str, Entry]

    @classmethod
    def of(cls, lesson: Lesson, model: CostModel) -> "LessonPrices":
        solutions = {name: price_entry(model, schedule) for name, schedule in lesson.solutions.items()}
        return cls(lesson, price_entry(model, lesson.start), solutions)

    @property
    def best(self) -> str:
        return ranked(self.solutions)[0]

    @property
    def target(self) -> float:
        return self.solutions[self.best].cost.latency * (1 + self.lesson.within)

    def is_met_by(self, entry: Entry) -> bool:
        return (
            entry.cost.feasible and entry.cost.latency <= self.target and self.lesson.allows(entry.schedule)
        )
