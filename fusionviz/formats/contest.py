"""Problems and solutions of the MLSys 2026 graph-scheduling contest."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from fusionviz.cost.contest.model import ContestModel
from fusionviz.cost.contest.traversal import named, visits
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.cost.rules import rules_of
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.formats.schema import Number, Record, Whole, check
from fusionviz.ir.errors import FormatError, GraphError, ScheduleError, located, unknown
from fusionviz.ir.graph import CONTEST_RULES, Graph, build_graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import OpSpec
from fusionviz.ir.schedule import Kernel, Order, Schedule
from fusionviz.ir.tensor import Tensor
from fusionviz.tiling.batch import ceil_div

_OP_TYPES = ("MatMul", "Pointwise")
_MOST_LISTED_TILES = 10_000_000

Id = Annotated[Whole, Field(ge=0)]
Extent = Annotated[Whole, Field(gt=0)]


class ProblemFile(Record):
    widths: list[Extent]
    heights: list[Extent]
    inputs: list[list[Id]]
    outputs: list[list[Id]]
    base_costs: list[Annotated[Number, Field(ge=0)]]
    op_types: list[str]
    fast_memory_capacity: Extent
    slow_memory_bandwidth: Annotated[Number, Field(gt=0)]
    native_granularity: tuple[Extent, Extent]


class SolutionFile(Record):
    subgraphs: list[list[Id]]
    granularities: list[tuple[Extent, Extent, Extent]]
    tensors_to_retain: list[list[Id]] | None = None
    traversal_orders: list[list[Id] | None] | None = None
    subgraph_latencies: Any = None
    """The solver's own figures. They affect no price, so they are not checked."""


def read_problem(data: Any, name: str) -> Graph:
    """An op is named by its id, and an input by "t" and its id. An element is one byte."""
    file = check(ProblemFile, data)
    _check_lengths(file, "widths", "heights")
    _check_lengths(file, "inputs", "outputs", "base_costs", "op_types")
    shapes = list(zip(file.heights, file.widths, strict=True))
    names = _result_names(file)
    inputs = {
        tensor: Tensor(f"t{tensor}", shapes[tensor], "int8")
        for tensor in sorted({tensor for each in file.inputs for tensor in each} - names.keys())
    }
    names |= {tensor: value.name for tensor, value in inputs.items()}
    specs = []
    for op, (kind, sources, cost) in enumerate(zip(file.op_types, file.inputs, file.base_costs, strict=True)):
        if kind.lower() not in map(str.lower, _OP_TYPES):
            raise FormatError(f"op_types[{op}]: {unknown('op type', kind, _OP_TYPES)}")
        specs.append(OpSpec(str(op), kind, [names[tensor] for tensor in sources], flops=cost))

    graph = build_graph(name, list(inputs.values()), (), specs)
    ContestModel.check_graph(graph)
    for op, (tensor,) in enumerate(file.outputs):
        if (shape := graph.tensor[str(op)].shape) != shapes[tensor]:
            raise GraphError(
                f"op {op}: its result is {shape[0]} high and {shape[1]} wide, "
                f"but tensor {tensor} is {shapes[tensor][0]} high and {shapes[tensor][1]} wide"
            )
    width, height = file.native_granularity
    hardware = Hardware(
        file.fast_memory_capacity,
        file.slow_memory_bandwidth,
        kernel_launch_cost=0,
        max_fusion_depth=len(specs),
        native_tile=(height, width),
        native_depth=min(height, width),
        name="contest",
    )
    ids = (*inputs, *(tensor for (tensor,) in file.outputs))
    return replace(graph, hardware=hardware, rules=CONTEST_RULES, tensor_ids=ids)


def _result_names(file: ProblemFile) -> dict[int, str]:
    names: dict[int, str] = {}
    for op, (sources, results) in enumerate(zip(file.inputs, file.outputs, strict=True)):
        for key, tensors in (("inputs", sources), ("outputs", results)):
            if (tensor := max(tensors, default=0)) >= len(file.widths):
                raise FormatError(f"{key}[{op}]: there is no tensor {tensor}, only {len(file.widths)} widths")
        if len(results) != 1:
            raise FormatError(f"outputs[{op}]: an op has one output, not {len(results)}")
        if names.setdefault(results[0], str(op)) != str(op):
            raise FormatError(f"outputs[{op}]: op {names[results[0]]} produces tensor {results[0]} too")
    return names


def _check_lengths(file: Record, first: str, *others: str) -> None:
    count = len(getattr(file, first))
    for key in others:
        if (values := getattr(file, key)) is not None and len(values) != count:
            raise FormatError(f"{key}: it has {len(values)} entries, but {first} has {count}")


def _tensor_ids(graph: Graph) -> dict[str, int]:
    names = [each.name for each in (*graph.inputs, *graph.weights)] + [op.name for op in graph.listed_ops]
    return dict(zip(names, graph.tensor_ids or range(len(names)), strict=True))


def read_solution(data: Any, graph: Graph) -> Schedule:
    if rules_of(graph).schedule_format != "solution":
        raise ScheduleError(f"it is a contest solution, but {graph.name!r} is not a contest problem")
    file = check(SolutionFile, data)
    _check_lengths(file, "subgraphs", "granularities", "tensors_to_retain", "traversal_orders")
    ops = dict(enumerate(op.name for op in graph.listed_ops))
    tensors = {number: name for name, number in _tensor_ids(graph).items()}
    kernels = []
    for index, (members, (width, height, depth)) in enumerate(
        zip(file.subgraphs, file.granularities, strict=True)
    ):
        with located(f"subgraphs[{index}]"):
            names = _look_up("op", members, ops)
        with located(f"tensors_to_retain[{index}]"):
            retain = _look_up(
                "tensor", file.tensors_to_retain[index] if file.tensors_to_retain else [], tensors
            )
        listed = file.traversal_orders[index] if file.traversal_orders else None
        order = (
            named(tuple(listed), *_grid(graph, names, height, width))
            if listed is not None and names
            else None
        )
        kernels.append(Kernel(names, (height, width), depth, retain, order=order))
    return Schedule(tuple(kernels))


def _look_up(what: str, ids: list[int], names: dict[int, str]) -> tuple[str, ...]:
    for number in ids:
        if number not in names:
            raise ScheduleError(f"the problem's graph has no {what} {number}")
    return tuple(names[number] for number in ids)


def _grid(graph: Graph, ops: tuple[str, ...], height: int, width: int) -> tuple[int, int]:
    read = {source for name in ops for source in graph.op[name].inputs}
    shapes = [graph.tensor[name].shape for name in ops if name not in read]
    return ceil_div(max(each[0] for each in shapes), height), ceil_div(max(each[1] for each in shapes), width)


def saved_schedule_data(
    schedule: Schedule, graph: Graph, price: Callable[[], ScheduleCost]
) -> dict[str, Any]:
    """The schedule in the file format of the graph's cost model. Only a solution file calls `price`."""
    if rules_of(graph).schedule_format == "solution":
        return solution_data(schedule, price(), graph)
    return schedule_data(schedule, graph)


def solution_data(schedule: Schedule, cost: ScheduleCost, graph: Graph) -> dict[str, Any]:
    """Automatic tiles and orders are written as they were chosen."""
    ops, tensors = {op.name: number for number, op in enumerate(graph.listed_ops)}, _tensor_ids(graph)
    return {
        "subgraphs": [[ops[name] for name in kernel.ops] for kernel in schedule.kernels],
        "granularities": [[*reversed(kernel.tile), kernel.depth or 1] for kernel in cost.kernels],
        "tensors_to_retain": [[tensors[name] for name in kernel.retain] for kernel in schedule.kernels],
        "traversal_orders": [_listed(kernel) for kernel in cost.kernels],
        "subgraph_latencies": [kernel.latency for kernel in cost.kernels],
    }


def _listed(kernel: KernelCost) -> Order:
    if kernel.order == "rows":
        return None
    if kernel.tiles > _MOST_LISTED_TILES:
        raise FormatError(f"a solution lists every tile of an order, and one kernel has {kernel.tiles:,}")
    rows, columns = map(ceil_div, kernel.extents, kernel.tile)
    order = visits(kernel.order, rows, columns)
    return None if order == visits(None, rows, columns) else order
