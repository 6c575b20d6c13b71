"""Assembles the file: the kernels, the plain version of the graph, and the code that runs and checks them."""

import ast
import json
import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.resources import files
from textwrap import wrap
from typing import Any

import numpy as np

from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.kernel import KernelWriter
from fusionviz.codegen.triton.names import Identifiers, comment
from fusionviz.codegen.triton.pytorch import plain_expression
from fusionviz.codegen.triton.sharing import KernelFunctions
from fusionviz.codegen.triton.sizes import variable_sizes
from fusionviz.codegen.triton.tables import described_outputs, described_tensors, tables_text
from fusionviz.codegen.triton.torch_formulas import in_type
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.graph import Graph, NamedSizes
from fusionviz.ir.source import Array
from fusionviz.loopir.listing import Line, Listing
from fusionviz.loopir.names import identifier_stem
from fusionviz.tiling.dataflow import Dataflow

_DOCSTRING = '''"""A schedule as Triton kernels, written by fusionviz.

`run(**tensors)` takes the graph's inputs and weights by name, and returns its outputs by name. `TENSORS`
lists them, and `SIZES` the sizes that may differ from those. `reference(**tensors)` does the same in plain
PyTorch. `op(*tensors)` runs the kernels as one `torch.library` operator, and `bind(model)` gives that
operator with the weights of a module.

As a script, this file checks the kernels against PyTorch. On a GPU it also times each kernel, eager PyTorch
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
from types import SimpleNamespace
from typing import Any, NamedTuple

try:
    import torch
    import torch.nn.functional as F

    if not torch.cuda.is_available() and "triton" not in sys.modules:  # Later, the switch would be too late.
        os.environ.setdefault("TRITON_INTERPRET", "1")
    import triton
    import triton.language as tl
    import triton.testing
    from triton.language.extra import libdevice
    from triton.tools.tensor_descriptor import TensorDescriptor
except ModuleNotFoundError as error:
    print("This needs Linux, PyTorch and Triton 3.4 or later: pip install torch triton", file=sys.stderr)
    raise SystemExit(2) if __name__ == "__main__" else error"""

_ENTRY_POINTS = """SCHEDULE = ExportedSchedule(TENSORS, OUTPUTS, SIZES, resized, KERNELS, plain, FOLDED)
OPERATOR = as_operator(SCHEDULE, {name!r})


def run(**tensors):
    return SCHEDULE.results(tensors)


def reference(**tensors):
    return SCHEDULE.reference(SCHEDULE.prepared(tensors, with_masks=True))


def op(*tensors):
    \"\"\"It takes the tensors that are `Supplied` in `TENSORS`, in that order.\"\"\"
    return call_operator(OPERATOR, tensors)


def bind(model, /, **constants):
    return bound(SCHEDULE, OPERATOR, {inputs}, model, constants)"""

_MAIN = """if __name__ == "__main__":
    sys.exit(main(SCHEDULE, tolerance={tolerance}, allows_tf32={allows_tf32}, packed_project=PROJECT))
"""

_WORTH_FREEING = 2**24
"""The plain version frees a result of this many bytes after its last use."""
_MOST_FOLDED = 2**20
"""A folded constant of more elements is not kept in the file."""


def triton_file(
    flow: Dataflow,
    cost: ScheduleCost,
    heading: str,
    project: Any,
    named: NamedSizes | None = None,
    folded: Callable[[Graph], Mapping[str, Array]] = lambda _: {},
    *,
    autotune: bool = False,
) -> Listing:
    """Raises `RunError` if there can be no code.

    `project` is the JSON to which the file adds its timings. `folded` gives the values of the weights that
    a graph's import worked out.
    """
    graph, hardware, notes = flow.graph, cost.hardware, list[str]()
    writer = KernelWriter(graph, flow.schedule, hardware)
    types = writer.types
    notes += types.warnings()

    def outline(
        other: Graph, sizes: Collection[str] = ()
    ) -> tuple[list[Line], dict[str, str], dict[str, str]]:
        own = StoredTypes(other, hardware)
        return (
            _plain(other, own, sizes, graph),
            described_tensors(other, own, writer),
            described_outputs(other, own),
        )

    probes = named and variable_sizes(graph, named, outline, notes.append)
    writer.sizes = sizes = probes.sizes if probes else {}
    functions = KernelFunctions(flow, cost, writer, probes, autotune=autotune)
    plain, tensors, outputs = outline(graph, sizes)
    resized: dict[str, str] = {}
    if probes:
        versions = [outline(each, sizes) for each in probes.graphs]
        priced = outputs | tensors
        plain, *general = probes.formulas.unified(versions)
        resized = {name: text for name, text in (general[1] | general[0]).items() if text != priced[name]}
    body = "\n".join([functions.code.text, *(line.text for line in plain)])
    supplied = [name for name, text in tensors.items() if text.startswith("Supplied")]
    is_narrow = any(types.of(name).endswith(("float16", "int8")) for name in graph.tensor)
    tolerance = 0.05 if is_narrow else 0.01 if hardware.tf32 else 0.001
    sentences = [heading, *(f"{text[0].upper()}{text[1:]}." for text in notes)]
    tables = tables_text(tensors, outputs, sizes, resized, functions.calls)
    sections = [
        "\n\n".join(
            [_DOCSTRING, "\n".join(comment(x) for each in sentences for x in wrap(each, 100)), _IMPORTS]
        ),
        *_definitions("functions", used_in=body),
        body,
        *(part for module in ("tensors", "driver", "library", "script") for part in _definitions(module)),
        tables,
        _folded_table(supplied, [folded(each) for each in (graph, *(probes.graphs if probes else ()))]),
        _ENTRY_POINTS.format(
            # Two files that one program imports must not give their operators the same name.
            name=f"fusionviz::{identifier_stem(graph.name)}_{zlib.crc32((body + tables).encode()):08x}",
            inputs=sum(name not in graph.weight_names for name in supplied),
        ),
        _packed(project),
        _MAIN.format(tolerance=tolerance, allows_tf32=hardware.tf32),
    ]
    code = Listing()
    code.warnings = [*notes, *functions.code.warnings]
    code.add("\n\n\n".join(sections))
    return code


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


def _plain(graph: Graph, types: StoredTypes, sizes: Collection[str], priced: Graph) -> list[Line]:
    code, identifiers = Listing(), Identifiers(sizes)
    names = {
        each.name: in_type(f"tensors[{each.name!a}]", types.in_torch(each.name), types.of(each.name))
        for each in (*graph.inputs, *graph.weights)
    }
    with code.indented(f"def plain({', '.join(['tensors', *sizes])}):"):
        code.add('"""The graph in plain PyTorch, one op at a time."""')
        for op in graph.ops:
            names[op.name] = identifiers.new(op.name)
            operands = [names[each] for each in op.inputs]
            code.add(f"{names[op.name]} = {plain_expression(types, op.name, operands)}")
            done = [
                names[each]
                for each in dict.fromkeys(op.inputs)
                if each in graph.op and each not in graph.output_set and graph.readers[each][-1] == op.name
                if priced.tensor[each].nbytes >= _WORTH_FREEING
            ]
            if done:
                code.add(f"del {', '.join(done)}")
        code.add(f"return {{{', '.join(f'{name!a}: {names[name]}' for name in graph.outputs)}}}")
    return code.lines


def _folded_table(names: Sequence[str], versions: Sequence[Mapping[str, Array]]) -> str:
    """`versions` has the constants at several sizes. One that changes with them has to be passed."""
    lines = ["# The constants that the import worked out, as compressed 64-bit numbers.", "FOLDED = {"]
    for name in names:
        if (values := versions[0].get(name)) is None or not 0 < values.size <= _MOST_FOLDED:
            continue
        if all(name in each and np.array_equal(each[name], values) for each in versions):
            content = values.astype("<f8" if values.dtype.kind == "f" else "<i8").tobytes()
            exact = "float64" if values.dtype.kind == "f" else "int64"
            lines += [f'    {name!a}: (torch.{exact}, """', *_compressed(content), '"""),']
    return "\n".join([*lines, "}"])


def _compressed(content: bytes) -> list[str]:
    text = b64encode(zlib.compress(content)).decode()
    return [text[start : start + 100] for start in range(0, len(text), 100)]


def _packed(project: Any) -> str:
    lines = _compressed(json.dumps(project, separators=(",", ":")).encode())
    note = "# The graph, the device and the schedule, as compressed JSON. The timings are added to it."
    return "\n".join([note, 'PROJECT = """', *lines, '"""'])
