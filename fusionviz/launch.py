"""Starts the explorer's server."""

import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from fusionviz.fusers import registry
from fusionviz.ir.errors import FusionvizError
from fusionviz.project.store import DATA_DIR_VARIABLE

OPENING_VARIABLE = "FUSIONVIZ_OPENING"
"""Tells the page what to open: an `Opening` as JSON."""
PUBLIC_URL_VARIABLE = "FUSIONVIZ_PUBLIC_URL"
"""Tells the page that it is shared, and at which address its visitors find it."""

_PUBLIC_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[\w.:\[\]-]+)(?P<path>(/[\w~-][\w.~-]*)*/?)", re.ASCII
)
_PARENT_VARIABLE = "FUSIONVIZ_ENDS_WITH_PARENT"
_FUSERS_VARIABLE = "FUSIONVIZ_FUSERS"
_SCRIPT = Path(__file__).parent / "ui" / "served" / "app.py"


def serve(
    opening: str | None,
    *,
    port: int | None,
    host: str | None = None,
    public_url: str | None = None,
    data_dir: Path | None = None,
    browser: bool,
    take_over: bool = False,
) -> int:
    """Run until interrupted. With `take_over` the server becomes this process, so signals reach it."""
    command, environment = _command(port, browser), {**os.environ, OPENING_VARIABLE: opening or ""}
    command += [f"--server.address={host}"] if host is not None else []
    if public_url is not None:
        command += _proxy_options(public_url)
        environment[PUBLIC_URL_VARIABLE] = public_url
    if data_dir is not None:
        environment[DATA_DIR_VARIABLE] = str(data_dir.expanduser().absolute())
    if take_over and os.name == "posix":
        os.execve(sys.executable, command, environment)
    with tempfile.TemporaryDirectory() as folder, _ending_on_sigterm(), suppress(KeyboardInterrupt):
        return subprocess.run(command, env=environment | _pass_fusers(Path(folder))).returncode
    return 0


class BackgroundServer:
    """A server on loopback for this process alone. It ends when this process does, however that ends."""

    def __init__(self, port: int | None) -> None:
        self.port, self.fusers = _free_port(port), dict(registry.registered)
        self._folder = tempfile.TemporaryDirectory()
        folder, own = (
            Path(self._folder.name),
            {OPENING_VARIABLE: "", PUBLIC_URL_VARIABLE: "", _PARENT_VARIABLE: "1"},
        )
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [*_command(self.port, False), "--server.address=127.0.0.1", "--server.baseUrlPath="],
                env=os.environ | own | _pass_fusers(folder),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Interrupting a notebook's cell must not stop the server.
            )
        try:
            self._wait_until_listening(folder / "log")
        except BaseException:
            self.stop()
            raise

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        """The server saves its work first."""
        self._process.terminate()
        self._process.communicate()
        self._folder.cleanup()

    def _wait_until_listening(self, log: Path) -> None:
        while self.is_running:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise FusionvizError(f"the page's server did not start: {last_words}")


def _command(port: int | None, browser: bool) -> list[str]:
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(_SCRIPT), "--server.fileWatcherType=none"]
    command += [f"--server.port={port}"] if port is not None else []
    return command if browser else [*command, "--server.headless=true"]


def _proxy_options(public_url: str) -> list[str]:
    """Streamlit's options for serving under the address's path, to pages that come from its origin."""
    if (found := _PUBLIC_URL.fullmatch(public_url)) is None:
        raise FusionvizError(
            f"the public URL must be like https://example.edu/fusionviz/, with no query, not {public_url!r}"
        )
    scheme, host = found["scheme"], found["host"].lower()
    # A browser leaves the usual port out of the origin that it sends.
    origin = f"{scheme}://{host}".removesuffix({"http": ":80", "https": ":443"}[scheme])
    path = found["path"].strip("/")
    return [f"--server.baseUrlPath={path}", f"--server.corsAllowedOrigins={origin}", "--server.headless=true"]


def _free_port(wanted: int | None) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted or 0)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise FusionvizError(f"port {wanted} cannot be used: {error}") from None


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


def _pass_fusers(folder: Path) -> dict[str, str]:
    """The server is another process, so a script's own fusers travel to it in a file that only we write."""
    if not registry.registered:
        return {}
    import cloudpickle

    (path := folder / "fusers").write_bytes(cloudpickle.dumps(registry.registered))
    return {_FUSERS_VARIABLE: str(path), "PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)}


@cache
def receive_fusers() -> None:
    """In the server: register the fusers of the script that started it."""
    if path := os.environ.get(_FUSERS_VARIABLE):
        registry.registered.update(pickle.loads(Path(path).read_bytes()))


def end_with_parent() -> None:
    """In a `BackgroundServer`: stop when the standard input closes, as it does when the parent has ended."""

    def watch() -> None:
        os.read(0, 1)
        signal.raise_signal(signal.SIGTERM)

    if os.environ.get(_PARENT_VARIABLE):
        threading.Thread(target=watch, daemon=True).start()
