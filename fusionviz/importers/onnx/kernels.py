"""Writes and reads ONNX models in which each kernel of a schedule is a local function."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from fusionviz.cost.results import ScheduleCost
from fusionviz.formats.graph_file import graph_data, without_none
from fusionviz.formats.hardware_file import hardware_data
from fusionviz.formats.project_file import read_project
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.formats.text import parse_json
from fusionviz.importers.onnx.band_nodes import LEAST_OPSET, band_nodes
from fusionviz.importers.onnx.op_nodes import OpNodes, stored_array
from fusionviz.ir.errors import FormatError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import kernel_label
from fusionviz.project.project import FIRST_SCHEDULE, Project
from fusionviz.tiling.dataflow import Dataflow

DOMAIN = "fusionviz"
MAX_BYTES = 2**31 - 2**26
"""The limit on the weights in one file, since a protobuf message holds at most 2 GiB."""

_IR_VERSION = 10  # The first with metadata on nodes and functions.
_GRAPH, _HARDWARE, _KERNEL = (f"{DOMAIN}.{key}" for key in ("graph", "hardware", "kernel"))
_OP, _RESULT, _COPY_OF = (f"{DOMAIN}.{key}" for key in ("op", "result", "copy_of"))


def scheduled_model(flow: Dataflow, cost: ScheduleCost, flat: OpNodes) -> onnx.ModelProto:
    """A weight without values, or beyond what one file holds, becomes an input."""
    graph, opsets = (
        flow.graph,
        [helper.make_opsetid(*each) for each in flat.opsets.items() if each[0] != DOMAIN],
    )

    def described(name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            flat.value[name], flat.types[flat.value[name]], graph.tensor[name].shape
        )

    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name=DOMAIN)
    model.opset_import.extend([*opsets, helper.make_opsetid(DOMAIN, 1)])
    model.ir_version = max(_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model.graph.name = graph.name
    model.functions.extend(flat.functions)
    model.graph.input.extend(described(tensor.name) for tensor in graph.inputs)
    model.graph.output.extend(map(described, graph.outputs))
    room = MAX_BYTES
    bands = _computed_bands(graph, flat)
    for weight in graph.weights:
        if weight.name in bands:
            model.graph.value_info.append(described(weight.name))
        elif (array := flat.constant(weight.name)) is None or array.nbytes > room:
            model.graph.input.append(described(weight.name))
        else:
            model.graph.initializer.append(numpy_helper.from_array(array, weight.name))
            room -= array.nbytes

    passed = {name for boundary in flow.boundaries for name in boundary.reads} | graph.output_set
    for index, entry in enumerate(schedule_data(flow.schedule, graph)["kernels"]):
        label, ops, priced = kernel_label(index), graph.in_order(entry["ops"]), cost.kernels[index]
        leaving = [name for name in ops if flow.home[name] == index and name in passed]
        inputs = [flat.value[name] for name in flow.boundaries[index].reads if name not in bands]
        results = [flat.value[name] for name in leaving or ops[-1:]]
        read = dict.fromkeys(source for name in ops for source in graph.op[name].inputs)
        nodes = [node for name in read for node in bands.get(name, ())]
        nodes += [node for name in ops for node in _tagged(flat, graph.op[name], flow.home[name], index)]
        function = helper.make_function(DOMAIN, label, inputs, results, nodes, opsets)
        figures = {"tile": priced.tile, "depth": priced.depth, "resident": priced.resident}
        figures |= without_none(split=priced.split, depths=dict(priced.depths) or None)
        figures |= {key: entry.get(key, ()) for key in ("retain", "release")}
        _note(
            function,
            {_KERNEL: _json(entry)} | {f"{DOMAIN}.{key}": _json(each) for key, each in figures.items()},
        )
        model.functions.append(function)
        outputs = results if leaving else [f"{label}/unused"]
        model.graph.node.append(helper.make_node(label, inputs, outputs, label, domain=DOMAIN))
        model.graph.value_info.extend(described(name) for name in leaving if name not in graph.output_set)
    _note(
        model,
        {
            _GRAPH: _json(graph_data(replace(graph, source=None))),
            _HARDWARE: _json(hardware_data(cost.hardware)),
        },
    )
    return model


def _computed_bands(graph: Graph, flat: OpNodes) -> dict[str, list[onnx.NodeProto]]:
    """The nodes with which a kernel computes each band that it reads."""
    return {
        each.name: band_nodes(each.name, each.shape, each.band, flat.types[each.name])
        for each in graph.weights
        if each.band and each.name not in graph.output_set and flat.opsets.get("", 1) >= LEAST_OPSET
    }


def _tagged(flat: OpNodes, op: Op, home: int, kernel: int) -> list[onnx.NodeProto]:
    nodes = flat.nodes(op)
    for node in nodes:
        theirs = {key: text for key, text in _notes(node).items() if not key.startswith(f"{DOMAIN}.")}
        del node.metadata_props[:]
        _note(node, theirs | {_OP: op.name} | ({_COPY_OF: kernel_label(home)} if home != kernel else {}))
    _note(nodes[-1], {_RESULT: flat.value[op.name]})
    nodes[-1].name = op.name
    return nodes


def has_schedule(model: onnx.ModelProto) -> bool:
    """Whether the model still has its schedule. It has not if a tool has inlined a kernel or added a node."""
    return _GRAPH in _notes(model) and all(node.domain == DOMAIN for node in model.graph.node)


def read_scheduled(model: onnx.ModelProto, name: str) -> Project:
    functions = {each.name: _notes(each) for each in model.functions if each.domain == DOMAIN}
    notes = _notes(model)
    with located("its fusionviz metadata"):
        kernels = [_parsed(functions.get(call.op_type, {}), _KERNEL) for call in model.graph.node]
        data = {"graph": _parsed(notes, _GRAPH), "hardware": _parsed(notes, _HARDWARE)}
        return read_project(data | {"schedules": {FIRST_SCHEDULE: {"kernels": kernels}}}, name)


def nodes_of_scheduled(model: onnx.ModelProto, path: Path | None) -> OpNodes:
    """The nodes of each op in an exported model. Recomputed copies are left out."""
    nodes: dict[str, list[bytes]] = {}
    named = (*model.graph.input, *model.graph.initializer, *model.graph.value_info)
    value = {each.name: each.name for each in named}
    for node in (node for function in model.functions for node in function.node):
        if _OP in (notes := _notes(node)) and _COPY_OF not in notes:
            nodes.setdefault(notes[_OP], []).append(node.SerializeToString())
            value[notes[_OP]] = notes.get(_RESULT, "")
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    types = {name: tensor.data_type for name, tensor in stored.items()} | {
        each.name: each.type.tensor_type.elem_type
        for each in (*model.graph.input, *model.graph.value_info, *model.graph.output)
    }
    return OpNodes(
        lambda op: [onnx.NodeProto.FromString(node) for node in nodes[op.name]],
        value,
        types,
        {each.domain: each.version for each in model.opset_import},
        lambda name: stored_array(stored[name], path) if name in stored else None,
        [function for function in model.functions if function.domain != DOMAIN],
    )


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _parsed(notes: Mapping[str, str], key: str) -> Any:
    if key not in notes:
        raise FormatError(f"{key} is missing")
    return parse_json(notes[key].encode())


def _notes(proto: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def _note(proto: Any, notes: Mapping[str, str]) -> None:
    for key, text in notes.items():
        proto.metadata_props.add(key=key, value=text)
