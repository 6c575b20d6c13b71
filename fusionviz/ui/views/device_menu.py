"""The header's menu for what a graph is priced on: the device, its modes and the data types."""

from collections.abc import Iterable

import htpy as h

from fusionviz.cost.dtypes import WEIGHT_DTYPES, WHAT_IF_DTYPES
from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.formats.hardware_file import is_preset_in_any_mode
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.ui.elements import button, hint, menu, menu_item, send
from fusionviz.workspace.tab import Tab

_REAL_PRESETS = [name for name in PRESET_NAMES if preset(name).clock_hz]
_TEACHING_PRESETS = [name for name in PRESET_NAMES if name not in _REAL_PRESETS]
_LAUNCHES = {"graph": "In a CUDA graph", "stream": "In a stream", "eager": "Eagerly, from Python"}


def device_menu(tab: Tab) -> h.Element:
    hardware, graph, rules = tab.state.project.hardware, tab.graph, rules_of(tab.graph)
    has_devices = rules.supports(Feature.DEVICES)
    columns = [
        has_devices and [_own_devices(tab), _presets(tab, "Devices", _REAL_PRESETS)],
        rules.supports(Feature.DATA_TYPES) and _data_types(graph),
        has_devices and [_modes(hardware), _presets(tab, "Teaching machines", _TEACHING_PRESETS)],
    ]
    items = [
        h.div(".fv-columns")[(h.div[column] for column in columns if column)],
        h.hr,
        menu_item("Edit the figures", send("view", name="hardware")),
    ]
    weights = graph.what_if_weight_dtype and f"{graph.what_if_weight_dtype} weights"
    face = " · ".join(filter(None, (hardware.title, graph.what_if_dtype, weights)))
    return menu("device", "Device and data type", face, items)


def preset_update(tab: Tab) -> h.Node:
    """A project keeps the figures that it was saved with, so a preset that has been corrected is offered."""
    hardware = tab.state.project.hardware
    if hardware.name not in _REAL_PRESETS or is_preset_in_any_mode(hardware, None):
        return None
    return h.section[
        hint(f"This project's figures for {hardware.name} differ from today's preset."),
        button("Use today's figures", send("device", name=hardware.name)),
    ]


def _presets(tab: Tab, title: str, names: Iterable[str]) -> h.Node:
    hardware = tab.state.project.hardware
    chosen = hardware.name if is_preset_in_any_mode(hardware, tab.graph.tensor_bytes) else None
    return [h.h3[title], [menu_item(name, send("device", name=name), is_on=name == chosen) for name in names]]


def _own_devices(tab: Tab) -> h.Node:
    rows = [
        h.div(".fv-item-row")[
            menu_item(name, send("device", name=name), is_on=device == tab.state.project.hardware),
            button("×", send("forget-device", name=name), "fv-plain", aria_label=f"Forget {name}"),
        ]
        for name, device in tab.project.shelf.devices.items()
    ]
    return bool(rows) and [h.h3["Your devices"], rows]


def _data_types(graph: Graph) -> h.Node:
    dtype, weight_dtype = graph.what_if_dtype, graph.what_if_weight_dtype
    return [
        h.h3["Data type"],
        [
            menu_item(name or "As loaded", send("dtype", name=name), is_on=name == dtype)
            for name in dict.fromkeys([None, *WHAT_IF_DTYPES, dtype])
        ],
        h.h3["Weights"],
        [
            menu_item(
                f"{name} weights" if name else "Like the rest",
                send("weight-dtype", name=name),
                is_on=name == weight_dtype,
            )
            for name in dict.fromkeys([None, *WEIGHT_DTYPES, weight_dtype])
        ],
    ]


def _modes(hardware: Hardware) -> h.Node:
    launches = [
        menu_item(_LAUNCHES[mode], send("device-mode", launch=mode), is_on=mode == hardware.launch)
        for mode in hardware.launch_modes
    ]
    tf32 = menu_item("Allow TF32", send("device-mode", tf32=not hardware.tf32), is_on=hardware.tf32)
    return [
        len(launches) > 1 and [h.h3["Launches"], launches],
        hardware.tf32_rate is not None and [h.h3["float32 matmuls"], tf32],
    ]
