"""Applies ATen translations to a text's tensors, and remembers the variable and the lines of each op."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators import OPERATORS
from fusionviz.importers.aten.program import AtenNode, TorchName, dtype_named
from fusionviz.importers.aten.schemas import view_operators
from fusionviz.importers.typed.limits import MAX_FOLDED, MAX_TABLE, MAX_TEXT_OPS
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import GraphError
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, Tensor

_MAKE_TABLES = ("arange", "tril", "triu", "gather", "scaled_dot_product_attention")
_FOLDED_WHOLE = ("reshape", "concat", "pad", "gather", "reduce", "matmul")
"""The kinds of op, besides elementwise ones and views, whose work follows from their sizes and MACs."""
_TAKE_STRINGS = ("einsum", "gelu", "div", "conv1d", "conv2d", "conv3d")


@dataclass(eq=False)
class Traced:
    """A tensor in the text. Like PyTorch's, it is one object however many variables hold it."""

    name: str
    shape: Shape
    dtype: str
    is_read: bool = False
    shares_memory: bool = False

    def __repr__(self) -> str:
        return f"a {self.dtype} tensor of shape {list(self.shape)}"


def items_in(value: Any) -> Iterator[Any]:
    """The value, and everything in it if it is a list or a tuple."""
    pending = [value]
    while pending:
        yield (item := pending.pop())
        pending += reversed(item) if isinstance(item, list | tuple) else ()


class Tracer(AtenEmitter):
    def __init__(self) -> None:
        super().__init__([], keeps_names=False)
        self.variable = ""
        """The variable that the present statement assigns, after those of the calls that led to it."""
        self.present_lines: tuple[int, ...] = ()
        """The lines of those calls, and then the present one."""
        self.labels: dict[str, str] = {}
        """For each tensor in the order of their making, the name that it should have in the graph."""
        self.lines: dict[str, tuple[int, ...]] = {}
        self.sources: dict[str, bool] = {}
        """For each input or weight, whether it is a weight."""
        self._folding_left, self._table_left = MAX_FOLDED, MAX_TABLE

    def unique(self, name: str) -> str:
        if len(self.labels) >= MAX_TEXT_OPS:
            raise GraphError(f"the text makes more than {MAX_TEXT_OPS:,} ops and tensors, which is the limit")
        own = f"%{len(self.labels)}"
        self.labels[own], self.lines[own] = f"{self.variable}.{name}", self.present_lines
        if (filled := name.removesuffix(" fill")) in self.labels:
            self.labels[own], self.lines[own] = f"{self.labels[filled]}.fill", self.lines[filled]
        return own

    def source(self, shape: Sequence[int], dtype: str, *, is_weight: bool = False) -> Traced:
        name = self.constant(Tensor("weight" if is_weight else "input", tuple(shape), dtype))
        self.sources[name] = is_weight
        return self._traced(name)

    def apply(
        self,
        operator: str,
        *arguments: Any,
        shape: Sequence[int] | None = None,
        dtype: TorchName | str | None = None,
        results: int | None = None,
        **keywords: Any,
    ) -> Any:
        """An operator's first result, or a tuple of so many `results`.

        Most translations find their `shape`. Without a `dtype`, the result has that of the first operand.
        """
        given = list(items_in([*arguments, *keywords.values()]))
        operands = [each for each in given if isinstance(each, Traced)]
        if operator not in _TAKE_STRINGS and any(isinstance(each, str) for each in given):
            raise TypeError("it takes no string")
        if (results or 0) > MAX_TEXT_OPS:
            raise GraphError(f"it has more than {MAX_TEXT_OPS:,} results, which is the limit")
        named = dtype or operands[0].dtype
        wanted = dtype_named(named.name) if isinstance(named, TorchName) else named
        result = Tensor("", operands[0].shape if shape is None else tuple(shape), wanted)
        if operator in _MAKE_TABLES:
            self._table_left -= max(map(sum, [result.shape, *(each.shape for each in operands)]))
            if self._table_left < 0:
                raise GraphError(f"the text lists more than {MAX_TABLE:,} positions, which is the limit")
        node = f"{operator}_{len(self.labels)}"
        self.start(AtenNode(node, f"aten.{operator}", [named], {}, [result] * (results or 1), None))
        found = OPERATORS[operator](
            self, *_named(arguments), **{key: _named(each) for key, each in keywords.items()}
        )
        first, *others = [found] if isinstance(found, str) else filter(None, found)
        made = list(map(self._traced, [self.cast(first, wanted), *others][: results or 1]))
        for each in operands:
            each.is_read = True
        is_view = operator in view_operators() and operands[0].dtype == wanted
        for each in (operands[0], *made) if is_view or (operator == "einsum" and not operands[1:]) else ():
            each.shares_memory = True
        return tuple(made) if results else made[0]

    def uniform_value(self, name: str) -> float | None:
        return None if self.tensor(name).band else super().uniform_value(name)

    def _traced(self, name: str) -> Traced:
        tensor = self.tensor(name)
        if not tensor.elements:
            raise GraphError(f"a tensor of shape {list(tensor.shape)} has no elements")
        return Traced(name, tensor.shape, tensor.dtype)

    def _folded(self, op: Op) -> Array | None:
        if not all(each in self.known for each in op.inputs):
            return None
        arrays = [self.known[each] for each in op.inputs]
        if op.family is Family.ELEMENTWISE or op.kind in ("transpose", "slice", "expand"):
            stored = (
                [size if step else 1 for size, step in zip(x.shape, x.strides, strict=True)] for x in arrays
            )
            held = prod(np.broadcast_shapes(*stored))
            work = 1 if held == 1 else max(held, op.result.elements)  # A single value stays one.
        elif op.kind in _FOLDED_WHOLE:
            work = max(op.result.elements, op.macs, *(each.size for each in arrays))
        else:
            return None
        if work > min(self._folding_left, MAX_FOLDED // 4):
            return None
        self._folding_left -= work
        return super()._folded(op)


def _named(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_named, value))
    return value.name if isinstance(value, Traced) else value
