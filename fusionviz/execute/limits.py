"""Checks that refuse a run before it starts, if it is impossible or would take too long."""

from fusionviz.cost.protocol import Feature
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import rules_of
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import RunError, listing, located
from fusionviz.ir.formulas import typed_formula
from fusionviz.ir.graph import Graph
from fusionviz.ir.source import Source

BUDGET_SECONDS = 120.0
MEMORY_BYTES = 8_000_000_000

# What a slow core does in float64.
_SECONDS_A_STEP = 60e-6
_SECONDS_A_MATRIX_FLOP = 1e-10
_SECONDS_AN_ELEMENT = 4e-9
# The same for compiled code in float32.
_SECONDS_A_COMPILED_STEP = 50e-9
_COMPILED_GAIN = 8


def check_runnable(graph: Graph, source: Source | None) -> None:
    """Raises if an op has no known arithmetic."""
    graph.check_computable()
    for op in graph.typed.ops:
        if op.family is Family.OPAQUE and source is not None:
            source.check_runnable(op)
        elif op.definition.reference is None:
            raise RunError(f"op {op.name!r} ({op.label}) cannot be run: its arithmetic is not known")
        elif error := op.parameter_error:
            raise RunError(error)
        elif op.definition.takes_integers:
            with located(f"op {op.name!r}"):
                typed_formula(op, [graph.typed.tensor[name] for name in op.inputs])


def check_tileable(graph: Graph) -> None:
    rules_of(graph).require(Feature.EXECUTION, RunError)
    if declared := [op.name for op in graph.ops if op.declared]:
        raise RunError(
            f"{listing(declared, 3)} cannot be run: a node list declares results and leaves operands out"
        )


def estimated_seconds(graph: Graph, cost: ScheduleCost, a_step: float = _SECONDS_A_STEP) -> list[float]:
    """For each kernel, the time to run its loop nest and to evaluate its ops plainly."""
    seconds = []
    for kernel in cost.kernels:
        flops, elements = 0.0, 0.0
        for name, use in kernel.tensors.items():
            size = graph.tensor[name].elements
            elements += size * ((use.loaded_bytes + use.cached_bytes) / max(use.nbytes, 1) + use.passes + 1)
            if name in kernel.ops and (op := graph.op[name]).terms > 1:
                work = size * op.terms * (use.passes + 1)
                flops, elements = (
                    (flops + 2 * work, elements) if op.access.contracts else (flops, elements + work)
                )
        steps = max(kernel.steps, kernel.tiles)
        seconds.append(steps * a_step + flops * _SECONDS_A_MATRIX_FLOP + elements * _SECONDS_AN_ELEMENT)
    return seconds


def compiled_seconds(graph: Graph, cost: ScheduleCost) -> float:
    """The time for one run of the schedule as C."""
    return sum(estimated_seconds(graph, cost, _SECONDS_A_COMPILED_STEP * _COMPILED_GAIN)) / _COMPILED_GAIN


def check_budget(seconds: float, budget: float) -> None:
    if not seconds <= budget:
        raise RunError(
            f"running it would take about {seconds:,.0f} s, more than the budget of {budget:g} s; "
            "use larger tiles, smaller sizes or a larger budget"
        )


def check_memory(graph: Graph, result_bytes: float) -> None:
    needed = result_bytes + sum(4 * tensor.elements for tensor in (*graph.inputs, *graph.weights))
    if needed > MEMORY_BYTES:
        sizes = f"about {needed / 1e9:,.0f} GB of memory, more than the limit of {MEMORY_BYTES / 1e9:g} GB"
        raise RunError(f"running it would take {sizes}; use smaller sizes")
