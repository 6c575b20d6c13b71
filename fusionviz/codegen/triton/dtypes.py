"""The types in which the generated code keeps tensors."""

from functools import cached_property

from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import HALF_FLOATS, is_float, promoted
from fusionviz.ir.formulas import with_value_types
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import DTYPE_BITS, NARROW_FLOATS, Tensor
from fusionviz.loopir.nodes import Buffer, MemorySpace

_FLOATS = (*HALF_FLOATS, "float32", "float64")
_STAND_INS = {"int4": "int8", "uint4": "uint8", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
_STAND_INS |= {"int2": "int8", "uint2": "uint8"}
"""For the integers that PyTorch cannot compute with."""


class StoredTypes:
    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        graph.check_exportable()
        self._graph = graph
        self.typed = with_value_types(graph, self._value_type)
        """The graph as the code computes it. It follows a what-if float of 16 bits or more."""
        has_float8 = hardware.peak_rate(True, "float8") > hardware.peak_rate(True, "float16")
        self.float8 = self._in_float8() if has_float8 else set()
        """The tensors that the kernels keep in Triton's own float8. Plain PyTorch holds them in `of`."""

    def _in_float8(self) -> set[str]:
        """Each input in float8, each result that is rounded to its usual format, and views of those."""
        graph, found = self.typed, set[str]()
        names = {name for name, each in graph.tensor.items() if each.dtype == self._graph.tensor[name].dtype}
        for op in (op for op in graph.ops if op.name in names and op.result.dtype == "float8"):
            if "saturate" in op.parameters:
                is_kept = op.parameters["format"] in ("", NARROW_FLOATS["float8"])
            else:
                is_kept = op.family in (Family.VIEW, Family.LOOKUP) and not found.isdisjoint(op.inputs)
            found.update([op.name] if is_kept else [])
        given = (*graph.inputs, *graph.weights)
        return found | {each.name for each in given if each.name in names and each.dtype == "float8"}

    @cached_property
    def unrounded(self) -> Graph:
        """`typed` without the arithmetic that rounds to float8, for which the kernels have an instruction."""
        rounded = {name for name in self.float8 & self.typed.op.keys() if self.is_rounded(name)}
        if not rounded:
            return self.typed
        return with_value_types(
            self._graph, lambda each: "float32" if each.name in rounded else self._value_type(each)
        )

    def is_rounded(self, name: str) -> bool:
        return name in self.float8 and "saturate" in self.typed.op[name].parameters

    def in_torch(self, name: str) -> str:
        """The type of the tensor that the kernels load or store."""
        return "float8_e4m3fn" if name in self.float8 else self.of(name)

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
        if whole.space is MemorySpace.WORKSPACE:
            return _STAND_INS.get(whole.dtype, whole.dtype)
        return "float8" if whole.storage in self.float8 else self.of(whole.storage)

    def of_product(self, op: Op) -> str | None:
        """The type of a matmul's factors. None for any other op."""
        if not op.access.contracts:
            return None
        factors = [Tensor(name, (), self.of(name)) for name in op.inputs[:2]]
        if self.of(op.name) == "float64":
            return "float64"
        is_small = all(DTYPE_BITS[each.dtype] <= 8 for each in factors)
        return "int8" if is_small else promoted(factors)

    def is_as_priced(self, name: str) -> bool:
        return name in self.float8 or self.of(name) == self._graph.tensor[name].dtype

    def warnings(self) -> list[str]:
        tensors = self._graph.tensor.items()
        changed = {(each.dtype, self.of(name)) for name, each in tensors if not self.is_as_priced(name)}
        return [f"tensors that are priced as {priced} are kept as {kept}" for priced, kept in sorted(changed)]
