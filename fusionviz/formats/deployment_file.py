"""Runtimes and a profile, as a file of their own (`"format": "fusionviz.deployment"`) or inside a project."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fusionviz.formats.graph_file import without_none
from fusionviz.formats.schema import VERSION, Name, Number, Record, Whole, check
from fusionviz.ir.errors import FormatError, located, unknown
from fusionviz.project.deployment import Deployment, Profile, Runtime

FORMAT = "fusionviz.deployment"

_SHIPPED = json.loads(Path(__file__).with_name("deployments.json").read_text(encoding="utf-8"))
PROFILE_NAMES: tuple[str, ...] = tuple(_SHIPPED["profiles"])


class RuntimeEntry(Record):
    mode: str
    footprint_mb: Number
    dispatch_us: Number
    compile_ms: Number
    latency_multiplier: Number
    supported_ops: tuple[Name, ...] | None = None
    fuser: Name | None = None
    fusion_factor: Number | None = None
    schedule: Name | None = None
    portability_risk: str = ""
    unsupported_op: str = ""
    to_validate: str = ""
    remaining_risk: str = ""
    illustrative: bool = False
    launch: str | None = None


class ProfileEntry(Record):
    name: Name = "custom"
    latency_budget_ms: Number
    memory_budget_mb: Number
    min_support: Number
    inferences: Whole
    transfer_us: Number
    transfer_gb_s: Number | None = None
    sync_us: Number
    dynamic_share: Number


class DeploymentFile(Record):
    format: Literal["fusionviz.deployment"] = "fusionviz.deployment"
    version: Literal[1] = 1
    profile: Any = PROFILE_NAMES[0]
    runtimes: dict[Name, Any] = Field(default_factory=lambda: _SHIPPED["runtimes"], min_length=1)
    baseline: Name | None = None


def read_profile(data: Any) -> Profile:
    """Read a profile from a JSON object, or from the name of a built-in one."""
    if isinstance(data, str):
        if data.lower() not in PROFILE_NAMES:
            raise FormatError(unknown("profile", data, PROFILE_NAMES))
        data = _SHIPPED["profiles"][data.lower()] | {"name": data.lower()}
    return Profile(**dict(check(ProfileEntry, data)))


def read_deployment(data: Any) -> Deployment:
    """Read a deployment. A missing profile or list of runtimes is replaced by the built-in one."""
    file = check(DeploymentFile, data)
    with located("profile"):
        profile = read_profile(file.profile)
    runtimes = {}
    for name, entry in file.runtimes.items():
        with located(f"runtime {name!r}"):
            runtimes[name] = Runtime(**dict(check(RuntimeEntry, entry)))
    return Deployment(profile, runtimes, file.baseline or next(iter(runtimes)))


def deployment_data(deployment: Deployment) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "profile": without_none(**asdict(deployment.profile)),
        "runtimes": {name: without_none(**asdict(runtime)) for name, runtime in deployment.runtimes.items()},
        "baseline": deployment.baseline,
    }
