"""The error for an ONNX model with unbound sizes.

It is in its own module so that catching it does not import ONNX.
"""

from collections.abc import Mapping, Sequence

from fusionviz.ir.errors import FormatError


class SizesNeededError(FormatError):
    """The model cannot be priced until these dimensions, or these tensors' shapes, are given."""

    def __init__(self, dims: Sequence[str] = (), shapes: Mapping[str, str] | None = None) -> None:
        self.dims = tuple(dims)
        self.shapes = dict(shapes or {})
        """For each tensor, what is known of its shape, such as "1,?,224"."""
        flags = [f"--dim {name}=SIZE" for name in self.dims]
        flags += [f"--shape {name}={known}" for name, known in self.shapes.items()]
        super().__init__(f"the model leaves sizes open; give {' '.join(flags)}")
