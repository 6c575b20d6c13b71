"""Runs a language model's graph on the weights of a `transformers` model, step by step, on several GPUs."""

import json
import re

import numpy as np

import fusionviz
from fusionviz.execute.verification import starting_values
from fusionviz.ops.evaluation import evaluate

_RENAMED = {
    r"^(model|backbone)\.(language_model\.)?|^language_model\.": "",
    r"^norm(_f)?\.": "lm_head.norm.",
    "^embeddings": "embed_tokens",
    r"\.(feed_forward|block_sparse_moe)\.": ".mlp.",
    r"\.gate\.": ".router.",
    r"\.shared_experts?\.": ".shared_",
    r"\.(experts|indexer)\.": ".",
    "_proj$": "_proj.weight",
    "_proj_bias$": "_proj.bias",
}
_SPLIT_BY_ROWS = (
    r"(q|k|v|q_b|gate|up)_proj|absorb_keys|expand_values|sinks|embed_tokens/weight|lm_head/weight"
)


def loaded(config, folder, **options):
    (folder / "config.json").write_text(json.dumps(config))
    return fusionviz.load(folder / "config.json", **options)


def weights_of(model, graph):
    """The model's weights by the names that the graph has for them, with a dot for each slash."""
    config, weights = model.config, {}
    scopes = dict.fromkeys(op.scope for op in graph.ops)
    for name, tensor in model.state_dict().items():
        value, is_of_experts = tensor.numpy(), ".experts." in name
        if is_of_experts and value.ndim == 3 and config.model_type in ("gpt_oss", "llama4_text"):
            value = value.mT
        for old, new in _RENAMED.items():
            name = re.sub(old, new, name)
        if layer := re.match(r"layers\.\d+", name):
            own = [scope.partition("/")[2] for scope in scopes if scope.startswith(f"{layer[0]}/")]
            name = _in_blocks(name, own[0], config.model_type.startswith("gemma"))
        weights |= _parts(name, value, config)
    return weights


def _in_blocks(name, first, has_post_norms):
    norms = {
        "input_layernorm": f"{first}.input_norm",
        "post_attention_layernorm": f"{first}.output_norm" if has_post_norms else "mlp.input_norm",
        "pre_feedforward_layernorm": "mlp.input_norm",
        "post_feedforward_layernorm": "mlp.output_norm",
        "norm": f"{first}.input_norm",
        "mixer": first,
    }
    *layer, module, rest = name.split(".", 3)
    return ".".join([*layer, norms.get(module, module), rest])


def _parts(name, value, config):
    if "gate_up" in name:
        axis = 1 if value.ndim == 3 or name.endswith("bias") else 0
        halves = (
            (value[:, ::2], value[:, 1::2]) if config.model_type == "gpt_oss" else np.split(value, 2, axis)
        )
        return {
            name.replace("gate_up", each): half for each, half in zip(("gate", "up"), halves, strict=True)
        }
    if "qkv_proj" in name:
        keys = (
            len(value)
            * config.num_key_value_heads
            // (config.num_attention_heads + 2 * config.num_key_value_heads)
        )
        parts = np.split(value, [len(value) - 2 * keys, len(value) - keys])
        return {name.replace("qkv", each): part for each, part in zip("qkv", parts, strict=True)}
    if "kv_b_proj" in name:
        halves = np.split(
            value.reshape(config.num_attention_heads, -1, value.shape[1]), [config.qk_nope_head_dim], 1
        )
        names = (name.replace("weight", each) for each in ("absorb_keys", "expand_values"))
        return {name: value} | {
            each: half.reshape(-1, value.shape[1]) for each, half in zip(names, halves, strict=True)
        }
    return {name: value}


def run_step(graph, weights, given, routes, states):
    """The logits. `states` has each GPU's cache, and is updated. `routes` has the chosen experts."""
    gpus = [
        _starting(graph, weights, given, routes, state, rank, len(states))
        for rank, state in enumerate(states)
    ]
    for op in graph.ops:
        results = [evaluate(op, [values[name] for name in op.inputs]) for values in gpus]
        for values, result in zip(gpus, results, strict=True):
            values[op.name] = sum(results) / len(gpus) if op.kind == "allreduce" else result
    for state, values in zip(states, gpus, strict=True):
        state.update({name: values[name] for name in graph.served.kept})
    last = next(name for name in graph.outputs if name.startswith("lm_head"))
    return np.concatenate([values[last][0] if len(gpus) > 1 else values[last] for values in gpus], -1)


def _starting(graph, weights, given, routes, state, rank, gpus):
    values = starting_values(graph, None, 0, []) | given
    is_by_expert = graph.recipe.settings["ep"]
    for tensor in graph.weights:
        if (value := weights.get(tensor.name.replace("/", "."))) is None:
            assert tensor.values or tensor.band or re.search(r"idle|choice_bias", tensor.name), tensor.name
            continue
        scope, _, leaf = tensor.name.rpartition("/")
        is_routed = scope in routes and re.match("(gate|up|down)_proj", leaf)
        if gpus > 1 and not (is_routed and is_by_expert):
            value = _share(tensor, value, int(bool(is_routed)), rank, gpus)
        values[tensor.name] = (value[_slots(graph, routes, scope, rank)] if is_routed else value).reshape(
            tensor.shape
        )
    for scope, chosen in routes.items():
        values |= _routing(graph, scope, chosen, _slots(graph, routes, scope, rank))
    for tensor in graph.inputs:
        scope, _, leaf = tensor.name.rpartition("/")
        source = {"state": "new_state", "convolution_state": "latest"}.get(leaf, leaf.replace("_cache", "s"))
        if leaf.endswith(("state", "_cache")):
            kept = state.get(f"{scope}/{source}", np.zeros(tensor.shape))
            values[tensor.name] = kept[..., kept.shape[-2] - tensor.shape[-2] :, :]
    if gpus > 1:
        rows = graph.tensor["embed_tokens/weight"].shape[0]
        values["embed_tokens/is_held"] = 1.0 * (given["input_ids"] // rows == rank)[..., None]
        values["input_ids"] = given["input_ids"] % rows
    return values


def _share(tensor, value, lead, rank, gpus):
    if re.search(r"(o|down)_proj\.weight", tensor.name):
        return np.split(value, gpus, -1)[rank]
    if re.search(r"(o|down)_proj\.bias", tensor.name):
        return value * (rank == 0)
    is_split = re.search(_SPLIT_BY_ROWS, tensor.name) or (value.size > tensor.elements and not lead)
    return np.split(value, gpus, lead)[rank] if is_split else value


def _slots(graph, routes, scope, rank):
    """The experts that this GPU reads. Each token must have chosen the same ones."""
    count = graph.tensor[f"{scope}/up_proj.weight"].shape[0]
    chosen = np.unique(routes[scope])
    return chosen[rank * count : (rank + 1) * count] if len(chosen) > count else chosen


def _routing(graph, scope, chosen, slots):
    tokens, active = chosen.shape
    token, slot = np.arange(tokens)[:, None], np.searchsorted(slots, chosen) % len(slots)
    dispatch = np.tile(np.arange(tokens), (len(slots), 1))
    if f"{scope}/by_choice" in graph.op:
        dispatch = dispatch * active + np.argsort(chosen, 1).T
    found = {
        "chosen_indices": token * graph.tensor[f"{scope}/router"].shape[-1] + chosen,
        "dispatch_indices": dispatch,
        "collect_indices": slot * tokens + token,
        "is_held": 1.0 * np.isin(chosen, slots),
    }
    named = {f"{scope}/{name}": value for name, value in found.items()}
    return {
        name: value.reshape(graph.tensor[name].shape) for name, value in named.items() if name in graph.tensor
    }
