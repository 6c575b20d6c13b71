"""The values behind a graph that came from PyTorch, for `verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from fusionviz.ir.errors import RunError
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array, Sample


@dataclass(frozen=True, eq=False)
class AtenSource:
    """A `Source`, which is its own `Graph.open_source`."""

    is_onnx: ClassVar[bool] = False
    values: Mapping[str, Array]
    sample: Sample | None = None

    def __call__(self) -> "AtenSource":
        return self

    def weights(self) -> dict[str, Array]:
        return dict(self.values)

    def check_runnable(self, op: Op) -> None:
        raise RunError(f"op {op.name!r} ({op.label}) is opaque, so it cannot be run")

    def run(self, op: Op, operands: Sequence[Array]) -> Array:
        raise RunError(f"op {op.name!r} ({op.label}) is opaque, so it cannot be run")

    def runtime_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        raise RunError("the graph did not come from an ONNX model")

    def runtime_groups(self) -> list[tuple[str, tuple[str, ...]]]:
        raise RunError("the graph did not come from an ONNX model")
