"""The times that an exported Triton file measured on a GPU."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule


class KernelTime(NamedTuple):
    seconds: float
    runs_in: str
    """It is "triton", "pytorch", or "nothing" for a kernel that only reshapes."""


class GpuTimings(NamedTuple):
    schedule: Schedule
    """The schedule that ran, with its tiles written out."""
    sizes: str
    """The `sizes_digest` of the graph that ran."""
    tf32: bool
    device: str = ""
    software: str = ""
    kernels: tuple[KernelTime, ...] = ()
    whole: Mapping[str, float] = {}
    """Seconds for the whole graph, as the `schedule`, in `eager` PyTorch, and `compiled` by torch.compile."""

    def are_for(self, graph: Graph) -> bool:
        return self.sizes == sizes_digest(graph)


def sizes_digest(graph: Graph) -> str:
    """It changes with any tensor's shape or type."""
    sizes = sorted((each.name, each.shape, each.dtype) for each in graph.tensor.values())
    return f"{zlib.crc32(ascii(sizes).encode()):08x}"
