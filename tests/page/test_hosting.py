"""What a shared server keeps from its visitors, and how a server starts for a class or a notebook."""

import shutil
import socket
import subprocess
import sys
import time

import pytest

from fusionviz import FusionvizError
from fusionviz.launch import BackgroundServer
from tests.support.tabs import SKIP, Visitor, server


@pytest.mark.parametrize(
    ("command", "options", "refusal"),
    [
        ("open-path", lambda path: {"value": {"path": str(path)}}, "opens no files by their paths"),
        ("open-upload", lambda path: {"name": str(path), "content": None}, "has no content"),
        ("open-example", lambda path: {"name": str(path.parent)}, "example"),
        ("open-lesson", lambda path: {"name": str(path)}, "lesson"),
    ],
)
def test_no_message_makes_the_server_open_a_path_for_a_visitor(tmp_path, command, options, refusal):
    private = shutil.copy(SKIP.graph, tmp_path / "graph.json")
    visitor = Visitor(server(tmp_path / "data"), "visitor", view="start").do(command, **options(private))
    assert visitor.names == [] and refusal in visitor.notice


@pytest.mark.parametrize(
    "url", ["example.edu/fusionviz", "https://example.edu/?a=1", "https://a/b;c", "https://a/../b"]
)
def test_a_wrong_public_url_is_refused_with_an_example(run, url):
    result = run("--public-url", url)
    assert result.status == 2 and "must be like https://example.edu/fusionviz/" in result.err


def test_a_notebooks_server_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(FusionvizError, match=f"port {port} cannot be used"):
            BackgroundServer(port)


@pytest.mark.slow
def test_a_notebooks_server_ends_when_its_kernel_is_killed():
    code = "from fusionviz.launch import *; s = BackgroundServer(None); print(s.port, flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as kernel:
        address = "127.0.0.1", int(kernel.stdout.readline())
        socket.create_connection(address).close()
        kernel.kill()
    with pytest.raises(ConnectionError):
        for _ in range(300):
            socket.create_connection(address).close()
            time.sleep(0.1)
