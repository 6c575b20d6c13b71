"""A PyTorch module as a graph, through PyTorch's own ONNX exporter."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from fusionviz.formats.model_file import Sizes, read_model, with_model_file
from fusionviz.ir.errors import FormatError
from fusionviz.ir.graph import Graph
from fusionviz.ir.source import Array, Sample


def trace_module(module: Any, example_inputs: Any) -> Graph:
    if missing := [name for name in ("torch", "onnxscript") if find_spec(name) is None]:
        raise FormatError(f"from_torch needs PyTorch and its exporter: pip install {' '.join(missing)}")
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not {type(module).__name__}")
    keywords = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    arguments = () if keywords else example_inputs
    arguments = tuple(arguments) if isinstance(arguments, tuple | list) else (arguments,)
    name, inputs = type(module).__name__, _arrays((arguments, keywords))
    with _evaluating(module), torch.no_grad():
        try:
            # Its optimiser would fold batch norms into convolutions, which is the user's choice to make.
            program = torch.onnx.export(
                module, arguments, kwargs=keywords, dynamo=True, optimize=False, verbose=False
            )
            content = program.model_proto.SerializeToString()
        except Exception as error:  # It passes on whatever the module raises.
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise FormatError(f"PyTorch cannot export {name}: {cause}") from error
        outputs = _arrays(module(*arguments, **keywords))
    graph = replace(read_model(io.BytesIO(content), name, content, Sizes()).graph, source=None)
    names = [tensor.name for tensor in graph.inputs]
    sample = None
    if (len(names), len(graph.outputs)) == (len(inputs), len(outputs)):
        sample = Sample(
            "PyTorch", dict(zip(names, inputs, strict=True)), dict(zip(graph.outputs, outputs, strict=True))
        )
    return with_model_file(graph, content, Sizes(), sample)


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode


def _arrays(nested: Any) -> list[Array]:
    """Copies of the tensors in a nested structure, in the order in which the exporter numbers them."""
    import torch
    from torch.utils._pytree import tree_leaves

    tensors = [leaf.detach().cpu() for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]
    return [(each.float() if each.dtype == torch.bfloat16 else each).numpy().copy() for each in tensors]
