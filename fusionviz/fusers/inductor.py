"""In the style of TorchInductor: rounds of merging the pairs of kernels that share the most bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.partition import Group, Partition
from fusionviz.fusers.patterns.matcher import matches
from fusionviz.fusers.slow_kernels import without_slow_kernels
from fusionviz.fusers.strides import with_strided_views
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import LANGUAGE_MODEL, Graph
from fusionviz.ir.op import Op
from fusionviz.ops.reduction import REDUCE
from fusionviz.project.fuser_options import FUSER_OPTIONS
from fusionviz.project.patterns import BUILT_IN

# A mask has a reader in every layer; pairing each with all the others would take quadratic time.
NEAREST_READERS = 16
LEAST_SHARED_BYTES = 10


@dataclass(frozen=True)
class _Loop:
    """The loop that a kernel runs. Views, lookups and pools count as elementwise over their results."""

    family: Family
    outer: int
    reduced: int = 1
    gathers: bool = False
    """Whether the kernel has a lookup or a pool. Such a kernel cannot be an epilogue."""


def fuse(model: CostModel, rounds: int, max_ops: int, max_autotune: bool) -> Fusion:
    partition = Partition(model)
    loops = {partition.group_of[op.name]: _loop(op) for op in model.graph.ops}
    decisions = []
    for attention in _attention_calls(model.graph):
        if not partition.obstacle(parts := partition.groups(attention)):
            decisions.append(Decision(attention, (), True, "the model's attention is one library call"))
            for part in parts:
                del loops[part]
            loops[partition.merge(parts)] = _Loop(Family.OPAQUE, 0)
    ruled_out: set[frozenset[Group]] = set()
    for number in range(1, rounds + 1):
        count = len(loops)
        for shared, names in _ranked_pairs(partition):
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
    return with_strided_views(model, without_slow_kernels(model, fusion))


def _attention_calls(graph: Graph) -> Iterator[tuple[str, ...]]:
    """The ops from scores to context of each attention that the model has as a single node."""
    if graph.recipe and graph.recipe.template == LANGUAGE_MODEL:
        # For a config, `transformers` calls PyTorch's scaled_dot_product_attention.
        yield from matches(graph, next(each for each in BUILT_IN if each.name == "attention"), len(graph.ops))
    for each in graph.decompositions:
        ops = graph.in_order(each.ops)
        if len(matmuls := [at for at, name in enumerate(ops) if graph.op[name].access.contracts]) == 2:
            yield ops[matmuls[0] : matmuls[1] + 1]


def _ranked_pairs(partition: Partition) -> list[tuple[int, tuple[str, str]]]:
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
        ends = [graph.position[group.ops[end]] for group in pair for end in (0, -1)]
        return -shared[pair], max(ends) - min(ends), *ends

    return [(shared[pair], (pair[0].ops[0], pair[1].ops[0])) for pair in sorted(shared, key=rank)]


def _loop(op: Op) -> _Loop:
    elements = op.result.elements
    if op.access.contracts or op.family is Family.OPAQUE:
        return _Loop(Family.CONTRACTION if op.access.contracts else Family.OPAQUE, elements)
    if op.family is Family.REDUCTION:
        reduced = op.reduced_elements
        return _Loop(
            Family.REDUCTION, elements if op.access is REDUCE else elements // max(reduced, 1), reduced
        )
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
