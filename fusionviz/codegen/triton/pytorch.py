"""Each op as plain PyTorch, for the file's reference and for the kernels that Triton cannot express."""

from collections.abc import Callable, Sequence
from math import inf, prod

from fusionviz.codegen.triton.arithmetic import low_bits_text
from fusionviz.codegen.triton.blocks import literal, tidy
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.opaque import opaque_call, torch_pads
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import PRIMITIVES, Call, Let, Operand, Scalar
from fusionviz.ir.tensor import Shape, integer_range

_NATIVE = {
    **{kind: f"torch.{kind}({{0}})" for kind in ("relu", "sigmoid", "rsqrt", "reciprocal")},
    **{kind: f"F.{kind}({{0}})" for kind in ("silu", "softplus", "hardswish")},
    "gelu": "F.gelu({0}, approximate={approximate})",
    "leakyrelu": "F.leaky_relu({0}, {alpha})",
    "elu": "F.elu({0}, {alpha})",
}
"""The elementwise ops for which PyTorch has one kernel. The others are printed from their formulas."""
_LOGICAL = ("and", "or", "xor", "not")
_REDUCTIONS = {
    **{mode: f"{{x}}.{mode}({{over}})" for mode in ("sum", "mean", "logsumexp")},
    **{mode: f"{{x}}.a{mode}({{over}})" for mode in ("max", "min")},
    **{mode: f"{{rows}}.{mode}(-1)" for mode in ("prod", "argmax", "argmin")},
    "l1": "{x}.abs().sum({over})",
    "l2": "{x}.square().sum({over}).sqrt()",
    "sumsquare": "{x}.square().sum({over})",
    "logsum": "{x}.sum({over}).log()",
}


def plain_expression(graph: Graph, types: StoredTypes, op: Op, operands: Sequence[str]) -> str:
    """`operands` are the variables that hold the op's inputs."""
    dtype, given = types.of(op.name), [types.of(name) for name in op.inputs]
    op, shapes = (graph.original or graph).op[op.name], [graph.tensor[name].shape for name in op.inputs]
    if op.family is Family.OPAQUE or op.kind == "pointwise":
        return f"{opaque_call(graph, op, operands)}.to(torch.{dtype})"
    if not op.result.elements:
        return f"{operands[0]}.new_zeros({op.result.shape}, dtype=torch.{dtype})"
    work = _working_dtype(op, dtype, types.of_operands(op))
    wanted = [work] * len(given)
    if op.kind == "where":
        wanted[0] = "bool"
    elif op.family is Family.LOOKUP:
        first_index = 2 if op.kind == "scatter" else 1
        wanted[first_index:] = ["int64" for _ in given[first_index:]]
    typed = [
        name if own == other else f"{name}.to(torch.{other})"
        for name, own, other in zip(operands, given, wanted, strict=True)
    ]
    text = _PRINTERS.get(op.kind, _elementwise)(op, typed, shapes)
    is_typed = work == dtype and "float" in dtype and not str(op.attrs.get("mode")).startswith("arg")
    is_typed |= work == dtype and op.family in (Family.VIEW, Family.LOOKUP)
    return tidy(text if is_typed else f"({text}).to(torch.{dtype})")


def _working_dtype(op: Op, result: str, operands: str) -> str:
    if op.kind == "cast" or op.family in (Family.VIEW, Family.LOOKUP):
        return operands if op.kind in ("cast", "gather") else result
    if op.family is Family.ELEMENTWISE:
        return result if "float" in result or (operands == "bool" and result != "bool") else operands
    # PyTorch cannot multiply integer matrices on a GPU, and float64 holds their sums exactly.
    return operands if "float" in operands else "float64"


def _number(value: float) -> str:
    return literal(value).text


def _on_axis(x: str, shape: Shape, axis: int | None, rank: int) -> str:
    """A vector that runs along one axis of the result."""
    return (
        f"{x}.view({(-1, *[1] * (rank - 1 - axis))})"
        if axis is not None and len(shape) == 1 < rank - axis
        else x
    )


def _elementwise(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    rank, axis = len(op.result.shape), op.attrs.get("axis")
    xs = [xs[0], *(_on_axis(x, shape, axis, rank) for x, shape in zip(xs[1:], shapes[1:], strict=True))]
    if op.kind == "cast" and op.result.dtype in ("bool", "int32", "int64"):
        return xs[0]
    if op.kind in _NATIVE and (op.kind != "silu" or op.parameters["alpha"] == 1):
        parameters = {
            name: repr(each) if isinstance(each, str) else _number(each)
            for name, each in op.parameters.items()
        }
        return _NATIVE[op.kind].format(*xs, **parameters)
    if op.kind == "div" and integer_range(op.result.dtype):
        return f"torch.div({xs[0]}, {xs[1]}, rounding_mode='trunc')"
    if op.kind == "mod":
        return f"torch.{'fmod' if op.parameters['fmod'] else 'remainder'}({xs[0]}, {xs[1]})"
    assert op.definition.formula is not None
    return _formula(op.definition.formula(op, *map(Operand, range(len(xs)))), xs)


def _formula(value: Scalar, xs: Sequence[str]) -> str:
    match value:
        case Operand(position):
            return xs[position]
        case Let(_, named):
            return _formula(named, xs)
        case Call("signed" | "unsigned" as function, (inner, int(bits))):
            return f"({low_bits_text(function, bits).format(f'{_formula(inner, xs)}.long()')})"
        case Call(function, args):
            texts = [_formula(each, xs) for each in args]
            if function not in _LOGICAL and (symbol := PRIMITIVES[function].symbol):
                return f"({f' {symbol} '.join(texts)})"
            if function == "sqrt" and isinstance(args[0], float):
                return f"({texts[0]} ** 0.5)"
            if function in ("max", "min") and isinstance(args[1], int | float):
                return f"{texts[0]}.clamp({'min' if function == 'max' else 'max'}={texts[1]})"
            if function in ("max", "min") and args[2:]:
                return f"torch.stack(torch.broadcast_tensors({', '.join(texts)})).a{function}(0)"
            name = PRIMITIVES[function].numpy if function in (*_LOGICAL, "max", "min") else function
            return f"torch.{name}({', '.join(texts)})"
    assert isinstance(value, int | float)
    return f"({_number(value)})"


def _as_rows(x: str, shape: Shape, axes: Sequence[int]) -> str:
    """The tensor with these axes joined into a last one."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows = (*(shape[axis] for axis in kept), prod(shape[axis] for axis in axes))
    return f"{x}.permute({(*kept, *sorted(axes))}).reshape({rows})"


def _reduce(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    rows, axes = _as_rows(xs[0], shapes[0], op.attrs["axes"]), tuple(op.attrs["axes"])
    if yields := op.parameters["yields"]:
        low, high = f"{rows}.amin(-1).clamp(max=0)", f"{rows}.amax(-1).clamp(min=0)"
        scale = f"torch.where({low} == {high}, 1, ({high} - {low}) / 255)"
        text = scale if yields == "scale" else f"(-{low} / {scale}).clamp(0, 255).round()"
    else:
        text = _REDUCTIONS[op.attrs["mode"]].format(x=xs[0] if axes else rows, over=axes or -1, rows=rows)
    return f"{text}.reshape({op.result.shape})" if op.attrs["keepdims"] else text


def _softmax(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    (x,), axes = xs, tuple(op.attrs["axes"])
    if len(axes) == 1:
        return f"torch.{'softmax' if op.kind == 'softmax' else 'log_softmax'}({x}, {axes[0]})"
    logarithm = f"({x} - {x}.logsumexp({axes}, keepdim=True))" if axes else f"({x} - {x})"
    return f"{logarithm}.exp()" if op.kind == "softmax" else logarithm


def _norm(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    shape, axes, axis = shapes[0], tuple(sorted(op.attrs["axes"])), op.attrs.get("channel_axis")
    function = "F.layer_norm" if op.kind == "layernorm" else "F.rms_norm"
    last, row = tuple(range(len(shape) - len(axes), len(shape))), tuple(shape[each] for each in axes)
    epsilon = f"eps={_number(op.parameters['epsilon'])}"
    if axes and axes == last and axis is None and all(each == row for each in shapes[1:]):
        return f"{function}({', '.join([xs[0], str(row), *xs[1:], epsilon])})"
    if axes:
        text = f"{function}({xs[0]}.movedim({axes}, {last}), {row}, {epsilon}).movedim({last}, {axes})"
    else:
        text = f"{function}({xs[0]}[..., None], (1,), {epsilon})[..., 0]"
    affine = zip("*+", xs[1:], shapes[1:], strict=False)
    return " ".join([text, *(f"{symbol} {_on_axis(x, own, axis, len(shape))}" for symbol, x, own in affine)])


def _contraction(op: Op, product: Callable[[str, str], str], a: str, b: str, extras: Sequence[str]) -> str:
    sides, alpha, beta = (
        op.parameters["zero_points"],
        op.parameters.get("alpha", 1),
        op.parameters.get("beta", 1),
    )
    zeros = dict(zip(sides or (), extras, strict=False))
    text = product(*(f"({x} - {zeros[side]})" if side in zeros else x for side, x in enumerate((a, b))))
    biases = [each if beta == 1 else f"{_number(beta)} * {each}" for each in extras if sides is None]
    return " + ".join([text if alpha == 1 else f"{_number(alpha)} * {text}", *biases])


def _matmul(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    flags = op.attrs["transpose_a"], op.attrs["transpose_b"]
    a, b = (f"{x}.mT" if flag and shape[1:] else x for x, shape, flag in zip(xs, shapes, flags, strict=False))
    return _contraction(op, "({} @ {})".format, a, b, xs[2:])


def _convolution(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    rank, pads = len(shapes[0]) - 2, tuple(op.attrs["pads"])
    if rank > 3:
        return f"_opaque({op.name!a}, {', '.join(xs)})"
    extras = [_on_axis(x, shape, 1, rank + 2) for x, shape in zip(xs[2:], shapes[2:], strict=True)]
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
    if is_even and rank <= 3 and set(gaps) == {1} and not op.attrs["ceil_mode"]:
        more = f", count_include_pad={counts_padding}" if op.kind == "avgpool" else ""
        return f"F.{op.kind[:3]}_pool{rank}d({xs[0]}, {sizes}, {strides}, {pads[:rank]}{more})"

    def windows(image: str, padding: float, beyond: float) -> str:
        """With `ceil_mode`, the last window can reach beyond the padding."""
        padded = f"F.pad({image}, {torch_pads(pads)}, value={_number(padding)})"
        longer = f"F.pad({padded}, {torch_pads((0,) * rank + strides)}, value={_number(beyond)})"
        cuts = ", ".join(f":{count}" for count in op.result.shape)
        return f"_windows({longer}, {sizes}, {strides}, {gaps})[{cuts}]"

    if op.kind == "maxpool":
        return f"{windows(xs[0], -inf, -inf)}.amax(-1)"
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


def _gather(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    axis = op.attrs["axis"]
    return f"{xs[0]}.index_select({axis}, {xs[1]}.flatten() % {shapes[0][axis]}).view({op.result.shape})"


def _scatter(op: Op, xs: Sequence[str], shapes: Sequence[Shape]) -> str:
    indices = ", ".join(f"{axis}: {x}" for axis, x in zip(op.attrs["axes"], xs[2:], strict=True))
    return f"_scatter({xs[0]}, {xs[1]}, {{{indices}}}, {op.attrs['consecutive']}, {op.attrs['reduction']!r})"


_PRINTERS: dict[str, Callable[[Op, Sequence[str], Sequence[Shape]], str]] = {
    **dict.fromkeys(("softmax", "logsoftmax"), _softmax),
    **dict.fromkeys(("layernorm", "rmsnorm"), _norm),
    **dict.fromkeys(("maxpool", "avgpool"), _pool),
    "reduce": _reduce,
    "matmul": _matmul,
    "conv2d": _convolution,
    "prefixsum": _prefix_sum,
    "slice": _slice,
    "gather": _gather,
    "scatter": _scatter,
    "transpose": lambda op, xs, _: f"{xs[0]}.permute({tuple(op.attrs['perm'])})",
    "reshape": lambda op, xs, _: f"{xs[0]}.reshape({op.result.shape})",
    "expand": lambda op, xs, _: f"{xs[0]}.expand({op.result.shape})",
    "concat": lambda op, xs, _: f"torch.cat([{', '.join(xs)}], {op.attrs['axis']})",
    "pad": lambda op, xs, _: (
        f"F.pad({xs[0]}, {torch_pads(op.attrs['pads'])}, value={_number(op.parameters['value'])})"
    ),
}
