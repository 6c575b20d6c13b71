"""Elementwise operators. Most come straight from the op table, by the ATen name of each op."""

from collections.abc import Callable
from math import inf, log

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import Translation, translates
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops import OPS
from fusionviz.ops.elementwise import POINTWISE

Value = str | float
"""A tensor's name, or a number."""

_SYNONYMS = {"and": "__and__", "or": "__or__", "xor": "__xor__", "not": "__invert__"}


def _direct(kind: str) -> Translation:
    def translate(emit: AtenEmitter, *operands: Value) -> str:
        if len(operands) > (OPS[kind].inputs[1] or 2):
            raise GraphError("it has an argument that is not modelled")
        return emit.typed(kind, *operands)

    return translate


def _bitwise(kind: str) -> Translation:
    def translate(emit: AtenEmitter, *operands: Value) -> str:
        return emit.typed(kind, *operands) if emit.result.dtype == "bool" else _unknown(emit, *operands)

    return translate


for _kind, _definition in OPS.items():
    if _definition.aten and _definition.access is POINTWISE and _kind != "cast":
        translates(_definition.aten)(_direct(_kind))
for _kind in ("and", "or", "xor", "not"):
    translates(f"bitwise_{_kind} {_SYNONYMS[_kind]}")(_bitwise(_kind))


def _step(emit: AtenEmitter, kind: str, *operands: Value) -> str:
    """An op on the way to the node's result."""
    return emit(kind, *map(emit.operand, operands), name=kind)


def _scaled(emit: AtenEmitter, x: Value, factor: float) -> Value:
    return x if factor == 1 else _step(emit, "mul", x, factor)


@translates("add")
def _add(emit: AtenEmitter, x: Value, other: Value, alpha: float = 1) -> str:
    return emit.typed("or" if emit.result.dtype == "bool" else "add", x, _scaled(emit, other, alpha))


@translates("sub")
def _sub(emit: AtenEmitter, x: Value, other: Value, alpha: float = 1) -> str:
    return emit.typed("sub", x, _scaled(emit, other, alpha))


@translates("rsub")
def _rsub(emit: AtenEmitter, x: Value, other: Value, alpha: float = 1) -> str:
    return _sub(emit, other, x, alpha)


@translates("div true_divide")
def _div(emit: AtenEmitter, x: Value, other: Value, rounding_mode: str | None = None) -> str:
    if rounding_mode is None:
        return emit.typed("div", x, other)
    quotient = emit("div", emit.operand(x), emit.operand(other), dtype="float32")
    return (
        emit.typed("floor", quotient) if rounding_mode == "floor" else emit("cast", quotient, dtype="int64")
    )


@translates("floor_divide")
def _floor_divide(emit: AtenEmitter, x: Value, other: Value) -> str:
    return _div(emit, x, other, "floor")


@translates("clamp clip")
def _clamp(emit: AtenEmitter, x: str, min: Value | None = None, max: Value | None = None) -> str:
    if isinstance(min, str) or isinstance(max, str):
        return emit.typed("clip", x, -inf if min is None else min, inf if max is None else max)
    bounds = {name: value for name, value in (("min", min), ("max", max)) if value is not None}
    return emit.typed("clip", x, **bounds)


@translates("softplus")
def _softplus(emit: AtenEmitter, x: str, beta: float = 1, threshold: float = 20) -> str:
    """Above the threshold PyTorch returns its input, from which the formula differs only by rounding."""
    return emit.operand(_scaled(emit, emit.typed("softplus", _scaled(emit, x, beta)), 1 / beta))


@translates("tril")
def _lower_triangle(emit: AtenEmitter, x: str, diagonal: int = 0) -> str:
    return _within(emit, x, Band(None, diagonal, 1, 0))


@translates("triu")
def _upper_triangle(emit: AtenEmitter, x: str, diagonal: int = 0) -> str:
    return _within(emit, x, Band(diagonal, None, 1, 0))


def _within(emit: AtenEmitter, x: str, band: Band) -> str:
    shape = emit.shape(x)[-2:]
    inside = emit.constant(Tensor("triangle", shape, "bool", band=band))
    emit.known[inside] = band.values(shape)
    return emit.typed("where", inside, x, 0)


@translates("dropout feature_dropout")
def _dropout(emit: AtenEmitter, x: str, p: float, train: bool) -> str:
    return _native_dropout(emit, x, p, train)[0] if train and p else x


@translates("native_dropout")
def _native_dropout(emit: AtenEmitter, x: str, p: float, train: bool | None) -> list[str]:
    if train is False:
        return [x]
    kept = emit("pointwise", x, name="dropout_mask", dtype="bool")
    return [emit.typed("mul", x, kept, 1 / (1 - p) if p < 1 else 0), kept]


@translates("bernoulli rand_like randn_like tan asin acos atan atan2 sinh cosh erfinv nan_to_num")
def _unknown(emit: AtenEmitter, *operands: Value) -> str:
    """It can be priced and fused, but not run."""
    return emit.typed("pointwise", *[each for each in operands if isinstance(each, str)])


_FORMULAS: dict[str, Callable[..., str]] = {
    "ne": lambda emit, x, y: emit.typed("not", _step(emit, "equal", x, y)),
    "square": lambda emit, x: emit.typed("mul", x, x),
    "fmod": lambda emit, x, y: emit.typed("mod", x, y, fmod=True),
    "clamp_min": lambda emit, x, low: emit.typed("max", x, low),
    "clamp_max": lambda emit, x, high: emit.typed("min", x, high),
    "hardtanh": lambda emit, x, low=-1, high=1: _clamp(emit, x, low, high),
    "relu6": lambda emit, x: _clamp(emit, x, 0, 6),
    "gelu": lambda emit, x, approximate="none": emit.typed("gelu", x, approximate=approximate),
    "leaky_relu": lambda emit, x, slope=0.01: emit.typed("leakyrelu", x, alpha=slope),
    "elu": lambda emit, x, alpha=1.0: emit.typed("elu", x, alpha=alpha),
    "hardsigmoid": lambda emit, x: emit.typed("hardsigmoid", x, alpha=1 / 6),
    "mish": lambda emit, x: emit.typed("mul", x, _step(emit, "tanh", _step(emit, "softplus", x))),
    "masked_fill": lambda emit, x, mask, value: emit.typed("where", mask, value, x),
    "isinf": lambda emit, x: emit.typed("equal", _step(emit, "abs", x), inf),
    "isneginf": lambda emit, x: emit.typed("equal", x, -inf),
    "log1p": lambda emit, x: emit.typed("log", _step(emit, "add", x, 1)),
    "expm1": lambda emit, x: emit.typed("sub", _step(emit, "exp", x), 1),
    "log2": lambda emit, x: emit.typed("div", _step(emit, "log", x), log(2)),
    "exp2": lambda emit, x: emit.typed("pow", 2, x),
    "fma": lambda emit, x, y, z: emit.typed("add", _step(emit, "mul", x, y), z),
    "addcmul": lambda emit, x, y, z, value=1: _add(emit, x, _step(emit, "mul", y, z), value),
    "lerp": lambda emit, x, y, share: _add(emit, x, _step(emit, "mul", _step(emit, "sub", y, x), share)),
    "threshold_backward": lambda emit, g, x, least: emit.typed(
        "where", _step(emit, "greater", x, least), g, 0
    ),
}
for _name, _formula in _FORMULAS.items():
    translates(_name)(_formula)
