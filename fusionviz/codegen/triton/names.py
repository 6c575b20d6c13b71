"""Python identifiers for the generated file. No text from a graph reaches it but through here or `ascii`."""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator
from itertools import count

from fusionviz.loopir.names import identifier_stem

_RESERVED = {
    *keyword.kwlist,
    *dir(builtins),
    "tl",
    "libdevice",
    "triton",
    "torch",
    "F",
    "pid",
    "tensors",
    "device",
    "tile",
    "grid",
    "row",
    "column",
    # A size is a parameter beside these classes of the file, and beside these names of Triton's launcher.
    *("Supplied", "BuiltIn", "BandMask", "Returned"),
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "debug", "sanitize_overflow", "warmup"),
    *("options", "params", "backend", "specialization"),
}
_OURS = re.compile(r"[dgikrs]\d+(_\d+|_tiles)?|program\d+|.*_kernel(_\d+)?|[A-Z0-9_]{4,}")
"""The names of loops, axes, kernels and the file's constants."""
STEM = "\0"
"""Stands for a kernel's name until it has one. No text from a graph reaches the code with this character."""


class Identifiers:
    """The names in one function."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def new(self, text: str) -> str:
        """A name that resembles any text."""
        stem = identifier_stem(text)
        return self._free(f"t_{stem}" if stem in _RESERVED or _OURS.fullmatch(stem) else stem)

    def index(self, variable: str) -> str:
        """A name like one of our own, such as a nest's `d` or `r` variable."""
        return self._free(variable)

    def _free(self, stem: str) -> str:
        self.taken.add(name := next(each for each in _numbered(stem) if each not in self.taken))
        return name


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}_{number}" for number in count(2))


def comment(text: str) -> str:
    """A comment on one line, whatever the text holds."""
    return "# " + "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
