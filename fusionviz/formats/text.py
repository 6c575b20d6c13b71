"""Parses and prints JSON."""

import json
import re
from functools import partial
from typing import Any

from fusionviz.ir.errors import FormatError
from fusionviz.ir.limits import MAX_JSON_BYTES, MAX_NESTING

# The patterns also match an unterminated string or comment, which keeps the matching time linear.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENTS = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMAS = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_MOST_DIGITS = 40
_TOO_DEEP = f"the JSON is nested too deeply; the limit is {MAX_NESTING} levels"


def decode(data: bytes) -> str:
    """Text in UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(f"line {line}: the text is not valid Unicode; save the file as UTF-8") from None


def parse_json(data: bytes) -> Any:
    """Parse JSON that was written by hand.

    Comments and trailing commas are allowed, but a repeated key is not.
    """
    if len(data) > MAX_JSON_BYTES:
        raise FormatError(f"it is over {MAX_JSON_BYTES / 1e6:g} MB, which is the limit for JSON")
    level = [value := _parse(decode(data))]
    for _ in range(MAX_NESTING):
        inside = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
    if level:
        raise FormatError(_TOO_DEEP)
    return value


def _parse(text: str) -> Any:
    loads = partial(json.loads, object_pairs_hook=_without_repeats, parse_int=_whole_number)
    try:
        try:
            return loads(text)
        except json.JSONDecodeError:
            plain = _TRAILING_COMMAS.sub(_blank, _COMMENTS.sub(_blank, text))
            return loads(plain)
    except json.JSONDecodeError as error:
        ended = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file ends too early" if ended else f"not valid JSON ({error.msg})"
        raise FormatError(f"line {error.lineno}, column {error.colno}: {cause}") from None
    except RecursionError:
        raise FormatError(_TOO_DEEP) from None


def _whole_number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise FormatError(f"the number {digits[:12]}… has too many digits")
    return int(digits)


def _blank(match: re.Match[str]) -> str:
    # Replacing the text by spaces keeps the line and column of a later error correct.
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise FormatError(f"the key {key!r} appears twice in one object")
        values[key] = value
    return values


def dump_json(value: Any) -> str:
    """JSON with a line for each tensor, op or kernel, so that files read and diff well."""
    return _dump(value, "") + "\n"


def _dump(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_inline(key)}: {_dump(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _inline(item) for item in value) + f"\n{indent}]"
    return _inline(value)


def _inline(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
