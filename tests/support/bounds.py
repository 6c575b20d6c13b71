"""Random cases for the search's lower bound on a GPU, and the check that no schedule beats it."""

import random
from contextlib import suppress
from dataclasses import replace

from fusionviz import Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.ir.errors import ScheduleError
from fusionviz.search.bound import lower_bound
from tests.support.graphs import graph_of
from tests.support.random_attention import random_attention
from tests.support.random_graphs import random_gpu, random_graph, random_schedule, with_random_splits


def random_decode(seed):
    """A cache that a concat or a scatter updates, and sometimes attention over it."""
    rng = random.Random(seed)
    cached, new, size = rng.choice([3, 8, 40]), rng.choice([1, 2]), rng.choice([2, 8])
    tensors, ops = {"cache": (cached, size), "x": (new, size)}, ["k matmul x w"]
    if rng.random() < 0.5:
        ops.append(("keys concat cache k", {"axis": 0}))
    else:
        tensors["at"] = (new, size)
        ops.append(("keys scatter cache k at", {"axis": 0}))
    outputs = ["keys"]
    if rng.random() < 0.8:
        ops += [("s matmul x keys", {"transpose_b": True}), "p softmax s", "y matmul p keys"]
        outputs = rng.choice([["y"], ["y", "keys"]])
    return graph_of(tensors, *ops, weights={"w": (size, size)}, outputs=outputs, dtype="int32")


def _attention(seed):
    return random_attention(seed)[0]


GRAPHS = {"mixed": lambda seed: random_graph(seed, 12), "attention": _attention, "decode": random_decode}


def floors_and_prices(graph, seed):
    """For random schedules of the graph on a random GPU: the bound, or a kernel's floor, with its price."""
    hardware, schedules = random_gpu(seed), [Schedule([Kernel(tuple(graph.op), 4)])]
    model = cost_model(graph, hardware)
    bound = lower_bound(model)
    with suppress(ScheduleError):
        drawn = random_schedule(graph, hardware, seed)
        whole = Schedule(
            replace(kernel, tile=(4096,) * len(kernel.tile), depth=None) for kernel in drawn.kernels
        )
        schedules += [drawn, with_random_splits(drawn, seed), whole]
    for schedule in schedules:
        with suppress(ScheduleError):
            yield bound, model.price(schedule).latency
            for kernel in schedule.kernels:
                yield model.least_latency(kernel.ops), model.price_kernel(kernel).latency
