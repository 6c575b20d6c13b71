"""Removes the lines of a function whose results are never read."""

import re
from collections.abc import Sequence

from fusionviz.loopir.listing import Line

_ASSIGNMENT = re.compile(r" *(\w+)(?:: tl.constexpr)? \S?= ")
_WORD = re.compile(r"\w+")


def is_comment(line: Line) -> bool:
    return line.text.lstrip().startswith("#")


def words(lines: Sequence[Line]) -> set[str]:
    return {word for line in lines if not is_comment(line) for word in _WORD.findall(line.text)}


def pruned(lines: Sequence[Line]) -> list[Line]:
    """A block has no reader if each of them computes its own part again. Empty loops and branches go too."""
    while True:
        targets = [match[1] if (match := _ASSIGNMENT.match(line.text)) else None for line in lines]
        read = {word for line, own in zip(lines, targets, strict=True) for word in words([line]) - {own}}
        kept: list[Line] = []
        indent = -1
        """That of the next line of code."""
        for line, target in zip(reversed(lines), reversed(targets), strict=True):
            own = len(line.text) - len(line.text.lstrip())
            if is_comment(line):
                is_kept = own <= indent and line.tensor in {each.tensor for each in kept}
            elif is_kept := own < indent if line.text.endswith(":") else target is None or target in read:
                indent = own
            if is_kept:
                kept.append(line)
        if len(kept) == len(lines):
            return kept[::-1]
        lines = kept[::-1]
