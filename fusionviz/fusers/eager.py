"""What PyTorch launches with no compiler: a kernel for each of its operators, and none for a view."""

from collections.abc import Collection, Iterator

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.calls import Ops, is_attention, is_view, launches, runnable_part
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.layouts import Layouts
from fusionviz.fusers.limits import merging_until, obstacle
from fusionviz.fusers.partition import Partition
from fusionviz.ir.graph import DEFAULT_RULES, Graph
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.tiling.updates import surely_in_place

_ONE_OPERATOR = "PyTorch computes them in one operator"
_WRITTEN = "the view is the order in which the kernel writes its result"
_READ = "a view is passed on as strides, so its reader reads through it"


def fuse(model: CostModel) -> Fusion:
    # Speed-ups are measured against this schedule, so a time limit must not cut it short.
    with merging_until(lambda: False):
        return _launched(model)


def _launched(model: CostModel) -> Fusion:
    graph, partition, decisions = model.graph, Partition(model), list[Decision]()

    def join(ops: Ops, reason: str) -> None:
        groups = partition.groups(ops)
        if cause := partition.obstacle(groups):
            decisions.append(Decision(ops, (), False, f"{reason}, but {cause}"))
        else:
            decisions.append(Decision(partition.merge(groups).ops, (), True, reason))

    launched, recomputed = launches(graph)
    for ops in launched:
        join(runnable_part(partition, ops), _ONE_OPERATOR)
    layouts = Layouts(graph, [each.ops for each in partition.groups() if is_attention(graph, each.ops)])
    for op in graph.ops:
        views = () if is_view(op) else layouts.written_views(op.name) or _returned_views(graph, op.name)
        if views and layouts.copied.isdisjoint(views) and len(partition.groups((op.name, *views))) > 1:
            join((op.name, *views), _WRITTEN)

    groups = [each.ops for each in partition.groups()]
    passed = _without_kernels(model, groups, layouts.copied, recomputed)
    kernels = []
    for ops in groups:
        if ops[0] not in passed:
            kernels.append(_stock(model, whole := _with_views(graph, ops, passed)))
            if views := tuple(name for name in whole if name not in ops):
                replaced = ops, *[(name,) for name in views]
                reason = _READ if recomputed.isdisjoint(views) else _ONE_OPERATOR
                decisions.append(Decision(views, ops, True, reason, (whole,), replaced=replaced))
    never_tried = "they are separate operators, and PyTorch launches each on its own"
    return Fusion(Schedule(tuple(kernels)), tuple(decisions), never_tried=never_tried)


def _returned_views(graph: Graph, name: str) -> Ops:
    """The transposes between a result and an output. PyTorch returns them as strides, without a launch."""
    chain: list[str] = []
    while len(graph.readers[name]) == 1 and name not in graph.output_set:
        op = graph.op[name := graph.readers[name][0]]
        if not is_view(op) or op.kind not in ("reshape", "transpose"):
            return ()
        chain.append(name)
    is_moved = any(graph.op[each].kind == "transpose" for each in chain)
    return tuple(chain) if is_moved and name in graph.output_set else ()


def _without_kernels(model: CostModel, groups: list[Ops], copied: set[str], recomputed: set[str]) -> set[str]:
    """The ops that are passed on to each of their readers: strided views, and an operator's inner steps."""
    graph, passed = model.graph, set[str]()
    for name, *others in groups:
        op = graph.op[name]
        is_strided = op.is_strided_view or (op.is_free_reshape and op.inputs[0] in passed)
        is_read = bool(graph.readers[name]) and name not in graph.output_set
        if not others and (name in recomputed or (is_strided and is_read and name not in copied)):
            passed.add(name)
    for ops in reversed(groups):
        if ops[0] not in passed and (whole := _with_views(graph, ops, passed)) != ops:
            passed.difference_update(_operands(graph, ops) if obstacle(model, whole) else ())
    return passed


def _operands(graph: Graph, ops: Collection[str]) -> Iterator[str]:
    return (source for name in ops for source in graph.op[name].inputs)


def _with_views(graph: Graph, ops: Ops, passed: Collection[str]) -> Ops:
    found = list(ops)
    for name in found:  # The loop appends to the list that it walks.
        found += [source for source in graph.op[name].inputs if source in passed and source not in found]
    return graph.in_order(found)


def _stock(model: CostModel, ops: Ops) -> Kernel:
    """`torch.cat` copies all of its operands, even where it appends one token to a cache."""
    graph = model.graph
    appends = any(graph.op[name].kind == "concat" for name in surely_in_place(graph, Kernel(ops)))
    return Kernel(ops, copy=appends, stock=bool(model.boundary(ops).size))


FUSER = Fuser(
    fuse,
    "What PyTorch launches with no compiler: one kernel for each of its operators.",
    applies_to=lambda graph: graph.rules == DEFAULT_RULES,
)
