"""The routes that the explorer adds to Streamlit's server: its scripts, its socket, uploads and downloads."""

import asyncio
import gc
import json
import os
import sys
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from threading import Thread
from urllib.parse import quote

import streamlit as st
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket

from fusionviz.ir.errors import FusionvizError
from fusionviz.launch import OPENING_VARIABLE, end_with_parent, receive_fusers
from fusionviz.project.store import ProjectStore, content_hash, data_dir
from fusionviz.tasks.loader import Opening
from fusionviz.ui import visitors
from fusionviz.ui.connection import Connection
from fusionviz.ui.downloads import make_download
from fusionviz.workspace.arrival import Reception
from fusionviz.workspace.commands.registry import VIEW_COMMANDS

_STATIC = Path(__file__).with_name("static")
_POLICY_VIOLATION = 1008

_connections: dict[str, Connection] = {}
"""By their secrets, which only their own tabs know."""


def _import_onnx() -> None:
    import_module("fusionviz.importers.onnx.importer")
    import_module("onnx.reference.ops")


_importing = Thread(target=_import_onnx, daemon=True)
"""Does the slow imports while the browser loads its scripts."""


@cache
def static_route() -> str:
    """The scripts' address changes with their content, so that no browser runs an old copy."""
    return "fusionviz/" + content_hash(b"".join(path.read_bytes() for path in sorted(_STATIC.iterdir())))[:12]


def routes() -> list[BaseRoute]:
    base = f"/{st.get_option('server.baseUrlPath') or ''}/".replace("//", "/")
    return [
        WebSocketRoute(f"{base}fusionviz/socket", _socket),
        Route(f"{base}fusionviz/upload", _upload, methods=["POST"]),
        Route(f"{base}fusionviz/download", _download),
        Route(f"{base}{static_route()}/plotly.js", _plotly),
        Mount(f"{base}{static_route()}", StaticFiles(directory=_STATIC)),
    ]


@asynccontextmanager
async def lifespan(app: object) -> AsyncIterator[None]:
    # A message passes between threads several times, and each pass waits this long for a background job.
    sys.setswitchinterval(0.001)
    # A large graph is millions of objects that all stay, and by default they are scanned again and again.
    gc.set_threshold(100_000)
    receive_fusers()
    end_with_parent()
    _importing.start()
    if not st.get_option("server.headless"):  # Streamlit opens no browser for an app with routes of its own.
        Thread(target=webbrowser.open, args=(_address(),), daemon=True).start()
    yield
    _reception().close()


def _address() -> str:
    host = st.get_option("server.address")
    host = "localhost" if host in (None, "", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{st.get_option('server.port')}/{st.get_option('server.baseUrlPath')}"


@cache
def _reception() -> Reception:
    return Reception(
        ProjectStore(data_dir()), Opening(**json.loads(os.environ.get(OPENING_VARIABLE) or "{}"))
    )


async def _socket(socket: WebSocket) -> None:
    if not visitors.is_from_our_page(socket):
        await socket.close(_POLICY_VIOLATION)
        return
    await asyncio.to_thread(_importing.join)  # Two threads that import one package can deadlock.
    owner, headers = visitors.identify(socket)
    await socket.accept(headers=headers)
    connection = Connection(socket, _reception(), owner)
    _connections[connection.secret] = connection
    try:
        await socket.send_json(
            {"secret": connection.secret, "scripts": static_route(), "viewCommands": sorted(VIEW_COMMANDS)}
        )
        await connection.serve()
    finally:
        del _connections[connection.secret]


def _connection_of(request: Request) -> Connection | None:
    return _connections.get(request.headers.get("x-fusionviz-tab", ""))


async def _upload(request: Request) -> Response:
    if (connection := _connection_of(request)) is None:
        return PlainTextResponse("The connection to the server was lost. Try again.", 403)
    name, quota = request.query_params.get("name", "file"), connection.tab.library.quota
    most = quota.nbytes if quota else st.get_option("server.maxUploadSize") * 2**20
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > most:
                return PlainTextResponse(
                    f"{name}: this server takes files of up to {most / 1e6:,.0f} MB.", 413
                )
    except ClientDisconnect:  # The user has cancelled the upload.
        return Response(status_code=400)
    await connection.run({"command": "open-upload", "options": {"name": name, "content": bytes(content)}})
    return Response(status_code=204)


async def _download(request: Request) -> Response:
    if (connection := _connection_of(request)) is None:
        return PlainTextResponse("The connection to the server was lost. Try again.", 403)
    try:
        file_name, content = await asyncio.to_thread(
            make_download, connection.tab, request.query_params["name"]
        )
    except FusionvizError as error:
        return PlainTextResponse(f"The file could not be made: {error}", 409)
    body = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    headers = {"x-file-name": quote(file_name), "cache-control": "no-store"}
    return Response(body, headers=headers, media_type="application/octet-stream")


async def _plotly(request: Request) -> Response:
    return FileResponse(str(files("plotly") / "package_data" / "plotly.min.js"))
