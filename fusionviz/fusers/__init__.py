"""Automatic fusers: one file each, and the table that names them."""

from fusionviz.fusers import greedy, unfused
from fusionviz.fusers.fuser import Fuser
from fusionviz.ir.errors import FusionvizError, unknown

FUSERS: dict[str, Fuser] = {
    "unfused": Fuser(unfused.fuse, "One op a kernel, nothing retained."),
    "greedy": Fuser(
        greedy.fuse, "Joins each op to the open kernel if that fits and is no slower. No look ahead."
    ),
}


def find_fuser(name: str) -> Fuser:
    if name.lower() not in FUSERS:
        raise FusionvizError(unknown("fuser", name, FUSERS))
    return FUSERS[name.lower()]
