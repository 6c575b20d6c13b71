"""Picks from a step's calls those that ran a kernel, made a view or allocated a tensor."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fusionviz.importers.aten.operators import OPERATORS
from fusionviz.importers.aten.schemas import view_operators
from fusionviz.importers.profile.events import DeviceWork, Step, TracedCall, dtype_numbered, in_seconds
from fusionviz.importers.profile.layouts import Strided

_RESHAPES = ("view", "_unsafe_view", "_reshape_alias")
_ALLOCATIONS = {"empty": 1, "empty_strided": 2, "empty_like": 1}
"""With the position of the argument that gives the type."""
_WITHOUT_WORK = {
    "resize_",
    "set_",
    "result_type",
    "is_nonzero",
    "item",
    "_local_scalar_dense",
    "record_stream",
}
_WITHOUT_WORK |= {"_has_compatible_shallow_copy_type", "is_same_size", "_unsafe_view", *_ALLOCATIONS}
_WRAPPERS = {"clone", "_to_copy", "type_as", "dropout", "feature_dropout", "einsum", "pad", "new_empty"}
_WRAPPERS |= {"scaled_dot_product_attention", "_scaled_dot_product_attention_math", "broadcast_tensors"}
_WRAPPERS |= {f"conv_transpose{rank}d" for rank in (1, 2, 3)} | {"_native_multi_head_attention"}
_WRAPPERS |= {
    form.format(value) for form in ("{}", "{}_like", "new_{}") for value in ("zeros", "ones", "full")
}
"""These only call other operators, if they do anything."""
_OUTER = {"linear", "matmul", "embedding", "layer_norm", "group_norm", "softmax", "relu", "relu_", "stack"}
_OUTER |= {"batch_norm", "max_pool2d", "adaptive_avg_pool2d", "repeat", "zero_"}
"""One of these that launches through a single inner call stands for it, as in an exported graph."""
_PRODUCTS = {"mm", "addmm", "bmm", "convolution"}


@dataclass(eq=False)
class Launch:
    """A call that becomes a kernel of the schedule."""

    call: TracedCall
    arguments: tuple[Any, ...]
    work: Sequence[DeviceWork]

    @property
    def seconds(self) -> float:
        return in_seconds(sum(each.duration for each in self.work))


class ViewCall(NamedTuple):
    call: TracedCall
    base: Strided
    results: Sequence[Strided]
    """Their offsets count from the start of the storage."""


class Blank(NamedTuple):
    """A tensor that was allocated, and that a later call will write."""

    call: TracedCall
    layout: Strided


TraceAction = Launch | ViewCall | Blank


def actions_of(step: Step) -> list[TraceAction]:
    found = [each for call in step.calls for each in _actions(call, on_gpu=step.gpu is not None)]
    return sorted(found, key=_time)


def _time(action: TraceAction) -> float:
    """A custom op that calls others besides its own kernels is taken to run after them."""
    return action.call.start if action.call.operator else action.call.end


def _actions(call: TracedCall, *, on_gpu: bool) -> Iterator[TraceAction]:
    if not on_gpu and _computes(call):
        yield Launch(call, call.arguments(), [DeviceWork(call.name, call.start, call.end - call.start)])
        return
    if call.operator in _ALLOCATIONS:
        yield from (Blank(call, each) for each in allocated(call))
        return
    launching = [each for each in call.tree() if each.work]
    if not launching and _is_view(call):
        yield from _view(call)
    elif launching and _is_whole(call, launching):
        yield Launch(call, call.arguments(), [work for each in launching for work in each.work])
    elif launching and call.operator == "_convolution":
        yield from _convolution(call)
    elif launching or not on_gpu or not call.operator:
        for child in call.children:
            if not call.work or any(each.work for each in child.tree()):
                yield from _actions(child, on_gpu=on_gpu)
        if call.work:
            yield Launch(call, call.arguments(), call.work)


def _is_view(call: TracedCall) -> bool:
    """On a CPU, a `reshape` or a `to` that copies shows only by the call of `copy_` inside it."""
    may_view = call.operator.removesuffix("_") in view_operators() or call.operator in _RESHAPES
    return may_view and all(each.operator != "copy_" for each in call.tree())


def _is_whole(call: TracedCall, launching: Sequence[TracedCall]) -> bool:
    """Whether all that runs inside the call counts as one kernel."""
    name = call.operator
    if name.startswith("_scaled_dot_product"):
        return name not in _WRAPPERS
    is_only_wrapped = name in _OUTER and len(launching) == 1
    return bool(name and call.work) or is_only_wrapped or name == "constant_pad_nd"


def _computes(call: TracedCall) -> bool:
    """Whether a call on a CPU does arithmetic or moves data by itself."""
    name = call.operator
    if not name:
        is_custom = "::" in call.name and not call.name.startswith(("autograd::", "torch::"))
        return is_custom and not any(_computes(each) for each in call.tree() if each.operator)
    if name in _WITHOUT_WORK or name in _WRAPPERS or name.removesuffix("_") in view_operators():
        return False
    return name.removesuffix("_") in OPERATORS or _PRODUCTS.isdisjoint(each.operator for each in call.tree())


def _convolution(call: TracedCall) -> Iterator[TraceAction]:
    """Each library's own operator has other arguments, so those of `_convolution` stand for them."""
    x, weight, bias, *rest = call.arguments()
    added = [each for each in call.children if each.operator == "add_"]
    work = [
        work for child in call.children if child not in added for each in child.tree() for work in each.work
    ]
    yield Launch(call, (x, weight, None if added else bias, *rest), work)
    for each in added:
        yield Launch(each, each.arguments(), each.work)


def allocated(call: TracedCall) -> Iterator[Strided]:
    """The tensor that a call such as `empty` makes, if the trace records its sizes."""
    arguments = call.arguments()
    if call.operator in _ALLOCATIONS and arguments[2:] and isinstance(like := arguments[0], tuple):
        dtype = dtype_numbered(arguments[_ALLOCATIONS[call.operator]])
        if isinstance(like, Strided):
            yield Strided.of(like.shape, None, dtype or like.dtype)
        else:
            yield Strided.of(like, None, dtype)


def _view(call: TracedCall) -> Iterator[ViewCall]:
    """Every view ends in calls of `view` or `as_strided`, whose arguments are the result's sizes."""
    leaves = [each for each in call.tree() if each.operator.rstrip("_") in (*_RESHAPES, "as_strided")]
    results = []
    for leaf in leaves:
        with suppress(ValueError, TypeError):  # An older trace lacks the sizes.
            base, shape, *rest = leaf.arguments()
            if rest:
                results.append(Strided.of(shape, rest[0], base.dtype, (rest[1:] and rest[1]) or 0))
            elif dtype := dtype_numbered(shape):
                results.append(base._replace(dtype=dtype))
            else:
                # No element is ever read, so one byte can stand for all of them.
                array = as_strided(np.empty(1, np.uint8), base.shape, base.strides).reshape(shape, copy=False)
                results.append(Strided.of(array.shape, array.strides, base.dtype))
    if results and isinstance(base := call.arguments()[0], Strided):
        is_split = any(word in call.name for word in ("split", "chunk", "unbind"))
        yield ViewCall(call, base, results if is_split else results[-1:])
