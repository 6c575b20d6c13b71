"""A graph of ATen operators as plain data, whichever form it was read from."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fusionviz.importers.aten.schemas import OperatorSchema, view_operators
from fusionviz.ir.errors import FormatError
from fusionviz.ir.tensor import DTYPE_BITS, Tensor

_WRAPPERS = {"wrap_with_set_grad_enabled", "wrap_with_autocast"}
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
    schema: OperatorSchema | None
    """None for a custom operator in a file."""
    scope: str = ""
    strides: tuple[Sequence[int], Sequence[int]] = ((), ())
    """Those of its first argument and of its first result, where they are known."""
    call: str = ""
    """If tracing took an operator apart, a name that all its parts share, such as "gelu_backward_7"."""

    @property
    def target(self) -> str:
        return operator_name(self.operator)

    @property
    def pure_target(self) -> str:
        """The operator that computes the same without regard to memory: `add` for `add_`."""
        if self.target.startswith("__"):
            return self.target.replace("__i", "__") if self.schema and self.schema.writes else self.target
        plain = self.target.removesuffix("_")
        return view if (view := plain.removesuffix("_copy")) in view_operators() else plain

    def operands(self) -> list[Tensor]:
        return list(tensors_in([*self.arguments, *self.keywords.values()]))

    def written(self) -> list[Tensor]:
        """The operands that it changes.

        Without a schema, an operator that returns nothing may change any. One whose name ends with an
        underscore changes the first, as is PyTorch's convention.
        """
        if self.schema is not None:
            return list(tensors_in(list(map(self._argument, self.schema.writes))))
        if not self.results:
            return list(dict.fromkeys(self.operands()))
        return self.operands()[:1] if self.target.endswith("_") else []

    def returned(self) -> dict[str, Tensor]:
        """For the operands that it changes and returns, the results that they are."""
        operands = list(map(self._argument, self.schema.aliases)) if self.schema else self.written()
        pairs = zip(operands, self.results, strict=False)
        return {each.name: result for each, result in pairs if result and isinstance(each, Tensor)}

    def _argument(self, name: str | None) -> Any:
        position = self.schema.positions.get(name or "") if self.schema else None
        is_given = position is not None and position < len(self.arguments)
        return self.arguments[position or 0] if is_given else self.keywords.get(name or "")


class AtenProgram(NamedTuple):
    """Inputs and weights have the names that users know. Results have names from `result_name`."""

    inputs: Sequence[Tensor]
    weights: Sequence[Tensor]
    nodes: Sequence[AtenNode]
    outputs: Sequence[Tensor]
    warnings: Sequence[str] = ()


def flattened(
    program: AtenProgram, given: Mapping[str, Tensor] | None = None, prefix: str = ""
) -> AtenProgram:
    """The program with the body of each wrapper in its place. `given` has the operands of such a body."""
    tensors, nodes, weights = dict(given or {}), list[AtenNode](), list(program.weights)

    def outer(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(outer, value))
        return tensors.get(value.name, value) if isinstance(value, Tensor) else value

    for node in program.nodes:
        arguments = outer(list(node.arguments))
        if node.target in _WRAPPERS:
            at = [isinstance(each, AtenProgram) for each in arguments].index(True)
            pairs = zip(arguments[at].inputs, tensors_in(arguments[at + 1 :]), strict=True)
            body = flattened(arguments[at], {own.name: each for own, each in pairs}, f"{prefix}{node.name}.")
            nodes += body.nodes
            weights += body.weights
            tensors |= {
                own.name: each for own, each in zip(filter(None, node.results), body.outputs, strict=False)
            }
            continue
        if prefix:
            tensors |= {
                each.name: replace(each, name=f"%{prefix}{each.name}") for each in node.results if each
            }
        keywords = {key: outer(each) for key, each in node.keywords.items()}
        results = outer(list(node.results))
        nodes.append(
            node._replace(name=prefix + node.name, arguments=arguments, keywords=keywords, results=results)
        )
    return program._replace(weights=weights, nodes=nodes, outputs=outer(list(program.outputs)))


def with_ties(program: AtenProgram, places: Mapping[str, Hashable]) -> AtenProgram:
    """Mark the weights that are one tensor under several names. `places` says where each lies in memory.

    Export reads only one of the names. So where nothing tells the place, as on the meta device, a weight that
    is never read is taken to be tied to one of the same shape that is.
    """
    read = {each.name for node in flattened(program).nodes for each in node.operands()}
    first: dict[Hashable, str] = {}
    sources = {}
    for each in sorted(program.weights, key=lambda weight: weight.name not in read):
        source = first.setdefault((places.get(each.name), each.shape, each.dtype), each.name)
        sources[each.name] = (
            source if source != each.name and (each.name in places or each.name not in read) else None
        )
    return program._replace(weights=[replace(each, source=sources[each.name]) for each in program.weights])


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
    elif isinstance(value, list):
        for each in value:
            yield from tensors_in(each)
