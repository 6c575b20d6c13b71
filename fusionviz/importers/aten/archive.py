"""Reads the graph of a `.pt2` archive, which is JSON inside a zip file. Nothing in it is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import prod
from pathlib import PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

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
    with_ties,
)
from fusionviz.importers.aten.schemas import schema_named
from fusionviz.importers.aten.source import AtenSource
from fusionviz.importers.aten.symbols import Symbols
from fusionviz.importers.model_file import Sizes
from fusionviz.ir.errors import FormatError, FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.limits import MAX_JSON_BYTES
from fusionviz.ir.tensor import Tensor

_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1))
_DTYPES |= {9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16"}
_DTYPES |= {29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz"}
_DTYPES |= {33: "float8_e8m0fnu", 34: "uint32", 35: "uint64"}
"""By their numbers in PyTorch's schema."""
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_KEYWORD = 2
_MOST_LITERAL_BYTES = 2048


class ArchiveData(NamedTuple):
    model: Any
    """The JSON of the archive's first model."""
    places: Mapping[str, tuple[str, int]]
    """For each weight whose values the archive has, its file and its offset in that."""
    literals: Mapping[str, tuple[float, ...]]
    """The values of the small tensors that the program's own code holds, as in `x[[0, 2]]`."""


def archive_data(stream: BinaryIO) -> ArchiveData | None:
    """None if the zip file holds no model, as after `torch.save`."""
    try:
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                if name.endswith(".json") and ("/models/" in f"/{name}" or "exported_program" in name):
                    return ArchiveData(
                        parse_json(_inflated(archive, name)), *_stored(archive, PurePosixPath(name))
                    )
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise FormatError(f"it is a zip file that cannot be read: {error}") from None
    return None


def _inflated(archive: zipfile.ZipFile, name: str) -> bytes:
    """Only with these two methods does `zipfile` stop at the size that the archive states."""
    member = archive.getinfo(name)
    if member.file_size > MAX_JSON_BYTES:
        limit = f"the limit for JSON is {MAX_JSON_BYTES / 1e6:g} MB"
        raise FormatError(f"its {name} inflates to {member.file_size / 1e6:,.0f} MB, and {limit}")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(f"its {name} is compressed in a way that PyTorch neither writes nor reads")
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _stored(
    archive: zipfile.ZipFile, model: PurePosixPath
) -> tuple[dict[str, tuple[str, int]], dict[str, tuple[float, ...]]]:
    """The places and the literals. Older archives have no index, and meta tensors all name one empty file."""
    places, literals = {}, {}
    for kind in ("weights", "constants"):
        folder = model.parent.parent / "data" / kind
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            index = parse_json(_inflated(archive, f"{folder}/{model.stem}_{kind}_config.json"))["config"]
            for name, entry in index.items():
                file, described = archive.getinfo(f"{folder}/{entry['path_name']}"), entry["tensor_meta"]
                if not (file.file_size and described) or entry["use_pickle"]:
                    continue
                places[name] = file.filename, int(described["storage_offset"]["as_int"])
                is_literal = name.startswith("lifted_tensor_") and file.file_size <= _MOST_LITERAL_BYTES
                if (
                    is_literal
                    and hasattr(np, dtype := _DTYPES[described["dtype"]])
                    and "complex" not in dtype
                ):
                    flat = np.frombuffer(_inflated(archive, file.filename), dtype)[places[name][1] :]
                    shape, strides = (
                        [each["as_int"] for each in described[key]] for key in ("sizes", "strides")
                    )
                    if prod(shape) <= len(flat):
                        offsets = np.tensordot(strides, np.indices(shape), 1).astype(int)
                        literals[name] = tuple(each * 1 for each in flat[offsets].ravel().tolist())
    return places, literals


def read_archive(data: ArchiveData, name: str, sizes: Sizes) -> Graph:
    with _well_formed():
        module = data.model["graph_module"]
        graph, specs = module["graph"], list(map(_only, module["signature"]["input_specs"]))
        stored = {spec["arg"]["name"]: spec[_STORED[kind]] for kind, spec in specs if kind in _STORED}
        inputs = {each: graph["tensor_values"][each]["sizes"] for each in _given(graph) if each not in stored}
        symbols = Symbols(inputs, data.model.get("range_constraints", {}), sizes)
        program = with_ties(_GraphReader(graph, stored, symbols).program(), data.places)
        for each in program.inputs:
            if tuple(pinned := sizes.shapes.get(each.name, each.shape)) != each.shape:
                raise FormatError(
                    f"{each.name!r} has shape {list(each.shape)}, so it cannot be {list(pinned)}"
                )
        if symbols.unbound:
            program = program._replace(
                warnings=[f"{DYNAMIC_SHAPES}; --dim sets {', '.join(symbols.unbound)}"]
            )
        imported = import_program(program, name)
        weights = tuple(
            replace(each, values=data.literals.get(each.name, each.values)) for each in imported.graph.weights
        )
    source = AtenSource(program, imported.node_ops, imported.constants)
    return replace(imported.graph, weights=weights, open_source=source)


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except FusionvizError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise FormatError(f"its graph is not in the form that torch.export.save writes ({error!r})") from None


def _given(graph: Mapping[str, Any]) -> list[str]:
    return [value["name"] for kind, value in map(_only, graph["inputs"]) if kind == "as_tensor"]


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    """The schema writes a choice as an object with one key."""
    ((kind, value),) = union.items()
    return kind, value


class _GraphReader:
    def __init__(self, graph: Mapping[str, Any], stored: Mapping[str, str], symbols: Symbols) -> None:
        """`stored` gives the names of the inputs that are weights."""
        self._graph, self._stored, self._symbols = graph, stored, symbols
        self._given = _given(graph)
        self._names = {name: stored.get(name, name) for name in self._given}

    def program(self) -> AtenProgram:
        inputs = [self._tensor(name) for name in self._given if name not in self._stored]
        weights = [self._tensor(name) for name in self._given if name in self._stored]
        nodes = [self._node(number, node) for number, node in enumerate(self._graph["nodes"])]
        outputs = list(tensors_in(list(map(self._argument, self._graph["outputs"]))))
        return AtenProgram(inputs, weights, nodes, outputs)

    def _node(self, number: int, node: Mapping[str, Any]) -> AtenNode:
        schema, arguments, keywords = schema_named(str(node["target"])), [], {}
        for each in node["inputs"]:
            # PyTorch 2.6 does not say which arguments are keywords.
            if each.get("kind") == _KEYWORD or (schema and each["name"] in schema.keywords):
                keywords[each["name"]] = self._argument(each["arg"])
            else:
                arguments.append(self._argument(each["arg"]))
        outputs = [] if node["outputs"] == [{"as_none": True}] else list(map(self._argument, node["outputs"]))
        results = [each for output in outputs for each in (output if isinstance(output, list) else [output])]
        # Each module on the stack is written as "key,path,class".
        innermost = node["metadata"].get("nn_module_stack", "").rpartition(";")[2]
        return AtenNode(
            str(node.get("name") or number),
            str(node["target"]),
            arguments,
            keywords,
            [each if isinstance(each, Tensor) else None for each in results],
            schema,
            module_scope(innermost.partition(",")[2].partition(",")[0]),
            (self._strides([each["arg"] for each in node["inputs"][:1]]), self._strides(node["outputs"][:1])),
        )

    def _strides(self, first: list[Any]) -> list[int]:
        described = [
            self._graph["tensor_values"][each["as_tensor"]["name"]] for each in first if "as_tensor" in each
        ]
        return [self._argument(stride) for each in described for stride in each.get("strides", ())]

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
            case "as_expr", {"expr_str": expression, "hint": hint}:
                kind, value = _only(hint) if hint else ("as_int", None)
                if (bound := self._symbols.value(expression)) is not None:
                    return int(bound) if kind == "as_int" else bound
                return value
            case "as_scalar_type", number:
                return TorchName(_DTYPES[number])
            case "as_device", _:
                return TorchName("cpu")
            case "as_graph", {"graph": graph}:
                return _GraphReader(graph, {}, self._symbols).program()
        return None

    def _tensor(self, name: str) -> Tensor:
        described = self._graph["tensor_values"][name]
        shape = tuple(int(known_size(self._argument(size), name)) for size in described["sizes"])
        return Tensor(
            self._names.get(name, result_name(name)), shape, dtype_named(_DTYPES[described["dtype"]])
        )
