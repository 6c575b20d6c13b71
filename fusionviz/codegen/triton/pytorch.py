"""Each op as plain PyTorch, for the file's reference and for the kernels that Triton cannot express."""

import re
from collections.abc import Callable, Sequence
from math import inf, prod

from fusionviz.codegen.triton.blocks import number_text, tidy
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.opaque import opaque_call, torch_pads
from fusionviz.codegen.triton.torch_formulas import TorchFormula, in_type, on_axis
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import is_float, promoted, register_type
from fusionviz.ir.limits import MAX_INDEX
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import (
    nearest,
)
from fusionviz.ir.tensor import DTYPE_BITS, Shape, Tensor

_NATIVE = {
    **{kind: f"torch.{kind}({{0}})" for kind in ("relu", "sigmoid", "rsqrt", "reciprocal")},
    **{kind: f"F.{kind}({{0}})" for kind in ("silu", "softplus", "hardswish")},
    "gelu": "F.gelu({0}, approximate={approximate})",
    "leakyrelu": "F.leaky_relu({0}, {alpha})",
    "elu": "F.elu({0}, {alpha})",
}
"""The elementwise ops for which PyTorch has one kernel. The others are printed from their formulas."""
_NATIVE_MODES = ("sum", "mean", "logsumexp")


def plain_expression(types: StoredTypes, name: str, operands: Sequence[str]) -> str:
    """The op of this name. `operands` are the variables that hold its inputs."""
    # Repeated layers then give the same text, which has to be tidied only once.
    text = _expression(types, name, [f"OPERAND{at}" for at in range(len(operands))])
    if "_opaque(" in text:
        return _expression(types, name, operands)
    return re.sub(r"OPERAND(\d+)", lambda found: operands[int(found[1])], text)


def _expression(types: StoredTypes, name: str, operands: Sequence[str]) -> str:
    graph, dtype = types.typed, types.of(name)
    op, tensors = graph.op[name], [graph.tensor[each] for each in graph.op[name].inputs]
    given, shapes = list(map(types.of, op.inputs)), [each.shape for each in tensors]
    if op.family is Family.OPAQUE or op.kind == "pointwise":
        return f"{opaque_call(graph, op, operands)}.to(torch.{dtype})"
    if not op.result.elements:
        return f"{operands[0]}.new_zeros({op.result.shape}, dtype=torch.{dtype})"
    is_real = is_float(dtype) and is_float(given[0])
    if op.kind in _PRINTERS or (is_real and _is_native(op)):
        work = _working_dtype(op, dtype, given)
        indices = {"gather": 1, "scatter": 2}.get(op.kind, len(given))
        typed = [
            in_type(x, own, work if at < indices else "int64")
            for at, (x, own) in enumerate(zip(operands, given, strict=True))
        ]
        if op.access.contracts and work == "int64":  # PyTorch multiplies integers only on a CPU.
            text = (
                f"({_PRINTERS[op.kind](op, [f'{x}.cpu()' for x in typed], shapes)}).to({operands[0]}.device)"
            )
        else:
            text = _PRINTERS.get(op.kind, _native)(op, typed, shapes)
        if not is_float(dtype) and op.family not in (Family.VIEW, Family.LOOKUP):
            text, work = _wrapped(in_type(f"({text})", work, "int64"), op.result.dtype), "int64"
    else:
        text, work = TorchFormula(op, tensors, operands, given).whole()
    return tidy(in_type(f"({text})", work, dtype))


def _wrapped(text: str, dtype: str) -> str:
    """The low bits, for the integer types that are kept in wider ones."""
    if dtype in ("bool", "int8", "uint8", "int16", "int32", "int64", "uint64"):
        return text
    half = 0 if dtype.startswith("u") else 2 ** (DTYPE_BITS[dtype] - 1)
    return f"(({text} + {half} & {2 ** DTYPE_BITS[dtype] - 1}) - {half})"


def _working_dtype(op: Op, result: str, given: Sequence[str]) -> str:
    """The type in which one of PyTorch's own functions is called. Those add up in float32 at least."""
    if op.family in (Family.VIEW, Family.LOOKUP):
        return given[0] if op.kind == "gather" else result
    deciding = [Tensor("", (), each) for each in (*given[: op.access.typed_operands], result)]
    if is_float(dtype := promoted(deciding)):
        # On a CPU, PyTorch has no average pool of three axes for floats of 16 bits.
        return register_type(dtype) if op.kind == "avgpool" and len(op.result.shape) == 5 else dtype
    # A float64 holds the sums of narrow integers exactly.
    is_narrow = all(DTYPE_BITS[each.dtype] <= 16 for each in deciding[:-1])
    return (
        "float64"
        if op.access.normalizes or op.kind == "avgpool" or (is_narrow and op.kind != "prefixsum")
        else "int64"
    )


def _is_native(op: Op) -> bool:
    if op.kind == "reduce":
        return op.attrs["mode"] in _NATIVE_MODES and bool(op.attrs["axes"]) and not op.parameters["yields"]
    return op.kind in _NATIVE and (op.kind != "silu" or op.parameters["alpha"] == 1)


def _native(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    if op.kind == "reduce":
        return f"{xs[0]}.{op.attrs['mode']}({tuple(op.attrs['axes'])}, keepdim={op.attrs['keepdims']})"
    parameters = {
        name: repr(each) if isinstance(each, str) else number_text(each)
        for name, each in op.parameters.items()
    }
    return _NATIVE[op.kind].format(*xs, **parameters)


def _softmax(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    (x,), axes = xs, tuple(op.attrs["axes"])
    if len(axes) == 1:
        text = f"torch.{'softmax' if op.kind == 'softmax' else 'log_softmax'}({x}, {axes[0]})"
    else:
        shifted = f"({x} - {x}.amax({axes}, keepdim=True))"
        text = f"({shifted} - {shifted}.logsumexp({axes}, keepdim=True))" if axes else f"({x} - {x})"
        text += ".exp()" if op.kind == "softmax" else ""
    return f"{text}.masked_fill({x}.isneginf().all({axes}, True), 0)" if op.parameters.get("safe") else text


def _norm(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    shape, axes, axis = shapes[0], tuple(sorted(op.attrs["axes"])), op.attrs.get("channel_axis")
    function = "F.layer_norm" if op.kind == "layernorm" else "F.rms_norm"
    last, row = tuple(range(len(shape) - len(axes), len(shape))), tuple(shape[each] for each in axes)
    epsilon = f"eps={number_text(op.parameters['epsilon'])}"
    if axes and axes == last and axis is None and all(each == row for each in shapes[1:]):
        return f"{function}({', '.join([xs[0], str(row), *xs[1:], epsilon])})"
    if axes:
        text = f"{function}({xs[0]}.movedim({axes}, {last}), {row}, {epsilon}).movedim({last}, {axes})"
    else:
        text = f"{function}({xs[0]}[..., None], (1,), {epsilon})[..., 0]"
    affine = zip("*+", xs[1:], shapes[1:], strict=False)
    return " ".join([text, *(f"{symbol} {on_axis(x, own, axis, len(shape))}" for symbol, x, own in affine)])


def _contraction(op: Op, product: Callable[[str, str], str], a: str, b: str, extras: Sequence[str]) -> str:
    sides, alpha, beta = (
        op.parameters["zero_points"],
        op.parameters.get("alpha", 1),
        op.parameters.get("beta", 1),
    )
    zeros = dict(zip(sides or (), extras, strict=False))
    text = product(*(f"({x} - {zeros[side]})" if side in zeros else x for side, x in enumerate((a, b))))
    biases = [each if beta == 1 else f"{number_text(beta)} * {each}" for each in extras if sides is None]
    return " + ".join([text if alpha == 1 else f"{number_text(alpha)} * {text}", *biases])


def _matmul(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    flags = op.attrs["transpose_a"], op.attrs["transpose_b"]
    a, b = (f"{x}.mT" if flag and shape[1:] else x for x, shape, flag in zip(xs, shapes, flags, strict=False))
    return _contraction(op, "({} @ {})".format, a, b, xs[2:])


def _convolution(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    rank, pads = len(shapes[0]) - 2, tuple(op.attrs["pads"])
    if rank > 3:
        return f"_opaque({op.name!a}, {', '.join(xs)})"
    extras = [on_axis(x, shape, 1, rank + 2) for x, shape in zip(xs[2:], shapes[2:], strict=True)]
    for at, side in enumerate((op.parameters["zero_points"] or ())[: len(extras)]):
        extras[at] = f"{xs[2 + at]}.view({(-1, *[1] * (rank + 1))})" if side else extras[at]

    def product(image: str, weight: str) -> str:
        is_even = pads[:rank] == pads[rank:]
        padded, padding = (image, pads[:rank]) if is_even else (f"F.pad({image}, {torch_pads(pads)})", 0)
        window = f"{tuple(op.attrs['strides'])}, {padding}, {tuple(op.attrs['dilations'])}"
        return f"F.conv{rank}d({padded}, {weight}, None, {window}, {op.attrs['group']})"

    return _contraction(op, product, xs[0], xs[1], extras)


def _pool(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    sizes, strides, gaps, pads = (
        tuple(op.attrs[name]) for name in ("kernel_shape", "strides", "dilations", "pads")
    )
    rank, counts_padding = len(sizes), bool(op.parameters.get("count_include_pad"))
    is_even = all(pads[at] == pads[at + rank] <= size // 2 for at, size in enumerate(sizes))
    if is_even and rank <= 3 and set(gaps) == {1} and is_float(op.result.dtype) and not op.attrs["ceil_mode"]:
        more = f", count_include_pad={counts_padding}" if op.kind == "avgpool" else ""
        return f"F.{op.kind[:3]}_pool{rank}d({xs[0]}, {sizes}, {strides}, {pads[:rank]}{more})"

    def windows(image: str, padding: float, beyond: float) -> str:
        """With `ceil_mode`, the last window can reach beyond the padding."""
        padded = f"F.pad({image}, {torch_pads(pads)}, value={number_text(padding)})"
        longer = f"F.pad({padded}, {torch_pads((0,) * rank + strides)}, value={number_text(beyond)})"
        cuts = ", ".join(f":{count}" for count in op.result.shape)
        return f"_windows({longer}, {sizes}, {strides}, {gaps})[{cuts}]"

    if op.kind == "argmaxpool":
        seen, image = windows(f"{xs[0]}.double()", -inf, -inf), (1, 1, *shapes[0][2:])
        places = windows(f"torch.arange({prod(image)}, device={xs[0]}.device).reshape({image})", -1, -1)
        is_best = "((x == x.amax(-1, True)) | x.isnan()) & (at >= 0)"
        return f"(lambda x, at: torch.where({is_best}, at, {MAX_INDEX}).amin(-1))({seen}, {places})"
    if op.kind == "maxpool":
        least = nearest(-inf, op.result.dtype)
        return f"{windows(xs[0], least, least)}.amax(-1)"
    return (
        f"{windows(xs[0], 0, 0)}.sum(-1) / {windows(f'torch.ones_like({xs[0]})', counts_padding, 0)}.sum(-1)"
    )


def _prefix_sum(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    axis, shape = op.attrs["axis"], shapes[0]
    flip = f".flip({axis})" if op.attrs["reverse"] else ""
    x = f"{xs[0]}{flip}"
    if op.attrs["exclusive"]:
        x = f"F.pad({x}, {(0, 0) * (len(shape) - 1 - axis) + (1, -1)})"
    return f"{x}.cumsum({axis}){flip}"


def _slice(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    (x,), cuts = xs, [":"] * len(shapes[0])
    for axis, *ends in zip(*(op.attrs[name] for name in ("axes", "starts", "ends", "steps")), strict=True):
        taken = range(shapes[0][axis])[slice(*ends)]
        low, high = sorted((taken[0], taken[-1]))
        cuts[axis] = f"{low}:{high + 1}" + (f":{abs(taken.step)}" if abs(taken.step) > 1 else "")
    backward = tuple(axis for axis, step in zip(op.attrs["axes"], op.attrs["steps"], strict=True) if step < 0)
    return f"{x}[{', '.join(cuts) or '...'}]" + (f".flip({backward})" if backward else "")


def _pad(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    value = number_text(nearest(op.parameters["value"], op.result.dtype))
    return f"F.pad({xs[0]}, {torch_pads(op.attrs['pads'])}, value={value})"


def _gather(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    axis = op.attrs["axis"]
    rows = f"_in_range({xs[1]}.flatten(), {shapes[0][axis]})"
    return f"{xs[0]}.index_select({axis}, {rows}).view({op.result.shape})"


def _scatter(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    indices = ", ".join(f"{axis}: {x}" for axis, x in zip(op.attrs["axes"], xs[2:], strict=True))
    options = op.attrs["consecutive"], op.parameters["circular"], op.attrs["reduction"]
    return f"_scatter({xs[0]}, {xs[1]}, {{{indices}}}, {', '.join(map(repr, options))})"


_PRINTERS: dict[str, Callable[[Op, Sequence[str], Sequence[Shape]], str]] = {
    **dict.fromkeys(("softmax", "logsoftmax"), _softmax),
    **dict.fromkeys(("layernorm", "rmsnorm"), _norm),
    **dict.fromkeys(("maxpool", "argmaxpool", "avgpool"), _pool),
    "matmul": _matmul,
    "conv2d": _convolution,
    "prefixsum": _prefix_sum,
    "slice": _slice,
    "gather": _gather,
    "scatter": _scatter,
    "transpose": lambda op, xs, _: f"{xs[0]}.permute({tuple(op.attrs['perm'])})",
    "reshape": lambda op, xs, _: f"{xs[0]}.reshape({op.result.shape})",
    "expand": lambda op, xs, _: f"{xs[0]}.expand({op.result.shape})",
    "allgather": lambda op, xs, _: f"{xs[0]}.expand({op.result.shape})",
    "concat": lambda op, xs, _: f"torch.cat([{', '.join(xs)}], {op.attrs['axis']})",
    "pad": _pad,
}
