"""The dispatch stack, which splits the time of one inference into parts that add up."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import ceil
from statistics import fmean

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.serving import kept_on_device
from fusionviz.cost.results import KernelCost
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.quantities import NANOSECOND_CLOCK
from fusionviz.project.deployment import Profile, Runtime


@dataclass(frozen=True)
class Stack:
    """The parts of one inference's time, in milliseconds."""

    compute: float
    runtime_dispatch: float
    hardware_dispatch: float
    transfer: float
    synchronisation: float
    memory_traffic: float
    """The memory time that compute does not hide."""

    @property
    def parts(self) -> dict[str, float]:
        return asdict(self)

    @property
    def total(self) -> float:
        return sum(self.parts.values())

    @property
    def overheads(self) -> dict[str, float]:
        return {name: time for name, time in self.parts.items() if name != "compute"}

    @property
    def overhead_share(self) -> float:
        return sum(self.overheads.values()) / self.total if self.total else 0.0

    @property
    def dominant_overhead(self) -> str | None:
        name, time = max(self.overheads.items(), key=lambda part: part[1])
        return name if time else None


def count_launches(entry: Entry, runtime: Runtime) -> int:
    launches = sum(not kernel.is_free for kernel in entry.cost.kernels)
    factor = runtime.fusion_factor if runtime.schedule is None else None
    return launches if factor is None else ceil(round(launches / factor, 9))


def dispatch_stack(entry: Entry, runtime: Runtime, profile: Profile) -> Stack:
    """Split one inference's time.

    A fusion factor reduces only the launches, since its effect on traffic is unknown.
    """
    graph, kernels = entry.flow.graph, [kernel for kernel in entry.cost.kernels if not kernel.is_free]
    ms_a_cycle = 1000 / (entry.cost.hardware.clock_hz or NANOSECOND_CLOCK)
    launches, slowdown = count_launches(entry, runtime), runtime.latency_multiplier
    waiting = sum(max(kernel.latency - kernel.launch_time - kernel.compute_time, 0) for kernel in kernels)
    mean_launch = sum(kernel.launch_time for kernel in kernels) / (len(kernels) or 1)
    crossing = {*(tensor.name for tensor in graph.inputs), *graph.outputs} - kept_on_device(graph)
    host_bytes = sum(graph.tensor[name].nbytes for name in crossing)
    return Stack(
        compute=slowdown * sum(kernel.compute_time for kernel in kernels) * ms_a_cycle,
        runtime_dispatch=launches * _dispatch_ms(runtime, kernels, entry.cost.hardware, ms_a_cycle),
        hardware_dispatch=launches * mean_launch * ms_a_cycle,
        transfer=profile.transfer_us / 1000
        + (host_bytes / profile.transfer_gb_s / 1e6 if profile.transfer_gb_s else 0),
        synchronisation=profile.sync_us * (1 + profile.dynamic_share) / 1000,
        memory_traffic=slowdown * waiting * ms_a_cycle,
    )


def _dispatch_ms(
    runtime: Runtime, kernels: Sequence[KernelCost], hardware: Hardware, ms_a_cycle: float
) -> float:
    """What the runtime adds to the mean launch, beyond the launch in a graph that `kernels` include."""
    if not (runtime.launches_as(hardware) and kernels):
        return runtime.dispatch_us / 1000
    used = hardware.with_modes(runtime.launch)
    later = used.launch_time - hardware.launch_time
    return fmean([max(later, used.host_time - kernel.latency) for kernel in kernels]) * ms_a_cycle
