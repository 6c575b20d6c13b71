"""In the style of TorchInductor: rounds of merging the pairs of kernels that share the most bytes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.calls import is_attention, library_calls, runnable_part, spelled_out
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.layouts import Layouts
from fusionviz.fusers.order import evaluation_order
from fusionviz.fusers.partition import Group, Partition
from fusionviz.fusers.slow_kernels import without_slow_kernels
from fusionviz.fusers.strides import with_strided_views
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel, Schedule, Stock
from fusionviz.ir.tensor import Shape
from fusionviz.ops.reduction import REDUCE
from fusionviz.project.fuser_options import FUSER_OPTIONS

# A mask has a reader in every layer; pairing each with all the others would take quadratic time.
NEAREST_READERS = 16
LEAST_SHARED_BYTES = 10
_LONGEST_UNSPLIT = 8192
_OPS_FOR_EACH_CONVOLUTION = 300
_CHANNELS_LAST_TIME = {"grouped": 1.358, "small": 0.783, "narrowing": 0.725, "other": 0.823}
"""Inductor's own figures for the time of each kind of convolution in channels-last, as a ratio."""


@dataclass(frozen=True)
class _Loop:
    """The loop that a kernel runs. Views, lookups and pools count as elementwise over their results."""

    family: Family
    outer: int
    reduced: int = 1
    gathers: bool = False
    """Whether the kernel has a lookup or a pool. Such a kernel cannot be an epilogue."""
    is_split: bool = False
    """Whether its reduction is shared among blocks, so that it is finished only in a later launch."""


def fuse(model: CostModel, rounds: int, max_ops: int, max_autotune: bool) -> Fusion:
    ops = evaluation_order(model.graph)
    partition = Partition(model, {op.name: op.inputs for op in ops})
    position = {op.name: at for at, op in enumerate(ops)}
    loops = {partition.group_of[op.name]: _loop(model.hardware, op) for op in model.graph.ops}
    decisions = []
    for call in _library_calls(model.graph):
        if not partition.obstacle(parts := partition.groups(call := runnable_part(partition, call))):
            what = "attention" if is_attention(model.graph, call) else "operator"
            decisions.append(Decision(call, (), True, f"the model's {what} is one library call"))
            for part in parts:
                del loops[part]
            loops[partition.merge(parts)] = _Loop(Family.OPAQUE, 0)
    ruled_out: set[frozenset[Group]] = set()
    for number in range(1, rounds + 1):
        count = len(loops)
        for shared, names in _ranked_pairs(partition, position):
            pair = partition.groups(names)
            if len(pair) == 1 or frozenset(pair) in ruled_out:
                continue
            first, second = pair
            reason = _broken_rule(loops[first], loops[second], second in first.readers, max_autotune)
            if not reason and shared < LEAST_SHARED_BYTES:
                reason = f"they share fewer than {LEAST_SHARED_BYTES} bytes"
            if not reason and len(first.ops) + len(second.ops) > max_ops:
                reason = f"the merged kernel would have more than {max_ops} ops"
            if reason := reason or partition.obstacle(pair):
                ruled_out.add(frozenset(pair))
                decisions.append(Decision(first.ops, second.ops, False, reason))
                continue
            reason = f"in round {number} they share {shared:,} bytes, and their sizes agree"
            decisions.append(Decision(first.ops, second.ops, True, reason))
            loops[partition.merge(pair)] = _merged(loops[first], loops[second])
        if len(loops) == count:
            break
    never_tried = "their kernels were never a pair: they share no tensor, or the rounds ran out"
    fusion = Fusion(partition.schedule(), tuple(decisions), never_tried=never_tried)
    attentions = [group.ops for group in loops if is_attention(model.graph, group.ops)]
    copied = Layouts(model.graph, attentions).copied if model.graph.runs_in_pytorch else ()
    fusion = with_strided_views(model, without_slow_kernels(model, fusion), copied)
    templates = [
        name
        for group, loop in loops.items()
        if loop.family is Family.CONTRACTION and len(group.ops) > 1
        for name in group.ops
    ]
    return replace(fusion, schedule=with_stock_calls(model.graph, fusion.schedule, set(templates)))


def _library_calls(graph: Graph) -> list[tuple[str, ...]]:
    """For a config, `transformers` calls PyTorch's scaled_dot_product_attention."""
    is_config = graph.runs_in_pytorch and not graph.from_pytorch
    return library_calls(graph) + (spelled_out(graph, "attention") if is_config else [])


def with_stock_calls(graph: Graph, schedule: Schedule, templates: Collection[str] = ()) -> Schedule:
    """Mark the kernels that are calls of a library. Inductor writes those of the products in `templates`."""
    is_channels_last = _prefers_channels_last(graph)

    def stock(kernel: Kernel) -> Stock:
        ops = [graph.op[name] for name in kernel.ops if name not in templates]
        if convolution := next((op for op in ops if op.kind == "conv2d"), None):
            return "channels-last" if is_channels_last and len(convolution.result.shape) == 4 else "bare"
        return any(op.access.contracts or op.family is Family.OPAQUE for op in ops)

    return Schedule(tuple(replace(kernel, stock=stock(kernel)) for kernel in schedule.kernels))


def _prefers_channels_last(graph: Graph) -> bool:
    """Inductor's layout optimisation, which goes by the kinds of the graph's convolutions."""
    convolutions = [op for op in graph.ops if op.kind == "conv2d" and not (op.declared or op.is_backward)]
    if len(graph.ops) >= _OPS_FOR_EACH_CONVOLUTION * len(convolutions):
        return False
    kinds = [_convolution_kind(op, graph.tensor[op.inputs[1]].shape) for op in convolutions]
    if any(op.is_backward for op in graph.ops):
        return not ({"grouped", "narrowing"} & set(kinds)) and set(kinds) != {"small"}
    return (
        sum(op.macs * (_CHANNELS_LAST_TIME[kind] - 1) for op, kind in zip(convolutions, kinds, strict=True))
        <= 0
    )


def _convolution_kind(op: Op, weight: Shape) -> str:
    filters, channels, side, *_ = weight
    if op.attrs["group"] > 1 and channels > 1:
        return "grouped"
    if max(filters, channels) <= 64:
        return "small"
    return "narrowing" if 2 * filters <= channels and side > 1 else "other"


def _ranked_pairs(partition: Partition, position: Mapping[str, int]) -> list[tuple[int, tuple[str, str]]]:
    """The pairs of kernels that share tensors, as the shared bytes and one op of each kernel.

    The most bytes come first, and then the nearest in program order.
    """
    graph = partition.model.graph
    shared: dict[tuple[Group, Group], int] = {}
    for name, tensor in graph.tensor.items():
        readers = partition.groups(graph.readers[name])
        producer = partition.group_of.get(name)
        pairs = {(producer, reader) for reader in readers if producer not in (None, reader) and producer}
        for place, reader in enumerate(readers):
            pairs.update((reader, other) for other in islice(readers, place + 1, place + 1 + NEAREST_READERS))
        for pair in pairs:
            shared[pair] = shared.get(pair, 0) + tensor.nbytes

    def rank(pair: tuple[Group, Group]) -> tuple[int, ...]:
        ends = [end(map(position.__getitem__, group.ops)) for group in pair for end in (min, max)]
        return -shared[pair], max(ends) - min(ends), *ends

    return [(shared[pair], (pair[0].ops[0], pair[1].ops[0])) for pair in sorted(shared, key=rank)]


def _loop(hardware: Hardware, op: Op) -> _Loop:
    elements = op.result.elements
    if op.access.contracts or op.family is Family.OPAQUE:
        return _Loop(Family.CONTRACTION if op.access.contracts else Family.OPAQUE, elements)
    if op.family is Family.REDUCTION:
        reduced = op.reduced_elements
        if op.access is not REDUCE:
            return _Loop(Family.REDUCTION, elements // max(reduced, 1), reduced)
        is_split = hardware.gpu_rules and elements < 2 * hardware.cores and reduced > _LONGEST_UNSPLIT
        return _Loop(Family.REDUCTION, elements, reduced, is_split=is_split)
    return _Loop(Family.ELEMENTWISE, elements, gathers=op.family in (Family.LOOKUP, Family.WINDOW))


def _merged(first: _Loop, second: _Loop) -> _Loop:
    if first.family is Family.ELEMENTWISE and (second.family is not Family.ELEMENTWISE or second.gathers):
        return second
    return first


def _broken_rule(first: _Loop, second: _Loop, second_reads_first: bool, max_autotune: bool) -> str | None:
    families = {first.family, second.family}
    if Family.OPAQUE in families:
        return "an opaque op or a library's attention stays alone"
    if Family.CONTRACTION in families:
        if not max_autotune:
            return "a matmul or convolution is a library call, unless max_autotune is on"
        is_epilogue = second_reads_first and second.family is Family.ELEMENTWISE and not second.gathers
        if not is_epilogue:
            return "a contraction takes only elementwise epilogues"
    elif families == {Family.REDUCTION}:
        if (first.outer, first.reduced) == (second.outer, second.reduced):
            return None
        sizes = " and ".join(f"{each.outer:,} × {each.reduced:,}" for each in (first, second))
        return f"reductions need equal outer and reduced sizes, and these are {sizes}"
    elif Family.REDUCTION in families:
        reduction, other = (first, second) if first.family is Family.REDUCTION else (second, first)
        if first.is_split and second_reads_first and second.outer != first.outer:
            return "so few and so long rows are split among blocks, and finished only in a later launch"
        if other.outer in (reduction.outer, reduction.outer * reduction.reduced):
            return None
        return f"{other.outer:,} elements is the size of neither the reduction's input nor its output"
    if first.outer != second.outer:
        return f"their element counts differ: {first.outer:,} and {second.outer:,}"
    return None


FUSER = Fuser(
    fuse,
    "In the style of TorchInductor: merges the kernels that share most bytes, where their sizes agree.",
    FUSER_OPTIONS["inductor"],
)
