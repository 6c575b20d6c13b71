"""The closed form against a count that visits every step."""

from math import prod

import pytest

from fusionviz.cost.body import Program, Roles, number_kernel
from fusionviz.cost.model import TileModel
from tests.support.random_graphs import random_graph, random_hardware, random_schedule
from tests.support.step_counter import StepCounter


def is_ragged(graph, ops):
    """Kernels in which the manual allows axes to be taken whole where a box would have done."""
    members = [graph.op[name] for name in ops]
    regroups = any(op.kind == "reshape" or op.attrs.get("group", 1) > 1 for op in members)
    if regroups and any(op.kind in ("slice", "concat", "pad") for op in members):
        return True
    for op in members:
        if op.kind == "reshape":
            shapes = op.result.shape, graph.tensor[op.inputs[0]].shape
            rows = [prod(shape[axis:]) for shape in shapes for axis in range(len(shape))]
            if any(max(a, b) % min(a, b) for a in rows for b in rows):
                return True
    return False


def sinks_of(graph, kernel, stored, resident):
    names, body = number_kernel(graph, kernel.ops, list(kernel.tensors)[len(kernel.ops) :])
    roles = Roles(frozenset(map(names.index, stored)), frozenset(map(names.index, resident)), frozenset())
    return [names[index] for sinks in Program(body, roles).tile_loops.values() for index in sinks]


@pytest.mark.parametrize("batch", range(10))
def test_loads_buffers_and_work_equal_those_counted_step_by_step(batch):
    compared = 0
    for seed in range(120 * batch, 120 * (batch + 1)):
        graph, hardware = random_graph(seed), random_hardware(seed)
        for kernel in TileModel(graph, hardware).price(random_schedule(graph, hardware, seed)).kernels:
            if kernel.is_free or graph.op[kernel.ops[0]].kind == "opaque" or is_ragged(graph, kernel.ops):
                continue
            uses = kernel.tensors
            stored = [name for name, use in uses.items() if use.stored]
            resident = [name for name, use in uses.items() if use.resident]
            sinks = sinks_of(graph, kernel, stored, resident)
            count = StepCounter(
                graph, hardware, kernel.ops, kernel.tile, kernel.depth, stored, resident, sinks
            )
            loaded = {
                name: use.loaded_bytes for name, use in uses.items() if use.loaded_bytes and not use.resident
            }
            assert loaded == count.loaded, seed
            assert {
                name: use.buffer_bytes for name, use in uses.items() if use.buffer_bytes
            } == count.buffers, seed
            assert kernel.compute_time == pytest.approx(count.compute_time), seed
            compared += 1
    assert compared > 150
