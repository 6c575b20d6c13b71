"""A project as compact text, for a link."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import replace
from typing import Any

from fusionviz.cost.dtypes import retyped
from fusionviz.formats.graph_file import RecipeEntry, graph_data, read_graph, without_none
from fusionviz.formats.project_file import project_data, read_project
from fusionviz.formats.schema import Record, check
from fusionviz.formats.text import parse_json
from fusionviz.generate import generate, true_recipe
from fusionviz.ir.errors import FormatError, located
from fusionviz.ir.schedule import one_op_per_kernel
from fusionviz.project.project import FIRST_SCHEDULE, Project

LINK_CHARACTERS = 8000
"""Servers and chat programs cut longer addresses."""
_LINK_BYTES = 2_000_000
_TAB_STORAGE_BYTES = 100_000_000


def pack(data: Any) -> str:
    return (
        urlsafe_b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode()))
        .decode()
        .rstrip("=")
    )


def unpack(text: str, most_bytes: int) -> Any:
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(urlsafe_b64decode(text + "=="), most_bytes)
    except (ValueError, zlib.error):
        raise FormatError("it is damaged") from None
    if not inflater.eof:
        is_large = len(content) == most_bytes
        raise FormatError(
            f"it inflates to more than {most_bytes / 1e6:g} MB" if is_large else "it was cut short"
        )
    return parse_json(content)


class _Link(Record):
    project: dict[str, Any]
    recipe: RecipeEntry | None = None
    dtype: str | None = None
    weight_dtype: str | None = None


def link_text(project: Project) -> str | None:
    """None if the link would be too long. A generated graph is sent as its template and settings."""
    graph, recipe = project.graph, true_recipe(project.graph)
    if project.schedules == {FIRST_SCHEDULE: one_op_per_kernel(graph)} and not project.lesson:
        project = replace(project, schedules={}, active=None)
    data = project_data(replace(project, performance=()), with_graph=False)
    if recipe:
        dtypes = without_none(dtype=graph.what_if_dtype, weight_dtype=graph.what_if_weight_dtype)
        text = pack({"project": data, "recipe": recipe._asdict(), **dtypes})
    else:
        text = pack({"project": data | {"graph": graph_data(replace(graph, source=None))}})
    return text if len(text) <= LINK_CHARACTERS else None


def read_link(text: str) -> Project:
    with located("the link"):
        link = check(_Link, unpack(text, _LINK_BYTES))
        recipe = link.recipe
        graph = (
            retyped(generate(recipe.template, recipe.settings, recipe.seed), link.dtype, link.weight_dtype)
            if recipe
            else None
        )
        return read_project(link.project, "shared", graph)


def read_tab_storage(graph_text: str, work_text: str) -> Project:
    """Version 0.1 kept a tab's work in the browser's session storage, packed like a link."""
    with located("the work that this tab kept"):
        graph = read_graph(unpack(graph_text, _TAB_STORAGE_BYTES), "graph")
        return read_project(unpack(work_text, _TAB_STORAGE_BYTES), graph.name, graph)
