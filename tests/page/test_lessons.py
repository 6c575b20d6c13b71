import json
import re
from itertools import product

import pytest

import fusionviz
from fusionviz.analysis.lesson_prices import LessonPrices
from fusionviz.cost.rules import cost_model
from fusionviz.formats.hardware_file import changed
from fusionviz.workspace import gallery
from fusionviz.workspace.editing import Selection, edit_schedule
from fusionviz.workspace.workspace import Workspace
from tests.support.graphs import groups


def project_of(name):
    return fusionviz.load_project(gallery.lesson_path(name))


def prices_of(project):
    return LessonPrices.of(project.lesson, cost_model(project.graph, project.hardware))


def test_all_the_lessons_are_there():
    assert (
        " ".join(gallery.gallery()) == "chain launch tiles skip too-much greedy halo attention split decode"
    )


@pytest.mark.parametrize("name", gallery.gallery())
def test_the_solution_meets_the_target_and_the_start_does_not(name, tmp_path):
    prices = prices_of(project := project_of(name))
    assert prices.is_met_by(prices.solutions[prices.best])
    assert prices.start.cost.feasible and prices.start.cost.latency > 1.25 * prices.target
    words = project.lesson.text + project.lesson.hint
    assert not re.search(r"\d", words) and "{" not in gallery.with_figures(words, prices)
    fusionviz.save(project, tmp_path / "saved")
    assert fusionviz.load_project(tmp_path / "saved") == project


def test_the_next_steps_of_a_locked_lesson_can_all_be_taken(visitor):
    _, advice = visitor.do("open-lesson", name="skip").finish_jobs().tab.project.advice
    assert advice.suggestions and all(
        visitor.tab.state.bench.lesson.allows(each.schedule) for each in advice.suggestions
    )


def test_spill_retain_and_recompute_each_win_by_a_tenth_somewhere():
    project, winners = project_of("skip"), set()
    memory, flops = project.lesson.sliders
    for size, work in product(memory.values, flops.values):
        hardware = changed(changed(project.hardware, (memory.figure,), size), flops.figure.split("."), work)
        costs = {
            n: fusionviz.evaluate(project.graph, s, hardware=hardware)
            for n, s in project.lesson.solutions.items()
        }
        first, second, *_ = sorted((cost.latency, name) for name, cost in costs.items() if cost.feasible)
        winners |= {first[1]} if first[0] <= 0.9 * second[0] else set()
    assert winners == {"spill", "retain", "recompute"}


def test_locked_boundaries_allow_recomputing_but_not_grouping():
    workspace = Workspace(project_of("skip"))
    with pytest.raises(fusionviz.FusionvizError, match="locks the kernels' boundaries"):
        edit_schedule(workspace, "group", Selection(("a", "h")), {})
    edit_schedule(workspace, "route", Selection(("y",), None, "a"), {"way": "recompute"})
    assert groups(workspace.project.schedule) == ["a", "h", "a y"]


def test_the_lessons_say_what_is_so():
    greedy, attention = project_of("greedy"), prices_of(project_of("attention"))
    made = fusionviz.fuse(greedy.graph, "greedy", hardware=greedy.hardware)
    assert made == greedy.lesson.start
    assert attention.solutions["online"].cost.kernels[0].tensors["weights"].online


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": "{strat}"}, "did you mean 'start'"),
        ({"hnit": ""}, "did you mean 'hint'"),
        ({"solutions": {"s": {"kernels": [{"ops": ["y"]}]}}}, "solution 's': kernel K1"),
        (
            {"sliders": [{"label": "l", "figure": "fast_memory", "values": [1, 2]}]},
            r"sliders\[0\]: unknown key",
        ),
    ],
)
def test_a_mistake_in_a_users_lesson_is_named(tmp_path, change, message):
    data = json.loads(gallery.lesson_path("chain").read_bytes()) | change
    (tmp_path / "mine.json").write_text(json.dumps(data))
    with pytest.raises(fusionviz.FusionvizError, match=message):
        fusionviz.load_project(tmp_path / "mine.json")
