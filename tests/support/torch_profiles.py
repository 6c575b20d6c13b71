"""Profiles modules on the CPU, and holds the edges of the opened profile against those of `torch.export`."""

from difflib import SequenceMatcher
from typing import NamedTuple

from tests.support.optional import optional

torch = optional("torch")

_COPIES = {"clone", "contiguous", "reshape", "flatten", "to", "_to_copy", "type_as", "copy"}
_FILLS = {"zero", "zeros", "ones", "full", "new_zeros", "new_ones", "zeros_like", "ones_like", "full_like"}
_SYNONYMS = {"conv_transpose2d": "convolution", "addmm": "linear", "mm": "linear", "bmm": "matmul"}


def record(module, inputs, folder, *, with_execution_trace=False, **options):
    """Writes `profile.json` into the folder, and returns its path."""
    options = {"record_shapes": True, "with_stack": True} | options
    if with_execution_trace:
        observer = torch.profiler.ExecutionTraceObserver()
        options["execution_trace_observer"] = observer.register_callback(str(folder / "execution.json"))
    with torch.no_grad(), torch.profiler.profile(**options) as profiler:
        module.eval()(**inputs)
    profiler.export_chrome_trace(str(folder / "profile.json"))
    return folder / "profile.json"


def _plain(operator):
    name = operator.rpartition("::")[2].strip("_")
    name = "attention" if "scaled_dot_product" in name else _SYNONYMS.get(name, name)
    return "copy" if name in _COPIES else "fill" if name in _FILLS else name


def exported_calls(module, inputs):
    """Each call that computes, as its name and the numbers of the calls that it reads through any views."""
    with torch.no_grad():
        graph = torch.export.export(module.eval(), (), inputs).graph_module
    calls, writers = [], {}

    def storages(value):
        tensors = torch.utils._pytree.tree_leaves(value)
        return [each.untyped_storage()._cdata for each in tensors if isinstance(each, torch.Tensor)]

    class Recorder(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if isinstance(target, torch._ops.HigherOrderOperator):  # It runs a subgraph in some mode.
                at = [isinstance(each, torch.fx.GraphModule) for each in args].index(True)
                return Recorder(args[at], garbage_collect_values=False).run(*args[at + 1 :])
            kept.append(result := target(*args, **kwargs))
            read, made = storages((args, kwargs)), storages(result)
            read = read * (
                "_like" not in str(target) and "new_" not in str(target)
            )  # They take only a shape.
            is_call = isinstance(target, torch._ops.OpOverload) and "empty" not in target._schema.name
            if is_call and made and (target._schema.is_mutable or not set(made) <= set(read)):
                calls.append(
                    (_plain(target._schema.name), {writers[each] for each in read if each in writers})
                )
                writers.update(dict.fromkeys(made, len(calls) - 1))
            return result

    values = (node.meta["val"] for node in graph.graph.find_nodes(op="placeholder"))
    kept = [torch.zeros(each.shape, dtype=each.dtype) if hasattr(each, "shape") else each for each in values]
    with torch.no_grad():
        Recorder(graph).run(*kept)
    return calls


def opened_calls(graph):
    """The same for the graph of a profile."""
    kernel_of = {
        op: at for at, kernel in enumerate(graph.profile.kernels) for op in kernel.ops if kernel.call
    }

    def sources(op):
        for name in filter(graph.op.__contains__, graph.op[op].inputs):
            yield from [kernel_of[name]] if name in kernel_of else sources(name)

    return [
        (_plain(kernel.call), {each for op in kernel.ops for each in sources(op)} - {at})
        for at, kernel in enumerate(graph.profile.kernels)
    ]


class Agreement(NamedTuple):
    edges: int
    """Of the exported graph."""
    compared: int
    """Those between calls that the profile has too. Export takes other branches in some models."""
    right: int
    wrong: int
    """Edges between such calls that only the profile's graph has."""


def matched_edges(exported, opened):
    """The edges of each between the calls that both have, by the numbers of the exported calls."""
    matcher = SequenceMatcher(None, *([name for name, _ in each] for each in (exported, opened)), False)
    twin = {b + at: a + at for a, b, size in matcher.get_matching_blocks() for at in range(size)}
    shared = set(twin.values())
    true = {(each, at) for at in shared for each in exported[at][1] if each in shared}
    return true, {(twin[each], twin[at]) for at in twin for each in opened[at][1] if each in twin}


def agreement(exported, graph):
    true, found = matched_edges(exported, opened_calls(graph))
    return Agreement(sum(len(each) for _, each in exported), len(true), len(true & found), len(found - true))
