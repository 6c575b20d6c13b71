"""Measures this machine, as the generated C uses it on one thread, and describes it as hardware."""

import platform
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from fusionviz.execute.c_fit import fit_to_c
from fusionviz.execute.compiler import find_compiler
from fusionviz.execute.probes import copy_speeds
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.progress import Progress

CALIBRATED = "Measured by `fusionviz calibrate`: C"
"""How the `source` of a device starts, if it was measured with the code that `measure` times."""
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


def calibrate(progress: Progress = lambda share: None) -> Hardware:
    """Raises `RunError` if there is no C compiler."""
    source = f"{CALIBRATED} compiled by {find_compiler().title} on one thread, in float32."
    with threadpool_limits(1):
        speeds = copy_speeds(lambda share: progress(share * 0.2))
        hardware = fit_to_c(speeds, lambda share: progress(0.2 + share * 0.8))
    return replace(hardware, name=device_name(), source=source, assumed=("max_fusion_depth",))
