"""Compiles exported C files and calls them as their header says, knowing nothing else of the back end."""

import ast
import ctypes
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from fusionviz import Kernel, Schedule
from fusionviz.codegen.c import c_file
from fusionviz.cost.dtypes import retyped
from fusionviz.cost.rules import cost_model
from fusionviz.execute.verification import error_between, starting_values
from fusionviz.ops.evaluation import evaluate
from tests.support.graphs import UNIT

CC = os.environ.get("CC", "cc")
needs_compiler = pytest.mark.skipif(
    not shutil.which(CC) and not os.environ.get("CI"), reason="it needs a C compiler, such as GCC or Clang"
)
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
QUICK = ["-O0"]
_MEMBER = re.compile(r"(\w+?)(?:_t)? \*\w+; /\* (input|weight|output) (.*) (\[[\d, ]*\])(?:;.*)? \*/")
_DTYPES = {"float": "float32", "double": "float64"}


def exported_c(graph, schedule, hardware=None, heading="Priced for a test."):
    model = cost_model(graph, graph.machine(hardware))
    return c_file(model.dataflow(schedule), model.price(schedule), heading)


def header_flags(text):
    return re.search(r"cc (.*) -c FILE\.c", text)[1].split()


def build(text, folder, flags=None):
    """Without `flags`, those that the file's header gives."""
    source = folder / f"graph{len(list(folder.iterdir()))}.c"
    source.write_text(text, encoding="utf-8")
    flags = header_flags(text) if flags is None else flags
    command = [CC, *STRICT, *flags, "-shared", "-fPIC", source, "-o", source.with_suffix(".so"), "-lm"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return ctypes.CDLL(str(source.with_suffix(".so")))


def members(text):
    """The role, name, type and shape of each member of `struct graph_tensors`."""
    body = text.partition("\nstruct graph_tensors {\n")[2].partition("\n};")[0]
    return [
        (role, ast.literal_eval(re.sub(r"(?<=[*/?])\\(?=[*/?])", "", name)), _DTYPES.get(kind, kind), shape)
        for kind, role, name, shape in _MEMBER.findall(body)
    ]


def call(library, text, values, outputs=None):
    """The outputs by name. They and the workspace start with every bit set, which as a float is NaN."""
    arrays, outputs = [], dict(outputs or {})
    for role, name, dtype, shape in members(text):
        if role != "output":
            arrays.append(np.asarray(values[name], dtype, order="C"))
            continue
        if name not in outputs:
            outputs[name] = np.empty(ast.literal_eval(shape), dtype)
            outputs[name].reshape(-1).view(np.uint8).fill(255)
        arrays.append(outputs[name])
    workspace = np.full(ctypes.c_size_t.in_dll(library, "graph_workspace_bytes").value, 255, np.uint8)
    pointers = (ctypes.c_void_p * len(arrays))(*(each.ctypes.data for each in arrays))
    if library.graph_run(pointers, ctypes.c_void_p(workspace.ctypes.data)):
        raise IndexError("the C file reports an index that is out of range")
    return outputs


def outputs_of(graph, schedule, values, folder):
    text = exported_c(graph, schedule, UNIT).text
    return call(build(text, folder), text, values)


def one_kernel_each(graph, tile, depth=None, split=None):
    """With one extent for every axis of every tile."""
    return Schedule(
        Kernel((op.name,), (tile,) * len(op.result.shape), depth, split=split) for op in graph.ops
    )


def in_float64(graph):
    return replace(retyped(graph, "float64"), original=None, what_if_dtype=None)


def reference_values(graph, given=None):
    """Every tensor, by the ops' NumPy references."""
    values = starting_values(graph, None, 0, []) | (given or {})
    with np.errstate(all="ignore"):
        for op in graph.typed.ops:
            values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    return values


def assert_c_gives_the_references(graph, schedule, hardware, folder, flags=None, tolerance=1e-3):
    text, values = exported_c(graph, schedule, hardware).text, reference_values(graph)
    found = call(build(text, folder, flags), text, values)
    assert found.keys() == set(graph.outputs)
    for name, result in found.items():
        assert error_between(result, values[name]) < tolerance, (graph.name, name)
