"""Edits: a schedule goes in and a valid one comes out, or `RefusedError` says why not."""

from fusionviz.edits.adopting import adopt_kernel
from fusionviz.edits.arrange import RefusedError, WouldCycleError, fit_to_depth
from fusionviz.edits.grouping import group, kernels_of, move, set_order, set_tile, split, ungroup
from fusionviz.edits.locking import check_locks, set_locked
from fusionviz.edits.passing import Passage, passage, recompute, release, retain, route

__all__ = [
    "Passage",
    "RefusedError",
    "WouldCycleError",
    "adopt_kernel",
    "check_locks",
    "fit_to_depth",
    "group",
    "kernels_of",
    "move",
    "passage",
    "recompute",
    "release",
    "retain",
    "route",
    "set_locked",
    "set_order",
    "set_tile",
    "split",
    "ungroup",
]
