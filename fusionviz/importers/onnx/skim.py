"""Parses a model without reading its weights.

The protobuf library can only parse a whole message, which costs twice the file in memory. So the few
fields that lead to tensors are walked here, large payloads are stepped over, and the library parses
the rest.
"""

import io
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError, Message

from fusionviz.ir.errors import FormatError

KEPT_BYTES = 16 * 1024
"""Tensors up to this size keep their values: shape arithmetic may need them."""

_MOST_MASK_BYTES, _PROBES = 2**26, 32
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}
_PAYLOADS = (
    "float_data",
    "int32_data",
    "string_data",
    "int64_data",
    "raw_data",
    "double_data",
    "uint64_data",
)
_PAYLOAD_FIELDS = {onnx.TensorProto.DESCRIPTOR.fields_by_name[name].number for name in _PAYLOADS}
_PATHS = {
    "ModelProto": ("graph",),
    "GraphProto": ("node", "initializer"),
    "NodeProto": ("attribute",),
    "AttributeProto": ("t",),
}
_CHILDREN = {
    (message, field.number): field.message_type.name
    for message, names in _PATHS.items()
    for field in map(getattr(onnx, message).DESCRIPTOR.fields_by_name.get, names)
}
_DAMAGED = "it starts like an ONNX model, but is damaged or cut short"


def skim(stream: BinaryIO) -> onnx.ModelProto:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(_copy(stream, size, "ModelProto"))
    except DecodeError:
        raise FormatError(_DAMAGED) from None
    if not model.graph.node:
        raise FormatError("it is not an ONNX model, or its graph has no nodes")
    if not _has_valid_text(model) or not all(0 <= each.version < 2**31 for each in model.opset_import):
        raise FormatError(_DAMAGED)
    return model


def _has_valid_text(message: Message) -> bool:
    """The library hands over a name that is not UTF-8 as bytes."""
    for field, value in message.ListFields():
        items = (value,) if isinstance(value, str | bytes | Message) else value
        if field.type == field.TYPE_MESSAGE and not all(map(_has_valid_text, items)):
            return False
        if field.type == field.TYPE_STRING and field.name != "doc_string" and bytes in map(type, items):
            return False
    return True


def _copy(stream: BinaryIO, end: int, message: str) -> bytes:
    kept = bytearray()
    while stream.tell() < end:
        tag = _read_varint(stream)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            kept += _varint(tag) + _varint(_read_varint(stream))
        elif wire_type in _FIXED_SIZES:
            kept += _varint(tag) + stream.read(_FIXED_SIZES[wire_type])
        elif wire_type != _LENGTH_DELIMITED or (length := _read_varint(stream)) > end - stream.tell():
            raise FormatError(_DAMAGED)
        elif message == "TensorProto" and number in _PAYLOAD_FIELDS and not _is_needed(stream, length):
            stream.seek(length, io.SEEK_CUR)
        else:
            child = _CHILDREN.get((message, number)) if length > KEPT_BYTES else None
            body = _copy(stream, stream.tell() + length, child) if child else stream.read(length)
            kept += _varint(tag) + _varint(len(body)) + body
    return bytes(kept)


def _is_needed(stream: BinaryIO, length: int) -> bool:
    """Whether to keep the payload that comes next: it is small, or it has the long runs of a stored mask."""
    if not KEPT_BYTES < length <= _MOST_MASK_BYTES:
        return length <= KEPT_BYTES
    start, probes = stream.tell(), []
    for number in range(_PROBES):
        # The golden ratio spreads the probes over the columns, whatever the length of a row.
        stream.seek(start + int(number * 0.618034 % 1 * (length - 32)) // 8 * 8)
        probes.append(stream.read(32))
    stream.seek(start)
    runs = [probe for probe in probes if probe[8:] == probe[:-8]]
    return 2 * len(runs) > _PROBES and len(set(runs)) <= 2 and len(set(probes)) > 1


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise FormatError(_DAMAGED)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
