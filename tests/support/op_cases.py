"""One-op graphs that cover every kind of op, and each attribute that changes its arithmetic."""

import pytest

from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Tensor
from fusionviz.ops import OPS
from fusionviz.ops.reduction import REDUCE_MODES

M, IMAGE = (5, 7), (2, 4, 7, 6)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}
_VARIANTS = [
    ("add", [M, (7,), (5, 1)], {}),
    ("div", [(M, "int32"), (M, "int8")], {}),
    ("mod", [M, M], {"fmod": 1}),
    ("cast", [(M, "int8")], {"dtype": "bool"}),
    ("cast", [M], {"dtype": "int32"}),
    *[("cast", [(M, "int8")], {"dtype": dtype}) for dtype in ("uint2", "uint8", "uint16", "uint32")],
    ("cast", [(M, "uint8")], {"dtype": "int2"}),
    *[("cast", [M], {"dtype": dtype}) for dtype in ("float8", "float6", "float4")],
    ("cast", [M], {"dtype": "float8", "format": "e5m2", "saturate": False}),
    *[("sub", [(M, dtype), (M, dtype)], {}) for dtype in ("uint8", "uint16", "uint32")],
    ("mul", [(M, "int2"), (M, "int2")], {}),
    ("pow", [(M, "int8"), M], {"dtype": "int8"}),
    ("floordiv", [(M, "int8"), (M, "int8")], {}),
    ("pow", [(M, "int8"), (M, "int8")], {}),
    *[("cast", [M], {"dtype": dtype}) for dtype in ("float16", "bfloat16")],
    ("reduce", [IMAGE], {"mode": "var", "axes": [2], "correction": 1}),
    ("silu", [M], {"alpha": 1.702}),
    ("quantize", [M, ()], {"dtype": "float8"}),
    *[("reduce", [(M, "int8")], {"mode": mode, "axes": [0]}) for mode in ("mean", "l2")],
    ("reduce", [(M, "bool")], {"mode": "min"}),
    ("where", [(M, "bool"), M, (7,)], {}),
    ("clip", [M], {"min": -0.3, "max": 0.4}),
    ("clip", [M, ()], {"min": "none"}),
    ("clip", [M, ()], {"max": 0.9}),
    ("gelu", [M], {"approximate": "tanh"}),
    ("leakyrelu", [M], {"alpha": 0.3}),
    ("elu", [M], {"alpha": 0.3}),
    ("hardsigmoid", [M], {"alpha": 0.7, "beta": 0.2}),
    ("batchnorm", [IMAGE, *[(4,)] * 4], {"epsilon": 0.1}),
    ("batchnorm", [IMAGE, (7,), (7,)], {"axis": 2}),
    ("quantize", [IMAGE, (4,), ((4,), "uint8")], {}),
    ("dequantize", [(IMAGE, "int8"), (4,), ((4,), "int8")], {}),
    ("softmax", [M], {"safe": True}),
    ("softmax", [IMAGE], {"axes": [1, 3]}),
    ("layernorm", [M, (7,), (7,)], {"epsilon": 0.1}),
    ("layernorm", [IMAGE, (4,), (4,)], {"axes": [2, 3], "channel_axis": 1}),
    ("rmsnorm", [M, (7,)], {"epsilon": 0.1}),
    *[("reduce", [IMAGE], {"mode": mode, "axes": [3, 1], "keepdims": False}) for mode in REDUCE_MODES],
    ("reduce", [(IMAGE, "int8")], {"mode": "argmax", "axes": [1, 2], "dtype": "int64"}),  # With ties.
    *[("reduce", [M], {"axes": [0, 1], "yields": what}) for what in ("scale", "zero_point")],
    ("matmul", [(7, 5), (6, 7), (6,)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2}),
    ("matmul", [(3, 1, 5, 7), (2, 7, 6)], {}),
    ("matmul", [(7,), (2, 7, 6)], {}),
    ("prefixsum", [IMAGE], {"axis": 2, "exclusive": True}),
    ("prefixsum", [M], {"axis": 0, "reverse": True}),
    ("prefixsum", [M], {"reverse": True, "exclusive": True}),
    ("matmul", [M, (7,)], {}),
    ("matmul", [M, (7, 6), (), (6,)], {"zero_points": [0, 1]}),
    ("conv2d", [IMAGE, (6, 4, 3, 2), (6,)], WINDOW),
    ("conv2d", [IMAGE, (6, 2, 3, 3)], {"group": 2, "dilations": 2, "pads": 2}),
    ("conv2d", [IMAGE, (4, 1, 3, 3)], {"group": 4, "pads": 1}),
    ("conv2d", [IMAGE, (6, 4, 3, 3), (), (6,)], {"pads": 1, "zero_points": [0, 1]}),
    ("maxpool", [IMAGE], WINDOW | {"ceil_mode": True}),
    ("argmaxpool", [IMAGE], WINDOW | {"ceil_mode": True}),
    ("argmaxpool", [(IMAGE, "int2")], {"kernel": 3, "dilations": [2, 1], "pad": 1}),  # With ties.
    ("conv2d", [IMAGE, (6, 2, 4, 3)], {"group": 2, "dilations": 2, "pads": 1, "sliced_window": True}),
    ("avgpool", [IMAGE], WINDOW),
    ("avgpool", [IMAGE], WINDOW | {"ceil_mode": True}),
    ("avgpool", [(1, 2, 8, 8)], {"kernel": 3, "stride": 2, "pad": 1, "ceil_mode": 1, "count_include_pad": 1}),
    ("transpose", [IMAGE], {"perm": [2, 0, 3, 1]}),
    ("reshape", [IMAGE], {"shape": [8, 3, 14]}),
    ("expand", [(5, 1)], {"shape": [2, 5, 3]}),
    ("slice", [IMAGE], {"axes": [2, 3], "starts": [5, 1], "ends": [0, 6], "steps": [-2, 2]}),
    ("concat", [M, (5, 0), (5, 2)], {}),
    ("pad", [M], {"pads": [1, 0, 3, 2], "value": "-inf"}),
    ("gather", [IMAGE, ((3, 2), "int64")], {"axis": 2}),
    ("scatter", [IMAGE, (2, 4, 3, 6), ((2, 1, 1, 1), "int64")], {"axes": [2], "consecutive": True}),
    ("scatter", [M, (4, 7), ((4, 7), "int64")], {"axes": [0], "reduction": "sum"}),
    ("scatter", [M, (6, 1), ((6, 1), "int64"), ((6, 1), "int64")], {"axes": [0, 1], "reduction": "max"}),
    ("scatter", [(M, "int32"), ((4, 7), "int32"), ((4, 7), "int64")], {"axes": [0], "reduction": "min"}),
    ("scatter", [M, (3, 7), ((1, 1), "int64")], {"axes": [0], "consecutive": True, "circular": True}),
]


def one_op(kind, operands, attrs):
    """An operand is a shape, or a shape and a type."""
    typed = [each if each and isinstance(each[-1], str) else (each, "float32") for each in operands]
    tensors = [Tensor(f"x{at}", *each) for at, each in enumerate(typed)]
    return build_graph(kind, tensors, [], [OpSpec("y", kind, [each.name for each in tensors], attrs)])


def plain_case(kind):
    operand = (
        (M, "bool") if kind in ("and", "or", "xor", "not") else (M, "int8") if OPS[kind].takes_integers else M
    )
    return kind, [operand] * OPS[kind].inputs[0], {}


_SIMPLE = [
    kind
    for kind, each in OPS.items()
    if each.access.family in ("elementwise", "reduction") and each.reference
]
CASES = [*map(plain_case, _SIMPLE), *_VARIANTS]


def _case_id(case):
    """Such as `reduce-mode=var-axes-correction`, so that `-k` finds an op, a mode or an attribute."""
    kind, _, attrs = case
    return "-".join(
        [kind, *(f"{key}={value}" if isinstance(value, str) else key for key, value in attrs.items())]
    )


every_case = pytest.mark.parametrize("case", CASES, ids=_case_id)
