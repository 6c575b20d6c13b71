"""Turns a text into a graph whose ops are named after its variables."""

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from fusionviz.importers.aten.program import AtenProgram
from fusionviz.importers.aten.source import AtenSource
from fusionviz.importers.typed.evaluator import TextEvaluator
from fusionviz.importers.typed.limits import TextError
from fusionviz.importers.typed.sizes import parsed, sizes_in, with_sizes
from fusionviz.importers.typed.tracer import Traced, Tracer, items_in
from fusionviz.ir.graph import IMPORT_REVISION, Graph, TypedText, build_graph
from fusionviz.ir.op import OpSpec


class TextSource(AtenSource):
    """The constants that a text computes. It has no program that Inductor could compile."""

    compiled_kernels = None  # type: ignore[assignment]


def read_text(text: str, name: str, dims: Mapping[str, int] | None = None) -> Graph:
    """`dims` changes the text's sizes, and the graph then holds the changed text."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = with_sizes(text, dims) if dims else text
    module, evaluator = parsed(text), TextEvaluator()
    try:
        evaluator.run(module.body)
    except RecursionError:
        raise TextError("it is nested too deeply", evaluator.tracer.present_lines[-1]) from None
    tracer = evaluator.tracer
    values = [
        *(each for variable, each in evaluator.globals.items() if variable != "_"),
        *evaluator.unassigned,
    ]
    unread = [each.name for each in items_in(values) if isinstance(each, Traced) and not each.is_read]
    if not (outputs := [each for each in unread if each in tracer.ops]):
        raise _nothing_computed(module)
    needed = tracer.ancestors(outputs)
    inputs, weights = (
        [
            tracer.tensor(each)
            for each, is_weight in tracer.sources.items()
            if each in needed and is_weight == wanted
        ]
        for wanted in (False, True)
    )
    traced = tracer.graph(name, inputs, weights, outputs)
    names = _final_names(traced, tracer)
    inputs, weights = (
        [replace(each, name=names[each.name]) for each in group] for group in (traced.inputs, traced.weights)
    )
    specs = [
        OpSpec(names[op.name], op.kind, [names[each] for each in op.inputs], op.attrs)
        for op in traced.listed_ops
    ]
    lines = {names[each]: tracer.lines[each] for each in tracer.lines if each in names and tracer.lines[each]}
    constants = {names[each]: tracer.known[each] for each in traced.weight_names & tracer.known.keys()}
    return replace(
        build_graph(name, inputs, weights, specs, [names[each] for each in traced.outputs]),
        text=TypedText(text, lines),
        dims={variable: size.value for variable, size in sizes_in(module).items()},
        origins={names[each]: call for each, call in tracer.owners.items() if each in traced.op},
        open_source=TextSource(AtenProgram((), (), (), ()), {}, constants),
        import_revision=IMPORT_REVISION,
        from_pytorch=True,
    )


def _nothing_computed(module: ast.Module) -> TextError:
    """A pasted function often comes without a call. Its use of its own name does not count as one."""
    uses = Counter(each.id for each in ast.walk(module) if isinstance(each, ast.Name))
    for node in reversed(module.body):
        if isinstance(node, ast.FunctionDef):
            own = sum(isinstance(each, ast.Name) and each.id == node.name for each in ast.walk(node))
            if uses[node.name] == own:
                call = f"{node.name}({', '.join(each.arg for each in node.args.args)})"
                advice = f"add y = {call} at the end, not indented"
                return TextError(f"{node.name} is never called; {advice}", node.lineno)
    return TextError("the text computes nothing from an input; try x = torch.randn(64, 64) and y = x @ x")


def _final_names(graph: Graph, tracer: Tracer) -> dict[str, str]:
    """A label that is used again gets a number, as in `x`, `x.1` and `x.2`. No variable has such a name."""
    names, uses = {each: each for each in graph.tensor}, Counter[str]()
    for each, label in tracer.labels.items():
        if each in names:
            names[each] = f"{label}.{uses[label]}" if uses[label] else label
            uses[label] += 1
    return names
