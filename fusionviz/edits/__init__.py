"""Edits to a schedule. Each returns a new, valid schedule, or raises `RefusedError` with the reason."""

from fusionviz.edits.adoption import adopt_kernel
from fusionviz.edits.arrange import RefusedError, WouldCycleError, fit_to_depth
from fusionviz.edits.copy_layer import copy_to_repeats
from fusionviz.edits.grouping import (
    group,
    kernels_of,
    move,
    set_copy,
    set_loops,
    set_order,
    set_tile,
    split,
    ungroup,
)
from fusionviz.edits.locks import broken_lock, check_locks, set_locked
from fusionviz.edits.resizing import at_other_sizes
from fusionviz.edits.routes import EdgeRoute, edge_route, recompute, release, retain, route, route_choices

__all__ = [
    "EdgeRoute",
    "RefusedError",
    "WouldCycleError",
    "adopt_kernel",
    "at_other_sizes",
    "broken_lock",
    "check_locks",
    "copy_to_repeats",
    "edge_route",
    "fit_to_depth",
    "group",
    "kernels_of",
    "move",
    "recompute",
    "release",
    "retain",
    "route",
    "route_choices",
    "set_copy",
    "set_locked",
    "set_loops",
    "set_order",
    "set_tile",
    "split",
    "ungroup",
]
