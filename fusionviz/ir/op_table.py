"""The table of op rules. A new op is one entry here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from fusionviz.ir import shapes
from fusionviz.ir.attributes import AttributeReader
from fusionviz.ir.tensor import Shape


class Family(StrEnum):
    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    CONTRACTION = "contraction"
    WINDOW = "window"
    VIEW = "view"
    LOOKUP = "lookup"
    OPAQUE = "opaque"


@dataclass(frozen=True, eq=False)
class Access:
    """How a result's elements draw on the operands. The cost model has one region rule for each."""

    family: Family
    infer: Callable[[Sequence[Shape], AttributeReader], shapes.Inferred]
    contracts: bool = False


POINTWISE = Access(Family.ELEMENTWISE, shapes.elementwise)
PER_CHANNEL = Access(Family.ELEMENTWISE, shapes.per_channel)
NORMALIZE = Access(Family.REDUCTION, shapes.normalize)
REDUCE = Access(Family.REDUCTION, shapes.reduce)
MATMUL = Access(Family.CONTRACTION, shapes.matmul, contracts=True)
CONVOLUTION = Access(Family.WINDOW, shapes.convolution, contracts=True)
POOL = Access(Family.WINDOW, shapes.pool)
TRANSPOSE = Access(Family.VIEW, shapes.transpose)
RESHAPE = Access(Family.VIEW, shapes.reshape)
EXPAND = Access(Family.VIEW, shapes.expand)
SLICE = Access(Family.VIEW, shapes.strided_slice)
CONCAT = Access(Family.VIEW, shapes.concat)
PAD = Access(Family.VIEW, shapes.pad)
GATHER = Access(Family.LOOKUP, shapes.gather)
OPAQUE = Access(Family.OPAQUE, shapes.opaque)


@dataclass(frozen=True)
class OpRule:
    access: Access
    flops: float
    """For each result element and each term combined into it."""
    least_inputs: int = 1
    most_inputs: int | None = 1
    parameters: tuple[str, ...] = ()
    """Optional attributes that change values only."""
    dtype: str | None = None
    """The result's type, where it is not that of the widest operand."""


def _unary(flops: float, *parameters: str, dtype: str | None = None) -> OpRule:
    return OpRule(POINTWISE, flops, parameters=parameters, dtype=dtype)


def _binary(flops: float, *parameters: str, dtype: str | None = None) -> OpRule:
    return OpRule(POINTWISE, flops, 2, 2, parameters, dtype)


OP_RULES: dict[str, OpRule] = {
    **dict.fromkeys(("add", "mul", "max", "min"), OpRule(POINTWISE, 1, 2, None)),
    "pointwise": OpRule(POINTWISE, 1, 1, None),
    **dict.fromkeys(("sub", "div"), _binary(1)),
    **dict.fromkeys(
        ("relu", "neg", "abs", "sign", "floor", "ceil", "round", "reciprocal", "cast"), _unary(1)
    ),
    **dict.fromkeys(("equal", "less", "lessorequal", "greater", "greaterorequal"), _binary(1, dtype="bool")),
    **dict.fromkeys(("and", "or", "xor"), _binary(1, dtype="bool")),
    **dict.fromkeys(("not", "isnan"), _unary(1, dtype="bool")),
    **dict.fromkeys(("sqrt", "rsqrt"), _unary(2)),
    **dict.fromkeys(("exp", "log", "sin", "cos", "tanh", "sigmoid", "erf", "hardswish"), _unary(4)),
    **dict.fromkeys(("silu", "softplus"), _unary(5)),
    "mod": _binary(2, "fmod"),
    "pow": _binary(2),
    "prelu": _binary(2),
    "leakyrelu": _unary(2, "alpha"),
    "hardsigmoid": _unary(4, "alpha", "beta"),
    "elu": _unary(5, "alpha"),
    "gelu": _unary(8, "approximate"),
    "clip": OpRule(POINTWISE, 2, 1, 3, ("min", "max")),
    "where": OpRule(POINTWISE, 1, 3, 3),
    "batchnorm": OpRule(PER_CHANNEL, 2, 1, 5, ("epsilon",)),
    "quantize": OpRule(PER_CHANNEL, 3, 2, 3, dtype="uint8"),
    "dequantize": OpRule(PER_CHANNEL, 2, 2, 3, dtype="float32"),
    "softmax": OpRule(NORMALIZE, 5),
    "logsoftmax": OpRule(NORMALIZE, 5),
    "layernorm": OpRule(NORMALIZE, 5, 1, 3, ("epsilon",)),
    "rmsnorm": OpRule(NORMALIZE, 4, 1, 2, ("epsilon",)),
    "reduce": OpRule(REDUCE, 1, parameters=("yields",)),
    "matmul": OpRule(MATMUL, 2, 2, 4, ("alpha", "beta", "zero_points")),
    "conv2d": OpRule(CONVOLUTION, 2, 2, 4, ("zero_points",)),
    "maxpool": OpRule(POOL, 1),
    "avgpool": OpRule(POOL, 1, parameters=("count_include_pad",)),
    "transpose": OpRule(TRANSPOSE, 0),
    "reshape": OpRule(RESHAPE, 0),
    "expand": OpRule(EXPAND, 0),
    "slice": OpRule(SLICE, 0),
    "concat": OpRule(CONCAT, 0, 1, None),
    "pad": OpRule(PAD, 0, parameters=("value",)),
    "gather": OpRule(GATHER, 0, 2, 2),
    "opaque": OpRule(OPAQUE, 1, 0, None),
}

_KIND_ALIASES = {
    "gemm": "matmul",
    "linear": "matmul",
    "conv": "conv2d",
    "conv1d": "conv2d",
    "conv3d": "conv2d",
    "averagepool": "avgpool",
    "avgpool2d": "avgpool",
    "maxpool2d": "maxpool",
    "batchnormalization": "batchnorm",
    "layernormalization": "layernorm",
    "rmsnormalization": "rmsnorm",
    "swish": "silu",
}


def canonical_kind(spelling: str) -> str | None:
    """The table's name for an op kind in any letter case or usual alias; None if it has none."""
    plain = spelling.lower().replace("_", "")
    kind = _KIND_ALIASES.get(plain, plain)
    return kind if kind in OP_RULES else None
