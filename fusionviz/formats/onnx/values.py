"""Gives every value of a model a shape, node by node, and folds what does not depend on the inputs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import isfinite, prod
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference

from fusionviz.formats.onnx import opaque
from fusionviz.formats.onnx.subgraphs import bodies, every_node, names_a_file
from fusionviz.formats.unbound import SizesNeededError
from fusionviz.ir.errors import FormatError, unknown
from fusionviz.ir.limits import MAX_ELEMENTS
from fusionviz.ir.tensor import DTYPE_BITS, Shape

FOLDED_ELEMENTS = 1024
"""Constants up to this size are evaluated, since a shape may depend on them."""

T = TypeVar("T")

_RANDOM_OPS = {
    "RandomNormal",
    "RandomUniform",
    "RandomNormalLike",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_LAYOUT_OPS = {"Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}


@dataclass(frozen=True)
class OnnxValue:
    element_type: int
    shape: Shape
    constant: bool = False
    array: NDArray[Any] | None = None
    source: str | None = None
    """The initializer that this constant only rearranges."""


def operands(node: onnx.NodeProto) -> list[str]:
    """What a node reads: its inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        local = {each.name for each in body.input} | {each.name for each in body.initializer}
        local |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in operands(inner)] + [each.name for each in body.output]
        names += [name for name in dict.fromkeys(used) if name not in local and name not in names]
    return names


def plain_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Those that are numbers, text or lists of numbers."""
    attrs: dict[str, Any] = {}
    for attribute in node.attribute:
        value = (
            helper.get_attribute_value(attribute) if attribute.type and not attribute.ref_attr_name else None
        )
        items = value if isinstance(value, list) else [value]
        if isinstance(value, bytes):
            attrs[attribute.name] = value.decode(errors="replace")
        elif all(isinstance(item, int | float) and isfinite(item) for item in items):
            attrs[attribute.name] = value
    return attrs


@cache
def dtype_of(element_type: int) -> str:
    known = element_type in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(element_type).lower() if known else ""
    if name in DTYPE_BITS:
        return name
    # Only the width matters, so a type that has no entry here takes that of a similar type.
    by_prefix = {"float8": "float8", "float4": "float4", "double": "float64", "complex": "float64"}
    by_prefix |= {"int2": "int4", "uint2": "uint4"}
    return next((dtype for prefix, dtype in by_prefix.items() if name.startswith(prefix)), "float32")


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def evaluator_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Any:
    """ONNX's own implementation of one node."""
    from onnx.reference import ReferenceEvaluator

    from fusionviz.formats.onnx.max_pool import MaxPool

    if names_a_file([node]):
        raise ValueError("it holds external data")
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    inputs = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(operands(node))]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return ReferenceEvaluator(graph, opsets=dict(opsets), new_ops=[MaxPool] if len(outputs) > 1 else None)


def run_node(
    node: onnx.NodeProto, feeds: Mapping[str, NDArray[Any]], opsets: Mapping[str, int]
) -> dict[str, NDArray[Any]]:
    with np.errstate(all="ignore"):
        results = evaluator_of(node, opsets).run(None, dict(feeds))
    pairs = zip(filter(None, node.output), results, strict=False)
    return {name: np.asarray(result) for name, result in pairs if isinstance(result, np.ndarray | np.generic)}


class OnnxValues(dict[str, OnnxValue]):
    """The values of one model by name, filled in as its nodes are visited in order."""

    def __init__(
        self, model: onnx.ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self.opsets = {
            "" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import
        }
        self._guessed: set[str] = set()
        """OnnxValues whose shape or type rests on a guess about an unknown op."""
        self._known: dict[Hashable, list[Any]] = {}
        self._model, self._dims, self._pins = model, dict(dims), shapes
        graph = model.graph
        self._declared = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
        self._used = {each.name for each in graph.output}
        self.expect(graph.node)
        for tensor in graph.initializer:
            self[tensor.name] = _stored(tensor)
        for sparse in graph.sparse_initializer:
            self[sparse.values.name] = OnnxValue(sparse.values.data_type, tuple(sparse.dims), constant=True)
        self.inputs = [each.name for each in graph.input if each.name not in self]
        self._bind_inputs([each for each in graph.input if each.name not in self])

    def expect(self, nodes: Sequence[onnx.NodeProto]) -> None:
        """Note what these nodes read. A result that no node reads is given no value."""
        self._used.update(name for node in nodes for name in operands(node))

    def shapes_read_by(self, node: onnx.NodeProto) -> list[Shape]:
        return [self[name].shape if name else () for name in node.input]

    def visit(self, node: onnx.NodeProto) -> bool:
        """Work out the node's results. True if it folds away."""
        names = operands(node)
        for name in names:
            if name not in self:
                raise FormatError(f"it reads {name!r}, which no input, weight or earlier node provides")
        if not any(node.output):
            raise FormatError("it has no result")
        for name in filter(self.__contains__, node.output):
            raise FormatError(f"{name!r} is given a value twice")
        kind = node.op_type if is_standard(node) else ""
        if kind == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self[node.output[0]] = _stored(node.attribute[0].t)
            return True
        if kind in ("Shape", "Size") and names:
            array = _shape_value(node, self[names[0]].shape)
            self[node.output[0]] = OnnxValue(onnx.TensorProto.INT64, array.shape, True, array)
            return True

        folds = bool(kind) and kind not in _RANDOM_OPS and all(self[name].constant for name in names)
        signature = self._signature(node, names)
        types = self._memoized(self._infer, signature, node, names)
        shapes = {name: _static_shape(each) for name, each in (types or {}).items()}
        small = all(shape is None or prod(shape) <= FOLDED_ELEMENTS for shape in shapes.values())
        if folds and not small and _inflates(kind, self[names[0]] if names else None):
            folds = False
        if not self._guessed.isdisjoint(names):
            self._guessed.update(node.output)
        arrays = (
            (self._memoized(self._evaluate, signature, node, names) or {})
            if folds and small and types is not None
            else {}
        )
        source = (self[names[0]].source or names[0]) if folds and kind in _LAYOUT_OPS else None
        for name in filter(self._used.__contains__, node.output):
            if name in arrays:
                array = arrays[name]
                self[name] = OnnxValue(
                    helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, True, array, source
                )
            else:
                self[name] = OnnxValue(*self._result_type(node, name, types), folds, None, source)
        return folds

    def _signature(self, node: onnx.NodeProto, names: list[str]) -> Hashable:
        """Equal for nodes that must give the same results, such as those of repeated layers."""
        values = (self[name] for name in names)
        given = (
            (each.element_type, each.shape, None if each.array is None else each.array.tobytes())
            for each in values
        )
        wiring = tuple(map(bool, node.input)), tuple(map(bool, node.output))
        return (
            node.domain,
            node.op_type,
            wiring,
            *(each.SerializeToString() for each in node.attribute),
            *given,
        )

    def _memoized(
        self,
        work: Callable[[onnx.NodeProto, list[str]], dict[str, T] | None],
        signature: Hashable,
        node: onnx.NodeProto,
        names: list[str],
    ) -> dict[str, T] | None:
        """What `work` gives for the node's results, reused from an earlier node with the same signature."""
        if (key := (work.__name__, signature)) not in self._known:
            if (results := work(node, names)) is None:
                return None
            self._known[key] = [results.get(name) for name in node.output]
        return {
            name: result
            for name, result in zip(node.output, self._known[key], strict=True)
            if result is not None
        }

    def _bind_inputs(self, inputs: Sequence[onnx.ValueInfoProto]) -> None:
        symbols = {
            dim.dim_param: None for each in inputs for dim in each.type.tensor_type.shape.dim if dim.dim_param
        }
        for name, size in self._dims.items():
            if name not in symbols:
                raise FormatError(
                    unknown("dimension", name, symbols) if symbols else "the model has no symbolic dimension"
                )
            if not 1 <= size <= MAX_ELEMENTS:
                raise FormatError(f"dimension {name!r} must be from 1 to 2^50, not {size}")
        tensors = [*(each.name for each in inputs), *self._used]
        inner = (
            {name for node in every_node(self._model.graph.node) for name in node.output}
            if self._pins
            else ()
        )
        for name, pinned in self._pins.items():
            if name not in tensors and not any(name.endswith(f"/{each}") for each in inner):
                raise FormatError(unknown("tensor", name, tensors))
            if not all(0 <= extent <= MAX_ELEMENTS for extent in pinned):
                raise FormatError(f"the shape given for {name!r} must have extents from 0 to 2^50")
        for each in inputs:
            if each.name in self._pins:
                self._learn_from_pin(each.name, each.type.tensor_type)

        open_dims: dict[str, None] = {}
        open_shapes = {}
        for each in inputs:
            declared = each.type.tensor_type
            shape = (
                tuple(self._pins[each.name])
                if each.name in self._pins
                else _static_shape(declared, self._dims)
            )
            if shape is not None:
                self[each.name] = OnnxValue(declared.elem_type, shape)
            elif declared.HasField("shape") and all(_is_fixed(d) or d.dim_param for d in declared.shape.dim):
                open_dims |= {
                    d.dim_param: None for d in declared.shape.dim if d.dim_param not in ("", *self._dims)
                }
            else:
                open_shapes[each.name] = _known_part(declared)
        if open_dims or open_shapes:
            raise SizesNeededError(list(open_dims), open_shapes)

    def _learn_from_pin(self, name: str, declared: onnx.TypeProto.Tensor) -> None:
        pinned = self._pins[name]
        _check_pin(name, declared, pinned, self._dims)
        for dim, size in zip(declared.shape.dim, pinned, strict=False):
            if dim.dim_param:
                self._dims.setdefault(dim.dim_param, size)

    def _infer(self, node: onnx.NodeProto, names: list[str]) -> dict[str, onnx.TypeProto.Tensor] | None:
        """The results' types by ONNX's inference. None for an op that ONNX does not know."""
        domain = "" if is_standard(node) else node.domain
        if domain == opaque.RUNTIME_DOMAIN and node.op_type in opaque.STANDARD_EQUIVALENTS:
            kind, count = opaque.STANDARD_EQUIVALENTS[node.op_type]
            plain = helper.make_node(kind, node.input[:count], node.output)
            plain.attribute.extend(each for each in node.attribute if not each.name.startswith("activation"))
            return self._infer(plain, operands(plain))
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opsets.get(domain, 1), domain)
        except onnx.defs.SchemaError:
            return self._infer_unknown(node)
        types = {
            name: helper.make_tensor_type_proto(self[name].element_type, self[name].shape) for name in names
        }
        if node.op_type == "STFT" and len((signal := self[names[0]]).shape) == 2:
            # PyTorch leaves out a real signal's last axis, and ONNX Runtime accepts that.
            types[names[0]] = helper.make_tensor_type_proto(signal.element_type, (*signal.shape, 1))
        data = {name: numpy_helper.from_array(array, name) for name, array in self._arrays(names)}
        try:
            if schema.has_type_and_shape_inference_function:
                inferred = shape_inference.infer_node_outputs(
                    schema, node, types, data, opset_imports=list(self._model.opset_import)
                )
            else:  # An op that is defined only as a function is inferred through a model.
                inputs = [helper.make_value_info(name, each) for name, each in types.items()]
                graph = helper.make_graph([node], "node", inputs, [], list(data.values()))
                model = helper.make_model(graph, opset_imports=self._model.opset_import)
                inferred = {
                    each.name: each.type for each in shape_inference.infer_shapes(model).graph.value_info
                }
        except (
            shape_inference.InferenceError,
            onnx.checker.ValidationError,
            ValueError,
            RuntimeError,
        ) as error:
            if not self._guessed.isdisjoint(names):
                return None  # The guess is at fault, not the model.
            shapes = ", ".join(str(list(self[name].shape)) for name in names)
            raise FormatError(f"ONNX rejects it with operands of shape {shapes}: {error}") from None
        return {name: each.tensor_type for name, each in inferred.items()}

    def _infer_unknown(self, node: onnx.NodeProto) -> dict[str, onnx.TypeProto.Tensor] | None:
        """Infers ONNX Runtime's own ops, some of which it writes into the standard domain."""
        given, attrs, known = self.shapes_read_by(node), plain_attributes(node), {}
        floats = (self[name].element_type for name in operands(node) if self[name].element_type in _FLOATS)
        element_type = (
            onnx.TensorProto.UINT8 if node.op_type.startswith(("Quantize", "QLinear")) else next(floats, 1)
        )
        for at, name in enumerate(
            node.output if is_standard(node) or node.domain == opaque.RUNTIME_DOMAIN else ()
        ):
            if at and _static_shape(self._declared.get(name, onnx.TypeProto.Tensor()), self._dims):
                continue  # Only the model knows whether a cache grows, or has a fixed length.
            if (shape := opaque.runtime_shape(node.op_type, given, attrs, at)) is not None:
                known[name] = helper.make_tensor_type_proto(element_type, shape).tensor_type
        if not known:
            self._guessed.update(node.output)
        return known or None

    def _arrays(self, names: list[str]) -> Iterator[tuple[str, NDArray[Any]]]:
        return ((name, array) for name in names if (array := self[name].array) is not None)

    def _evaluate(self, node: onnx.NodeProto, names: list[str]) -> dict[str, NDArray[Any]]:
        feeds = dict(self._arrays(names))
        if len(feeds) < len(set(names)) or any(bodies(node)):  # A Loop's body might never end.
            return {}
        try:
            return run_node(node, feeds, self.opsets)
        except Exception:  # It can raise anything. The constant is then a weight without values.
            return {}

    def _result_type(
        self, node: onnx.NodeProto, name: str, types: Mapping[str, onnx.TypeProto.Tensor] | None
    ) -> tuple[int, Shape]:
        """A result's type and shape: as inferred, else as pinned, else as the model declares it."""
        nothing = onnx.TypeProto.Tensor()
        inferred, declared = (types or {}).get(name, nothing), self._declared.get(name, nothing)
        first = next((self[each] for each in operands(node)), OnnxValue(onnx.TensorProto.FLOAT, ()))
        element_type = inferred.elem_type or declared.elem_type or first.element_type
        pinned = tuple(self._pins[name]) if name in self._pins else None
        if pinned is not None:
            _check_pin(name, inferred, pinned, {})
        for shape in (_static_shape(inferred), pinned, _static_shape(declared, self._dims)):
            if shape is not None:
                return element_type, shape
        if inferred.elem_type and node.op_type != "Dropout":
            raise SizesNeededError(shapes={name: _known_part(inferred)})
        self._guessed.add(name)
        self.warnings.append(
            f"the shape of {name!r} ({node.op_type}) is not known and is taken as {list(first.shape)}; "
            f"pin it if that is wrong"
        )
        return element_type, first.shape


def _inflates(kind: str, operand: OnnxValue | None) -> bool:
    """Whether folding would replace a weight by a wider or repeated one, which the model never moves."""
    if kind in ("Cast", "Expand") and operand is not None:
        # Indices and masks are always folded.
        return operand.element_type not in (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
    return kind == "DequantizeLinear"


def _stored(tensor: onnx.TensorProto) -> OnnxValue:
    shape, array = tuple(tensor.dims), None
    # External data is never opened: its path comes from the file and may lead anywhere.
    if prod(shape) <= FOLDED_ELEMENTS and tensor.data_location != onnx.TensorProto.EXTERNAL:
        try:
            array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            array = None  # Saved without its values.
    return OnnxValue(tensor.data_type, shape, True, array)


def _check_pin(
    name: str, known: onnx.TypeProto.Tensor, pinned: Sequence[int], dims: Mapping[str, int]
) -> None:
    extents = [dim.dim_value if _is_fixed(dim) else dims.get(dim.dim_param) for dim in known.shape.dim]
    agree = len(extents) == len(pinned) and all(a in (None, b) for a, b in zip(extents, pinned, strict=True))
    if known.HasField("shape") and not agree:
        text = ", ".join("?" if extent is None else str(extent) for extent in extents)
        raise FormatError(f"{name!r} has shape [{text}], so it cannot be {list(pinned)}")


def _shape_value(node: onnx.NodeProto, shape: Shape) -> NDArray[np.int64]:
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    value = prod(shape) if node.op_type == "Size" else shape[bounds.get("start") : bounds.get("end")]
    return np.array(value, dtype=np.int64)


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _static_shape(tensor: onnx.TypeProto.Tensor, dims: Mapping[str, int] | None = None) -> Shape | None:
    extents = [
        dim.dim_value if _is_fixed(dim) else (dims or {}).get(dim.dim_param, -1) for dim in tensor.shape.dim
    ]
    return tuple(extents) if tensor.HasField("shape") and -1 not in extents else None


def _known_part(tensor: onnx.TypeProto.Tensor) -> str:
    return ",".join(str(dim.dim_value) if _is_fixed(dim) else "?" for dim in tensor.shape.dim) or "?,..."
