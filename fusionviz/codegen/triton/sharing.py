"""The functions of a file's kernels. Kernels that are alike share one, with a name that says what it does."""

import re
from collections import defaultdict
from collections.abc import Sequence
from textwrap import wrap

from fusionviz.codegen.triton.kernel import KernelWriter
from fusionviz.codegen.triton.launcher import printed
from fusionviz.codegen.triton.names import STEM, Identifiers, comment
from fusionviz.codegen.triton.pytorch import plain_expression
from fusionviz.codegen.triton.sizes import Probes
from fusionviz.codegen.triton.variants import Variant, Variants
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import listing, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import kernel_label
from fusionviz.loopir.listing import Line, Listing
from fusionviz.tiling.dataflow import Dataflow

_MOST_WORDS = 4


def triton_kernel(flow: Dataflow, cost: ScheduleCost, index: int) -> Listing:
    """The code of one kernel at its present sizes. Raises `RunError`, with the reason, if it has none."""
    priced = cost.kernels[index]
    written = KernelWriter(flow.graph, flow.schedule, cost.hardware).written(index, priced.choice)
    code = _heading([index], priced, [*_retention(flow, index), *written.warnings])
    code.extend(_named(printed(written.program), _description(flow.graph, priced)))
    return code


class KernelFunctions:
    def __init__(
        self,
        flow: Dataflow,
        cost: ScheduleCost,
        writer: KernelWriter,
        probes: Probes | None,
        *,
        autotune: bool,
    ) -> None:
        self._cost, self._writer, self._names = cost, writer, Identifiers()
        self._variants = Variants(writer, probes, autotune=autotune)
        self.code = Listing()
        self.calls = [""] * len(flow.kernels)
        """The entries of the file's table of kernels."""
        notes, alike = [_retention(flow, index) for index in range(len(flow.kernels))], defaultdict(list)
        for index in range(len(flow.kernels)):
            alike[self._likeness(index), bool(notes[index])].append(index)
        for indices in alike.values():
            with located(f"kernel {kernel_label(indices[0])}"):
                warnings = self._add(indices, notes[indices[0]])
            for index in indices:
                notes[index] += warnings
        self.code.warnings = _grouped(notes)

    def _tensors(self, index: int) -> list[str]:
        """The kernel's results, what it reads, and the tensors whose bytes those are."""
        graph, flow = self._writer.graph, self._writer.flow
        names = [*graph.in_order(flow.kernels[index].ops), *flow.boundaries[index].reads]
        return list(dict.fromkeys([*names, *map(flow.storage, names)]))

    def _likeness(self, index: int) -> str:
        """All that a kernel's code depends on, with numbers in place of the tensors' names."""
        writer, names, choice = self._writer, self._tensors(index), self._cost.kernels[index].choice
        flow, types, number = writer.flow, writer.types, {name: at for at, name in enumerate(names)}
        graph, placement, depths = writer.graph, flow.placements()[index], dict(choice.depths)
        parts: list[object] = [choice._replace(depths=(), stock=False), self._variants.shapes(names)]
        for name, tensor in zip(names, map(graph.tensor.__getitem__, names), strict=True):
            parts += tensor.shape, tensor.dtype, tensor.values, tensor.band, number[flow.storage(name)]
            parts += types.typed.tensor[name].dtype, types.in_torch(name), name in writer.caches
            parts.append(name in writer.overwritten and name in graph.op)
        for op in map(graph.op.__getitem__, graph.in_order(flow.kernels[index].ops)):
            name, is_view = op.name, not flow.boundaries[index].size
            parts += op.label, op.attrs, op.parameters, [number[each] for each in op.inputs], depths.get(name)
            parts += name in placement.stored, name in placement.in_place
            parts.append(is_view and name in graph.output_set and flow.home[name] == index)
            # The user supplies the function for an opaque op under its name.
            parts.append(
                name
                if op.declared
                or op.parameter_error
                or "_opaque(" in plain_expression(types, name, ["x"] * len(op.inputs))
                else ""
            )
        return repr(parts)

    def _add(self, indices: Sequence[int], notes: Sequence[str]) -> list[str]:
        """Write the function that these kernels share. Returns how it differs from the schedule."""
        first, sizes, priced = indices[0], self._writer.sizes, self._cost.kernels[indices[0]]
        written = self._writer.written(first, priced.choice)
        (exact, general), warnings = self._variants.of(first, priced, written), list(written.warnings)
        if general and general.program.runs_in != written.program.runs_in:
            warnings.append("at other sizes it calls PyTorch op by op, because its loops change with them")
        stem = self._names.index(_description(self._writer.graph, priced))
        self.code.extend(_heading(indices, priced, [*notes, *warnings]).lines)
        versions = [(stem, exact or general)]
        if exact and general:
            versions.append((self._names.index(f"{stem}_of_any_size"), general))
        for name, variant in versions:
            assert variant
            if name != stem:
                self.code.add("# The same for all other sizes, which need other loops.")
            self.code.extend(
                [*_named(printed(variant.program, sizes, variant.others), name), Line(""), Line("")]
            )
        for index in indices:
            calls = [self._call(name, x, first, index) for name, x in versions if x]
            self.calls[index] = calls[-1] + (f".unless_as_priced({calls[0]})" if calls[1:] else "")
        return warnings

    def _call(self, name: str, variant: Variant, first: int, index: int) -> str:
        """The table entry that runs the kernel `index` with the function that was written for `first`."""
        program, same = variant.program, dict(zip(self._tensors(first), self._tensors(index), strict=True))
        reads, writes = (tuple(map(same.__getitem__, each)) for each in (program.reads, program.writes))
        sizes = f", {used!r}" if (used := program.used(self._writer.sizes)) else ""
        return f"KernelCall(run_{name}, {reads!a}, {writes!a}, {program.runs_in!r}{sizes})"


def _description(graph: Graph, priced: KernelCost) -> str:
    """The kinds of a kernel's ops, such as `matmul_add_gelu`."""
    ops = [graph.op[name] for name in graph.in_order(priced.ops)]
    ops = [op for op in ops if op.family is not Family.VIEW or op.kind == "concat"] or ops
    kinds = [str(op.attrs["mode"]) if op.kind == "reduce" else op.kind for op in ops]
    if "softmax" in kinds and "matmul" in kinds[: (at := kinds.index("softmax"))] and "matmul" in kinds[at:]:
        return "attention"
    minor = {op.kind for op in ops if op.family is Family.ELEMENTWISE and len(op.inputs) > 1} | {"cast"}
    kinds = list(dict.fromkeys(kinds))
    kept = sorted(kinds, key=minor.__contains__)[:_MOST_WORDS]
    return re.sub(r"\W", "_", "_".join(kind for kind in kinds if kind in kept), flags=re.ASCII)


def _named(lines: Sequence[Line], stem: str) -> list[Line]:
    return [line._replace(text=line.text.replace(STEM, stem)) for line in lines]


def _heading(indices: Sequence[int], priced: KernelCost, notes: Sequence[str]) -> Listing:
    code, choice = Listing(), priced.choice
    code.warnings = list(notes)
    code.add(comment(f"{kernel_label(indices[0])}: {listing(priced.ops, 4)}"))
    if indices[1:]:
        code.add(*map(comment, wrap(f"It also runs {', '.join(map(kernel_label, indices[1:]))}.", 100)))
    if priced.tiles:
        split = f", split {choice.split}" if (choice.split or 1) > 1 else ""
        code.add(
            comment(f"Tile {list(priced.tile)}{f', depth {choice.depth}' if choice.depth else ''}{split}.")
        )
    code.add(*(comment(f"{text[0].upper()}{text[1:]}.") for text in notes))
    return code


def _retention(flow: Dataflow, index: int) -> list[str]:
    retained = [name for name, lives in flow.live_ranges.items() if index in [each.first for each in lives]]
    return [f"{listing(retained, 3)} is not retained, but stored and left to the cache"] if retained else []


def _grouped(notes: Sequence[Sequence[str]]) -> list[str]:
    """The warnings of repeated layers differ only in the numbers in their names, and are given once."""
    alike = defaultdict(list)
    for index, texts in enumerate(notes):
        for text in texts:
            alike[re.sub("'[^']*'", lambda name: re.sub(r"\d+", "", name[0]), text)].append((index, text))
    return [
        f"{kernel_label(index)}{f' and {len(others)} more' if others else ''}: {text}"
        for (index, text), *others in alike.values()
    ]
