"""The step lists of the wider set of measurements, imported as the ATen programs that they are."""

import json
from dataclasses import replace

from fusionviz.importers.aten.importer import import_program
from fusionviz.importers.aten.program import AtenNode, AtenProgram, result_name, tensors_in
from fusionviz.importers.aten.schemas import schema_named
from fusionviz.ir.dtypes import promoted
from fusionviz.ir.tensor import Band, Tensor
from tests.support.wider_backward import backward_pass
from tests.support.wider_graphs import FOLDER, FUSERS, Part, Program, workloads
from tests.support.wider_kernels import picked_loss

WORKLOADS = {}
_workload = workloads(WORKLOADS)

_WRITTEN_BATCH = 1024
_WINDOW = {"input": None, "weight": None, "bias": None, "stride": [1], "padding": [0]}
_DEFAULTS = {
    "conv": _WINDOW | {"dilation": [1], "groups": 1},
    "conv_transpose": _WINDOW | {"output_padding": [0], "groups": 1, "dilation": [1]},
    "max_pool": {"self": None, "kernel_size": None, "stride": [], "padding": [0], "dilation": [1]},
    "clamp": {"self": None, "min": None, "max": None},
}
"""The arguments in order, for the operators of which a step may leave one out and give a later one."""
_AUTOCAST = dict.fromkeys(("conv", "linear", "matmul", "scaled_dot_product_attention"), "float16")
_AUTOCAST |= dict.fromkeys(("layer_norm", "group_norm", "softmax", "sum", "pow"), "float32")


@_workload
def graph(row, graph, batch=None, layout="nchw"):
    return [Part(_Steps(row, graph, batch, layout).graph, FUSERS[row.kernels])]


@_workload
def graph_training_step(row, graph, batch, layout):
    forward = _Steps(row, graph, batch, layout, is_training=True).graph
    emit = Program.continuing(forward, "float32")
    for op in forward.ops:
        emit.again(op)
    loss = picked_loss(emit, emit("cast", forward.outputs[0], dtype="float32"))
    whole = emit.graph()
    whole = replace(whole, outputs=(loss, *whole.outputs))
    trained = [each.name for each in forward.weights if each.values is None]
    return [Part(backward_pass(whole, trained, updates=True), FUSERS[row.kernels])]


class _Steps:
    def __init__(self, row, name, batch, layout, is_training=False):
        data = json.loads((FOLDER / "graphs" / f"{name}.json").read_text(encoding="utf-8"))
        self._batch, self._is_autocast, self._is_training = batch, "autocast" in row.dtype, is_training
        inputs = [Tensor(name, self._sized(shape), dtype) for name, (dtype, shape) in data["inputs"].items()]
        weights = [_weight(name, *described) for name, described in data["weights"].items()]
        self._values, self._nodes = {each.name: each for each in (*inputs, *weights)}, []
        self._channels_last = {each.name for each in inputs if layout == "nhwc"}
        self._picks = {}
        for step in data["steps"]:
            if step["op"] == "pick":
                self._picks.setdefault(step["args"]["of"][1:], {})[step["args"]["index"]] = step
        for step in data["steps"]:
            if step["op"] != "pick":
                self._add(step)
        program = AtenProgram(inputs, weights, self._nodes, self._resolved(data["outputs"]))
        self.graph = import_program(program, name).graph

    def _add(self, step):
        target, given = step["op"].partition(".")[0], step["args"]
        family = target.removesuffix("2d").removesuffix("3d")
        given = given | {"training": True} if family == "batch_norm" and self._is_training else given
        arguments = self._resolved(list((_DEFAULTS.get(family, {}) | given).values()))
        first = next(tensors_in(arguments))
        is_channels_last = given.get("dims") == [0, 3, 1, 2] or (
            first.name in self._channels_last and target != "permute"
        )
        if self._is_autocast and family in _AUTOCAST:
            arguments = [self._cast(each, _AUTOCAST[family]) for each in arguments]
        operands = list(tensors_in(arguments))
        keeps_type = target.endswith("_") or target in ("batch_norm", "masked_fill")
        dtype = "bool" if target == "eq" else operands[0].dtype if keeps_type else promoted(operands)
        picks = self._picks.get(step["out"], {0: step})
        results = [None] * (max(picks) + 1)
        for at, pick in picks.items():
            results[at] = self._values[pick["out"]] = Tensor(
                result_name(step["out"], at), self._sized(pick["shape"]), dtype
            )
        strides = ()
        if is_channels_last and len(results[-1].shape) == 4:
            self._channels_last.add(results[-1].name)
            _, channels, height, width = results[-1].shape
            strides = (channels * height * width, 1, width * channels, channels)
        self._emit(step["out"], step["op"], arguments, results, ((), strides))

    def _emit(self, name, operator, arguments, results, strides=((), ())):
        operator = f"aten.{operator}" if "." in operator else f"aten.{operator}.default"
        self._nodes.append(
            AtenNode(name, operator, arguments, {}, results, schema_named(operator), "", strides)
        )

    def _cast(self, value, dtype):
        if not isinstance(value, Tensor) or value.dtype == dtype:
            return value
        name = f"cast_{len(self._nodes)}"
        self._emit(name, "_to_copy", [value], [result := Tensor(result_name(name), value.shape, dtype)])
        return result

    def _resolved(self, value):
        if isinstance(value, list):
            return list(map(self._resolved, value))
        if isinstance(value, str) and value[0] in "%@":
            return self._values[value[1:]] if value[0] == "%" else float(value[1:])
        return value

    def _sized(self, shape):
        """The batch is the first axis, or the second where queries, keys and values are stacked."""
        if not self._batch or _WRITTEN_BATCH not in shape[:2] or shape[0] == 1:
            return tuple(shape)
        at = shape.index(_WRITTEN_BATCH)
        return (*shape[:at], self._batch, *shape[at + 1 :])


def _weight(name, dtype, shape):
    is_mask = len(shape) == 4 and shape[:2] == [1, 1] and shape[2] == shape[3] > 1
    return Tensor(name, shape, dtype, band=Band(None, 0, 1, 0) if is_mask else None)
