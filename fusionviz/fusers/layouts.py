"""Follows the strides that PyTorch gives each tensor, to tell which views it has to copy."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fusionviz.fusers.calls import is_view
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import Shape

Strides = tuple[int, ...]


class Layouts:
    def __init__(self, graph: Graph, attentions: Collection[Sequence[str]]) -> None:
        """Inputs and weights are taken to be contiguous. `attentions` has the ops of each fused attention."""
        self._graph = graph
        products = ([name for name in ops if graph.op[name].kind == "matmul"] for ops in attentions)
        self._queries = {each: graph.op[scores].inputs[0] for scores, *others in products for each in others}
        self._strides = {each.name: _dense(each.shape) for each in (*graph.inputs, *graph.weights)}
        self.copied: set[str] = set()
        """The views that PyTorch makes contiguous."""
        any_layout = {name for ops in attentions for name in ops}
        for op in graph.ops:
            for name in () if op.name in any_layout else self._unreadable(op):
                if name in graph.op and is_view(graph.op[name]):
                    self._copy(name)
            if (strides := self._viewed(op) if is_view(op) else self._computed(op)) is None:
                self._copy(op.name)
            else:
                self._strides[op.name] = strides

    def written_views(self, name: str) -> tuple[str, ...]:
        """The views after a result that lead to the order in which it really lies in memory.

        Attention, for example, lays its result out like its queries, so merging the heads again is free.
        """
        graph, chain = self._graph, list[str]()
        if name not in self._queries and self._is_dense(name):
            return ()
        while len(graph.readers[name]) == 1 and name not in graph.output_set:
            op = graph.op[name := graph.readers[name][0]]
            if not is_view(op) or op.kind not in ("reshape", "transpose") or name in self.copied:
                break
            chain.append(name)
            if op.kind == "transpose" and self._is_dense(name):
                return tuple(chain)
        return ()

    def _copy(self, name: str) -> None:
        self.copied.add(name)
        self._strides[name] = _dense(self._graph.tensor[name].shape)

    def _unreadable(self, op: Op) -> list[str]:
        """The operands whose strides the op's kernel cannot take."""
        if op.declared:
            return []
        if op.kind == "matmul":
            has_rows_only = len(self._graph.tensor[op.inputs[1]].shape) <= 2
            return [name for name in op.inputs[:2] if not self._is_matrices(name, 1 if has_rows_only else 2)]
        if op.kind == "conv2d":
            order = _channels_last(len(op.result.shape))
            return [
                name for name in op.inputs[:2] if not (self._is_dense(name) or self._is_dense(name, order))
            ]
        needs_rows = op.access.normalizes and self._graph.from_pytorch
        return [name for name in op.inputs[:1] if needs_rows and not self._is_dense(name)]

    def _is_matrices(self, name: str, kept: int) -> bool:
        """cuBLAS needs one stride for the axes before the `kept` last, and a stride of 1 in a matrix."""
        shape = self._graph.tensor[name].shape
        strides = self._reshaped(name, (prod(shape[:-kept]), *shape[-kept:]))
        return strides is not None and (1 in strides[-2:] or 1 in shape[-2:] or len(shape) < 2)

    def _is_dense(self, name: str, order: Sequence[int] | None = None) -> bool:
        shape = self._graph.tensor[name].shape
        sides = zip(shape, self._strides[name], _dense(shape, order), strict=True)
        return all(size == 1 or own == wanted for size, own, wanted in sides)

    def _reshaped(self, name: str, shape: Shape) -> Strides | None:
        # None of this array's elements is ever read.
        layout = as_strided(np.empty(1, np.uint8), self._graph.tensor[name].shape, self._strides[name])
        try:
            return np.reshape(layout, shape, copy=False).strides
        except ValueError:
            return None

    def _viewed(self, op: Op) -> Strides | None:
        """None if no strides can express the view, or if the program asked for a copy of it."""
        source, shape = op.inputs[0], op.result.shape
        strides = self._strides[source]
        if self._graph.node_of[op.name].rpartition("/")[2].startswith(("contiguous_", "clone_")):
            return None
        if op.kind == "reshape":
            return self._reshaped(source, shape)
        if op.kind == "transpose":
            return tuple(strides[axis] for axis in op.attrs["perm"])
        if op.kind == "expand":
            sides = zip(self._graph.tensor[source].shape, strides, strict=True)
            return (0,) * (len(shape) - len(strides)) + tuple(step * (size > 1) for size, step in sides)
        steps = dict(zip(op.attrs["axes"], op.attrs["steps"], strict=True))
        if min(steps.values(), default=1) < 0:  # `flip` copies, since PyTorch has no negative strides.
            return None
        return tuple(step * (steps.get(at, 1) if shape[at] > 1 else 1) for at, step in enumerate(strides))

    def _computed(self, op: Op) -> Strides:
        shape, axes = op.result.shape, range(len(op.result.shape))
        if op.name in self._queries and len(shape) > 3 and not self._is_dense(self._queries[op.name]):
            return _dense(shape, [0, axes[-2], *axes[1:-2], axes[-1]])
        if op.attrs.get("channels_last"):
            return _dense(shape, _channels_last(len(shape)))
        if op.kind == "cast" and op.inputs and op.result.dtype == self._graph.tensor[op.inputs[0]].dtype:
            return _dense(shape)  # This is how a profile states `contiguous`.
        if op.family is Family.ELEMENTWISE or op.kind in ("maxpool", "argmaxpool", "avgpool"):
            # The result keeps the order of the first operand that is not broadcast.
            for name in op.inputs:
                own, strides = self._graph.tensor[name].shape, self._strides[name]
                is_whole = own == shape or (op.family is Family.WINDOW and len(own) == len(shape))
                if is_whole and all(step or size == 1 for size, step in zip(own, strides, strict=True)):
                    return _dense(shape, sorted(axes, key=strides.__getitem__, reverse=True))
        return _dense(shape)


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _dense(shape: Shape, order: Sequence[int] | None = None) -> Strides:
    """The strides of a tensor without gaps. `order` has its axes from the outermost to the innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)
