"""A kernel as a tile program: its buffers, and which of them serves each reader at each step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fusionviz.execute.boxes import Boxes, Indices, Span
from fusionviz.execute.demands import Demands, Request, demands_of
from fusionviz.execute.itinerary import Stop
from fusionviz.execute.sinks import find_sinks
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.ir.op_table import CONCAT, GATHER, MATMUL, NORMALIZE, PAD, REDUCE, Family
from fusionviz.ir.tensor import Shape


@dataclass(eq=False)
class Ask:
    """One reader's boxes of one tensor. A `way` serves it, or a `recipe` if the tensor is only a view."""

    tensor: str
    boxes: Boxes
    loop: int
    reader: str | None = None
    """The op that asks, looking through views. None for a tile loop."""
    in_registers: bool = True
    depth: Span | None = None
    """On a matmul's left operand, its slices."""
    scattered: bool = False
    """The boxes count the rows that a gather picks."""
    online: bool = False
    """It is served a softmax's input, which the reader must finish."""
    way: "Way | None" = None
    recipe: "Recipe | None" = None


@dataclass(eq=False)
class Recipe:
    """How to make an op's boxes from its operands'."""

    op: Op
    boxes: Boxes
    demands: Demands
    asks: list[Ask]


@dataclass(eq=False)
class Way:
    """One way of reading a tensor, and so one buffer. Without a `recipe` it is loaded."""

    tensor: str
    boxes: Boxes
    loop: int
    in_registers: bool
    scattered: bool
    asks: list[Ask]
    recipe: Recipe | None = None
    takes_room: bool = True
    online: bool = False

    @cached_property
    def refill_rows(self) -> Indices:
        """For each row, the one at which the buffer got what it then holds."""
        return np.maximum.accumulate(np.arange(len(self.boxes)) * self.boxes.fresh)


@dataclass
class Plan:
    graph: Graph
    stop: Stop
    hardware: Hardware
    depth: int | None
    ways: list[Way] = field(default_factory=list)
    tile_loops: list[list[Ask]] = field(default_factory=list)
    """What each asks of its sinks."""

    def __post_init__(self) -> None:
        self._asks: dict[str, list[Ask]] = {}
        self._twins: dict[tuple[str, Shape], str] = {}
        self._inside = set(self.stop.ops)

    def is_resident(self, name: str) -> bool:
        return (name if name in self._inside else self.stop.storage(name)) in self.stop.resident

    def is_in_place(self, name: str) -> bool:
        """Whole in the core's own memory, not in a shared cache."""
        return self.is_resident(name) and self.hardware.cache_capacity is None

    def is_kept(self, name: str) -> bool:
        return name in self.stop.stored or self.is_resident(name)

    def build(self, tile: Sequence[int]) -> "Plan":
        graph, ops = self.graph, self.stop.ops
        by_shape: dict[Shape, list[str]] = {}
        for name in find_sinks(graph, ops, set(filter(self.is_kept, ops))):
            by_shape.setdefault(graph.tensor[name].shape, []).append(name)
        for loop, (shape, sinks) in enumerate(by_shape.items()):
            tiles = self._tiles(shape, tile)
            self.tile_loops.append([self._post(Ask(name, tiles, loop)) for name in sinks])
        for name in reversed(graph.in_order(ops)):
            self._plan_result(graph.op[name], self._asks.pop(name, []))
        for name, asks in self._asks.items():
            for way in _shared(asks):
                way.takes_room = not self.is_in_place(name)
                self.ways.append(way)
        return self

    def _tiles(self, shape: Shape, tile: Sequence[int]) -> Boxes:
        boxes = Boxes.whole(shape)
        for axis, (extent, size) in enumerate(zip(shape, tile[len(tile) - len(shape) :], strict=True)):
            boxes, pieces = boxes.looped(extent, size, forgets=self.hardware.cores > 1)
            boxes = boxes.with_span(axis, pieces)
        return boxes

    def _post(self, ask: Ask) -> Ask:
        tensor = self.graph.tensor[ask.tensor]
        if not tensor.elements:
            ask.boxes = replace(ask.boxes, live=np.zeros_like(ask.boxes.live))
        if ask.tensor not in self._inside:
            ask.tensor = self._twins.setdefault((self.stop.storage(ask.tensor), tensor.shape), ask.tensor)
        if ask.boxes.live.any():
            self._asks.setdefault(ask.tensor, []).append(ask)
        return ask

    def _plan_result(self, op: Op, asks: list[Ask]) -> None:
        if op.family is Family.VIEW and not self.is_kept(op.name):
            for ask in asks:
                self._look_through(op, ask)
            return
        online = self._runs_online(op, asks)
        for ask in asks:
            ask.online = online
        ways = _shared(asks, op if op.access is NORMALIZE and not online else None)
        is_written = self.is_kept(op.name) and (op.name in self.stop.stored or not self.is_in_place(op.name))
        is_elementwise = op.family is Family.ELEMENTWISE
        in_registers = is_elementwise and not is_written and all(way.in_registers for way in ways)
        for way in ways:
            way.takes_room, way.online = not (in_registers or self.is_in_place(op.name)), online
            way.recipe = recipe = self._recipe(op, way.boxes)
            demands = recipe.demands
            for place, (source, boxes) in enumerate(zip(op.inputs, demands.operands, strict=True)):
                ask = Ask(source, boxes, way.loop, op.name, is_elementwise and place in demands.one_to_one)
                if place == 0:
                    ask.depth = demands.depth if op.access is MATMUL and demands.slices > 1 else None
                    ask.scattered = op.access is GATHER and source not in self._inside
                recipe.asks.append(self._post(ask))
            self.ways.append(way)

    def _look_through(self, op: Op, ask: Ask) -> None:
        ask.recipe = recipe = self._recipe(op, ask.boxes)
        depth = None if op.access in (CONCAT, PAD) else ask.depth
        for place, (source, boxes) in enumerate(zip(op.inputs, recipe.demands.operands, strict=True)):
            in_registers = ask.in_registers and place in recipe.demands.one_to_one
            recipe.asks.append(self._post(Ask(source, boxes, ask.loop, ask.reader, in_registers, depth)))

    def _recipe(self, op: Op, boxes: Boxes) -> Recipe:
        source = op.inputs[0]
        reads_memory = source not in self._inside
        depth = self.depth
        if op.access is REDUCE and not (
            reads_memory and len(self._inside.intersection(self.graph.readers[source])) == 1
        ):
            depth = None
        shapes = [self.graph.tensor[name].shape for name in op.inputs]
        return Recipe(op, boxes, demands_of(Request(op, shapes, boxes, depth, reads_memory)), [])

    def _runs_online(self, op: Op, asks: list[Ask]) -> bool:
        if op.kind != "softmax" or self.is_kept(op.name) or len(op.attrs["axes"]) != 1:
            return False
        (axis,) = op.attrs["axes"]
        return len({ask.reader for ask in asks}) == 1 and all(
            ask.depth is not None
            and self.graph.op[ask.reader or ""].terms == op.result.shape[axis]
            and (np.array(ask.boxes.span(axis)) == ask.depth)[:, ask.boxes.live].all()
            for ask in asks
        )


def _shared(asks: list[Ask], normalizing: Op | None = None) -> list[Way]:
    """A buffer for each ask that no other always contains. A softmax or norm holds whole rows."""
    ways: list[Way] = []
    for ask in asks:
        boxes = ask.boxes
        if normalizing is not None:
            boxes = boxes.with_whole(normalizing.attrs["axes"], normalizing.result.shape)
        new = Way(ask.tensor, boxes.refilling(), ask.loop, ask.in_registers, ask.scattered, [ask])
        if (wider := next((way for way in ways if _serves(way, new)), None)) is not None:
            alike = new.in_registers and new.loop == wider.loop and _serves(new, wider)
            wider.in_registers &= alike
            _absorb(wider, new)
            continue
        for narrower in [way for way in ways if _serves(new, way)]:
            new.in_registers = False
            _absorb(new, narrower)
            ways.remove(narrower)
        ways.append(new)
    for way in ways:
        for ask in way.asks:
            ask.way = way
    return ways


def _serves(wide: Way, narrow: Way) -> bool:
    return not (wide.scattered or narrow.scattered) and wide.boxes.contains(narrow.boxes)


def _absorb(wide: Way, narrow: Way) -> None:
    wide.asks += narrow.asks
    wide.loop = min(wide.loop, narrow.loop)
