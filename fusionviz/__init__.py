"""A browser explorer for kernel-fusion schedules.

The names in `__all__` are the public interface. The modules beneath are not, and may change.
"""

from fusionviz.api import compare, evaluate, explore, fuse, load, load_project, load_schedule, save
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Project, Schedule

__all__ = [
    "FusionvizError",
    "Graph",
    "Hardware",
    "Kernel",
    "KernelCost",
    "Project",
    "Schedule",
    "ScheduleCost",
    "compare",
    "evaluate",
    "explore",
    "fuse",
    "load",
    "load_project",
    "load_schedule",
    "save",
]
