"""Takes exact edges from the file of PyTorch's `ExecutionTraceObserver`, which tells each tensor's memory."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fusionviz.importers.profile.actions import Blank, Launch, TraceAction, ViewCall
from fusionviz.importers.profile.events import CallRecord, Step, TracedCall, dtype_named
from fusionviz.importers.profile.layouts import Strided, layouts_in
from fusionviz.importers.profile.values import Contents, LinkedCall, Reading, written

_OUTER_COMMAS = re.compile(r",(?![^\[(]*[\])])")


def add_identities(step: Step, launches: Sequence[TracedCall], execution: Mapping[str, Any]) -> str | None:
    """Give each call the arguments and results of its record, or else say why that cannot be done."""
    records = {}
    for node in execution["nodes"]:
        if "attrs" not in node or "strides" not in node["inputs"]:
            return "has no strides; record it with a newer PyTorch"
        attributes = {each["name"]: each["value"] for each in node["attrs"]}
        if attributes.get("op_schema"):
            records[attributes.get("rf_id"), node["name"]] = node, attributes["op_schema"]
    calls = (each for root in step.calls for each in root.tree())
    found = {each: records.get((each.details.get("Record function id"), each.name)) for each in calls}
    if missing := next((each for each in launches if not found[each]), None):
        return "is of another run" if missing.operator else f"does not tell what {missing.name} writes"
    for call, record in found.items():
        call.record = _record(call, *record) if record else None
    return None


def _record(call: TracedCall, node: Mapping[str, Any], schema: str) -> CallRecord:
    """The profile's numbers are kept, since the execution trace rounds them."""
    pairs = zip(call.arguments(), _values(node["inputs"]), strict=True)
    arguments = tuple(exact if own is None or any(layouts_in(own)) else own for own, exact in pairs)
    parameters = _OUTER_COMMAS.split(schema.partition("(")[2].rpartition(") ->")[0].replace("*, ", ""))
    writes = tuple(each for each, parameter in zip(arguments, parameters, strict=False) if "!" in parameter)
    return CallRecord(arguments, tuple(layouts_in((writes, _values(node["outputs"])))))


def _values(columns: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(map(_value, *(columns[key] for key in ("types", "values", "shapes", "strides"))))


def _value(kind: str, value: Any, shape: Any, strides: Any) -> Any:
    if kind.startswith("GenericList["):
        return tuple(map(_value, _OUTER_COMMAS.split(kind[12:-1]), value, shape, strides))
    if kind.startswith("Tensor(") and (dtype := dtype_named(kind[7:-1])):
        _, storage, offset, *_ = value
        return Strided.of(shape, strides, dtype, offset, storage)
    return value if kind in ("String", "Int", "Double", "Bool") else None


def exact_nodes(actions: Sequence[TraceAction]) -> list[LinkedCall]:
    memory: dict[int | None, Contents] = {}

    def held(layout: Strided) -> Contents:
        """Memory that no call has written is as large as the reads of it show."""
        value = memory.setdefault(layout.storage, Contents(layout.surrounding()))
        if not value.producer and layout.offset + layout.span > value.layout.elements:
            value.layout = layout.surrounding()
        return value

    nodes, single_numbers = [], set[Strided]()
    for action in actions:
        if isinstance(action, ViewCall):
            held(action.base)
        elif isinstance(action, Blank) and action.call.record:
            for each in action.call.record.results:
                memory[each.storage] = Contents(each.surrounding())
        elif isinstance(action, Launch) and action.call.record:
            nodes.append(node := LinkedCall.of(action))
            tensors = node.tensors
            for at in node.read_positions:
                # A number from Python is wrapped in a tensor, which may get the identity of freed memory.
                is_number = not tensors[at].shape and tensors[at] not in single_numbers
                value = Contents(tensors[at].packed()) if is_number else held(tensors[at])
                node.add_read(at, Reading(value, value.layout if is_number else tensors[at]))
            node.classify_sources()
            operands = {each.storage for each in tensors if each.elements}
            for each in dict.fromkeys(each for each in action.call.record.results if each.elements):
                old = held(each) if each.storage in operands else Contents(each.surrounding())
                memory[each.storage] = written(old, each, node)
        if action.call.record:
            single_numbers.update(each for each in action.call.record.results if not each.shape)
    return nodes
