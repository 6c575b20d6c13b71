"""The hardware: a preset, with every figure open to change, and what each kind of op costs on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from fusionviz.formats.hardware_file import CUSTOM, changed, hardware_file_data, is_preset
from fusionviz.formats.text import dump_json
from fusionviz.ir.hardware import DEVICE_KINDS, Hardware
from fusionviz.ir.op_table import OP_RULES
from fusionviz.ir.presets import PRESET_NAMES
from fusionviz.render.compare.ranking import table_html
from fusionviz.render.hardware.fields import Figure, cost_rows, device_figures, op_figures
from fusionviz.ui.widgets import as_text, bound, choice, reported, section
from fusionviz.workspace.session import Session


def show_hardware(session: Session) -> None:
    hardware, is_contest = session.workspace.project.hardware, session.graph.is_contest
    known = is_preset(hardware, session.graph.tensor_bytes)

    def choose(name: str) -> None:
        if name != CUSTOM:
            session.set_hardware(session.graph.machine(name))

    if is_contest:
        st.caption("The problem's own, priced by the contest's rules.")
    else:
        names, shown = (PRESET_NAMES, hardware.name) if known else ((*PRESET_NAMES, CUSTOM), CUSTOM)
        choice("Hardware preset", names, shown, reported(session, choose), label_visibility="collapsed")
    if opened := section("Edit its figures", "hardware-figures"):
        with opened:
            if hardware.source:
                st.caption(as_text(hardware.source))
            _show_figures(session, device_figures(hardware, is_contest))
            if not is_contest:
                choice("Kind", DEVICE_KINDS, hardware.kind, _setter(session, ("kind",)))
            _show_download(hardware, "figures")
    if not is_contest and (opened := section("Cost by op kind", "op-costs")):
        with opened:
            kinds = dict.fromkeys([*(op.kind for op in session.graph.ops), *OP_RULES])
            _show_figures(session, op_figures(hardware, st.selectbox("Op kind", list(kinds))))
            if rows := cost_rows(hardware):
                st.html(table_html(rows))
            _show_download(hardware, "costs")


def _setter(
    session: Session, path: tuple[str | int, ...], to_stored: Callable[[Any], Any] = str
) -> Callable[[Any], None]:
    def change(value: Any) -> None:
        session.set_hardware(changed(session.workspace.project.hardware, path, to_stored(value)))

    return reported(session, change)


def _show_figures(session: Session, figures: list[Figure]) -> None:
    for figure in figures:
        field = bound(
            "-".join(map(str, figure.path)), figure.value, _setter(session, figure.path, figure.to_stored)
        )
        form = "%d" if isinstance(figure.value, int) else "%g"
        st.number_input(figure.label, value=figure.value, step=figure.step, format=form, **field)


def _show_download(hardware: Hardware, place: str) -> None:
    text = partial(dump_json, hardware_file_data(hardware))
    st.download_button("Download hardware", text, "hardware.json", key=f"save-{place}", on_click="ignore")
