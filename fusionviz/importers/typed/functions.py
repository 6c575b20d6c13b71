"""PyTorch's functions, each with its signature and the rule for its result's type and shape.

A function takes an `AtenCall`, and then the text's arguments. One table serves `torch`, `F` and the methods.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple, TypeVar

from fusionviz.importers.aten.program import TorchName, dtype_named
from fusionviz.importers.typed.tracer import Traced, Tracer, items_in
from fusionviz.ir.dtypes import is_float, promoted
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.broadcast import broadcast, broadcasts_to

Registered = TypeVar("Registered", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
CASTS = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
CASTS |= {"bfloat16": "bfloat16", "bool": "bool"}


@dataclass(frozen=True)
class AtenCall:
    """Applies the ATen operator that has the function's name."""

    tracer: Tracer
    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.tracer.apply(self.name, *arguments, **keywords)

    def to(self, name: str) -> "AtenCall":
        return AtenCall(self.tracer, name)


class Extremes(NamedTuple):
    values: Traced
    indices: Traced


def function(names: str) -> Callable[[Registered], Registered]:
    def register(rule: Registered) -> Registered:
        FUNCTIONS.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _common_type(*operands: Any) -> str:
    """A number changes the tensors' type only to a higher category, such as float."""
    tensors = [each for each in operands if isinstance(each, Traced)]
    if not tensors or not all(isinstance(each, Traced | int | float | None) for each in operands):
        raise TypeError("it takes a tensor, and otherwise only tensors and numbers")
    dtype = promoted([Tensor("", (2,) if each.shape else (), each.dtype) for each in tensors])
    if float in map(type, operands):
        return _fractional(dtype)
    return "int64" if dtype == "bool" and int in map(type, operands) else dtype


def _fractional(dtype: str) -> str:
    return dtype if is_float(dtype) else "float32"


def _check_one_type(*operands: Any) -> None:
    if len(types := sorted({each.dtype for each in items_in(operands) if isinstance(each, Traced)})) > 1:
        raise GraphError(f"its operands are {' and '.join(types)}; convert one with .to(torch.{types[0]})")


def _integers(given: Sequence[Any]) -> list[int]:
    """Sizes or axes, which may be given one by one or as a tuple."""
    values = list(given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)
    if any(type(each) is not int for each in values):
        raise TypeError("sizes and axes must be integers")
    return values


def _axis(rank: int, dim: int) -> int:
    if type(dim) is not int or not -max(rank, 1) <= dim < max(rank, 1):
        raise GraphError(f"dim {dim} is out of range for {rank} axes")
    return dim % max(rank, 1)


def _axes(x: Traced, dim: Any) -> list[int] | None:
    return None if dim is None else [_axis(len(x.shape), each) for each in _integers([dim])]


def _type_name(dtype: TorchName | None, default: str) -> str:
    return default if dtype is None else dtype_named(dtype.name)


@function("randn rand empty")
def _input(call: AtenCall, *size: Any, dtype: TorchName | None = None, requires_grad: bool = False) -> Traced:
    return call.tracer.source(_integers(size), _type_name(dtype, "float32"))


@function("randint")
def _integer_input(
    call: AtenCall, *range_and_size: Any, size: Any = None, dtype: TorchName | None = None
) -> Traced:
    return call.tracer.source(_integers([size or range_and_size[-1]]), _type_name(dtype, "int64"))


@function("Parameter")
def _weight(call: AtenCall, data: Traced, requires_grad: bool = True) -> Traced:
    data.is_read = True
    return call.tracer.source(data.shape, data.dtype, is_weight=True)


@function("zeros ones")
def _filled(call: AtenCall, *size: Any, dtype: TorchName | None = None) -> Any:
    return call(shape=_integers(size), dtype=dtype or "float32")


@function("full")
def _full(call: AtenCall, size: Any, fill_value: float, *, dtype: TorchName | None = None) -> Any:
    own = {bool: "bool", int: "int64", float: "float32"}[type(fill_value)]
    return call(fill_value, shape=_integers([size]), dtype=dtype or own)


@function("randn_like rand_like empty_like zeros_like ones_like full_like")
def _like(call: AtenCall, input: Traced, *value: float, dtype: TorchName | None = None) -> Any:
    name = call.name.removesuffix("_like")
    return FUNCTIONS[name](call.to(name), input.shape, *value, dtype=dtype or TorchName(input.dtype))


@function("arange")
def _arange(
    call: AtenCall, start: float, end: float | None = None, step: float = 1, *, dtype: TorchName | None = None
) -> Any:
    start, end = (0, start) if end is None else (start, end)
    own = "float32" if float in map(type, (start, end, step)) else "int64"
    return call(start, end, step, shape=[ceil((end - start) / step)], dtype=dtype or own)


@function("tril triu")
def _triangle(call: AtenCall, input: Traced, diagonal: int = 0) -> Any:
    return call(input, *_integers([diagonal]))


@function("neg abs relu relu6 floor ceil round trunc sign square bitwise_not silu mish hardswish hardsigmoid")
def _unary(call: AtenCall, input: Traced) -> Any:
    return call(input)


@function("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan tanh erf sigmoid")
def _fractional_unary(call: AtenCall, input: Traced) -> Any:
    return call(input, dtype=_fractional(input.dtype))


@function("mul pow maximum minimum remainder fmod floor_divide bitwise_and bitwise_or bitwise_xor")
@function("bitwise_left_shift bitwise_right_shift")
def _binary(call: AtenCall, input: Any, other: Any) -> Any:
    return call(input, other, dtype=_common_type(input, other))


@function("add sub")
def _scaled_binary(call: AtenCall, input: Any, other: Any, *, alpha: float = 1) -> Any:
    return call(input, other, alpha, dtype=_common_type(input, other))


@function("div")
def _div(call: AtenCall, input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    dtype, mode = _common_type(input, other), _choice(rounding_mode, None, "floor", "trunc")
    return call(input, other, mode, dtype=dtype if mode else _fractional(dtype))


def _choice(given: Any, *allowed: str | None) -> Any:
    if given not in allowed:
        raise GraphError(f"{given!r} is none of {', '.join(map(repr, allowed))}")
    return given


@function("eq ne lt le gt ge logical_and logical_or logical_not isnan isinf")
def _flags(call: AtenCall, *operands: Any) -> Any:
    return call(*operands, dtype="bool")


@function("where")
def _where(call: AtenCall, condition: Traced, input: Any, other: Any) -> Any:
    return call(_mask(condition), input, other, dtype=_common_type(Traced("", (), "bool"), input, other))


@function("masked_fill")
def _masked_fill(call: AtenCall, input: Traced, mask: Traced, value: float) -> Any:
    return call(input, _mask(mask), value)


def _mask(mask: Traced) -> Traced:
    if mask.dtype != "bool":
        raise GraphError(f"its mask is {mask.dtype}; convert it with .bool()")
    return mask


@function("clamp clip")
def _clamp(call: AtenCall, input: Traced, min: Any = None, max: Any = None) -> Any:
    return call(input, min, max, dtype=_common_type(input, min, max))


@function("gelu")
def _gelu(call: AtenCall, input: Traced, approximate: str = "none") -> Any:
    return call(input, _choice(approximate, "none", "tanh"))


@function("leaky_relu")
def _leaky_relu(call: AtenCall, input: Traced, negative_slope: float = 0.01) -> Any:
    return call(input, negative_slope)


@function("softplus elu")
def _activation(call: AtenCall, input: Traced, *settings: float, **named: float) -> Any:
    return call(input, *settings, **named)


@function("dropout")
def _dropout(call: AtenCall, input: Traced, p: float = 0.5, training: bool = True) -> Any:
    return call(input, p, training) if training and p else input


@function("to type")
def _to(
    call: AtenCall, input: Traced, *targets: Any, dtype: TorchName | None = None, non_blocking: bool = False
) -> Any:
    """A target is a type, a tensor of that type, or a device."""
    for each in targets:
        dtype = (
            dtype if isinstance(each, str) else TorchName(each.dtype) if isinstance(each, Traced) else each
        )
    return input if _type_name(dtype, input.dtype) == input.dtype else call.to("to")(input, dtype=dtype)


function("type_as cuda cpu")(_to)
for _method, _dtype in CASTS.items():
    function(_method)(partial(_to, dtype=TorchName(_dtype)))


@function("contiguous detach clone")
def _same(call: AtenCall, input: Traced) -> Any:
    return call(input)


@function("sum prod mean amax amin logsumexp argmax argmin any all")
def _reduce(
    call: AtenCall, input: Traced, dim: Any = None, keepdim: bool = False, *, dtype: TorchName | None = None
) -> Any:
    whole = input.dtype if is_float(input.dtype) else "int64"
    own = {"sum": whole, "prod": whole, "argmax": "int64", "argmin": "int64", "any": "bool", "all": "bool"}
    own |= dict.fromkeys(("mean", "logsumexp"), _fractional(input.dtype))
    return call(input, _axes(input, dim), keepdim, dtype=dtype or own.get(call.name))


@function("max min")
def _extreme(call: AtenCall, input: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Traced):
        return _binary(call.to(f"{call.name}imum"), input, dim)
    if dim is None:
        return _reduce(call.to(f"a{call.name}"), input)
    return Extremes(*call(input, _axis(len(input.shape), dim), keepdim, results=2))


@function("var std")
def _spread(
    call: AtenCall,
    input: Traced,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    return call(input, _axes(input, dim), unbiased, keepdim, correction)


@function("norm")
def _norm(call: AtenCall, input: Traced, p: float = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return call(input, p, _axes(input, dim), keepdim)


@function("softmax log_softmax cumsum")
def _along_axis(call: AtenCall, input: Traced, dim: int, *, dtype: TorchName | None = None) -> Any:
    own = input.dtype if is_float(input.dtype) else "int64" if call.name == "cumsum" else "float32"
    return call(input, _axis(len(input.shape), dim), dtype=dtype or own)


def _last_axes(x: Traced, shape: Any) -> list[int]:
    if tuple(sizes := _integers([shape])) != x.shape[-len(sizes) :]:
        raise GraphError(f"the shape {list(x.shape)} does not end with {sizes}")
    return sizes


@function("layer_norm")
def _layer_norm(
    call: AtenCall,
    input: Traced,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    return call(input, _last_axes(input, normalized_shape), weight, bias, eps)


@function("rms_norm")
def _rms_norm(
    call: AtenCall, input: Traced, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Any:
    return call(input, _last_axes(input, normalized_shape), weight, eps)


@function("group_norm")
def _group_norm(
    call: AtenCall, input: Traced, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    return call(input, num_groups, weight, bias, eps)


@function("matmul mm bmm outer")
def _matmul(call: AtenCall, input: Traced, other: Traced) -> Any:
    _check_one_type(input, other)
    return call(input, other)


@function("linear")
def _linear(call: AtenCall, input: Traced, weight: Traced, bias: Traced | None = None) -> Any:
    _check_one_type(input, weight, bias)
    return call(input, weight, bias)


@function("addmm baddbmm")
def _add_matmul(
    call: AtenCall, input: Traced, mat1: Traced, mat2: Traced, *, beta: float = 1, alpha: float = 1
) -> Any:
    _check_one_type(input, mat1, mat2)
    return call(input, mat1, mat2, beta=beta, alpha=alpha)


@function("einsum")
def _einsum(call: AtenCall, equation: str, *operands: Any) -> Any:
    _check_one_type(operands)
    return call(equation, [each for each in items_in(operands) if isinstance(each, Traced)])


@function("scaled_dot_product_attention")
def _attention(
    call: AtenCall,
    query: Traced,
    key: Traced,
    value: Traced,
    attn_mask: Traced | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    _check_one_type(query, key, value)
    batch = broadcast([each.shape[:-2] for each in ([query] if enable_gqa else [query, key, value])])
    shape = (*batch, query.shape[-2], value.shape[-1])
    return call(query, key, value, attn_mask, dropout_p, is_causal, scale, shape=shape)


def _check_batch(call: AtenCall, x: Traced) -> None:
    if len(x.shape) != (rank := int(call.name[-2]) + 2):
        raise GraphError(f"its input needs {rank} axes, of which the first is the batch")


@function("conv1d conv2d conv3d")
def _convolve(
    call: AtenCall,
    input: Traced,
    weight: Traced,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    _check_batch(call, input)
    _check_one_type(input, weight, bias)
    margins = _choice(padding, "same", "valid") if isinstance(padding, str) else _integers([padding])
    return call(input, weight, bias, _integers([stride]), margins, _integers([dilation]), groups)


@function("max_pool2d avg_pool2d")
def _pool(call: AtenCall, input: Traced, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    _check_batch(call, input)
    return call(input, *(_integers([each]) for each in (kernel_size, stride or kernel_size, padding)))


@function("embedding")
def _embedding(call: AtenCall, input: Traced, weight: Traced) -> Any:
    return call(weight, _indices(input))


def _indices(index: Traced) -> Traced:
    if index.dtype not in ("int32", "int64"):
        raise GraphError(
            f"its indices are {index.dtype}; make them with torch.randint, or mask with torch.where"
        )
    return index


@function("gather")
def _gather(call: AtenCall, input: Traced, dim: int, index: Traced) -> Any:
    return call(input, _axis(len(input.shape), dim), _indices(index), shape=index.shape)


@function("view reshape")
def _reshape(call: AtenCall, input: Traced, *shape: Any) -> Any:
    sizes, elements = _integers(shape), prod(input.shape)
    filled = [elements // max(-prod(sizes), 1) if each == -1 else each for each in sizes]
    if prod(filled) != elements or sizes.count(-1) > 1:
        raise GraphError(f"the shape {sizes} does not hold the {elements:,} elements of {list(input.shape)}")
    return call.to("reshape")(input, shape=filled)


@function("view_as reshape_as expand_as")
def _shaped_as(call: AtenCall, input: Traced, other: Traced) -> Any:
    return FUNCTIONS[name := call.name.removesuffix("_as")](call.to(name), input, other.shape)


@function("flatten")
def _flatten(call: AtenCall, input: Traced, start_dim: int = 0, end_dim: int = -1) -> Any:
    first, last = (_axis(len(input.shape), each) for each in (start_dim, end_dim))
    return _reshape(call, input, *input.shape[:first], -1, *input.shape[last + 1 :])


@function("unflatten")
def _unflatten(call: AtenCall, input: Traced, dim: int, sizes: Sequence[int]) -> Any:
    axis = _axis(len(input.shape), dim)
    return _reshape(call, input, *input.shape[:axis], *sizes, *input.shape[axis + 1 :])


@function("unsqueeze")
def _unsqueeze(call: AtenCall, input: Traced, dim: int) -> Any:
    axis = _axis(len(input.shape) + 1, dim)
    return _reshape(call, input, *input.shape[:axis], 1, *input.shape[axis:])


@function("squeeze")
def _squeeze(call: AtenCall, input: Traced, dim: Any = None) -> Any:
    axes = _axes(input, dim) or range(len(input.shape))
    return _reshape(call, input, [size for at, size in enumerate(input.shape) if size > 1 or at not in axes])


@function("expand broadcast_to")
def _expand(call: AtenCall, input: Traced, *size: Any) -> Any:
    sizes = _integers(size)
    shape = tuple(input.shape[at] if each == -1 else each for at, each in enumerate(sizes, -len(sizes)))
    if not broadcasts_to(input.shape, shape):
        raise GraphError(f"the shape {list(input.shape)} does not expand to {sizes}")
    return call(input, shape=shape)


@function("repeat")
def _repeat(call: AtenCall, input: Traced, *repeats: Any) -> Any:
    counts = _integers(repeats)
    sizes = (1,) * (len(counts) - len(input.shape)) + input.shape
    return call(input, counts, shape=list(map(prod, zip(sizes, counts, strict=True))))


@function("repeat_interleave")
def _interleave(call: AtenCall, input: Traced, repeats: int, dim: int) -> Any:
    shape = list(input.shape)
    shape[_axis(len(shape), dim)] *= _integers([repeats])[0]
    return call(input, repeats, dim, shape=shape)


@function("permute flip")
def _rearrange(call: AtenCall, input: Traced, *order: Any, dims: Any = None) -> Any:
    axes = _axes(input, dims or _integers(order)) or []
    if call.name == "permute" and sorted(axes) != list(range(len(input.shape))):
        raise GraphError(f"it must name each of the {len(input.shape)} axes once")
    return call(input, axes)


@function("transpose t")
def _transpose(call: AtenCall, input: Traced, dim0: int = 0, dim1: int = -1) -> Any:
    return call(input, _axis(len(input.shape), dim0), _axis(len(input.shape), dim1))


@function("split")
def _split(call: AtenCall, input: Traced, split_size: Any, dim: int = 0) -> Any:
    length, sizes = input.shape[_axis(len(input.shape), dim)], _integers([split_size])
    if min(sizes) < 1 or (not isinstance(split_size, int) and sum(sizes) != length):
        raise GraphError(f"an axis of {length} cannot be split into {split_size}")
    return call(
        input,
        split_size,
        dim,
        results=-(-length // split_size) if isinstance(split_size, int) else len(sizes),
    )


@function("chunk")
def _chunk(call: AtenCall, input: Traced, chunks: int, dim: int = 0) -> Any:
    return _split(call.to("split"), input, -(-input.shape[_axis(len(input.shape), dim)] // chunks), dim)


@function("unbind")
def _unbind(call: AtenCall, input: Traced, dim: int = 0) -> Any:
    shape = list(input.shape)
    count = shape.pop(_axis(len(shape), dim))
    return call(input, dim, shape=shape, results=count)


@function("cat concat")
def _cat(call: AtenCall, tensors: Sequence[Traced], dim: int = 0) -> Any:
    dtype = TorchName(_common_type(*tensors))
    return call([_to(call, each, dtype) for each in tensors], _axis(len(tensors[0].shape), dim))


@function("stack")
def _stack(call: AtenCall, tensors: Sequence[Traced], dim: int = 0) -> Any:
    if len({each.shape for each in tensors}) > 1:
        raise GraphError("its tensors must have the same shape")
    return _cat(call.to("cat"), [_unsqueeze(call, each, dim) for each in tensors], dim)


@function("pad")
def _pad(call: AtenCall, input: Traced, pad: Sequence[int], mode: str = "constant", value: float = 0) -> Any:
    _choice(mode, "constant")
    return call.to("constant_pad_nd")(input, _integers([pad]), value)


@function("size")
def _size(call: AtenCall, input: Traced, dim: int | None = None) -> Any:
    return input.shape if dim is None else input.shape[_axis(len(input.shape), dim)]


@function("dim numel")
def _count(call: AtenCall, input: Traced) -> int:
    return len(input.shape) if call.name == "dim" else prod(input.shape)


def indexed(tracer: Tracer, x: Traced, index: Any) -> Traced:
    """`x[index]`, for integers, slices, None, an ellipsis and one tensor of indices."""
    call, items = AtenCall(tracer, "slice"), list(index) if isinstance(index, tuple) else [index]
    spare = len(x.shape) - sum(each is not None and each is not ... for each in items)
    if spare < 0 or items.count(...) > 1:
        raise GraphError(f"there are too many indices for the shape {list(x.shape)}")
    if (
        any(isinstance(each, Traced) for each in items)
        and sum(isinstance(each, Traced | int) for each in items) > 1
    ):
        raise GraphError("a tensor of indices goes only with slices; index in two steps, or use torch.gather")
    at, shape = 0, list[int]()
    for item in items:
        if item is None:
            shape.append(1)
            continue
        count = spare if item is ... else len(item.shape) if isinstance(item, Traced) else 1
        if isinstance(item, Traced):
            x = call.to("index")(x, [*[None] * at, _indices(item)])
        elif isinstance(item, slice) and (item.step is None or item.step > 0):
            x = call(x, at, item.start, item.stop, item.step or 1)
        elif type(item) is int and -x.shape[at] <= item < x.shape[at]:
            x = call.to("narrow")(x, at, item, 1)
        elif item is not ...:
            raise GraphError(f"{item!r} cannot index an axis of {x.shape[at]}")
        shape += () if type(item) is int else x.shape[at : at + count]
        at += count
    result: Traced = _reshape(call, x, [*shape, *x.shape[at:]])
    return result
