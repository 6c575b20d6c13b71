"""One kernel of a schedule as a `Program`: what its launch allocates, and its `@triton.jit` functions."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusionviz.codegen.triton.blocks import InexpressibleError
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.function import Printed, Target, jit_functions
from fusionviz.codegen.triton.joining import joined
from fusionviz.codegen.triton.launcher import Program, Variable
from fusionviz.codegen.triton.names import Identifiers
from fusionviz.codegen.triton.pytorch import plain_expression
from fusionviz.codegen.triton.torch_formulas import in_type
from fusionviz.cost.protocol import Feature
from fusionviz.cost.results import KernelCost
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Schedule, TileChoice
from fusionviz.ir.tensor import Shape
from fusionviz.loopir.listing import Line
from fusionviz.loopir.lower import lower
from fusionviz.loopir.nodes import (
    Buffer,
    BufferLoad,
    BufferStore,
    LoopNest,
    MemorySpace,
    Produce,
    Scatter,
    statements,
)
from fusionviz.tiling.batch import power_of_two
from fusionviz.tiling.final_pass import piece

_LARGEST_FOR_A_CORE = 256 * 256
"""A block of more elements does not fit the registers of a GPU's core."""


class Written(NamedTuple):
    program: Program
    warnings: Sequence[str] = ()
    """The ways in which it differs from the schedule."""
    form: frozenset[object] = frozenset()
    """Its passes and its blocks. Two programs with the same form do the same work."""
    index_dtype: str = "int32"
    pieces: int = 1
    """Into how many programs a split's final pass cuts each of its tiles."""


class KernelWriter:
    """Writes the kernels of a schedule for one graph.

    Its variables avoid the identifiers in `sizes`. An axis with an extent in `ragged` always gets a mask.
    The tensors in `caches` may have room to grow, even if this graph would not append to them in place.
    """

    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        hardware: Hardware,
        sizes: Collection[str] = (),
        ragged: Collection[int] = (),
        caches: Collection[str] = (),
    ) -> None:
        rules_of(graph).require(Feature.EXECUTION, RunError)
        self.graph, self.types, self.model = graph, StoredTypes(graph, hardware), cost_model(graph, hardware)
        # Nothing stays in a GPU's core between kernels, so a retained tensor is stored like any other.
        kernels = (replace(kernel, retain=(), release=()) for kernel in schedule.kernels)
        self.flow, self.sizes, self._ragged = self.model.dataflow(Schedule(tuple(kernels))), sizes, ragged
        # On a device with one core the tiles would share their buffers, and so could not run side by side.
        self._hardware = replace(hardware, cores=max(hardware.cores, 2))
        updates = [graph.op[name] for each in self.flow.placements() for name in each.in_place]
        self.appends = {op.inputs[0]: op for op in updates if op.kind == "concat"}
        """For each cache, the op that appends to it in place."""
        self.overwritten = [self.flow.storage(op.inputs[0]) for op in updates if op.kind != "concat"]
        self.caches = {*caches, *self.appends, *(op.name for op in self.appends.values())}

    def written(self, index: int, choice: TileChoice, like: Written | None = None) -> Written:
        """Write the kernel at `index` with this tile.

        `like` is the same kernel at the priced sizes. If it is given, this one copies its type of offsets and
        the pieces of its final pass, so that the two differ only in their sizes.
        """
        for op in map(self.graph.op.__getitem__, self.flow.kernels[index].ops):
            if op.declared:
                raise RunError(f"a node list declares the result of {op.name!r} and leaves operands out")
            if error := op.parameter_error:
                raise RunError(error)
        if not self.flow.boundaries[index].size:
            return Written(self._reshapes(index))
        try:
            return self._in_triton(index, choice, like)
        except InexpressibleError as error:
            program, warnings, *_ = self.in_pytorch(index)
            return Written(program, [f"it calls PyTorch op by op, because {error}", *warnings])

    def _nest(self, index: int, choice: TileChoice) -> LoopNest:
        graph = self.graph
        for op in map(graph.op.__getitem__, self.flow.kernels[index].ops):
            if op.family is Family.OPAQUE or op.kind == "pointwise":
                raise InexpressibleError(f"{op.name!r} ({op.label}) is opaque")
            if op.kind == "prefixsum":
                raise InexpressibleError(f"{op.name!r} is a cumulative sum, which is not written in Triton")
            needed = (op.name,) if op.kind == "concat" else (op.name, *op.inputs)
            if not all(graph.tensor[name].elements for name in needed):
                raise InexpressibleError(f"{op.name!r} has an empty tensor")
        return lower(self.flow, index, self._hardware, choice, self.types.unrounded, self._ragged)

    def _in_triton(self, index: int, choice: TileChoice, like: Written | None) -> Written:
        nest, pieces = self._nest(index, choice), 1
        is_large = any(each.tensor.elements >= 2**31 for each in nest.buffers)
        index_dtype = like.index_dtype if like else "int64" if is_large else "int32"
        target = Target(self.types, self._hardware, self.caches, index_dtype, self.sizes, self._ragged)
        functions, host = jit_functions(nest, target), self._host(index)
        if nest.is_split and (pieces := like.pieces if like else self._pieces(index, choice)) > 1:
            # The partial results lie in memory in the same way, whatever the tile.
            stores = [each for each in statements(nest.body) if isinstance(each, BufferStore | Scatter)]
            last = stores[-1].source.shape
            tile = self.price(index, choice).tile
            finer = self._nest(
                index, choice._replace(tile=(*tile[: len(tile) - len(last)], *piece(last, pieces)))
            )
            functions[1:] = jit_functions(finer, target)[1:]
        warnings, overwritten = list(_differences(functions)), []
        starts = dict(nest.in_place) | {
            each.target: each.source
            for each in nest.body
            if isinstance(each, BufferLoad) and each.target.storage
        }
        for whole in nest.buffers:
            if whole.space is MemorySpace.WORKSPACE or whole.storage in host.writes or whole in starts:
                old, is_in_place = starts.get(whole), whole in dict(nest.in_place)
                host.assign(whole.storage, whole.shape, self._allocation(host, whole, old, is_in_place))
                if old and old.shape == whole.shape:
                    overwritten.append(whole.storage)
                    if is_in_place and old.storage not in self.graph.op:
                        warnings.append(
                            f"it updates the input {old.storage!r} in place, so pass a clone to keep that"
                        )
        tensors = dict.fromkeys(x.storage for each in functions for x in each.function.arguments.values())
        names = [host.variable(name) for name in tensors]
        extents = {extent for each in nest.buffers if each.storage for extent in each.shape}
        if index_dtype == "int32" and (not extents.isdisjoint(self._ragged) or self.caches & tensors.keys()):
            host.lines.append(Line(f"_check_offsets({', '.join(names)})"))
        # Only the end of a launch lets a split's final pass see what all the tiles have stored.
        passes = functions[: nest.is_split], functions[nest.is_split :]
        launches = [joined([each.function for each in own]) for own in passes if own]
        program = host.program("triton")._replace(functions=launches, overwritten=overwritten)
        return Written(program, warnings, _form(nest), index_dtype, pieces)

    def price(self, index: int, choice: TileChoice) -> KernelCost:
        return self.model.price_placed(
            self.flow.kernels[index].with_choice(choice), self.flow.placements()[index]
        )

    def _pieces(self, index: int, choice: TileChoice) -> int:
        return int(max(each.pieces for each in self.price(index, choice._replace(stock=False)).time.demands))

    def _allocation(self, host: "_Host", whole: Buffer, old: Buffer | None, is_in_place: bool) -> str:
        dtype = f"torch.{self.types.of_buffer(whole).replace('float8', 'float8_e4m3fn')}"
        if not old:
            return f"torch.empty({whole.shape}, dtype={dtype}, device=device)"
        if old.shape != whole.shape:
            return f"_grown({host.variable(old.storage)}.to({dtype}), {whole.shape})"
        copy = "" if is_in_place else ", copy=True"
        return f"{host.variable(old.storage)}.to({dtype}{copy}).contiguous().view({whole.shape})"

    def in_pytorch(self, index: int) -> Written:
        graph, flow, types, host, warnings = self.graph, self.flow, self.types, self._host(index), []
        names = {}
        for name in flow.boundaries[index].reads:
            shape = f".reshape({graph.tensor[name].shape})" if name in flow.aliases else ""
            names[name] = (
                in_type(host.variable(flow.storage(name)), types.in_torch(name), types.of(name)) + shape
            )
        for op in map(graph.op.__getitem__, graph.in_order(flow.kernels[index].ops)):
            text = plain_expression(types, op.name, [names[name] for name in op.inputs])
            if "_opaque(" in text:
                warnings.append(f"PyTorch has no function for {op.name!r}, so put your own in OPAQUE")
            names[op.name] = host.assign(op.name, op.result.shape, text)
        for op in map(graph.op.__getitem__, host.writes):
            # A later kernel addresses it by rows, and may update it in place.
            is_alias = op.family is Family.VIEW or op.kind == "cast"
            copy = "clone(memory_format=torch.contiguous_format)" if is_alias else "contiguous()"
            typed = in_type(names[op.name], types.of(op.name), types.in_torch(op.name))
            host.lines.append(Line(f"{names[op.name]} = {typed}.{copy}", op.name))
        return Written(host.program("pytorch"), warnings)

    def _reshapes(self, index: int) -> Program:
        """Later kernels read the original tensor, so only an output needs its new shape."""
        graph, flow = self.graph, self.flow
        ops = flow.kernels[index].ops
        host = _Host(graph, [x for x in ops if x in graph.output_set and flow.home[x] == index], self.sizes)
        for name in host.writes:
            shape = graph.tensor[name].shape
            host.assign(name, shape, f"{host.variable(flow.storage(name))}.reshape({shape})")
        return host.program("nothing")

    def _host(self, index: int) -> "_Host":
        return _Host(self.graph, self.flow.placements()[index].stored, self.sizes)


class _Host:
    """The Python function that runs a kernel. The variables that it does not assign are its parameters."""

    def __init__(self, graph: Graph, writes: Sequence[str], sizes: Collection[str]) -> None:
        self._graph, self.writes, self._identifiers = graph, tuple(writes), Identifiers(sizes)
        self._variables: dict[str, Variable] = {}
        self._reads: list[str] = []
        self.lines: list[Line] = []

    def variable(self, tensor: str) -> str:
        if tensor not in self._variables:
            self._variables[tensor] = Variable(
                self._identifiers.new(tensor), self._graph.tensor[tensor].shape
            )
            self._reads.append(tensor)
        return self._variables[tensor].name

    def assign(self, tensor: str, shape: Shape, text: str) -> str:
        self._variables[tensor] = Variable(name := self._identifiers.new(tensor), shape)
        self.lines.append(Line(f"{name} = {text}", tensor))
        return name

    def program(self, runs_in: str) -> Program:
        return Program(runs_in, tuple(self._reads), self.writes, self._variables, self.lines)


def _form(nest: LoopNest) -> frozenset[object]:
    passes = {(each.op.name, each.stage) for each in statements(nest.body) if isinstance(each, Produce)}
    blocks = (each for each in nest.buffers if each.space is MemorySpace.FAST)
    return frozenset(passes | {(each.tensor.name, *map(power_of_two, each.shape)) for each in blocks})


def _differences(functions: Sequence[Printed]) -> Iterator[str]:
    if roundings := sorted({pair for each in functions for pair in each.roundings.items()}):
        sizes = ", ".join(f"{size} to {block}" for size, block in roundings)
        yield f"blocks are rounded up to powers of two, and masked: {sizes}"
    if (largest := max((each.largest_block for each in functions), default=0)) > _LARGEST_FOR_A_CORE:
        yield f"a block of {largest:,} elements is too large for a GPU's core, so it may not compile"
