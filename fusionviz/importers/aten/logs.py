"""Opens a `TORCH_TRACE` log or a `torch_compile_debug` folder, as a graph with Inductor's kernels."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fusionviz.cost.rules import cost_model
from fusionviz.edits.kernel_lists import schedule_of
from fusionviz.formats.text import parse_json
from fusionviz.importers.aten.importer import import_program
from fusionviz.importers.aten.printed import forward_function, parameters, read_printed
from fusionviz.importers.aten.provenance import compiled_kernels
from fusionviz.ir.errors import FormatError, located
from fusionviz.ir.limits import MAX_LOG_BYTES
from fusionviz.ir.tensor import Tensor
from fusionviz.project.project import Project

LOG_START = re.compile(rb"[VIWE]\d{4} \d\d:\d\d:\d\d")
SCHEDULE_NAME = "as compiled"
_DEVICE = "h100"
_GRAPH, _KERNELS = "inductor_post_grad_graph", "inductor_provenance_tracking_node_mappings"
_RECORD = re.compile(r"^[VIWE]\d{4} [^\]\n]*\] (\{.*)\n((?:\t.*\n)*)", re.MULTILINE)
_STATE = re.compile(r"_(modules|parameters|buffers)_")


class Compilation(NamedTuple):
    """The texts that Inductor wrote for one graph."""

    graph: str
    kernels: str = ""
    traced: str = ""
    """The graph as Dynamo traced it, which has the names of the inputs."""


def whole_log(stream: BinaryIO, head: bytes = b"") -> bytes:
    if len(content := head + stream.read(MAX_LOG_BYTES + 1)) > MAX_LOG_BYTES:
        advice = "compile fewer graphs in one run, or open one graph's torch_compile_debug folder"
        raise FormatError(f"it is over {MAX_LOG_BYTES / 1e6:g} MB, which is the limit for a log; {advice}")
    return content


def _content(path: Path) -> bytes:
    with located(path.name), path.open("rb") as stream:
        return whole_log(stream)


def logged_compilations(log: bytes) -> list[Compilation]:
    """Each record is a line of JSON. Its payload follows on lines that start with a tab."""
    found: list[Compilation] = []
    traced, text = "", b"\n".join([*log.splitlines(), b""]).decode(errors="replace")
    for header, lines in _RECORD.findall(text):
        payload = re.sub(r"^\t", "", lines, flags=re.MULTILINE)
        if header.startswith('{"dynamo_output_graph"'):
            traced = payload
        elif json.dumps(_GRAPH) in header:
            found.append(Compilation(payload, traced=traced))
        elif json.dumps(_KERNELS) in header and found:
            found[-1] = found[-1]._replace(kernels=payload)
    return found


def folder_compilations(folder: Path) -> list[Compilation]:
    """A folder may hold logs, or the debug files of one or more graphs."""
    found = [
        each
        for log in sorted(folder.glob("dedicated_log_torch_trace*"))
        for each in logged_compilations(_content(log))
    ]
    depths = ("", "*/", "*/*/", "*/*/*/", "*/*/*/*/")
    for graph in sorted(path for depth in depths for path in folder.glob(f"{depth}fx_graph_transformed.py")):
        kernels = graph.with_name(f"{_KERNELS}.json")
        found.append(
            Compilation(
                *(_content(each).decode(errors="replace") for each in (graph, kernels) if each.exists())
            )
        )
    if not found:
        raise FormatError("it is a folder, and holds neither a TORCH_TRACE log nor Inductor's debug files")
    return found


def read_compilations(compilations: Sequence[Compilation], name: str) -> Project:
    """Of several graphs, the largest is opened."""
    if not compilations:
        raise FormatError("it is a log of PyTorch's, but holds no graph that Inductor compiled")
    chosen = max(compilations, key=lambda each: len(each.graph))
    if not chosen.kernels:
        raise FormatError(
            "it does not list Inductor's kernels; run the model again with INDUCTOR_PROVENANCE=1"
        )
    try:
        function = forward_function(chosen.graph)
        given = parameters(function)
        inputs, weights = _named(given, chosen.traced)
        program = read_printed(function, {old.name: new for old, new in zip(given, inputs, strict=True)})
        program = program._replace(
            inputs=[each for each in inputs if each not in weights],
            weights=[*filter(weights.__contains__, inputs), *program.weights],
            warnings=[f"it holds {len(compilations)} graphs, and this is the largest"]
            * (len(compilations) > 1),
        )
        imported = import_program(program, name, keeps_names=True)
        kernels = compiled_kernels(
            parse_json(chosen.kernels.encode()), lambda node: imported.node_ops.get(node, ())
        )
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise FormatError(f"it is not in the form that Inductor writes ({error!r})") from None
    graph = replace(imported.graph, hardware=imported.graph.machine(_DEVICE))
    return Project(
        graph, graph.machine(), {SCHEDULE_NAME: schedule_of(cost_model(graph, graph.machine()), kernels)}
    )


def _named(given: Sequence[Tensor], traced: str) -> tuple[list[Tensor], set[Tensor]]:
    """The inputs under Dynamo's names, and those that are weights. A backward graph has other inputs."""
    originals = parameters(forward_function(traced)) if traced else []
    if [each.shape for each in originals] != [each.shape for each in given]:
        return list(given), set()
    names = [
        _STATE.sub(".", each.name.removeprefix("L_").removesuffix("_")).removeprefix("self.")
        for each in originals
    ]
    if len(set(names)) < len(names):
        return list(given), set()
    inputs = [replace(each, name=name) for each, name in zip(given, names, strict=True)]
    return inputs, {
        each for each, original in zip(inputs, originals, strict=True) if _STATE.search(original.name)
    }
