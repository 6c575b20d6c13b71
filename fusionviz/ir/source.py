"""The model file behind a graph, as the rest of the package sees it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from fusionviz.ir.op import Op

Array = NDArray[Any]


class Sample(NamedTuple):
    """Inputs, and the outputs that another program gave for them. Both are by the graph's names."""

    program: str
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]


class Source(Protocol):
    """Each method raises `RunError`, saying what it needs, if it cannot do its work."""

    @property
    def sample(self) -> Sample | None:
        """What the model was traced with."""

    def weights(self) -> dict[str, Array]:
        """Those whose values the file has."""

    def check_runnable(self, op: Op) -> None:
        """For an opaque op."""

    def run(self, op: Op, operands: Sequence[Array]) -> Array:
        """An opaque op."""

    def runtime_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """What ONNX Runtime gives for these inputs."""

    def runtime_groups(self) -> list[tuple[str, tuple[str, ...]]]:
        """The nodes that ONNX Runtime's optimiser leaves: each one's type, and the ops that it stands for."""
