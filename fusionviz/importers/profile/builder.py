"""Emits the ops of a profiled step, kernel by kernel."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from fusionviz.importers.aten.operators.views import permute
from fusionviz.importers.profile.layouts import Strided, regroups, strided_view
from fusionviz.importers.profile.plans import TRANSLATION_ERRORS, TraceEmitter
from fusionviz.importers.profile.scopes import scopes_of
from fusionviz.importers.profile.values import Contents, LinkedCall, Reading
from fusionviz.ir.graph import IMPORT_REVISION, Graph
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import Tensor

_MOST_OPERANDS = 64
_HIGHEST_BANDWIDTH = 2e13
"""In bytes a second. It is more than any device's cache delivers."""
_MOST_OPS = 32
"""A call that would become more ops than a kernel may hold stays opaque."""


class ProfileBuilder:
    """The tensors of the graph are row-major, so a value's axes are put in their order in memory.

    A channels-last image is the exception. It keeps its axes, since convolutions and pools take only those.
    """

    def __init__(self, nodes: Sequence[LinkedCall]) -> None:
        self._nodes, self._emit = nodes, TraceEmitter((), keeps_names=False)
        self._names: dict[Contents, str] = {}
        self._images: set[Contents] = set()
        """The values that are held as channels-last images."""
        self._sources: dict[str, Contents] = {}
        self._kernels: list[tuple[LinkedCall | None, dict[str, Op], list[str]]] = []
        """Each with its ops and its results. One without a node only renames, and takes no time."""

    def build(self, name: str) -> tuple[Graph, list[tuple[LinkedCall | None, tuple[str, ...]]]]:
        emit = self._emit
        for node, scope in zip(
            self._nodes, scopes_of([each.launch.call for each in self._nodes]), strict=True
        ):
            emit.scope = scope
            for read in node.reads.values():
                self._provide(read.value)
            with suppress(*TRANSLATION_ERRORS):
                if node.plan:
                    self._close(node, self._translated(node, scope))
                    continue
            emit.ops = {}
            self._add_opaque(node)
        needed, outputs, kernels = set[str](), list[str](), []
        for owner, ops, results in reversed(self._kernels):
            unread = [each for each in results if each not in needed] if owner else []
            if owner and "backward" not in owner.name:  # A gradient is computed even if nothing reads it.
                unread = unread[:1] if unread == results else []
            outputs += reversed(unread)
            needed.update(unread)
            for op in reversed(ops.values()):
                needed.update(op.inputs if op.name in needed else ())
            if kept := tuple(filter(needed.__contains__, ops)):
                kernels.append((owner, kept))
        kernels.reverse()
        emit.ops = {name: op for _, ops, _ in self._kernels for name, op in ops.items()}
        sources = [(emit.tensor(each), value) for each, value in self._sources.items() if each in needed]
        inputs = [tensor for tensor, value in sources if not value.is_weight]
        graph = emit.graph(
            name, inputs, [tensor for tensor, value in sources if value.is_weight], outputs[::-1]
        )
        origins = {
            op: f"{graph.op[op].scope}/{owner.name}_{at}".removeprefix("/")
            for at, (owner, ops) in enumerate(kernels)
            if owner
            for op in ops
        }
        return replace(graph, origins=origins, from_pytorch=True, import_revision=IMPORT_REVISION), kernels

    def _close(self, node: LinkedCall | None, results: list[str]) -> None:
        """End a kernel. The emitter then forgets its ops, so that it merges no later view into them."""
        ops, self._emit.ops = self._emit.ops, {}
        scattered = {op.inputs[0] for op in ops.values() if op.kind == "scatter"}
        for op in [op for op in ops.values() if op.kind == "reshape" and op.inputs[0] not in ops]:
            # These get free kernels. A scatter needs a stored tensor, and a regrouping cuts across tiles.
            is_apart = op.name in scattered or regroups(self._emit.shape(op.inputs[0]), op.result.shape)
            if is_apart and op.name not in results:
                self._kernels.append((None, {op.name: ops.pop(op.name)}, []))
        self._kernels.append((node, ops, results))

    def _provide(self, value: Contents) -> None:
        """Give a tensor to a value that no kernel computes: a source, or memory that was written in parts."""
        whole, waiting = value, []
        while value not in self._names and value.update:
            waiting.append(value.update[1].value)
            value = value.update[0]
        if value not in self._names:
            kind = "input" if not value.is_weight else "weight" if value.layout.shape else "number"
            self._names[value] = name = self._emit.constant(self._tensor(kind, value))
            self._sources[name] = value
        if waiting:
            self._add_renaming("parts", whole, [value, *waiting])

    def _tensor(self, name: str, value: Contents) -> Tensor:
        layout = value.layout
        if layout.is_channels_last:
            self._images.add(value)
        shape = layout.shape if value in self._images else layout.permuted(layout.order).shape
        return Tensor(name, shape, layout.dtype or "float32")

    def _add_renaming(self, name: str, value: Contents, sources: Sequence[Contents]) -> None:
        operands = [self._names[each] for each in sources if each in self._names][:_MOST_OPERANDS]
        self._emit.node_name = name
        self._names[value] = self._emit.opaque(
            name, operands, self._tensor(name, value), measured_seconds=0, read_shares=[0] * len(operands)
        )
        self._close(None, [])

    def _add_opaque(self, node: LinkedCall) -> None:
        """An op has one result, so each further result that is read gets an op that takes no time."""
        read = [each for each in node.results if each.first_read < inf]
        first, *others = read or node.results[:1] or [Contents(Strided.of((), None, "uint8"))]
        operands = dict.fromkeys(self._names[each.value] for _, each in sorted(node.reads.items()))
        self._emit.node_name = name = node.transfer or re.sub(r"[<(].*|/", "", node.name).strip() or "kernel"
        result = self._tensor(name, first)
        # An operand that no device could read in this time, such as a paged cache, is read only in part.
        most = node.launch.seconds * _HIGHEST_BANDWIDTH
        sizes = [self._emit.tensor(each).nbytes for each in operands]
        shares = (
            [most / 10 / size if size > most else 1 for size in sizes] if max([0, *sizes]) > most else None
        )
        self._names[first] = self._emit.opaque(
            name, list(operands), result, measured_seconds=node.launch.seconds, read_shares=shares
        )
        self._close(node, [self._names[first]])
        for each in others:
            self._add_renaming(f"{name}_result", each, [first])

    def _translated(self, node: LinkedCall, scope: str) -> list[str]:
        assert node.plan is not None
        emit, plan, layout = self._emit, node.plan, node.results[0].layout
        reads = node.reads
        has_images = any(each.value in self._images for each in reads.values())
        is_image = layout.is_channels_last and (has_images or not plan.is_elementwise)
        # Like PyTorch's own kernel, an elementwise op runs over its result in the order of memory.
        order = layout.order if plan.is_elementwise and not is_image else [*layout.axes]
        if order != [*layout.axes]:
            plan = plan._replace(results=[replace(plan.results[0], shape=layout.permuted(order).shape)])
            reads = {
                at: each._replace(layout=each.layout.permuted(order)) if each.layout.shape else each
                for at, each in reads.items()
            }
        emit.node_name = node.name
        operands = [
            self._operand(reads[at])
            if at in reads
            else emit.constant(Tensor("unread", each.shape, each.dtype))
            for at, each in enumerate(node.tensors)
        ]
        found, results = plan.emitted(emit, node.launch.arguments, operands, scope), []
        for name, value in zip(found, node.results, strict=False):
            if (op := emit.ops.get(name)) and op.kind == "conv2d" and reads[0].layout.is_channels_last:
                name = emit("conv2d", *op.inputs, **{**op.attrs, "channels_last": True})
            is_copy = (
                name in operands
                or name not in emit.ops
                or (emit.ops[name].is_free_reshape and plan.is_elementwise)
            )
            if is_copy or emit.tensor(name).dtype != value.layout.dtype:
                name = emit("cast", name, dtype=value.layout.dtype)
            if is_image:
                self._images.add(value)
            elif not plan.is_elementwise:
                name = permute(emit, name, value.layout.order)
            results.append(name)
        if not _is_one_kernel({name: emit.ops[name] for name in emit.ancestors(results) & emit.ops.keys()}):
            raise ValueError(node.name)
        self._names |= dict(zip(node.results, results, strict=False))
        return results

    def _operand(self, read: Reading) -> str:
        emit, (value, layout) = self._emit, read
        name = self._names[value]
        if value in self._images:
            if layout[:4] == value.layout[:4]:
                return name
            name = permute(emit, name, value.layout.order)
        return strided_view(emit, name, layout)


def _is_one_kernel(ops: Mapping[str, Op]) -> bool:
    """A scatter must write into a stored tensor, and its result is whole only when its kernel has ended."""
    for op in [op for op in ops.values() if op.kind == "scatter"]:
        base = ops.get(op.inputs[0])
        is_stored = base is None or (base.kind == "reshape" and base.inputs[0] not in ops)
        if not is_stored or any(op.name in other.inputs for other in ops.values()):
            return False
    return sum(not op.is_free_reshape for op in ops.values()) <= _MOST_OPS
