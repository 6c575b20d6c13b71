"""The fuser `serving`, against the kernels that vLLM's source launches for a layer."""

import json

import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.generate import generate

LLAMA = {"model_type": "llama", "num_hidden_layers": 3, "torch_dtype": "bfloat16"}
FP8 = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}}


@pytest.fixture
def launches(tmp_path):
    def of_one_layer(keys=None, options=None, hardware="h100", **loading):
        counts = []
        for layers in (2, 3):
            config = LLAMA | (keys or {}) | {"num_hidden_layers": layers}
            (path := tmp_path / "config.json").write_text(json.dumps(config))
            graph = fusionviz.load(path, **loading)
            schedule = fusionviz.fuse(graph, "serving", hardware=hardware, **options or {})
            cost = fusionviz.evaluate(graph, schedule, hardware=hardware)
            assert cost.feasible
            counts.append(sum(kernel.latency > 0 for kernel in cost.kernels))
        return counts[1] - counts[0]

    return of_one_layer


@pytest.mark.parametrize("dims", [{"batch": 32}, {"tokens": 1024, "context": 0}])
def test_a_dense_layer_has_ten_kernels_and_eleven_in_float8(launches, dims):
    assert (launches(dims=dims), launches(FP8, dims=dims)) == (10, 11)


def test_each_optional_fusion_saves_its_kernels(launches):
    assert launches(FP8, {"norm_quantisation": False, "activation_quantisation": False}) == 14
    assert launches(FP8, {"attention_quantisation": True}) == 10
    assert launches(options={"rotary_cache": True}) == 9
    qwen = {"model_type": "qwen3"}
    assert (launches(qwen), launches(qwen, {"norm_rotary": True})) == (11, 10)


def test_an_all_reduce_joins_its_norm_only_for_few_tokens_on_recent_gpus(launches):
    assert launches(tp=2) == 10
    assert launches(tp=2, hardware="a100") == 12
    assert launches(tp=2, dims={"tokens": 2048}) == 12
    assert launches(tp=2, options={"all_reduce_norm": "off"}) == 12


def test_another_graph_is_refused():
    with pytest.raises(FusionvizError, match="serving"):
        fusionviz.fuse(generate("chain"), "serving")


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe", "gpt_oss", "llama4", "deepseek_v3"])
def test_a_long_prefill_of_experts_runs_near_the_matrix_rate(model_type, tmp_path):
    """An H100 does 495 million million multiply-adds a second in 16 bits."""
    keys = {"model_type": model_type, "num_hidden_layers": 1, "first_k_dense_replace": 0}
    (path := tmp_path / "config.json").write_text(json.dumps(LLAMA | keys))
    graph = fusionviz.load(path, dims={"batch": 32, "tokens": 1024, "context": 0})
    assert fusionviz.evaluate(graph, fusionviz.fuse(graph, "serving")).seconds < 3 * graph.macs / 495e12
