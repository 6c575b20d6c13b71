"""Exports a graph to ONNX, and runs the result in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import fusionviz
from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.rules import cost_model
from fusionviz.execute.verification import error_between, starting_values
from fusionviz.ops.evaluation import evaluate
from fusionviz.tasks.exports import EXPORTS, Subject


def exported(graph, schedule=None, hardware=None):
    model = cost_model(graph, graph.machine(hardware))
    content = EXPORTS["onnx"](Subject(price_entry(model, schedule or fusionviz.fuse(graph, "unfused"))))
    onnx.checker.check_model(content, full_check=True)
    return content


def outputs_of(model, values):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    types = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}
    types |= {"tensor(bool)": bool, "tensor(int32)": np.int32, "tensor(uint8)": np.uint8}
    feeds = {
        each.name: np.asarray(values[each.name]).astype(types[each.type]) for each in session.get_inputs()
    }
    return session.run(None, feeds)


def assert_same_in_onnx_runtime(graph, content, tolerance=1e-4):
    values = starting_values(graph, None, 0, [])
    found = outputs_of(content, values)
    with np.errstate(all="ignore"):
        for op in graph.typed.ops:
            values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    assert max(map(error_between, found, (values[name] for name in graph.outputs))) < tolerance
