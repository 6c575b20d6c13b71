"""A schedule as calls of its compiled C functions on ready-made arrays, so that each kernel can be timed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import c_void_p
from functools import partial
from time import perf_counter

import numpy as np

from fusionviz.analysis.comparison import Entry
from fusionviz.codegen.c.function import ALIGNMENT
from fusionviz.codegen.c.program import CProgram, c_program, held_bytes, held_type
from fusionviz.execute import limits
from fusionviz.execute.compiler import Compiler, find_compiler
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.progress import Progress
from fusionviz.ir.source import Array, Source


class CMemory:
    """A graph's inputs, weights and outputs, and one workspace. The graph's schedules share them."""

    def __init__(self, graph: Graph, values: Mapping[str, Array], workspace_bytes: int) -> None:
        self.graph, self._values = graph, values
        self.workspace = _allocated(workspace_bytes)
        self._outside: dict[str, Array] = {}

    def tensor(self, name: str, program: CProgram) -> Array:
        if name in program.offsets:
            return self._typed(name, self.workspace[program.offsets[name] :])
        if name not in self._outside:
            self._outside[name] = self._typed(name, _allocated(held_bytes(self.graph, name)))
            self._outside[name][...] = self._values.get(name, 0)
        return self._outside[name]

    def _typed(self, name: str, memory: Array) -> Array:
        own = memory[: held_bytes(self.graph, name)].view(held_type(self.graph, name))
        return own.reshape(self.graph.tensor[name].shape)


def _allocated(nbytes: int) -> Array:
    memory = np.zeros(nbytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


class CompiledSchedule:
    def __init__(
        self,
        memory: CMemory,
        program: CProgram,
        compiler: Compiler,
        source: Source | None = None,
        progress: Progress = lambda share: None,
    ) -> None:
        """`source` runs the opaque ops."""
        self._memory, self._kernels = memory, program.kernels
        compiled = iter(
            compiler.compile([each.function for each in program.calls if not each.opaque], progress)
        )
        self._calls: list[tuple[int | None, Callable[[], object]]] = []
        """Each call, with the kernel that its time counts for."""
        for call in program.calls:
            arrays = [memory.tensor(name, program) for name in call.function.tensors]
            if op := call.opaque:
                assert source is not None
                shapes = [memory.graph.tensor[name].shape for name in op.inputs]
                operands = list(map(np.reshape, arrays, shapes))
                self._calls.append((call.kernel, partial(_run_opaque, source, op, arrays[-1], operands)))
                continue
            function, pointers = next(compiled), _pointers([*arrays, memory.workspace])
            if not (call.is_update and pointers[0].value == pointers[1].value):
                self._calls.append((None if call.prepares else call.kernel, partial(function, *pointers)))

    def play(self) -> list[float]:
        """Make the calls, and return the seconds that each kernel took."""
        seconds = [0.0] * self._kernels
        with np.errstate(all="ignore"):
            for kernel, call in self._calls:
                start = perf_counter()
                call()
                if kernel is not None:
                    seconds[kernel] = perf_counter() - start
        return seconds


def compiled_schedules(
    entries: Sequence[Entry],
    values: Mapping[str, Array],
    source: Source | None = None,
    progress: Progress = lambda share: None,
) -> Iterator[CompiledSchedule]:
    """Makes each of one graph's schedules ready to run. `progress` gets the share done of the current one."""
    graph, compiler = entries[0].flow.graph, find_compiler()
    programs = [c_program(each.flow, each.cost) for each in entries]
    limits.check_memory(graph, workspace_bytes := max(each.workspace_bytes for each in programs))
    memory = CMemory(graph, values, workspace_bytes)
    return (CompiledSchedule(memory, each, compiler, source, progress) for each in programs)


def _run_opaque(source: Source, op: Op, out: Array, operands: Sequence[Array]) -> None:
    out[...] = source.run(op, operands)


def _pointers(arrays: Sequence[Array]) -> list[c_void_p]:
    return [c_void_p(each.ctypes.data) for each in arrays]
