"""Reads the graph of a `.pt2` archive, which is JSON inside a zip file. Nothing else in it is opened."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from fusionviz.formats.text import parse_json
from fusionviz.importers.aten.importer import import_program
from fusionviz.importers.aten.program import (
    DYNAMIC_SHAPES,
    AtenNode,
    AtenProgram,
    TorchName,
    dtype_named,
    known_size,
    module_scope,
    result_name,
    tensors_in,
)
from fusionviz.importers.aten.source import AtenSource
from fusionviz.ir.errors import FormatError
from fusionviz.ir.graph import Graph
from fusionviz.ir.limits import MAX_JSON_BYTES
from fusionviz.ir.tensor import Tensor

_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1))
_DTYPES |= {9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16"}
_DTYPES |= dict.fromkeys(range(29, 34), "float8") | {34: "uint32", 35: "uint64"}
"""By their numbers in PyTorch's schema."""
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_KEYWORD = 2


def exported_graph(stream: BinaryIO) -> Any:
    """The JSON of the archive's first model. None if the zip file holds none, as after `torch.save`."""
    try:
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                if name.endswith(".json") and ("/models/" in f"/{name}" or "exported_program" in name):
                    with archive.open(name) as member:
                        return parse_json(member.read(MAX_JSON_BYTES + 1))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise FormatError(f"it is a zip file that cannot be read: {error}") from None
    return None


def read_archive(data: Any, name: str) -> Graph:
    try:
        module = data["graph_module"]
        stored = {
            spec["arg"]["name"]: spec[_STORED[kind]]
            for kind, spec in map(_only, module["signature"]["input_specs"])
            if kind in _STORED
        }
        imported = import_program(program := _GraphReader(module["graph"], stored).program(), name)
        return replace(imported.graph, open_source=AtenSource(program, imported.origins, imported.constants))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise FormatError(f"its graph is not in the form that torch.export.save writes ({error!r})") from None


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    """The schema writes a choice as an object with one key."""
    ((kind, value),) = union.items()
    return kind, value


class _GraphReader:
    def __init__(self, graph: Mapping[str, Any], stored: Mapping[str, str]) -> None:
        """`stored` gives the names of the inputs that are weights."""
        self._graph, self._stored = graph, stored
        self._given = [value["name"] for kind, value in map(_only, graph["inputs"]) if kind == "as_tensor"]
        self._names = {name: stored.get(name, name) for name in self._given}

    def program(self) -> AtenProgram:
        inputs = [self._tensor(name) for name in self._given if name not in self._stored]
        weights = [self._tensor(name) for name in self._given if name in self._stored]
        nodes = [self._node(number, node) for number, node in enumerate(self._graph["nodes"])]
        outputs = list(tensors_in(list(map(self._argument, self._graph["outputs"]))))
        sizes = [size for each in self._graph["tensor_values"].values() for size in each["sizes"]]
        return AtenProgram(
            inputs, weights, nodes, outputs, [DYNAMIC_SHAPES] * any("as_expr" in each for each in sizes)
        )

    def _node(self, number: int, node: Mapping[str, Any]) -> AtenNode:
        given = [
            (each["name"], self._argument(each["arg"]), each.get("kind") == _KEYWORD)
            for each in node["inputs"]
        ]
        outputs = [self._argument(each) for each in node["outputs"]]
        results = [each for output in outputs for each in (output if isinstance(output, list) else [output])]
        # Each module on the stack is written as "key,path,class".
        innermost = node["metadata"].get("nn_module_stack", "").rpartition(";")[2]
        return AtenNode(
            str(node.get("name", number)),
            str(node["target"]),
            [value for _, value, is_keyword in given if not is_keyword],
            {name: value for name, value, is_keyword in given if is_keyword},
            [each if isinstance(each, Tensor) else None for each in results],
            module_scope(innermost.partition(",")[2].partition(",")[0]),
        )

    def _argument(self, argument: Mapping[str, Any]) -> Any:
        match _only(argument):
            case "as_tensor", {"name": name}:
                return self._tensor(name)
            case "as_tensors", tensors:
                return [self._tensor(each["name"]) for each in tensors]
            case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string", value:
                return value
            case "as_float", value:
                return float(value)  # An infinity is written as text.
            case "as_floats", values:
                return list(map(float, values))
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor", value:
                return self._argument(value)
            case "as_sym_ints" | "as_sym_floats" | "as_optional_tensors", values:
                return list(map(self._argument, values))
            case "as_name", name:
                symbols = self._graph["sym_int_values"] | self._graph.get("sym_float_values", {})
                return self._argument(symbols[name]) if name in symbols else None
            case "as_expr", {"hint": hint} if hint:
                return self._argument(hint)
            case "as_scalar_type", number:
                return TorchName(_DTYPES[number])
            case "as_device", _:
                return TorchName("cpu")
            case "as_graph", {"graph": graph}:
                return _GraphReader(graph, {}).program()
        return None

    def _tensor(self, name: str) -> Tensor:
        described = self._graph["tensor_values"][name]
        shape = tuple(int(known_size(self._argument(size), name)) for size in described["sizes"])
        return Tensor(
            self._names.get(name, result_name(name)), shape, dtype_named(_DTYPES[described["dtype"]])
        )
