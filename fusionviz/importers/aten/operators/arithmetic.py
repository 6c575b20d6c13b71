"""Elementwise operators. Most come straight from the op table, by the ATen name of each op."""

from math import inf, log, pi
from typing import Any

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import OPERATORS, Translation, translates
from fusionviz.ir.dtypes import is_float, register_type
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops import OPS
from fusionviz.ops.composite import split
from fusionviz.ops.elementwise import POINTWISE

Value = str | float
"""A tensor's name, or a number."""

_COMPARISONS = ("equal", "less", "lessorequal", "greater", "greaterorequal")
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def step(emit: AtenEmitter, kind: str, *operands: Value, **attrs: Any) -> str:
    """An op on the way to the node's result. If that is a float, the op has its type, or gives flags."""
    if kind in _COMPARISONS:
        return _compared(emit, kind, *operands, name=kind)
    is_typed = is_float(emit.result.dtype) and not OPS[kind].dtype
    attrs = {"name": kind, "dtype": emit.result.dtype if is_typed else None} | attrs
    return emit(kind, *map(emit.operand, operands), **attrs)


def fine_step(emit: AtenEmitter, kind: str, *operands: Value, **attrs: Any) -> str:
    """A step that a float of 16 bits would spoil. It is kept in float32, as inside PyTorch's kernel."""
    return step(emit, kind, *operands, dtype=register_type(emit.result.dtype), **attrs)


def _compared(emit: AtenEmitter, kind: str, *operands: Value, name: str | None = None) -> str:
    """A number is rounded to the type of the floats that it is compared with."""
    types = [emit.tensor(each).dtype for each in operands if isinstance(each, str)]
    dtype = types[0] if is_float(types[0]) else None
    own = [dtype or ("float32" if isinstance(each, float) else "int64") for each in operands]
    return emit(kind, *map(emit.operand, operands, own), name=name)


def _direct(kind: str) -> Translation:
    def translate(emit: AtenEmitter, *operands: Value) -> str:
        if len(operands) > (OPS[kind].inputs[1] or 2):
            raise GraphError("it has an argument that is not modelled")
        if kind in _COMPARISONS:
            return _compared(emit, kind, *operands)
        is_logical = kind.startswith("bitwise") and emit.result.dtype == "bool"
        return emit.typed(kind.removeprefix("bitwise") if is_logical else kind, *operands)

    return translate


for _kind, _definition in OPS.items():
    if _definition.aten and _definition.access is POINTWISE and _kind != "cast":
        translates(_definition.aten)(_direct(_kind))


def _scaled(emit: AtenEmitter, x: Value, factor: float) -> Value:
    return x if factor == 1 else step(emit, "mul", x, factor, dtype=emit.result.dtype)


@translates("add")
def _add(emit: AtenEmitter, x: Value, other: Value, alpha: float = 1) -> str:
    return emit.typed("or" if emit.result.dtype == "bool" else "add", x, _scaled(emit, other, alpha))


@translates("sub")
def _sub(emit: AtenEmitter, x: Value, other: Value, alpha: float = 1) -> str:
    return emit.typed("sub", x, _scaled(emit, other, alpha))


@translates("div")
def _div(emit: AtenEmitter, x: Value, other: Value, rounding_mode: str | None = None) -> str:
    if rounding_mode == "trunc" and is_float(emit.result.dtype):
        return emit.typed("trunc", step(emit, "div", x, other))
    return emit.typed("floordiv" if rounding_mode == "floor" else "div", x, other)


@translates("pow float_power")
def _pow(emit: AtenEmitter, x: Value, exponent: Value) -> str:
    """PyTorch takes a root for these two exponents, which differs from a power at −∞."""
    root = {0.5: "sqrt", -0.5: "rsqrt"}.get(exponent) if isinstance(exponent, float) else None
    return emit.typed(root, x) if root else emit.typed("pow", x, exponent)


@translates("round")
def _round(emit: AtenEmitter, x: str, decimals: int = 0) -> str:
    if not decimals:
        return emit.typed("round", x)
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    rounded = fine_step(emit, "round", fine_step(emit, there, x, 10.0 ** abs(decimals)))
    return emit.typed(back, rounded, 10.0 ** abs(decimals))


@translates("clamp")
def _clamp(emit: AtenEmitter, x: str, min: Value | None = None, max: Value | None = None) -> str:
    given = {name: value for name, value in (("min", min), ("max", max)) if value is not None}
    if all(not isinstance(each, str) and abs(each) < inf for each in given.values()):
        return emit.typed("clip", x, **given)
    return emit.typed("clip", x, *given.values(), min="none" if min is None else None)


@translates("nan_to_num")
def _nan_to_num(
    emit: AtenEmitter,
    x: str,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> str:
    given = {"nan": nan, "posinf": posinf, "neginf": neginf}
    return emit.typed("nantonum", x, **{name: each and str(each) for name, each in given.items()})


@translates("softplus")
def _softplus(emit: AtenEmitter, x: str, beta: float = 1, threshold: float = 20) -> str:
    """Above the threshold PyTorch returns its input. From 20 on, that makes no difference to a float32."""
    scaled = _scaled(emit, x, beta)
    smooth = emit.operand(_scaled(emit, emit.typed("softplus", scaled), 1 / beta))
    if threshold >= (40 if emit.result.dtype == "float64" else 20):
        return smooth
    return emit.typed("where", step(emit, "greater", scaled, threshold), x, smooth, name="where")


@translates("elu")
def _elu(emit: AtenEmitter, x: str, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> str:
    if input_scale == 1:
        return emit.operand(_scaled(emit, emit.typed("elu", x, alpha=alpha), scale))
    below = step(emit, "mul", step(emit, "expm1", step(emit, "mul", x, input_scale)), alpha * scale)
    return emit.typed("where", step(emit, "greater", x, 0), _scaled(emit, x, scale), below)


@translates("prelu", is_composite=True)
def _prelu(emit: AtenEmitter, x: str, slopes: str) -> str:
    """It has one slope, or one for each channel."""
    count, rank = emit.tensor(slopes).elements, len(emit.shape(x))
    if count > 1 or len(emit.shape(slopes)) > rank:
        slopes = emit.reshape(slopes, (count, *[1] * (rank - 2)) if rank else ())
    return emit.typed("prelu", x, slopes)


@translates("glu", is_composite=True)
def _glu(emit: AtenEmitter, x: str, dim: int = -1) -> str:
    value, gate = split(emit, x, dim, [emit.shape(x)[dim] // 2] * 2, ["value", "gate"])
    return emit.typed("mul", value, step(emit, "sigmoid", gate))


@translates("logit", is_composite=True)
def _logit(emit: AtenEmitter, x: str, eps: float | None = None) -> str:
    x = x if eps is None or eps < 0 else fine_step(emit, "max", fine_step(emit, "min", x, 1 - eps), eps)
    return emit.typed("log", fine_step(emit, "div", x, fine_step(emit, "sub", 1, x)))


@translates("isclose", is_composite=True)
def _is_close(
    emit: AtenEmitter, x: str, y: str, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> str:
    dtype = emit.tensor(x).dtype if is_float(emit.tensor(x).dtype) else "float32"
    gap = step(emit, "abs", step(emit, "sub", x, y, dtype=dtype))
    allowed = step(
        emit, "add", step(emit, "abs", step(emit, "mul", y, float(rtol), dtype=dtype)), float(atol)
    )
    is_near = step(emit, "and", step(emit, "less", gap, inf), step(emit, "lessorequal", gap, allowed))
    is_same = step(emit, "equal", x, y)
    if equal_nan:
        is_same = step(emit, "or", is_same, step(emit, "and", step(emit, "isnan", x), step(emit, "isnan", y)))
    return emit.typed("or", is_same, is_near)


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


@translates("bernoulli rand_like randn_like erfinv")
def _unknown(emit: AtenEmitter, *operands: Value) -> str:
    """It can be priced and fused, but not run."""
    return emit.typed("pointwise", *[each for each in operands if isinstance(each, str)])


def _ignoring_nan(kind: str) -> Translation:
    def translate(emit: AtenEmitter, x: str, y: str) -> str:
        x, y = (step(emit, "where", step(emit, "isnan", a), b, a) for a, b in ((x, y), (y, x)))
        return emit.typed(kind, x, y)

    return translate


def _times_logarithm(kind: str) -> Translation:
    def translate(emit: AtenEmitter, x: Value, y: Value) -> str:
        """It is 0 wherever x is, unless y is NaN."""
        x, y = emit.operand(x), emit.operand(y)
        is_zero = step(emit, "and", step(emit, "equal", x, 0), step(emit, "not", step(emit, "isnan", y)))
        return emit.typed("where", is_zero, 0, step(emit, "mul", x, fine_step(emit, kind, y)))

    return translate


def _sinc(emit: AtenEmitter, x: str) -> str:
    angle = fine_step(emit, "mul", x, pi)
    return emit.typed(
        "where", step(emit, "equal", x, 0), 1, step(emit, "div", fine_step(emit, "sin", angle), angle)
    )


def _lerp(emit: AtenEmitter, x: str, y: str, share: Value) -> str:
    return _add(emit, x, fine_step(emit, "mul", fine_step(emit, "sub", y, x), share))


def _log_add_exp2(emit: AtenEmitter, x: str, y: str) -> str:
    natural = fine_step(emit, "logaddexp", *(fine_step(emit, "mul", each, log(2)) for each in (x, y)))
    return emit.typed("div", natural, log(2))


_FORMULAS: dict[str, Translation] = {
    "rsub": lambda emit, x, other, alpha=1: _sub(emit, other, x, alpha),
    "ne": lambda emit, x, y: emit.typed("not", step(emit, "equal", x, y)),
    "sign": lambda emit, x: emit.typed("sign", x, nan=0),
    "square": lambda emit, x: emit.typed("mul", x, x),
    "fmod": lambda emit, x, y: emit.typed("mod", x, y, fmod=True),
    "clamp_min": lambda emit, x, low: emit.typed("max", x, low),
    "clamp_max": lambda emit, x, high: emit.typed("min", x, high),
    "hardtanh": lambda emit, x, low=-1, high=1: _clamp(emit, x, low, high),
    "relu6": lambda emit, x: _clamp(emit, x, 0, 6),
    "gelu": lambda emit, x, approximate="none": emit.typed("gelu", x, approximate=approximate),
    "leaky_relu": lambda emit, x, slope=0.01: emit.typed("leakyrelu", x, alpha=slope),
    "hardsigmoid": lambda emit, x: emit.typed("hardsigmoid", x, alpha=1 / 6),
    "mish": lambda emit, x: emit.typed("mul", x, step(emit, "tanh", step(emit, "softplus", x))),
    "masked_fill": lambda emit, x, mask, value: emit.typed("where", mask, value, x),
    "isinf": lambda emit, x: _compared(emit, "equal", step(emit, "abs", x), inf),
    "isneginf": lambda emit, x: _compared(emit, "equal", x, -inf),
    "isposinf": lambda emit, x: _compared(emit, "equal", x, inf),
    "exp2": lambda emit, x: emit.typed("pow", 2, x),
    "deg2rad": lambda emit, x: emit.typed("mul", x, pi / 180),
    "rad2deg": lambda emit, x: emit.typed("mul", x, 180 / pi),
    "fma": lambda emit, x, y, z: emit.typed("add", step(emit, "mul", x, y), z),
    "addcmul": lambda emit, x, y, z, value=1: _add(emit, x, step(emit, "mul", y, z), value),
    "lerp": _lerp,
    "threshold_backward": lambda emit, g, x, least: emit.typed(
        "where", step(emit, "greater", x, least), g, 0
    ),
}
_COMPOSITES: dict[str, Translation] = {
    "isfinite": lambda emit, x: _compared(emit, "less", step(emit, "abs", x), inf),
    "signbit": lambda emit, x: _compared(emit, "less", step(emit, "copysign", 1.0, x, dtype="float32"), 0),
    "frac": lambda emit, x: emit.typed("sub", x, step(emit, "trunc", x)),
    "addcdiv": lambda emit, x, y, z, value=1: _add(emit, x, fine_step(emit, "div", y, z), value),
    "ldexp": lambda emit, x, exponent: emit.typed("mul", x, fine_step(emit, "pow", 2, exponent)),
    "selu": lambda emit, x: _elu(emit, x, _SELU_ALPHA, _SELU_SCALE),
    "celu": lambda emit, x, alpha=1: _elu(emit, x, alpha, 1, 1 / alpha),
    "log_sigmoid": lambda emit, x: emit.typed("neg", step(emit, "softplus", step(emit, "neg", x))),
    "threshold": lambda emit, x, least, value: emit.typed(
        "where", step(emit, "lessorequal", x, least), value, x
    ),
    "softshrink": lambda emit, x, size=0.5: emit.typed("sub", x, fine_step(emit, "clip", x, -size, size)),
    "hardshrink": lambda emit, x, size=0.5: emit.typed(
        "where", step(emit, "lessorequal", step(emit, "abs", x), size), 0, x
    ),
    "heaviside": lambda emit, x, at_zero: emit.typed(
        "where", step(emit, "equal", x, 0), at_zero, step(emit, "greater", x, 0)
    ),
    "fmax": _ignoring_nan("max"),
    "fmin": _ignoring_nan("min"),
    "xlogy": _times_logarithm("log"),
    "special_xlog1py": _times_logarithm("log1p"),
    "sinc": _sinc,
    "logaddexp2": _log_add_exp2,
}
for _name, _formula in (_FORMULAS | _COMPOSITES).items():
    translates(_name, is_composite=_name in _COMPOSITES)(_formula)

_SYNONYMS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{f"__{at}{name}__": f"bitwise_{name}" for name in ("and", "or", "xor") for at in ("", "i")},
    **{f"__{at}{side[0]}shift__": f"bitwise_{side}_shift" for side in ("left", "right") for at in ("", "i")},
    "__invert__": "bitwise_not",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "fix": "trunc",
    "sgn": "sign",
    "clip": "clamp",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "special_expit": "sigmoid",
}
for _name, _meaning in _SYNONYMS.items():
    translates(_name)(OPERATORS[_meaning])
