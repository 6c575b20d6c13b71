"""Parses a text, and finds and changes its sizes: the integers that it assigns at the top level."""

import ast
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fusionviz.importers.typed.limits import MAX_CHARACTERS, TextError
from fusionviz.ir.errors import unknown


class WrittenSize(NamedTuple):
    value: int
    node: ast.expr


def parsed(text: str) -> ast.Module:
    if len(text) > MAX_CHARACTERS:
        raise TextError(f"the text has more than {MAX_CHARACTERS:,} characters, which is the limit")
    try:
        return ast.parse(text)
    except SyntaxError as error:
        raise TextError(error.msg, error.lineno) from None
    except (ValueError, RecursionError, MemoryError):
        raise TextError(
            "the text is nested too deeply, or has characters that Python does not take"
        ) from None


def sizes_in(module: ast.Module) -> dict[str, WrittenSize]:
    """A variable that the top level assigns twice is no size."""
    pairs: list[tuple[ast.expr, ast.expr]] = []
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs += zip(targets, values, strict=False)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                pairs.append((target, value))
    named = [(target.id, value) for target, value in pairs if isinstance(target, ast.Name)]
    uses = Counter(name for name, _ in named)
    return {
        name: WrittenSize(node.value, node)
        for name, node in named
        if isinstance(node, ast.Constant) and type(node.value) is int and node.value > 0 and uses[name] == 1
    }


def with_sizes(text: str, dims: Mapping[str, int]) -> str:
    """The text with other numbers for these sizes."""
    sizes, lines = sizes_in(parsed(text)), text.encode().splitlines(keepends=True)
    for name, size in dims.items():
        if name not in sizes:
            raise TextError(unknown("size", name, sizes))
        if size < 1:
            raise TextError(f"the size {name!r} must be at least 1")
    for name in reversed([name for name in sizes if name in dims]):
        node = sizes[name].node
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = b"%b%d%b" % (
            line[: node.col_offset],
            dims[name],
            line[node.end_col_offset :],
        )
    return b"".join(lines).decode()
