"""The lessons, example models and worked examples that ship, and the wording of any lesson."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

from fusionviz.analysis.comparison import speed_up
from fusionviz.analysis.lesson_prices import LessonPrices
from fusionviz.formats.hardware_file import hardware_data
from fusionviz.formats.lesson_file import PLACEHOLDER
from fusionviz.formats.text import parse_json
from fusionviz.generate import generate
from fusionviz.importers.document import Document
from fusionviz.importers.model_config import read_config
from fusionviz.importers.model_file import Sizes
from fusionviz.ir.errors import FusionvizError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import DIMENSIONS, Hardware
from fusionviz.ir.quantities import SIZE, TIME
from fusionviz.project.lesson import Slider
from fusionviz.project.project import FIRST_SCHEDULE, Project
from fusionviz.render.units import bytes_text, figure_text, time_text
from fusionviz.tasks.loader import schedule_name

_PACKAGE = Path(__file__).parents[1]
EXAMPLES = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "examples"
"""A wheel has them inside the package, and a checkout beside it."""


class ExampleModel(NamedTuple):
    summary: str
    template: str | None = None
    """None for ResNet-50, which comes with the onnx package."""
    settings: Mapping[str, Any] = {}


EXAMPLE_DEVICE = "h100"
EXAMPLE_MODELS = {
    "Attention": ExampleModel(
        "Scaled dot-product attention, 16 heads of 1,024 tokens, in float16",
        "attention",
        {"sequence": 1024, "heads": 16, "dtype": "float16"},
    ),
    "Transformer": ExampleModel(
        "A 12-layer encoder of BERT's size, in float16",
        "transformer",
        {"layers": 12, "hidden": 768, "heads": 12, "dtype": "float16"},
    ),
    "ResNet-50": ExampleModel("The image classifier, from an ONNX file"),
}
LANGUAGE_MODELS = {
    "Llama 3 8B": (1, "h100"),
    "Llama 3 70B": (2, "h100"),
    "Qwen3 8B": (1, "h100"),
    "Qwen3 30B-A3B": (1, "h100"),
    "Qwen3-Next 80B-A3B": (2, "h200"),
    "Gemma 3 27B": (1, "h100"),
    "gpt-oss 20B": (1, "h100"),
    "Mixtral 8x7B": (2, "h100"),
    "DeepSeek-R1": (8, "h200"),
}
"""With the number and the kind of the GPUs that hold each. The configs are in `examples/language-models`."""
TEXTS = {
    "SwiGLU": "swiglu",
    "Attention by hand": "attention",
    "Softmax by hand": "softmax",
    "MLP layers": "mlp",
}
"""The texts to start typing from, with their files in `examples/typed`."""
FIRST_TEXT = "SwiGLU"
WELCOME_EXAMPLE = "Attention"
_RESNET = "onnx/backend/test/data/light/light_resnet50.onnx"


@cache
def _paths() -> dict[str, Path]:
    """A file's name is its place in the gallery, a hyphen, and the name that links use."""
    paths = sorted((EXAMPLES / "lessons").glob("*.json"), key=lambda path: int(path.stem.partition("-")[0]))
    return {path.stem.partition("-")[2]: path for path in paths}


@cache
def gallery() -> dict[str, str]:
    """The titles of the lessons that ship, by their names."""
    return {name: parse_json(path.read_bytes())["title"] for name, path in _paths().items()}


def example_graph(name: str) -> Graph:
    if name in LANGUAGE_MODELS:
        config = EXAMPLES / "language-models" / f"{name.lower().replace(' ', '-')}.json"
        gpus, device = LANGUAGE_MODELS[name]
        graph = read_config(parse_json(config.read_bytes()), name, Sizes(serving={"tp": gpus}))
        return replace(graph, hardware=graph.machine(device))
    example = EXAMPLE_MODELS[name]
    if example.template is None:
        return Document(str(distribution("onnx").locate_file(_RESNET))).project().graph
    graph = generate(example.template, example.settings)
    return replace(graph, hardware=graph.machine(EXAMPLE_DEVICE))


@cache
def example_text(name: str) -> str:
    return (EXAMPLES / "typed" / f"{TEXTS[name]}.py").read_text(encoding="utf-8")


def lesson_path(name: str) -> Path:
    if name not in _paths():
        raise FusionvizError(unknown("lesson", name, _paths()))
    return _paths()[name]


def worked_examples() -> list[str]:
    return sorted(path.parent.name for path in EXAMPLES.glob("worked/*/graph.json"))


def worked_example(name: str) -> Project:
    """The example's graph, with one op per kernel as the active schedule, beside its own schedules."""
    if name not in worked_examples():
        raise FusionvizError(unknown("example", name, worked_examples()))
    project = Document(EXAMPLES / "worked" / name / "graph.json").project()
    paths = sorted((EXAMPLES / "worked" / name).glob("*.schedule.json"))
    schedules = {schedule_name(path.name): Document(path).schedule(project.graph) for path in paths}
    return replace(project, schedules={FIRST_SCHEDULE: project.schedule, **schedules})


def with_figures(text: str, prices: LessonPrices) -> str:
    """A lesson's text or hint, with each name in braces replaced by its figure."""
    start, solution = prices.start.cost, prices.solutions[prices.best].cost
    hardware = start.hardware
    times = {"start": start.latency, "solution": solution.latency, "target": prices.target}
    times["launch"] = max(kernel.launch_time for kernel in start.kernels)
    sizes = {"start_bytes": start.bytes_moved, "solution_bytes": solution.bytes_moved}
    sizes["fast_memory"] = hardware.fast_mem_capacity
    figures = {name: time_text(cycles, hardware) for name, cycles in times.items()}
    figures |= {name: bytes_text(size) for name, size in sizes.items()}
    figures["speedup"] = f"{speed_up(solution, start):.1f}×"
    figures["cores"] = str(hardware.cores)
    return PLACEHOLDER.sub(lambda match: figures[match[1]], text)


def slider_value(slider: Slider, hardware: Hardware) -> float:
    """The slider's value that is nearest to the hardware's figure."""
    place: Any = hardware_data(hardware)
    for key in slider.path:
        place = place.get(key, {})
    return min(slider.values, key=lambda value: abs(value - (place or 0)))


def slider_text(slider: Slider, hardware: Hardware, value: float) -> str:
    dimension = DIMENSIONS.get(slider.path[-1])
    if dimension is SIZE:
        return bytes_text(value)
    return time_text(value, hardware) if dimension is TIME else figure_text(value)
