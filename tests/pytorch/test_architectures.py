"""The architectures that people serve, against `transformers`. A new one needs only an entry in `CONFIGS`."""

import numpy as np
import pytest

from fusionviz.analysis.serving import parameter_counts
from tests.support.optional import optional
from tests.support.stepping import loaded, run_step, weights_of

torch, transformers = optional("torch"), optional("transformers")

SMALL = {
    "vocab_size": 64,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "pad_token_id": 0,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
}
EXPERTS = {"moe_intermediate_size": 12, "num_experts_per_tok": 2}
QWEN_EXPERTS = EXPERTS | {"num_experts": 4}
DEEPSEEK_EXPERTS = EXPERTS | {
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
}
LATENT = {
    "kv_lora_rank": 10,
    "q_lora_rank": 14,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 6,
    "v_head_dim": 4,
    "num_key_value_heads": 4,
}
INDEXER = {"index_n_heads": 2, "index_head_dim": 12}
YARN = {"rope_type": "yarn", "factor": 40.0, "original_max_position_embeddings": 64}
DELTA = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 4,
    "layer_types": ["linear_attention", "full_attention"],
    "shared_expert_intermediate_size": 10,
}
CONFIGS = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_scaling": YARN},
    "phi3": {"partial_rotary_factor": 0.5, "sliding_window": 4, "hidden_size": 32},
    "gemma3_text": {"sliding_window": 4, "sliding_window_pattern": 2, "query_pre_attn_scalar": 11},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": QWEN_EXPERTS | {"mlp_only_layers": [0]},
    "qwen3_next": QWEN_EXPERTS | DELTA,
    "qwen3_5_text": DELTA,
    "qwen3_5_moe_text": QWEN_EXPERTS | DELTA,
    "deepseek_v3": DEEPSEEK_EXPERTS
    | LATENT
    | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    "deepseek_v32": DEEPSEEK_EXPERTS | LATENT | INDEXER,
    "glm_moe_dsa": DEEPSEEK_EXPERTS | LATENT | INDEXER | {"indexer_types": ["full", "shared"]},
    "glm4_moe": DEEPSEEK_EXPERTS
    | {"attention_bias": True, "use_qk_norm": True, "routed_scaling_factor": 2.0},
    "minimax_m2": {"num_local_experts": 4, "num_experts_per_tok": 2, "rotary_dim": 4},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 4, "swiglu_limit": 1.0},
    "llama4_text": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "intermediate_size_mlp": 20,
        "floor_scale": 2,
        "interleave_moe_layer_step": 2,
        "no_rope_layer_interval": 2,
        "attention_chunk_size": 4,
    },
    "nemotron_h": DEEPSEEK_EXPERTS
    | {
        "hybrid_override_pattern": "ME*-",
        "num_hidden_layers": 4,
        "moe_shared_expert_intermediate_size": 10,
        "moe_latent_size": 6,
    }
    | {"mamba_num_heads": 4, "mamba_head_dim": 6, "n_groups": 2, "ssm_state_size": 5},
}
RECURRENT = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "nemotron_h")
TOKENS = 7


def built(config):
    config = transformers.AutoConfig.for_model(**config)
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    ).eval()


@pytest.mark.parametrize("model_type", CONFIGS)
def test_the_parameters_are_those_of_transformers_with_its_defaults(model_type, tmp_path):
    bare = {"model_type": model_type} | (
        {"head_dim": 128} if model_type == "glm4_moe" else {}
    )  # Or it is odd.
    with torch.device("meta"):
        model = built(bare)
    for config in (bare, model.config.to_dict()):
        assert parameter_counts(loaded(config, tmp_path))[0] == model.num_parameters()


@torch.no_grad()
def assert_same_logits(config, folder, steps, tp=1, **options):
    """The graphs of these steps follow each other, while `transformers` takes all the tokens at once."""
    torch.manual_seed(0)
    model, ids, chosen = built(config), torch.randint(64, (1, TOKENS)), {}
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)  # Biases start at zero, and gains at one.
    for name, module in model.named_modules():
        if name.endswith((".gate", ".router")):
            scope = f"layers.{name.split('.')[2]}/mlp"
            module.register_forward_hook(
                lambda _, __, out, scope=scope: chosen.update({scope: _choices(out)})
            )
    expected, states, context = model(ids).logits.numpy(), [{} for _ in range(tp)], 0
    frequencies = {
        f"{'local_' * ('sliding' in name)}inverse_frequencies": value.numpy()
        for name, value in model.named_buffers()
        if name.endswith("inv_freq") and "original" not in name
    }
    for tokens in steps:
        graph = loaded(config, folder, dims={"tokens": tokens, "context": context}, tp=tp, **options)
        places = np.arange(context, context := context + tokens)
        given = frequencies | {"input_ids": ids.numpy()[:, places], "position_ids": places[None]}
        for mask in (each for each in graph.inputs if each.name.endswith("in_one_chunk")):
            given[mask.name] = places[:, None] // 4 == np.arange(context - mask.shape[1], context) // 4
        routes = {scope: each[places] for scope, each in chosen.items()}
        logits = run_step(graph, weights_of(model, graph), given, routes, states)
        np.testing.assert_allclose(logits[:, 0], expected[:, context - 1], atol=5e-4)


def _choices(outputs):
    indices = [each for each in outputs if not each.is_floating_point()]
    return (indices[0] if indices else outputs[0].topk(int((outputs[0][0] > 0).sum())).indices).numpy()


def small(model_type, *, uses_every_expert=False):
    config = {"model_type": model_type} | SMALL | CONFIGS[model_type]
    return config | {"num_experts_per_tok": 4} if uses_every_expert else config


@pytest.mark.parametrize("model_type", CONFIGS)
def test_decoding_token_by_token_gives_the_logits_of_transformers(model_type, tmp_path):
    assert_same_logits(small(model_type), tmp_path, [1] * TOKENS)


@pytest.mark.parametrize("model_type", [each for each in CONFIGS if each not in RECURRENT])
def test_a_prefill_in_two_parts_gives_them_too(model_type, tmp_path):
    assert_same_logits(small(model_type, uses_every_expert=True), tmp_path, [2, 4, 1])


@pytest.mark.parametrize("ep", [False, True])
@pytest.mark.parametrize(
    "model_type", ["llama", "gemma3_text", "mixtral", "deepseek_v3", "gpt_oss", "minimax_m2"]
)
def test_two_gpus_that_exchange_their_results_give_the_logits_of_the_whole_model(model_type, ep, tmp_path):
    assert_same_logits(small(model_type, uses_every_expert=True), tmp_path, [3, 1], tp=2, ep=ep)
