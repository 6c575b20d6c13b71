"""The hardware that ships: teaching machines, and real devices, whose figures are in devices.json."""

import json
from dataclasses import replace
from pathlib import Path

from fusionviz.ir.errors import HardwareError, unknown
from fusionviz.ir.hardware import DIMENSIONS, Hardware
from fusionviz.ir.quantities import in_cycles

DEFAULT_PRESET = "generic-gpu"
TEACHING_TENSOR_BYTES = 256 * 256 * 4


def _teaching(tensors: float, bandwidth: float, launch: float, depth: int) -> Hardware:
    # With slower arithmetic everything is compute-bound and no choice matters.
    capacity = int(tensors * TEACHING_TENSOR_BYTES)
    return Hardware(capacity, bandwidth, launch, depth, matrix_rate=1024, vector_rate=64)


_TEACHING_MACHINES = {
    "easy": _teaching(6, 15, 2000, 8),
    "medium": _teaching(4, 10, 3000, 6),
    "hard": _teaching(3, 8, 4000, 5),
    "expert": _teaching(2.5, 6, 5000, 4),
}
_DEVICES = json.loads(Path(__file__).with_name("devices.json").read_text(encoding="utf-8"))
FITTED_FILE = Path(__file__).with_name("fitted.json")
"""The GPUs' constants, in cycles. `python -m tests.support.refit` writes it."""
_FITTED = json.loads(FITTED_FILE.read_text(encoding="utf-8"))
PRESET_NAMES: tuple[str, ...] = (*_TEACHING_MACHINES, *_DEVICES)


def preset(name: str, tensor_bytes: int | None = None) -> Hardware:
    """A preset by name. A teaching machine's fast memory is a count of tensors of `tensor_bytes`."""
    key = name.lower()
    if key in _DEVICES:
        return _with_fitted_constants(data_sheet(key))
    if key not in _TEACHING_MACHINES:
        raise HardwareError(unknown("hardware preset", name, PRESET_NAMES))
    machine = _TEACHING_MACHINES[key]
    capacity = machine.fast_mem_capacity * (tensor_bytes or TEACHING_TENSOR_BYTES) // TEACHING_TENSOR_BYTES
    return replace(machine, fast_mem_capacity=capacity, name=key)


def data_sheet(name: str) -> Hardware:
    """A real device before calibration, with assumed values for its constants."""
    return Hardware(name=name, **in_cycles(_DEVICES[name], DIMENSIONS))


def _with_fitted_constants(device: Hardware) -> Hardware:
    if (fitted := _FITTED.get(device.name)) is None:
        return device
    is_own = fitted["fit"]["device"] == device.name
    assumed = tuple(each for each in device.assumed if not (is_own and each in fitted))
    return replace(device, **fitted, assumed=assumed)
