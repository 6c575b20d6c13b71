"""The inspector's Code tab: the selected kernel as a loop nest, in Triton or in C."""

from collections.abc import Callable, Iterator

import htpy as h
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Literal, Name, Operator, is_token_subtype

from fusionviz.codegen.c import c_kernel
from fusionviz.codegen.triton import triton_kernel
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.schedule import kernel_label
from fusionviz.loopir.listing import Listing
from fusionviz.render.export.loops import kernel_loops
from fusionviz.render.units import sentence
from fusionviz.tasks.exports import code_obstacle
from fusionviz.tiling.dataflow import Dataflow
from fusionviz.ui.elements import button, download, hint, segments, send, toggle
from fusionviz.workspace.tab import Tab

_LANGUAGES: dict[str, tuple[str, str, Callable[[Dataflow, ScheduleCost, int], Listing]]] = {
    "loops": ("Loop nest", "python", kernel_loops),
    "triton": ("Triton", "python", triton_kernel),
    "c": ("C", "c", c_kernel),
}
"""By the name of its export: the title, Pygments' lexer, and the function that prints one kernel."""
_STYLES = {
    Comment: "comment",
    Keyword: "keyword",
    Operator.Word: "keyword",
    Name.Decorator: "keyword",
    Literal: "literal",
}


def code_page(tab: Tab, index: int) -> h.Node:
    chosen = tab.choices.language if tab.choices.language in _LANGUAGES else "loops"
    title, lexer, print_kernel = _LANGUAGES[chosen]
    switch = not tab.is_read_only and segments(
        "Language",
        (
            toggle(own, send("choose", language=name), name == chosen)
            for name, (own, *_) in _LANGUAGES.items()
        ),
    )
    try:
        if chosen != "loops" and (obstacle := code_obstacle(tab.graph)):
            raise FusionvizError(obstacle)
        code = print_kernel(tab.state.flow, tab.state.cost, index)
    except FusionvizError as error:
        what = "loop nest" if chosen == "loops" else f"{title} code"
        return [h.div(".fv-line")[switch], hint(sentence(f"this kernel has no {what}: {error}"))]
    return [
        not tab.is_read_only
        and h.div(".fv-line.fv-wraps")[
            switch,
            h.span(".fv-grow"),
            button("Copy", {"data-copy": code.text}),
            chosen == "triton" and download("this kernel", f"triton:only={kernel_label(index)}"),
            download("all kernels", chosen),
        ],
        h.pre(".fv-code", tabindex=0, aria_label=f"{title} code")[_lines(code, lexer, tab)],
        hint("Point at an op in the graph to light its lines, or at a line to find its op."),
    ]


def _lines(code: Listing, lexer: str, tab: Tab) -> Iterator[h.Element]:
    tokens = get_lexer_by_name(lexer, stripnl=False).get_tokens(code.text)
    lines: list[list[h.Node]] = [[]]
    for kind, text in tokens:
        style = next((name for family, name in _STYLES.items() if is_token_subtype(kind, family)), None)
        for number, part in enumerate(text.split("\n")):
            if number:
                lines.append([])
            lines[-1].append(h.span(class_=style)[part] if style and part else part)
    for parts, line in zip(lines, code.lines, strict=False):
        yield h.span(".fv-code-line", data_points_at=line.tensor in tab.graph.tensor and line.tensor)[
            parts, "\n"
        ]
