"""Declared shapes, and the sizes that a user gives for what they leave open."""

from collections.abc import Mapping, Sequence

import onnx

from fusionviz.importers.onnx.subgraphs import every_node
from fusionviz.importers.unbound import SizesNeededError
from fusionviz.ir.errors import FormatError, unknown
from fusionviz.ir.limits import MAX_ELEMENTS
from fusionviz.ir.tensor import Shape

Pins = Mapping[str, Sequence[int]]
"""Shapes that a user gives, by the tensor's name."""


def bound_dims(inputs: Sequence[onnx.ValueInfoProto], given: Mapping[str, int], pins: Pins) -> dict[str, int]:
    """The sizes of the symbolic dimensions: those that are given, and those of a pinned input."""
    symbols = {
        dim.dim_param: None for each in inputs for dim in each.type.tensor_type.shape.dim if dim.dim_param
    }
    for name, size in given.items():
        if name not in symbols:
            raise FormatError(
                unknown("dimension", name, symbols) if symbols else "the model has no symbolic dimension"
            )
        if not 1 <= size <= MAX_ELEMENTS:
            raise FormatError(f"dimension {name!r} must be from 1 to 2^50, not {size}")
    dims = dict(given)
    for each in inputs:
        if each.name in pins:
            check_pin(each.name, each.type.tensor_type, pins[each.name], dims)
            for dim, size in zip(each.type.tensor_type.shape.dim, pins[each.name], strict=False):
                if dim.dim_param:
                    dims.setdefault(dim.dim_param, size)
    return dims


def check_pinned_names(graph: onnx.GraphProto, tensors: Sequence[str], pins: Pins) -> None:
    inner = {name for node in every_node(graph.node) for name in node.output} if pins else ()
    for name, pinned in pins.items():
        if name not in tensors and not any(name.endswith(f"/{each}") for each in inner):
            raise FormatError(unknown("tensor", name, tensors))
        if not all(0 <= extent <= MAX_ELEMENTS for extent in pinned):
            raise FormatError(f"the shape given for {name!r} must have extents from 0 to 2^50")


def input_shapes(
    inputs: Sequence[onnx.ValueInfoProto], dims: Mapping[str, int], pins: Pins
) -> dict[str, Shape]:
    """Raises `SizesNeededError` with all that is still open."""
    shapes, open_shapes, open_dims = {}, {}, dict[str, None]()
    for each in inputs:
        declared = each.type.tensor_type
        shape = tuple(pins[each.name]) if each.name in pins else static_shape(declared, dims)
        if shape is not None:
            shapes[each.name] = shape
        elif declared.HasField("shape") and all(_is_fixed(d) or d.dim_param for d in declared.shape.dim):
            open_dims |= {d.dim_param: None for d in declared.shape.dim if d.dim_param not in ("", *dims)}
        else:
            open_shapes[each.name] = known_part(declared)
    if open_dims or open_shapes:
        raise SizesNeededError(list(open_dims), open_shapes)
    return shapes


def check_pin(
    name: str, known: onnx.TypeProto.Tensor, pinned: Sequence[int], dims: Mapping[str, int]
) -> None:
    extents = [dim.dim_value if _is_fixed(dim) else dims.get(dim.dim_param) for dim in known.shape.dim]
    agree = len(extents) == len(pinned) and all(a in (None, b) for a, b in zip(extents, pinned, strict=True))
    if known.HasField("shape") and not agree:
        text = ", ".join("?" if extent is None else str(extent) for extent in extents)
        raise FormatError(f"{name!r} has shape [{text}], so it cannot be {list(pinned)}")


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def static_shape(tensor: onnx.TypeProto.Tensor, dims: Mapping[str, int] | None = None) -> Shape | None:
    extents = [
        dim.dim_value if _is_fixed(dim) else (dims or {}).get(dim.dim_param, -1) for dim in tensor.shape.dim
    ]
    return tuple(extents) if tensor.HasField("shape") and -1 not in extents else None


def known_part(tensor: onnx.TypeProto.Tensor) -> str:
    return ",".join(str(dim.dim_value) if _is_fixed(dim) else "?" for dim in tensor.shape.dim) or "?,..."
