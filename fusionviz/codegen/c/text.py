"""CNames and comments, which are the only ways in which a user's text reaches the code."""

import re
from itertools import count
from textwrap import wrap

_SPECIAL_PAIRS = re.compile(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)")
"""The middle of what ends a comment, starts one, or starts a trigraph."""
COMMENTS = re.compile(r"/\*.*?\*/", re.DOTALL)
NAMES = re.compile(r"\b(?:[tv]_\w*|\w*_tile|kernel_\d\w*)\b")
"""Matches all that `CNames` makes, and the names of functions."""


class CNames:
    """Each has a prefix or a suffix that no keyword, macro or function of C or of support.c has."""

    def __init__(self) -> None:
        self._used: set[str] = set()

    def tensor(self, stem: str) -> str:
        return self._new("t_{}", stem.removeprefix("t_"))

    def buffer(self, stem: str) -> str:
        return self._new("{}_tile", stem.replace("_tile", "") or "t")

    def variable(self, stem: str) -> str:
        return self._new("v_{}", stem)

    def _new(self, form: str, stem: str) -> str:
        names = (form.format(f"{stem}_{number}" if number > 1 else stem) for number in count(1))
        self._used.add(name := next(each for each in names if each not in self._used))
        return name


def comment(text: str) -> str:
    return f"/* {_harmless(text)} */"


def block_comment(*paragraphs: str) -> list[str]:
    """The lines of a comment. A paragraph that starts with a space is not wrapped."""
    lines: list[str] = []
    for text in map(_harmless, paragraphs):
        lines += "", *([text] if text.startswith(" ") else wrap(text, 100, break_on_hyphens=False))
    # A backslash at the end of a line would join the next line to it.
    return ["/*", *(f" * {line}".rstrip("\\ ") for line in lines[1:]), " */"]


def _harmless(text: str) -> str:
    visible = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return _SPECIAL_PAIRS.sub(r"\\", visible)
