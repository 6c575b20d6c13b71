"""Runs a schedule, and checks its results against plain evaluation and its bytes against its price."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from fusionviz.cost.dtypes import retyped
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.execute import limits
from fusionviz.execute.inputs import seeded
from fusionviz.execute.machine import Counters, Machine
from fusionviz.execute.nests import dataflow_of
from fusionviz.execute.reference import evaluate
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import RunError, listing, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.progress import Progress
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.ir.source import Array, Source
from fusionviz.ir.tensor import NARROW_FLOATS
from fusionviz.tiling.dataflow import Dataflow

PLAIN = "plain evaluation"
PLAIN_TOLERANCE = 1e-6
"""Both sides work in float64."""
FLOAT32_TOLERANCE = 1e-3
NARROW_TOLERANCE = 0.2
"""For a comparison with a program that rounds to 16 bits or fewer between ops."""
_NARROW = ("float16", "bfloat16", *NARROW_FLOATS, "int8", "uint8")
_LEAST_SCALE = 1e-3
"""Errors are relative to a tensor's largest value, or to this, so that rounding near zero passes."""
_FIGURES = ("bytes_loaded", "bytes_stored", "peak_fast_bytes")


class Check(NamedTuple):
    """How far the results are from those of another way of computing them."""

    against: str
    error: float
    tolerance: float
    worst_tensor: str

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True)
class Verification:
    cost: ScheduleCost
    kernels: tuple[Counters, ...]
    checks: tuple[Check, ...]
    notes: tuple[str, ...]

    @property
    def max_error(self) -> float:
        """The error against plain evaluation."""
        return self.checks[0].error

    @property
    def has_outside_reference(self) -> bool:
        """Whether the results were compared with those of another program, and not only with our own."""
        return len(self.checks) > 1

    @property
    def problems(self) -> list[str]:
        """The reasons why the schedule does not verify."""
        wrong = [
            f"{check.worst_tensor!r} differs from {check.against} by {check.error:.3g} of its largest value; "
            f"the tolerance is {check.tolerance:g}"
            for check in self.checks
            if not check.ok
        ]
        return wrong + [
            f"{kernel_label(index)}: {name} is priced at {getattr(priced, name):,}, "
            f"but the run counted {getattr(counted, name):,}"
            for index, (priced, counted) in enumerate(zip(self.cost.kernels, self.kernels, strict=True))
            for name in _FIGURES
            if getattr(priced, name) != getattr(counted, name)
        ]

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        def number(error: float) -> float | None:
            return error if isfinite(error) else None

        figures = (*_FIGURES, "cached_bytes") if self.cost.hardware.cache_capacity else _FIGURES
        return {
            "ok": self.ok,
            "max_error": number(self.max_error),
            "outside_reference": self.has_outside_reference,
            "feasible": self.cost.feasible,
            "kernels": [
                {"ops": list(priced.ops)} | {name: getattr(counted, name) for name in figures}
                for priced, counted in zip(self.cost.kernels, self.kernels, strict=True)
            ],
            "checks": [check._replace(error=number(check.error))._asdict() for check in self.checks],  # type: ignore[arg-type]
            "problems": self.problems,
            "notes": list(self.notes),
        }


def verify(
    graph: Graph,
    schedule: Schedule,
    cost: ScheduleCost,
    *,
    seed: int = 0,
    budget: float = limits.BUDGET_SECONDS,
    progress: Progress = lambda share: None,
) -> Verification:
    """`cost` gives the tiles that were chosen, and the figures to check. `progress` may raise to stop."""
    limits.check_tileable(graph)
    seconds = limits.estimated_seconds(graph, cost)
    limits.check_budget(sum(seconds), budget)
    # A result exists in several copies at once: plain, tiled, in a buffer, and as a difference.
    limits.check_memory(graph, 6 * 8 * max(op.result.elements for op in graph.ops))
    notes: list[str] = []
    source = open_source(graph, notes)
    limits.check_runnable(graph, source)
    limits.check_memory(graph, 8 * max(_padded_elements(graph, op) for op in graph.ops))
    values = starting_values(graph, source, seed, notes)
    run = _SideBySide(cost, values, source, dataflow_of(graph, schedule, cost))
    counts = []
    with np.errstate(all="ignore"):
        for index, done in enumerate(accumulate(seconds[:-1], initial=0.0)):
            with located(f"kernel {kernel_label(index)}"):
                counts.append(
                    run.kernel(index, partial(_report, progress, done, seconds[index], sum(seconds)))
                )
        checks = [_check(PLAIN, PLAIN_TOLERANCE, run.errors.items())]
        checks += _outside_checks(graph, source, values, run.outputs(), notes) if source else ()
    if unfit := [
        name for name, output in run.outputs().items() if output.size and not np.isfinite(output).any()
    ]:
        notes.append(f"no value of {listing(unfit, 3)} is finite for these inputs, so little is shown by it")
    if cost.hardware.cache_capacity:
        notes.append(
            "all reads were counted, but the share of them that the cache serves is the model's estimate"
        )
    return Verification(cost, tuple(counts), tuple(checks), tuple(notes))


def _padded_elements(graph: Graph, op: Op) -> int:
    """Plain evaluation of a convolution or a pool makes a copy of its image with the padding."""
    if op.family is not Family.WINDOW or "pads" not in op.attrs:
        return 0
    (batch, channels, *image), pads = graph.tensor[op.inputs[0]].shape, op.attrs["pads"]
    return batch * channels * prod(size + sum(pads[axis :: len(image)]) for axis, size in enumerate(image))


def open_source(graph: Graph, notes: list[str]) -> Source | None:
    try:
        return graph.open_source() if graph.open_source else None
    except RunError as error:
        notes.append(str(error))
        return None


def starting_values(graph: Graph, source: Source | None, seed: int, notes: list[str]) -> dict[str, Array]:
    graph = retyped(graph, None)
    real = source.weights() if source else {}
    if graph.source and (
        missing := [
            each.name for each in graph.weights if each.name not in real and not (each.values or each.band)
        ]
    ):
        notes.append(
            f"the values of {listing(missing, 2)} are missing or only stand-ins, so they were seeded"
        )
    real |= source.assumed_inputs() if source else {}
    real |= source.sample.inputs if source and source.sample else {}
    return {
        tensor.name: real[tensor.name] if tensor.name in real else seeded(graph, tensor, seed)
        for tensor in (*graph.inputs, *graph.weights)
    }


def _report(progress: Progress, done: float, length: float, total: float, share: float) -> None:
    progress((done + share * length) / (total or 1))


class _SideBySide:
    """Runs the machine and plain evaluation kernel by kernel, and frees each tensor after its last use."""

    def __init__(
        self, cost: ScheduleCost, values: dict[str, Array], source: Source | None, flow: Dataflow
    ) -> None:
        self._graph, self._cost, self._source, self._flow = flow.graph, cost, source, flow
        self._machine = Machine(flow, cost.hardware, values, self._evaluate)
        self._plain = dict(values)
        self.errors: dict[str, float] = {}
        last_use = {
            each: index
            for index, (kernel, boundary) in enumerate(zip(flow.kernels, flow.boundaries, strict=True))
            for name in (*kernel.ops, *boundary.reads)
            for each in (name, flow.storage(name))
        }
        outputs = {*flow.graph.outputs, *map(flow.storage, flow.graph.outputs)}
        self._done_with: list[list[str]] = [[] for _ in flow.kernels]
        for name in last_use.keys() - outputs:
            self._done_with[last_use[name]].append(name)

    def kernel(self, index: int, progress: Progress) -> Counters:
        graph, priced, machine = self._graph, self._cost.kernels[index], self._machine
        count = machine.run(index, priced.choice, progress)
        for name in graph.in_order(priced.ops):
            if name not in self._plain:
                op = graph.op[name]
                self._plain[name] = self._evaluate(op, [self._plain[source] for source in op.inputs])
            for place in (machine.slow, machine.retained):
                if name in place:
                    error = error_between(place[name], self._plain[name])
                    self.errors[name] = max(self.errors.get(name, 0), error)
        for name in self._done_with[index]:
            self._plain.pop(name, None)
            machine.slow.pop(name, None)
        return _with_cache_hits(count, priced)

    def outputs(self) -> dict[str, Array]:
        graph, storage = self._graph, self._flow.storage
        return {
            name: self._machine.slow[storage(name)].reshape(graph.tensor[name].shape)
            for name in graph.outputs
        }

    def _evaluate(self, op: Op, operands: Sequence[Array]) -> Array:
        op = (self._graph.original or self._graph).op[op.name]
        if op.family is Family.OPAQUE and self._source is not None:
            return self._source.run(op, operands)
        return evaluate(op, operands)


def _with_cache_hits(count: Counters, priced: KernelCost) -> Counters:
    """A run has no shared cache and no pipeline, so the model says which reads hit and which buffers double.

    The sum of the reads, and the size of each buffer, are still checked.
    """
    through_cores, peak = (
        count.bytes_loaded + count.cached_bytes,
        count.peak_fast_bytes + priced.staging_bytes,
    )
    return Counters(through_cores - priced.cached_bytes, count.bytes_stored, peak, priced.cached_bytes)


def _outside_checks(
    graph: Graph, source: Source, values: Mapping[str, Array], outputs: Mapping[str, Array], notes: list[str]
) -> list[Check]:
    expected = {source.sample.program: source.sample.outputs} if source.sample else {}
    try:
        expected["ONNX Runtime"] = source.runtime_outputs(values)
    except RunError as error:
        notes.append(f"it was not held against ONNX Runtime: {error}")
    for program, theirs in expected.items():
        for name, value in theirs.items():
            if np.shape(value) != outputs[name].shape:
                shapes = (
                    f"{list(np.shape(value))} for these inputs, but the graph has {list(outputs[name].shape)}"
                )
                raise RunError(f"its results cannot be compared: {program} gives {name!r} the shape {shapes}")
    is_narrow = any(op.kind == "quantize" or op.result.dtype in _NARROW for op in retyped(graph, None).ops)
    return [
        _check(
            program,
            NARROW_TOLERANCE if is_narrow else FLOAT32_TOLERANCE,
            (
                (name, error_between(_saturated(outputs[name]), _saturated(value)))
                for name, value in theirs.items()
            ),
        )
        for program, theirs in expected.items()
    ]


def _saturated(values: Array) -> Array:
    """A runtime may write the least float32 for a masked score, where ONNX has −∞. They count as equal."""
    values = np.asarray(values, np.float64)
    return np.where(values <= np.finfo(np.float32).min, -np.inf, values)


def _check(against: str, tolerance: float, errors: Iterable[tuple[str, float]]) -> Check:
    name, error = max(errors, key=lambda each: each[1], default=("", 0.0))
    return Check(against, error, tolerance, name)


def error_between(found: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value. Equal infinities and NaNs agree."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape:
        return np.inf
    if not (finite := np.isfinite(expected)).all():
        if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
            return np.inf
        found, expected = found[finite], expected[finite]
    error = float(np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=_LEAST_SCALE))
    return error if isfinite(error) else np.inf
