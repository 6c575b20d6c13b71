"""Traces the forward and the backward pass of an exported program as one graph."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from fusionviz.importers.aten.fused_attention import FusedAttention
from fusionviz.importers.aten.fx import CALL, SCOPE, TracedGraph, scope_of, stored_names
from fusionviz.importers.aten.operators import OPERATORS
from fusionviz.importers.aten.program import operator_name
from fusionviz.ir.errors import FormatError
from fusionviz.ir.op import BACKWARD


def training_step(exported: Any) -> TracedGraph:
    """Its outputs are the program's, and then the gradients of the parameters and inputs that require them.

    If the first output is a single number, it is the loss. Otherwise each output's gradient is an input.
    """
    module, stored = exported.graph_module, stored_names(exported)
    placeholders = module.graph.find_nodes(op="placeholder")
    examples = [node.meta["val"] for node in placeholders]
    results = [node.meta["val"] for node in module.graph.output_node().all_input_nodes]
    results = [each for each in results if isinstance(each, torch.Tensor) and each.is_floating_point()]
    has_loss = bool(results) and results[0].dim() == 0
    frozen = {name for name, each in exported.named_parameters() if not each.requires_grad}
    trained = set(exported.graph_signature.parameters) - frozen
    needs_gradient = [
        stored[node.name] in trained if node.name in stored else getattr(example, "requires_grad", False)
        for node, example in zip(placeholders, examples, strict=True)
    ]

    def step(*arguments: Any) -> list[Any]:
        operands = [
            each.detach().requires_grad_() if needed else each
            for each, needed in zip(arguments, needs_gradient, strict=False)
        ]
        interpreter = _ScopedInterpreter(module)
        with FusedAttention():
            returned = interpreter.run(*operands)
        outputs = [each for each in dict.fromkeys(returned) if isinstance(each, torch.Tensor)]
        floats = [each for each in outputs if each.is_floating_point()]
        seeds = [None] if has_loss else arguments[len(examples) :]
        pairs = [(each, seed) for each, seed in zip(floats, seeds, strict=False) if each.requires_grad]
        if not pairs:
            raise FormatError("no output depends on a parameter or input that requires a gradient")
        interpreter.enter(BACKWARD)
        wanted = [each for each, needed in zip(operands, needs_gradient, strict=True) if needed]
        gradients = torch.autograd.grad(
            [each for each, _ in pairs], wanted, [seed for _, seed in pairs], allow_unused=True
        )
        interpreter.enter("")
        return [*outputs, *gradients]

    seeds = [] if has_loss else [each.new_empty(each.shape) for each in results]
    table = {
        op: _as_one_call(op, rule)
        for op, rule in core_aten_decompositions().items()
        if operator_name(str(op)) not in OPERATORS
    }
    # oneDNN's LSTM is one operator, whose backward pass cannot be traced.
    with (
        torch.enable_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
    ):
        joint = make_fx(step, table, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples, *seeds)
    names = [node.name for node in placeholders] + [f"grad_output_{at}" for at in range(len(seeds))]
    known = dict(zip((node.name for node in joint.graph.find_nodes(op="placeholder")), names, strict=True))
    return TracedGraph(joint, {new: stored[old] for new, old in known.items() if old in stored}, known)


def _as_one_call(operator: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, which now marks the nodes that it adds to the trace as parts of one operator."""

    def marking(*arguments: Any, **keywords: Any) -> Any:
        nodes = get_proxy_mode().tracer.graph.nodes
        before = len(nodes)
        result = function(*arguments, **keywords)
        for node in islice(reversed(nodes), len(nodes) - before):
            node.meta[CALL] = f"{operator_name(str(operator)).strip('_')}_{before}"
        return result

    return marking


class _ScopedInterpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Tracing forgets the modules. This gives each traced node the scope of the node that it comes from."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._traced, self._scope = get_proxy_mode().tracer.graph, ""
        self._hooked: set[Any] = set()

    def enter(self, scope: str) -> None:
        """Label the nodes that have been traced since the last call, and start a new scope."""
        for node in reversed(self._traced.nodes):
            if SCOPE in node.meta:
                break
            node.meta[SCOPE] = self._scope
        self._scope = scope

    def run_node(self, node: Any) -> Any:
        self.enter(scope := scope_of(node))
        result = super().run_node(node)
        pending = [
            getattr(each, "grad_fn", None)
            for each in (result if isinstance(result, list | tuple) else [result])
        ]
        while pending:
            if (function := pending.pop()) is not None and function not in self._hooked:
                self._hooked.add(function)
                function.register_prehook(lambda _: self.enter(f"{BACKWARD}/{scope}".rstrip("/")))
                pending += [earlier for earlier, _ in function.next_functions]
        return result
