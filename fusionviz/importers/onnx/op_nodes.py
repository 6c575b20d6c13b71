"""The ONNX nodes behind each op of a graph, which export and the running of opaque ops both need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import external_data_helper, helper, numpy_helper

from fusionviz.ir.op import Op
from fusionviz.ir.source import Array


@dataclass(frozen=True)
class OpNodes:
    nodes: Callable[[Op], list[onnx.NodeProto]]
    """Gives an op's nodes, which read nothing but the op's inputs."""
    value: Mapping[str, str]
    """Each tensor's name in ONNX."""
    types: Mapping[str, int]
    """The element type for each ONNX name."""
    opsets: Mapping[str, int]
    constant: Callable[[str], Array | None]
    """A weight's values; None if the file lacks them."""
    functions: Sequence[onnx.FunctionProto] = ()
    """The model's local functions that could not be inlined, which opaque ops call."""


def stored_array(tensor: onnx.TensorProto, path: Path | None) -> Array | None:
    """The tensor's values. None if they were left out, or their file is missing or in another folder."""
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
            location = {entry.key: entry for entry in tensor.external_data}["location"]
            if path is None or (file := _external_file(path, location.value)) is None:
                return None
            location.value = file.name
            external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
        return numpy_helper.to_array(tensor)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, onnx.checker.ValidationError):
        return None


def _external_file(model: Path, location: str) -> Path | None:
    """The file behind any symbolic links. A model must not get to read just any file, so it may be None.

    The file must be in the model's folder, or in the folder that the model's own link leads to. The Hugging
    Face cache has the second layout: a model and its weights are both links into one folder of blobs.
    """
    if Path(location).is_absolute() or ".." in Path(location).parts:
        return None
    file = (model.parent / location).resolve()
    return file if any(map(file.is_relative_to, (model.parent.resolve(), model.resolve().parent))) else None


def constant_node(name: str, array: Array) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
