"""Starts the explorer's server."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from fusionviz.fusers import registry
from fusionviz.project.store import DATA_DIR_VARIABLE

OPENING_VARIABLE = "FUSIONVIZ_OPENING"
"""Tells the page what to open: an `Opening` as JSON."""

_FUSERS_VARIABLE = "FUSIONVIZ_FUSERS"
_SCRIPT = Path(__file__).parent / "ui" / "served" / "app.py"


def serve(
    opening: str | None,
    *,
    port: int | None,
    host: str | None = None,
    data_dir: Path | None = None,
    browser: bool,
    take_over: bool = False,
) -> int:
    """Run until interrupted. With `take_over` the server becomes this process, so signals reach it."""
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(_SCRIPT), "--server.fileWatcherType=none"]
    command += [f"--server.port={port}"] if port is not None else []
    command += [f"--server.address={host}"] if host is not None else []
    command += [] if browser else ["--server.headless=true"]
    environment = {**os.environ, OPENING_VARIABLE: opening or ""}
    if data_dir is not None:
        environment[DATA_DIR_VARIABLE] = str(data_dir.expanduser().absolute())
    if take_over and os.name == "posix":
        os.execve(sys.executable, command, environment)
    with tempfile.TemporaryDirectory() as folder, _ending_on_sigterm(), suppress(KeyboardInterrupt):
        if registry.registered:
            environment |= _pass_fusers(Path(folder, "fusers"))
        return subprocess.run(command, env=environment).returncode
    return 0


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python at once, which would leave the server running."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _pass_fusers(path: Path) -> dict[str, str]:
    """The server is another process, so a script's own fusers travel to it in a file that only we write."""
    import cloudpickle

    path.write_bytes(cloudpickle.dumps(registry.registered))
    return {_FUSERS_VARIABLE: str(path), "PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)}


@cache
def receive_fusers() -> None:
    """In the server: register the fusers of the script that started it."""
    if path := os.environ.get(_FUSERS_VARIABLE):
        registry.registered.update(pickle.loads(Path(path).read_bytes()))
