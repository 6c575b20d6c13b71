"""A device's figures as a form shows them: in a data sheet's units if it has a clock, and else in cycles."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from types import NoneType
from typing import Any, NamedTuple, get_args

from fusionviz.cost.dtypes import WHAT_IF_DTYPES
from fusionviz.formats.hardware_file import FigurePath, changed
from fusionviz.ir.errors import HardwareError
from fusionviz.ir.figures import field_types, figures_of
from fusionviz.ir.hardware import DIMENSIONS, FIGURES, HALF_RATE_SIZES, IDEAL_COST, Hardware, OpCost
from fusionviz.ir.quantities import BANDWIDTH, FREQUENCY, RATE, SIZE, TIME
from fusionviz.ops import OPS

_EDITED = " (edited)"
_IN_CYCLES = [(SIZE, "bytes"), (BANDWIDTH, "bytes a cycle"), (RATE, "flops a cycle"), (TIME, "cycles")]
FIGURE_LABELS = {name: figure.label for name, figure in FIGURES.items()}


class DeviceFigure(NamedTuple):
    path: FigurePath
    title: str
    value: int | float
    """In `unit`. Zero for an optional figure that the device does not have."""
    unit: str
    is_optional: bool = False
    is_assumed: bool = False

    @property
    def label(self) -> str:
        """The title with its unit and remarks, for a table."""
        notes = [self.unit, "0: none" if self.is_optional else "", "assumed" if self.is_assumed else ""]
        return f"{self.title} ({'; '.join(filter(None, notes))})" if any(notes) else self.title


def device_figures(hardware: Hardware, names: Collection[str] | None = None) -> list[DeviceFigure]:
    """`names` are the fields of `Hardware` that the cost model uses; None for all."""
    return [
        _figure(hardware, path, name, title, value)._replace(
            is_assumed=name in hardware.assumed or ".".join(map(str, path)) in hardware.assumed
        )
        for name, figure in figures_of(Hardware).items()
        if (names is None or name in names) and (hardware.gpu_rules or not figure.is_of_gpu)
        for path, title, value in _numbers(hardware, name, figure.label)
    ]


def _numbers(hardware: Hardware, name: str, label: str) -> list[tuple[FigurePath, str, Any]]:
    """The path, title and value of each number in a figure."""
    value = getattr(hardware, name)
    if isinstance(value, tuple):
        return [((name, at), f"{label} {side}", value[at]) for at, side in enumerate(("rows", "columns"))]
    if isinstance(value, Mapping):
        usual = getattr(hardware, name.removesuffix("s"))
        return [((name, each), f"{label} in {each}", value.get(each, usual)) for each in WHAT_IF_DTYPES[1:]]
    return [((name,), label, value)]


def op_figures(hardware: Hardware, kind: str) -> list[DeviceFigure]:
    values = asdict(hardware.op_costs.get(kind, IDEAL_COST))
    if values["flops"] is None:
        values["flops"] = OPS[kind].flops
    return [
        _figure(hardware, ("op_costs", kind, name), name, figure.label, values[name])
        for name, figure in figures_of(OpCost).items()
        if name not in HALF_RATE_SIZES or OPS[kind].access.contracts
    ]


def edited_name(hardware: Hardware) -> str:
    return hardware.name if _EDITED in hardware.name or hardware.name == "custom" else hardware.name + _EDITED


def with_typed_figure(hardware: Hardware, path: FigurePath, text: str) -> Hardware:
    """The device with one figure changed. A number without a unit is in the unit that the form shows."""
    figures = op_figures(hardware, str(path[1])) if path[0] == "op_costs" else device_figures(hardware)
    if (figure := next((each for each in figures if each.path == path), None)) is None:
        raise HardwareError(f"{hardware.name} has no such figure")
    try:
        edited = changed(hardware, path, _stored(figure, text.strip().replace("−", "-")))
        if path == ("clock_hz",) and hardware.clock_hz and edited.clock_hz:
            edited = _with_same_speeds(hardware, edited.clock_hz)
    except HardwareError as error:
        raise HardwareError(_in_the_forms_words(str(error))) from None
    source = edited.source if edited_name(hardware) != hardware.name else hardware.source
    return replace(edited, name=edited_name(hardware), source=source)


def _figure(hardware: Hardware, path: FigurePath, name: str, title: str, value: Any) -> DeviceFigure:
    dimension, clock = DIMENSIONS.get(name), hardware.clock_hz
    kind = field_types(Hardware).get(name, float)
    kinds = get_args(kind) or (kind,)
    if dimension and (clock or dimension is FREQUENCY):
        unit, value = dimension.usual, dimension.in_usual_unit(value or 0, clock or 1)
    else:
        unit = next((text for each, text in _IN_CYCLES if each is dimension), "")
        value = float(value or 0) if float in kinds else int(value or 0)
    return DeviceFigure(path, title, value, unit, is_optional=NoneType in kinds)


def _stored(figure: DeviceFigure, text: str) -> Any:
    """What a hardware file would hold for this text."""
    dimension = DIMENSIONS.get(str(figure.path[-1])) or DIMENSIONS.get(str(figure.path[0]))
    if figure.is_optional and not text:
        return None
    if not (match := re.fullmatch(r"([-+]?(?:\d+(?:,\d{3})*\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)", text, re.I)):
        raise HardwareError(f"{figure.title} must be a number, not “{text}”")
    number, unit = float(match[1].replace(",", "")), match[2] or figure.unit
    if figure.is_optional and not number:
        return None
    if abs(number) > 1e18:
        raise HardwareError(f"{figure.title} is too large")
    if dimension and unit in dimension.units:
        return f"{number!r} {unit}"
    if unit != figure.unit:
        raise HardwareError(f"{figure.title} cannot be given in “{unit}”")
    if figure.path == ("gpu_rules",) and number not in (0, 1):
        raise HardwareError("GPU rules must be 1 for on, or 0 for off")
    if isinstance(figure.value, int) and not number.is_integer():
        raise HardwareError(f"{figure.title} must be a whole number")
    return int(number) if isinstance(figure.value, int) else number


def _with_same_speeds(hardware: Hardware, clock_hz: float) -> Hardware:
    """The device at another clock. Figures are stored in cycles, so each is rescaled to keep its speed."""
    assert hardware.clock_hz is not None
    ratio = clock_hz / hardware.clock_hz

    def rescaled(owner: Any) -> Any:
        changes = {}
        for name, dimension in DIMENSIONS.items():
            if dimension.seconds_power and (value := getattr(owner, name, None)):
                factor = ratio**dimension.seconds_power
                is_table = name.endswith("rates")
                changes[name] = (
                    {key: each * factor for key, each in value.items()} if is_table else value * factor
                )
        return replace(owner, **changes)

    op_costs = {kind: rescaled(cost) for kind, cost in hardware.op_costs.items()}
    return changed(replace(rescaled(hardware), op_costs=op_costs), ("clock_hz",), clock_hz)


def _in_the_forms_words(message: str) -> str:
    """Replaces the file's keys by the form's labels. The refused value is dropped, as it is in cycles."""
    message = re.sub(r"^(matrix|vector)_rates: \w+", r"The \1 rate", message)
    message = re.sub(r", not [-\d.e+]+$", "", re.sub(r"^(\w+: )+", "", message))
    return re.sub(r"\b[a-z]\w*_\w+|^[a-z]+", lambda word: FIGURE_LABELS.get(word[0], word[0]), message)
