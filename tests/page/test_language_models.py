"""A language model in the page: its speed in both phases, its memory, and its sizes."""

import json

import pytest

import fusionviz
from fusionviz.render.units import time_text
from fusionviz.workspace.background import follow_state
from fusionviz.workspace.editing import Selection

CONFIG = {"model_type": "llama", "num_hidden_layers": 1, "torch_dtype": "float16"}


@pytest.fixture
def opened(visitor, tmp_path):
    (path := tmp_path / "small.json").write_text(json.dumps(CONFIG))
    return visitor.upload(path), path


def test_both_phases_are_shown_and_the_schedule_follows_into_the_other(opened):
    visitor, path = opened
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
    assert "batch must be a whole number" in visitor.do("sizes", value={"dim:batch": "0"}).notice
    assert visitor.project == before
