"""All that fusers, edits and pages know of a cost model."""

from collections.abc import Collection
from typing import Protocol

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule


class CostModel(Protocol):
    """Prices schedules of one graph on one machine. Each method raises `ScheduleError` on what cannot run."""

    @property
    def graph(self) -> Graph: ...

    @property
    def hardware(self) -> Hardware: ...

    def dataflow(self, schedule: Schedule) -> Dataflow:
        """Follow the tensors between kernels, without pricing them."""

    def price(self, schedule: Schedule) -> ScheduleCost: ...

    def price_kernel(
        self, kernel: Kernel, resident: Collection[str] = (), stored: Collection[str] | None = None
    ) -> KernelCost:
        """Price a kernel on its own, with `resident` in fast memory.

        Unless told what is `stored`, it stores the graph's outputs and all that an op outside it reads.
        """
