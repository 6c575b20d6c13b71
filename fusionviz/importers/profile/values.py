"""The contents of tensors: which call computed each, and which calls read it."""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from fusionviz.importers.profile.actions import Launch
from fusionviz.importers.profile.events import Module
from fusionviz.importers.profile.layouts import Layout, layouts_in
from fusionviz.importers.profile.plans import UNKNOWN_ELEMENTWISE, Plan, plan_of

_WEIGHT_POSITIONS = {"linear": 1, "conv": 1, "layer_norm": 1, "batch_norm": 1, "group_norm": 1, "rms_norm": 1}
"""By a part of the operator's name, the first of its tensors that is a parameter."""


@dataclass(eq=False)
class Value:
    """What a block of memory holds from one write to the next. It becomes a tensor of the graph."""

    layout: Layout
    """It is dense."""
    producer: "Node | None" = None
    is_weight: bool | None = None
    """Without a producer it is a weight or an input, which its first reader decides."""
    first_read: float = inf
    update: "tuple[Value, Read] | None" = None
    """After a write into a part of the memory, the value before and the part that was written."""


class Read(NamedTuple):
    value: Value
    layout: Layout
    """Its offset counts from the start of the value."""


@dataclass(eq=False)
class Node:
    """A launch with its edges."""

    launch: Launch
    plan: Plan | None
    """None if it is opaque."""
    reads: dict[int, Read] = field(default_factory=dict)
    """By position among the call's tensors."""
    results: list[Value] = field(default_factory=list)

    @classmethod
    def of(cls, launch: Launch) -> "Node":
        name, kernels = launch.call.operator, [each.name for each in launch.work]
        if not name or any("HtoD" in each or "DtoH" in each for each in kernels):
            return cls(launch, None)
        result = (launch.results[0].shape, launch.results[0].dtype) if launch.results else None
        plan = plan_of(name, launch.arguments, result)
        if plan is None and len(kernels) == 1 and "elementwise_kernel" in kernels[0] and "index" not in name:
            plan = plan_of(UNKNOWN_ELEMENTWISE, launch.arguments, result)
        return cls(launch, plan)

    @property
    def module(self) -> Module | None:
        return self.launch.call.module

    @property
    def name(self) -> str:
        """The operator without its namespace, and without the underscore of a form that works in place."""
        return self.launch.call.name.rpartition("::")[2].strip("_")

    @property
    def tensors(self) -> list[Layout]:
        return list(layouts_in(self.launch.arguments))

    @property
    def is_in_place(self) -> bool:
        name = self.launch.call.name
        return name.endswith("_") and (not name.endswith("__") or "::__i" in name)

    def is_parameter(self, position: int) -> bool:
        """Whether the operator takes a weight as its tensor at this position."""
        name = self.launch.call.operator
        if "backward" in name or "bilinear" in name:
            return False
        if name in ("embedding", "addmm"):
            return position == 0
        return any(word in name and position >= first for word, first in _WEIGHT_POSITIONS.items())

    def add_read(self, position: int, read: Read) -> None:
        self.reads[position] = read
        read.value.first_read = min(read.value.first_read, self.launch.call.start)

    def classify_sources(self) -> None:
        """An operand that no call computed is an input if the call reads nothing else but weights."""
        has_data = any(each.value.producer or each.value.is_weight is False for each in self.reads.values())
        for position, (value, layout) in sorted(self.reads.items(), key=lambda each: self._rank(*each)):
            if self.is_parameter(position):  # Under autocast, a weight arrives through a cast.
                for each in (
                    [read.value for read in value.producer.reads.values()] if value.producer else [value]
                ):
                    each.is_weight = True
            elif value.is_weight is None and not value.producer:
                value.is_weight = not layout.shape or (has_data and "float" in layout.dtype)
                has_data = has_data or not value.is_weight

    def _rank(self, position: int, read: Read) -> tuple[int, int]:
        return -len(read.layout.shape), position


def written(old: Value, part: Layout, node: Node) -> Value:
    """What memory holds after the node has written its next result into `part` of it."""
    node.results.append(new := Value(part.packed(), node))
    if part.is_dense and part.elements == old.layout.elements:
        return new
    return Value(old.layout, node, update=(old, Read(new, part)))
