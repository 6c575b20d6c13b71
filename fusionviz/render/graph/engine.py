"""Runs Graphviz in a process of its own, because a layout holds the GIL and cannot be interrupted."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence

from fusionviz.ir.errors import FusionvizError

_ENGINE_MISSING = 3
_WORKER = f"""
import sys
try:
    import pygraphviz
except ImportError:
    sys.exit({_ENGINE_MISSING})
for source in sys.stdin.buffer.read().decode().split(chr(0)):
    sys.stdout.buffer.write(pygraphviz.AGraph(string=source).draw(format=sys.argv[1], prog="dot"))
"""
_ENDINGS = {"plain": "stop", "svg": "</svg>"}


class LayoutError(FusionvizError):
    """The graph could not be drawn."""


class LayoutTimeoutError(LayoutError):
    pass


def run_dot(sources: Sequence[str], output_format: str, seconds: float = 60) -> list[str]:
    """Lay graphs out with the engine in pygraphviz's wheel or, where that cannot load, a system `dot`."""
    done = _run([sys.executable, "-P", "-c", _WORKER, output_format], "\0".join(sources), seconds)
    if done.returncode == _ENGINE_MISSING:
        if (dot := shutil.which("dot")) is None:
            raise LayoutError(
                "Graphviz could not be loaded. Install the libraries that pygraphviz needs "
                "(on Debian or Ubuntu: apt-get install libx11-6 libglib2.0-0 libexpat1), "
                "or Graphviz itself, so that `dot` is on the PATH."
            )
        done = _run([dot, f"-T{output_format}"], "".join(sources), seconds)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LayoutError(f"Graphviz failed: {last_words or f'exit status {done.returncode}'}")
    return re.findall(rf"(?ms).*?^{_ENDINGS[output_format]}\r?\n", done.stdout.decode())


def _run(command: list[str], source: str, seconds: float) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(command, input=source.encode(), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise LayoutTimeoutError(f"Graphviz did not finish the layout within {seconds:g} s.") from None
