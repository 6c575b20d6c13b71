"""Language models from their configs. `tests/pytorch` holds them against `transformers` itself."""

import json

import pytest

import fusionviz
from fusionviz import FusionvizError, Project
from fusionviz.analysis.serving import ModelMemory
from fusionviz.importers.document import Document
from fusionviz.tasks.sweeps import run_sweep
from fusionviz.workspace import gallery
from fusionviz.workspace.links import link_text, read_link

TINY = {
    "model_type": "llama",
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
PUBLISHED_PARAMETERS = {
    "Llama 3 8B": 8_030_261_248,
    "Llama 3 70B": 70_553_706_496,
    "Mistral 7B": 7_241_732_096,
    "Mixtral 8x7B": 46_702_792_704,
    "Qwen3 8B": 8_190_735_360,
    "Gemma 2 9B": 9_241_705_984,
    "Qwen3 30B-A3B": 30_532_122_624,
    "Qwen3-Next 80B-A3B": 79_674_391_296,
    "Gemma 3 27B": 27_009_346_304,
    "gpt-oss 20B": 20_914_757_184,
    "DeepSeek-R1": 671_026_404_352,
}


@pytest.fixture
def config(tmp_path):
    def write(**changes):
        (path := tmp_path / "tiny" / "config.json").parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(TINY | changes))
        return path

    return write


@pytest.mark.parametrize("name", PUBLISHED_PARAMETERS)
def test_the_example_models_have_their_published_sizes(name, run):
    path = gallery.EXAMPLES / "language-models" / f"{name.lower().replace(' ', '-')}.json"
    assert run("info", path, "--json").json["parameters"] == PUBLISHED_PARAMETERS[name]


@pytest.mark.parametrize("name", gallery.LANGUAGE_MODELS)
def test_each_of_the_gallery_s_models_fits_its_devices(name):
    graph = gallery.example_graph(name)
    assert ModelMemory.of(graph, graph.machine()).fits and not graph.warnings


def test_the_sizes_default_to_one_token_after_2048_and_never_change_the_ops(config):
    graph = fusionviz.load(path := config(model_type="mixtral", sliding_window=3000))
    assert (graph.name, graph.hardware.name, graph.tensor["input_ids"].shape) == ("tiny", "h100", (1, 1))
    assert graph.tensor["layers.1/self_attn/key_cache"].shape == (1, 2, 2048, 4)
    for dims in ({"context": 0, "tokens": 7}, {"batch": 3, "context": 9000}):
        assert fusionviz.load(path, dims=dims).fingerprint == graph.fingerprint


@pytest.mark.parametrize(("tokens", "reached"), [(1, 2), (3, 5), (5, 6), (20, 8)])
def test_only_the_experts_that_tokens_reach_are_read(config, tokens, reached):
    """Tokens that each draw two of eight reach 8 × (1 − 0.75 ** tokens): 2, 4.6, 6.1 and 7.97."""
    graph = fusionviz.load(config(model_type="mixtral"), dims={"tokens": tokens})
    up = graph.op["layers.0/mlp/up_proj"]
    assert (graph.tensor[up.inputs[1]].shape, up.macs) == ((reached, 24, 16), tokens * 2 * 24 * 16)


@pytest.mark.parametrize("model_type", ["qwen3", "gemma2", "mixtral"])
@pytest.mark.parametrize("dims", [{"context": 9}, {"batch": 2, "tokens": 5, "context": 0}])
def test_a_fused_schedule_verifies(config, model_type, dims):
    path = config(model_type=model_type, num_hidden_layers=1, head_dim=4, sliding_window=4)
    graph = fusionviz.load(path, dims=dims)
    assert fusionviz.verify(graph, fusionviz.fuse(graph, "tvm")).problems == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "the architecture 't5' cannot be built from its config; .*llama, llama4"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification is not"),
        ({"quantization_config": {"quant_method": "hqq"}}, "quantization_config.*'hqq'"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3}}, "weights of 3 bits are not modelled"),
        ({"is_causal": False}, "is_causal changes the graph"),
        ({"per_layer_config": {"1": {"hidden_size": 8}}}, "per_layer_config changes the graph"),
        ({"compression_config": {"format": "sparse-24"}}, "compression_config changes the graph"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor changes the graph"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention changes the graph"),
        ({"model_type": "gemma2", "layer_types": ["full_attention"]}, "1 entries, but there are 2 layers"),
        ({"hidden_act": "xielu"}, "unknown activation 'xielu'"),
        ({"hidden_size": "wide"}, "hidden_size: should be a valid integer"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers: should be a whole number from 1 to 1,000"),
        ({"num_key_value_heads": 3}, "4 heads cannot share 3 key heads"),
    ],
)
def test_what_is_not_modelled_is_named(config, changes, message):
    with pytest.raises(FusionvizError, match=f"config.json: .*{message}"):
        fusionviz.load(config(**changes))


def test_a_wrong_dimension_is_named(config):
    with pytest.raises(FusionvizError, match="did you mean 'tokens'"):
        fusionviz.load(config(), dims={"token": 4})
    with pytest.raises(FusionvizError, match="tokens must be a whole number from 1"):
        fusionviz.load(config(), dims={"tokens": 0})


def test_a_hub_address_fetches_only_the_configs(config, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names: asked.append(names) or config())
    assert fusionviz.load("hf:someone/Small-1.5").name == "Small-1.5"
    assert asked == [("someone/Small-1.5", name) for name in ("config.json", "hf_quant_config.json")]


def test_a_saved_or_linked_model_can_still_be_swept(config, tmp_path):
    graph = fusionviz.load(config(num_hidden_layers=1), dims={"batch": 2, "tokens": 2, "context": 4096})
    fusionviz.save(Project(graph, graph.machine("a100")), path := tmp_path / "project.json")
    project = read_link(link_text(fusionviz.load_project(path)))
    assert project.graph == graph
    for over in ("batch", "tokens", "context"):
        found = run_sweep(project, over, {"unfused": project.schedule}, lambda share: None, count=3)
        latencies = [point.latency for point in found.points]
        assert latencies == sorted(set(latencies)) and len(latencies) == 3


def test_a_long_schedule_is_summarised_unless_all_is_asked_for(config, run):
    path = config(num_hidden_layers=6, torch_dtype="bfloat16")
    summary, whole = (run("evaluate", path, *flags).out for flags in ((), ("--all",)))
    assert len(summary.splitlines()) < 40 < 6 * 40 < len(whole.splitlines())
    assert "× 6" in summary and "layers.1/" not in summary and "layers.5/mlp/down_proj" in whole
    seconds = run("evaluate", path, "--json").json["seconds"]
    assert f"Tokens a second: {1 / seconds:,.0f} (decoding with 2,048 tokens cached)" in summary
    # Six layers of keys and values, each 2 heads × 2,049 tokens × 4 elements of 2 bytes.
    assert "and 393 kB of KV cache" in summary


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({}, "llama 6.7B"),
        ({"_name_or_path": "meta-llama/Llama-2-7b-hf"}, "Llama-2-7b-hf"),
        ({"model_type": "gpt2"}, "gpt2 124M"),
    ],
)
def test_an_uploaded_config_is_named_after_its_repository_or_its_size(keys, name):
    content = json.dumps({"model_type": "llama"} | keys).encode()
    assert Document("config.json", content).project().graph.name == name
