"""A browser explorer for kernel-fusion schedules.

The names in `__all__` are the public interface. The modules beneath are not, and may change.
"""

from fusionviz import lazy
from fusionviz.api import (
    compare,
    evaluate,
    explain,
    explore,
    export_triton,
    from_torch,
    fuse,
    load,
    load_project,
    load_schedule,
    save,
    verify,
)
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.episode import Episode, Observation
from fusionviz.formats.action_list import Action
from fusionviz.fusers.fuser import Decision, Fusion
from fusionviz.fusers.registry import register_fuser
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.project.project import Project

__all__ = [
    "Action",
    "Decision",
    "Episode",
    "Fusion",
    "FusionvizError",
    "Graph",
    "Hardware",
    "Kernel",
    "KernelCost",
    "Observation",
    "Project",
    "Schedule",
    "ScheduleCost",
    "compare",
    "evaluate",
    "explain",
    "explore",
    "export_triton",
    "from_torch",
    "fuse",
    "lazy",
    "load",
    "load_project",
    "load_schedule",
    "register_fuser",
    "save",
    "verify",
]
