"""Checks each runtime against a profile's budgets and a baseline, and chooses one."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

from fusionviz.analysis.comparison import Entry, price_entry
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.ir.errors import FusionvizError, located, unknown
from fusionviz.ir.graph import Graph
from fusionviz.project.deployment import Deployment, Runtime
from fusionviz.runtimes.stack import Stack, count_launches, dispatch_stack

NO_CLOCK_WARNING = "the hardware has no clock, so a cycle is taken to be a nanosecond"


@dataclass(frozen=True)
class Assessment:
    """The figures of one runtime on one graph."""

    runtime: Runtime
    stack: Stack
    launches: int
    memory_mb: float
    """The runtime's footprint, the weights, and the activations at their peak."""
    support: float
    unsupported: Mapping[str, int]
    """For each op kind that the runtime lacks, how many of the graph's ops have it."""
    violations: tuple[str, ...]
    saving_ms: float
    """The time that one inference saves over the baseline."""
    inferences: int
    compile_ms: float
    """The compile time that is still to be spent. It is zero for the baseline, which is already in use."""

    @property
    def total_ms(self) -> float:
        return self.stack.total

    @property
    def feasible(self) -> bool:
        return not self.violations

    @property
    def break_even(self) -> int | None:
        """The number of inferences after which compiling has paid back. None if the runtime saves nothing."""
        if self.saving_ms <= 1e-12 * self.total_ms:
            return None
        # Round first, so that floating-point error does not push an exact quotient up by one.
        return max(ceil(float(f"{self.compile_ms / self.saving_ms:.10g}")), 1)

    @property
    def pays_back(self) -> bool:
        return self.break_even is not None and self.break_even <= self.inferences

    @property
    def lifetime_ms(self) -> float:
        return self.compile_ms + self.inferences * self.total_ms

    def to_json(self) -> dict[str, Any]:
        names = "total_ms", "feasible", "break_even", "pays_back", "launches", "memory_mb", "support"
        return {name: getattr(self, name) for name in names} | {
            "stack": self.stack.parts,
            "overhead_share": self.stack.overhead_share,
            "dominant_overhead": self.stack.dominant_overhead,
            "violations": list(self.violations),
            "unsupported_ops": dict(self.unsupported),
        }


@dataclass(frozen=True)
class RuntimeComparison:
    """The assessments of all the runtimes of a deployment."""

    deployment: Deployment
    runtimes: Mapping[str, Assessment]

    @property
    def choice(self) -> str | None:
        """The runtime that keeps every budget and takes the least time in total, compiling included."""
        feasible = [name for name, each in self.runtimes.items() if each.feasible]
        return min(feasible, key=lambda name: self.runtimes[name].lifetime_ms, default=None)

    def to_json(self) -> dict[str, Any]:
        return {
            "runtimes": {name: each.to_json() for name, each in self.runtimes.items()},
            "baseline": self.deployment.baseline,
            "choice": self.choice,
        }


def assess(
    graph: Graph, deployment: Deployment, own: Mapping[str, Entry], fused_by: Callable[[str], Entry]
) -> RuntimeComparison:
    """Assess every runtime. `own` has the user's schedules, and `fused_by` returns a fuser's schedule."""
    rules_of(graph).require(Feature.DEPLOYMENT, FusionvizError)
    profile, entries = deployment.profile, {}
    for name, runtime in deployment.runtimes.items():
        with located(f"runtime {name!r}"):
            if runtime.schedule is not None and runtime.schedule not in own:
                raise FusionvizError(unknown("schedule", runtime.schedule, own))
            entries[name] = (
                own[runtime.schedule] if runtime.schedule else fused_by(runtime.fuser or "unfused")
            )
    entries = {name: _with_graph_launches(entry) for name, entry in entries.items()}
    stacks = {
        name: dispatch_stack(entries[name], each, profile) for name, each in deployment.runtimes.items()
    }
    baseline = stacks[deployment.baseline].total
    return RuntimeComparison(
        deployment,
        {name: _assessed(entries[name], deployment, name, stacks[name], baseline) for name in stacks},
    )


def _with_graph_launches(entry: Entry) -> Entry:
    """Each runtime adds its own dispatch time, so the price must not hold the host's share of a launch."""
    if (hardware := entry.cost.hardware).launch == "graph":
        return entry
    return price_entry(cost_model(entry.flow.graph, hardware.with_modes("graph")), entry.schedule)


def _assessed(
    entry: Entry, deployment: Deployment, name: str, stack: Stack, baseline_ms: float
) -> Assessment:
    graph, runtime, profile = entry.flow.graph, deployment.runtimes[name], deployment.profile
    live = max(
        moment.slow_bytes + sum(moment.resident.values())
        for moment in memory_timeline(entry.flow, entry.cost)
    )
    memory_mb = runtime.footprint_mb + (graph.weight_bytes + live) / 1e6
    ops = [op for op in graph.ops if not op.is_free_reshape]
    unsupported = Counter(op.label for op in ops if not runtime.supports(op))
    support = (len(ops) - unsupported.total()) / len(ops) if ops else 1.0

    def violations() -> Iterator[str]:
        if stack.total > profile.latency_budget_ms * (1 + 1e-12):
            yield "latency {} ms is over the budget of {} ms".format(
                *_apart(stack.total, profile.latency_budget_ms)
            )
        if memory_mb > profile.memory_budget_mb * (1 + 1e-12):
            yield "memory {} MB is over the budget of {} MB".format(
                *_apart(memory_mb, profile.memory_budget_mb)
            )
        if support < profile.min_support:
            yield "kernel support {}% is under the floor of {}%".format(
                *_apart(100 * support, 100 * profile.min_support)
            )
        if not entry.cost.feasible:
            excess = max(kernel.excess_bytes for kernel in entry.cost.kernels)
            yield f"its schedule does not fit the hardware, by {excess:,} bytes"

    launches, saving = count_launches(entry, runtime), baseline_ms - stack.total if entry.cost.feasible else 0
    return Assessment(
        runtime,
        stack,
        launches,
        memory_mb,
        support,
        dict(unsupported),
        tuple(violations()),
        saving,
        profile.inferences,
        0 if name == deployment.baseline else runtime.compile_ms,
    )


def _apart(value: float, limit: float) -> tuple[str, str]:
    """Format two numbers with the fewest digits that still tell them apart."""
    for digits in range(4, 15):
        first, second = (f"{float(f'{each:.{digits}g}'):,.15g}" for each in (value, limit))
        if first != second:
            break
    return first, second
