"""The graph file: `"format": "fusionviz.graph"`."""

from dataclasses import replace
from math import isfinite
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from fusionviz.cost.dtypes import retyped
from fusionviz.cost.rules import rules_of
from fusionviz.formats.hardware_file import hardware_data, is_preset, read_hardware
from fusionviz.formats.profile_file import ProfiledStepEntry, profile_data
from fusionviz.formats.schema import VERSION, Name, Number, Record, Whole, check
from fusionviz.ir.errors import FormatError, listing, located, unknown
from fusionviz.ir.graph import (
    DEFAULT_RULES,
    Decomposition,
    Graph,
    Recipe,
    TypedText,
    build_graph,
    check_op_count,
)
from fusionviz.ir.limits import MAX_ELEMENTS
from fusionviz.ir.op import Op, OpSpec
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.migrations.former_graphs import is_opaque_scatter
from fusionviz.ops import OPS, canonical_kind

FORMAT = "fusionviz.graph"

Offset = Annotated[Whole, Field(ge=-MAX_ELEMENTS, le=MAX_ELEMENTS)]
Infinity = Literal["inf", "-inf"]


class BandEntry(Record):
    """An element is `inside` where lower <= column - row <= upper, and `outside` elsewhere."""

    lower: Offset | None = None
    upper: Offset | None = None
    inside: Number | Infinity = 0
    outside: Number | Infinity = "-inf"


class TensorEntry(Record):
    name: Name
    shape: list[Whole]
    dtype: str = "float32"
    declared_bytes: Annotated[Whole, Field(ge=0)] | None = None
    values: list[Any] | None = None
    source: str | None = None
    band: BandEntry | None = None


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


class DecompositionEntry(Record):
    results: Annotated[list[Name], Field(min_length=1)]
    inputs: list[Name]
    ops: list[Name]


class TextEntry(Record):
    code: str
    lines: dict[Name, list[Whole]] = Field(default_factory=dict)
    sizes: dict[Name, Annotated[Whole, Field(gt=0)]] = Field(default_factory=dict)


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
    decompositions: list[DecompositionEntry] = Field(default_factory=list)
    origins: dict[Name, Name] = Field(default_factory=dict)
    import_revision: Whole = 0
    from_pytorch: bool = False
    profile: ProfiledStepEntry | None = None
    text: TextEntry | None = None


def read_graph(data: Any, default_name: str) -> Graph:
    if isinstance(data, dict) and isinstance(data.get("ops"), list):
        check_op_count(len(data["ops"]))
    file = check(GraphFile, data)
    inputs, weights = ([_read_tensor(entry) for entry in entries] for entries in (file.inputs, file.weights))
    for tensor in inputs:
        if tensor.band:
            raise FormatError(f"tensor {tensor.name!r}: only a weight can have a 'band'")
    graph = build_graph(file.name or default_name, inputs, weights, list(map(_spec, file.ops)), file.outputs)
    with located("hardware"):
        hardware = None if file.hardware is None else read_hardware(file.hardware, file.tensor_bytes)
    strange = dict.fromkeys(op.op for op in file.ops if canonical_kind(op.op) is None)
    warnings = tuple(unknown("op", kind, OPS) for kind in strange)
    if bare := [op.name for op in file.ops if is_opaque_scatter(op.op, op.model_extra or {})]:
        advice = "give it 'axes', and the data, the updates and the indices as its inputs"
        warnings += (f"the scatter {listing(bare)} is opaque; to price it as an update, {advice}",)
    graph = replace(graph, rules=file.rules)
    rules_of(graph).check_graph(graph)
    if file.tensor_ids and not len(graph.tensor) == len(file.tensor_ids) == len(set(file.tensor_ids)):
        raise FormatError(
            f"tensor_ids: it must give {len(graph.tensor)} different numbers, one for each tensor"
        )
    recipe = Recipe(**dict(file.recipe)) if file.recipe else None
    profile = file.profile.profile() if file.profile else None
    graph = replace(graph, tensor_ids=tuple(file.tensor_ids), recipe=recipe, profile=profile)
    graph = replace(graph, decompositions=_read_decompositions(file.decompositions, graph))
    # The second release recorded no revision, but only its imports have decompositions.
    revision = file.import_revision or int(bool(graph.decompositions))
    graph = replace(graph, origins=file.origins, import_revision=revision, from_pytorch=file.from_pytorch)
    graph = replace(
        graph, hardware=hardware, tensor_bytes=file.tensor_bytes, source=file.source, import_warnings=warnings
    )
    if file.text:
        graph = replace(graph, text=TypedText(file.text.code, file.text.lines), dims=file.text.sizes)
    with located("what_if_dtype"):
        return retyped(graph, file.what_if_dtype, file.what_if_weight_dtype)


def _spec(op: OpEntry) -> OpSpec:
    attrs = op.model_extra or {}
    if is_opaque_scatter(op.op, attrs):
        return OpSpec(op.name, "opaque", op.inputs, {"original": op.op, **attrs}, op.flops, op.scope)
    return OpSpec(op.name, op.op, op.inputs, attrs, op.flops, op.scope)


def _read_tensor(entry: TensorEntry) -> Tensor:
    with located(f"tensor {entry.name!r}"):
        try:
            values = entry.values and tuple(
                item if isinstance(item, int) else float(item) for item in entry.values
            )
        except (TypeError, ValueError):
            raise FormatError("'values' must be a flat list of numbers") from None
        if entry.band and values:
            raise FormatError("give 'values' or a 'band', not both")
        band = _read_band(entry.band) if entry.band else None
        return Tensor(
            entry.name,
            tuple(entry.shape),
            entry.dtype,
            entry.declared_bytes,
            values or None,
            entry.source,
            band,
        )


def _read_band(entry: BandEntry) -> Band:
    if entry.lower is not None and entry.upper is not None and entry.lower > entry.upper:
        raise FormatError(f"the band's 'lower' ({entry.lower}) is above its 'upper' ({entry.upper})")
    return Band(entry.lower, entry.upper, float(entry.inside), float(entry.outside))


def _read_decompositions(entries: list[DecompositionEntry], graph: Graph) -> tuple[Decomposition, ...]:
    """Those whose ops are all still there. The file may have been edited since the model was imported."""
    return tuple(
        Decomposition(tuple(entry.results), tuple(entry.inputs), tuple(entry.ops))
        for entry in entries
        if graph.op.keys() >= set(entry.ops) >= set(entry.results)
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
        decompositions=[each._asdict() for each in graph.decompositions] or None,
        origins={name: node for name, node in graph.origins.items() if node != name} or None,
        import_revision=graph.import_revision or None,
        from_pytorch=graph.from_pytorch or None,
        profile=graph.profile and profile_data(graph.profile),
        text=graph.text and {"code": graph.text.code, "lines": graph.text.lines, "sizes": graph.dims},
    )


def _tensor_data(tensor: Tensor) -> dict[str, Any]:
    return without_none(
        name=tensor.name,
        shape=tensor.shape,
        dtype=tensor.dtype,
        declared_bytes=tensor.declared_bytes,
        values=tensor.values and list(map(_number_data, tensor.values)),
        source=tensor.source,
        band=tensor.band and _band_data(tensor.band),
    )


def _band_data(band: Band) -> dict[str, Any]:
    inside, outside = map(_number_data, (band.inside, band.outside))
    return without_none(lower=band.lower, upper=band.upper, inside=inside, outside=outside)


def _number_data(value: float) -> float | str:
    """JSON has no infinity, and attention masks are made of it."""
    return value if isfinite(value) else str(value)


def _op_data(op: Op) -> dict[str, Any]:
    head = {"name": op.name, "op": op.kind, "inputs": op.inputs}
    return head | dict(op.attrs) | without_none(flops=op.flops, scope=op.scope or None)


def without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
