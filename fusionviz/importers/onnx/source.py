"""The ONNX file that a graph came from. It supplies weights, runs opaque ops and calls ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from fusionviz.importers.onnx import kernels, runtime
from fusionviz.importers.onnx.assumptions import assumed_inputs
from fusionviz.importers.onnx.imported_nodes import nodes_of_import
from fusionviz.importers.onnx.importer import import_model
from fusionviz.importers.onnx.nodes import RANDOM_OPS, evaluator_of, operands, run_node
from fusionviz.importers.onnx.op_nodes import stored_array
from fusionviz.importers.onnx.subgraphs import names_a_file
from fusionviz.ir.errors import FusionvizError, RunError, listing
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array, Sample
from fusionviz.migrations.former_graphs import is_earlier_import

_STAND_IN_ELEMENTS = 1024


class OnnxSource:
    def __init__(
        self,
        content: bytes,
        path: Path | None,
        graph: Graph,
        sizes: tuple[Mapping[str, int], Mapping[str, Sequence[int]]],
        sample: Sample | None,
    ) -> None:
        """`path` is its file, if it has one. Raises if the model no longer gives `graph`."""
        self._path, self._graph, self.sample = path, graph, sample
        self._stand_ins: set[str] = set()
        self._assumed: dict[str, Array] = {}
        self._random: set[str] = set()
        try:
            self._model = model = onnx.ModelProto.FromString(content)
            if kernels.has_schedule(model):
                again = kernels.read_scheduled(model, graph.name).graph
                self.flat = kernels.nodes_of_scheduled(model, path)
            else:
                imported = import_model(model, graph.name, *sizes)
                again, self.flat = imported.graph, nodes_of_import(imported, graph, model, path)
                self._assumed = assumed_inputs(imported)
                self._random = {
                    name for node in filter(imported.values.is_random, imported.nodes) for name in node.output
                }
        except (DecodeError, FusionvizError) as error:
            raise RunError(f"the model file cannot be used: {error}") from None
        if (
            not (_is_same(again, graph) or is_earlier_import(graph, again))
            or graph.op.keys() - self.flat.value
        ):
            raise RunError("the model file no longer matches the graph")

    def weights(self) -> dict[str, Array]:
        arrays = {each.name: self.flat.constant(each.name) for each in self._graph.weights if not each.band}
        known = {name: array for name, array in arrays.items() if array is not None}
        # Test models fill every weight with one value. That would hide mixed-up channels, and overflow.
        uniform = {
            name
            for name, array in known.items()
            if array.size > 1 and array.dtype.kind == "f" and array.min() == array.max()
        }
        factors = {op.inputs[1] for op in self._graph.ops if op.access.contracts} & known.keys()
        is_stand_in = self.sample is None and any(
            known[name].size > _STAND_IN_ELEMENTS for name in factors & uniform
        )
        self._stand_ins = uniform if is_stand_in else set()
        return {name: array for name, array in known.items() if name not in self._stand_ins}

    def assumed_inputs(self) -> dict[str, Array]:
        return self._assumed

    def check_runnable(self, op: Op) -> None:
        node = self.flat.nodes(op)[-1]
        try:
            evaluator_of(node, self.flat.opsets)
            is_known = node.op_type not in RANDOM_OPS and self.flat.value[op.name] not in self._random
        except Exception:  # The reference implementation raises anything.
            is_known = False
        if not is_known:
            raise RunError(
                f"op {op.name!r} ({op.label}) cannot be run: ONNX has no repeatable implementation of it"
            )

    def run(self, op: Op, given: Sequence[Array]) -> Array:
        known = self._typed(dict(zip(op.inputs, given, strict=True)))
        try:
            for node in self.flat.nodes(op):
                known |= run_node(node, {name: known[name] for name in operands(node)}, self.flat.opsets)
            result = known[self.flat.value[op.name]].astype(np.float64)
        except Exception as error:
            raise RunError(f"op {op.name!r} ({op.label}) cannot be run on these inputs: {error}") from None
        if result.shape != op.result.shape:
            shapes = f"{list(result.shape)} for these inputs, but the graph has {list(op.result.shape)}"
            raise RunError(f"op {op.name!r} ({op.label}) cannot be run: it gives {shapes}")
        return result

    def runtime_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        runtime.require_runtime()
        model = self._whole_model(self._stand_ins)
        inputs = {each.name for each in model.graph.input} - {each.name for each in model.graph.initializer}
        feeds = self._typed({name: values[name] for name in inputs})
        results = runtime.run_model(model.SerializeToString(), feeds)
        for name, result in results.items():
            if self.flat.types.get(name) == onnx.TensorProto.FLOAT8E4M3FN:  # It returns these as raw bytes.
                results[name] = result.view(helper.tensor_dtype_to_np_dtype(self.flat.types[name]))
        return {name: results[self.flat.value[name]] for name in self._graph.outputs}

    def runtime_groups(self) -> list[tuple[str, tuple[str, ...]]]:
        runtime.require_runtime()
        return runtime.fused_groups(
            runtime.optimized(self._whole_model(set()).SerializeToString()), self._graph, self.flat.value
        )

    def _typed(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """The values under their ONNX names, and cast to their ONNX types."""
        named = {self.flat.value[name]: array for name, array in values.items()}
        types = {name: helper.tensor_dtype_to_np_dtype(self.flat.types[name]) for name in named}
        return {name: np.asarray(array).astype(types[name], order="C") for name, array in named.items()}

    def _whole_model(self, fed: set[str]) -> onnx.ModelProto:
        """The model with its sizes bound, its external weights loaded, and the `fed` weights as inputs."""
        nodes = [node for each in (self._model.graph, *self._model.functions) for node in each.node]
        if names_a_file(nodes) or self._model.graph.sparse_initializer:
            raise RunError(
                "it has sparse weights, or external data inside a node, which are not passed to ONNX Runtime"
            )
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph, missing = model.graph, []
        for entries in (graph.node, graph.initializer, graph.input) if fed else ():
            for at in reversed(range(len(entries))):
                if fed.intersection(getattr(entries[at], "output", None) or [entries[at].name]):
                    del entries[at]
        graph.input.extend(helper.make_tensor_value_info(name, self.flat.types[name], None) for name in fed)
        if self._graph.weight_bytes > kernels.MAX_BYTES:
            raise RunError("its weights are over 2 GB, more than is passed to ONNX Runtime")
        for tensor in graph.initializer:
            if (array := stored_array(tensor, self._path)) is None:
                missing.append(tensor.name)
            elif tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        if missing:
            raise RunError(
                f"it needs the model's weights, and the file lacks the values of {listing(missing, 2)}"
            )
        for each in graph.input:
            if (given := self._graph.tensor.get(each.name)) is not None:
                each.type.CopyFrom(
                    helper.make_tensor_type_proto(each.type.tensor_type.elem_type, given.shape)
                )
        return model


def _is_same(one: Graph, other: Graph) -> bool:
    shapes = [{name: tensor.shape for name, tensor in each.tensor.items()} for each in (one, other)]
    return one.fingerprint == other.fingerprint and shapes[0] == shapes[1]
