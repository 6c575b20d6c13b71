"""The checkpoints that people serve: their sizes, their quantisation, and their shares of several GPUs."""

import json

import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.analysis.serving import cache_bytes, fewest_gpus
from fusionviz.generate.language.step import ModelStep
from fusionviz.ir.presets import preset
from fusionviz.workspace.gallery import EXAMPLES
from tests.support.measured import MEASUREMENTS

SERVING = MEASUREMENTS.parent / "serving"
EXPECTED = json.loads(path.read_text())["models"] if (path := SERVING / "expected.json").exists() else {}
LLAMA = EXAMPLES / "language-models/llama-3-8b.json"
SMALL = {"num_hidden_layers": 1, "vocab_size": 100, "hidden_size": 32, "intermediate_size": 64}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
LAYER_WEIGHTS = 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336)
"""The matrices of Llama 3 8B's layers. Its two tables and its norms are the rest of its parameters."""
OTHER_WEIGHTS = 8_030_261_248 - LAYER_WEIGHTS


@pytest.fixture
def llama(tmp_path):
    def write(**changes):
        (path := tmp_path / "config.json").write_text(json.dumps(json.loads(LLAMA.read_text()) | changes))
        return path

    return write


@pytest.mark.parametrize("name", EXPECTED)
def test_a_public_checkpoint_has_its_sizes(name, run):
    found = run("info", SERVING / "configs" / name / "config.json", "--dim", "context=8191", "--json").json
    expected = EXPECTED[name]
    assert [found[key] - expected[key] for key in ("parameters", "active_parameters")] == [0, 0]
    assert found["weight_bytes"] == pytest.approx(expected["weights"]["bytes"], rel=0.001)
    assert found["cache_bytes"] == pytest.approx(expected["cache_8192"]["bytes"], rel=0.001)


class TestQuantisation:
    def test_narrow_weights_leave_the_tables_and_the_norms_wide(self, run):
        """Each 128 weights of 4 bits have a scale of 16 bits and a zero point of 4."""
        found = run("info", LLAMA, "--weight-dtype", "int4", "--json").json["weight_bytes"]
        assert found == pytest.approx(LAYER_WEIGHTS * (0.5 + 2.5 / 128) + 2 * OTHER_WEIGHTS, rel=0.001)

    def test_mlx_also_narrows_the_tables(self, llama):
        """Each 64 weights have a scale and a bias of 16 bits, which makes 4.5 bits a weight."""
        graph = fusionviz.load(llama(quantization={"bits": 4, "group_size": 64}))
        assert graph.weight_bytes == pytest.approx(8_030_261_248 * 4.5 / 8, rel=0.001)

    def test_the_file_beside_the_config_counts_and_its_excluded_modules_stay_wide(self, llama):
        path = llama()
        beside = {"quantization": {"quant_algo": "FP8", "exclude_modules": ["model.layers.1.*", "lm_head"]}}
        path.with_name("hf_quant_config.json").write_text(json.dumps(beside))
        expected = LAYER_WEIGHTS * 33 / 32 + 2 * OTHER_WEIGHTS
        assert fusionviz.load(path).weight_bytes == pytest.approx(expected, rel=0.0001)

    def test_that_file_alone_is_refused(self, tmp_path):
        (path := tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
        with pytest.raises(FusionvizError, match=r"Open the config\.json beside it"):
            fusionviz.load(path)

    def test_the_cache_has_its_own_type(self):
        assert cache_bytes(fusionviz.load(LLAMA, kv_dtype="float8")) == 32 * 2 * 8 * 128 * 2049


def test_a_window_keeps_only_its_own_tokens_in_a_prefill(llama):
    path = llama(model_type="mistral", sliding_window=1024, num_hidden_layers=1)
    graph = fusionviz.load(path, dims={"tokens": 5000, "context": 0})
    assert cache_bytes(graph) == pytest.approx(2 * 8 * 128 * 1024 * 2, rel=0.001)


class TestSeveralGpus:
    def test_each_gpu_has_its_share_and_at_least_one_key_head(self, llama):
        path = llama(num_hidden_layers=1)
        whole, half, sixteenth = (fusionviz.load(path, tp=gpus) for gpus in (1, 2, 16))
        assert half.weight_bytes == pytest.approx(whole.weight_bytes / 2, rel=0.001)
        assert [cache_bytes(whole) / cache_bytes(each) for each in (half, sixteenth)] == [2, 8]
        collectives = [op.kind for op in half.ops if op.kind.startswith("all")]
        assert collectives == ["allreduce", "allreduce", "allreduce", "allgather"]

    def test_a_count_that_does_not_divide_the_heads_is_refused(self, llama):
        with pytest.raises(FusionvizError, match=r"3 GPUs"):
            fusionviz.load(llama(num_hidden_layers=1), tp=3)

    def test_the_fewest_gpus_are_those_that_divide_the_model_and_hold_it(self):
        """Llama 3 70B takes 141 GB, and its 64 heads rule out three GPUs."""
        graph = fusionviz.load(EXAMPLES / "language-models/llama-3-70b.json")
        assert [fewest_gpus(graph, preset(name)) for name in ("h100", "l40s")] == [2, 4]

    @pytest.mark.parametrize("language", ["triton", "c", "onnx"])
    def test_a_share_is_not_exported_as_code(self, llama, run, tmp_path, language):
        path = llama(**SMALL)
        result = run("export", path, "--tp", "2", "--format", language, "-o", tmp_path / "model")
        assert result.status and "cannot exchange data between GPUs" in result.err

    @pytest.mark.parametrize(
        "keys",
        [
            {"attention_bias": True, "mlp_bias": True},
            {"model_type": "gemma3_text"},
            {"model_type": "mixtral"},
            {"model_type": "gpt_oss", "num_local_experts": 4, "num_experts_per_tok": 2},
            {"model_type": "minimax_m2", "num_local_experts": 4, "num_experts_per_tok": 2},
            {"quantization_config": {"quant_method": "awq", "group_size": 8}},
            {"quantization_config": {"quant_method": "fp8"}},
        ],
        ids=str,
    )
    @pytest.mark.parametrize("gpus", [2, 4])
    def test_a_share_verifies_against_the_unsharded_model(self, llama, keys, gpus):
        graph = fusionviz.load(llama(**SMALL | keys), dims={"tokens": 3, "context": 5}, tp=gpus)
        report = fusionviz.verify(graph, fusionviz.fuse(graph, "serving"))
        assert (report.problems, report.checks[-1].against) == ([], "the unsharded model")

    def test_a_share_without_its_all_reduces_does_not(self, llama, monkeypatch):
        monkeypatch.setattr(ModelStep, "all_reduced", lambda step, x: x)
        graph = fusionviz.load(llama(**SMALL), dims={"context": 5}, tp=2)
        (problem,) = fusionviz.verify(graph, fusionviz.fuse(graph, "unfused")).problems
        assert "differs from the unsharded model" in problem
