"""The hardware: a preset, with every figure open to change."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import streamlit as st

from fusionviz.formats.hardware_file import is_preset, read_hardware
from fusionviz.ir.hardware import DEVICE_KINDS, PRESET_NAMES, Hardware
from fusionviz.ui.widgets import bound, choice, reported
from fusionviz.workspace.session import Session

# By field: its label, and its step, whose type tells Streamlit whether it is a whole number.
_FIELDS: dict[str, tuple[str, int | float]] = {
    "fast_mem_capacity": ("Fast memory (bytes)", 65536),
    "slow_mem_bandwidth": ("Bandwidth (bytes a cycle)", 1.0),
    "kernel_launch_cost": ("Launch (cycles)", 100.0),
    "max_fusion_depth": ("Most ops in a kernel", 1),
    "matrix_rate": ("Matrix rate (flops a cycle)", 64.0),
    "vector_rate": ("Vector rate (flops a cycle)", 8.0),
    "native_rows": ("Native tile rows", 1),
    "native_columns": ("Native tile columns", 1),
    "native_depth": ("Native depth", 1),
    "step_cost": ("Cost of a step (cycles)", 1.0),
    "clock_hz": ("Clock (Hz; 0 shows cycles)", 1e8),
}
_CONTEST_FIELDS = ("fast_mem_capacity", "slow_mem_bandwidth", "native_rows", "native_columns", "native_depth")
_CUSTOM = "custom"


def show_hardware(session: Session) -> None:
    hardware = session.workspace.project.hardware
    known = is_preset(hardware, session.graph.tensor_bytes)

    def choose(name: str) -> None:
        if name != _CUSTOM:
            session.set_hardware(session.graph.machine(name))

    def setter(field: str) -> Callable[[Any], None]:
        return reported(session, partial(_change, session, field))

    names, shown = (PRESET_NAMES, hardware.name) if known else ((*PRESET_NAMES, _CUSTOM), _CUSTOM)
    if is_contest := session.graph.is_contest:
        st.caption("The problem's own, priced by the contest's rules.")
    else:
        choice("Hardware preset", names, shown, reported(session, choose), label_visibility="collapsed")
    section = st.expander("Edit its figures", key="hardware-figures", on_change="rerun")
    if not section.open:
        return
    with section:
        figures = _figures(hardware)
        for field in _CONTEST_FIELDS if is_contest else _FIELDS:
            label, step = _FIELDS[field]
            value, form = type(step)(figures[field] or 0), "%d" if isinstance(step, int) else "%g"
            st.number_input(label, value=value, step=step, format=form, **bound(field, value, setter(field)))
        if not is_contest:
            choice("Kind", DEVICE_KINDS, hardware.kind, setter("kind"))


def _figures(hardware: Hardware) -> dict[str, Any]:
    figures = asdict(hardware)
    figures["native_rows"], figures["native_columns"] = figures.pop("native_tile")
    return figures


def _change(session: Session, field: str, value: Any) -> None:
    figures = _figures(session.workspace.project.hardware) | {field: value}
    figures["native_tile"] = figures.pop("native_rows"), figures.pop("native_columns")
    session.set_hardware(read_hardware(figures | {"name": _CUSTOM, "clock_hz": figures["clock_hz"] or None}))
