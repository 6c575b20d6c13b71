"""Who is asking: the user of this machine, or a visitor who is known by a cookie."""

import os
import secrets
from urllib.parse import urlsplit

import streamlit as st
from starlette.requests import HTTPConnection
from streamlit.web.server.starlette.starlette_websocket import is_host_allowed

from fusionviz.launch import PUBLIC_URL_VARIABLE
from fusionviz.project.store import content_hash
from fusionviz.workspace.library import LOCAL_OWNER

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_COOKIE = "fusionviz-visitor"
_COOKIE_SECONDS = 400 * 24 * 3600
"""The longest that browsers allow. Each visit renews it."""


def identify(connection: HTTPConnection) -> tuple[str, list[tuple[bytes, bytes]]]:
    """The owner of the projects that this connection may see, and the headers that renew its cookie."""
    public = urlsplit(os.environ.get(PUBLIC_URL_VARIABLE, ""))
    if not public.netloc and _is_from_this_machine(connection):
        return LOCAL_OWNER, []
    secret = connection.cookies.get(_COOKIE, "")
    if not (len(secret) == 32 and secret.isascii() and secret.isalnum()):
        secret = secrets.token_hex(16)
    # In another site's frame, a browser keeps only a secure cookie, and keeps it apart for that site.
    reach = "Secure; SameSite=None; Partitioned" if public.scheme == "https" else "SameSite=Lax"
    path = public.path.rstrip("/") or "/"
    cookie = f"{_COOKIE}={secret}; Max-Age={_COOKIE_SECONDS}; Path={path}; HttpOnly; {reach}"
    return content_hash(secret.encode()), [(b"set-cookie", cookie.encode())]


def is_from_our_page(connection: HTTPConnection) -> bool:
    """Browsers let any site open a socket to any server, so the server checks where the page came from."""
    headers = connection.headers
    origin = urlsplit(headers.get("origin", ""))
    if not is_host_allowed(headers.get("host")):
        return False
    allowed = st.get_option("server.corsAllowedOrigins") or ()
    return origin.geturl() in allowed or origin.netloc in (
        headers.get("host"),
        headers.get("x-forwarded-host"),
    )


def _is_from_this_machine(connection: HTTPConnection) -> bool:
    """A proxy or a tunnel can bring others to a server that listens on loopback, but it leaves traces."""
    is_forwarded = any(
        name.startswith(("x-forwarded-", "forwarded", "x-real-ip")) for name in connection.headers
    )
    host = urlsplit(f"//{connection.headers.get('host', '')}").hostname
    return st.get_option("server.address") in _LOOPBACK and host in _LOOPBACK and not is_forwarded
