"""A language model in the page: its speed in both phases, its memory, and its sizes."""

import json

import pytest

import fusionviz
from fusionviz.render.units import time_text
from fusionviz.workspace.background import follow_state
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.links import link_text
from tests.support.tabs import Visitor, server

CONFIG = {"model_type": "llama", "num_hidden_layers": 1, "torch_dtype": "float16"}


@pytest.fixture
def opened(visitor, tmp_path):
    (path := tmp_path / "small.json").write_text(json.dumps(CONFIG))
    return visitor.upload(path), path


def test_both_phases_are_shown_and_the_schedule_follows_into_the_other(opened):
    visitor, path = opened
    visitor.do("edit-schedule", source="unfused")
    visitor.do("group", "layers.0/mlp/act_fn", "layers.0/mlp/gated")
    visitor.tab.selection = Selection()
    schedule = visitor.project.schedule
    decode = fusionviz.evaluate(fusionviz.load(path), schedule)
    prefill = fusionviz.evaluate(fusionviz.load(path, dims={"tokens": 2048, "context": 0}), schedule)
    follow_state(visitor.tab.library, visitor.tab.project)
    visitor.tab.project.runs["other phase"].job.wait()
    panel = visitor.do("refresh").text("panel")
    assert f"2,048 tokens cached {1 / decode.hardware.seconds(decode.latency):,.0f}" in panel
    assert (
        f"a prefill of 2,048 tokens, in the same kernels {time_text(prefill.latency, prefill.hardware)}"
        in panel
    )
    visitor.do("sizes", value={"dim:batch": "1", "dim:tokens": "2048", "dim:context": "0"})
    assert (visitor.project.schedule, visitor.latency) == (schedule, prefill.latency)
    assert "Explore the decode" in visitor.text("panel")


def test_a_cache_that_outgrows_the_device_is_flagged(opened):
    visitor, _ = opened
    assert "Fits in memory" in visitor.text("panel")
    # Each token takes 2 × 4,096 × 2 bytes, so 5.3 million take 86.8 GB, of an H100's 85.5.
    visitor.do("sizes", value={"dim:batch": "1000", "dim:tokens": "1", "dim:context": "5299"})
    assert "Does not fit in memory" in visitor.text("panel") and "86.8 GB of KV cache" in visitor.text(
        "panel"
    )


def test_a_size_that_is_no_count_is_refused(opened):
    visitor, _ = opened
    before = visitor.project
    assert "Batch must be a whole number" in visitor.do("sizes", value={"dim:batch": "0"}).notice
    assert visitor.project == before


def test_it_opens_on_an_engine_s_kernels_and_one_click_unfuses_it(opened):
    visitor, path = opened
    graph = fusionviz.load(path)
    assert visitor.latency == fusionviz.evaluate(graph, fusionviz.fuse(graph, "serving")).latency
    visitor.send(visitor.control("edit-schedule"))
    assert len(visitor.project.schedule.kernels) == len(graph.ops)


def test_a_link_to_an_unfused_model_stays_unfused(opened, tmp_path):
    graph = fusionviz.load(opened[1])
    guest = Visitor(server(tmp_path / "other"), share=link_text(fusionviz.Project(graph, graph.machine())))
    assert len(guest.project.schedule.kernels) == len(graph.ops)


def test_a_model_that_does_not_fit_offers_the_fewest_gpus(opened):
    visitor, _ = opened
    visitor.do("sizes", value={"dim:batch": "1000", "dim:context": "5299"})
    assert "Open it on 2 GPUs" in visitor.text("panel")
    visitor.send(visitor.control("sizes"))
    assert "Fits in memory" in visitor.text("panel") and "43.4 GB of KV cache on each" in visitor.text(
        "panel"
    )
    assert set(visitor.names) >= {"small", "small, on 2 GPUs"}


def test_the_file_of_the_quantisation_can_follow_the_config(opened):
    visitor, path = opened
    path.with_name("hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    visitor.upload(path.with_name("hf_quant_config.json"))
    assert visitor.project.graph.weights == fusionviz.load(path).weights


@pytest.mark.parametrize(
    "keys",
    [
        {"model_type": "deepseek_v3", "num_hidden_layers": 4},
        {"model_type": "qwen3_next", "num_hidden_layers": 4},
        {"model_type": "nemotron_h", "hybrid_override_pattern": "M*E", "num_hidden_layers": 3},
    ],
    ids=lambda keys: keys["model_type"],
)
def test_a_model_with_other_ops_in_its_prefill_goes_there_and_back(visitor, keys):
    visitor.upload("config.json", json.dumps(CONFIG | keys).encode())
    decode = visitor.latency
    visitor.do("sizes", value={"dim:tokens": "512", "dim:context": "0"})
    graph = visitor.project.graph
    prefill = fusionviz.evaluate(graph, fusionviz.fuse(graph, "serving")).latency
    assert visitor.latency == pytest.approx(prefill, rel=0.01)  # The fuser may place a view otherwise.
    visitor.do("sizes", value={"dim:tokens": "1", "dim:context": "2048"})
    assert visitor.latency == pytest.approx(decode, rel=0.01)


@pytest.mark.parametrize("language", ["triton", "c"])
def test_a_share_of_several_gpus_shows_why_it_has_no_code(opened, language):
    visitor = opened[0].do("sizes", value={"tp": "2"})
    visitor.do("choose", "layers.0/mlp/all_reduce", inspector="loops", language=language)
    assert "cannot exchange data between GPUs" in visitor.text("panel")
