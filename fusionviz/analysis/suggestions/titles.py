"""Names edits as an engineer would, such as "Fuse bias and GELU into their matmul"."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile

from fusionviz.analysis.composites import composites
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel
from fusionviz.project.patterns import ROLES
from fusionviz.tiling.updates import surely_in_place

FUSE_ATTENTION = "Fuse attention"
_KIND_NAMES = {
    "mul": "multiply",
    "div": "divide",
    "sub": "subtract",
    "neg": "negate",
    "gelu": "GELU",
    "relu": "ReLU",
    "silu": "SiLU",
    "conv2d": "convolution",
    "batchnorm": "batch norm",
    "layernorm": "layer norm",
    "rmsnorm": "RMS norm",
    "maxpool": "max pool",
    "argmaxpool": "max pool",
    "avgpool": "average pool",
    **{kind: kind.upper() for kind in ("and", "or", "xor", "not")},
}
_LONGEST_PROJECTION = 2
_MOST_NAMES = 3
_PART = "part of the "


class OpNames:
    """What each op of a graph is called. The seven ops of a spelled-out layer norm are all "layer norm"."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        found, self._composite_of = composites(graph)
        self.composites = [each.ops for each in found]
        """The ops of each attention, norm, GELU and rotary embedding that the graph spells out."""
        self._updates = set(surely_in_place(graph, Kernel(tuple(graph.op))))
        self._names = {op.name: self._own_name(op) for op in graph.ops}
        self._names |= {name: each.name for name, each in self._composite_of.items()}
        self._composite_names = {each.name for each in found} | {"GELU", "layer norm", "RMS norm"}

    def of_op(self, name: str) -> str:
        return self._names[name]

    def of_edge(self, storage: str, tensor: str, kernel: Sequence[str]) -> tuple[str, str]:
        """What to call a tensor, which lies in `storage`, and the kernel that reads it."""
        graph, reader = self._graph, self.of_kernel(kernel)
        if storage not in graph.op:
            return "the weight" if storage in graph.weight_names else "the input", f"the {reader}"
        producer, whole = self.of_op(storage), self._composite_of.get(storage)
        first = next(name for name in kernel if tensor in graph.op[name].inputs)
        if whole and first in whole.ops:  # The edge lies inside an attention, a norm or the like.
            return f"the {self._own_name(graph.op[storage])}'s result", f"the rest of the {whole.name}"
        return f"the {producer}'s result", f"the next {reader}" if producer == reader else f"the {reader}"

    def of_kernel(self, ops: Sequence[str]) -> str:
        """A kernel is called after the op in it that does the most work."""
        op = self._graph.op
        main = max(ops, key=lambda name: (op[name].runs_at_matrix_rate, op[name].work))
        name = self._name(main, ops)
        return self._own_name(op[main]) if name.startswith(_PART) else name

    def merge_title(self, kernels: Sequence[Sequence[str]]) -> str:
        """The title for merging these kernels."""
        op = self._graph.op
        ops = {name: None for kernel in kernels for name in kernel}
        anchors = [kernel for kernel in kernels if any(op[name].runs_at_matrix_rate for name in kernel)]
        reads = [{source for name in each for source in op[name].inputs}.difference(each) for each in kernels]
        if all(each.isdisjoint(ops) for each in reads):
            listed = _listed([self.of_kernel(kernel) for kernel in kernels])
            shares_input = set.intersection(*reads)
            return f"Fuse {listed} {'that share an input' if shares_input else 'horizontally'}"
        if len(anchors) == 1:
            anchor = self.of_kernel(anchors[0])
            names = self._names_in([name for name in ops if name not in anchors[0]], ops)
            if names != [anchor]:
                owner = "its " if len(names) == 1 else "their "
                owner = "" if anchor == "attention" else "the next " if anchors[0] is kernels[-1] else owner
                return f"Fuse {self._summary(names)} into {owner}{anchor}"
        names = self._names_in(list(ops), ops)
        if anchors[1:] and "attention" not in names:
            return f"Fuse {_listed([self.of_kernel(kernel) for kernel in anchors])}"
        if len(names) == 1 and names[0] not in self._composite_names:
            return f"Fuse {names[0]}" if names[0].startswith(_PART) else f"Fuse the {names[0]} kernels"
        return f"Fuse {self._summary(names)}"

    def _names_in(self, ops: Sequence[str], kernel: Collection[str]) -> list[str]:
        """The distinct names of these ops. Views are named only if there is nothing else."""
        op = self._graph.op
        named = (
            [name for name in ops if op[name].family is not Family.VIEW or name in self._updates]
            or [name for name in ops if not op[name].is_free_reshape]
            or ops
        )
        return list(dict.fromkeys(self._name(name, kernel) for name in named))

    def _name(self, name: str, kernel: Collection[str]) -> str:
        """An op is called after its composite. Only attention has parts that people know by name."""
        op, whole = self._graph.op, self._composite_of.get(name)
        if whole is None or all(each in kernel or op[each].family is Family.VIEW for each in whole.ops):
            return self._names[name]
        return self._own_name(op[name]) if whole.name == "attention" else _PART + whole.name

    def _summary(self, names: Sequence[str]) -> str:
        if len(names) > _MOST_NAMES:
            return f"the ops from {names[0]} to {names[-1]}"
        return _listed(names)

    def _own_name(self, op: Op) -> str:
        graph = self._graph
        if op.kind == "cast" and graph.tensor[op.inputs[0]].dtype == op.result.dtype:
            return "copy"
        if op.name in self._updates and op.kind == "concat":
            return "cache append"
        if op.kind == "add" and len(op.inputs) == 2:
            if any(graph.tensor[source].band for source in op.inputs):
                return "mask"
            if ROLES["bias"](graph, op):
                return "bias"
            has_skip = op.name not in self._composite_of and any(map(self._is_skip, op.inputs))
            if has_skip and all(graph.tensor[source].shape == op.result.shape for source in op.inputs):
                return "residual add"
        return _KIND_NAMES.get(op.kind, op.label)

    def _is_skip(self, tensor: str) -> bool:
        """Whether the tensor comes from a fork, directly or through a projection and its norm."""
        graph = self._graph
        for _ in range(_LONGEST_PROJECTION):
            if graph.readers[tensor][1:] or tensor not in graph.op or not graph.op[tensor].inputs:
                break
            tensor = graph.op[tensor].inputs[0]
        return len(graph.readers[tensor]) > 1


def module_name(paths: Mapping[str, tuple[str, ...]], places: Iterable[Iterable[str]]) -> str:
    """The innermost module that holds each place's ops, with "*" for numbers that differ between places."""
    modules = set()
    for ops in places:
        scoped = [paths[name] for name in ops if paths[name]]
        # A place that crosses from one top-level module into the next counts as in the first.
        path = _common(scoped) or (scoped[0][:1] if scoped else ())
        # PyTorch names the members of a list by number alone, as in "h/0/attn".
        modules.add(re.sub(r"/(\d+)(?=/|$)", r".\1", "/".join(path)))
    if len(modules) > 1:
        modules = {re.sub(r"\d+(?![A-Z\d])", "*", module) for module in modules}
    return "/".join(_common([tuple(module.split("/")) for module in modules])[-2:])


def _common(paths: Collection[tuple[str, ...]]) -> tuple[str, ...]:
    levels = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return tuple(parts[0] for parts in levels)


def _listed(names: Sequence[str]) -> str:
    if len(names) > 1 and len(set(names)) == 1:
        plural = "s" if names[0] in ("matmul", "convolution") else " kernels"
        return f"{'two' if len(names) == 2 else len(names)} {names[0]}{plural}"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
