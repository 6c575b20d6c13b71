"""The roofline chart."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite, log10
from typing import Any

import plotly.graph_objects as go

from fusionviz.analysis.roofline import CACHE, SLOW_MEMORY, RooflineMark, RooflinePoint, bandwidths
from fusionviz.cost.time_parts import TimePart
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.plots import axis_title, figure
from fusionviz.render.units import rounded_text

_MOST_LABELS = 10
_SYMBOLS: dict[str, str] = {
    TimePart.BANDWIDTH: "square",
    TimePart.STRIDED_ACCESS: "diamond",
    TimePart.MATRIX_RATE: "circle",
    TimePart.VECTOR_RATE: "hexagon",
    TimePart.TOO_FEW_TILES: "cross",
    TimePart.LAUNCH: "triangle-up",
    TimePart.LINKS: "star",
    TimePart.MISALIGNED_ROWS: "x",
    TimePart.LAYOUT_CHANGES: "hourglass",
    TimePart.STOCK_KERNEL: "pentagon",
}
_BELOW_OWN_CEILING = TimePart.MATRIX_RATE, TimePart.VECTOR_RATE, TimePart.TOO_FEW_TILES
_UNDIMMED = {"unselected": {"marker": {"opacity": 1}}}

_Trace = dict[str, Any]


def roofline_figure(
    marks: Sequence[RooflineMark], roofs: Mapping[str, float], hardware: Hardware
) -> go.Figure:
    """A marker's look says what bounds its kernel, and its `customdata` starts with the kernel's index."""
    chart = _Chart(marks, roofs, hardware)
    points = [point for mark in marks for point in (mark.point, mark.unfused)]
    speeds = [speed * chart.scale for speed in (*roofs.values(), *(point.speed for point in points))]
    traffic = "slow memory or cache, whichever bounds the kernel" if CACHE in chart.slopes else SLOW_MEMORY
    return figure(
        [*chart.roof_lines(), chart.arrows(), chart.ceilings(), *chart.legend(), chart.kernels()],
        xaxis={
            "type": "log",
            "title": axis_title(f"flops for each byte of {traffic}"),
            "range": [log10(chart.left), log10(chart.right)],
            "dtick": 1,
        },
        yaxis={
            "type": "log",
            "title": axis_title(chart.unit),
            "range": [log10(min(speeds) / 2), log10(max(speeds) * 1.6)],
            "dtick": 1,
        },
    )


class _Chart:
    def __init__(self, marks: Sequence[RooflineMark], roofs: Mapping[str, float], hardware: Hardware) -> None:
        self._marks, self._roofs, self._clock = marks, roofs, hardware.clock_hz
        self.slopes = bandwidths(hardware)
        self.scale, self.unit = (self._clock / 1e12, "TFLOP/s") if self._clock else (1.0, "flops a cycle")
        ridges = [rate / slope for rate in roofs.values() for slope in self.slopes.values()]
        intensities = [point.intensity for mark in marks for point in (mark.point, mark.unfused)]
        spread = [*ridges, *filter(isfinite, intensities)]
        self.left, self.right = min(spread) / 2, max(spread) * 4

    def roof_lines(self) -> Iterator[_Trace]:
        top, steepest = max(self._roofs.values()), max(self.slopes.values())
        for name, rate in self._roofs.items():
            title = f"{name}: {rounded_text(rate * self.scale)} {self.unit}"
            dash = "solid" if name.startswith("matrix") else "dash"
            yield self._line(title, [rate / steepest, self.right], [rate, rate], palette.NEUTRAL, dash)
        for name, slope in self.slopes.items():
            size, unit = (self._clock / 1e9, "GB/s") if self._clock else (1, "bytes a cycle")
            speed = f"{rounded_text(slope * size)} {unit}"
            ends = [self.left, top / slope], [self.left * slope, top]
            yield self._line(f"{name}: {speed}", *ends, palette.MEMORY, "dot" if name == CACHE else "solid")

    def arrows(self) -> _Trace:
        moved = [mark for mark in self._marks if mark.point != mark.unfused]
        ends = [end for mark in moved for end in (self._at(mark.unfused), self._at(mark.point), (None, None))]
        return _UNDIMMED | {
            "type": "scatter",
            "name": "from where its ops stood unfused",
            "showlegend": bool(moved),
            "mode": "lines+markers",
            "x": [x for x, _ in ends],
            "y": [y for _, y in ends],
            "line": {"color": palette.NEUTRAL, "width": 1},
            "marker": {
                "symbol": ["circle-open", "arrow", "circle"] * len(moved),
                "size": [6, 10, 0] * len(moved),
                "angleref": "previous",
                "standoff": [0, 5, 0] * len(moved),
            },
            "hoverinfo": "skip",
        }

    def ceilings(self) -> _Trace:
        """These show why a kernel that stands under a memory roof can still be bound by compute."""
        marks = [mark for mark in self._marks if mark.bound in _BELOW_OWN_CEILING]
        return _UNDIMMED | {
            "type": "scatter",
            "name": "the speed of a kernel's arithmetic alone",
            "showlegend": bool(marks),
            "mode": "markers",
            "x": [self._at(mark.point)[0] for mark in marks],
            "y": [mark.compute_ceiling * self.scale for mark in marks],
            "marker": {"symbol": "line-ew-open", "size": 16, "color": palette.COMPUTE},
            "hoverinfo": "skip",
        }

    def legend(self) -> Iterator[_Trace]:
        for bound, symbol in _SYMBOLS.items():
            if any(mark.bound == bound for mark in self._marks):
                marker = {"symbol": symbol, "size": 9, "color": palette.TIME_PARTS[bound]}
                name = f"bound by {bound}"
                yield {
                    "type": "scatter",
                    "mode": "markers",
                    "name": name,
                    "x": [None],
                    "y": [None],
                    "marker": marker,
                }

    def kernels(self) -> _Trace:
        marks = self._marks
        labels = [
            kernel_label(mark.kernels[0]) + (f" ×{len(mark.kernels)}" if mark.kernels[1:] else "")
            for mark in marks
        ]
        notes = [
            f"<b>{label}</b> is bound by {mark.bound}<br>{self._words(mark.point, mark.memory)}"
            f"<br>unfused: {self._words(mark.unfused, mark.memory)}"
            for label, mark in zip(labels, marks, strict=True)
        ]
        return _UNDIMMED | {
            "type": "scatter",
            "name": "kernels",
            "showlegend": False,
            "mode": "markers+text" if len(marks) <= _MOST_LABELS else "markers",
            "x": [self._at(mark.point)[0] for mark in marks],
            "y": [self._at(mark.point)[1] for mark in marks],
            "text": labels,
            "textposition": "bottom right",
            "textfont": {"size": 10},
            "marker": {
                "size": 10,
                "color": [palette.TIME_PARTS[mark.bound] for mark in marks],
                "symbol": [_SYMBOLS[mark.bound] for mark in marks],
            },
            "customdata": [[mark.kernels[0], note] for mark, note in zip(marks, notes, strict=True)],
            "hovertemplate": "%{customdata[1]}<extra></extra>",
        }

    def _line(self, name: str, x: list[float], speeds: list[float], colour: str, dash: str) -> _Trace:
        return {
            "type": "scatter",
            "name": name,
            "mode": "lines",
            "x": x,
            "y": [speed * self.scale for speed in speeds],
            "line": {"color": colour, "width": 1.5, "dash": dash},
            "hoverinfo": "skip",
        }

    def _at(self, point: RooflinePoint) -> tuple[float, float]:
        """A kernel that moves nothing stands at the right edge."""
        return min(point.intensity, self.right / 1.2), point.speed * self.scale

    def _words(self, point: RooflinePoint, memory: str) -> str:
        intensity = f"{rounded_text(point.intensity, 3)} flops a byte of {memory}"
        speed = f"{rounded_text(point.speed * self.scale, 3)} {self.unit}"
        return f"{intensity if isfinite(point.intensity) else 'no traffic'}, {speed}"
