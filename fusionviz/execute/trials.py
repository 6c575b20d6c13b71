"""Runs one kernel in the graph's real types, on inputs that bring out faults of arithmetic.

Each op is held against its reference on the very operands that it got in the run. So rounding errors do not
pile up from op to op, and a comparison or an argmax that follows them cannot tip the other way.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fusionviz.execute.differences import differences, exact_error
from fusionviz.execute.machine import Machine
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import converted, is_float, register_type
from fusionviz.ir.formulas import working_type
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.progress import Progress
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import integer_range
from fusionviz.loopir.nodes import LoopNest
from fusionviz.ops.evaluation import evaluate, reference_result

TOLERANCE = 1e-3
_MEANS = {"float64": 1e8, "float32": 1e3, "float16": 100, "bfloat16": 30}
"""Each type can still tell apart values that lie this far from zero and differ by 1."""
_SPECIAL_VALUES = (np.nan, np.inf, -np.inf, 0)
_SPACINGS = {"float64": 2**-48, "float32": 2**-19, "float16": 2**-10, "bfloat16": 2**-7}
"""How far an operand is nudged, as a share of itself: 16 units in the last place, or 1 for a narrow float."""
_NEAR_OVERFLOW = 1e15

Change = Callable[[Array, str, np.random.Generator], Array]


def _large(values: Array, dtype: str, random: np.random.Generator) -> Array:
    if (limits := integer_range(dtype)) is None:
        return np.asarray(values + _MEANS[dtype]) if dtype in _MEANS else values
    # Some are small, so that a quotient is large too.
    large = random.integers(max(limits[0], -(2**55)), min(limits[1], 2**55), values.shape, endpoint=True)
    return np.where(random.random(values.shape) < 0.7, large, values.astype(np.int64))


def _special(values: Array, dtype: str, random: np.random.Generator) -> Array:
    """Each special value once, so that most rows keep a finite result."""
    changed, specials = np.array(values), _SPECIAL_VALUES if is_float(dtype) else (0,)
    places = random.choice(values.size, min(values.size, len(specials)), replace=False)
    changed.flat[places] = random.permutation(specials)[: len(places)]
    return changed


HARD_INPUTS: dict[str, Change] = {
    "large means and large integers": _large,
    "NaN, infinity and zero": _special,
}


def trial(
    machine: Machine,
    index: int,
    nest: LoopNest,
    change: Change,
    random: np.random.Generator,
    progress: Progress,
) -> Iterator[tuple[str, float]]:
    """The error of each op of the kernel that `machine` is about to run. The machine is left as it is.

    `nest` has the types of `Graph.typed`.
    """
    flow, graph = machine.flow, machine.flow.graph.typed
    ops = [graph.op[name] for name in graph.in_order(flow.kernels[index].ops)]
    # A skipped block cannot pass on a NaN, and a large enough score outweighs a finite mask.
    fixed = set(graph.tensor) if nest.skips_blocks else _decides_indices(graph, ops)
    fixed, given = set(map(flow.storage, fixed)), dict[str, Array]()
    for name in dict.fromkeys(map(flow.storage, flow.boundaries[index].reads)):
        tensor, array = graph.tensor[name], machine.current(name)
        if name not in fixed and name not in graph.weight_names:
            array = change(array, tensor.dtype, random)
        given[name] = converted(array, register_type(tensor.dtype) if tensor.band else tensor.dtype)
    values = {
        name: given[flow.storage(name)].reshape(graph.tensor[name].shape)
        for name in flow.boundaries[index].reads
    }
    traces = Machine(flow, machine.hardware, given, machine.run_opaque, graph).traced(index, nest, progress)
    is_online = any(op.kind == "softmax" and op.name not in traces for op in ops)
    for op in ops:
        operands = [values[name] for name in op.inputs]
        values[op.name] = converted(evaluate(op, operands), register_type(op.result.dtype))
        if op.name in traces:
            found, is_computed = traces[op.name]
            expected, values[op.name] = values[op.name], np.where(is_computed, found, values[op.name])
            # A scatter rounds as it stores. An online softmax is applied by its matmul, with no cast between.
            is_rough = op.kind == "scatter" or (op.access.contracts and is_online)
            yield op.name, _error(graph, op, operands, values[op.name], expected, random, is_rough=is_rough)


def _decides_indices(graph: Graph, ops: Sequence[Op]) -> set[str]:
    """The tensors that must keep their values, or else an index would leave its range."""
    names: set[str] = set()
    for op in reversed(ops):
        if op.name in names:
            names.update(op.inputs)
        elif op.family is Family.LOOKUP:
            names.update(op.inputs[2 if op.kind == "scatter" else 1 :])
    return names


def _error(
    graph: Graph,
    op: Op,
    operands: Sequence[Array],
    found: Array,
    expected: Array,
    random: np.random.Generator,
    *,
    is_rough: bool,
) -> float:
    """The part of the difference that rounding does not explain."""
    tensors = [graph.tensor[name] for name in op.inputs]
    has_floats = any(is_float(each.dtype) for each in (op.result, *tensors))
    if not has_floats and reference_result(op, operands).dtype.kind != "f":
        return exact_error(found, expected)
    gaps = differences(found, expected)
    if op.access.contracts:
        # Whether infinite terms add up to NaN depends on how the sum is arranged. An online softmax gives a
        # row without weights no products at all, where the reference has 0 × ∞.
        gaps = np.where(np.isfinite(expected) | (np.isfinite(found) & (not is_rough)), gaps, 0)
    if gaps.max(initial=0) <= TOLERANCE:
        return float(gaps.max(initial=0))
    # The reference in the op's own precision overflows and rounds as the op does.
    precision = "float64" if working_type(op, tensors) == "float64" else "float32"
    gaps = np.minimum(gaps, differences(found, evaluate(op, operands, precision)))
    is_elementwise = op.family is Family.ELEMENTWISE
    largest = max(np.abs(each).max(initial=0, where=np.isfinite(each)) for each in operands)
    if not is_elementwise and (largest > _NEAR_OVERFLOW or op.attrs.get("mode") == "prod"):
        return float(gaps.max(initial=0, where=np.isfinite(found) & (found != 0) & np.isfinite(expected)))
    # A result is as good as can be asked if slightly different operands would give it.
    spacing, slack = _SPACINGS[precision], np.zeros(gaps.shape)
    if is_rough:
        spacing = max(_SPACINGS.get(each.dtype, spacing) for each in tensors)
    for _ in range(4):
        nudged = [
            each * random.uniform(1 - spacing, 1 + spacing, each.shape) if each.dtype.kind == "f" else each
            for each in operands
        ]
        moved = np.nan_to_num(differences(evaluate(op, nudged), expected), posinf=0)
        slack = np.maximum(slack, moved if is_elementwise else moved.max(initial=0))
    return float((gaps - 4 * slack).max(initial=0))
