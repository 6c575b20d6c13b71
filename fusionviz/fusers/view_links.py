"""A graph with its views taken out. Each kernel then gets a copy of the views that it reads through.

The scores that attention's backward pass recomputes are treated as views, since they too are never stored.
"""

from collections.abc import Iterable

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.limits import obstacle
from fusionviz.fusers.recomputed_scores import recomputed_scores
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel, Schedule


class ViewLinks:
    def __init__(self, model: CostModel) -> None:
        self._model, self._graph = model, model.graph
        strided, self._renamings = _shared_views(self._graph)
        self.scores = list(recomputed_scores(self._graph))
        self._scores = {name for each in self.scores for name in each.ops}
        self._views = strided | self._renamings | self._scores
        self._link()
        if stuck := [name for name in self.sources if self._cannot_read_through(name)]:
            self._views -= {view for name in stuck for view in self.with_views((name,))}
            self._link()

    def with_views(self, ops: tuple[str, ...]) -> tuple[str, ...]:
        """The ops of a group's kernel. A reshape of what comes from outside is left to a free kernel."""
        graph, found = self._graph, set(ops)
        pending = [source for each in ops for source in graph.op[each].inputs]
        for name in pending:  # The loop appends to the list that it walks.
            chain = []
            while name in self._views and name not in found:
                if name in self._scores:
                    found.add(name)
                    pending += graph.op[name].inputs
                else:
                    chain.append(name)
                    name = graph.op[name].inputs[0]
            while chain and name not in found and graph.op[chain[-1]].is_free_reshape:
                chain.pop()
            found.update(chain)
        return graph.in_order(found)

    def stored(self, ops: tuple[str, ...]) -> list[str]:
        """What a group's kernel stores. Others load a renaming that it holds, and copy any other view."""
        graph, whole = self._graph, self.with_views(ops)
        inside = set(whole)
        copied = (inside & self._views) - self._renamings

        def is_read_outside(name: str) -> bool:
            return any(
                each not in inside or (each in copied and is_read_outside(each))
                for each in graph.readers[name]
            )

        return [
            name
            for name in whole
            if name not in copied and (name in graph.output_set or is_read_outside(name))
        ]

    def schedule(self, launched: Iterable[Kernel]) -> Schedule:
        """These kernels, with a free kernel for each reshape that none of them holds."""
        graph, kernels = self._graph, list[Kernel]()
        made = {tensor.name for tensor in (*graph.inputs, *graph.weights)}

        def add_reshapes(name: str) -> None:
            chain = []
            while name not in made:
                chain.append(name)
                name = graph.op[name].inputs[0]
            kernels.extend(Kernel((each,)) for each in reversed(chain))
            made.update(chain)

        for kernel in launched:
            for name in self._model.boundary(kernel.ops).reads:
                add_reshapes(name)
            kernels.append(kernel)
            made.update(kernel.ops)
        for name in graph.op:
            add_reshapes(name)
        return Schedule(tuple(kernels))

    def _link(self) -> None:
        """Connect the ops that are not views to the tensors behind the views that they read."""
        behind: dict[str, list[str]] = {}
        self.sources: dict[str, list[str]] = {}
        self.readers: dict[str, list[str]] = {name: [] for name in self._graph.tensor}
        for op in self._graph.ops:
            sources = list(dict.fromkeys(each for name in op.inputs for each in behind.get(name, [name])))
            if op.name in self._views:
                behind[op.name] = sources
                continue
            self.sources[op.name] = sources
            for name in sources:
                self.readers[name].append(op.name)

    def _cannot_read_through(self, name: str) -> bool:
        ops = self.with_views((name,))
        return len(ops) > 1 and obstacle(self._model, ops, [name]) is not None


def _shared_views(graph: Graph) -> tuple[set[str], set[str]]:
    """The views that need no kernel: those that an op reads through, and the reshapes that only rename."""
    renamings = set[str]()
    views = set[str]()
    for op in graph.ops:
        source = op.inputs[0] if op.inputs else None
        if op.is_free_reshape and source not in views:
            renamings.add(op.name)
        elif op.is_strided_view or op.is_free_reshape:
            is_read = graph.readers[op.name] and op.name not in graph.output_set
            if is_read and not _discards(graph, op):
                views.add(op.name)
    return views, renamings


def _discards(graph: Graph, op: Op) -> bool:
    """Whether a slice is all that is used of a result, so that its producer need not compute the rest."""
    source = op.inputs[0]
    is_only_use = source in graph.op and len(graph.readers[source]) == 1 and source not in graph.output_set
    return is_only_use and op.result.elements < graph.tensor[source].elements
