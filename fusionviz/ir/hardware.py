"""Hardware, and the presets that ship."""

from dataclasses import dataclass, field, replace
from math import isfinite

from fusionviz.ir.errors import HardwareError, unknown

DEVICE_KINDS = ("accelerator", "cpu", "gpu")
DEFAULT_PRESET = "generic-gpu"
TEACHING_TENSOR_BYTES = 256 * 256 * 4

# Outside this range a price could overflow a float.
_SMALLEST, _LARGEST = 1e-18, 1e18


@dataclass(frozen=True)
class Hardware:
    """A machine with one small fast memory and one large slow one. Time is in cycles."""

    fast_mem_capacity: int
    """Bytes."""
    slow_mem_bandwidth: float
    """Bytes a cycle."""
    kernel_launch_cost: float
    max_fusion_depth: int
    matrix_rate: float = 1
    """Contraction flops a cycle."""
    vector_rate: float = 1
    """Other flops a cycle."""
    native_tile: tuple[int, int] = (1, 1)
    native_depth: int = 1
    step_cost: float = 0
    clock_hz: float | None = None
    kind: str = "accelerator"
    """One of `DEVICE_KINDS`. It does not change a price, only which patterns apply."""
    name: str = field(default="custom", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "native_tile", tuple(self.native_tile))
        for name in ("fast_mem_capacity", "max_fusion_depth", "native_depth"):
            _check(name, getattr(self, name), 1)
        for name in ("slow_mem_bandwidth", "matrix_rate", "vector_rate"):
            _check(name, getattr(self, name), _SMALLEST)
        for name in ("kernel_launch_cost", "step_cost"):
            _check(name, getattr(self, name), 0)
        if len(self.native_tile) != 2:
            raise HardwareError("native_tile must be [rows, columns]")
        for extent in self.native_tile:
            _check("native_tile", extent, 1)
        if self.kind not in DEVICE_KINDS:
            raise HardwareError(unknown("kind", self.kind, DEVICE_KINDS))
        if self.clock_hz is not None:
            _check("clock_hz", self.clock_hz, _SMALLEST)

    def seconds(self, cycles: float) -> float | None:
        return None if self.clock_hz is None else cycles / self.clock_hz


def _check(name: str, value: float, least: float) -> None:
    if value > _LARGEST:
        raise HardwareError(f"{name} must be at most 1e18")
    if not isfinite(value) or value < least:
        wanted = "above zero" if least == _SMALLEST else f"at least {least}"
        raise HardwareError(f"{name} must be {wanted}, not {value}")


def _teaching(tensors: float, bandwidth: float, launch: float, depth: int) -> Hardware:
    # With slower arithmetic everything is compute-bound and no choice matters.
    capacity = int(tensors * TEACHING_TENSOR_BYTES)
    return Hardware(capacity, bandwidth, launch, depth, matrix_rate=1024, vector_rate=64)


def _generic(kind: str, gigaflops: float, gigabytes_a_second: float, cache_bytes: int) -> Hardware:
    """A device that reaches 80% of its peak rates and launches in 1 µs. A cycle is a nanosecond."""
    rate = gigaflops * 0.8
    return Hardware(cache_bytes, gigabytes_a_second * 0.8, 1000, 32, rate, rate, clock_hz=1e9, kind=kind)


_TEACHING_MACHINES = {
    "easy": _teaching(6, 15, 2000, 8),
    "medium": _teaching(4, 10, 3000, 6),
    "hard": _teaching(3, 8, 4000, 5),
    "expert": _teaching(2.5, 6, 5000, 4),
}
_DEVICES = {
    "generic-cpu": _generic("cpu", 100, 50, 32_000_000),
    "generic-gpu": _generic("gpu", 10_000, 900, 6_000_000),
}
PRESET_NAMES = (*_TEACHING_MACHINES, *_DEVICES)


def preset(name: str, tensor_bytes: int | None = None) -> Hardware:
    """A preset by name. A teaching machine's fast memory is a count of tensors of `tensor_bytes`."""
    key = name.lower()
    if key in _DEVICES:
        return replace(_DEVICES[key], name=key)
    if key not in _TEACHING_MACHINES:
        raise HardwareError(unknown("hardware preset", name, PRESET_NAMES))
    machine = _TEACHING_MACHINES[key]
    capacity = machine.fast_mem_capacity * (tensor_bytes or TEACHING_TENSOR_BYTES) // TEACHING_TENSOR_BYTES
    return replace(machine, fast_mem_capacity=capacity, name=key)
