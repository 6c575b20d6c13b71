"""Finds ops by name, scope, kind or shape."""

import re

from fusionviz.ir.graph import Graph


def find_ops(graph: Graph, query: str) -> list[str]:
    """The ops in whose name, scope, kind or shape every word is found. A shape may be 8x64 or 8,64."""
    words = (
        re.sub(r"(?<=\d)\s*[x×,]\s*(?=\d)", "×", query.casefold()).replace("[", " ").replace("]", " ").split()
    )
    shapes = [f"×{word}×" if re.fullmatch(r"\d+(×\d+)*", word) else None for word in words]
    found = []
    for op in graph.ops if words else ():
        text = f"{op.name} {op.scope} {op.label} {op.kind}".casefold()
        shape = "×".join(["", *map(str, op.result.shape), ""])
        if all(
            word.replace("×", "x") in text or (extents and extents in shape)
            for word, extents in zip(words, shapes, strict=True)
        ):
            found.append(op.name)
    return found
