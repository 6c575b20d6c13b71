"""The contents of tensors: which call computed each, and which calls read it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

from fusionviz.importers.profile.actions import Launch
from fusionviz.importers.profile.events import ModuleCall
from fusionviz.importers.profile.layouts import Strided, layouts_in
from fusionviz.importers.profile.plans import UNKNOWN_ELEMENTWISE, CallPlan, plan_of

_TAKES_WEIGHTS = re.compile("^linear|conv|(layer|batch|group|rms)_norm")
"""The operators of which every tensor but the first is a weight."""
_NEED_NO_VALUES = ("linear", "matmul", "mm", "addmm", "bmm", "baddbmm", "embedding", "layer_norm")
"""Their shapes say all that their price depends on."""


@dataclass(eq=False)
class Contents:
    """What a block of memory holds from one write to the next. It becomes a tensor of the graph."""

    layout: Strided
    """It is dense."""
    producer: "LinkedCall | None" = None
    is_weight: bool | None = None
    """Without a producer it is a weight or an input, which its first reader decides."""
    first_read: float = inf
    update: "tuple[Contents, Reading] | None" = None
    """After a write into a part of the memory, the value before and the part that was written."""


class Reading(NamedTuple):
    value: Contents
    layout: Strided
    """Its offset counts from the start of the value."""

    def narrowed(self) -> "Reading":
        """A read inside the part that was last written does not depend on the rest of the memory."""
        if self.value.update is None:
            return self
        part, place = self.value.update[1]
        offset = self.layout.offset - place.offset
        if place.is_dense and 0 <= offset <= place.span - self.layout.span:
            return Reading(part, self.layout._replace(offset=offset))
        return Reading(part, part.layout) if place[:4] == self.layout[:4] else self


@dataclass(eq=False)
class LinkedCall:
    """A launch with its edges."""

    launch: Launch
    plan: CallPlan | None
    """None if it is opaque."""
    reads: dict[int, Reading] = field(default_factory=dict)
    """By position among the call's tensors."""
    results: list[Contents] = field(default_factory=list)

    @classmethod
    def of(cls, launch: Launch) -> "LinkedCall":
        name, kernels = launch.call.operator, [each.name for each in launch.work]
        if not name or _transfer(launch):
            return cls(launch, None)
        results = launch.call.record.results if launch.call.record else ()
        result = next(((each.shape, each.dtype) for each in results if each.elements), None)
        arguments = launch.arguments
        if "layer_norm" in name and not launch.call.has_values and isinstance(arguments[2], Strided):
            launch.arguments = arguments = (arguments[0], arguments[2].shape, *arguments[2:])
        plan = plan_of(name, arguments, result)
        if plan and not (launch.call.has_values or plan.is_elementwise or name in _NEED_NO_VALUES):
            plan = None
        if plan is None and len(kernels) == 1 and "elementwise_kernel" in kernels[0] and "index" not in name:
            plan = plan_of(UNKNOWN_ELEMENTWISE, launch.arguments, result)
        return cls(launch, plan)

    @property
    def module(self) -> ModuleCall | None:
        return self.launch.call.module

    @cached_property
    def name(self) -> str:
        """The operator without its namespace, and without the underscore of a form that works in place."""
        call = self.launch.call
        name = str(call.details.get("Collective name", call.name)).partition("<")[0]
        return name.rpartition("::")[2].strip("_")

    @cached_property
    def transfer(self) -> str | None:
        return _transfer(self.launch)

    @cached_property
    def tensors(self) -> list[Strided]:
        return list(layouts_in(self.launch.arguments))

    @property
    def is_in_place(self) -> bool:
        name = self.launch.call.name
        return name.endswith("_") and (not name.endswith("__") or "::__i" in name)

    @property
    def read_positions(self) -> list[int]:
        return [
            at
            for at, each in enumerate(self.tensors)
            if each.elements and (not self.plan or at in self.plan.reads)
        ]

    @property
    def may_return_more(self) -> bool:
        """Whether it is opaque, and nothing has read a result of it. A copy has no result but its target."""
        is_unread = all(each.first_read == inf for each in self.results)
        return self.plan is None and is_unread and self.name != "copy" and not self.transfer

    def is_parameter(self, position: int) -> bool:
        """Whether the operator takes a weight as its tensor at this position."""
        name = self.launch.call.operator
        if name in ("embedding", "addmm"):
            return position == 0
        return position > 0 and _TAKES_WEIGHTS.search(name) is not None and "backward" not in name

    def add_read(self, position: int, read: Reading) -> None:
        self.reads[position] = read = read.narrowed()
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

    def _rank(self, position: int, read: Reading) -> tuple[int, int]:
        return -len(read.layout.shape), position


def _transfer(launch: Launch) -> str | None:
    """A name for a call whose time goes to the link between host and device, which is not modelled."""
    longest = max(launch.work, key=lambda each: each.duration).name
    return "copy_to_device" if "HtoD" in longest else "copy_to_host" if "DtoH" in longest else None


def written(old: Contents, part: Strided, node: LinkedCall) -> Contents:
    """What memory holds after the node has written its next result into `part` of it."""
    if node.plan is None and not part.is_dense:
        part = old.layout  # Nothing is known of an opaque call's work, so it may as well write the whole.
    node.results.append(new := Contents(part.packed(), node))
    if part.is_dense and part.elements == old.layout.elements:
        return new
    return Contents(old.layout, node, update=(old, Reading(new, part)))
