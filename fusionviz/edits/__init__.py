"""Edits: a schedule goes in and a valid one comes out, or `RefusedError` says why not."""

from fusionviz.edits.adopting import adopt_kernel
from fusionviz.edits.arrange import RefusedError, WouldCycleError, fit_to_depth
from fusionviz.edits.copy_layer import copy_to_repeats
from fusionviz.edits.grouping import group, kernels_of, move, set_order, set_tile, split, ungroup
from fusionviz.edits.locking import check_locks, set_locked
from fusionviz.edits.passing import Passage, passage, recompute, release, retain, route, route_choices

__all__ = [
    "Passage",
    "RefusedError",
    "WouldCycleError",
    "adopt_kernel",
    "check_locks",
    "copy_to_repeats",
    "fit_to_depth",
    "group",
    "kernels_of",
    "move",
    "passage",
    "recompute",
    "release",
    "retain",
    "route",
    "route_choices",
    "set_locked",
    "set_order",
    "set_tile",
    "split",
    "ungroup",
]
