"""Finds the C compiler, and compiles and loads generated functions with it."""

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fusionviz.codegen.c.function import CFunction
from fusionviz.codegen.c.support import FLAGS, preamble
from fusionviz.codegen.c.text import COMMENTS, NAMES
from fusionviz.ir.errors import RunError
from fusionviz.ir.progress import Progress

NO_COMPILER = (
    "no C compiler was found; install GCC or Clang (`apt install gcc`, or on a Mac "
    "`xcode-select --install`), or name one in the environment variable CC"
)
_BATCH = 16
"""The functions that are compiled at once. Progress is reported, and a job can stop, between batches."""


def compiler_command() -> tuple[str, ...] | None:
    """The command in `CC`, or else the first usual compiler on the path. None if there is no such program."""
    named = os.environ.get("CC", "").strip()
    try:
        commands = [shlex.split(named, posix=os.name == "posix")] if named else [["cc"], ["gcc"], ["clang"]]
    except ValueError:  # A quote is not closed.
        return None
    return next((tuple(each) for each in commands if shutil.which(each[0])), None)


class Compiler:
    """Kernels that differ only in names, as those of repeated layers do, are compiled once."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._compiled: dict[str, Callable[..., None]] = {}
        self.title = _run(command, "--version").partition("\n")[0].strip() or command[0]
        """For example, "gcc (Debian 12.2.0) 12.2.0"."""

    def vector_lanes(self) -> int:
        """The floats in one of the vectors that generated code uses on this processor."""
        return ctypes.c_int.in_dll(self._library("const int lanes = sizeof(floats) / 4;"), "lanes").value

    def compile(self, functions: Sequence[CFunction], progress: Progress) -> list[Callable[..., None]]:
        texts = list(map(_anonymous, functions))
        new = [text for text in dict.fromkeys(texts) if text not in self._compiled]
        for first in range(0, len(new), _BATCH):
            batch = {f"function_{at}": text for at, text in enumerate(new[first : first + _BATCH])}
            library = self._library(
                "\n".join(text.replace("name_0", name, 1) for name, text in batch.items())
            )
            self._compiled |= {text: library[name] for name, text in batch.items()}
            progress((first + len(batch)) / len(new))
        return [self._compiled[text] for text in texts]

    def _library(self, code: str) -> ctypes.CDLL:
        with TemporaryDirectory(prefix="fusionviz-", ignore_cleanup_errors=True) as folder:
            source, library = Path(folder, "kernels.c"), Path(folder, "kernels.so")
            source.write_text("\n".join([*preamble(code), code, ""]), encoding="utf-8")
            _run(self._command, *FLAGS, "-shared", "-fPIC", str(source), "-o", str(library), "-lm")
            try:
                return ctypes.CDLL(str(library))
            except OSError as error:
                raise RunError(f"the compiled kernels could not be loaded: {error}") from None


_compiler = cache(Compiler)
"""A library stays loaded until the process ends, so its functions are kept for later runs too."""


def find_compiler() -> Compiler:
    if (command := compiler_command()) is None:
        raise RunError(NO_COMPILER)
    return _compiler(command)


def _anonymous(function: CFunction) -> str:
    """The function without comments, and with numbers for names. Nothing is left of the graph's own text."""
    numbers: dict[str, int] = {}
    code = COMMENTS.sub("", "\n".join(line.text for line in function.lines))
    return NAMES.sub(lambda name: f"name_{numbers.setdefault(name[0], len(numbers))}", code)


def _run(command: Sequence[str], *arguments: str) -> str:
    try:
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise RunError(f"the C compiler {command[0]!r} could not be started: {error}") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"its exit status was {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise RunError(f"the C compiler {command[0]!r} failed ({cause}); name another in CC")
    return done.stdout
