"""One kernel of a schedule: its `@triton.jit` functions, and the Python function that launches them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from fusionviz.codegen.triton.blocks import InexpressibleError
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.function import JitFunction, jit_functions
from fusionviz.codegen.triton.names import Identifiers, comment
from fusionviz.codegen.triton.pytorch import plain_expression
from fusionviz.cost.protocol import Feature
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import RunError, listing
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.loopir.listing import Line, Listing
from fusionviz.loopir.lower import lower
from fusionviz.loopir.nodes import BufferLoad, LoopNest, MemorySpace
from fusionviz.tiling.dataflow import Dataflow

_LARGEST_FOR_FOUR_WARPS = 128 * 64
_LARGEST_FOR_A_CORE = 256 * 256
"""A block of more elements does not fit the registers of a GPU's core."""


class KernelCode(NamedTuple):
    listing: Listing
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    runs_in: str


def triton_kernel(flow: Dataflow, cost: ScheduleCost, index: int) -> Listing:
    """The code of one kernel. Raises `RunError`, with the reason, if it has none."""
    return KernelPrinter(flow, cost).kernel(index).listing


class KernelPrinter:
    def __init__(self, flow: Dataflow, cost: ScheduleCost) -> None:
        rules_of(flow.graph).require(Feature.EXECUTION, RunError)
        self._priced_flow, self._cost, self._graph = flow, cost, flow.graph
        self.types = StoredTypes(flow.graph)

    @cached_property
    def _flow(self) -> Dataflow:
        """Nothing stays in a GPU's core between kernels, so a retained tensor is stored like any other."""
        flow = self._priced_flow
        if not flow.live_ranges:
            return flow
        schedule = Schedule(tuple(replace(kernel, retain=(), release=()) for kernel in flow.kernels))
        return cost_model(flow.graph, self._cost.hardware).dataflow(schedule)

    def kernel(self, index: int) -> KernelCode:
        graph, flow, priced = self._graph, self._flow, self._cost.kernels[index]
        for op in map(graph.op.__getitem__, priced.ops):
            if op.declared:
                raise RunError(f"a node list declares the result of {op.name!r} and leaves operands out")
            if error := op.parameter_error:
                raise RunError(error)
        if not flow.boundaries[index].size:
            return self._reshapes(index)
        code = Listing()
        split = f", split {priced.choice.split}" if (priced.choice.split or 1) > 1 else ""
        depth = f", depth {priced.choice.depth}" if priced.choice.depth else ""
        code.add(comment(f"{kernel_label(index)}: {listing(priced.ops, 4)}"))
        code.add(comment(f"Tile {list(priced.tile)}{depth}{split}."))
        if retained := [
            name
            for name, lives in self._priced_flow.live_ranges.items()
            if index in [each.first for each in lives]
        ]:
            _warn(code, f"{listing(retained, 3)} is not retained, but stored and left to the cache")
        try:
            nest = self._nest(index)
            precision = "tf32" if self._cost.hardware.tf32 else "ieee"
            functions = list(jit_functions(nest, self.types, precision))
        except InexpressibleError as error:
            _warn(code, f"it calls PyTorch op by op, because {error}")
            return self._plain(index, code)
        return self._launches(index, code, nest, [each for each in functions if each.pointers])

    def _nest(self, index: int) -> LoopNest:
        graph, priced, hardware = self._graph, self._cost.kernels[index], self._cost.hardware
        for op in map(graph.op.__getitem__, priced.ops):
            if op.family is Family.OPAQUE or op.kind == "pointwise":
                raise InexpressibleError(f"{op.name!r} ({op.label}) is opaque")
            if op.kind in ("conv2d", "prefixsum"):
                what = "a convolution" if op.kind == "conv2d" else "a cumulative sum"
                raise InexpressibleError(f"{op.name!r} is {what}, which is not written in Triton")
            needed = (op.name,) if op.kind == "concat" else (op.name, *op.inputs)
            if not all(graph.tensor[name].elements for name in needed):
                raise InexpressibleError(f"{op.name!r} has an empty tensor")
        # On a device with one core the tiles would share their buffers, and so could not run side by side.
        hardware = replace(hardware, cores=max(hardware.cores, 2))
        return lower(self._flow, index, hardware, priced.choice, self.types.typed)

    def _launches(
        self, index: int, code: Listing, nest: LoopNest, functions: Sequence[JitFunction]
    ) -> KernelCode:
        for difference in _differences(nest, functions):
            _warn(code, difference)
        stem = f"k{index + 1}"
        host, calls = _Host(self._flow.placements()[index].stored), []
        allocations = list(self._allocations(code, nest, host))
        for number, function in enumerate(functions, 1):
            name = f"{stem}_kernel" + (f"_{number}" if functions[1:] else "")
            code.add("@triton.jit")
            with code.indented(f"def {name}({', '.join(function.pointers.values())}):"):
                code.extend(function.body.lines)
            code.add("", "")
            warps = 8 if function.largest_block > _LARGEST_FOR_FOUR_WARPS else 4
            arguments = [host.variable(each.storage) for each in function.pointers]
            options = f"num_warps={warps}, num_stages={self._stages(function)}"
            options += ", debug=True, sanitize_overflow=False" if function.checks_indices else ""
            calls.append(Line(f"{name}[({function.programs},)]({', '.join(arguments)}, {options})"))
        return host.function(code, stem, [*allocations, *calls], "triton")

    def _stages(self, function: JitFunction) -> str:
        """Triton keeps one stage in registers, unless a Hopper GPU multiplies straight from shared memory."""
        copies = self._cost.hardware.pipeline_stages
        if not function.dots:
            return str(copies)
        return f"{copies} + BEFORE_HOPPER" if all(function.dots) else str(copies + 1)

    def _allocations(self, code: Listing, nest: LoopNest, host: "_Host") -> Iterator[Line]:
        updated = dict(nest.in_place)
        copied = {
            each.target: each.source
            for each in nest.body
            if isinstance(each, BufferLoad) and each.target.storage
        }
        for whole in nest.buffers:
            if whole.space is not MemorySpace.WORKSPACE and whole.storage not in (
                *host.writes,
                *(each.storage for each in copied),
            ):
                continue
            name, dtype = host.result(whole.storage), f"torch.{self.types.of_buffer(whole)}"
            old = updated.get(whole) or copied.get(whole)
            if old and old.shape == whole.shape:
                copy = ", copy=True" if whole in copied else ""
                yield Line(
                    f"{name} = {host.variable(old.storage)}.to({dtype}{copy}).view({whole.shape})",
                    whole.storage,
                )
                if whole in updated and old.storage not in self._graph.op:
                    _warn(
                        code, f"it updates the input {old.storage!r} in place, so pass a clone to keep that"
                    )
                continue
            yield Line(f"{name} = torch.empty({whole.shape}, dtype={dtype}, device=device)", whole.storage)
            if old:
                _warn(code, f"it first copies {old.storage!r}, which the price appends to in place")
                cuts = ", ".join(f":{extent}" for extent in old.shape)
                yield Line(f"{name}[{cuts}] = {host.variable(old.storage)}", whole.storage)

    def _plain(self, index: int, code: Listing) -> KernelCode:
        graph, flow = self._graph, self._flow
        host, lines = _Host(flow.placements()[index].stored), []
        names = {name: host.variable(flow.storage(name)) for name in flow.boundaries[index].reads}
        names |= {
            name: f"{names[name]}.view({graph.tensor[name].shape})" for name in names if name in flow.aliases
        }
        for op in map(graph.op.__getitem__, graph.in_order(flow.kernels[index].ops)):
            text = plain_expression(self.types, op.name, [names[name] for name in op.inputs])
            if "_opaque(" in text:
                _warn(code, f"PyTorch has no function for {op.name!r}, so put your own in OPAQUE")
            names[op.name] = host.result(op.name)
            lines.append(Line(f"{names[op.name]} = {text}", op.name))
            if op.name in host.writes:
                # A later kernel addresses it by rows, and may update it in place.
                copy = (
                    "clone(memory_format=torch.contiguous_format)"
                    if op.family is Family.VIEW or op.kind == "cast"
                    else "contiguous()"
                )
                lines.append(Line(f"{names[op.name]} = {names[op.name]}.{copy}", op.name))
        return host.function(code, f"k{index + 1}", lines, "pytorch")

    def _reshapes(self, index: int) -> KernelCode:
        """Later kernels read the original tensor, so only an output needs its new shape."""
        graph, flow, code = self._graph, self._flow, Listing()
        code.add(comment(f"{kernel_label(index)} only reshapes, so it launches nothing."))
        outputs = [
            name for name in flow.kernels[index].ops if name in graph.output_set and flow.home[name] == index
        ]
        host, lines = _Host(tuple(outputs)), []
        for name in outputs:
            original = host.variable(flow.storage(name))
            lines.append(Line(f"{host.result(name)} = {original}.view({graph.tensor[name].shape})", name))
        return host.function(code, f"k{index + 1}", lines, "nothing")


class _Host:
    """The variables of the Python function that runs a kernel. Those that it does not make are parameters."""

    def __init__(self, writes: tuple[str, ...]) -> None:
        self.writes, self._identifiers = writes, Identifiers()
        self._parameters: dict[str, str] = {}
        self._results: dict[str, str] = {}

    def variable(self, tensor: str) -> str:
        if tensor not in self._results and tensor not in self._parameters:
            self._parameters[tensor] = self._identifiers.new(tensor)
        return self._results.get(tensor) or self._parameters[tensor]

    def result(self, tensor: str) -> str:
        self._results[tensor] = self._identifiers.new(tensor)
        return self._results[tensor]

    def function(self, code: Listing, name: str, body: Sequence[Line], runs_in: str) -> KernelCode:
        results = [self._results[each] for each in self.writes]
        with code.indented(f"def {name}({', '.join(['device', *self._parameters.values()])}):"):
            code.extend(body)
            code.add(f"return ({', '.join(results)}{',' if len(results) == 1 else ''})")
        return KernelCode(code, tuple(self._parameters), self.writes, runs_in)


def _differences(nest: LoopNest, functions: Sequence[JitFunction]) -> Iterator[str]:
    if roundings := sorted({pair for each in functions for pair in each.roundings.items()}):
        sizes = ", ".join(f"{size} to {block}" for size, block in roundings)
        yield f"blocks are rounded up to powers of two, and masked: {sizes}"
    if (largest := max((each.largest_block for each in functions), default=0)) > _LARGEST_FOR_A_CORE:
        yield f"a block of {largest:,} elements is too large for a GPU's core, so it may not compile"
    if any(each.space is MemorySpace.WORKSPACE for each in nest.buffers):
        yield f"it takes {len(functions)} launches, since its split has a final pass"
    elif len(functions) > 1:
        yield f"it takes {len(functions)} launches, one for each tile loop"


def _warn(code: Listing, text: str) -> None:
    code.warnings.append(text)
    code.add(comment(f"{text[0].upper()}{text[1:]}."))
