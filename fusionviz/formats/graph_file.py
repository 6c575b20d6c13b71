"""The graph file: `"format": "fusionviz.graph"`."""

from dataclasses import replace
from math import isfinite
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from fusionviz.cost.dtypes import retyped
from fusionviz.cost.rules import rules_of
from fusionviz.formats.hardware_file import hardware_data, is_preset, read_hardware
from fusionviz.formats.schema import VERSION, Name, Number, Record, Whole, check
from fusionviz.ir.errors import FormatError, located, unknown
from fusionviz.ir.graph import DEFAULT_RULES, Graph, Recipe, build_graph, check_op_count
from fusionviz.ir.op import Op, OpSpec
from fusionviz.ir.tensor import Tensor
from fusionviz.ops import OPS, canonical_kind

FORMAT = "fusionviz.graph"


class TensorEntry(Record):
    name: Name
    shape: list[Whole]
    dtype: str = "float32"
    declared_bytes: Annotated[Whole, Field(ge=0)] | None = None
    values: list[Any] | None = None
    source: str | None = None


class OpEntry(Record):
    """Any further key is one of the op's attributes."""

    model_config = ConfigDict(extra="allow")

    name: Name
    op: Name
    inputs: list[Name]
    flops: Number | None = None
    scope: str = ""


class RecipeEntry(Record):
    template: Name
    settings: dict[str, Any] = Field(default_factory=dict)
    seed: Whole = 0


class GraphFile(Record):
    format: Literal["fusionviz.graph"] = "fusionviz.graph"
    version: Literal[1] = 1
    name: Name | None = None
    inputs: list[TensorEntry] = Field(default_factory=list)
    weights: list[TensorEntry] = Field(default_factory=list)
    ops: list[OpEntry]
    outputs: list[Name] | None = None
    hardware: Any = None
    tensor_bytes: Annotated[Whole, Field(gt=0)] | None = None
    source: str | None = None
    recipe: RecipeEntry | None = None
    what_if_dtype: str | None = None
    what_if_weight_dtype: str | None = None
    rules: Literal["default", "contest"] = "default"
    tensor_ids: list[Annotated[Whole, Field(ge=0)]] = Field(default_factory=list)


def read_graph(data: Any, default_name: str) -> Graph:
    if isinstance(data, dict) and isinstance(data.get("ops"), list):
        check_op_count(len(data["ops"]))
    file = check(GraphFile, data)
    inputs, weights = ([_read_tensor(entry) for entry in entries] for entries in (file.inputs, file.weights))
    specs = [OpSpec(op.name, op.op, op.inputs, op.model_extra or {}, op.flops, op.scope) for op in file.ops]
    graph = build_graph(file.name or default_name, inputs, weights, specs, file.outputs)
    with located("hardware"):
        hardware = None if file.hardware is None else read_hardware(file.hardware, file.tensor_bytes)
    strange = dict.fromkeys(op.op for op in file.ops if canonical_kind(op.op) is None)
    warnings = tuple(unknown("op", kind, OPS) for kind in strange)
    graph = replace(graph, rules=file.rules)
    rules_of(graph).check_graph(graph)
    if file.tensor_ids and not len(graph.tensor) == len(file.tensor_ids) == len(set(file.tensor_ids)):
        raise FormatError(
            f"tensor_ids: it must give {len(graph.tensor)} different numbers, one for each tensor"
        )
    recipe = Recipe(**dict(file.recipe)) if file.recipe else None
    graph = replace(graph, tensor_ids=tuple(file.tensor_ids), recipe=recipe)
    graph = replace(
        graph, hardware=hardware, tensor_bytes=file.tensor_bytes, source=file.source, import_warnings=warnings
    )
    with located("what_if_dtype"):
        return retyped(graph, file.what_if_dtype, file.what_if_weight_dtype)


def _read_tensor(entry: TensorEntry) -> Tensor:
    with located(f"tensor {entry.name!r}"):
        try:
            values = entry.values and tuple(
                item if isinstance(item, int) else float(item) for item in entry.values
            )
        except (TypeError, ValueError):
            raise FormatError("'values' must be a flat list of numbers") from None
        return Tensor(
            entry.name, tuple(entry.shape), entry.dtype, entry.declared_bytes, values or None, entry.source
        )


def graph_data(graph: Graph) -> dict[str, Any]:
    loaded = retyped(graph, None)
    hardware: Any = graph.hardware
    if hardware is not None:
        hardware = hardware.name if is_preset(hardware, graph.tensor_bytes) else hardware_data(hardware)
    return without_none(
        format=FORMAT,
        version=VERSION,
        name=graph.name,
        inputs=[_tensor_data(tensor) for tensor in loaded.inputs],
        weights=[_tensor_data(tensor) for tensor in loaded.weights],
        ops=[_op_data(op) for op in loaded.listed_ops],
        outputs=list(graph.outputs),
        hardware=hardware,
        tensor_bytes=graph.tensor_bytes,
        source=graph.source,
        recipe=graph.recipe and graph.recipe._asdict(),
        what_if_dtype=graph.what_if_dtype,
        what_if_weight_dtype=graph.what_if_weight_dtype,
        rules=None if graph.rules == DEFAULT_RULES else graph.rules,
        tensor_ids=graph.tensor_ids or None,
    )


def _tensor_data(tensor: Tensor) -> dict[str, Any]:
    return without_none(
        name=tensor.name,
        shape=tensor.shape,
        dtype=tensor.dtype,
        declared_bytes=tensor.declared_bytes,
        # JSON has no infinity, and attention masks are made of it.
        values=tensor.values and [value if isfinite(value) else str(value) for value in tensor.values],
        source=tensor.source,
    )


def _op_data(op: Op) -> dict[str, Any]:
    head = {"name": op.name, "op": op.kind, "inputs": op.inputs}
    return head | dict(op.attrs) | without_none(flops=op.flops, scope=op.scope or None)


def without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
