"""Declares a nest's buffers and views, and gives each a name that is safe to print in any language."""

import keyword
import re
from itertools import count

from fusionviz.ir.op import Op
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES, Expr
from fusionviz.ir.tensor import DTYPE_BITS, Shape, Tensor
from fusionviz.loopir.nodes import Buffer, MemorySpace, Range, View

_RESERVED = {*keyword.kwlist, *PRIMITIVES, *COMBINERS, *DTYPE_BITS, "range", "inf", "nan"}
_LONGEST_STEM = 32


def identifier_stem(name: str) -> str:
    """An ASCII identifier that is made of the last words of a tensor's name, without its scope."""
    words = re.findall("[A-Za-z0-9]+", name.rpartition("/")[2][-4 * _LONGEST_STEM :]) or ["t"]
    while len(words) > 1 and len("_".join(words)) > _LONGEST_STEM:
        del words[0]
    return "_".join(["t", *words] if words[0][0].isdigit() else words)


class Declarations:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.views: dict[tuple[str, Expr], View] = {}
        self._names: set[str] = set()

    def buffer(
        self,
        tensor: Tensor,
        suffix: str,
        space: MemorySpace,
        region: tuple[Range, ...],
        shape: Shape,
        dtype: str,
        storage: str = "",
    ) -> Buffer:
        name = self._identifier(tensor.name, suffix)
        self.buffers.append(Buffer(name, tensor, space, region, shape, dtype, storage))
        return self.buffers[-1]

    def view(self, origin: Op | Tensor, value: Expr, shape: Shape, suffix: str = "") -> View:
        """A view that an op or a mask defines. An equal one is declared only once."""
        if (origin.name, value) not in self.views:
            op = origin if isinstance(origin, Op) else None
            self.views[origin.name, value] = View(self._identifier(origin.name, suffix), shape, value, op)
        return self.views[origin.name, value]

    def _identifier(self, name: str, suffix: str) -> str:
        stem = "_".join(filter(None, [identifier_stem(name), suffix]))
        if stem in _RESERVED or re.fullmatch(r"[dgikrs]\d+", stem):
            stem = f"t_{stem}"
        candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        self._names.add(identifier := next(each for each in candidates if each not in self._names))
        return identifier
