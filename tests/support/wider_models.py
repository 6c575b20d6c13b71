"""The language models of the wider set of measurements."""

import json
from math import pi, sqrt

from fusionviz.importers.model_config import read_config
from fusionviz.importers.model_file import Sizes
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops.composite import split
from tests.support.wider_backward import backward_pass
from tests.support.wider_graphs import FOLDER, FUSERS, Part, Program, workloads
from tests.support.wider_kernels import picked_loss

WORKLOADS = {}
_workload = workloads(WORKLOADS)

_SAMPLED_STEPS = (0.25, 0.75)
"""Where in a generation the decode steps are priced. Their time grows about in line with the cache."""


@_workload
def prefill(row, model, batch, prompt, tensor_parallel, weights, kv_cache):
    return [_step(row, model, weights, kv_cache, tensor_parallel, batch=batch, tokens=prompt, context=0)]


@_workload
def decode(row, model, batch, context, tensor_parallel, weights, kv_cache):
    return [_step(row, model, weights, kv_cache, tensor_parallel, batch=batch, tokens=1, context=context)]


@_workload
def generate(row, prompt, output, **settings):
    steps = [
        part._replace(count=(output - 1) / len(_SAMPLED_STEPS))
        for share in _SAMPLED_STEPS
        for part in decode(row, context=prompt + int(share * (output - 1)), **settings)
    ]
    return prefill(row, prompt=prompt, **settings) + steps


def _step(row, model, weights, kv_cache, tensor_parallel, **dims):
    """float8 activations have one stored scale. int8 weights have one for each row, and int4 for each 32."""
    config = json.loads((FOLDER / "language_models.json").read_text(encoding="utf-8"))[model]
    config["dtype"] = "bfloat16" if row.dtype == "bfloat16" else "float16"
    if weights == "float8":
        config["quantization_config"] = {"quant_method": "fp8", "activation_scheme": "static"}
    elif weights.startswith("int"):
        stored = {
            "num_bits": int(weights[3:]),
            "strategy": "group",
            "group_size": 32 if weights == "int4" else -1,
        }
        groups = {"all": {"targets": ["Linear"], "weights": stored}}
        config["quantization_config"] = {"quant_method": "compressed-tensors", "config_groups": groups}
    return Part(
        read_config(config, model, Sizes(dims, {}, {"tp": tensor_parallel, "kv_dtype": kv_cache})), "serving"
    )


@_workload
def gpt2_forward(row, **sizes):
    return [Part(_gpt2(Program(row.id, row.dtype), **sizes).graph(), FUSERS[row.kernels])]


@_workload
def gpt2_training_step(row, **sizes):
    emit = _gpt2(Program(row.id, row.dtype), **sizes, has_dropout=True)
    picked_loss(emit, emit.reshaped(list(emit.ops)[-1], -1, sizes["vocabulary"]))
    graph = emit.graph()
    trained = [each.name for each in graph.weights if each.values is None and each.band is None]
    return [Part(backward_pass(graph, trained), FUSERS[row.kernels])]


def _gpt2(emit, batch, tokens, hidden, heads, layers, vocabulary, has_dropout=False):
    def dropped(x):
        if not has_dropout:
            return x
        with emit.call():
            return emit("mul", x, emit("pointwise", x, dtype="bool"))

    def masked(scores):
        return emit("where", causal, scores, emit.weight("lowest", value=-3e38))

    causal = emit.constant(Tensor("causal", (tokens, tokens), "bool", band=Band(None, 0, 1, 0)))
    table = emit.weight("embeddings", vocabulary, hidden)
    x = dropped(_embedded(emit, table, batch, tokens))
    for _ in range(layers):
        parts = split(
            emit, _linear(emit, _norm(emit, x), 3 * hidden), 2, [hidden] * 3, ["query", "key", "value"]
        )
        x = emit("add", x, dropped(_linear(emit, _attention(emit, *parts, heads, masked, dropped), hidden)))
        wide = _linear(emit, _norm(emit, x), 4 * hidden)
        inner = emit("add", wide, emit.with_number("mul", emit.with_number("pow", wide, 3), 0.044715))
        gate = emit.with_number("add", emit("tanh", emit.with_number("mul", inner, sqrt(2 / pi))), 1)
        x = emit(
            "add", x, dropped(_linear(emit, emit("mul", emit.with_number("mul", wide, 0.5), gate), hidden))
        )
    emit("matmul", _norm(emit, x), table, transpose_b=True)
    return emit


@_workload
def bert_forward(row, batch, tokens, hidden, heads, layers, vocabulary):
    emit = Program(row.id, row.dtype)
    padding = emit.input("padding", batch, 1, 1, tokens)
    x = _norm(emit, _embedded(emit, emit.weight("embeddings", vocabulary, hidden), batch, tokens))
    for _ in range(layers):
        parts = [_linear(emit, x, hidden) for _ in range(3)]
        context = _attention(emit, *parts, heads, lambda scores: emit("add", scores, padding))
        x = _norm(emit, emit("add", _linear(emit, context, hidden), x))
        x = _norm(emit, emit("add", _linear(emit, emit("gelu", _linear(emit, x, 4 * hidden)), hidden), x))
    first = emit("slice", x, axes=[1], starts=[0], ends=[1])
    _linear(emit, emit("tanh", _linear(emit, first, hidden)), 2)
    return emit.by_fuser(FUSERS[row.kernels])


def _embedded(emit, table, batch, tokens):
    ids, places = (
        emit.input("ids", batch, tokens, dtype="int64"),
        emit.input("places", 1, tokens, dtype="int64"),
    )
    learned = emit("gather", emit.weight("positions", tokens, emit.shape(table)[1]), places)
    return emit("add", emit("gather", table, ids), learned)


def _linear(emit, x, outputs):
    weight = emit.weight("weight", outputs, emit.shape(x)[-1])
    return emit("matmul", x, weight, emit.weight("bias", outputs), transpose_b=True)


def _norm(emit, x):
    return emit("layernorm", x, *(emit.weight(name, emit.shape(x)[-1]) for name in ("gain", "bias")))


def _attention(emit, query, key, value, heads, masked, dropped=lambda x: x):
    batch, tokens, hidden = emit.shape(query)
    query, key, value = (
        emit("transpose", emit.reshaped(each, batch, tokens, heads, -1), perm=[0, 2, 1, 3])
        for each in (query, key, value)
    )
    scores = emit.with_number("div", emit("matmul", query, key, transpose_b=True), sqrt(hidden / heads))
    context = emit("matmul", dropped(emit("softmax", masked(scores))), value)
    return emit.reshaped(emit("transpose", context, perm=[0, 2, 1, 3]), batch, tokens, hidden)
