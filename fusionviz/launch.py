"""Starts the explorer's server."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

OPENING_VARIABLE = "FUSIONVIZ_OPENING"
"""Tells the page what to open: an `Opening` as JSON."""

_SCRIPT = Path(__file__).parent / "ui" / "served" / "app.py"


def serve(
    opening: str | None, *, port: int | None, host: str | None = None, browser: bool, take_over: bool = False
) -> int:
    """Run until interrupted. With `take_over` the server becomes this process, so signals reach it."""
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(_SCRIPT), "--server.fileWatcherType=none"]
    command += [f"--server.port={port}"] if port is not None else []
    command += [f"--server.address={host}"] if host is not None else []
    command += [] if browser else ["--server.headless=true"]
    environment = {**os.environ, OPENING_VARIABLE: opening or ""}
    if take_over and os.name == "posix":
        os.execve(sys.executable, command, environment)
    with suppress(KeyboardInterrupt):
        return subprocess.run(command, env=environment).returncode
    return 0
