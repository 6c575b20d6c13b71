"""The file's tables of its tensors, its sizes and its kernels."""

from collections.abc import Mapping, Sequence
from math import inf

from fusionviz.codegen.triton.blocks import number_text
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.kernel import KernelWriter
from fusionviz.codegen.triton.sizes import VariableSize
from fusionviz.ir.graph import Graph
from fusionviz.ir.scalar import nearest
from fusionviz.ir.schedule import kernel_label
from fusionviz.ir.tensor import Tensor
from fusionviz.loopir.listing import Listing
from fusionviz.ops.samples import sample_range


def tables_text(
    tensors: Mapping[str, str],
    outputs: Mapping[str, str],
    sizes: Mapping[str, VariableSize],
    resized: Mapping[str, str],
    calls: Sequence[str],
) -> str:
    code = Listing()

    def table(header: str, entries: Mapping[str, str]) -> None:
        with code.indented(f"{header} {{", "}"):
            code.add(*(f"{name!a}: {text}," for name, text in entries.items()))

    table("TENSORS =", tensors)
    table("OUTPUTS =", outputs)
    table(
        "SIZES =",
        {name: ascii(size).replace("VariableSize", "SizeArgument", 1) for name, size in sizes.items()},
    )
    with code.indented("KERNELS = [", "]"):
        code.add(*(f"{call},  # {kernel_label(index)}" for index, call in enumerate(calls)))
    code.add("", "")
    with code.indented(f"def resized({', '.join(sizes)}):"):
        code.add('"""The entries of TENSORS and OUTPUTS that depend on the sizes."""')
        table("return", resized)
    return code.text


def described_outputs(graph: Graph, types: StoredTypes) -> dict[str, str]:
    return {name: f"Returned({_form(types, graph.tensor[name])})" for name in graph.outputs}


def described_tensors(graph: Graph, types: StoredTypes, writer: KernelWriter) -> dict[str, str]:
    """`writer` has the graph at the priced sizes, from which the ranges of random floats are taken."""
    found, priced, appends = {}, writer.graph, writer.appends
    for tensor in (*graph.inputs, *graph.weights):
        name, form = tensor.name, _form(types, tensor)
        if tensor.values is not None:
            values = _numbers(*(_held(each, types.typed.tensor[name].dtype) for each in tensor.values))
            found[name] = f"BuiltIn({form}, ({values}{',' if tensor.values else ''}))"
        elif band := tensor.band:
            ends = -inf if band.lower is None else band.lower, inf if band.upper is None else band.upper
            found[name] = f"BandMask({form}, {_numbers(*ends, band.inside, band.outside)})"
        else:
            low, high, distinct_along, _ = sample_range(graph.typed, graph.typed.tensor[name])
            if isinstance(high, float):
                low, high = (
                    float(f"{x:.3g}") for x in sample_range(priced.typed, priced.typed.tensor[name])[:2]
                )
            more = "" if distinct_along is None else f", distinct_along={distinct_along}"
            if name in appends:
                axis = appends[name].attrs["axis"]
                more += f", grows_along={axis}, grows_to={graph.tensor[appends[name].name].shape[axis]}"
            more += ", is_overwritten=True" if name in writer.overwritten else ""
            found[name] = f"Supplied({form}, {low}, {high}{more})"
    return found


def _form(types: StoredTypes, tensor: Tensor) -> str:
    return f"{tensor.shape}, torch.{types.in_torch(tensor.name)}"


def _numbers(*values: float) -> str:
    return ", ".join(map(number_text, values))


def _held(value: float, dtype: str) -> float:
    """An int64 holds the bits of a uint64."""
    number = nearest(value, dtype)
    return number - 2**64 if dtype == "uint64" and number >= 2**63 else number
