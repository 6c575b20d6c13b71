"""The elementwise ops whose operands or attributes differ from those of their definitions."""

from typing import Any, TypedDict, Unpack

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.nodes import float_format
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ops import composite
from fusionviz.ops.broadcast import broadcasts_to
from fusionviz.ops.number_formats import FLOAT_FORMATS


class _Conversion(TypedDict, total=False):
    """The result's type, which ONNX infers from `to` or `output_dtype`, and how values are rounded to it."""

    to: int
    output_dtype: int
    saturate: int
    round_mode: str


def _rounding(emit: OnnxEmitter, conversion: _Conversion) -> dict[str, Any]:
    """The attributes of a conversion to a float of 8 bits or fewer."""
    if not (form := float_format(emit.values[emit.result.name].element_type)):
        return {}
    if form not in FLOAT_FORMATS:
        raise UnsupportedError(f"the float format {form}")
    return {"format": form, "saturate": conversion.get("saturate")}


@translates("Cast CastLike")
def _cast(emit: OnnxEmitter, x: str, like: str | None = None, **conversion: Unpack[_Conversion]) -> str:
    return emit("cast", x, **_rounding(emit, conversion))


@translates("Clip")
def _clip(
    emit: OnnxEmitter,
    x: str,
    low: str | None = None,
    high: str | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> str:
    """A `min` of "none" tells the op that its only bound is the upper one."""
    return emit("clip", x, low, high, min="none" if high and not low else min, max=max)


@translates("PRelu")
def _prelu(emit: OnnxEmitter, x: str, slope: str) -> str:
    if emit.opset < 7 and emit.shape(x)[2:] and emit.shape(slope) > (1,):
        raise UnsupportedError("a slope for each channel before opset 7")
    return emit("prelu", x, slope)


@translates("BatchNormalization")
def _batch_norm(
    emit: OnnxEmitter,
    *operands: str,
    epsilon: float | None = None,
    is_test: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
) -> str:
    if any(emit.node.output[1:]):
        raise UnsupportedError("training mode")
    return emit("batchnorm", *operands, epsilon=epsilon)


@translates("QuantizeLinear DequantizeLinear")
def _quantize(
    emit: OnnxEmitter,
    x: str,
    scale: str,
    zero: str | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    **conversion: Unpack[_Conversion],
) -> str:
    shapes = [emit.shape(each) for each in (scale, zero) if each]
    if block_size and not all(broadcasts_to(shape, emit.shape(x)) for shape in shapes):
        raise UnsupportedError("its attribute 'block_size'")
    kind = emit.node.op_type.removesuffix("Linear")
    return emit(kind, x, scale, zero, axis=axis if any(shapes) else None, **_rounding(emit, conversion))


@translates("DynamicQuantizeLinear")
def _dynamic_quantize(emit: OnnxEmitter, x: str) -> list[str]:
    return composite.dynamic_quantize(emit, x, len(emit.shape(x)), ["quantized", "scale", "zero_point"])
