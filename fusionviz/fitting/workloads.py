"""The computations that a table of timings can name, each as a function of its sizes.

In an unfused workload, each op stands for one kernel of PyTorch's eager code.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from math import pi, sqrt
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, create_model

from fusionviz.formats.schema import Record, check
from fusionviz.ir.definition import OPS, canonical_kind
from fusionviz.ir.errors import FormatError, located, unknown
from fusionviz.ir.graph import Graph, build_graph
from fusionviz.ir.op import OpSpec, infer_op
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops.attention import Masking, grouped_attention
from fusionviz.ops.composite import reshaped, scalar

Size = PositiveInt
Extents = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class WorkloadBuilder:
    """An `Emitter` that collects one workload's graph."""

    def __init__(self, dtype: str, is_fused: bool) -> None:
        self.dtype, self.is_fused = dtype, is_fused
        self._inputs: list[Tensor] = []
        self._weights: list[Tensor] = []
        self._specs: list[OpSpec] = []
        self._tensors: dict[str, Tensor] = {}

    def __call__(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        self._specs.append(spec := OpSpec(self._fresh(name or kind), kind, inputs, attrs))
        return self._add(infer_op(spec, list(map(self.tensor, inputs))).result)

    def tensor(self, name: str) -> Tensor:
        return self._tensors[name]

    def input(self, *shape: int) -> str:
        self._inputs.append(Tensor(self._fresh("input"), shape, self.dtype))
        return self._add(self._inputs[-1])

    def constant(self, tensor: Tensor) -> str:
        self._weights.append(replace(tensor, name=self._fresh(tensor.name)))
        return self._add(self._weights[-1])

    def with_number(self, kind: str, x: str, number: float) -> str:
        return self(kind, x, scalar(self, "number", number, self.tensor(x).dtype))

    def graph(self, name: str, outputs: list[str]) -> Graph:
        return build_graph(name, self._inputs, self._weights, self._specs, outputs)

    def _fresh(self, name: str) -> str:
        return f"{name}_{len(self._tensors)}"

    def _add(self, tensor: Tensor) -> str:
        self._tensors[tensor.name] = tensor
        return tensor.name


_Workload = Callable[..., list[str]]
WORKLOADS: dict[str, _Workload] = {}
"""Each takes a builder and its parameters, and returns its outputs."""


def workload_graph(name: str, parameters: Mapping[str, Any], dtype: str, is_fused: bool) -> Graph:
    if name not in WORKLOADS:
        raise FormatError(unknown("workload", name, WORKLOADS))
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is each.empty else each.default)
        for each in list(signature(WORKLOADS[name]).parameters.values())[1:]
    }
    with located("params"):
        checked = check(create_model(name, __base__=Record, **fields), parameters)
    emit = WorkloadBuilder(dtype, is_fused)
    return emit.graph(name, WORKLOADS[name](emit, **checked.model_dump()))


def _workload(function: _Workload) -> _Workload:
    WORKLOADS[function.__name__] = function
    return function


@_workload
def matmul(
    emit: WorkloadBuilder, m: Size, n: Size, k: Size, batch: Size = 1, bias: bool = False
) -> list[str]:
    lead = [batch] if batch > 1 else []
    operands = [emit.input(*lead, m, k), emit.input(*lead, k, n)]
    return [emit("matmul", *operands, *([emit.input(n)] if bias else []))]


@_workload
def attention(
    emit: WorkloadBuilder,
    batch: Size,
    heads: Size,
    kv_heads: Size,
    queries: Size,
    keys: Size,
    head_size: Size,
    causal: bool,
) -> list[str]:
    if heads % kv_heads:
        raise FormatError(f"{heads} heads cannot share {kv_heads} key heads evenly")
    query = emit.input(batch, heads, queries, head_size)
    key, value = (emit.input(batch, kv_heads, keys, head_size) for _ in range(2))
    masking = Masking(band=Band(upper=keys - queries) if causal and queries > 1 else None)
    context = grouped_attention(emit, query, key, value, masking).context
    return [reshaped(emit, context, emit.tensor(query).shape, "heads")]


@_workload
def gated_mlp(
    emit: WorkloadBuilder, rows: Size, hidden: Size, ffn: Size, activation: Literal["gelu_tanh", "silu"]
) -> list[str]:
    x = emit.input(rows, hidden)
    gate = emit("silu" if activation == "silu" else "gelu", emit("matmul", x, emit.input(hidden, ffn)))
    up = emit("matmul", x, emit.input(hidden, ffn))
    return [emit("matmul", emit("mul", gate, up), emit.input(ffn, hidden))]


@_workload
def softmax(emit: WorkloadBuilder, shape: Extents, log: bool = False) -> list[str]:
    return [emit("logsoftmax" if log else "softmax", emit.input(*shape))]


@_workload
def layer_norm(emit: WorkloadBuilder, shape: Extents, affine: bool = True) -> list[str]:
    x = emit.input(*shape)
    return [emit("layernorm", x, *([emit.input(shape[-1]), emit.input(shape[-1])] if affine else []))]


@_workload
def rms_norm(emit: WorkloadBuilder, shape: Extents, residual: bool = False) -> list[str]:
    x = emit.input(*shape)
    x = emit("add", x, emit.input(*shape)) if residual else x
    y = emit("rmsnorm", x, emit.input(shape[-1])) if emit.is_fused else _eager_rms_norm(emit, x)
    return [y, x] if residual else [y]


def _eager_rms_norm(emit: WorkloadBuilder, x: str) -> str:
    """Llama's norm, which computes in float32 and has a float32 weight."""
    is_narrow = emit.dtype != "float32"
    x = emit("cast", x, dtype="float32") if is_narrow else x
    mean = emit("reduce", emit.with_number("pow", x, 2), mode="mean")
    y = emit("mul", x, emit("rsqrt", emit.with_number("add", mean, 1e-6)))
    y = emit("cast", y, dtype=emit.dtype) if is_narrow else y
    return emit("mul", y, emit.constant(Tensor("scale", emit.tensor(x).shape[-1:], "float32")))


@_workload
def channel_rms_norm(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    x = emit.input(*shape)
    mean = emit("reduce", emit.with_number("pow", x, 2), axes=[1], mode="mean")
    return [emit("div", x, emit("sqrt", emit.with_number("add", mean, 1e-5)))]


@_workload
def l1_norm(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    x = emit.input(*shape)
    return [emit("div", x, emit("reduce", emit("abs", x), axes=[1], mode="mean"))]


@_workload
def reduce(emit: WorkloadBuilder, shape: Extents, op: str, axis: int) -> list[str]:
    """`op` is a mode such as "sum", or ONNX's name for it, such as "ReduceSum"."""
    return [emit("reduce", emit.input(*shape), axes=[axis], mode=op.lower().removeprefix("reduce"))]


@_workload
def squared_error(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    squares = emit.with_number("pow", emit("sub", emit.input(*shape), emit.input(*shape)), 2)
    return [emit("reduce", squares, axes=list(range(len(shape))), mode="mean")]


@_workload
def total_variation(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    halves = emit.with_number("div", emit("abs", emit("sub", emit.input(*shape), emit.input(*shape))), 2)
    return [emit.with_number("div", emit("reduce", halves, axes=list(range(len(shape)))), shape[0])]


@_workload
def unary(emit: WorkloadBuilder, shape: Extents, op: str, approximate: str | None = None) -> list[str]:
    if canonical_kind(op) is None:
        raise FormatError(unknown("op", op, OPS))
    attrs: dict[str, Any] = {"approximate": approximate} if approximate else {}
    return [emit(op, emit.input(*shape), **attrs)]


@_workload
def add(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    return [emit("add", emit.input(*shape), emit.input(*shape))]


@_workload
def relu_squared(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    return [emit.with_number("pow", emit("relu", emit.input(*shape)), 2)]


@_workload
def swish(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    x = emit.input(*shape)
    return [emit("mul", x, emit("sigmoid", x))]


@_workload
def softsign(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    x = emit.input(*shape)
    return [emit("div", x, emit.with_number("add", emit("abs", x), 1))]


@_workload
def spelled_gelu(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    x = emit.input(*shape)
    half = emit.with_number("mul", x, 0.5)
    inner = emit("add", x, emit.with_number("mul", emit.with_number("pow", x, 3), 0.044715))
    tanh = emit("tanh", emit.with_number("mul", inner, sqrt(2 / pi)))
    return [emit("mul", half, emit.with_number("add", tanh, 1))]


@_workload
def silu_mul(emit: WorkloadBuilder, shape: Extents) -> list[str]:
    return [emit("mul", emit("silu", emit.input(*shape)), emit.input(*shape))]


@_workload
def rope(emit: WorkloadBuilder, tokens: Size, heads: Size, kv_heads: Size, head_size: Size) -> list[str]:
    """Slicing launches nothing in PyTorch, so unfused, the halves of a query or key are inputs."""
    cos, sin = (emit.input(tokens, 1, head_size) for _ in range(2))
    half, outputs = head_size // 2, []
    for count in (heads, kv_heads):
        x = emit.input(tokens, count, head_size)
        low, high = (
            emit("slice", x, axes=[2], starts=[at], ends=[at + half])
            if emit.is_fused
            else emit.input(tokens, count, half)
            for at in (0, half)
        )
        straight = emit("mul", x, cos)
        outputs.append(emit("add", straight, emit("mul", emit("concat", emit("neg", high), low), sin)))
    return outputs
