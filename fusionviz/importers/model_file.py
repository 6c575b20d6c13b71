"""Remembers where a graph's ONNX model is, so that its weights are read only when they are needed."""

import os.path
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

from fusionviz.cost.dtypes import retyped, retyped_like
from fusionviz.generate import template_dims
from fusionviz.ir.errors import FormatError, RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.source import Sample
from fusionviz.project.project import Project

if TYPE_CHECKING:  # ONNX takes a while to import.
    from fusionviz.importers.onnx.source import OnnxSource


@dataclass(frozen=True)
class Sizes:
    """What a model leaves open: its symbolic dimensions, and shapes that depend on data."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    serving: Mapping[str, Any] = field(default_factory=dict)
    """For a language model, those of `tp`, `ep` and `kv_dtype` that are given."""


@dataclass(frozen=True)
class ModelFile:
    """Opens the ONNX model behind a graph. It is the value of `Graph.open_source`."""

    is_onnx: ClassVar[bool] = True
    compiled_kernels: ClassVar[None] = None
    graph: Graph
    place: Path | bytes
    """The model's path, or its content if it was uploaded."""
    sizes: Sizes
    sample: Sample | None = None

    def __call__(self) -> "OnnxSource":
        from fusionviz.importers.onnx.source import OnnxSource

        place, sizes = self.place, (self.sizes.dims, self.sizes.shapes)
        if isinstance(place, bytes):
            return OnnxSource(place, None, self.graph, sizes, self.sample)
        try:
            content = place.read_bytes()
        except OSError as error:
            raise RunError(f"cannot read the model file {place.name}: {error.strerror}") from None
        return OnnxSource(content, place, self.graph, sizes, self.sample)


def named_dims(graph: Graph) -> Mapping[str, int]:
    """The dimensions that were bound by name: an ONNX model's symbolic ones, or a language model's."""
    return graph.dims or template_dims(graph)


def pinned_shapes(graph: Graph) -> Mapping[str, Sequence[int]]:
    return graph.open_source.sizes.shapes if isinstance(graph.open_source, ModelFile) else {}


def with_model_file(graph: Graph, place: Path | bytes, sizes: Sizes) -> Graph:
    loaded = retyped(graph, None)
    return retyped_like(replace(loaded, open_source=ModelFile(loaded, place, sizes), dims=sizes.dims), graph)


def with_saved_source(graph: Graph, folder: Path) -> Graph:
    """Link a graph that was saved in `folder` to the ONNX model that it names, if that file still exists."""
    for path in (folder / graph.source, Path(graph.source)) if graph.source else ():
        if os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
            return with_model_file(
                graph, path.absolute(), Sizes({}, {each.name: each.shape for each in graph.inputs})
            )
    return graph


def read_model(stream: BinaryIO, name: str, place: Path | bytes, sizes: Sizes) -> Project:
    """Read an ONNX model as a project, with the hardware and schedule that it was exported with, if any."""
    from fusionviz.importers.onnx import kernels
    from fusionviz.importers.onnx.importer import import_model
    from fusionviz.importers.onnx.skim import skim

    model, stem = skim(stream), Path(name).stem
    if kernels.has_schedule(model):
        project = kernels.read_scheduled(model, stem)
        _check_sizes(project.graph, sizes)
    else:
        graph = import_model(model, stem, sizes.dims, sizes.shapes).graph
        project = Project(graph, graph.machine())
    named = replace(retyped(project.graph, None), source=name)
    return replace(project, graph=with_model_file(retyped_like(named, project.graph), place, sizes))


def _check_sizes(graph: Graph, sizes: Sizes) -> None:
    """An exported model's sizes are fixed. Accept the same sizes again, and refuse any others."""
    extents = {extent for tensor in graph.inputs for extent in tensor.shape}
    shapes = {tensor.shape for tensor in graph.tensor.values()}
    if not (extents.issuperset(sizes.dims.values()) and shapes.issuperset(map(tuple, sizes.shapes.values()))):
        raise FormatError("its sizes were fixed when it was exported with its schedule")
