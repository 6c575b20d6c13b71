"""The two ways in which a schedule is run to be timed: as compiled C, and as calls of NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

import numpy as np

from fusionviz.analysis.comparison import Entry
from fusionviz.codegen.c.program import c_program
from fusionviz.execute import limits
from fusionviz.execute.compiled import CMemory, CompiledSchedule
from fusionviz.execute.compiler import compiler_command, find_compiler
from fusionviz.execute.recording import Arrays, Recording
from fusionviz.ir.progress import Progress
from fusionviz.ir.source import Array, Source


class Backend(StrEnum):
    C = "c"
    NUMPY = "numpy"

    @property
    def label(self) -> str:
        return "C" if self is Backend.C else "NumPy"

    def description(self) -> str:
        """The label, with the version or the compiler. Raises `RunError` for C if there is no compiler."""
        return f"C compiled by {find_compiler().title}" if self is Backend.C else f"NumPy {np.__version__}"


def chosen_backend(wanted: Backend | None) -> Backend:
    """Without a wish, C if there is a compiler."""
    return wanted or (Backend.C if compiler_command() else Backend.NUMPY)


def players(
    backend: Backend,
    entries: Sequence[Entry],
    values: Mapping[str, Array],
    source: Source | None = None,
    progress: Progress = lambda share: None,
) -> Iterator[Recording | CompiledSchedule]:
    """Makes each of one graph's schedules ready to run. `progress` gets the share done of the current one."""
    graph = entries[0].flow.graph
    if backend is Backend.NUMPY:
        arrays = Arrays(graph, values)
        return (Recording(arrays, each.flow, each.cost, source) for each in entries)
    compiler, programs = find_compiler(), [c_program(each.flow, each.cost) for each in entries]
    limits.check_memory(graph, workspace_bytes := max(each.workspace_bytes for each in programs))
    memory = CMemory(graph, values, workspace_bytes)
    return (CompiledSchedule(memory, each, compiler, source, progress) for each in programs)
