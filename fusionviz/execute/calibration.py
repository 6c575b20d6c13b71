"""Measures this machine, as one back end uses it on one thread, and describes it as hardware."""

import platform
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from fusionviz.execute.backends import Backend, chosen_backend
from fusionviz.execute.c_fit import fit_to_c
from fusionviz.execute.numpy_fit import fit_to_numpy
from fusionviz.execute.probes import copy_speeds
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.progress import Progress

CALIBRATED = "Measured by `fusionviz calibrate`"
MEASURED = (
    "fast_mem_capacity",
    "slow_mem_bandwidth",
    "kernel_launch_cost",
    "matrix_rate",
    "vector_rate",
    "cache_capacity",
    "cache_bandwidth",
    "step_cost",
    "half_rate_run",
)


def device_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(errors="replace")):
            return found[1].strip()
    return platform.processor() or platform.machine() or "this machine"


def calibrated_with(hardware: Hardware) -> Backend | None:
    """None for hardware that `calibrate` did not measure."""
    return next((each for each in Backend if f"{CALIBRATED}: {each.label}" in hardware.source), None)


def calibrate(progress: Progress = lambda share: None, backend: Backend | None = None) -> Hardware:
    backend = chosen_backend(backend)
    source = f"{CALIBRATED}: {backend.description()} on one thread, in float32."
    with threadpool_limits(1):
        speeds = copy_speeds(lambda share: progress(share * 0.2))
        fit = fit_to_c if backend is Backend.C else fit_to_numpy
        hardware = fit(speeds, lambda share: progress(0.2 + share * 0.8))
    return replace(hardware, name=device_name(), source=source, assumed=("max_fusion_depth",))
