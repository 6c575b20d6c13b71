"""A project as compact text, for a link.

The text is the project's JSON, compressed and in Base64. The names in repeated layers differ only in their
numbers, so each number in a string is first replaced by its step from the last string of the same pattern.
Every layer then reads like the one before it, and compresses to a few bytes.
"""

import json
import re
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import replace
from typing import Any

from fusionviz.cost.dtypes import retyped
from fusionviz.formats.graph_file import RecipeEntry, graph_data, without_none
from fusionviz.formats.project_file import project_data, read_project
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.formats.schema import Record, check
from fusionviz.formats.text import parse_json
from fusionviz.generate import generate, true_recipe
from fusionviz.ir.errors import FormatError, located
from fusionviz.ir.schedule import one_op_per_kernel
from fusionviz.project.project import FIRST_SCHEDULE, Project

LINK_CHARACTERS = 8000
"""Servers and chat programs cut longer addresses."""
_LINK_BYTES = 8_000_000
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_NUMBER = re.compile(rb"(0|[1-9]\d{0,5})")
_MARK = b"\x01"
"""It stands on both sides of a step. JSON never holds this byte, so text without steps reads as it is."""
_STEP = re.compile(rb"\x01(-?\d{1,6})\x01")


def pack(data: Any) -> str | None:
    """None if the text would be too long for a link."""
    content = json.dumps(data, separators=(",", ":")).encode()
    if len(content) > _LINK_BYTES or len(content := _recoded(content, to_steps=True)) > _LINK_BYTES:
        return None
    text = urlsafe_b64encode(zlib.compress(content, 9)).decode().rstrip("=")
    return text if len(text) <= LINK_CHARACTERS else None


def unpack(text: str) -> Any:
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(urlsafe_b64decode(text + "=="), _LINK_BYTES)
    except (ValueError, zlib.error):
        raise FormatError("it is damaged") from None
    if not inflater.eof:
        is_large = len(content) == _LINK_BYTES
        raise FormatError(
            f"it inflates to more than {_LINK_BYTES / 1e6:g} MB" if is_large else "it was cut short"
        )
    return parse_json(_recoded(content, to_steps=False))


def _recoded(content: bytes, *, to_steps: bool) -> bytes:
    """The JSON text with the numbers in its strings turned into steps, or the reverse."""
    last: dict[tuple[bytes, ...], list[int]] = {}

    def recode(string: re.Match[bytes]) -> bytes:
        parts = (_NUMBER if to_steps else _STEP).split(string[0])
        pattern, given = tuple(parts[::2]), list(map(int, parts[1::2]))
        pairs = zip(given, last.get(pattern, [0] * len(given)), strict=True)
        if to_steps:
            parts[1::2], last[pattern] = [b"%b%d%b" % (_MARK, now - was, _MARK) for now, was in pairs], given
        else:
            last[pattern] = [step + was for step, was in pairs]
            parts[1::2] = [b"%d" % number for number in last[pattern]]
        return b"".join(parts)

    return _STRING.sub(recode, content)


class _Link(Record):
    project: dict[str, Any]
    recipe: RecipeEntry | None = None
    dtype: str | None = None
    weight_dtype: str | None = None


def link_text(project: Project) -> str | None:
    """None if the link would be too long. A generated graph is sent as its template and settings."""
    graph, recipe = project.graph, true_recipe(project.graph)
    if project.schedules == {FIRST_SCHEDULE: one_op_per_kernel(graph)} and not (
        project.lesson or project.slides
    ):
        project = replace(project, schedules={}, active=None)
    data = project_data(replace(project, performance=()), with_graph=False)
    if recipe:
        # One op per kernel needs no list of the ops, which is most of a link.
        unfused = one_op_per_kernel(graph)
        data["schedules"] |= {name: None for name, each in project.schedules.items() if each == unfused}
        dtypes = without_none(dtype=graph.what_if_dtype, weight_dtype=graph.what_if_weight_dtype)
        return pack({"project": data, "recipe": recipe._asdict(), **dtypes})
    return pack({"project": data | {"graph": graph_data(replace(graph, source=None))}})


def read_link(text: str) -> Project:
    with located("the link"):
        link = check(_Link, unpack(text))
        recipe = link.recipe
        graph = (
            retyped(generate(recipe.template, recipe.settings, recipe.seed), link.dtype, link.weight_dtype)
            if recipe
            else None
        )
        if graph and isinstance(schedules := link.project.get("schedules"), dict):
            unfused = schedule_data(one_op_per_kernel(graph), graph)
            schedules |= {name: unfused for name, each in schedules.items() if each is None}
        return read_project(link.project, "shared", graph)
