"""Writes the C file: a function for each kernel, and `graph_run`, which calls them in turn."""

import re
from collections.abc import Iterator, Sequence
from textwrap import wrap

from fusionviz.codegen.c.expressions import literal
from fusionviz.codegen.c.function import ALIGNMENT, c_function
from fusionviz.codegen.c.program import (
    CProgram,
    ProgramCall,
    c_program,
    held_bytes,
    held_type,
    kernel_name,
    kernel_nest,
)
from fusionviz.codegen.c.steps import SPELLINGS
from fusionviz.codegen.c.support import FLAGS, preamble
from fusionviz.codegen.c.text import CNames, block_comment, comment
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.dtypes import converted
from fusionviz.ir.errors import listing as listed
from fusionviz.ir.scalar import nearest
from fusionviz.ir.schedule import kernel_label
from fusionviz.loopir.listing import Line, Listing
from fusionviz.loopir.names import Declarations
from fusionviz.loopir.nodes import MemorySpace
from fusionviz.tiling.dataflow import Dataflow

_USAGE = (
    "Compile it with GCC or Clang. Do not add -ffast-math, which breaks the infinities that masks use.",
    f"    cc {' '.join(FLAGS)} -c FILE.c",
    "To call it, point each member of a `struct graph_tensors` at a row-major array, allocate "
    "`graph_workspace_bytes` once, and link with -lm. The arrays must not overlap, unless a member's comment "
    "allows it. The result is 0, or 1 if an index that came from a tensor was out of range.",
    "    int failed = graph_run(&tensors, workspace);",
)


def c_kernel(flow: Dataflow, cost: ScheduleCost, index: int) -> Listing:
    """One kernel's function, without the helpers that it calls. Raises `RunError` if it has none."""
    if flow.graph.gpus > 1:
        flow.graph.check_exportable()
    function, listing = (
        c_function(kernel_name(index), kernel_nest(flow, cost, index).body),
        Listing(),
    )
    listing.warnings += _differences(flow, cost, [index])
    listing.add(*block_comment(_title(cost, index), *map(_sentence, listing.warnings)))
    listing.extend(function.lines)
    return listing


def c_file(flow: Dataflow, cost: ScheduleCost, heading: str) -> Listing:
    """Raises `RunError` if the arithmetic of an op is not known, unless the op is opaque."""
    flow.graph.check_exportable()
    program, code = c_program(flow, cost), Listing()
    for call in program.calls:
        code.add("")
        _add_function(code, call, flow, cost)
    _GraphFunction(code, flow, program).add()

    listing = Listing()
    listing.warnings += _differences(flow, cost, range(len(flow.kernels)))
    title = f"The graph {flow.graph.name!r} under one schedule, written by fusionviz."
    listing.add(
        *block_comment(title, heading, *_USAGE, *map(_sentence, listing.warnings)), "", *preamble(code.text)
    )
    listing.extend(code.lines)
    listing.add("")  # C requires a line end after the last line.
    return listing


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _title(cost: ScheduleCost, index: int) -> str:
    tile, depth, split = (getattr(cost.kernels[index].choice, name) for name in ("tile", "depth", "split"))
    sizes = f"tile {list(tile)}{f', depth {depth}' if depth else ''}{f', split {split}' if split else ''}"
    return f"{kernel_label(index)}: {listed(cost.kernels[index].ops, 8)}, with {sizes}."


def _differences(flow: Dataflow, cost: ScheduleCost, kernels: Sequence[int]) -> Iterator[str]:
    """The ways in which the code of these kernels differs from the schedule."""
    graph, placements = flow.graph, [flow.placements()[index] for index in kernels]
    ops = [graph.op[name] for index in kernels for name in flow.kernels[index].ops]
    names = {name for op in ops for name in (op.name, *op.inputs)}
    changed = {(graph.tensor[name].dtype, held_type(graph, name)) for name in names}
    for held in sorted({held for priced, held in changed if priced != held}):
        dtypes = " and ".join(sorted(priced for priced, other in changed if other == held != priced))
        yield f"the C code holds tensors of {dtypes} as {held}, so it moves other bytes than were priced"
    if cost.hardware.cores > 1:
        yield f"the C code runs on one thread, where the schedule has {cost.hardware.cores} cores"
    if retained := dict.fromkeys(name for each in placements for name in each.resident):
        yield f"the C code leaves the retention of {listed(retained, 3)} to the processor's caches"
    updates = [name for each in placements for name in each.in_place if name in each.stored]
    if appended := [name for name in updates if graph.op[name].kind == "concat"]:
        yield f"the C code copies the old part of {listed(appended, 3)}, since an array cannot grow in place"
    if opaque := [op.name for op in ops if op.kind == "opaque"]:
        yield f"the C code only declares a function for the opaque {listed(opaque, 3)}, which you must define"


def _add_function(code: Listing, call: ProgramCall, flow: Dataflow, cost: ScheduleCost) -> None:
    label, graph, names = kernel_label(call.kernel), flow.graph, call.function.tensors
    if op := call.opaque:
        shapes = " ".join(str(list(graph.tensor[name].shape)) for name in (*op.inputs, op.name))
        pointers = [f"{SPELLINGS[held_type(graph, name)]} *" for name in names]
        parameters = ", ".join([*(f"const {each}" for each in pointers[:-1]), pointers[-1]])
        with code.about(op.name):
            about = f"{label}: {op.name!r} is the opaque op {op.label}, so you must define this function."
            code.add(*block_comment(about, f"It takes the op's operands and then its result: {shapes}."))
            code.add(f"extern void {call.function.name}({parameters});")
        return
    if call.prepares:
        code.add(comment(f"Sets up {listed(names[-1:])} before {label}."))
    else:
        code.add(*block_comment(_title(cost, call.kernel)))
    code.extend(call.function.lines)


class _GraphFunction:
    """Adds `struct graph_tensors`, the small constants and `graph_run`."""

    def __init__(self, code: Listing, flow: Dataflow, program: CProgram) -> None:
        self._code, self._flow, self._graph, self._program = code, flow, flow.graph, program
        self._identifiers, self._declarations = CNames(), Declarations()
        self._pointers: dict[str, str] = {}
        """The expression that points to each tensor's storage."""
        self._copies: list[str] = []
        """The statements that fill the outputs which are other names for some tensor."""

    def add(self) -> None:
        code, graph, program = self._code, self._graph, self._program
        used = {name for call in program.calls for name in call.function.tensors}
        used |= set(map(self._flow.storage, graph.outputs))
        weights = [each for each in graph.weights if each.name in used and each.name not in program.offsets]
        code.add("")
        for each in weights:
            if each.values:
                self._add_constant(each.name, each.values)
        with code.indented("struct graph_tensors {", "};"):
            for each in graph.inputs:
                self._pointers[each.name] = self._add_member(each.name, "input")
            for each in weights:
                if each.name not in self._pointers:
                    self._pointers[each.name] = self._add_member(each.name, "weight")
            for name in graph.outputs:
                self._add_output(name)
        code.add("", f"const size_t graph_workspace_bytes = {program.workspace_bytes + ALIGNMENT};", "")
        code.add("int graph_run(const struct graph_tensors *tensors, void *workspace)")
        with code.indented("{", "}"):
            self._add_body()

    def _name(self, name: str) -> str:
        stem = self._declarations.buffer(self._graph.tensor[name], "", MemorySpace.SLOW, (), (), "").name
        return self._identifiers.tensor(stem)

    def _add_constant(self, name: str, values: tuple[float, ...]) -> None:
        held, self._pointers[name] = held_type(self._graph, name), self._name(name)
        dtype = self._graph.typed.tensor[name].dtype
        numbers = ", ".join(literal(converted(nearest(each, dtype), dtype).item(), held) for each in values)
        with self._code.indented(f"static const {SPELLINGS[held]} {self._pointers[name]}[] = {{", "};"):
            self._code.add(*wrap(numbers, 100, break_on_hyphens=False))
        self._code.add("")

    def _add_member(self, name: str, role: str, more: str = "") -> str:
        member, held = self._name(name), held_type(self._graph, name)
        note = comment(f"{role} {name!r} {list(self._graph.tensor[name].shape)}{more}")
        declared = f"{'' if role == 'output' else 'const '}{SPELLINGS[held]} *{member};"
        self._code.extend([Line(f"{declared} {note}", name)])
        return f"tensors->{member}"

    def _add_output(self, name: str) -> None:
        storage, more = self._flow.storage(name), ""
        for call in self._program.calls:
            if call.is_update and call.function.tensors[1] == storage:
                old = call.function.tensors[0]
                more = f"; it may be the array of {old!r}" if old not in self._graph.op else ""
        member = self._add_member(name, "output", more)
        if (source := self._pointers.setdefault(storage, member)) != member:
            self._copies.append(f"memcpy({member}, {source}, {held_bytes(self._graph, name)});")

    def _add_body(self) -> None:
        code, pointers = self._code, self._pointers
        code.add(comment("The kernels' scratch memory comes first, and the tensors between kernels follow."))
        code.add(f"char *memory = (char *)workspace + -(uintptr_t)workspace % {ALIGNMENT};")
        for name, offset in self._program.offsets.items():
            pointers[name], spelling = self._name(name), SPELLINGS[held_type(self._graph, name)]
            code.extend([Line(f"{spelling} *{pointers[name]} = ({spelling} *)(memory + {offset});", name)])
        lines = []
        for call in self._program.calls:
            arguments = [pointers[name] for name in call.function.tensors] + (
                [] if call.opaque else ["memory"]
            )
            guard = f"if ({arguments[0]} != {arguments[1]}) " if call.is_update else ""
            guard += "out_of_range |= " if call.function.checks_indices else ""
            lines.append(f"{guard}{call.function.name}({', '.join(arguments)});")
        lines += self._copies
        words = set(re.findall(r"\w+", " ".join(lines)))
        unused = [name for name in ("memory", "tensors") if name not in words]
        code.add(
            "",
            *(f"(void){name};" for name in unused),
            "int out_of_range = 0;",
            *lines,
            "return out_of_range;",
        )
