"""Puts the page's scripts and styles, a recording and the project into one HTML file."""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import htpy as h
from markupsafe import Markup

from fusionviz.formats.html_file import PROJECT_BLOCK, data_block
from fusionviz.formats.project_file import project_data
from fusionviz.project.project import Project
from fusionviz.render.units import printable
from fusionviz.ui.offline.recording import Recording
from fusionviz.workspace.intake import project_name
from fusionviz.workspace.state import State

_STATIC = Path(__file__).parents[1] / "static"
_POLICY = "default-src 'unsafe-inline' data:"
"""The browser itself then refuses any request to the network."""
_SCRIPT_IMPORT = re.compile(r'(?<= from ")\./([\w.]+)')
_STYLE_IMPORT = re.compile(r'@import "([\w.]+)";')


def project_html(project: Project, warn: Callable[[str], None]) -> str:
    """Runs the fusers first."""
    state = State.of(project)
    state.bench.runs.start(project.fuser_options)
    try:
        state.wait_for_fusers()
    finally:
        state.bench.runs.cancel()
    return state_html(state, project_name(project), warn)


def state_html(
    state: State, title: str, warn: Callable[[str], None], checkpoint: Callable[[], object] = lambda: None
) -> str:
    """The fusers must have finished."""
    recording = Recording(state, title, checkpoint)
    for problem in (*state.bench.runs.failures(state.project.fuser_options).values(), *recording.problems):
        warn(problem)
    # The file is made to be given away, so it does not say where the model lies on its author's disk.
    project = replace(state.project, graph=replace(state.project.graph, source=None), name=title)
    blocks = {PROJECT_BLOCK: project_data(project), "fusionviz-common": recording.common()}
    for number, name in enumerate(recording.views.entries):
        blocks[f"fusionviz-schedule-{number}"] = recording.schedule(name)
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(http_equiv="Content-Security-Policy", content=_POLICY),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.meta(name="description", content=printable(recording.views.conditions)),
        h.title[printable(title)],
        h.link(rel="icon", href="data:,"),
        h.style[Markup(_font() + _styles("offline.css"))],
        h.script(type="importmap")[Markup(json.dumps({"imports": _scripts("offline.js", {})}))],
    ]
    body = h.body[
        h.noscript["This page draws a kernel-fusion schedule with JavaScript. Open it in a browser."],
        [Markup(f"\n{data_block(name, data)}") for name, data in blocks.items()],
        h.script(type="module")[Markup('import "offline.js";')],
    ]
    return f"{h.html(lang='en')[head, body]}\n"


def _font() -> str:
    """The graph's boxes are sized for Source Sans, which the served page gets from Streamlit."""
    media = Path(str(distribution("streamlit").locate_file("streamlit/static/static/media")))
    if (path := next(media.glob("SourceSansVF-Upright*.woff2"), None)) is None:
        return ""
    source = f"url(data:font/woff2;base64,{b64encode(path.read_bytes()).decode()})"
    return f'@font-face {{ font-family: "Source Sans"; font-weight: 100 900; src: {source}; }}\n'


def _styles(name: str) -> str:
    return _STYLE_IMPORT.sub(lambda found: _styles(found[1]), (_STATIC / name).read_text(encoding="utf-8"))


def _scripts(name: str, found: dict[str, str]) -> dict[str, str]:
    """A module and all that it imports, as data URLs by their names. A data URL can import only by name."""
    if name not in found:
        source = (_STATIC / name).read_text(encoding="utf-8")
        encoded = b64encode(_SCRIPT_IMPORT.sub(r"\1", source).encode()).decode()
        found[name] = f"data:text/javascript;base64,{encoded}"
        for imported in _SCRIPT_IMPORT.findall(source):
            _scripts(imported, found)
    return found
