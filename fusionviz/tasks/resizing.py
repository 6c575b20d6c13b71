"""Takes a project to other sizes. The page's sizes and a language model's other phase both go this way."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from fusionviz.cost.dtypes import retyped_like
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.edits import at_other_sizes
from fusionviz.formats.hardware_file import is_preset
from fusionviz.generate import TEMPLATES, regenerated, true_recipe
from fusionviz.importers.document import Document
from fusionviz.importers.model_file import ModelFile, Sizes
from fusionviz.importers.typed.importer import read_text
from fusionviz.ir.graph import Graph, NamedSizes
from fusionviz.ir.hardware import Hardware
from fusionviz.project.project import Project


def named_sizes(graph: Graph) -> NamedSizes | None:
    """A model's symbolic dimensions, a text's sizes or a template's. None if it has only shapes."""
    if isinstance(file := graph.open_source, ModelFile) and file.sizes.dims:
        return NamedSizes(file.sizes.dims, partial(_reloaded, file), are_symbolic=True)
    if (text := graph.text) and graph.dims:
        return NamedSizes(graph.dims, partial(read_text, text.code, graph.name))
    if recipe := true_recipe(graph):
        sizes = {
            name: size for name in TEMPLATES[recipe.template].sizes if (size := recipe.settings.get(name))
        }
        return NamedSizes(sizes, lambda changed: regenerated(recipe, **changed))
    return graph.archive_sizes


def _reloaded(file: ModelFile, changed: Mapping[str, int]) -> Graph:
    document = Document("the model", file.place) if isinstance(file.place, bytes) else Document(file.place)
    return document.project(Sizes({**file.sizes.dims, **changed}, file.sizes.shapes)).graph


def device_for(graph: Graph, hardware: Hardware, present: Graph) -> Hardware:
    """The device of `present`, for another graph. A teaching machine scales with the graph's tensors."""
    return graph.machine(hardware.name) if is_preset(hardware, present.tensor_bytes) else hardware


def resized_model(model: CostModel, graph: Graph) -> CostModel:
    """The cost model for `graph`, in the data types and on the device of `model`."""
    return cost_model(retyped_like(graph, model.graph), device_for(graph, model.hardware, model.graph))


def resized_project(project: Project, graph: Graph) -> Project:
    """The project on `graph`, which has the same ops at other sizes, or comes from an edit of its text."""
    model = resized_model(cost_model(project.graph, project.hardware), graph)
    schedules = {name: at_other_sizes(model, each) for name, each in project.schedules.items()}
    timings = project.timings if graph.fingerprint == project.graph.fingerprint else None
    return replace(project, graph=model.graph, hardware=model.hardware, schedules=schedules, timings=timings)
