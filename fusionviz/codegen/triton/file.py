"""Assembles the file: the kernels, the plain version of the graph, and the code that runs and checks them."""

import ast
import json
import re
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from math import inf
from textwrap import wrap
from typing import Any

from fusionviz.codegen.triton.blocks import number_text
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.kernel import KernelCode, KernelPrinter
from fusionviz.codegen.triton.names import Identifiers, comment
from fusionviz.codegen.triton.pytorch import plain_expression
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.errors import located
from fusionviz.ir.graph import Graph
from fusionviz.ir.scalar import nearest
from fusionviz.ir.schedule import kernel_label
from fusionviz.ir.tensor import Tensor
from fusionviz.loopir.listing import Listing
from fusionviz.ops.samples import sample_range
from fusionviz.tiling.dataflow import Dataflow

_DOCSTRING = '''"""A schedule as Triton kernels, written by fusionviz.

`run(**tensors)` takes the graph's inputs and weights by name, and returns its outputs by name. `TENSORS`
lists them. `reference(**tensors)` does the same in plain PyTorch.

As a script, this file checks the one against the other. On a GPU it also times each kernel, eager PyTorch
and torch.compile, and writes a JSON file that fusionviz opens. Without a GPU it uses Triton's interpreter.
"""'''

_IMPORTS = """import argparse
import base64
import functools
import json
import math
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

try:
    import torch
    import torch.nn.functional as F

    if not torch.cuda.is_available():
        os.environ.setdefault("TRITON_INTERPRET", "1")
    import triton
    import triton.language as tl
    import triton.testing
    from triton.language.extra import libdevice
except ModuleNotFoundError as error:
    print("This file needs PyTorch and Triton, on Linux: pip install torch triton", file=sys.stderr)
    raise SystemExit(2) if __name__ == "__main__" else error"""

_ENTRY_POINTS = """def run(**tensors):
    return SCHEDULE.run(SCHEDULE.prepared(tensors))


def reference(**tensors):
    return plain(SCHEDULE.prepared(tensors, with_masks=True))"""

_MAIN = """if __name__ == "__main__":
    sys.exit(SCHEDULE.main(tolerance={tolerance}, allows_tf32={allows_tf32}, packed_project=PROJECT))
"""

_WORTH_FREEING = 2**24
"""The plain version frees a result of this many bytes after its last use."""


def triton_file(flow: Dataflow, cost: ScheduleCost, heading: str, project: Any) -> Listing:
    """`project` is the JSON to which the file adds its timings. Raises `RunError` if there can be no code."""
    graph, printer, kernels = flow.graph, KernelPrinter(flow, cost), []
    for index in range(len(flow.kernels)):
        with located(f"kernel {kernel_label(index)}"):
            kernels.append(printer.kernel(index))
    types, code = printer.types, Listing()
    code.warnings = [*types.warnings(), *_grouped_warnings(kernels)]
    notes = [heading, *(f"{text.capitalize()}." for text in types.warnings())]
    body = "\n\n\n".join([*(each.listing.text for each in kernels), _plain(graph, types)])
    is_narrow = any(types.of(name).endswith(("float16", "int8")) for name in graph.tensor)
    tolerance = 0.05 if is_narrow else 0.01 if cost.hardware.tf32 else 0.001
    sections = [
        "\n\n".join(
            [_DOCSTRING, "\n".join(comment(line) for note in notes for line in wrap(note, 100)), _IMPORTS]
        ),
        *_definitions("functions", used_in=body),
        body,
        *_definitions("driver"),
        _tables(graph, types, kernels),
        _ENTRY_POINTS,
        _packed(project),
        _MAIN.format(tolerance=tolerance, allows_tf32=cost.hardware.tf32),
    ]
    code.add("\n\n\n".join(sections))
    return code


def _grouped_warnings(kernels: Sequence[KernelCode]) -> list[str]:
    """The warnings of repeated layers differ only in the numbers in their names, and are given once."""
    alike = defaultdict(list)
    for index, kernel in enumerate(kernels):
        for text in kernel.listing.warnings:
            alike[re.sub("'[^']*'", lambda name: re.sub(r"\d+", "", name[0]), text)].append((index, text))
    return [
        f"{kernel_label(index)}{f' and {len(others)} more' if others else ''}: {text}"
        for (index, text), *others in alike.values()
    ]


def _definitions(module: str, used_in: str | None = None) -> list[str]:
    """The source of what a module of `runtime` defines, or of the parts that some code needs.

    Two blank lines end a part. It is known by the first name that it defines, and uses only parts above it.
    """
    source = files(__package__).joinpath("runtime", f"{module}.py").read_text(encoding="utf-8")
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    needed: list[str] = []
    for text in reversed("\n".join(source.splitlines()[imports[-1].end_lineno :]).strip().split("\n\n\n")):
        name = re.search(r"^(?:def |class | *)(\w+)(?:\(| =|:)", text, re.MULTILINE)
        if used_in is None or (name and re.search(rf"\b{name[1]}\b", " ".join([used_in, *needed]))):
            needed.insert(0, text)
    return needed


def _plain(graph: Graph, types: StoredTypes) -> str:
    code, identifiers = Listing(), Identifiers()
    names = {each.name: f"tensors[{each.name!a}]" for each in (*graph.inputs, *graph.weights)}
    with code.indented("def plain(tensors):"):
        code.add('"""The graph in plain PyTorch, one op at a time."""')
        for op in graph.ops:
            names[op.name] = identifiers.new(op.name)
            operands = [names[each] for each in op.inputs]
            code.add(f"{names[op.name]} = {plain_expression(types, op.name, operands)}")
            done = [
                names[each]
                for each in dict.fromkeys(op.inputs)
                if each in graph.op and each not in graph.output_set and graph.readers[each][-1] == op.name
                if graph.tensor[each].nbytes >= _WORTH_FREEING
            ]
            if done:
                code.add(f"del {', '.join(done)}")
        code.add(f"return {{{', '.join(f'{name!a}: {names[name]}' for name in graph.outputs)}}}")
    return code.text


def _tables(graph: Graph, types: StoredTypes, kernels: Sequence[KernelCode]) -> str:
    code = Listing()
    with code.indented("TENSORS = {", "}"):
        code.add(
            *(f"{each.name!a}: {_described(graph, types, each)}," for each in (*graph.inputs, *graph.weights))
        )
    with code.indented("KERNELS = [", "]"):
        for number, (_, reads, writes, runs_in) in enumerate(kernels, 1):
            code.add(f"KernelCall(k{number}, {reads!a}, {writes!a}, {runs_in!r}),")
    code.add(f"SCHEDULE = ExportedSchedule(TENSORS, KERNELS, {list(graph.outputs)!a}, plain)")
    return code.text


def _described(graph: Graph, types: StoredTypes, tensor: Tensor) -> str:
    def numbers(*values: float) -> str:
        return ", ".join(number_text(each) for each in values)

    form = f"{tensor.shape}, torch.{types.of(tensor.name)}"
    if tensor.values is not None:
        values = numbers(*(_held(each, types.typed.tensor[tensor.name].dtype) for each in tensor.values))
        return f"BuiltIn({form}, [{values}])"
    if band := tensor.band:
        lower, upper = -inf if band.lower is None else band.lower, inf if band.upper is None else band.upper
        return f"BandMask({form}, {numbers(lower, upper, band.inside, band.outside)})"
    original = graph.typed
    low, high, distinct_along, _ = sample_range(original, original.tensor[tensor.name])
    more = "" if distinct_along is None else f", distinct_along={distinct_along}"
    ends = [float(f"{end:.3g}") if isinstance(end, float) else end for end in (low, high)]
    return f"Supplied({form}, {ends[0]}, {ends[1]}{more})"


def _held(value: float, dtype: str) -> float:
    """An int64 holds the bits of a uint64."""
    number = nearest(value, dtype)
    return number - 2**64 if dtype == "uint64" and number >= 2**63 else number


def _packed(project: Any) -> str:
    text = b64encode(zlib.compress(json.dumps(project, separators=(",", ":")).encode())).decode()
    lines = [text[start : start + 100] for start in range(0, len(text), 100)]
    note = "# The graph, the device and the schedule, as compressed JSON. The timings are added to it."
    return "\n".join([note, 'PROJECT = """', *lines, '"""'])
