"""Runs a schedule, and checks its results against plain evaluation and its bytes against its price."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from fusionviz.cost.dtypes import retyped
from fusionviz.cost.results import ScheduleCost
from fusionviz.execute import limits, trials
from fusionviz.execute.differences import error_between, exact_error
from fusionviz.execute.inputs import open_source, starting_values
from fusionviz.execute.machine import Counters
from fusionviz.execute.nests import dataflow_of
from fusionviz.execute.side_by_side import SideBySide
from fusionviz.execute.unsharded import as_one_of_equals, both_logits
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import converted, is_float
from fusionviz.ir.errors import RunError, listing, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.progress import Progress
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.ir.source import Array, Source
from fusionviz.ir.tensor import NARROW_FLOATS
from fusionviz.tiling.dataflow import Dataflow
from fusionviz.tiling.kernel import number_kernel

PLAIN = "plain evaluation"
UNSHARDED = "the unsharded model"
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
        return any(check.against not in (PLAIN, UNSHARDED) for check in self.checks)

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
    values = as_one_of_equals(graph, starting_values(graph, source, seed, notes))
    flow = dataflow_of(graph, schedule, cost)
    run, counts = SideBySide(cost, values, source, flow, seed), []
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
        if graph.gpus > 1:
            try:
                error = error_between(*both_logits(graph, values, run.outputs(run.wide)))
                checks.append(Check(UNSHARDED, error, PLAIN_TOLERANCE, "logits"))
            except RunError as cause:
                notes.append(f"it was not held against {UNSHARDED}: {cause}")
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


class _Clock:
    """Reports the progress of stages that run in turn, by the seconds that each is expected to take."""

    def __init__(self, progress: Progress, total: float) -> None:
        self._progress, self._total, self._end = progress, total or 1, 0.0

    def stage(self, seconds: float) -> Progress:
        start, self._end = self._end, self._end + seconds
        return lambda share: self._progress((start + share * seconds) / self._total)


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
