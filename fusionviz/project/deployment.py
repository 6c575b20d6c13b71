"""Runtimes, and the profile of the place where a graph is deployed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import FusionvizError, unknown
from fusionviz.ir.hardware import LAUNCH_MODES, Hardware
from fusionviz.ir.op import Op
from fusionviz.ops import OPS, canonical_kind

_LARGEST = 1e18


FIELD_LABELS = {
    "footprint_mb": "the footprint",
    "dispatch_us": "the dispatch time",
    "launch": "the launch mode",
    "compile_ms": "the compile time",
    "latency_multiplier": "the latency multiplier",
    "fusion_factor": "the fusion factor",
    "fuser": "the fuser",
    "supported_ops": "the list of supported ops",
    "latency_budget_ms": "the latency budget",
    "memory_budget_mb": "the memory budget",
    "min_support": "the share of ops that must be supported",
    "inferences": "the number of inferences",
    "transfer_us": "the host transfer time",
    "transfer_gb_s": "the host link's bandwidth",
    "sync_us": "the synchronisation time",
    "dynamic_share": "the share of dynamic shapes",
}


class DeploymentFieldError(FusionvizError):
    """A figure of a runtime or a profile cannot be used. The message names its key, as a file has it."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field} {problem}")
        self.field = field
        self.labelled = f"{FIELD_LABELS[field]} {problem}"
        """The message for a form, with the figure's name in words."""


def _check(
    owner: object, names: str, least: float = 0, most: float = _LARGEST, *, above: bool = False
) -> None:
    """Check that each named field is in a range. With `above`, it may not equal `least`."""
    for name in names.split():
        value = getattr(owner, name)
        if value is None or (least <= value <= most and (value > least or not above)):
            continue
        if most < _LARGEST:
            wanted = f"from {least} to {most}"
        else:
            wanted = "at most 1e18" if value > most else f"{'above' if above else 'at least'} {least}"
        raise DeploymentFieldError(name, f"must be {wanted}, not {value}")


@dataclass(frozen=True)
class Runtime:
    mode: str
    footprint_mb: float
    dispatch_us: float
    """The runtime's overhead for each kernel launch."""
    compile_ms: float
    latency_multiplier: float
    """Multiplies the kernels' own time, but no overhead."""
    supported_ops: tuple[str, ...] | None = None
    """The op kinds and families that it can run. None means all."""
    fuser: str | None = None
    fusion_factor: float | None = None
    """The number of ops that share a launch, for a runtime that has no fuser."""
    schedule: str | None = None
    """The name of a user's schedule, which is used instead of the fuser or the fusion factor."""
    portability_risk: str = ""
    unsupported_op: str = ""
    to_validate: str = ""
    remaining_risk: str = ""
    illustrative: bool = False
    launch: str | None = None
    """One of `LAUNCH_MODES`. On a GPU, the device's figures for that mode take the place of `dispatch_us`."""

    def __post_init__(self) -> None:
        if self.launch is not None and self.launch not in LAUNCH_MODES:
            raise DeploymentFieldError(
                "launch", f"must be one of {', '.join(LAUNCH_MODES)}, not {self.launch!r}"
            )
        _check(self, "footprint_mb dispatch_us compile_ms")
        _check(self, "latency_multiplier", above=True)
        _check(self, "fusion_factor", 1)
        if (self.fuser is None) == (self.fusion_factor is None):
            raise DeploymentFieldError("fuser", "is needed, or else a fusion factor; give only one of them")
        if self.supported_ops is not None:
            object.__setattr__(self, "supported_ops", tuple(map(_kind_or_family, self.supported_ops)))

    def launches_as(self, hardware: Hardware) -> bool:
        """Whether the hardware's own figures price this runtime's launches."""
        return hardware.gpu_rules and self.launch in hardware.launch_modes

    def supports(self, op: Op) -> bool:
        return self.supported_ops is None or op.kind in self.supported_ops or op.family in self.supported_ops


def _kind_or_family(spelling: str) -> str:
    if spelling.lower() in tuple(Family):
        return spelling.lower()
    if (kind := canonical_kind(spelling)) is None:
        problem = unknown("op kind or family", spelling, [*map(str, Family), *OPS])
        raise DeploymentFieldError("supported_ops", f"has an {problem}")
    return kind


@dataclass(frozen=True)
class Profile:
    latency_budget_ms: float
    memory_budget_mb: float
    min_support: float
    """The least share of the graph's ops that a runtime must support."""
    inferences: int
    transfer_us: float
    sync_us: float
    dynamic_share: float
    transfer_gb_s: float | None = None
    """If it is given, moving the inputs and outputs takes time by their size, on top of `transfer_us`."""
    name: str = "custom"

    def __post_init__(self) -> None:
        _check(self, "latency_budget_ms memory_budget_mb transfer_gb_s", above=True)
        _check(self, "transfer_us sync_us")
        _check(self, "min_support dynamic_share", 0, 1)
        _check(self, "inferences", 1)


@dataclass(frozen=True)
class Deployment:
    profile: Profile
    runtimes: Mapping[str, Runtime] = field(hash=False)
    baseline: str
    """The runtime that is already in use. The others must repay their compile time against it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "runtimes", MappingProxyType(dict(self.runtimes)))
        if self.baseline not in self.runtimes:
            raise FusionvizError(f"baseline: {unknown('runtime', self.baseline, self.runtimes)}")
