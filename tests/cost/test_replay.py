"""Schedules that the first release priced keep their prices, and no automatic tile has become slower.

Each line of recorded.jsonl has a project, and for each of its schedules a row for each kernel: the tile, the
depth, the bytes loaded, the bytes stored, the peak and the latency.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import fusionviz
from fusionviz import Schedule

RECORDED = Path(__file__).with_name("recorded.jsonl").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("line", range(len(RECORDED)))
def test_a_recorded_schedule_keeps_its_price(tmp_path, line):
    record = json.loads(RECORDED[line])
    (tmp_path / "project").write_text(json.dumps({"format": "fusionviz.project"} | record["project"]))
    project = fusionviz.load_project(tmp_path / "project")
    for name, rows in record["prices"].items():
        schedule = project.schedules[name]
        recorded = Schedule(
            [
                replace(kernel, tile=tuple(tile), depth=depth) if kernel.tile is None else kernel
                for kernel, (tile, depth, *_) in zip(schedule.kernels, rows, strict=True)
            ]
        )
        kernels = fusionviz.evaluate(project.graph, recorded, hardware=project.hardware).kernels
        found = [[list(k.tile), k.depth, k.bytes_loaded, k.bytes_stored, k.peak_fast_bytes] for k in kernels]
        assert found == [row[:-1] for row in rows], name
        assert [kernel.latency for kernel in kernels] == pytest.approx([row[-1] for row in rows], rel=1e-11)
        chosen = fusionviz.evaluate(project.graph, schedule, hardware=project.hardware).kernels
        for now, then in zip(chosen, kernels, strict=True):
            assert (now.excess_bytes, now.latency) <= (then.excess_bytes, then.latency * (1 + 1e-11)), name
