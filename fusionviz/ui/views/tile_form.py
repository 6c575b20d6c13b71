"""The controls of a kernel's loops: its tile, depths, split and order, and whether it updates in place."""

from collections.abc import Sequence

import htpy as h

from fusionviz.cost.candidates import SQUARE_TILES
from fusionviz.cost.protocol import Feature
from fusionviz.cost.results import KernelCost
from fusionviz.ir.definition import Family
from fusionviz.ir.schedule import ORDERS
from fusionviz.render.explore.inspector import tiling_text
from fusionviz.render.units import short_name
from fusionviz.ui.elements import form, hint, segments, send, submit, toggle
from fusionviz.workspace.tab import Tab

_ORDERS = {"rows": "Rows", "snake": "Snake", "columns": "Columns", "column-snake": "Col. snake"}
_MOST_OWN_DEPTHS = 3
"""So many ops are offered a depth of their own, besides those that have one."""


def loop_controls(tab: Tab, index: int) -> h.Node:
    order = _order_choices(tab.state.cost.kernels[index])
    return [tile_choices(tab, [index]), _tile_form(tab, index), order, _update_choices(tab, index)]


def tile_choices(tab: Tab, indices: Sequence[int]) -> h.Element:
    model = tab.workspace.model
    largest = model.largest_tile(model.hardware)
    sizes = [size for size in SQUARE_TILES if largest is None or size <= max(largest)]
    tiles = {tab.state.flow.kernels[index].tile for index in indices}
    buttons = [
        toggle(str(size or "Auto"), send("tile", tile=size), tiles == {size}, data_tile=str(size or "Auto"))
        for size in (*sizes, None)
    ]
    return _choices("Tile", buttons)


def _tile_form(tab: Tab, index: int) -> h.Element:
    priced = tab.state.cost.kernels[index]
    sides = [
        [
            axis > 0 and "×",
            h.input(
                name=f"axis{axis}",
                value=size,
                placeholder=extent,
                inputmode="numeric",
                aria_label=f"Tile extent on axis {axis}, of {extent}",
            ),
        ]
        for axis, (size, extent) in enumerate(zip(priced.tile, priced.extents, strict=True))
    ]
    reducing = _reducing_ops(tab, priced)
    depth = "How much of a matmul's or reduction's inner axis is taken at each step"
    split = "How many tiles share the longest reduction. A final pass combines their partial results"
    own_depths = [
        _field(
            f"Depth of {short_name(name, 20)}",
            f"depth:{name}",
            use.depth,
            "the kernel's",
            f"How much of the inner axis of {name} is taken at each step",
        )
        for name in (reducing if len(reducing) > 1 else ())
        if (use := priced.tensors[name]).depth or name in reducing[:-1][:_MOST_OWN_DEPTHS]
    ]
    return form(
        tab,
        f"tile-{index}",
        send("type-tile") | {"data-submit-on-leave": True},
        h.div(".fv-line")[sides],
        h.div(".fv-line")[
            _field("Depth", "depth", priced.depth, "whole", depth),
            bool(reducing) and _field("Split", "split", priced.split, "none", split),
            submit("Set"),
        ],
        own_depths,
        bool(own_depths)
        and hint("Each op here has an inner axis of its own, which it can take at another depth."),
        hint(tiling_text(priced, tab.state.project.hardware)),
        style="fv-tile",
    )


def _reducing_ops(tab: Tab, priced: KernelCost) -> list[str]:
    """The ops that can be split or have a depth of their own, in topological order."""
    ops = [
        tab.graph.op[name] for name, use in priced.tensors.items() if name in priced.ops and not use.online
    ]
    if not tab.workspace.model.supports(Feature.EXECUTION) or any(op.declared for op in ops):
        return []
    return [op.name for op in ops if op.access.contracts or op.family is Family.REDUCTION]


def _field(label: str, name: str, value: int | None, placeholder: str, meaning: str) -> h.Element:
    return h.label(".fv-line.fv-grow", title=meaning)[
        h.span(".fv-faint")[label],
        h.input(name=name, value=value or "", placeholder=placeholder, inputmode="numeric"),
    ]


def _order_choices(priced: KernelCost) -> h.Node:
    if priced.order is None:
        return None
    orders = [(_ORDERS[name], name) for name in ORDERS]
    listed = [("Listed", priced.order)] if isinstance(priced.order, tuple) else []
    buttons = [
        toggle(label, send("order", order=order), order == priced.order, data_order=label)
        for label, order in (*orders, *listed)
    ]
    return _choices("Order", buttons)


def _update_choices(tab: Tab, index: int) -> h.Node:
    copies = tab.state.flow.kernels[index].copy
    if not (copies or any(use.in_place for use in tab.state.cost.kernels[index].tensors.values())):
        return None
    ways = [("In place", False, "Write only what is new"), ("Copy", True, "Write the whole tensor anew")]
    buttons = [
        toggle(label, send("update", copy=copy), copy == copies, title=why) for label, copy, why in ways
    ]
    return _choices("Update", buttons)


def _choices(label: str, buttons: Sequence[h.Element]) -> h.Element:
    return h.div(".fv-line")[h.span(".fv-faint")[label], segments(label, buttons)]
