"""The Hardware view: what if the device or the runtime were different?"""

from dataclasses import replace

import htpy as h

from fusionviz.analysis.roofline import place_kernels, roofs
from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.formats.hardware_file import FigurePath
from fusionviz.formats.priced_for import main_dtype
from fusionviz.ir.hardware import DEVICE_KINDS, Hardware
from fusionviz.ops import OPS
from fusionviz.render.hardware.fields import DeviceFigure, device_figures, op_figures
from fusionviz.render.units import sentence
from fusionviz.ui.elements import (
    cached,
    download,
    field_text,
    hint,
    labelled_select,
    live_input,
    plot,
    send,
    table,
    tabs,
)
from fusionviz.ui.views.measuring import calibration
from fusionviz.ui.views.runtimes import runtimes_page
from fusionviz.ui.views.sweeps import sweeps_page
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Tab

_PAGES = {"roofline": "Roofline", "sweeps": "Sweeps", "runtimes": "Runtimes"}
_MAIN_FIGURES = (
    *("fast_mem_capacity", "slow_mem_bandwidth", "max_fusion_depth"),
    *("matrix_rate", "vector_rate", "cores", "cache_capacity", "cache_bandwidth"),
)


def hardware_view(tab: Tab) -> h.Element:
    page = tab.choices.hardware
    pages = {"roofline": _roofline_page, "sweeps": sweeps_page, "runtimes": runtimes_page}
    return h.div(".fv-split")[
        _device_form(tab),
        h.section(".fv-card")[
            tabs("Studies", "hardware", _PAGES, page), h.div(".fv-stack", data_key=page)[pages[page](tab)]
        ],
    ]


def _device_form(tab: Tab) -> h.Element:
    hardware, rules = tab.state.project.hardware, rules_of(tab.graph)
    figures, is_device = device_figures(hardware, rules.hardware_fields), rules.supports(Feature.DEVICES)
    in_use = _figures_in_use(hardware, main_dtype(tab.graph))
    main = [each for each in figures if each.path[0] in _MAIN_FIGURES or each.path in in_use or not is_device]
    return h.section(".fv-card")[
        h.h2[hardware.name],
        hint("A figure takes effect when you leave its field. Other devices are in the menu above."),
        [_field(tab, each) for each in main],
        is_device
        and [
            h.details[
                h.summary["More figures"],
                [_field(tab, each) for each in figures if each not in main],
                labelled_select("Kind", DEVICE_KINDS, hardware.kind, send("device-kind")),
            ],
            _op_costs(tab),
        ],
        hint(hardware.source, any(each.is_assumed for each in figures) and " Figures marked * are assumed."),
        download("hardware", "hardware.json"),
        is_device and h.div(".fv-line.fv-wraps")[hint("To price on this machine's CPU:"), calibration(tab)],
    ]


def _figures_in_use(hardware: Hardware, dtype: str) -> list[FigurePath]:
    """The figures that matter only in the present modes and data type."""
    applies: dict[FigurePath, bool] = {
        (hardware.launch_figure,): True,
        ("eager_launch_cost",): hardware.launch == "eager",
        ("tf32_rate",): hardware.tf32,
        ("matrix_rates", dtype): dtype in hardware.matrix_rates,
    }
    return [path for path, is_used in applies.items() if is_used]


def _field(tab: Tab, figure: DeviceFigure) -> h.Node:
    is_absent = figure.is_optional and not figure.value
    return live_input(
        tab,
        f"{figure.title} *" if figure.is_assumed else figure.title,
        None if is_absent else figure.value,
        send("device-figure", path=figure.path),
        figure.unit,
        placeholder="none" if figure.is_optional else None,
        inputmode="decimal",
    )


def _op_costs(tab: Tab) -> h.Element:
    hardware = tab.state.project.hardware
    plain = replace(hardware, op_costs={})
    kinds = list(dict.fromkeys([*(op.kind for op in tab.graph.ops), *OPS]))
    kind = tab.choices.op_kind if tab.choices.op_kind in kinds else kinds[0]
    changed = [
        {"op": each, "figure": figure.title, "value": f"{field_text(figure.value)} {figure.unit}"}
        for each in hardware.op_costs
        for figure, usual in zip(op_figures(hardware, each), op_figures(plain, each), strict=True)
        if figure != usual
    ]
    return h.details[
        h.summary["Cost by op kind"],
        labelled_select("Op kind", kinds, kind, send("choose-value", name="op_kind")),
        h.div(".fv-stack", data_key=kind)[[_field(tab, each) for each in op_figures(hardware, kind)]],
        bool(changed) and table(changed),
    ]


def _roofline_page(tab: Tab) -> h.Node:
    if reason := rules_of(tab.graph).unsupported.get(Feature.ROOFLINE):
        return hint(sentence(reason))
    return cached(tab, "roofline", tab.state, lambda: _roofline(tab.state))


def _roofline(state: State) -> h.Node:
    from fusionviz.render.hardware.roofline_figure import roofline_figure  # Plotly takes a while to import.

    graph, hardware = state.project.graph, state.project.hardware
    if not (placed := place_kernels(state.cost, state.fusers["unfused"].cost)):
        return hint("No kernel computes anything, so there is nothing to place on a roofline.")
    return [
        hint(
            "Each point is a kernel. Click one to see it in the graph, and drag to zoom. "
            "The roofs are the rates that kernels reach, which on a real device are below its peak figures."
        ),
        plot(roofline_figure(placed, roofs(graph, hardware), hardware), 520),
    ]
