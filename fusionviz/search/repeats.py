"""Finds where a set of ops occurs again.

Repeated layers list their ops in the same order, so a repeat is the same op numbers plus a constant.
"""

from collections.abc import Iterator

from fusionviz.search.schedules import PlanStep
from fusionviz.search.space import Space, Tensors


class Repeats:
    def __init__(self, space: Space) -> None:
        self._space, graph = space, space.graph
        alike: dict[object, list[int]] = {}
        self._likes = []
        for index, op in enumerate(graph.ops):
            shapes = [graph.tensor[name].shape for name in op.inputs]
            key = op.kind, op.attrs, op.flops, len(space.readers[index]), index in space.outputs, *shapes
            self._likes.append(alike.setdefault(key, []))
            self._likes[-1].append(index)

    def shifts(self, ops: Tensors) -> Iterator[int]:
        """Each offset at which ops of the same kinds and shapes are connected in the same way."""
        likes, sources = self._likes, self._space.sources
        anchor = min(ops, key=lambda op: (len(likes[op]), op))
        for shift in (like - anchor for like in likes[anchor] if like != anchor):
            if all(0 <= op + shift < len(likes) and likes[op + shift] is likes[op] for op in ops):
                moved = _moved(ops, shift)
                if all(sources[op + shift] & moved == _moved(sources[op] & ops, shift) for op in ops):
                    yield shift

    def shifted(self, step: PlanStep, shift: int) -> PlanStep:
        results = self._space.results(step.hot)
        return PlanStep(_moved(step.ops, shift), _moved(results, shift) | (step.hot - results))


def _moved(tensors: Tensors, shift: int) -> Tensors:
    return frozenset([index + shift for index in tensors])
