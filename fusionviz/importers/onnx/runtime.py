"""ONNX Runtime, which is an optional extra."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Container, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

import onnx
import rustworkx
from onnx import helper

from fusionviz.importers.onnx.nodes import operands
from fusionviz.importers.onnx.skim import skim
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph, digraph
from fusionviz.ir.source import Array

_OPTIMIZING_SECONDS = 120
_CAST_PREFIX = "InsertedPrecisionFreeCast_"
_OPTIMIZE = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
options.optimized_model_filepath, options.log_severity_level = sys.argv[2], 4
try:
    onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
except Exception as error:
    sys.exit(str(error))
"""


def require_runtime() -> None:
    if find_spec("onnxruntime") is None:
        raise RunError("it needs ONNX Runtime: pip install onnxruntime")
    # Its official builds report their use to their maker unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def run_model(model: bytes, feeds: Mapping[str, Array]) -> dict[str, Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The model as it is written is the reference, not what an optimiser makes of it.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        results = session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})
    except Exception as error:  # Its errors share no base class.
        raise RunError(f"ONNX Runtime cannot run the model: {error}") from None
    return {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}


def optimized(model: bytes) -> onnx.ModelProto:
    """Optimises in another process, since ONNX Runtime holds the GIL and cannot be interrupted."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        given, made = Path(folder, "given.onnx"), Path(folder, "made.onnx")
        given.write_bytes(model)
        command = [sys.executable, "-P", "-c", _OPTIMIZE, str(given), str(made)]
        try:
            child = subprocess.run(
                command, capture_output=True, errors="replace", timeout=_OPTIMIZING_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise RunError(
                f"ONNX Runtime took more than {_OPTIMIZING_SECONDS} s to optimise the model"
            ) from None
        if child.returncode:
            raise RunError(f"ONNX Runtime cannot load the model: {child.stderr.strip()[-400:]}")
        with made.open("rb") as stream:
            return skim(stream)


def _without_inserted_casts(nodes: Iterable[onnx.NodeProto], known: Container[str]) -> list[onnx.NodeProto]:
    """The nodes as they would be if the runtime had float16 kernels for them all.

    Where it has none, it computes in float32, under new names and with casts at the borders.
    """

    def original(name: str) -> str:
        return plain if (plain := name.removeprefix(_CAST_PREFIX)) in known else name

    renamed = [
        helper.make_node(node.op_type, list(map(original, operands(node))), list(map(original, node.output)))
        for node in nodes
    ]
    return [node for node in renamed if node.op_type != "Cast" or node.input != node.output]


def fused_groups(
    model: onnx.ModelProto, graph: Graph, value: Mapping[str, str]
) -> list[tuple[str, tuple[str, ...]]]:
    """The graph's ops behind each node of an optimised model. Nodes linked by new tensors count as one."""
    op_of = {value[name]: name for name in graph.op}
    nodes = _without_inserted_casts(model.graph.node, set(value.values()))
    surviving = {op_of[name] for node in nodes for name in node.output if name in op_of}
    maker = {name: at for at, node in enumerate(nodes) for name in node.output if name and name not in op_of}
    joins = [(maker[name], at) for at, node in enumerate(nodes) for name in operands(node) if name in maker]
    runs = sorted(map(sorted, rustworkx.weakly_connected_components(digraph(len(nodes), joins))))
    groups, taken = [], set(surviving)
    for run in runs:
        ops = [op_of[name] for at in run for name in nodes[at].output if name in op_of]
        for name in ops:  # The loop appends to the list that it walks.
            fresh = {source for source in graph.op[name].inputs if source in graph.op} - taken
            taken |= fresh
            ops += sorted(fresh)
        groups.append(("+".join(nodes[at].op_type for at in run), graph.in_order(ops)))
    return [group for group in groups if group[1]]
