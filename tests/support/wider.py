"""The wider set of measured GPU times, with each row as graphs and schedules whose prices add up to it.

A graph says only what was computed, as the set's README defines it. Nothing here looks at a measured time.
"""

import csv
import hashlib
import json
import pickle
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import fusionviz
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.registry import find_fuser
from fusionviz.ir.presets import PRESET_NAMES, preset
from tests.support import wider_kernels, wider_models, wider_steps
from tests.support.wider_graphs import FOLDER, Part

TABLES = ("kernels", "models", "pairs")
_LAUNCHES = {"graph": "graph", "events": "stream", "host": "eager"}
_WORKLOADS = wider_kernels.WORKLOADS | wider_models.WORKLOADS | wider_steps.WORKLOADS


@dataclass(frozen=True)
class Row:
    id: str
    table: str
    family: str
    gpu: str
    source: str
    timing: str
    seconds: float
    pair: str
    """Empty, or the name that the row shares with the other of its pair."""
    kernels: str
    workload: str
    params: dict
    dtype: str
    implementation: str

    @property
    def launch(self):
        """An inference engine is timed by the host's clock, but replays CUDA graphs or launches from C++."""
        return "graph" if self.kernels == "runtime" else _LAUNCHES[self.timing]

    @property
    def tf32(self):
        """Whether convolutions could use TF32, as they do by default in PyTorch. No matmul could."""
        return self.params.get("tf32", self.source == "kernelbench")

    @property
    def why_left_out(self):
        if self.gpu not in PRESET_NAMES:
            return f"{self.gpu} has no preset"
        return None if self.workload in _WORKLOADS else f"the workload {self.workload} cannot be expressed"

    @cached_property
    def parts(self):
        """Each part's `schedule` is a schedule, or the name of the fuser that makes it."""
        return _WORKLOADS[self.workload](self, **self.params)

    @cached_property
    def scheduled(self):
        """The parts with their fusers run. Schedules are kept on disk until the fusers or graphs change."""
        path = _cache_folder() / f"{self.id}.pickle"
        if path.exists():
            schedules = pickle.loads(path.read_bytes())
        else:
            schedules = [self._schedule(part) for part in self.parts]
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as stream:
                pickle.dump(schedules, stream)
            Path(stream.name).replace(path)
        return [Part(part.graph, own, part.count) for part, own in zip(self.parts, schedules, strict=True)]

    def kernel_costs(self, device=None):
        """Each kernel's cost, and how often it runs. The device is put in the row's modes."""
        device, found = device or preset(self.gpu), []
        for graph, schedule, count in self.scheduled:
            uses_tf32 = [
                self.tf32 and any(graph.op[name].kind == "conv2d" for name in kernel.ops)
                for kernel in schedule.kernels
            ]
            has_matmuls = any(op.kind == "matmul" for op in graph.ops)
            modes = [tf32 if has_matmuls else any(uses_tf32) for tf32 in uses_tf32]
            costs = {
                tf32: cost_model(graph, device.with_modes(self.launch, tf32)).price(schedule).kernels
                for tf32 in set(modes)
            }
            found += [(costs[tf32][at], count) for at, tf32 in enumerate(modes)]
        return found

    def price(self, device=None):
        """In seconds. It is 0, an error of 100%, if a kernel does not fit."""
        device = device or preset(self.gpu)
        costs = self.kernel_costs(device)
        cycles = sum(cost.latency * count for cost, count in costs)
        return device.seconds(cycles) if all(cost.fits for cost, _ in costs) else 0

    def _schedule(self, part):
        if not isinstance(part.schedule, str):
            return part.schedule
        device = preset(self.gpu).with_modes(self.launch, self.tf32)
        return find_fuser(part.schedule).run(cost_model(part.graph, device)).schedule


def all_rows():
    found = []
    for table in TABLES:
        with (FOLDER / f"{table}.csv").open(encoding="utf-8", newline="") as stream:
            for cells in csv.DictReader(stream):
                cells |= {"table": table, "seconds": float(cells["time_us"]) / 1e6}
                cells["params"] = json.loads(cells["params"])
                found.append(Row(**{name: cells[name] for name in Row.__dataclass_fields__}))
    return found


def rows():
    """The rows that can be priced."""
    return [row for row in all_rows() if not row.why_left_out]


def left_out():
    """The reason for each other row, by its id."""
    return {row.id: row.why_left_out for row in all_rows() if row.why_left_out}


@cache
def _cache_folder():
    package = Path(fusionviz.__file__).parent
    sources = [*Path(__file__).parent.glob("wider*.py")]
    sources += [
        path for name in ("fusers", "generate", "importers/aten") for path in (package / name).rglob("*.py")
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), "fusionviz-wider", digest)
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder
