"""The Python interface. Its functions do what the commands do, on objects instead of files."""

import json
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fusionviz.analysis.comparison import compare_project, price_entry, run_fuser
from fusionviz.cost.dtypes import retyped, retyped_like, with_dtypes
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model
from fusionviz.execute.limits import BUDGET_SECONDS
from fusionviz.files import refuse_overwriting, write_file
from fusionviz.formats.contest import saved_schedule_data
from fusionviz.formats.graph_file import graph_data, without_none
from fusionviz.formats.priced_for import PricedFor
from fusionviz.formats.project_file import project_data
from fusionviz.formats.schedule_file import with_priced_for
from fusionviz.formats.text import dump_json
from fusionviz.fusers.fuser import Context, Fusion
from fusionviz.fusers.registry import find_fuser, fuser_name
from fusionviz.importers.document import Document, find_hardware, with_pattern_file
from fusionviz.importers.model_file import ModelFile, Sizes
from fusionviz.ir.errors import FormatError, FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Schedule, one_op_per_kernel
from fusionviz.launch import serve
from fusionviz.project.project import FIRST_SCHEDULE, Project
from fusionviz.render.notebook import ComparedCosts, is_in_notebook, register_displays
from fusionviz.tasks.loader import Opening

if TYPE_CHECKING:
    from fusionviz.execute.verification import Verification
    from fusionviz.notebook import Exploration

register_displays()


def load(
    path: str | Path,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dtype: str | None = None,
    weight_dtype: str | None = None,
    kv_dtype: str | None = None,
    tp: int | None = None,
    ep: bool = False,
) -> Graph:
    """Read a graph, node list, ONNX model, or a project's graph with the project's hardware.

    `dims` binds a model's symbolic dimensions, and `shapes` pins its tensors. `dtype` switches
    every floating-point tensor to that type, and `weight_dtype` the weights alone. For a language model's
    config, `kv_dtype` is the cache's type, and the graph is the share of one of `tp` GPUs, which with `ep`
    holds whole experts.
    """
    document, serving = Document(path), without_none(tp=tp, ep=ep or None, kv_dtype=kv_dtype)
    project = document.project(Sizes(dims or {}, shapes or {}, serving))
    graph = replace(project.graph, hardware=project.hardware) if document.kind == "project" else project.graph
    return with_dtypes(graph, dtype, weight_dtype)


def load_schedule(path: str | Path, graph: Graph) -> Schedule:
    """Read a schedule, an action list, or a project's active schedule. A repair draws a warning."""
    repairs: list[str] = []
    schedule = Document(path).schedule(graph, warn=repairs.append)
    for repair in repairs:
        warnings.warn(f"{path}: {repair}", stacklevel=2)
    return schedule


def load_project(path: str | Path) -> Project:
    return Document(path).project()


def save(
    value: Graph | Project | Schedule,
    path: str | Path,
    *,
    graph: Graph | None = None,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
) -> None:
    """Write a graph, a project, or a schedule of `graph`. A failed write leaves the old file whole.

    A schedule's file records the graph's data type and sizes, and `hardware` if it is given.
    A contest problem's schedule is written as a contest solution, with its latencies on `hardware`.
    """
    if isinstance(value, Schedule):
        if graph is None:
            raise FusionvizError("a schedule is saved with its graph's fingerprint, so pass graph=")
        data = saved_schedule_data(value, graph, lambda: _model(graph, hardware, launch, tf32).price(value))
        device = (
            None
            if (hardware, launch, tf32) == (None, None, None)
            else find_hardware(hardware, graph, launch, tf32)
        )
        data = with_priced_for(data, PricedFor.of(graph, device))
    else:
        data = graph_data(value) if isinstance(value, Graph) else project_data(value)
    source = graph if isinstance(value, Schedule) else value.graph if isinstance(value, Project) else value
    if source and isinstance(file := source.open_source, ModelFile) and isinstance(file.place, Path):
        refuse_overwriting(Path(path), [file.place])
    write_file(Path(path), dump_json(data))


def evaluate(
    graph: Graph,
    schedule: Schedule | None = None,
    *,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
) -> ScheduleCost:
    """Price a schedule, by default one op per kernel.

    `hardware` is a `Hardware`, a preset's name or a file. `launch` is "graph", "stream" or "eager", and
    `tf32` lets float32 matmuls run in TF32. Both default to what the hardware says.
    """
    return _model(graph, hardware, launch, tf32).price(schedule or one_op_per_kernel(graph))


def fuse(
    graph: Graph,
    fuser: str = "greedy",
    *,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
    **options: Any,
) -> Schedule:
    """The schedule that an automatic fuser makes. The `patterns` option may be a file's path.

    `search` also takes `start`, a schedule to improve, and `progress`. That is called with the share of
    the budget used and the best latency so far, and stops the search by returning True.
    """
    return explain(graph, fuser, hardware=hardware, launch=launch, tf32=tf32, **options).schedule


def explain(
    graph: Graph,
    fuser: str,
    *,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
    **options: Any,
) -> Fusion:
    """Like `fuse`, but returns the fuser's decisions and statistics with its schedule."""
    context = None
    if find_fuser(fuser).searches:
        context = Context(options.pop("start", None), None, options.pop("progress", None))
    model = _model(graph, hardware, launch, tf32)
    entry = run_fuser(model, fuser, with_pattern_file(options, model.hardware), context)
    assert entry.fusion is not None
    return replace(entry.fusion, statistics=entry.statistics)


def compare(
    graph: Graph,
    schedules: Mapping[str, Schedule] | None = None,
    *,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, ScheduleCost]:
    """The cost of each named schedule and of every fuser's. `options` maps a fuser's name to its options."""
    machine = _model(graph, hardware, launch, tf32).hardware
    by_fuser = {fuser_name(name): with_pattern_file(each, machine) for name, each in (options or {}).items()}
    project = Project(graph, machine, schedules or {}, fuser_options=by_fuser)
    return ComparedCosts(
        {name: entry.cost for name, entry in compare_project(project, warnings.warn).items()}
    )


def verify(
    graph: Graph,
    schedule: Schedule | None = None,
    *,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
    seed: int = 0,
    budget: float = BUDGET_SECONDS,
) -> "Verification":
    """Run a schedule tile by tile. Work that would take more than `budget` seconds is refused."""
    from fusionviz.execute import verification  # This import is slow, and only `verify` needs it.

    schedule = schedule or one_op_per_kernel(graph)
    return verification.verify(
        graph, schedule, _model(graph, hardware, launch, tf32).price(schedule), seed=seed, budget=budget
    )


def from_torch(
    module: Any, example_inputs: Any = None, *, backward: bool = False, native: bool = True
) -> Graph:
    """The graph of a `torch.nn.Module`, a function of tensors or an `ExportedProgram`.

    A module or a function takes a tensor, a tuple or a dict of arguments. Its ATen graph is imported. With
    `native=False` it is exported to ONNX instead, and that model is opened.

    With `backward`, the graph is a training step in the module's present mode: the forward pass, and the
    gradients. Otherwise the module runs in evaluation mode, and the graph remembers the weights, the inputs
    and the module's own outputs, for `verify`.
    """
    if find_spec("torch") is None:
        raise FormatError("from_torch needs PyTorch: pip install torch")
    from fusionviz.importers.pytorch import torch_graph

    return torch_graph(module, example_inputs, backward=backward, native=native)


def explore(
    graph: Graph | None = None,
    schedule: Schedule | None = None,
    *,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
    port: int | None = None,
    browser: bool = True,
) -> "Exploration | None":
    """Open the explorer. In a script, this returns None when the server is interrupted.

    In a notebook, it shows the page in the cell and returns at once. The result's `schedule` is the one that
    the page has at the moment when it is read.
    """
    if graph is None:
        if schedule is not None or isinstance(hardware, Hardware):
            raise FusionvizError("a schedule, or hardware that is not a name or a file, needs a graph")
        opening = Opening(hardware=None if hardware is None else str(hardware), launch=launch, tf32=tf32)
        if is_in_notebook():
            return _explore_in_cell(opening, port)
        serve(json.dumps(asdict(opening)), port=port, browser=browser)
        return None
    model = _model(graph, hardware, launch, tf32)
    if schedule is not None:
        model.price(schedule)  # Report a schedule that cannot run here, before the server starts.
    project = Project(graph, model.hardware, {FIRST_SCHEDULE: schedule} if schedule else {})
    if is_in_notebook():
        return _explore_in_cell(project, port)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "project.json")
        if isinstance(file := graph.open_source, ModelFile) and isinstance(file.place, bytes):
            write_file(copy := Path(folder, "model.onnx"), file.place)
            graph = retyped_like(replace(retyped(graph, None), source=str(copy)), graph)
        save(replace(project, graph=graph), path)
        serve(json.dumps({"graph": str(path)}), port=port, browser=browser)
    return None


def _explore_in_cell(subject: Project | Opening, port: int | None) -> "Exploration":
    from fusionviz.notebook import explore_in_cell  # Only a notebook should wait for the page's modules.

    return explore_in_cell(subject, port)


def export_triton(
    graph: Graph,
    schedule: Schedule,
    path: str | Path,
    *,
    only: str | None = None,
    autotune: bool = False,
    hardware: Hardware | str | Path | None = None,
    launch: str | None = None,
    tf32: bool | None = None,
) -> None:
    """Write a Python file of Triton kernels. Each way in which it differs from the schedule draws a warning.

    `only` names a kernel, as in "K3", or a module. `autotune` lets Triton time the best few tiles.
    """
    from fusionviz.tasks.exports import EXPORTS, Subject  # Other calls start sooner without it.

    entry, notes = price_entry(_model(graph, hardware, launch, tf32), schedule), list[str]()
    write_file(Path(path), EXPORTS["triton"](Subject(entry, notes.append, only, autotune)))
    for note in notes:
        warnings.warn(note, stacklevel=2)


def _model(
    graph: Graph, hardware: Hardware | str | Path | None, launch: str | None, tf32: bool | None
) -> CostModel:
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, as from load() or Recorder.graph(), not {type(graph).__name__}")
    return cost_model(graph, find_hardware(hardware, graph, launch, tf32))
