"""How an exported HTML file carries data, and the project that it opens as."""

import binascii
import gzip
import json
import re
from base64 import b64decode, b64encode
from typing import Any

from fusionviz.ir.errors import FormatError

PROJECT_BLOCK = "fusionviz-project"
_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|!--)", re.IGNORECASE)
_PROJECT = re.compile(rb'<script [^<>]{0,100}?id="%b"[^<>]{0,100}>([^<]*+)(<)?' % PROJECT_BLOCK.encode())


def data_block(name: str, data: Any) -> str:
    """An element that holds JSON, compressed and in Base64, so that no text in it can be read as markup."""
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)
    return f'<script type="application/gzip" id="{name}">{b64encode(packed).decode()}</script>'


def is_html(head: bytes) -> bool:
    return _START.match(head) is not None


def packed_project(content: bytes) -> bytes:
    """The project file inside an HTML file, still compressed. Nothing else in the file is read or run."""
    if (found := _PROJECT.search(content)) is None:
        raise FormatError(
            "it is an HTML page with no project in it. A report from an earlier release has none, "
            "so open the graph or the project that it was made from"
        )
    if not found[2]:
        raise FormatError("the file ends in the middle of its project; it was cut short")
    try:
        return b64decode(b"".join(found[1].split()), validate=True)
    except binascii.Error:
        raise FormatError("the project in this HTML file is damaged") from None
