"""Ops: as a user states them, and as a graph holds them once their results are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

from fusionviz.ir.attributes import AttributeReader, Attributes
from fusionviz.ir.definition import OPS, Access, Family, Inferred, OpDefinition, canonical_kind
from fusionviz.ir.dtypes import promoted
from fusionviz.ir.errors import GraphError, RunError
from fusionviz.ir.tensor import DTYPE_BITS, Tensor, canonical_dtype


@dataclass(frozen=True)
class OpSpec:
    """An op as a user writes it, before shape inference."""

    name: str
    kind: str
    inputs: Sequence[str]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    flops: float | None = None
    scope: str = ""


BACKWARD = "backward"
"""The outermost scope of the ops in a backward pass."""


@dataclass(frozen=True)
class Op:
    """One operation with one result, which has the op's name."""

    name: str
    kind: str
    inputs: tuple[str, ...]
    attrs: Attributes
    result: Tensor
    terms: int
    """How many values are combined into one result element."""
    flops: float | None = None
    """The op's own figure for its work, which replaces that of its definition."""
    scope: str = ""

    @property
    def definition(self) -> OpDefinition:
        return OPS[self.kind]

    @property
    def access(self) -> Access:
        return OPS[self.kind].access

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The attributes that affect only values, parsed and with defaults. Raises `RunError` for a bad one.

        A bad value does not stop a graph from being opened and priced: `Graph.warnings` reports it.
        """
        values = {}
        for name, (parse, default, expected) in self.definition.parameters.items():
            try:
                values[name] = parse(self.attrs[name]) if name in self.attrs else default
            except (ValueError, TypeError, KeyError, OverflowError):
                cause = f"{name!r} must be {expected}, not {self.attrs[name]!r}"
                raise RunError(f"op {self.name!r} can be priced but not run: {cause}") from None
        return values

    @property
    def parameter_error(self) -> str | None:
        try:
            _ = self.attrs and self.parameters
        except RunError as error:
            return str(error)
        return None

    @property
    def family(self) -> Family:
        return OPS[self.kind].access.family

    @cached_property
    def declared(self) -> bool:
        """Whether the result was stated, not inferred, so that operands may be missing or ill-shaped."""
        return "declared_shape" in self.attrs

    @cached_property
    def work(self) -> float:
        """Flops to compute the whole result once."""
        if self.flops is not None:
            return self.flops
        if self.family is Family.OPAQUE and self.macs:
            return 2 * self.macs
        return self.definition.flops * self.terms * self.result.elements

    @cached_property
    def macs(self) -> int:
        """MACs, without bias adds. An opaque op may state them, as may a padded contraction."""
        return int(self.attrs.get("macs", self.result.elements * self.terms if self.access.contracts else 0))

    @property
    def runs_at_matrix_rate(self) -> bool:
        return self.access.contracts or self.macs > 0

    @property
    def reduced_elements(self) -> int:
        """For an op of the reduction family, the length of each row that it reduces; 0 for any other."""
        if not self.access.normalizes:
            return self.terms if self.family is Family.REDUCTION else 0
        shape = self.result.shape
        return prod(shape[axis] for axis in self.attrs.get("axes", range(len(shape))[-1:]))

    @property
    def measured_seconds(self) -> float | None:
        """The time of an opaque op from a profile, which is its price."""
        seconds: float | None = self.attrs.get("measured_seconds") if self.kind == "opaque" else None
        return seconds

    @property
    def is_backward(self) -> bool:
        return self.scope.partition("/")[0] == BACKWARD

    @property
    def is_free_reshape(self) -> bool:
        return self.kind == "reshape" and not self.flops

    @property
    def is_strided_view(self) -> bool:
        """Whether a framework passes it on as new strides, without moving any data."""
        return self.kind in ("transpose", "slice", "expand") and not self.flops and not self.declared

    @property
    def label(self) -> str:
        """The kind as people know it."""
        if self.kind == "reduce" and not self.declared:
            return f"reduce {self.attrs['mode']}"
        return str(self.attrs.get("original", self.kind))


def infer_op(spec: OpSpec, operands: Sequence[Tensor]) -> Op:
    """Check an op against its operands and work out its result. An unknown kind is opaque."""
    kind = canonical_kind(spec.kind)
    given = dict(spec.attrs) if kind else {"original": spec.kind, **spec.attrs}
    kind = kind or "opaque"
    definition = OPS[kind]
    if spec.flops is not None and not 0 <= spec.flops <= 1e30:
        raise GraphError(f"'flops' must be from 0 to 1e30, not {spec.flops}")

    if kind != "opaque":
        given.pop("wraps", None)  # Stored files have it. All arithmetic on integers wraps around.
    attrs = AttributeReader(given)
    if attrs.has("dtype"):
        dtype = canonical_dtype(str(attrs.keep("dtype")))
        attrs.settle("dtype", dtype)
    else:
        dtype = definition.dtype or promoted(operands[: definition.access.typed_operands])
    nbytes = attrs.integer("declared_bytes", 0, least=0) if attrs.has("declared_bytes") else None
    if attrs.has("declared_shape"):
        inferred = _declared(definition, operands, attrs)
    else:
        _check_input_count(definition, len(operands))
        for name in definition.parameters:
            attrs.keep(name)
        inferred = definition.access.infer([operand.shape for operand in operands], attrs)
    if definition.kind == "reshape":
        if dtype != operands[0].dtype or nbytes is not None:
            raise GraphError("a reshape keeps its input's data type and size; use a cast")
        nbytes = operands[0].declared_bytes
    result = Tensor(spec.name, inferred.shape, dtype, nbytes)
    return Op(
        spec.name, kind, tuple(spec.inputs), attrs.finish(), result, inferred.terms, spec.flops, spec.scope
    )


def _declared(definition: OpDefinition, operands: Sequence[Tensor], attrs: AttributeReader) -> Inferred:
    if definition.kind == "reshape":
        raise GraphError("a reshape takes 'shape', not 'declared_shape'")
    shape = attrs.integers("declared_shape", least=1)
    combines = definition.access.contracts or (
        definition.access.family is Family.REDUCTION and not definition.access.normalizes
    )
    return Inferred(shape, operands[0].shape[-1] if combines and operands and operands[0].shape else 1)


def _check_input_count(definition: OpDefinition, count: int) -> None:
    least, most = definition.inputs
    if count < least or (most is not None and count > most):
        wanted = (
            f"at least {least}" if most is None else str(least) if least == most else f"{least} to {most}"
        )
        raise GraphError(f"{definition.kind} takes {wanted} input(s), not {count}")


def operand_dtype(op: Op, operands: Sequence[Tensor]) -> str:
    """The type whose rate prices an op. Floats win over integers, and then the wider type wins."""
    if op.kind == "matmul" and "scaled" in op.attrs:
        return str(op.attrs["scaled"])
    operands = operands[: op.access.typed_operands]
    # A scalar constant does not widen the tensor that it scales.
    ranked = [
        ("float" in each.dtype, each.elements > 1, DTYPE_BITS[each.dtype], each.dtype) for each in operands
    ]
    return max(ranked)[-1] if ranked else "float32"
