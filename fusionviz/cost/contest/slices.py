"""The slices that a kernel's steps require, worked backwards from its outputs, for any tile size."""

from enum import IntEnum
from typing import NamedTuple


class Along(IntEnum):
    """The part of one axis that a slice takes."""

    TILE = 0
    STEP = 1
    WHOLE = 2


class ContestTensor(NamedTuple):
    """A tensor of a kernel, with the op that computes it. One from outside has no operands."""

    height: int
    width: int
    operands: tuple[int, ...] = ()
    is_matmul: bool = False
    base_cost: float = 0


class Demand(NamedTuple):
    """When a slice is required: in the tiles of an output of this size, while a sum of `terms` runs."""

    height: int
    width: int
    terms: int = 0
    """0 means that the slice is required in each tile's last step."""


class Slice(NamedTuple):
    tensor: int
    rows: Along
    columns: Along
    feeds_tail: bool = False
    """Whether it is the K slice of a tail (a matmul that steps through K), perhaps through pointwise ops."""

    @property
    def is_tile(self) -> bool:
        return self.rows is self.columns is Along.TILE

    def across(self, along: Along, rows: int, columns: int) -> int:
        """The product of `rows` and `columns`, each counted only if the slice takes its axis in this way."""
        return (rows if self.rows is along else 1) * (columns if self.columns is along else 1)


class Slices:
    """All the slices of a kernel. `nodes` has its ops in topological order, then the tensors from outside."""

    def __init__(self, nodes: tuple[ContestTensor, ...]) -> None:
        self.nodes = nodes
        read = {index for node in nodes for index in node.operands}
        self.outputs = [index for index, node in enumerate(nodes) if node.operands and index not in read]
        self.height = max(nodes[index].height for index in self.outputs)
        self.width = max(nodes[index].width for index in self.outputs)
        self.computed: dict[Slice, set[Demand]] = {}
        self.loaded: dict[Slice, set[Demand]] = {}
        self.tail_terms: set[int] = set()

        matmuls = [node for node in nodes if node.is_matmul]
        self.least_terms = min(map(self.terms, matmuls), default=0)
        self.least_width, self.least_height = (
            max((self.terms(node) for node in matmuls if self._is_pointwise(node.operands[side])), default=1)
            for side in (0, 1)
        )

        self._requests: list[dict[Slice, set[Demand]]] = [{} for _ in nodes]
        for index in self.outputs:
            self._request(Slice(index, Along.TILE, Along.TILE), {Demand(*nodes[index][:2])})
        for index in reversed(range(len(nodes))):
            for requested, demands in self._requests[index].items():
                self._pass_back(requested, demands)

    def terms(self, matmul: ContestTensor) -> int:
        return self.nodes[matmul.operands[0]].width

    def _is_pointwise(self, index: int) -> bool:
        return bool(self.nodes[index].operands) and not self.nodes[index].is_matmul

    def _request(self, requested: Slice, demands: set[Demand]) -> None:
        if self.nodes[requested.tensor].operands:
            self._requests[requested.tensor].setdefault(requested, set()).update(demands)
        else:
            self.loaded.setdefault(Slice(*requested[:3]), set()).update(demands)

    def _pass_back(self, requested: Slice, demands: set[Demand]) -> None:
        node = self.nodes[requested.tensor]
        if not node.is_matmul:
            for operand in node.operands:
                self._request(Slice(operand, *requested[1:]), demands)
        else:
            depth = Along.STEP if requested.is_tile else Along.WHOLE
            if requested.is_tile:
                self.tail_terms.add(terms := self.terms(node))
                demands = {Demand(height, width, terms) for height, width, _ in demands}
            self._request(Slice(node.operands[0], requested.rows, depth, requested.is_tile), demands)
            self._request(Slice(node.operands[1], depth, requested.columns, requested.is_tile), demands)
        self.computed[requested] = demands
