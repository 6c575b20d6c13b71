import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.analysis.comparison import price_entry
from fusionviz.analysis.suggestions import suggest
from fusionviz.cost.rules import cost_model
from fusionviz.ir.hardware import Hardware
from tests.support.graphs import graph_of

# The tensors that pass have 400, 100 and 20 bytes, and nothing is large enough to matter but traffic.
FUNNEL = graph_of(
    {"x": (20, 20)},
    "a relu x",
    "b matmul a u",
    "c matmul b v",
    "d relu c",
    weights={"u": (20, 5), "v": (5, 1)},
)
HARDWARE = Hardware(10_000, 1, 7, 8, 10**6, 10**6)


def advice_for(*kernels, hardware=HARDWARE):
    model = cost_model(FUNNEL, hardware)
    return suggest(model, price_entry(model, Schedule(kernels)), 60)


def test_the_three_edits_that_save_most_with_their_savings():
    advice = advice_for(*(Kernel((name,)) for name in "abcd"))
    # Grouping saves a store, a load and a launch; retaining saves only the first two.
    assert [(each.label.format(each.tensor), each.saving) for each in advice.suggestions] == [
        ("Group K1 and K2", 807),
        ("Retain a for K2", 800),
        ("Group K2 and K3", 207),
    ]
    assert advice.tried == advice.possible
    for each in advice.suggestions:
        assert fusionviz.evaluate(FUNNEL, each.schedule, hardware=HARDWARE).latency == pytest.approx(
            each.cost.latency
        )


def test_a_locked_kernel_is_left_alone():
    advice = advice_for(Kernel(("a",), locked=True), *(Kernel((name,)) for name in "bcd"))
    assert advice.suggestions
    assert all(Kernel(("a",), locked=True) in each.schedule.kernels for each in advice.suggestions)


def test_an_edit_that_makes_it_fit_comes_first_and_the_best_schedule_gets_none():
    assert advice_for(Kernel(tuple("abcd"))).suggestions == ()
    tight = Hardware(300, 1, 7, 8, 10**6, 10**6)
    advice = advice_for(Kernel(("a",), 20), Kernel(tuple("bcd")), hardware=tight)
    assert advice.suggestions[0].cost.feasible
