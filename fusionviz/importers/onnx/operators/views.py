"""The ops that only move elements."""

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ops import composite


@translates("Reshape Flatten Squeeze Unsqueeze Identity")
def _reshape(
    emit: OnnxEmitter,
    x: str,
    sizes: str | None = None,
    *,
    allowzero: int = 0,
    axes: list[int] | None = None,
    axis: int = 1,
    shape: list[int] | None = None,
) -> str:
    """ONNX's inference has already turned the operand and the attributes into the result's shape."""
    return emit("reshape", x, shape=emit.result.shape)


@translates("Dropout")
def _dropout(
    emit: OnnxEmitter, x: str, *mode: str, is_test: int = 0, ratio: float = 0.5, seed: int = 0
) -> str:
    if emit.values.is_random(emit.node):
        raise UnsupportedError("training mode")
    return _reshape(emit, x)


@translates("Expand")
def _expand(emit: OnnxEmitter, x: str, shape: str) -> str:
    return emit("expand", x, shape=emit.result.shape)


@translates("Transpose")
def _transpose(emit: OnnxEmitter, x: str, *, perm: list[int] | None = None) -> str:
    return emit("transpose", x, perm=list(range(len(emit.shape(x))))[::-1] if perm is None else perm)


@translates("Concat")
def _concat(emit: OnnxEmitter, *parts: str, axis: int | None = None) -> str:
    return emit("concat", *parts, axis=axis)


@translates("Slice")
def _slice(
    emit: OnnxEmitter,
    x: str,
    *bounds: str | None,
    starts: list[int] | None = None,
    ends: list[int] | None = None,
    axes: list[int] | None = None,
) -> str:
    attrs = {"starts": starts, "ends": ends, "axes": axes, "steps": None}
    attrs |= {name: emit.numbers(bound, name) for name, bound in zip(attrs, bounds, strict=False)}
    return emit("slice", x, name=None, **attrs)


@translates("Split")
def _split(
    emit: OnnxEmitter,
    x: str,
    sizes: str | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    split: list[int] | None = None,
) -> list[str]:
    count = len(emit.node.output)
    lengths = emit.numbers(sizes, "split", split) or [-(-emit.shape(x)[axis] // count)] * count
    return composite.split(emit, x, axis, lengths, ["part"] * count)


@translates("Pad")
def _pad(
    emit: OnnxEmitter,
    x: str,
    amounts: str | None = None,
    fill: str | None = None,
    *,
    pads: list[int] | None = None,
    value: float = 0,
) -> str:
    filling = emit.numbers(fill, "constant_value") or [value]
    return emit("pad", x, pads=emit.numbers(amounts, "pads", pads), value=str(filling[0]))
