"""Runs Graphviz in a process of its own, because a layout holds the GIL and cannot be interrupted."""

import shutil
import subprocess
import sys

from fusionviz.ir.errors import FusionvizError

TIME_LIMIT_SECONDS = 60

_ENGINE_MISSING = 3
_WORKER = f"""
import sys
try:
    import pygraphviz
except ImportError:
    sys.exit({_ENGINE_MISSING})
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""


class LayoutError(FusionvizError):
    """The graph could not be drawn."""


def run_dot(source: str, output_format: str) -> str:
    """Lay DOT out with the engine in pygraphviz's wheel or, where that cannot load, a system `dot`."""
    done = _run([sys.executable, "-P", "-c", _WORKER, output_format], source)
    if done.returncode == _ENGINE_MISSING:
        if (dot := shutil.which("dot")) is None:
            raise LayoutError(
                "Graphviz could not be loaded. Install the libraries that pygraphviz needs "
                "(on Debian or Ubuntu: apt-get install libx11-6 libglib2.0-0 libexpat1), "
                "or Graphviz itself, so that `dot` is on the PATH."
            )
        done = _run([dot, f"-T{output_format}"], source)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LayoutError(f"Graphviz failed: {last_words or f'exit status {done.returncode}'}")
    return done.stdout.decode()


def _run(command: list[str], source: str) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(command, input=source.encode(), capture_output=True, timeout=TIME_LIMIT_SECONDS)
    except subprocess.TimeoutExpired:
        raise LayoutError(f"Graphviz did not finish the layout within {TIME_LIMIT_SECONDS} s.") from None
