"""Printed code in which each line knows its op, so that the page can light an op's lines."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Line(NamedTuple):
    text: str
    tensor: str = ""
    """The op that the line computes, or the tensor that it loads or stores."""


class Listing:
    def __init__(self, indent: str = "    ") -> None:
        self.lines: list[Line] = []
        self.warnings: list[str] = []
        """The ways in which the code differs from the schedule. Each has a comment in the code too."""
        self._step, self._indent, self._tensor = indent, "", ""

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    def add(self, *texts: str) -> None:
        self.extend(Line(text) for text in texts)

    def extend(self, lines: Iterable[Line]) -> None:
        self.lines += [Line(text and self._indent + text, tensor or self._tensor) for text, tensor in lines]

    @contextmanager
    def indented(self, header: str, footer: str = "") -> Iterator[None]:
        self.add(header)
        outer, self._indent = self._indent, self._indent + self._step
        yield
        self._indent = outer
        if footer:
            self.add(footer)

    @contextmanager
    def about(self, tensor: str) -> Iterator[None]:
        """The lines that are added meanwhile belong to this op or tensor."""
        outer, self._tensor = self._tensor, tensor
        yield
        self._tensor = outer
