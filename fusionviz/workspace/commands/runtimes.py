"""Commands that edit the deployment: its profile and its runtimes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fusionviz.formats.deployment_file import read_profile
from fusionviz.project.deployment import Deployment
from fusionviz.tasks.deployment import (
    deployment_of,
    runtime_of,
    with_copy,
    with_profile,
    with_runtime,
    without_runtime,
)
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.commands.values import typed_count, typed_number
from fusionviz.workspace.tab import Tab

FUSION_FACTOR = "factor"
"""The choice of a runtime's schedule that is neither `fuser:NAME` nor `own:NAME`."""


@command("profile")
def choose_profile(tab: Tab, value: str) -> None:
    profile = tab.project.shelf.profiles.get(value) or read_profile(value)
    tab.project.switch_deployment(replace(deployment_of(tab.state.project), profile=profile))


@command("profile-figure")
def set_profile_figure(tab: Tab, name: str, value: str) -> None:
    if name == "inferences":
        figure: float | None = typed_count(value)
    else:
        figure = None if name == "transfer_gb_s" and value.strip() in ("", "0") else typed_number(value)
    _change(tab, lambda old: with_profile(old, **{name: figure}))


@command("baseline")
def choose_baseline(tab: Tab, value: str) -> None:
    _change(tab, lambda old: replace(old, baseline=value))


@command("runtime-figure")
def set_runtime_figure(tab: Tab, runtime: str, name: str, value: str) -> None:
    _change(tab, lambda old: with_runtime(old, runtime, **{name: typed_number(value)}))


@command("runtime-text")
def set_runtime_text(tab: Tab, runtime: str, name: str, value: str) -> None:
    _change(tab, lambda old: with_runtime(old, runtime, **{name: value}))


@command("runtime-ops")
def set_supported_ops(tab: Tab, runtime: str, value: str) -> None:
    _change(
        tab,
        lambda old: with_runtime(old, runtime, supported_ops=tuple(re.findall(r"[^,\s]+", value)) or None),
    )


@command("runtime-schedule")
def set_runtime_schedule(tab: Tab, runtime: str, value: str) -> None:
    source, _, name = value.partition(":")
    factor = runtime_of(deployment_of(tab.state.project), runtime).fusion_factor or 2.0
    changes: dict[str, dict[str, Any]] = {
        "own": {"schedule": name},
        "fuser": {"schedule": None, "fuser": name, "fusion_factor": None},
        FUSION_FACTOR: {"schedule": None, "fuser": None, "fusion_factor": factor},
    }
    _change(tab, lambda old: with_runtime(old, runtime, **changes[source]))


@command("copy-runtime")
def copy_runtime(tab: Tab, runtime: str, value: Mapping[str, str]) -> None:
    _change(tab, lambda old: with_copy(old, runtime, value["name"]))
    tab.choices.runtime = value["name"].strip()


@command("delete-runtime")
def delete_runtime(tab: Tab, runtime: str) -> None:
    _change(tab, lambda old: without_runtime(old, runtime))


def _change(tab: Tab, change: Callable[[Deployment], Deployment]) -> None:
    project = tab.state.project
    tab.workspace.take(replace(project, deployment=change(deployment_of(project))))
