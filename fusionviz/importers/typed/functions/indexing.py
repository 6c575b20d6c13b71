"""Reading a tensor at indices."""

from typing import Any

from fusionviz.importers.typed.functions.arguments import checked_axis
from fusionviz.importers.typed.functions.table import AtenCall, function
from fusionviz.importers.typed.functions.views import reshape
from fusionviz.importers.typed.tracer import Traced, Tracer
from fusionviz.ir.errors import GraphError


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
    return call(input, checked_axis(len(input.shape), dim), _indices(index), shape=index.shape)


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
    result: Traced = reshape(call, x, [*shape, *x.shape[at:]])
    return result
