"""Recognises the causal and sliding-window masks among a model's constants, and makes them bands."""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace

import numpy as np

from fusionviz.importers.diagonals import diagonals_of
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Band

MOST_ELEMENTS = 2**24
"""The limit on a step towards a mask that cannot be held as one value for each diagonal."""


def with_bands(graph: Graph, value_of: Callable[[str], Array | None], computed: Container[str]) -> Graph:
    """`computed` has the weights that the model computes from constants, and does not store."""
    weights = {weight.name: weight for weight in graph.weights}
    for name, high_is_visible in _constants_before_softmaxes(graph):
        weight = weights[name]
        if weight.band or len(weight.shape) < 2 or weight.shape[-1] < 2 or not weight.elements:
            continue
        array = value_of(name)
        band = None if array is None else _band_of(array, high_is_visible)
        # A stored tensor that holds one value is more likely a parameter than a mask that hides nothing.
        if band and (band[:2] != (None, None) or name in computed):
            weights[name] = replace(weight, band=band, values=None, source=None)
    return replace(graph, weights=tuple(weights.values()))


def _constants_before_softmaxes(graph: Graph) -> Iterator[tuple[str, bool]]:
    """The weights that reach a softmax or an exp elementwise, and whether a high value keeps a score."""
    pending = [(op.inputs[0], True) for op in graph.ops if op.kind in ("softmax", "exp")]
    seen = set()
    while pending:
        name, high_is_visible = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        if name in graph.weight_names:
            yield name, high_is_visible
        elif (op := graph.op.get(name)) and op.family in (Family.ELEMENTWISE, Family.VIEW):
            pending += [
                (each, high_is_visible != _inverts(graph, op, at)) for at, each in enumerate(op.inputs)
            ]


def _inverts(graph: Graph, op: Op, position: int) -> bool:
    """Whether a higher value of this operand lowers the result. A `where` hides with its smaller branch."""
    if op.kind == "where":
        chosen, otherwise = (graph.tensor[name].elements for name in op.inputs[1:])
        return position == 0 and (chosen < otherwise or op.inputs[1] in graph.weight_names)
    if op.kind == "mul":
        return any(
            max(graph.tensor[name].values or (0,)) < 0 for name in op.inputs if name != op.inputs[position]
        )
    return op.kind in ("not", "neg") or (op.kind, position) == ("sub", 1)


def _band_of(array: Array, high_is_visible: bool) -> Band | None:
    if (found := diagonals_of(array)) is None:
        return None
    values, first = found.astype(np.float64), 1 - array.shape[-2]
    low, high = float(values.min()), float(values.max())
    inside, outside = (high, low) if high_is_visible else (low, high)
    if low == high:
        is_flags = array.dtype == bool
        hides_nothing = inside == (high_is_visible if is_flags else 0)
        return Band(None, None, inside, 1 - inside if is_flags else -np.inf) if hides_nothing else None
    visible = np.flatnonzero(values == inside)
    if not len(visible) or len(visible) + np.count_nonzero(values == outside) < len(values):
        return None
    start, end = int(visible[0]), int(visible[-1])
    if end - start >= len(visible):
        return None
    return Band(
        first + start if start else None, first + end if end < len(values) - 1 else None, inside, outside
    )
