"""The `profile` of a graph file: the kernels that a profiler's trace recorded, with their times."""

from typing import Annotated, Any

from pydantic import Field

from fusionviz.formats.schema import Name, Number, Record
from fusionviz.ir.profile import MeasuredKernel, ProfiledStep

_Seconds = Annotated[Number, Field(ge=0, le=1e9)]


class MeasuredKernelEntry(Record):
    ops: tuple[Name, ...]
    call: str
    seconds: _Seconds
    idle_seconds: _Seconds = 0
    launched: tuple[tuple[str, _Seconds], ...] = ()


class ProfiledStepEntry(Record):
    device: str
    hardware: Name
    kernels: list[MeasuredKernelEntry]
    span_seconds: _Seconds
    exact_edges: bool = False
    step: str = ""

    def profile(self) -> ProfiledStep:
        kernels = tuple(MeasuredKernel(**dict(each)) for each in self.kernels)
        return ProfiledStep(
            self.device, self.hardware, kernels, self.span_seconds, self.exact_edges, self.step
        )


def profile_data(profile: ProfiledStep) -> dict[str, Any]:
    data = {name: getattr(profile, name) for name in ProfiledStepEntry.model_fields}
    return data | {"kernels": [each._asdict() for each in profile.kernels]}
