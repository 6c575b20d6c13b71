"""The types in which the generated code keeps tensors."""

from dataclasses import replace

from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op, operand_dtype
from fusionviz.loopir.nodes import Buffer, MemorySpace

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_STAND_INS = {"int4": "int8", "uint4": "uint8", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
_STAND_INS |= {"int2": "int8", "uint2": "uint8"}
"""For the integers that PyTorch cannot compute with."""


class StoredTypes:
    def __init__(self, graph: Graph) -> None:
        graph.check_computable()
        self._graph = graph

    def of(self, name: str) -> str:
        """A float of under 16 bits needs scales that the graph lacks, and so does a what-if integer."""
        graph = self._graph
        dtype, original = graph.tensor[name].dtype, (graph.original or graph).tensor[name].dtype
        if "float" not in original:
            return _STAND_INS.get(dtype, dtype)
        return next((each for each in (dtype, graph.what_if_dtype, original) if each in _FLOATS), "float16")

    def of_buffer(self, whole: Buffer) -> str:
        if whole.space is MemorySpace.WORKSPACE:
            return "float64" if "float64" in map(self.of, self._graph.tensor) else "float32"
        return self.of(whole.storage)

    def of_operands(self, op: Op) -> str:
        operands = [replace(self._graph.tensor[name], dtype=self.of(name)) for name in op.inputs]
        return operand_dtype(op.kind, operands)

    def of_product(self, op: Op) -> str | None:
        """The floating-point type in which a matmul multiplies. None for any other op."""
        if not op.access.contracts:
            return None
        return dtype if (dtype := self.of_operands(op)) in _FLOATS else "float32"

    def warnings(self) -> list[str]:
        changed = {(each.dtype, self.of(name)) for name, each in self._graph.tensor.items()}
        return [
            f"tensors that are priced as {priced} are kept as {kept}"
            for priced, kept in sorted(changed)
            if priced != kept
        ]
