from concurrent.futures import ThreadPoolExecutor

import pytest

from fusionviz import Kernel
from fusionviz.analysis.suggestions import suggest
from tests.support.measured import ROOT
from tests.support.tabs import SKIP, Visitor, server

LLAMA = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 1000,
}


@pytest.fixture
def skip(tmp_path):
    return Visitor(server(tmp_path, SKIP))


def give_advice(visitor, seconds):
    state = visitor.tab.state
    advice = suggest(state.bench.model, state.entry, seconds, scopes=state.bench.scopes)
    visitor.tab.project.advice = state, advice
    return advice


def wait_for_improve(visitor):
    visitor.tab.project.runs["improve"].job.wait()
    return visitor.do("refresh")


def test_a_partial_list_is_marked_until_every_edit_is_priced(skip):
    possible = give_advice(skip, 0).possible
    assert f"Still looking. Only 0 of {possible} edits" in skip.do("refresh").text("panel")
    assert "Still looking" not in skip.finish_jobs().text("panel")
    assert skip.control("take-step")


def test_improve_without_time_takes_the_best_step_and_offers_to_go_on(skip):
    before = skip.do("fuser-option", fuser="search", name="time_limit", value="0").latency
    best = give_advice(skip, 60).suggestions[0]
    wait_for_improve(skip.do("improve"))
    assert skip.latency <= before - best.saving
    assert "ran out of time" in skip.notice


def test_improve_says_that_it_found_nothing_only_if_it_was_done(skip):
    wait_for_improve(skip.do("fuser-option", fuser="search", name="time_limit", value="0").do("improve"))
    assert skip.notice.startswith("Found nothing better so far. The search ran out of time")
    offer, before = skip.tab.notice.offers[0], skip.latency
    assert offer.label == "Go on for 1 s"
    assert wait_for_improve(skip.do(offer.command, seconds=60)).latency < before
    wait_for_improve(skip.do("improve", seconds=60))
    assert skip.notice.startswith("Found nothing better. Proved optimal") and not skip.tab.notice.offers


def test_a_fresh_pytorch_model_offers_to_start_from_eager(visitor):
    visitor.upload(ROOT / "tests/formats/pt2/mixed.pt2")
    assert "Start from eager" in visitor.text("panel")
    visitor.send(visitor.control("edit-schedule"))
    assert visitor.project.schedule == visitor.tab.state.fusers["eager"].schedule
    assert "Start from eager" not in visitor.text("panel")


def test_a_watcher_hears_only_of_its_own_threads_pricing(skip):
    """The jobs share a cost model, and one that is cancelled must not end the others."""
    model, calls = skip.tab.state.bench.background_model, []
    with model.watched(lambda: calls.append(1)), ThreadPoolExecutor(1) as pool:
        pool.submit(model.price_kernel, Kernel(("h",))).result()
        assert not calls
        model.price_kernel(Kernel(("n",)))
        assert calls
