"""A schedule as a list of calls of C functions, with a place in memory for each tensor between them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fusionviz.codegen.c.function import CFunction, aligned, c_function
from fusionviz.codegen.c.steps import array_type
from fusionviz.cost.protocol import Feature
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import rules_of
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import RunError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import kernel_label
from fusionviz.ir.tensor import DTYPE_BITS, Tensor
from fusionviz.loopir.affine import constant
from fusionviz.loopir.compute import band_value
from fusionviz.loopir.lower import lower
from fusionviz.loopir.names import Declarations
from fusionviz.loopir.nodes import Assign, BufferStore, LoopNest, MemorySpace, Range
from fusionviz.tiling.dataflow import Dataflow


class ProgramCall(NamedTuple):
    kernel: int
    function: CFunction
    prepares: bool = False
    """Whether it only sets up what the schedule takes as given: a mask, or the old part of an update."""
    is_update: bool = False
    """Whether it copies its first tensor to its second, which is needless where they are the same memory."""
    opaque: Op | None = None
    """For an opaque op, whose function has no lines. Its tensors are the op's operands, then its result."""


class CProgram(NamedTuple):
    kernels: int
    calls: Sequence[ProgramCall]
    offsets: dict[str, int]
    """Where in the workspace each tensor is that is not an input, a weight or the storage of an output."""
    workspace_bytes: int
    """The scratch memory that the kernels share comes first."""


def held_type(graph: Graph, name: str) -> str:
    """A what-if data type changes prices only, so a tensor is held in the type that it was loaded with."""
    return array_type(graph.typed.tensor[name].dtype)


def held_bytes(graph: Graph, name: str) -> int:
    return graph.tensor[name].elements * DTYPE_BITS[held_type(graph, name)] // 8


def kernel_nest(flow: Dataflow, cost: ScheduleCost, index: int) -> LoopNest:
    """Raises `RunError` unless the kernel has a nest whose arithmetic is known."""
    rules_of(flow.graph).require(Feature.EXECUTION, RunError)
    nest = lower(flow, index, cost.hardware, cost.kernels[index].choice)
    for op in map(flow.graph.op.__getitem__, flow.kernels[index].ops):
        if op.definition.reference is None:
            raise RunError(f"op {op.name!r} ({op.label}) cannot be written as C: its arithmetic is not known")
    return nest


def kernel_name(index: int) -> str:
    return f"kernel_{index + 1}"


def c_program(flow: Dataflow, cost: ScheduleCost) -> CProgram:
    rules_of(flow.graph).require(Feature.EXECUTION, RunError)
    graph, calls = flow.graph, list[ProgramCall]()
    unfilled = {each.name for each in graph.weights if each.band and each.name not in graph.output_set}
    for index in range(len(flow.kernels)):
        with located(f"kernel {kernel_label(index)}"):
            own = list(_kernel_calls(flow, cost, index))
        masks = dict.fromkeys(name for call in own for name in call.function.tensors if name in unfilled)
        for number, name in enumerate(masks, 1):
            function = _mask_function(f"{kernel_name(index)}_mask_{number}", graph.typed.tensor[name])
            calls.append(ProgramCall(index, function, prepares=True))
        calls += own
        unfilled -= masks.keys()
    outside = {each.name for each in (*graph.inputs, *graph.weights) if not each.band}
    outside |= set(map(flow.storage, graph.outputs))
    return CProgram(len(flow.kernels), calls, *_placed(graph, calls, outside))


def _kernel_calls(flow: Dataflow, cost: ScheduleCost, index: int) -> Iterator[ProgramCall]:
    op, name = flow.graph.op[flow.kernels[index].ops[0]], kernel_name(index)
    if op.family is Family.OPAQUE and not op.declared:
        tensors = (*map(flow.storage, op.inputs), op.name)
        yield ProgramCall(index, CFunction(name, tensors, 0, ()), opaque=op)
    elif flow.boundaries[index].size:
        nest = kernel_nest(flow, cost, index)
        for number, (result, old) in enumerate(nest.in_place, 1):
            function = c_function(f"{name}_start_{number}", (BufferStore(result, old),))
            if function.tensors:
                types = {held_type(flow.graph, each) for each in function.tensors}
                is_alike = result.shape == old.shape and len(types) == 1
                yield ProgramCall(index, function, prepares=True, is_update=is_alike)
        yield ProgramCall(index, c_function(name, nest.body))


def _mask_function(name: str, mask: Tensor) -> CFunction:
    region = tuple(Range(f"d{axis}", constant(0), constant(size)) for axis, size in enumerate(mask.shape))
    whole = Declarations().buffer(mask, "", MemorySpace.SLOW, region, mask.shape, mask.dtype, mask.name)
    return c_function(name, (Assign(whole, band_value(mask)),))


def _placed(
    graph: Graph, calls: Sequence[ProgramCall], outside: Collection[str]
) -> tuple[dict[str, int], int]:
    """Each tensor takes the lowest gap that is free from its first use to its last."""
    last_use = {name: at for at, call in enumerate(calls) for name in call.function.tensors}
    total = scratch = aligned(max((call.function.scratch_bytes for call in calls), default=0))
    offsets: dict[str, int] = {}
    live: dict[str, tuple[int, int]] = {}
    for at, call in enumerate(calls):
        names = call.function.tensors
        if call.is_update and names[0] in live and names[1] not in outside:
            live[names[1]], offsets[names[1]] = live.pop(names[0]), offsets[names[0]]
        for name in names:
            if name not in outside and name not in offsets:
                start, size = scratch, aligned(held_bytes(graph, name))
                for taken, end in sorted(live.values()):
                    if start + size > taken:
                        start = end
                offsets[name], live[name], total = start, (start, start + size), max(total, start + size)
        live = {name: span for name, span in live.items() if last_use[name] > at}
    return offsets, total
