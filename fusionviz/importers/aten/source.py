"""What is behind a graph that came from PyTorch: its values for `verify`, and its program for Inductor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fusionviz.importers.aten.program import AtenProgram
from fusionviz.ir.errors import RunError
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array, CompiledKernel, Sample


@dataclass(frozen=True, eq=False)
class AtenSource:
    """A `Source`, which is its own `Graph.open_source`."""

    is_onnx: ClassVar[bool] = False
    program: AtenProgram
    node_ops: Mapping[str, Sequence[str]]
    """The ops of each of the program's nodes."""
    values: Mapping[str, Array]
    sample: Sample | None = None

    def __call__(self) -> "AtenSource":
        return self

    def compiled_kernels(self) -> list[CompiledKernel]:
        from fusionviz.importers.aten.inductor import inductor_kernels  # It imports PyTorch.

        return inductor_kernels(self.program, self.node_ops)

    def weights(self) -> dict[str, Array]:
        return dict(self.values)

    def assumed_inputs(self) -> dict[str, Array]:
        return {}

    def check_runnable(self, op: Op) -> None:
        if op.label != "_grouped_mm" or "transpose_b" not in op.attrs:
            raise RunError(f"op {op.name!r} ({op.label}) is opaque, so it cannot be run")

    def run(self, op: Op, operands: Sequence[Array]) -> Array:
        """A grouped product is the only opaque op that can be run. Rows past the last run belong to it."""
        rows, experts, ends = operands
        runs = np.split(rows, np.maximum.accumulate(ends[:-1].clip(0)).astype(np.int64))
        weights = experts.mT if op.attrs["transpose_b"] else experts
        return np.concatenate(
            [run.astype(np.float64) @ each for run, each in zip(runs, weights, strict=True)]
        )

    def runtime_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        raise RunError("the graph did not come from an ONNX model")

    def runtime_groups(self) -> list[tuple[str, tuple[str, ...]]]:
        raise RunError("the graph did not come from an ONNX model")
