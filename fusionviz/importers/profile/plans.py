"""Chooses how a recorded call is translated, and finds the shapes and types of its results.

A trace names no overload, lists keyword arguments among the others, and does not describe results. So each
possible reading of the arguments is tried on the operator's translation.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators import OPERATORS
from fusionviz.importers.aten.operators.table import WITHOUT_EFFECT
from fusionviz.importers.aten.operators.views import expanded
from fusionviz.importers.aten.program import AtenNode
from fusionviz.importers.aten.schemas import OperatorSchema, listed_schemas, view_operators
from fusionviz.importers.profile.events import dtype_numbered
from fusionviz.importers.profile.layouts import Strided, layouts_in
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import is_float, promoted
from fusionviz.ir.graph import Graph
from fusionviz.ir.limits import MAX_AXES
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, Tensor

UNKNOWN_ELEMENTWISE = "elementwise"
"""Stands for an operator that is not modelled, but whose GPU kernel is PyTorch's elementwise one."""
TRANSLATION_ERRORS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError)

_UNKNOWN_SHAPE = (1,) * MAX_AXES
"""Most translations find their result's shape. One that needs to be told it fails with this one."""
_SYNONYMS = {"cudnn_batch_norm": "batch_norm", "miopen_batch_norm": "batch_norm"}
_FLAGS = {"eq", "ne", "lt", "le", "gt", "ge", "all", "any", "isnan", "isinf", "isfinite", "isclose"}
_FRACTIONS = {"div", "true_divide", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "sigmoid", "reciprocal"}
_STATISTICS = ("norm", "attention", "_with_indices")
"""Only a backward pass reads the further results of the operators with these words."""
_LIKE_FIRST = ("norm", "embedding", "index", "gather", "scatter", "masked_fill", "attention")


class TraceEmitter(AtenEmitter):
    """Nothing is computed in advance, since the device did compute it."""

    kept_values = 16_384
    """No model file holds the constants, such as the tables of an interpolation."""

    def _folded(self, op: Op) -> Array | None:
        return None

    def uniform_value(self, name: str) -> float | None:
        return None

    def graph(
        self, name: str, inputs: Sequence[Tensor], weights: Sequence[Tensor], outputs: Sequence[str]
    ) -> Graph:
        self.known = {each: values for each, values in self.known.items() if not self.tensor(each).band}
        return super().graph(name, inputs, weights, outputs)

    def array(self, values: Array | float) -> str:
        if isinstance(values, np.ndarray):
            return super().array(values)
        return expanded(self, self.operand(values, self.result.dtype), self.result.shape)


class CallPlan(NamedTuple):
    operator: str
    keywords: Sequence[str]
    """The names of the last arguments."""
    results: Sequence[Tensor]
    reads: Sequence[int] = ()
    """Which of the call's tensors it reads."""
    is_elementwise: bool = False

    def emitted(
        self, emit: AtenEmitter, arguments: Sequence[Any], operands: Sequence[str], scope: str = ""
    ) -> list[str]:
        """The results' names. `operands` has a name for each tensor among the arguments."""
        names = iter(operands)

        def resolved(given: Any) -> Any:
            if isinstance(given, Strided):
                return next(names)
            return list(map(resolved, given)) if isinstance(given, tuple) else given

        values = list(map(resolved, arguments))
        count = len(values) - len(self.keywords)
        given = zip(self.keywords, values[count:], strict=True)
        keywords = {key: each for key, each in given if each is not None and key not in _IGNORED}
        while count and values[count - 1] is None:
            count -= 1
        emit.start(AtenNode("", f"aten.{self.operator}", (), {}, self.results[:1], None, scope))
        translation = _pointwise if self.operator == UNKNOWN_ELEMENTWISE else OPERATORS[self.operator]
        found = translation(emit, *values[:count], **keywords)
        results = [found] if isinstance(found, str) else [each for each in found if each]
        has_statistics = "backward" not in self.operator and any(map(self.operator.__contains__, _STATISTICS))
        return results[:1] if has_statistics else results


_IGNORED = {*WITHOUT_EFFECT, "out"}


def _pointwise(emit: AtenEmitter, *arguments: Any) -> str:
    return emit.typed("pointwise", *[each for each in arguments if isinstance(each, str)])


@lru_cache(maxsize=4096)
def plan_of(
    name: str, arguments: tuple[Any, ...], result: tuple[Shape, str] | None = None
) -> CallPlan | None:
    """None if the call must stay opaque. `result` is the shape and type of its first result, if known."""
    operator = AtenNode("", f"aten.{name}", (), {}, (), OperatorSchema(["self"])).pure_target
    operator, tensors = _SYNONYMS.get(operator, operator), list(layouts_in(arguments))
    if (
        result is None and operator in view_operators()
    ):  # Such as `expand_copy`, which must be told its shape.
        return None
    if operator not in OPERATORS and operator != UNKNOWN_ELEMENTWISE:
        return None
    if name.endswith("_") and not name.endswith("__") and tensors:
        result = tensors[0].shape, tensors[0].dtype
    for keywords in _keyword_lists(name, arguments):
        with suppress(*TRANSLATION_ERRORS):
            return _tried(operator, keywords, arguments, result)
    return None


def _tried(
    operator: str, keywords: Sequence[str], arguments: tuple[Any, ...], result: tuple[Shape, str] | None
) -> CallPlan:
    named = dict(zip(reversed(keywords), reversed(arguments), strict=False))
    tensors = [Tensor(f"%{at}", each.shape, each.dtype) for at, each in enumerate(layouts_in(arguments))]
    if result is None and isinstance(out := named.get("out"), Strided) and out.elements:
        result = out.shape, out.dtype
    rule = next((rule for word, rule in _SHAPES.items() if word in operator), None)
    shape = result[0] if result else rule(*arguments) if rule else _UNKNOWN_SHAPE
    dtype = (
        result[1] if result else dtype_numbered(named.get("dtype")) or _dtype(operator, arguments, tensors)
    )
    plan = CallPlan(operator, keywords, [Tensor("", shape, dtype)])
    emit = TraceEmitter(tensors, keeps_names=False)
    names = plan.emitted(emit, arguments, [each.name for each in tensors])
    needed, results = emit.ancestors(names), list(map(emit.tensor, names))
    ops = [op for op in emit.ops.values() if op.name in needed]
    is_right = results[0].shape == shape if result else len(results[0].shape) < MAX_AXES
    if any(op.family is Family.OPAQUE for op in ops) or not is_right:
        raise ValueError(operator)
    if result:
        results[0] = plan.results[0]
    is_elementwise = operator in ("copy", "fill") or (
        all(op.family is Family.ELEMENTWISE and not {"axis", "axes"} & op.attrs.keys() for op in ops)
        and all(name in emit.ops or name[0] == "%" or not emit.shape(name) for name in needed)
        and "norm" not in operator
    )
    reads = [at for at, each in enumerate(tensors) if each.name in needed]
    return CallPlan(operator, keywords, results, reads, is_elementwise)


@cache
def _overloads() -> dict[str, set[tuple[str, ...]]]:
    found: dict[str, set[tuple[str, ...]]] = {}
    for name, schema in listed_schemas().items():
        found.setdefault(name.split(".")[1], set()).add(tuple(schema.keywords))
    return found


def _keyword_lists(name: str, arguments: Sequence[Any]) -> Iterator[tuple[str, ...]]:
    """The overloads' keywords that suit the last arguments, the longest list first."""
    lists = {(), *_overloads().get(name, ())}
    for keywords in sorted(lists, key=lambda each: (-len(set(each) - {"out"}), len(each), each)):
        given = zip(reversed(keywords), reversed(arguments), strict=False)
        suits = all(isinstance(each, Strided) == (key == "out") or key == "attn_mask" for key, each in given)
        if suits and len(keywords) < len(arguments):
            yield keywords


def _dtype(operator: str, arguments: Sequence[Any], tensors: Sequence[Tensor]) -> str:
    if operator in _FLAGS or operator.startswith("logical_"):
        return "bool"
    if operator in ("argmax", "argmin", "count_nonzero"):
        return "int64"
    if operator == "arange":
        return next(layouts_in(arguments)).dtype if tensors else "int64"
    if operator in ("softmax", "log_softmax", "_softmax") and arguments[-1]:
        return dtype_numbered(arguments[-1]) or "float32"
    if any(word in operator for word in _LIKE_FIRST):
        return tensors[0].dtype
    # A number from Python is recorded as a tensor of no axes, in 64 bits.
    dtype = promoted([each for each in tensors if each.shape] or tensors[:1])
    has_fraction = any(isinstance(each, float) for each in arguments) or any(
        is_float(each.dtype) for each in tensors
    )
    if not is_float(dtype) and (has_fraction or operator in _FRACTIONS):
        return "float32"
    return "int64" if not is_float(dtype) and operator in ("sum", "cumsum", "prod") else dtype


def _convolved(x: Strided, weight: Strided, bias: object, *window: Any) -> Shape:
    """Only a transposed convolution needs to be told its result."""
    if len(window) < 6 or window[3] is not True:
        return x.shape
    stride, padding, dilation, _, extra, groups = window[:6]
    reach = np.multiply(dilation, np.subtract(weight.shape[2:], 1)) + 1
    image = np.subtract(x.shape[2:], 1) * stride - np.multiply(padding, 2) + reach + extra
    return (x.shape[0], weight.shape[1] * groups, *image.tolist())


def _resized(x: Strided, size: Shape | None, *rest: Any) -> Shape:
    size = size or tuple(int(each * scale) for each, scale in zip(x.shape[2:], rest[-1], strict=True))
    return (*x.shape[: -len(size)], *size)


def _with_extent(shape: Shape, axis: int, *extents: int, replaces: int = 1) -> Shape:
    axis %= len(shape) + 1 - replaces
    return (*shape[:axis], *extents, *shape[axis + replaces :])


def _range_length(*arguments: Any) -> Shape:
    numbers = [each for each in arguments[:3] if type(each) in (int, float)]
    start, end, step = (0, numbers[0], 1) if len(arguments) == 5 else (*numbers, 1)[:3]
    return (ceil((end - start) / step),)


_SHAPES: dict[str, Callable[..., Shape]] = {
    "_backward": lambda gradient, x, *_: x.shape,
    "attention": lambda query, key, value, *_: (*query.shape[:-1], value.shape[-1]),
    "convolution": _convolved,
    "adaptive_": _resized,
    "upsample_": _resized,
    "index_select": lambda x, axis, index, *_: _with_extent(x.shape, axis, index.elements),
    "gather": lambda x, axis, index, *_: index.shape,
    "stack": lambda parts, axis, *_: _with_extent(parts[0].shape, axis, len(parts), replaces=0),
    "repeat": lambda x, counts: tuple(np.multiply(x.permuted(range(len(counts))).shape, counts).tolist()),
    "_scaled_mm": lambda left, right, *_: (left.shape[0], right.shape[1]),
    "arange": _range_length,
}
"""By a part of the operator's name, the result's shape for the translations that must be told it."""
