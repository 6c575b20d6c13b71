"""A sweep's units, and its results as sentences, table rows, JSON and CSV."""

from typing import Any

from fusionviz.analysis.sweeps import ALIKE, Sweep, SweepPoint
from fusionviz.formats.csv_file import rows_csv
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.render.export.csv_tables import cycle_columns
from fusionviz.render.units import byte_unit, rounded_text, time_text, time_unit

TITLES = {
    "fast-memory": "fast memory",
    "bandwidth": "bandwidth",
    "launch": "launch cost",
    "front": "fast memory needed",
}
FIGURES = {
    "fast-memory": "fast_mem_capacity",
    "bandwidth": "slow_mem_bandwidth",
    "launch": "kernel_launch_cost",
    "front": "fast_mem_capacity",
}
"""The field of `Hardware` that each of these sweeps changes. Any other sweep changes a size of the graph."""
_STORED_UNITS = {"fast-memory": "bytes", "bandwidth": "bytes a cycle", "launch": "cycles", "front": "bytes"}


def swept_figure(over: str, hardware: Hardware) -> str:
    return hardware.launch_figure if over == "launch" else FIGURES[over]


def present_value(over: str, hardware: Hardware) -> float:
    """The hardware figure that a sweep is centred on. A launch cost of zero counts as 1,000 cycles."""
    return float(getattr(hardware, swept_figure(over, hardware)) or 1000)


def axis_unit(over: str, hardware: Hardware) -> tuple[float, str]:
    """The unit of the chart's x axis and of the range's fields: its size in stored units, and its name."""
    return value_unit(over, present_value(over, hardware) if over in FIGURES else 1, hardware)


def latency_unit(sweep: Sweep, hardware: Hardware) -> tuple[float, str]:
    """The unit of the chart's y axis: its length in cycles, and its name."""
    return time_unit(min((point.latency for point in sweep.points), default=0), hardware)


def value_unit(over: str, value: float, hardware: Hardware) -> tuple[float, str]:
    """A unit that suits `value` of the swept figure: its size in stored units, and its name."""
    if over == "bandwidth":
        return (1e9 / hardware.clock_hz, "GB/s") if hardware.clock_hz else (1, "bytes a cycle")
    return time_unit(value, hardware) if over == "launch" else byte_unit(value) if over in TITLES else (1, "")


def value_text(over: str, value: float, hardware: Hardware) -> str:
    size, unit = value_unit(over, value, hardware)
    return f"{rounded_text(value / size, 3)} {unit}".strip()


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


def sweep_csv(
    sweep: Sweep,
    hardware: Hardware,
    graph: Graph,
) -> str:
    """A row for each point, and then a row for each crossing, which names two schedules instead of one."""
    (across, across_name), (up, up_name) = axis_unit(sweep.over, hardware), latency_unit(sweep, hardware)

    def row(kind: str, point: SweepPoint, below: str = "", above: str = "") -> dict[str, Any]:
        seconds = hardware.seconds(point.latency)
        return {
            "over": sweep.over,
            **point._asdict(),
            "seconds": seconds,
            "row": kind,
            "below": below,
            "above": above,
            "chart_value": point.value / across,
            "chart_value_unit": across_name or "elements",
            "chart_latency": point.latency / up,
            "chart_latency_unit": up_name,
        }

    rows = [row("point", point) for point in sweep.points]
    for value, latency, below, above in sweep.crossings:
        rows.append(row("crossing", SweepPoint("", value, latency, True), below, above))
    unit = _STORED_UNITS.get(sweep.over, "elements")
    return rows_csv(rows, {"value_unit": unit} | cycle_columns(graph, hardware))
