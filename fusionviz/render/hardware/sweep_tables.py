"""A sweep in words and rows."""

from typing import Any

from fusionviz.analysis.sweeps import ALIKE, Sweep
from fusionviz.formats.kernel_table import rows_csv
from fusionviz.ir.hardware import Hardware
from fusionviz.render.units import byte_unit, time_text, time_unit

TITLES = {
    "fast-memory": "fast memory",
    "bandwidth": "bandwidth",
    "launch": "launch cost",
    "front": "fast memory needed",
}


def value_unit(over: str, value: float, hardware: Hardware) -> tuple[float, str]:
    """A unit that suits `value` of the swept figure: how much of the figure is in it, and its name."""
    if over == "bandwidth":
        return (1e9 / hardware.clock_hz, "GB/s") if hardware.clock_hz else (1, "bytes a cycle")
    return time_unit(value, hardware) if over == "launch" else byte_unit(value) if over in TITLES else (1, "")


def value_text(over: str, value: float, hardware: Hardware) -> str:
    size, unit = value_unit(over, value, hardware)
    return f"{float(f'{value / size:.{3 if unit else 15}g}'):,.15g} {unit}".strip()


def crossing_lines(sweep: Sweep, hardware: Hardware) -> list[str]:
    return [
        f"From {value_text(sweep.over, each.value, hardware)}, "
        f"{_first(each.above)} beats {_first(each.below)}."
        for each in sweep.crossings
    ]


def _first(curve: str) -> str:
    return curve.partition(ALIKE)[0]


def sweep_rows(sweep: Sweep, hardware: Hardware) -> list[dict[str, str]]:
    rows: dict[float, dict[str, str]] = {}
    for name, value, latency, feasible in sweep.points:
        row = rows.setdefault(
            value, {f"{TITLES.get(sweep.over, sweep.over)} ": value_text(sweep.over, value, hardware)}
        )
        text = time_text(latency, hardware) if feasible else "does not fit"
        row |= {"latency": text, "found by": name} if sweep.over == "front" else {name: text}
    return list(rows.values())


def sweep_data(sweep: Sweep) -> dict[str, Any]:
    return {"over": sweep.over} | {
        key: [each._asdict() for each in getattr(sweep, key)] for key in ("points", "crossings")
    }


def sweep_csv(sweep: Sweep, hardware: Hardware) -> str:
    return rows_csv(
        [
            {"over": sweep.over} | each._asdict() | {"seconds": hardware.seconds(each.latency)}
            for each in sweep.points
        ]
    )
