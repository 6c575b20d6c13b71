"""What can be swept in a project, for the command line and the page alike."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

from fusionviz.analysis.sweeps import Sweep, front, spaced, sweep
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.formats.graph_file import graph_data, read_graph
from fusionviz.formats.model_file import ModelFile, Sizes
from fusionviz.formats.reading import Document
from fusionviz.generate import TEMPLATES, generate, true_recipe
from fusionviz.ir.errors import FusionvizError, located, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.progress import Progress
from fusionviz.ir.quantities import in_cycles
from fusionviz.ir.retyping import retyped
from fusionviz.ir.schedule import Schedule
from fusionviz.project.project import Project

POINTS = 13
FIGURES = {
    "fast-memory": "fast_mem_capacity",
    "bandwidth": "slow_mem_bandwidth",
    "launch": "kernel_launch_cost",
    "front": "fast_mem_capacity",
}
_SPAN = 8
"""By default a sweep reaches this many times below and above the present value."""


class Dimension(NamedTuple):
    size: int
    graph_at: Callable[[int], Graph]

    def rounded(self, value: float) -> int:
        """Round sizes divide into heads and tiles, as the present one does."""
        step = max((self.size & -self.size) // _SPAN, 1)
        return max(round(value / step), 1) * step


def dimensions(graph: Graph) -> dict[str, Dimension]:
    """An ONNX model's symbolic ones, a template's sizes, or else the extents that the inputs have."""
    if isinstance(file := graph.open_source, ModelFile) and file.sizes.dims:
        return {
            name: Dimension(size, partial(_reloaded, file, name)) for name, size in file.sizes.dims.items()
        }
    if recipe := true_recipe(graph):

        def regenerated(name: str, size: int) -> Graph:
            return generate(recipe.template, {**recipe.settings, name: size}, recipe.seed)

        sizes = {name: recipe.settings.get(name) for name in TEMPLATES[recipe.template].sizes}
        return {name: Dimension(size, partial(regenerated, name)) for name, size in sizes.items() if size}
    if graph.is_contest or any(op.declared for op in graph.ops):
        return {}
    return {
        f"{tensor.name}:{axis}": Dimension(size, partial(_resized, graph, tensor.name, axis))
        for tensor in graph.inputs
        for axis, size in enumerate(tensor.shape)
    }


def _reloaded(file: ModelFile, name: str, size: int) -> Graph:
    document = Document("the model", file.place) if isinstance(file.place, bytes) else Document(file.place)
    return document.project(Sizes({**file.sizes.dims, name: size}, file.sizes.shapes)).graph


def _resized(graph: Graph, name: str, axis: int, size: int) -> Graph:
    """Every input of the same shape changes with it, as the operands of an add must."""
    data, old = graph_data(graph), graph.tensor[name].shape
    for entry in data["inputs"]:
        if entry["shape"] == old:
            entry["shape"] = (*old[:axis], size, *old[axis + 1 :])
    return read_graph(data, graph.name)


def parse_value(project: Project, over: str, text: str | None) -> float | None:
    """A hardware figure may have a unit."""
    if text is None:
        return None
    figure = FIGURES.get(over, "")
    try:
        value = float(in_cycles({figure: text, "clock_hz": project.hardware.clock_hz})[figure])
    except (OverflowError, ValueError):
        value = -1
    if not 0 <= value < inf:
        raise FusionvizError(
            f"{text!r} is not a number of at least 0" + ", with or without a unit" * bool(figure)
        )
    return value


def run_sweep(
    project: Project,
    over: str,
    schedules: Mapping[str, Schedule],
    progress: Progress,
    ends: tuple[float | None, float | None] = (None, None),
    count: int = POINTS,
) -> Sweep:
    graph, hardware = project.graph, project.hardware
    known = {} if over in FIGURES else dimensions(graph)
    if over not in FIGURES and over not in known:
        raise FusionvizError(unknown("figure to sweep", over, [*FIGURES, *known]))
    is_whole = over not in ("bandwidth", "launch")
    now = known[over].size if known else getattr(hardware, FIGURES[over]) or 1000
    least = max(now / _SPAN, is_whole) if ends[0] is None else max(ends[0], is_whole)
    if not least < (most := now * _SPAN if ends[1] is None else ends[1]):
        raise FusionvizError(f"a sweep must start below where it ends, not go from {least:g} to {most:g}")
    values = spaced(least, most, count, whole=is_whole)
    if over == "front":
        return front(project, values, schedules, progress)
    rounded: Callable[[float], float] = known[over].rounded if known else round if is_whole else float
    values = sorted(set(map(rounded, values)))

    def model_at(value: float) -> CostModel:
        if not known:
            return cost_model(graph, replace(hardware, **{FIGURES[over]: value}))  # type: ignore[arg-type]
        with located(f"with {over} = {value}"):
            sized = known[over].graph_at(int(value))
            if sized.fingerprint != graph.fingerprint:
                raise FusionvizError(
                    "the graph has other ops, so its schedules do not carry over; sweep a narrower range"
                )
        return cost_model(retyped(sized, graph.what_if_dtype), hardware)

    return sweep(over, model_at, values, schedules, progress, rounded)
