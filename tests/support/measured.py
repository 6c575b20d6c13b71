"""All the public timings of GPUs, as rows that a device can be fitted to: both tables, and the profiles."""

import csv
import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from fusionviz.cost.results import ScheduleCost
from fusionviz.fitting.profiled_kernels import profiled_kernels
from fusionviz.fitting.timings import MeasuredTime, read_timings
from fusionviz.importers.document import Document
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support import wider
from tests.support.graphs import ROOT, graph_of

MEASUREMENTS = ROOT.parent / "shared" / "measurements"
FIRST_SET = MEASUREMENTS / "measurements.csv"
TRACES = ROOT.parent / "shared" / "traces"
PROFILES = ("h100-vit", "h100-qwen", "h100-owlv2", "mi300x-vit", "mi300x-qwen")
"""The traces of eager inference on one GPU."""


@dataclass(frozen=True)
class PublicTime(MeasuredTime):
    table: str = ""
    """"first", "kernels", "models", "pairs", or the name of a profile."""
    gpu: str = ""
    family: str = ""
    pair: str = ""
    is_unfused: bool = False
    count: int = 1
    """How often a profile has this kernel."""
    can_be_fitted: bool = True
    repeats: tuple = ()
    """How often each of its kernels runs, if not once."""
    pricer: object = field(default=None, repr=False)

    def price(self, hardware):
        return self.pricer(hardware) if self.pricer else super().price(hardware)

    def predicted_seconds(self, cost):
        """It is 0, an error of 100%, if a kernel does not fit."""
        repeats = self.repeats or [1] * len(cost.kernels)
        cycles = sum(kernel.latency * count for kernel, count in zip(cost.kernels, repeats, strict=True))
        return cost.hardware.seconds(cycles) * cost.feasible


def _is_slow_kernel(cells):
    """The kernels that the table's notes call much slower than others for the same work."""
    is_sarathis = cells["source"] == "vidur" and cells["workload"] in ("rms_norm", "silu_mul")
    return is_sarathis or (cells["gpu"], cells["family"]) == ("a100", "attention_decode")


@cache
def first_set():
    with FIRST_SET.open(encoding="utf-8", newline="") as stream:
        by_gpu = defaultdict(list)
        for cells in csv.DictReader(stream):
            by_gpu[cells["gpu"]].append(cells)
    return [
        PublicTime(
            **vars(row) | {"place": cells["id"], "weight": not _is_slow_kernel(cells)},
            table="first",
            gpu=gpu,
            family=cells["family"],
            pair=cells["pair"],
            is_unfused=cells["kernels"] == "unfused",
        )
        for gpu, own in by_gpu.items()
        for cells, row in zip(own, read_timings(FIRST_SET, gpu), strict=True)
    ]


def wider_row(row):
    """An engine's time includes its host's work, so it is only compared, and not fitted."""

    def price(hardware):
        return ScheduleCost(
            tuple(cost for cost, _ in row.kernel_costs(hardware)), hardware.with_modes(row.launch, row.tf32)
        )

    part = row.scheduled[0]
    return PublicTime(
        *(row.id, part.graph, part.schedule, row.seconds, row.launch, row.tf32, row.source),
        is_exact=True,
        table="several GPUs" if row.params.get("tensor_parallel", 1) > 1 else row.table,
        gpu=row.gpu,
        family=row.family,
        pair=row.pair,
        is_unfused=row.kernels == "unfused",
        can_be_fitted=row.kernels != "runtime" and [each.count for each in row.scheduled] == [1],
        repeats=tuple(each.count for each in row.scheduled for _ in each.schedule.kernels),
        pricer=price,
    )


@cache
def wider_set():
    return list(map(wider_row, wider.rows()))


@cache
def profile_rows(name):
    """A row for each distinct kernel of a profile, with its median time. Custom ops are left out."""
    project = Document(TRACES / f"{name}.json.gz").project()
    return [
        PublicTime(
            *(f"{name}: {row.call} {row.index}", row.graph, row.schedule, row.seconds),
            source=name.partition("-")[2],
            is_exact=True,
            table=name,
            gpu=project.hardware.name,
            family=row.call,
            count=row.count,
            weight=row.weight,
            pricer=row.price,
        )
        for row in profiled_kernels(project.graph, project.hardware)
    ]


@cache
def collectives():
    """An all-gather stands for the two other collectives that send as many bytes."""
    with (wider.FOLDER / "collectives.csv").open(encoding="utf-8", newline="") as stream:
        return list(map(_collective, csv.DictReader(stream)))


def _collective(cells):
    sizes, reduces = json.loads(cells["params"]), cells["workload"] == "all_reduce"
    op = f"y {'allreduce' if reduces else 'allgather'} x", {"gpus": sizes["gpus"]}
    graph = graph_of({"x": (sizes["bytes"] // 2 // (1 if reduces else sizes["gpus"]),)}, op, dtype="float16")
    return PublicTime(
        *(cells["id"], graph, one_op_per_kernel(graph), float(cells["time_us"]) / 1e6),
        source=cells["implementation"].split()[0],
        is_exact=True,
        table="collectives",
        gpu=cells["gpu"],
        family=cells["workload"],
    )


def all_timings():
    return [
        *first_set(),
        *wider_set(),
        *collectives(),
        *(row for name in PROFILES for row in profile_rows(name)),
    ]
