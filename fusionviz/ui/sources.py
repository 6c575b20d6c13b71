"""Where a graph comes from: an upload, a path, or a template."""

import os.path
from pathlib import Path
from typing import Any

import streamlit as st

from fusionviz.formats.reading import TORCH_RECIPE, Document
from fusionviz.generate import TEMPLATES, generate
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.retyping import WHAT_IF_DTYPES
from fusionviz.tasks.opening import WELCOME_TEMPLATE, parse_shape
from fusionviz.ui.lesson_card import show_gallery
from fusionviz.ui.widgets import as_text, bound, choice, reported, section, show_setting
from fusionviz.workspace.session import Model, Session

_AS_LOADED = "as loaded"


def show_sources(session: Session) -> None:
    with st.container():
        if session.model:
            _show_sizes(session, session.model)
    _show_upload(session)
    if session.may_read_files:
        _show_path(session)
    with st.expander("From PyTorch"):
        st.caption("A `.pt` file can run any code, so it is never opened. Export the model, and upload that:")
        st.markdown(f"`{TORCH_RECIPE}`")
    show_gallery(session)
    if opened := section("Generate a graph", "templates"):
        with opened:
            _show_templates(session)
    if not session.graph.is_contest:
        now = session.graph.what_if_dtype or _AS_LOADED
        switch = reported(session, lambda dtype: session.set_dtype(None if dtype == _AS_LOADED else dtype))
        names = list(dict.fromkeys((_AS_LOADED, *WHAT_IF_DTYPES, now)))
        wording = {name: f"What if it were {name}" for name in names} | {_AS_LOADED: "Data types as loaded"}
        choice("Data type", names, now, switch, format_func=wording.get, label_visibility="collapsed")


def _show_upload(session: Session) -> None:
    def take(file: Any) -> None:
        session.open_document(Document(file.name, file.getvalue()))

    # Bound to nothing, it is emptied after each file, so that the same file can be given again.
    st.file_uploader(
        "ONNX model, graph, schedule or other file", **bound("upload", None, reported(session, take))
    )


def _show_path(session: Session) -> None:
    def take(text: str) -> None:
        st.session_state.typed_path = text  # A path that fails stays, to be corrected.
        if path := text.strip().strip("\"'"):
            session.open_document(Document(os.path.expanduser(path)))  # noqa: PTH111 (Path's raises on "~nobody")
            st.session_state.typed_path = ""

    text = st.session_state.get("typed_path", "")
    field = bound("path", text, reported(session, take))
    st.text_input("Path", text, placeholder="…or a path, then Enter", label_visibility="collapsed", **field)


def _show_sizes(session: Session, model: Model) -> None:
    given, state, prefix = model.opening, st.session_state, f"size-{id(model)}"

    def take() -> None:
        shapes = {}
        for name in model.shapes:
            try:
                shapes[name] = parse_shape(text := state[f"{prefix}-shape-{name}"])
            except ValueError:
                raise FusionvizError(
                    f"The shape of {name!r} must be whole numbers like 1,3,224,224, not {text!r}."
                ) from None
        session.give_sizes({name: state[f"{prefix}-dim-{name}"] for name in model.dims}, shapes)

    with st.form("sizes"):
        st.caption(f"Sizes of {as_text(Path(model.document.name).name)}")
        for name in model.dims:
            size = given.dims.get(name, 128 if "seq" in name.lower() else 1)
            st.number_input(as_text(name), min_value=1, value=size, key=f"{prefix}-dim-{name}")
        for name, known in model.shapes.items():
            text = ",".join(map(str, given.shapes[name])) if name in given.shapes else known
            st.text_input(f"Shape of {as_text(name)}", text, key=f"{prefix}-shape-{name}")
        label = "Change sizes" if model.loaded else "Open model"
        st.form_submit_button(
            label, type="secondary" if model.loaded else "primary", on_click=reported(session, take)
        )


def _show_templates(session: Session) -> None:
    name = st.selectbox("Template", list(TEMPLATES), index=list(TEMPLATES).index(WELCOME_TEMPLATE))
    template = TEMPLATES[name]

    def take() -> None:
        settings = {
            setting.name: st.session_state[f"set-{name}-{setting.name}"] for setting in template.settings
        }
        session.open_generated(generate(name, settings, st.session_state.seed))

    with st.form("generate", border=False):
        st.caption(template.summary)
        for setting in template.settings:
            show_setting(setting, setting.default, key=f"set-{name}-{setting.name}")
        st.number_input("Seed", value=0, step=1, key="seed")
        st.form_submit_button("Generate", type="primary", on_click=reported(session, take))
