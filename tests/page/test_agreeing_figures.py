"""A figure has one value wherever it stands, and the page claims only what is so."""

import csv
import io
import json
import re
import time

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.edits import at_other_sizes
from fusionviz.generate import generate
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.units import figure_text, rounded_text, time_text
from fusionviz.ui.downloads import assess_runtimes, make_download
from fusionviz.workspace.background import follow_state
from fusionviz.workspace.editing import Selection
from tests.support.graphs import graph_of

PREFILL = {"dim:batch": "1", "dim:tokens": "2048", "dim:context": "0"}
LLAMA = {"model_type": "llama", "num_hidden_layers": 3, "torch_dtype": "float16"}
GATE = ("layers.0/mlp/act_fn", "layers.0/mlp/gated")


@pytest.fixture
def llama(visitor):
    return visitor.upload("small.json", json.dumps(LLAMA).encode()).do("edit-schedule", source="unfused")


def with_schedule(visitor, schedule):
    visitor.tab.workspace.set_schedule(schedule)
    visitor.tab.selection = Selection()
    return visitor.do("refresh")


def test_the_other_phase_of_a_searched_schedule_is_what_its_button_shows(llama, tmp_path):
    found = fusionviz.fuse(llama.project.graph, "search", time_limit=2)
    assert any(kernel.tile for kernel in found.kernels)
    fusionviz.save(found, tmp_path / "found.json", graph=llama.project.graph)
    llama.upload(tmp_path / "found.json")
    follow_state(llama.tab.library, llama.tab.project)
    llama.tab.project.runs["other phase"].job.wait()
    promised = llama.do("refresh").text("panel")
    cost = llama.send(llama.control("sizes")).tab.state.cost
    assert f"in the same kernels {time_text(cost.latency, cost.hardware)}" in promised
    automatic = Schedule([Kernel(kernel.ops) for kernel in found.kernels])
    assert cost.feasible and cost.latency <= fusionviz.evaluate(llama.project.graph, automatic).latency


def test_other_sizes_keep_the_users_tile_and_choose_a_fusers_again():
    small, large = (generate("mlp", {"batch": batch, "dtype": "float16"}) for batch in (1, 4096))
    found = fusionviz.fuse(small, "search", hardware="h100", iterations=20)
    mine = found.with_kernel(0, found.kernels[0].with_choice(found.kernels[0].choice))
    model = cost_model(large, large.machine("h100"))
    assert found.kernels[0].tile and at_other_sizes(model, found).kernels[0].tile is None
    assert at_other_sizes(model, mine).kernels[0].tile == found.kernels[0].tile


def test_a_sweep_over_a_size_finds_no_crossing_that_only_stale_tiles_make(run, tmp_path):
    """At any batch, one kernel of elementwise ops saves launches and bytes over three."""
    graph = graph_of({"x": (8, 4096)}, "a relu x", "b neg a", "y abs b")
    fusionviz.save(graph, path := tmp_path / "graph.json")
    flags = "--hardware", "h100", "--fuser", "search", "--fuser", "unfused", "--json"
    swept = run("sweep", path, "--over", "x:0", "--from", "3", "--to", "50,001", *flags).json
    values = [point["value"] for point in swept["points"]]
    assert (swept["crossings"], min(values), max(values)) == ([], 3, 50_001)


def test_a_sweep_refuses_a_start_that_it_cannot_price_and_its_csv_has_the_charts_units(visitor):
    assert "must start at 1" in visitor.do("sweep", over="x:0", value={"from": "0", "to": "9"}).notice
    visitor.do("device", name="h100").do("sweep", over="bandwidth", value={"from": "1,000", "to": "4,000"})
    first, *_ = csv.DictReader(io.StringIO(make_download(visitor.finish_jobs().tab, "sweep.csv").content))
    assert (float(first["chart_value"]), first["chart_value_unit"], first["chart_latency_unit"]) == (
        1000,
        "GB/s",
        "µs",
    )
    assert float(first["chart_latency"]) == pytest.approx(float(first["seconds"]) * 1e6)


def test_the_kv_cache_does_not_cross_the_host_link(llama):
    """A token and its position go in, with 64 frequencies. The logits of 32,000 float16 come out."""
    llama.do("profile-figure", name="transfer_us", value="0").do(
        "profile-figure", name="transfer_gb_s", value="1"
    )
    llama.do("fuser-option", fuser="search", name="time_limit", value="0").finish_jobs()
    transfer = assess_runtimes(llama.tab.state).runtimes["eager"].stack.transfer
    assert transfer * 1e6 == pytest.approx(8 + 8 + 64 * 4 + 32_000 * 2)
    sheet = llama.do("view", name="hardware", hardware="runtimes").parts["region:sheet"]
    assert re.search(r"<h2>(Deploy|No runtime)[^<]*examples", sheet)


def test_a_schedule_that_does_not_fit_is_never_called_faster(visitor):
    visitor.do("open-example", name="matmul").finish_jobs().do("switch-schedule", name="too-big")
    assert visitor.latency < visitor.tab.state.fusers["unfused"].cost.latency
    assert (
        "– over unfused" in visitor.text("totals")
        and 'class="good" title' not in visitor.parts["region:totals"].partition('data-total="kernels"')[0]
    )
    visitor.do("view", name="compare", right="unfused")
    assert "“too-big” does not fit" in visitor.text("panel")
    assert not re.search(r"faster|less than|−\d", visitor.text("panel"))


def test_a_fuser_that_was_stopped_is_marked_and_can_be_run_again(llama):
    llama.do("fuser-option", fuser="search", name="time_limit", value="1000").do("view", name="compare")
    runs = llama.tab.state.bench.runs

    def stop_the_search():
        deadline = time.monotonic() + 120
        while not any(job.title == "Running search" and job.keeps_best for job in runs.jobs):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return llama.do("stop", kind="fusers").finish_jobs()

    follow_state(llama.tab.library, llama.tab.project)
    assert "search options changed, stopped early" in stop_the_search().text("ranking")
    assert "Still to come: search" in llama.send(llama.control("rerun-fuser")).text("ranking")
    stop_the_search()


def test_a_difference_in_every_layer_is_one_row_with_an_engineers_name(llama):
    graph = llama.project.graph
    rotary = [name for name in graph.op if name.startswith("layers.0/self_attn/q_")]
    assert ops_title(graph, rotary) == "matmul + rotary embedding"
    llama.do("toggle-repeats").do("group", *rotary).do("view", name="compare", right="unfused")
    (gap,) = re.findall(r'data-gap="(.*?)"', llama.parts["region:panel"])
    assert float(gap) == pytest.approx(llama.latency - llama.tab.state.fusers["unfused"].cost.latency)
    assert "matmul + rotary embedding 1 kernel against 10, at layers.*/self_attn/q_proj × 3" in llama.text(
        "panel"
    )


def test_locks_hold_against_repeats(llama):
    there = [name.replace("0", "1") for name in GATE]
    llama.do("group", *GATE).do("repeat-edit").do("lock", *there).do("tile", *GATE, tile=32).do("repeat-edit")
    assert llama.notice == "The edit was made in 1 repeat. A lock or a cycle prevented it in 1."
    gates = [kernel for kernel in llama.project.schedule.kernels if len(kernel.ops) == 2]
    assert [(kernel.tile, kernel.locked) for kernel in gates] == [(32, False), (None, True), (32, False)]
    llama.do("lock", *GATE).do("repeat-edit")
    gates = [kernel for kernel in llama.project.schedule.kernels if len(kernel.ops) == 2]
    assert [(kernel.tile, kernel.locked) for kernel in gates] == [(32, True), (None, True), (32, True)]


def test_an_op_of_a_locked_kernel_is_not_recomputed(visitor):
    before = visitor.do("lock", "a").project
    assert "K1 is locked" in visitor.do("copy", "a", "y").notice and visitor.project is before
    assert "Recompute K1 is locked" in visitor.do("select", "y", tensor="a").text("panel")


def test_a_copy_that_changes_nothing_says_so(llama):
    assert llama.do("copy-layer", path=["layers.0"]).notice == "No repeat was changed. 2 had it already."
    assert "was copied to 2 repeats" in llama.do("group", *GATE).do("copy-layer", path=["layers.0"]).notice


def test_a_lesson_gives_no_answer_away_and_a_device_alone_meets_no_target(visitor):
    visitor.do("open-lesson", name="launch").finish_jobs()
    assert "Best next steps" not in visitor.text("panel")
    visitor.do("device-figure", path=["max_fusion_depth"], value="2")
    assert "Target met" not in visitor.text("panel") and "there is no target" in visitor.text("panel")
    panel = visitor.do("undo").do("lesson-schedule", solved=True).text("panel")
    assert "Target met" in panel and "Best next steps" in panel


def test_fields_take_numbers_as_the_page_writes_them(llama):
    llama.do("sizes", value={"dim:batch": "1", "dim:tokens": "1,024", "dim:context": "0"})
    assert "tokens 1024" in llama.text("breadcrumb")
    llama.do("type-tile", GATE[0], value={"axis0": "1", "axis1": "1", "axis2": "1,024"})
    assert (1, 1, 1024) in [kernel.tile for kernel in llama.project.schedule.kernels]
    assert "not “1,5”" in llama.do("profile-figure", name="sync_us", value="1,5").notice


@pytest.mark.parametrize(
    ("value", "text"),
    [(30.818304, "30.82"), (16_770.49, "16,770"), (3352.32, "3,352.32"), (1.5e-5, "0.000015")],
)
def test_figures_are_rounded_for_people(value, text):
    assert figure_text(value) == text and "e" not in rounded_text(value, 3)


def test_export_leads_with_four_files_and_times_the_cpu_only_for_a_device_like_it(visitor):
    lead, _, _ = visitor.do("view", name="export").parts["region:sheet"].partition("More formats")
    assert re.findall(r'data-download="(.*?)"', lead) == ["triton", "json", "project.json", "html"]
    assert visitor.control("measure") and not visitor.do("device", name="h100").control("measure")
    assert visitor.do("view", name="hardware").control("calibrate")


@pytest.mark.parametrize(("attributes", "is_lower_bound"), [({}, True), ({"macs": 4096}, False)])
def test_a_total_that_leaves_out_an_opaque_ops_work_is_a_lower_bound(
    visitor, run, tmp_path, attributes, is_lower_bound
):
    fusionviz.save(
        graph_of({"x": (64, 64)}, ("o opaque x", attributes), "y relu o"), path := tmp_path / "g.json"
    )
    totals = visitor.upload(path).do("device", name="h100").text("totals")
    shown, data = (run("evaluate", path, "--hardware", "h100", *flags) for flags in ((), ("--json",)))
    for text in (totals, shown.out):
        assert ("a lower bound" in text, "≥" in text, "±" not in text) == (is_lower_bound,) * 3
    assert (data.json.get("unknown_work") == ["o"], "expected_error" not in data.json) == (
        is_lower_bound,
    ) * 2


def test_a_message_calls_a_figure_by_its_label_and_a_files_key_by_its_key(visitor):
    assert "need “Launch outside a graph”, which" in visitor.do("device-mode", launch="stream").notice
    bad = json.dumps({"base": "h100", "stream_launch_cost": -1}).encode()
    assert visitor.upload("my device.json", bad).notice.startswith("my device.json: stream_launch_cost")


def estimate_of_copying(visitor, op):
    found = re.search(r'data-estimate="(.*?)"', visitor.do("select", op).parts["region:panel"])
    return found and float(found[1])


@pytest.mark.parametrize(("layer", "word"), [("layers.0", "costs"), ("layers.1", "saves")])
def test_a_copy_says_beforehand_what_it_does_to_the_total(llama, layer, word):
    llama.do("sizes", value=PREFILL)
    assert estimate_of_copying(llama, GATE[0]) is None
    before = llama.do("group", *(name.replace("0", "1") for name in GATE)).latency
    estimate = estimate_of_copying(llama, f"{layer}/mlp/gated")
    assert f"It replaces their kernels, and {word} about" in llama.text("panel")
    assert estimate == pytest.approx(llama.do("copy-layer", path=[layer]).latency - before, rel=0.1)


def test_other_sizes_are_no_regression_but_another_device_is_a_change(llama):
    assert "What the last edit changed" not in llama.do("sizes", value=PREFILL).parts["region:totals"]
    assert "What the last edit changed" in llama.upload("a.json", b'{"base": "a100"}').parts["region:totals"]


def test_a_slower_schedule_gives_its_factor_and_its_free_kernels(llama):
    state = (
        llama.do("sizes", value=PREFILL).do("edit-schedule", source="unfused").do("group", *GATE).tab.state
    )
    free = sum(not kernel.latency for kernel in state.cost.kernels)
    factor = state.cost.latency / state.fusers["eager"].cost.latency
    assert f"{factor:.2f}× slower than eager" in llama.text("totals")
    assert f"kernels, {free} free" in llama.text("totals")
    ranking = llama.do("view", name="compare").text("ranking")
    assert re.search(r"eager pinned [\d.]+ ms ±\d+% 1.00× \d+ \d+ free", ranking)
