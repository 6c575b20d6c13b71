"""Gives an op's formula its typed operands, and each tensor of a graph the type that its values have."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fusionviz.ir.dtypes import REGISTER_TYPES, is_float, promoted, register_type
from fusionviz.ir.errors import RunError, located
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import PRIMITIVES, Call, Expr, Let, Operand, Scalar, cast, parts
from fusionviz.ir.tensor import DTYPE_BITS, Tensor, integer_range

if TYPE_CHECKING:
    from fusionviz.ir.graph import Graph


def working_type(op: Op, operands: Sequence[Tensor]) -> str:
    """The register type in which an op computes: that of its operands, or of its result if that is wider."""
    deciding = operands[: op.access.typed_operands]
    integers = [each.dtype for each in deciding if not is_float(each.dtype)]
    types = map(register_type, (promoted(deciding), op.result.dtype, *integers))
    return max(types, key=REGISTER_TYPES.index)


def typed_formula(op: Op, operands: Sequence[Tensor], build: Callable[..., Scalar] | None = None) -> Expr:
    """One element of the op's result. `build` stands in for the formula of the op's definition."""
    return as_element(_unconverted(op, operands, build), op.result.dtype)


def exponentials(op: Op, operands: Sequence[Tensor]) -> int:
    """The transcendental functions that an op takes of each element. Those of a whole row are left out."""
    if op.definition.formula is None or op.declared or op.parameter_error or op.definition.takes_integers:
        return 0
    calls = {each for each in parts(_unconverted(op, operands)) if isinstance(each, Call)}
    special = (
        each for each in calls if each.function in PRIMITIVES and PRIMITIVES[each.function].is_transcendental
    )
    return sum(map(_varies_along_row, special))


def _varies_along_row(value: Scalar) -> bool:
    if isinstance(value, Call):
        return any(map(_varies_along_row, value.args))
    return _varies_along_row(value.value) if isinstance(value, Let) else isinstance(value, Operand)


def as_element(value: Scalar, dtype: str) -> Expr:
    """An integer wraps at once. A float of under 32 bits is rounded only when it is stored, or by a cast."""
    return cast(value, register_type(dtype) if is_float(dtype) else dtype)


def _unconverted(op: Op, operands: Sequence[Tensor], build: Callable[..., Scalar] | None = None) -> Scalar:
    build, working = build or op.definition.formula, working_type(op, operands)
    assert build is not None
    if op.definition.takes_integers and is_float(working):
        raise RunError(f"a {op.kind} takes integers, not {working}")
    count = len(operands[: op.access.typed_operands])
    types = [working] * count + [register_type(each.dtype) for each in operands[count:]]
    return build(op, *map(Operand, range(len(types)), types))


def with_value_types(graph: "Graph", change: Callable[[Tensor], str] = lambda each: each.dtype) -> "Graph":
    """The graph as it is computed. `change` can then give any tensor another type.

    A what-if type is undone, since it is only priced. An op that states no type, and whose formula makes
    fractions of integers, gives float32 as it does in PyTorch.
    """
    graph = graph.original or graph
    given = [_retyped(each, _constant_type(each)) for each in (*graph.inputs, *graph.weights)]
    tensors = {each.name: _retyped(each, change(each)) for each in given}
    ops = {}
    for op in graph.ops:
        result, operands = op.result, [tensors[name] for name in op.inputs]
        if not ("dtype" in op.attrs or op.definition.dtype or op.declared or op.parameter_error):
            with located(f"op {op.name!r}"):
                result = _retyped(result, _value_type(op, operands))
        tensors[op.name] = result = _retyped(result, change(result))
        ops[op.name] = op if result is op.result else replace(op, result=result)
    return replace(
        graph,
        inputs=tuple(tensors[each.name] for each in graph.inputs),
        weights=tuple(tensors[each.name] for each in graph.weights),
        listed_ops=tuple(ops[op.name] for op in graph.listed_ops),
        ops=tuple(ops.values()),
    )


def _constant_type(tensor: Tensor) -> str:
    """A graph of int8 may still scale by a fraction, or mask with −∞."""
    values = tensor.values or (tensor.band and (tensor.band.inside, tensor.band.outside)) or ()
    is_held = integer_range(tensor.dtype) is None or all(each % 1 == 0 for each in values)
    return tensor.dtype if is_held else "float32"


def _value_type(op: Op, operands: Sequence[Tensor]) -> str:
    if str(op.attrs.get("mode")).startswith("arg") and DTYPE_BITS[op.result.dtype] < 32:
        return "int64"  # A position soon outgrows the type of the values.
    if is_float(op.result.dtype) or not operands:
        return op.result.dtype
    dtype = promoted(operands[: op.access.typed_operands])
    if op.definition.formula is None:
        return promoted(operands) if op.kind == "concat" else dtype
    value = _unconverted(replace(op, result=_retyped(op.result, dtype)), operands)
    return value.dtype if isinstance(value, Expr) and is_float(value.dtype) else dtype


def _retyped(tensor: Tensor, dtype: str) -> Tensor:
    return tensor if dtype == tensor.dtype else replace(tensor, dtype=dtype)
