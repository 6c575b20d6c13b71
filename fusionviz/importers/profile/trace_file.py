"""Recognises and parses the two files that PyTorch's profiler writes, gzipped or not."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from fusionviz.formats.text import decode
from fusionviz.ir.errors import FormatError
from fusionviz.ir.limits import MAX_JSON_BYTES

GZIP_START = b"\x1f\x8b"
_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[')
_EXECUTION_TRACE = re.compile(r'\s*\{\s*"schema"\s*:\s*"[^"]*"\s*,\s*"pid"\s*:\s*(\d+)')


def unzipped(content: bytes) -> bytes:
    """The content itself, unless it is gzipped. No more than the limit is ever unpacked."""
    if len(content) <= MAX_JSON_BYTES and content.startswith(GZIP_START):
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_JSON_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise FormatError(f"it is gzipped, but damaged or cut short ({error})") from None
    if len(content) > MAX_JSON_BYTES:
        raise FormatError(
            f"it is over {MAX_JSON_BYTES / 1e6:g} MB, which is the limit for JSON, zipped or unpacked. "
            "For a profile, record one step"
        )
    return content


def parse_trace(content: bytes) -> tuple[Literal["profile", "execution trace"], dict[str, Any]] | None:
    """None for any other text. A program wrote these, so they skip the slow checks of `parse_json`."""
    text = decode(content)
    if not (_EXECUTION_TRACE.match(text) or _EVENTS.search(text)):
        return None
    try:
        data = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None  # `parse_json` reads it after all, or says what is wrong with it.
    if not isinstance(data, dict):
        return None
    return (
        ("profile", data)
        if "traceEvents" in data
        else ("execution trace", data)
        if "schema" in data
        else None
    )


def execution_traces_beside(path: Path, profile: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Those in the profile's folder that its process wrote. Of any other file only the start is read."""
    processes = {str(each.get("pid")) for each in profile["traceEvents"] if each.get("cat") == "cpu_op"}
    for other in sorted([*path.parent.glob("*.json"), *path.parent.glob("*.json.gz")]):
        found = None
        with suppress(OSError, EOFError, zlib.error, FormatError):
            if not other.is_file():
                continue
            with (gzip.open if other.suffix == ".gz" else open)(other, "rb") as stream:
                start = _EXECUTION_TRACE.match((head := stream.read(256)).decode(errors="replace"))
                if start and start[1] in processes:
                    found = parse_trace(unzipped(head + stream.read(MAX_JSON_BYTES)))
        if found:
            yield found[1]
