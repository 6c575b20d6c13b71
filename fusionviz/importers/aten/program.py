"""A graph of ATen operators as plain data, whichever form it was read from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusionviz.ir.errors import FormatError
from fusionviz.ir.tensor import DTYPE_BITS, Tensor

WRAPPERS = {"wrap_with_set_grad_enabled", "wrap_with_autocast"}
"""The operators that only run a graph in some mode."""


@dataclass(frozen=True)
class TorchName:
    """A value that the module `torch` has under this name, such as "float16" or "strided"; or "cpu"."""

    name: str


class AtenNode(NamedTuple):
    name: str
    operator: str
    """With its namespace and overload, such as "aten.add.Tensor"."""
    arguments: Sequence[Any]
    """A tensor is a `Tensor`, a type or a device is a `TorchName`, and a subgraph is an `AtenProgram`."""
    keywords: Mapping[str, Any]
    results: Sequence[Tensor | None]
    """None stands for a result that is no tensor."""
    scope: str = ""

    @property
    def target(self) -> str:
        return operator_name(self.operator)

    def body(self) -> tuple["AtenProgram", list[Tensor]]:
        """For one of `WRAPPERS`, the graph that it runs, and that graph's operands."""
        at = [isinstance(each, AtenProgram) for each in self.arguments].index(True)
        return self.arguments[at], list(tensors_in(self.arguments[at + 1 :]))


class AtenProgram(NamedTuple):
    """Inputs and weights have the names that users know. Results have names from `result_name`."""

    inputs: Sequence[Tensor]
    weights: Sequence[Tensor]
    nodes: Sequence[AtenNode]
    outputs: Sequence[Tensor]
    warnings: Sequence[str] = ()


DYNAMIC_SHAPES = "it has dynamic shapes, and is priced at the sizes of the example that it was exported with"


def result_name(node: str, position: int = 0) -> str:
    """A name that no input or weight can have."""
    return f"%{node}.{position}"


def operator_name(target: str) -> str:
    """From a full name such as "torch.ops.aten.add.Tensor" or "aten.add.Tensor", the operator's own."""
    parts = target.removeprefix("torch.ops.").split(".")
    return parts[len(parts) > 1]


def module_scope(path: str) -> str:
    return path.replace(".", "/")


def dtype_named(name: str) -> str:
    """The data type for one of PyTorch's, such as "torch.float8_e4m3fn"."""
    if (dtype := name.removeprefix("torch.").partition("_")[0]) not in DTYPE_BITS:
        raise FormatError(f"the data type {name} is not supported")
    return dtype


def known_size(size: int | None, tensor: str) -> int:
    if size is None:
        raise FormatError(f"the shape of {tensor!r} depends on the data, so it cannot be priced")
    return size


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple) and not isinstance(value, AtenProgram):
        for each in value:
            yield from tensors_in(each)
