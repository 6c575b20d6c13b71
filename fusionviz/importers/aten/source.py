"""What is behind a graph that came from PyTorch: its values for `verify`, and its program for Inductor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from fusionviz.importers.aten.program import AtenProgram
from fusionviz.ir.errors import RunError
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array, CompiledKernel, Sample


@dataclass(frozen=True, eq=False)
class AtenSource:
    """A `Source`, which is its own `Graph.open_source`."""

    is_onnx: ClassVar[bool] = False
    program: AtenProgram
    origins: Mapping[str, str]
    """For each op, the name of the program's node that it came from."""
    values: Mapping[str, Array]
    sample: Sample | None = None

    def __call__(self) -> "AtenSource":
        return self

    def compiled_kernels(self) -> list[CompiledKernel]:
        from fusionviz.importers.aten.inductor import inductor_kernels  # It imports PyTorch.

        return inductor_kernels(self.program, self.origins)

    def weights(self) -> dict[str, Array]:
        return dict(self.values)

    def assumed_inputs(self) -> dict[str, Array]:
        return {}

    def check_runnable(self, op: Op) -> None:
        raise RunError(f"op {op.name!r} ({op.label}) is opaque, so it cannot be run")

    def run(self, op: Op, operands: Sequence[Array]) -> Array:
        raise RunError(f"op {op.name!r} ({op.label}) is opaque, so it cannot be run")

    def runtime_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        raise RunError("the graph did not come from an ONNX model")

    def runtime_groups(self) -> list[tuple[str, tuple[str, ...]]]:
        raise RunError("the graph did not come from an ONNX model")
