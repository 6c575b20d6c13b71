"""Runs a schedule, and checks its results against plain evaluation and its bytes against its price."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from fusionviz.cost.dtypes import retyped
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.execute import limits, trials
from fusionviz.execute.differences import error_between, exact_error
from fusionviz.execute.inputs import seeded
from fusionviz.execute.machine import Counters, Machine
from fusionviz.execute.nests import dataflow_of
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import converted, is_float
from fusionviz.ir.errors import RunError, listing, located
from fusionviz.ir.formulas import with_value_types
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.progress import Progress
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.ir.source import Array, Source
from fusionviz.ir.tensor import NARROW_FLOATS, Tensor
from fusionviz.loopir.lower import lower
from fusionviz.ops.evaluation import evaluate
from fusionviz.tiling.dataflow import Dataflow
from fusionviz.tiling.kernel import number_kernel

PLAIN = "plain evaluation"
PLAIN_TOLERANCE = 1e-6
"""Both sides compute every float in float64."""
FLOAT32_TOLERANCE = 1e-3
NARROW_TOLERANCE = 0.2
"""For a comparison with a program that rounds to 16 bits or fewer between ops."""
_NARROW = ("float16", "bfloat16", *NARROW_FLOATS, "int8", "uint8")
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

    @property
    def problem(self) -> str:
        size = f" by {self.error:.3g} of its largest value; the tolerance is {self.tolerance:g}"
        return f"{self.worst_tensor!r} differs from {self.against}{size if isfinite(self.error) else ''}"


@dataclass(frozen=True)
class Verification:
    cost: ScheduleCost
    kernels: tuple[Counters, ...]
    checks: tuple[Check, ...]
    """Against plain evaluation, and then against each outside reference."""
    trials: tuple[Check, ...]
    """Against plain evaluation in the graph's real types, for each kind of hard input."""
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
        # What is wrong on ordinary inputs is wrong on hard ones too, and need not be said again.
        failed = [each for each in self.checks if not each.ok] or [
            each for each in self.trials if not each.ok
        ]
        wrong = [check.problem for check in failed]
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

        def listed(checks: Iterable[Check]) -> list[dict[str, Any]]:
            return [check._asdict() | {"error": number(check.error)} for check in checks]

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
            "checks": listed(self.checks),
            "trials": listed(self.trials),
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
    flow = dataflow_of(graph, schedule, cost)
    run, counts = _SideBySide(cost, values, source, flow, seed), []
    passes = 2 if source else 1
    tried = _kernels_to_try(flow, cost, seconds, budget - passes * sum(seconds), notes)
    clock = _Clock(
        progress, passes * sum(seconds) + len(trials.HARD_INPUTS) * sum(seconds[at] for at in tried)
    )
    with np.errstate(all="ignore"):
        for index in range(len(flow.kernels)):
            with located(f"kernel {kernel_label(index)}"):
                for name in trials.HARD_INPUTS if index in tried else ():
                    run.trial(index, name, clock.stage(seconds[index]))
                counts.append(run.kernel(index, clock.stage(seconds[index])))
                if source:
                    run.in_real_types(index, clock.stage(seconds[index]))
        checks = [_check(PLAIN, PLAIN_TOLERANCE, run.errors.items())]
        checks += _outside_checks(graph, source, values, run.outputs(run.real), notes) if source else ()
    hard = [_check(f"{PLAIN} on {name}", trials.TOLERANCE, each) for name, each in run.trial_errors.items()]
    if unfit := [
        name
        for name, output in run.outputs(run.wide).items()
        if output.size and not np.isfinite(output).any()
    ]:
        notes.append(f"no value of {listing(unfit, 3)} is finite for these inputs, so little is shown by it")
    if cost.hardware.cache_capacity:
        notes.append(
            "all reads were counted, but the share of them that the cache serves is the model's estimate"
        )
    return Verification(cost, tuple(counts), tuple(checks), tuple(hard), tuple(notes))


def _kernels_to_try(
    flow: Dataflow, cost: ScheduleCost, seconds: Sequence[float], budget: float, notes: list[str]
) -> set[int]:
    """The kernels that are run on hard inputs: the first of those that are alike, while the budget lasts."""
    graph, first, tried = flow.graph.typed, dict[object, int](), set[int]()
    for index, (kernel, boundary) in enumerate(zip(cost.kernels, flow.boundaries, strict=True)):
        if boundary.size and graph.op[kernel.ops[0]].family is not Family.OPAQUE:
            first.setdefault(
                (number_kernel(graph, kernel.ops, boundary.reads)[1].signature, kernel.choice), index
            )
    for index in sorted(first.values(), key=seconds.__getitem__):
        if (budget := budget - len(trials.HARD_INPUTS) * seconds[index]) >= 0:
            tried.add(index)
    if left_out := len(first) - len(tried):
        notes.append(f"the budget left no time to run {left_out} of the kernels on large and special values")
    return tried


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
    """The inputs and weights, each rounded to its type."""
    graph = graph.typed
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
    values = {}
    for tensor in (*graph.inputs, *graph.weights):
        array = real[tensor.name] if tensor.name in real else seeded(graph, tensor, seed)
        # A mask is a view of very few values, and a conversion would write them all out.
        values[tensor.name] = array if tensor.band else converted(array, tensor.dtype)
    return values


class _Clock:
    """Reports the progress of stages that run in turn, by the seconds that each is expected to take."""

    def __init__(self, progress: Progress, total: float) -> None:
        self._progress, self._total, self._end = progress, total or 1, 0.0

    def stage(self, seconds: float) -> Progress:
        start, self._end = self._end, self._end + seconds
        return lambda share: self._progress((start + share * seconds) / self._total)


class _SideBySide:
    """Runs the machines and plain evaluation kernel by kernel, and frees each tensor after its last use."""

    def __init__(
        self, cost: ScheduleCost, values: dict[str, Array], source: Source | None, flow: Dataflow, seed: int
    ) -> None:
        self._cost, self._source, self._flow, self._random = cost, source, flow, np.random.default_rng(seed)
        self._graph = with_value_types(flow.graph, lambda each: _widened(flow.graph.typed, each))
        self.wide = Machine(flow, cost.hardware, values, self._evaluate, self._graph)
        """It computes every float in float64, so that the least difference from plain evaluation shows."""
        self.real = Machine(flow, cost.hardware, values, self._evaluate, flow.graph.typed)
        """It computes in the graph's real types, as an outside reference does."""
        self._plain = dict(values)
        self.errors: dict[str, float] = {}
        self.trial_errors: dict[str, list[tuple[str, float]]] = {}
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

    def trial(self, index: int, inputs: str, progress: Progress) -> None:
        nest = lower(self._flow, index, self._cost.hardware, self._cost.kernels[index].choice)
        errors = trials.trial(self.wide, index, nest, trials.HARD_INPUTS[inputs], self._random, progress)
        self.trial_errors.setdefault(inputs, []).extend(errors)

    def kernel(self, index: int, progress: Progress) -> Counters:
        graph, priced, machine = self._graph, self._cost.kernels[index], self.wide
        for name in graph.in_order(priced.ops):
            if name not in self._plain:
                op = graph.op[name]
                self._plain[name] = self._evaluate(op, [self._plain[source] for source in op.inputs])
        count = machine.run(index, priced.choice, progress)
        for name in priced.ops:
            compare = error_between if is_float(graph.tensor[name].dtype) else exact_error
            for place in (machine.slow, machine.retained):
                if name in place:
                    self.errors[name] = max(self.errors.get(name, 0), compare(place[name], self._plain[name]))
        for name in self._done_with[index]:
            self._plain.pop(name, None)
            machine.slow.pop(name, None)
        return _with_cache_hits(count, priced)

    def in_real_types(self, index: int, progress: Progress) -> None:
        self.real.run(index, self._cost.kernels[index].choice, progress)
        for name in self._done_with[index]:
            self.real.slow.pop(name, None)

    def outputs(self, machine: Machine) -> dict[str, Array]:
        graph, storage = self._graph, self._flow.storage
        return {name: machine.slow[storage(name)].reshape(graph.tensor[name].shape) for name in graph.outputs}

    def _evaluate(self, op: Op, operands: Sequence[Array]) -> Array:
        if op.family is Family.OPAQUE and self._source is not None:
            return converted(self._source.run(op, operands), op.result.dtype)
        return evaluate(op, operands)


def _widened(graph: Graph, tensor: Tensor) -> str:
    """A conversion to a float of 8 bits or fewer keeps its type, since its rounding is the whole op."""
    op = graph.op.get(tensor.name)
    is_rounded = tensor.dtype in NARROW_FLOATS and op is not None and "format" in op.definition.parameters
    return "float64" if is_float(tensor.dtype) and not is_rounded else tensor.dtype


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
    inexact = {name for name, each in graph.typed.tensor.items() if is_float(each.dtype)}
    for op in graph.ops:
        if op.family is Family.OPAQUE or inexact.intersection(op.inputs):
            inexact.add(op.name)

    def distance(name: str, theirs: Array) -> float:
        """Integers must be equal, unless they were worked out from floats."""
        if name in inexact:
            return error_between(_saturated(outputs[name]), _saturated(theirs))
        return exact_error(outputs[name], converted(theirs, graph.typed.tensor[name].dtype))

    tolerance = NARROW_TOLERANCE if is_narrow else FLOAT32_TOLERANCE
    return [
        _check(program, tolerance, ((name, distance(name, value)) for name, value in theirs.items()))
        for program, theirs in expected.items()
    ]


def _saturated(values: Array) -> Array:
    """A runtime may write the least float32 for a masked score, where ONNX has −∞. They count as equal."""
    values = np.asarray(values, np.float64)
    return np.where(values <= np.finfo(np.float32).min, -np.inf, values)


def _check(against: str, tolerance: float, errors: Iterable[tuple[str, float]]) -> Check:
    name, error = max(errors, key=lambda each: each[1], default=("", 0.0))
    return Check(against, error, tolerance, name)
