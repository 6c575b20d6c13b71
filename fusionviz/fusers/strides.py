"""Passes transposes, slices and expands on as strides, as a framework does, so that they are not kernels."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fusion
from fusionviz.fusers.limits import is_far_slower, obstacle
from fusionviz.ir.schedule import Kernel, Schedule

_INTO_READER = "a view is passed on as strides, so its reader reads through it"
_INTO_PRODUCER = "no reader can take the view as strides, so its producer writes through it"


def with_strided_views(model: CostModel, fusion: Fusion, copied: Collection[str] = ()) -> Fusion:
    """Move each view that would be a copy into the kernels that read it, or else into its producer's.

    A kernel with a matmul or a convolution takes none of the views in `copied`.
    """
    if not any(op.is_strided_view for op in model.graph.ops):
        return fusion
    views = _Views(model, fusion.schedule, copied)
    for index in reversed(range(len(views.kernels))):
        views.read_through(index)
    for index in range(len(views.kernels)):
        views.write_through(index)
    pairs = zip(fusion.schedule.kernels, views.kernels, strict=True)
    kernels = [old if old.ops == ops else Kernel(ops, name=old.name) for old, ops in pairs if ops]
    return replace(fusion, schedule=Schedule(tuple(kernels)), decisions=(*fusion.decisions, *views.decisions))


class _Views:
    def __init__(self, model: CostModel, schedule: Schedule, copied: Collection[str]) -> None:
        self._model, self._graph, self._copied = model, model.graph, copied
        self.kernels = [kernel.ops for kernel in schedule.kernels]
        self.decisions: list[Decision] = []
        self._holders: dict[str, set[int]] = {name: set() for name in self._graph.op}
        for index, ops in enumerate(self.kernels):
            for name in ops:
                self._holders[name].add(index)

    def read_through(self, index: int) -> None:
        """Copy into a kernel the views behind its operands."""
        graph, ops = self._graph, self.kernels[index]
        if not ops or self._is_only_views(ops):
            return
        chains = [chain for name in self._model.boundary(ops).reads if (chain := self._views_behind(name))]
        if len(chains) > 1 and self._take(index, graph.in_order(name for each in chains for name in each)):
            return
        for chain in chains:
            self._take(index, chain)

    def write_through(self, index: int) -> None:
        """Move a kernel that holds only views to the end of the kernel that computes their source."""
        graph, ops = self._graph, self.kernels[index]
        if not self._is_only_views(ops) or not self._model.boundary(ops).size:
            return
        (source, *others), moved = self._model.boundary(ops).reads, [index]
        while source in graph.op and not self._model.boundary(self.kernels[self._home(source)]).size:
            moved.append(self._home(source))
            source, *more = self._model.boundary(self.kernels[moved[-1]]).reads
            others += more
        if others or source not in graph.op:
            return
        home, views = self._home(source), graph.in_order(name for at in moved for name in self.kernels[at])
        if joined := self._joined(home, views):
            self._change(
                {**dict.fromkeys(moved, ()), home: joined}, self.kernels[home], views, _INTO_PRODUCER
            )

    def _take(self, index: int, views: tuple[str, ...]) -> bool:
        if not (joined := self._joined(index, views)):
            return False
        changed = {index: joined}

        def held(at: int) -> tuple[str, ...]:
            return changed.get(at, self.kernels[at])

        for name in reversed(views):
            readers = self._graph.readers[name]
            places = {at for each in readers for at in (*self._holders[each], index) if each in held(at)}
            if all(name in held(at) for at in places):
                for at in self._holders[name] - places:
                    changed[at] = tuple(each for each in held(at) if each != name)
        self._change(changed, views, self.kernels[index], _INTO_READER)
        return True

    def _joined(self, index: int, views: tuple[str, ...]) -> tuple[str, ...] | None:
        ops = self.kernels[index]
        joined = self._graph.in_order(ops + views)
        if any(name in self._copied for name in views) and any(
            self._graph.op[name].access.contracts for name in ops
        ):
            return None
        if joined == ops or obstacle(self._model, joined) or is_far_slower(self._model, joined, (views, ops)):
            return None
        return joined

    def _change(
        self,
        changed: Mapping[int, tuple[str, ...]],
        left: tuple[str, ...],
        right: tuple[str, ...],
        reason: str,
    ) -> None:
        replaced = tuple(self.kernels[at] for at in changed)
        for at, ops in changed.items():
            for name in self.kernels[at]:
                self._holders[name].remove(at)
            for name in ops:
                self._holders[name].add(at)
            self.kernels[at] = ops
        formed = tuple(filter(None, changed.values()))
        self.decisions.append(Decision(left, right, True, reason, formed, replaced=replaced))

    def _views_behind(self, name: str) -> tuple[str, ...]:
        """The views that lead to a tensor, from the first one that would be a copy."""
        graph, chain = self._graph, []
        while (op := graph.op.get(name)) and name not in graph.output_set and self._is_only_views([name]):
            chain.append(op)
            name = op.inputs[0]
        # The views that end their source's kernel cost nothing there, unless they repeat its elements.
        is_epilogue = name in graph.op
        while chain:
            op = chain[-1]
            is_epilogue = is_epilogue and self._home(op.name) == self._home(name)
            repeats = op.result.elements > graph.tensor[op.inputs[0]].elements
            if op.is_strided_view and (repeats or not is_epilogue):
                break
            chain.pop()
        return tuple(op.name for op in reversed(chain))

    def _home(self, name: str) -> int:
        return min(self._holders[name])

    def _is_only_views(self, names: Iterable[str]) -> bool:
        ops = [self._graph.op[name] for name in names]
        return bool(ops) and all(op.is_strided_view or op.is_free_reshape for op in ops)
