"""The ONNX nodes behind each op of a graph, which export and the running of opaque ops both need."""

from collections.abc import Callable, Mapping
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


def stored_array(tensor: onnx.TensorProto, folder: Path | None) -> Array | None:
    """The tensor's values. None if they were left out, or their file is missing or in another folder."""
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            if folder is None:
                return None
            tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
            # ONNX refuses a path that leads outside the folder.
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        return numpy_helper.to_array(tensor)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, onnx.checker.ValidationError):
        return None


def constant_node(name: str, array: Array) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
