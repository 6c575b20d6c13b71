"""The kernels of a profile as rows that a device can be fitted to."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model
from fusionviz.fitting.timings import MeasuredTime
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import as_run, kernel_label

_REPEATS_FOR_A_ROW, _MOST_WEIGHT = 8, 4


@dataclass(frozen=True, kw_only=True)
class ProfiledKernel(MeasuredTime):
    """It is priced in its place in the step, where it may find its operands in the cache."""

    call: str
    count: int
    index: int
    step_price: Callable[[Hardware], ScheduleCost]

    def price(self, hardware: Hardware) -> ScheduleCost:
        cost = self.step_price(hardware)
        return ScheduleCost((cost.kernels[self.index],), cost.hardware)


def profiled_kernels(graph: Graph, hardware: Hardware) -> list[ProfiledKernel]:
    """A row for each distinct kernel, with its median time. Custom ops are left out."""
    assert graph.profile is not None
    measured, schedule, last = graph.profile.kernels, as_run(graph.profile), list[ScheduleCost]()

    def step_price(device: Hardware) -> ScheduleCost:
        device = device.with_modes("graph")
        if not last or last[0].hardware != device:
            last[:] = [cost_model(graph, device).price(schedule)]
        return last[0]

    alike: dict[object, list[int]] = defaultdict(list)
    for index, kernel in enumerate(step_price(hardware).kernels):
        if kernel.demands and measured[index].seconds:
            alike[measured[index].call, id(kernel.time)].append(index)  # Equal kernels share an account.
    return [
        ProfiledKernel(
            f"{kernel_label(first)} ({measured[first].call})",
            graph,
            schedule,
            median(measured[index].seconds for index in (first, *others)),
            tf32=hardware.tf32,
            is_exact=True,
            weight=min((1 + len(others)) / _REPEATS_FOR_A_ROW, _MOST_WEIGHT),
            call=measured[first].call,
            count=1 + len(others),
            index=first,
            step_price=step_price,
        )
        for first, *others in alike.values()
    ]
