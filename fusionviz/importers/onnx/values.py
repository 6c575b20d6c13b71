"""Gives every value of a model a shape, node by node, and folds what does not depend on the inputs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, prod
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference

from fusionviz.importers.onnx import opaque
from fusionviz.importers.onnx.nodes import (
    RANDOM_OPS,
    dtype_of,
    is_standard,
    operands,
    plain_attributes,
    run_node,
    schema_of,
)
from fusionviz.importers.onnx.sizes import (
    Pins,
    bound_dims,
    check_pin,
    check_pinned_names,
    input_shapes,
    known_part,
    static_shape,
)
from fusionviz.importers.onnx.subgraphs import bodies
from fusionviz.importers.unbound import SizesNeededError
from fusionviz.ir.errors import FormatError, located
from fusionviz.ir.tensor import Shape, Tensor

FOLDED_ELEMENTS = 1024
"""Constants up to this size are evaluated, since a shape may depend on them."""
_KEPT_VALUES = 16
"""Constants up to this size carry their values in the graph; larger ones stay in the model file."""

T = TypeVar("T")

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


class OnnxValues(dict[str, OnnxValue]):
    """The values of one model by name, filled in as its nodes are visited in order."""

    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int], shapes: Pins) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self.opsets = {
            "" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import
        }
        self._guessed: set[str] = set()
        """The values whose shape or type rests on a guess about an unknown op."""
        self.guessed_shapes: set[str] = set()
        """The part of those whose shape does."""
        self._known: dict[Hashable, list[Any]] = {}
        self._model, self._pins = model, shapes
        graph = model.graph
        self._declared = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
        self._outputs = {each.name: each.type.tensor_type for each in graph.output}
        self._used = {each.name for each in graph.output}
        self.expect(graph.node)
        for tensor in graph.initializer:
            self[tensor.name] = _stored(tensor)
        for sparse in graph.sparse_initializer:
            self[sparse.values.name] = OnnxValue(sparse.values.data_type, tuple(sparse.dims), constant=True)
        inputs = [each for each in graph.input if each.name not in self]
        self.inputs = [each.name for each in inputs]
        check_pinned_names(graph, [*self.inputs, *self._used], shapes)
        self._dims = bound_dims(inputs, dims, shapes)
        bound = input_shapes(inputs, self._dims, shapes)
        self.update(
            {each.name: OnnxValue(each.type.tensor_type.elem_type, bound[each.name]) for each in inputs}
        )

    def expect(self, nodes: Sequence[onnx.NodeProto]) -> None:
        """Note what these nodes read. A result that no node reads is given no value."""
        self._used.update(name for node in nodes for name in operands(node))

    def tensor(self, name: str) -> Tensor:
        value, small = self[name], None
        # NumPy knows bfloat16 and the other narrow types only as raw bytes, of kind "V".
        if (
            value.array is not None
            and 0 < value.array.size <= _KEPT_VALUES
            and value.array.dtype.kind in "biufV"
        ):
            numbers = tuple(number * 1 for number in value.array.ravel().tolist())
            small = None if any(map(isnan, numbers)) else numbers
        with located(f"tensor {name!r}"):
            return Tensor(name, value.shape, dtype_of(value.element_type), values=small, source=value.source)

    def shapes_read_by(self, node: onnx.NodeProto) -> list[Shape]:
        return [self[name].shape if name else () for name in node.input]

    def is_random(self, node: onnx.NodeProto) -> bool:
        """Whether its results may differ from run to run, as a Dropout's do in training mode."""
        if not is_standard(node) or node.op_type != "Dropout":
            return is_standard(node) and node.op_type in RANDOM_OPS
        ratio, is_training = (self[name].array if name else 0.5 for name in [*node.input, "", ""][1:3])
        if not any(node.input[2:]):  # Before opset 7, training was the default.
            attrs = plain_attributes(node)
            ratio, is_training = (
                attrs.get("ratio", 0.5),
                self.opsets.get("", 1) < 7 and not attrs.get("is_test"),
            )
        return all(each is None or np.any(each) for each in (ratio, is_training))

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

        folds = bool(kind) and not self.is_random(node) and all(self[name].constant for name in names)
        signature = self._signature(node, names)
        types = self._memoized(self._infer, signature, node, names)
        shapes = {name: static_shape(each) for name, each in (types or {}).items()}
        small = all(shape is None or prod(shape) <= FOLDED_ELEMENTS for shape in shapes.values())
        if folds and not small and _inflates(kind, self[names[0]] if names else None):
            folds = False
        if not self._guessed.isdisjoint(names):
            self._guessed.update(node.output)
        if not self.guessed_shapes.isdisjoint(names):
            self.guessed_shapes.update(node.output)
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

    def _infer(self, node: onnx.NodeProto, names: list[str]) -> dict[str, onnx.TypeProto.Tensor] | None:
        """The results' types by ONNX's inference. None for an op that ONNX does not know."""
        domain = "" if is_standard(node) else node.domain
        if domain == opaque.RUNTIME_DOMAIN and node.op_type in opaque.STANDARD_EQUIVALENTS:
            kind, count = opaque.STANDARD_EQUIVALENTS[node.op_type]
            plain = helper.make_node(kind, node.input[:count], node.output)
            plain.attribute.extend(each for each in node.attribute if not each.name.startswith("activation"))
            return self._infer(plain, operands(plain))
        if (schema := schema_of(node, self.opsets)) is None:
            return self._infer_unknown(node)
        if plain_attributes(node).get("ceil_mode") and "ceil_mode" in schema.attributes:
            # Before opset 22, ONNX's inference keeps a last window that starts in the padding.
            schema = schema_of(node, {"": max(schema.since_version, 22)}) or schema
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
            if at and static_shape(self._declared.get(name, onnx.TypeProto.Tensor()), self._dims):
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
        if name not in self.guessed_shapes:
            self._check_inferred(node, name, inferred)
        pinned = tuple(self._pins[name]) if name in self._pins else None
        if pinned is not None:
            check_pin(name, inferred, pinned, {})
        for shape in (static_shape(inferred), pinned, static_shape(declared, self._dims)):
            if shape is not None:
                return element_type, shape
        is_impossible = any(dim.dim_value < 0 for dim in inferred.shape.dim)  # It follows from a wrong guess.
        if inferred.elem_type and node.op_type != "Dropout" and not is_impossible:
            raise SizesNeededError(shapes={name: known_part(inferred)})
        self._guessed.add(name)
        self.guessed_shapes.add(name)
        self.warnings.append(
            f"the shape of {name!r} ({node.op_type}) is not known and is taken as {list(first.shape)}; "
            f"pin it if that is wrong"
        )
        return element_type, first.shape

    def _check_inferred(self, node: onnx.NodeProto, name: str, inferred: onnx.TypeProto.Tensor) -> None:
        if any(dim.dim_value < 0 for dim in inferred.shape.dim):
            given = ", ".join(str(list(self[each].shape)) for each in operands(node))
            extents = [dim.dim_value for dim in inferred.shape.dim]
            raise FormatError(f"operands of shape {given} would give it a result of shape {extents}")
        found, declared = static_shape(inferred), static_shape(self._outputs.get(name, inferred), self._dims)
        # Runtimes accept this, and a model that was made resizable often keeps its old declaration.
        if found is not None and declared and found != declared:
            self.warnings.append(
                f"the output {name!r} is declared as {list(declared)}, "
                f"but its {node.op_type} gives {list(found)}"
            )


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


def _shape_value(node: onnx.NodeProto, shape: Shape) -> NDArray[np.int64]:
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    value = prod(shape) if node.op_type == "Size" else shape[bounds.get("start") : bounds.get("end")]
    return np.array(value, dtype=np.int64)
