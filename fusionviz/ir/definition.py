"""The form of an op's definition, and the registry that the `ops` package fills."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from fusionviz.ir.attributes import AttributeReader, Parameter
from fusionviz.ir.index_map import IndexMap
from fusionviz.ir.scalar import Scalar
from fusionviz.ir.tensor import Shape

if TYPE_CHECKING:
    from fusionviz.ir.op import Op


class Family(StrEnum):
    """The classes of op by which fusers decide."""

    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    CONTRACTION = "contraction"
    WINDOW = "window"
    VIEW = "view"
    LOOKUP = "lookup"
    OPAQUE = "opaque"


class Inferred(NamedTuple):
    shape: Shape
    terms: int = 1
    """How many values are combined into one result element: K, a window's size, a reduced row's length."""


@dataclass(frozen=True, eq=False)
class Access:
    """An access pattern, which ops that differ only in their arithmetic share."""

    family: Family
    infer: Callable[[Sequence[Shape], AttributeReader], Inferred]
    """Checks the operands' shapes and the attributes that affect them, and gives the result's shape."""
    index_map: Callable[["Op", Sequence[Shape]], IndexMap]
    contracts: bool = False
    """Whether it multiplies two operands and sums the products, on the matrix unit."""
    normalizes: bool = False
    """Whether it reduces along axes that stay in the result, as softmax does."""
    typed_operands: int | None = 1
    """How many leading operands decide the type that it computes in. None means all."""


@dataclass(frozen=True)
class OpDefinition:
    """One kind of op: its access pattern, cost, arithmetic and names."""

    kind: str
    """In lower case and without underscores, as are the aliases."""
    access: Access
    flops: float
    """For each result element and each term combined into it."""
    formula: Callable[..., Scalar] | None = None
    """Takes the op and a typed `Operand` for each input, and gives one result element. Loop nests run it."""
    reference: Callable[..., Any] | None = None
    """Takes the op and whole NumPy arrays, of floats or of 64-bit integers.

    `verify` checks against it, so it must not use the formula.
    """
    inputs: tuple[int, int | None] = (1, 1)
    """The least and the most."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """The attributes that affect values, but neither shapes nor prices."""
    dtype: str | None = None
    """The result's type, where it is not that of the widest operand."""
    positive: tuple[int, ...] = ()
    """The operands for which seeded test values must be above zero."""
    takes_integers: bool = False
    """Whether it has no meaning for floats."""
    aliases: tuple[str, ...] = ()
    onnx: str = ""
    """The ONNX op with the same operands and attributes. Without one, the formula is exported."""
    onnx_imports: tuple[str, ...] = ()
    """Further ONNX ops that are read as this one."""
    aten: str = ""
    """Its name in `torch.ops.aten`."""
    streamed_formula: Callable[..., Scalar] | None = None
    """For a softmax or a norm: `formula`, written so that its reductions can take the row in slices."""


OPS: dict[str, OpDefinition] = {}


def define(*definitions: OpDefinition) -> None:
    for definition in definitions:
        for name in (definition.kind, *definition.aliases):
            if name != _plain(name):
                raise ValueError(
                    f"an op's name must be in lower case without underscores: {_plain(name)!r}, not {name!r}"
                )
        OPS[definition.kind] = definition


def canonical_kind(spelling: str) -> str | None:
    """The kind that is meant by a name or alias in any letter case. None if there is no such op."""
    plain = _plain(spelling)
    return plain if plain in OPS else next((op.kind for op in OPS.values() if plain in op.aliases), None)


def _plain(spelling: str) -> str:
    return spelling.lower().replace("_", "")
