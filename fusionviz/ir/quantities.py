"""Hardware figures in the units of a data sheet. Prefixes are decimal unless written as in "MiB"."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fusionviz.ir.errors import HardwareError, located, unknown

NANOSECOND_CLOCK = 1e9
"""The clock of hardware that is given in seconds and names none."""


class Quantity(NamedTuple):
    """A kind of figure, such as a bandwidth, with its units and the one in which it is usually shown."""

    units: Mapping[str, float]
    usual: str
    seconds_power: int
    """1 for a time, −1 for a rate, 0 for what a clock does not change."""

    def in_cycles(self, value: float, unit: str, clock_hz: float) -> float:
        # Twelve digits drop the conversion's rounding error, so that 312 TFLOP/s is 312,000 flops a cycle.
        return float(f"{value * self.units[unit] * clock_hz**self.seconds_power:.12g}")

    def in_usual_unit(self, value: float, clock_hz: float) -> float:
        return float(f"{value / self.units[self.usual] / clock_hz**self.seconds_power:.12g}")


_PREFIXES = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BYTES = {f"{prefix}B": size for prefix, size in _PREFIXES.items()} | {"KB": 1e3}
_BYTES |= {f"{prefix}iB": 1024.0**power for power, prefix in enumerate("KMGT", 1)}

SIZE = Quantity(_BYTES, "MB", 0)
BANDWIDTH = Quantity({f"{unit}/s": size for unit, size in _BYTES.items()}, "GB/s", -1)
RATE = Quantity(
    {
        f"{prefix}{ops}": size
        for prefix, size in _PREFIXES.items()
        for ops in ("FLOP/s", "FLOPS", "OP/s", "OPS")
    },
    "TFLOP/s",
    -1,
)
TIME = Quantity({"s": 1.0, "ms": 1e-3, "µs": 1e-6, "μs": 1e-6, "us": 1e-6, "ns": 1e-9}, "µs", 1)
FREQUENCY = Quantity({f"{prefix}Hz": size for prefix, size in _PREFIXES.items()}, "GHz", 0)

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[,\s]\d{3})+(?:\.\d*)?")
_WITH_UNIT = re.compile(r"\s*([-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:[eE][-+]?\d+)?)\s*([^\W\deE][\w/]*)\s*")


def plain_number(text: str) -> str:
    """A number as the page writes it, such as "−1,024.5", in the form that Python reads."""
    text = text.strip().replace("−", "-")
    return re.sub(r"[,\s]", "", text) if _GROUPED.fullmatch(text) else text


def in_cycles(figures: Mapping[str, Any], dimensions: Mapping[str, Quantity]) -> dict[str, Any]:
    """A hardware object, with each figure that has a unit turned into bytes, flops and cycles."""
    clocks: list[float] = []

    def convert(value: Any, dimension: Quantity | None, clock_hz: float) -> Any:
        if isinstance(value, dict):
            converted = {}
            for key, item in value.items():
                with located(str(key)):
                    converted[key] = convert(item, dimensions.get(key, dimension), clock_hz)
            return converted
        if dimension is None or not isinstance(value, str) or not (match := _WITH_UNIT.fullmatch(value)):
            return value
        if match[2] not in dimension.units:
            raise HardwareError(unknown("unit", match[2], dimension.units))
        clocks.extend([clock_hz] if dimension.seconds_power else [])
        number = dimension.in_cycles(float(match[1].replace(",", "")), match[2], clock_hz)
        return round(number) if dimension is SIZE and abs(number) < 1e30 else number

    given = convert({"clock_hz": figures.get("clock_hz")}, None, 1)["clock_hz"]
    try:
        clock_hz = float(given) if given and 1e-18 <= float(given) <= 1e18 else NANOSECOND_CLOCK
    except (TypeError, ValueError):
        clock_hz = NANOSECOND_CLOCK  # The file's schema says what is wrong with it.
    result: dict[str, Any] = convert(dict(figures), None, clock_hz)
    return result | {"clock_hz": clock_hz} if clocks and given is None else result
