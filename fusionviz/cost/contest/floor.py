"""Lower bounds on a kernel's cost: no tile exceeds native, and a sliced sum reuses no slice."""

from collections import Counter

from fusionviz.cost.contest.slices import Along, Demand, Slices
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import ceil_div


def least_compute(slices: Slices, hardware: Hardware) -> float:
    total = 0.0
    for each, demands in slices.computed.items():
        node, costs = slices.nodes[each.tensor], []
        for demand in demands:
            share: float = 1
            if each.feeds_tail:
                share = demand.terms / hardware.native_depth
            elif not each.is_tile:
                pieces = each.across(Along.WHOLE, *map(ceil_div, node[:2], hardware.native_tile))
                share = _least_steps(slices, demand, hardware) * pieces
            rows, columns = _least_grid(demand, hardware)
            costs.append(node.base_cost * share * rows * columns)
        total += max(costs)
    return total


def least_loads(slices: Slices, hardware: Hardware) -> dict[int, int]:
    ways = Counter(each.tensor for each in slices.loaded)
    loads = {}
    for each, demands in slices.loaded.items():
        node, times = slices.nodes[each.tensor], 1
        # Slices of a tensor that is read in several ways can serve one another.
        for demand in demands if Along.STEP in each[1:3] and ways[each.tensor] == 1 else ():
            if _least_steps(slices, demand, hardware) > 1:
                rows, columns = _least_grid(demand, hardware)
                times = max(times, rows * columns // each.across(Along.TILE, rows, columns))
        loads[each.tensor] = node.height * node.width * times
    return loads


def least_buffers(slices: Slices) -> dict[int, int]:
    """Counts only the slices of the first step, since only those are sure to be held together."""
    buffers: dict[int, int] = {}
    for each, demands in slices.loaded.items():
        if any(demand.terms for demand in demands):
            node = slices.nodes[each.tensor]
            size = each.across(Along.WHOLE, node.height, node.width)
            buffers[each.tensor] = max(size, buffers.get(each.tensor, 0))
    return buffers


def _least_grid(demand: Demand, hardware: Hardware) -> tuple[int, int]:
    rows, columns = map(ceil_div, demand[:2], hardware.native_tile)
    return rows, columns


def _least_steps(slices: Slices, demand: Demand, hardware: Hardware) -> int:
    return int(ceil_div(demand.terms, min(slices.least_terms, hardware.native_depth)))
