"""The closed form against a count that visits every step. No kernel is left out."""

from collections import Counter

import pytest

from fusionviz.cost.model import TileModel
from tests.support.placements import placements
from tests.support.random_graphs import random_device, random_graph, random_hardware, random_schedule
from tests.support.step_counter import StepCounter


def assert_counted(seed, machine):
    graph, hardware = random_graph(seed), machine(seed)
    schedule = random_schedule(graph, hardware, seed)
    priced = TileModel(graph, hardware).price(schedule).kernels
    for kernel, placed in zip(priced, placements(graph, schedule), strict=True):
        count, uses = StepCounter(graph, hardware, placed, kernel.tile, kernel.depth), kernel.tensors
        # The share of the reads that a cache serves is an estimate, but their sum is exact.
        inputs = [name for name in uses if name not in kernel.ops]
        read = Counter({name: uses[name].loaded_bytes + uses[name].cached_bytes for name in inputs})
        for storage in placed.fetched:
            read[next(name for name in inputs if placed.storage(name) == storage)] -= graph.tensor[
                storage
            ].nbytes
        assert read == count.read, seed
        assert Counter({name: use.buffer_bytes for name, use in uses.items()}) == count.buffers, seed
        assert {name for name, use in uses.items() if use.stored} == placed.stored, seed
        assert set(kernel.resident) == placed.resident, seed
        if hardware.cores == 1:
            assert kernel.compute_time == pytest.approx(count.compute_time), seed


@pytest.mark.parametrize("batch", range(10))
def test_loads_buffers_and_work_equal_those_counted_step_by_step(batch):
    for seed in range(120 * batch, 120 * (batch + 1)):
        assert_counted(seed, random_hardware)


@pytest.mark.parametrize("batch", range(3))
def test_loads_and_buffers_on_several_cores_equal_those_counted_step_by_step(batch):
    for seed in range(120 * batch, 120 * (batch + 1)):
        assert_counted(seed, random_device)
