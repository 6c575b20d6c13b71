"""The types in which the generated code keeps tensors."""

from fusionviz.ir.dtypes import HALF_FLOATS, is_float, promoted
from fusionviz.ir.formulas import with_value_types
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import DTYPE_BITS, NARROW_FLOATS, Tensor
from fusionviz.loopir.nodes import Buffer, MemorySpace

_FLOATS = (*HALF_FLOATS, "float32", "float64")
_STAND_INS = {"int4": "int8", "uint4": "uint8", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
_STAND_INS |= {"int2": "int8", "uint2": "uint8"}
"""For the integers that PyTorch cannot compute with."""


class StoredTypes:
    def __init__(self, graph: Graph) -> None:
        graph.check_exportable()
        self._graph = graph
        self.typed = with_value_types(graph, self._value_type)
        """The graph as the code computes it. It follows a what-if float of 16 bits or more."""

    def _value_type(self, tensor: Tensor) -> str:
        if not is_float(tensor.dtype) or tensor.dtype in NARROW_FLOATS:
            return tensor.dtype
        return self._real_float(tensor)

    def _real_float(self, tensor: Tensor) -> str:
        """A float of under 16 bits needs scales that the graph lacks, and so does a what-if integer."""
        choices = self._graph.tensor[tensor.name].dtype, self._graph.what_if_dtype, tensor.dtype
        return next((each for each in choices if each in _FLOATS), "float16")

    def of(self, name: str) -> str:
        tensor = self.typed.tensor[name]
        return (
            self._real_float(tensor) if is_float(tensor.dtype) else _STAND_INS.get(tensor.dtype, tensor.dtype)
        )

    def of_buffer(self, whole: Buffer) -> str:
        return (
            _STAND_INS.get(whole.dtype, whole.dtype)
            if whole.space is MemorySpace.WORKSPACE
            else self.of(whole.storage)
        )

    def of_product(self, op: Op) -> str | None:
        """The type of a matmul's factors. None for any other op."""
        if not op.access.contracts:
            return None
        factors = [Tensor(name, (), self.of(name)) for name in op.inputs[:2]]
        if self.of(op.name) == "float64":
            return "float64"
        is_small = all(DTYPE_BITS[each.dtype] <= 8 for each in factors)
        return "int8" if is_small else promoted(factors)

    def warnings(self) -> list[str]:
        changed = {(each.dtype, self.of(name)) for name, each in self._graph.tensor.items()}
        return [
            f"tensors that are priced as {priced} are kept as {kept}"
            for priced, kept in sorted(changed)
            if priced != kept
        ]
