"""The interface to the model file that a graph came from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from fusionviz.ir.op import Op

Array = NDArray[Any]


class Sample(NamedTuple):
    """Inputs, and the outputs that another program gave for them. Both use the graph's tensor names."""

    program: str
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]


class CompiledKernel(NamedTuple):
    """A kernel that a real compiler made."""

    name: str
    ops: frozenset[str]
    is_library: bool
    """Whether it is a call of a library's routine, such as a matmul."""


class Source(Protocol):
    """Each method raises `RunError`, saying what it needs, if it cannot do its work."""

    @property
    def sample(self) -> Sample | None:
        """The inputs that the model was traced with, and its outputs for them."""

    def weights(self) -> dict[str, Array]:
        """The weights whose values are in the file."""

    def assumed_inputs(self) -> dict[str, Array]:
        """The inputs whose values the import took for granted, such as a shape or the length of a cache."""

    def check_runnable(self, op: Op) -> None:
        """Raise unless this opaque op can be run."""

    def run(self, op: Op, operands: Sequence[Array]) -> Array:
        """Run an opaque op."""

    def runtime_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """What ONNX Runtime gives for these inputs."""

    def runtime_groups(self) -> list[tuple[str, tuple[str, ...]]]:
        """The nodes that ONNX Runtime's optimiser leaves: each one's type, and the ops that it replaces."""


class SourceOpener(Protocol):
    is_onnx: ClassVar[bool]

    @property
    def compiled_kernels(self) -> Callable[[], Sequence[CompiledKernel]] | None:
        """For a graph from PyTorch, a function that asks Inductor for its kernels."""

    def __call__(self) -> Source: ...
