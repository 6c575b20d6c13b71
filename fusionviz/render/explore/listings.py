"""Lists for the panel that lead to ops: what a search finds, and the costliest kernels."""

import heapq
import re
from typing import Any

from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.units import count_text, shape_text, short_name, time_text

_MOST_ROWS = 40


def find_ops(graph: Graph, query: str) -> list[str]:
    """The ops in whose name, scope, kind or shape every word is found. A shape may be 8x64 or 8,64."""
    words = (
        re.sub(r"(?<=\d)\s*[x×,]\s*(?=\d)", "×", query.casefold()).replace("[", " ").replace("]", " ").split()
    )
    shapes = [f"×{word}×" if re.fullmatch(r"\d+(×\d+)*", word) else None for word in words]
    found = []
    for op in graph.ops if words else ():
        text = f"{op.name} {op.scope} {op.label} {op.kind}".casefold()
        shape = f"×{shape_text(op.result.shape)}×"
        if all(
            word.replace("×", "x") in text or (extents and extents in shape)
            for word, extents in zip(words, shapes, strict=True)
        ):
            found.append(op.name)
    return found


def found_panel(graph: Graph, found: list[str]) -> dict[str, Any]:
    rows = [
        {
            "label": short_name(name, 36),
            "detail": graph.op[name].label,
            "figure": shape_text(graph.tensor[name].shape),
            "ops": [name],
        }
        for name in found[:_MOST_ROWS]
    ]
    lines = ["Enter goes to the next." if found else "No op has that in its name, kind or shape."]
    lines += [f"The first {_MOST_ROWS} are listed."] * (len(found) > _MOST_ROWS)
    return {
        "type": "list",
        "title": f"{count_text(len(found), 'op')} found",
        "figure": "",
        "lines": lines,
        "rows": rows,
    }


def costliest_panel(graph: Graph, cost: ScheduleCost) -> dict[str, Any]:
    total = cost.latency or 1
    costliest = heapq.nlargest(_MOST_ROWS, enumerate(cost.kernels), key=lambda each: each[1].latency)
    rows = [
        {
            "label": f"{kernel_label(index)} {' + '.join(graph.op[name].label for name in kernel.ops)}",
            "detail": f"{kernel.bound}-bound, {short_name(kernel.ops[-1], 20)}",
            "figure": f"{time_text(kernel.latency, cost.hardware)}, {kernel.latency / total:.1%}",
            "ops": kernel.ops,
        }
        for index, kernel in costliest
        if kernel.latency
    ]
    return {"type": "list", "title": "Costliest kernels", "figure": "", "lines": [], "rows": rows}
