"""How a hardware figure is declared. Its check, its key in a file and its place in the form follow."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from math import isfinite
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from fusionviz.ir.errors import HardwareError, located
from fusionviz.ir.quantities import Quantity

ABOVE_ZERO, _LARGEST = 1e-18, 1e18
"""Outside this range a price could overflow a float."""


class Figure(NamedTuple):
    """Annotates a field that holds a number, or a table or a pair of numbers."""

    label: str
    quantity: Quantity | None = None
    least: float = ABOVE_ZERO
    most: float = _LARGEST
    is_of_gpu: bool = False
    """Whether it applies only under `gpu_rules`."""

    def check(self, name: str, value: float) -> None:
        if value > self.most:
            most = "1e18" if self.most == _LARGEST else f"{self.most}, not {value}"
            raise HardwareError(f"{name} must be at most {most}")
        if not isfinite(value) or value < self.least:
            wanted = "above zero" if self.least == ABOVE_ZERO else f"at least {self.least}"
            raise HardwareError(f"{name} must be {wanted}, not {value}")


@cache
def figures_of(record: type) -> dict[str, Figure]:
    """The figures among a dataclass's fields, in their order."""
    return {
        each.name: get_args(each.type)[1] for each in fields(record) if get_origin(each.type) is Annotated
    }


@cache
def field_types(record: type) -> dict[str, Any]:
    """The type of each of a dataclass's fields, without its `Figure`."""
    figures = figures_of(record)
    return {
        each.name: get_args(each.type)[0] if each.name in figures else each.type for each in fields(record)
    }


def check_figures(record: object) -> None:
    kind: type = type(record)
    for name, figure in figures_of(kind).items():
        value = getattr(record, name)
        if type(value) in (int, float):
            figure.check(name, value)
        elif isinstance(value, Mapping):
            with located(name):
                for key, each in value.items():
                    figure.check(key, each)
        elif value is not None:
            for each in value if isinstance(value, tuple) else (value,):
                figure.check(name, each)
