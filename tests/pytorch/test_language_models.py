"""A model that is built from its config, against the one that `transformers` builds."""

import json
import re

import numpy as np
import pytest

import fusionviz
from fusionviz.execute.verification import starting_values
from fusionviz.ops.evaluation import evaluate
from tests.support.optional import optional

torch, transformers = optional("torch"), optional("transformers")

SMALL = {
    "vocab_size": 50,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}
CONFIGS = {
    "llama": {"model_type": "llama", **SMALL},
    "llama with biases": {
        "model_type": "llama",
        **SMALL,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": True,
        "head_dim": 8,
        "num_key_value_heads": None,
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    },
    "mistral": {"model_type": "mistral", **SMALL, "sliding_window": 4},
    "qwen2": {"model_type": "qwen2", **SMALL, "sliding_window": 4},
    "qwen2 with a window": {
        "model_type": "qwen2",
        **SMALL,
        "sliding_window": 4,
        "use_sliding_window": True,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", **SMALL, "head_dim": 8},
    "gemma2": {
        "model_type": "gemma2",
        **SMALL,
        "head_dim": 8,
        "sliding_window": 4,
        "attn_logit_softcapping": 0.5,
    },
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": 50,
        "n_embd": 24,
        "n_layer": 2,
        "n_head": 3,
        "initializer_range": 0.3,
    },
    "mixtral": {"model_type": "mixtral", **SMALL, "num_local_experts": 4},
}
SIZES = [(1, 1, 6), (2, 5, 0), (3, 3, 2)]


def built(config):
    config = transformers.AutoConfig.for_model(**config)
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    ).eval()


def loaded(config, folder, **dims):
    (folder / "config.json").write_text(json.dumps(config))
    return fusionviz.load(folder / "config.json", dims=dims)


def parameters(graph):
    return sum(each.elements for each in graph.weights if each.values is None and each.band is None)


def with_cache(model, batch, tokens, context):
    """The arguments of a step over new tokens, after `context` earlier ones have filled the cache."""
    ids, cache = torch.randint(50, (batch, context + tokens)), transformers.DynamicCache(config=model.config)
    if context:
        model(ids[:, :context], past_key_values=cache)
    return {"input_ids": ids[:, context:], "past_key_values": cache, "logits_to_keep": 1}


@pytest.mark.parametrize(
    "model_type", ["llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma2", "gpt2", "phi3"]
)
def test_a_missing_key_has_the_default_that_it_has_in_transformers(model_type, tmp_path):
    with torch.device("meta"):
        model = built({"model_type": model_type})
    graph = loaded({"model_type": model_type}, tmp_path)
    assert parameters(graph) == model.num_parameters()
    assert graph == loaded(model.config.to_dict(), tmp_path)


@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_parameters_and_macs_are_those_of_transformers(name, tmp_path):
    from torch.utils.flop_counter import FlopCounterMode

    model = built(CONFIGS[name])
    for batch, tokens, context in SIZES:
        arguments = with_cache(model, batch, tokens, context)
        with FlopCounterMode(display=False) as counter:
            model(**arguments)
        graph = loaded(CONFIGS[name], tmp_path, batch=batch, tokens=tokens, context=context)
        assert (parameters(graph), 2 * graph.macs) == (model.num_parameters(), counter.get_total_flops())


def llama_layout(model):
    """The model's weights under the graph's names."""
    model_type, weights = model.config.model_type, {}
    norms = {"input_layernorm": "self_attn.input_norm", "post_attention_layernorm": "mlp.input_norm"}
    if model_type == "gemma2":
        norms["post_attention_layernorm"] = "self_attn.output_norm"
        norms |= {
            "pre_feedforward_layernorm": "mlp.input_norm",
            "post_feedforward_layernorm": "mlp.output_norm",
        }
    renamed = norms | {
        "^model.norm": "lm_head.norm",
        "^model.|^transformer.": "",
        "mlp.gate.": "mlp.router.",
        "^h": "layers",
        "^wte": "embed_tokens",
        "^wpe.weight": "embed_tokens.positions",
        "^ln_f": "lm_head.norm",
        "ln_1": "self_attn.input_norm",
        "ln_2": "mlp.input_norm",
        "attn.c_attn": "self_attn.qkv_proj",
        "attn.c_proj": "self_attn.o_proj",
        "c_fc": "up_proj",
        "c_proj": "down_proj",
        "experts.": "",
    }
    for name, tensor in model.state_dict().items():
        value = tensor.numpy().T if ".c_" in name else tensor.numpy()
        for old, new in renamed.items():
            name = re.sub(old.replace(".", r"\."), new, name)
        weights[name] = value
        if "qkv_proj" in name:
            weights |= {
                name.replace("qkv", each): part for each, part in zip("qkv", np.split(value, 3), strict=True)
            }
        if "gate_up" in name:
            halves = zip(("gate", "up"), np.split(value, 2, axis=1), strict=True)
            weights |= {name.replace("gate_up", each): half for each, half in halves}
    return weights


def evenly_routed(values, scope, weights):
    """Give the graph the router's real choices. With one token, each chosen expert gets one row."""
    chosen = np.argsort(-values[f"{scope}/router"].ravel())[:2]
    values[f"{scope}/chosen_indices"] = chosen.reshape(1, 1, 2)
    values[f"{scope}/dispatch_indices"] = np.zeros((2, 1), int)
    values[f"{scope}/collect_indices"] = np.arange(2).reshape(1, 1, 2)
    for name in ("gate_proj", "up_proj", "down_proj"):
        values[f"{scope}/{name}.weight"] = weights[f"{scope}/{name}".replace("/", ".")][chosen]


@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_the_logits_are_those_of_transformers(name, tmp_path):
    torch.manual_seed(0)
    model = built(CONFIGS[name])
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)  # Biases start at zero, and gains at one.
    weights = llama_layout(model)
    for batch, tokens, context in SIZES[:1] if name == "mixtral" else SIZES:
        graph = loaded(CONFIGS[name], tmp_path, batch=batch, tokens=tokens, context=context)
        arguments, values = with_cache(model, batch, tokens, context), starting_values(graph, None, 0, [])
        values |= {name: weights[key] for name in values if (key := name.replace("/", ".")) in weights}
        values |= {
            "input_ids": arguments["input_ids"].numpy(),
            "position_ids": context + np.arange(tokens)[None],
        }
        if name != "gpt2":
            values["inverse_frequencies"] = model.model.rotary_emb.inv_freq.numpy()
        for index, layer in enumerate(arguments["past_key_values"].layers if context else ()):
            values[f"layers.{index}/self_attn/key_cache"] = layer.keys.numpy()
            values[f"layers.{index}/self_attn/value_cache"] = layer.values.numpy()
        for op in graph.ops:
            values[op.name] = evaluate(op, [values[each] for each in op.inputs])
            if op.name.endswith("/router"):
                evenly_routed(values, op.scope, weights)
        np.testing.assert_allclose(values[graph.outputs[0]], model(**arguments).logits, atol=2e-4)
