"""Everything that a key, button or field can ask for, with one module for each part of the page."""

from fusionviz.workspace.commands import (
    checks,
    compare,
    devices,
    explore,
    navigation,
    projects,
    runtimes,
    slides,
    step_mode,
    text,
)
from fusionviz.workspace.commands.registry import run_message

__all__ = [
    "checks",
    "compare",
    "devices",
    "explore",
    "navigation",
    "projects",
    "run_message",
    "runtimes",
    "slides",
    "step_mode",
    "text",
]
