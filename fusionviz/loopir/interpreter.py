"""Runs a loop nest. `Walker` follows its loops, and `Interpreter` adds the values, in NumPy."""

from abc import abstractmethod

import numpy as np

from fusionviz.ir.dtypes import converted
from fusionviz.ir.errors import RunError
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES
from fusionviz.ir.source import Array
from fusionviz.loopir.evaluator import Box, Evaluator, apply, crop
from fusionviz.loopir.nodes import (
    Accumulate,
    Assign,
    Block,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    If,
    Produce,
    Read,
    Scatter,
    TileBody,
)
from fusionviz.ops.view import checked_indices


class Walker:
    """Follows the control flow. A subclass gives the other statements their effects."""

    def __init__(self) -> None:
        self.variables: dict[str, int] = {}

    def run(self, block: Block) -> None:
        variables = self.variables
        for statement in block:
            match statement:
                case Assign() | Accumulate():
                    self.compute(statement)
                case BufferLoad():
                    self.load(statement)
                case Produce():
                    self.produce(statement)
                case BufferStore():
                    self.store(statement)
                case Scatter():
                    self.scatter(statement)
                case For(steps, body, parallel):
                    for step in steps.at(variables):
                        variables[steps.variable] = step
                        (self.run_on_own_core if parallel else self.run)(body)
                case If(conditions, body):
                    if all(each.holds(variables) for each in conditions):
                        self.run(body)
                case TileBody(body, tiles):
                    self.run(body)
                    self.end_tiles(tiles)

    def box(self, buffer: Buffer) -> Box:
        """The buffer's region at the current step."""
        return [each.at(self.variables) for each in buffer.region]

    def produce(self, statement: Produce) -> None:
        self.run(statement.body)

    def run_on_own_core(self, block: Block) -> None:
        """One step of a parallel loop. What it puts in buffers is gone afterwards."""
        self.run(block)

    def load(self, statement: BufferLoad) -> None: ...

    def store(self, statement: BufferStore) -> None: ...

    def scatter(self, statement: Scatter) -> None: ...

    def compute(self, statement: Assign | Accumulate) -> None: ...

    def end_tiles(self, count: int) -> None: ...


class Interpreter(Walker, Evaluator):
    """A subclass provides the memory. Reading outside what a buffer holds at that step is an error."""

    def __init__(self) -> None:
        super().__init__()
        self.held: dict[Buffer, tuple[Box, Array]] = {}

    @abstractmethod
    def whole(self, buffer: Buffer) -> Array:
        """The values of a whole tensor, which is in slow memory or retained."""

    @abstractmethod
    def room(self, buffer: Buffer, box: Box) -> Array:
        """Room for a region. For one buffer and region, it is the same room each time."""

    def run_on_own_core(self, block: Block) -> None:
        before = dict(self.held)
        self.run(block)
        self.held = before

    def load(self, statement: BufferLoad) -> None:
        target, source, gathered = statement
        if gathered is not None:
            self.compute(Assign(target, Read(source, gathered)))
            return
        box = self.box(target)
        self.held[target] = box, (out := self.whole(target) if target.storage else self.room(target, box))
        out[...] = converted(self.block(source, box), target.dtype)

    def store(self, statement: BufferStore) -> None:
        box, values = self.held[statement.source]
        self.block(statement.target, box)[...] = converted(values, statement.target.dtype)

    def scatter(self, statement: Scatter) -> None:
        box, values = self.held[statement.source]
        domain = {each.variable: indices for each, indices in zip(statement.source.region, box, strict=True)}
        target, tensor = statement.target, self.whole(statement.target)
        places = tuple(
            np.broadcast_to(
                checked_indices(target.tensor.name, self.evaluate(index, domain), size), values.shape
            )
            for index, size in zip(statement.indices, tensor.shape, strict=True)
        )
        if statement.combiner:
            getattr(np, PRIMITIVES[COMBINERS[statement.combiner][0]].numpy).at(tensor, places, values)
        tensor[places] = converted(tensor[places] if statement.combiner else values, target.dtype)

    def compute(self, statement: Assign | Accumulate) -> None:
        target = statement.target
        if isinstance(statement, Assign):
            self.held[target] = (box := self.box(target)), self.room(target, box)
        box, out = self.held[target]
        domain = {each.variable: indices for each, indices in zip(target.region, box, strict=True)}
        if isinstance(statement, Assign):
            out[...] = self.evaluate(statement.value, domain)
            return
        if only := statement.only:
            domain[only.variable] = only.at(self.variables)
            out = self.block(target, list(domain.values()))
        out[...] = apply(
            COMBINERS[statement.value.combiner][0], [out, self.evaluate(statement.value, domain)]
        )

    def block(self, buffer: Buffer, box: Box) -> Array:
        if buffer.storage:
            values = self.whole(buffer)[crop(box)]
        elif buffer not in self.held:
            raise RunError(f"its loop nest reads a buffer of {buffer.tensor.name!r} before it is filled")
        elif (held := self.held[buffer])[0] == box:
            return held[1]
        else:
            values = held[1][crop(box, held[0])]
        if values.shape != tuple(map(len, box)):  # NumPy has cut the slice short.
            raise RunError(
                f"its loop nest reads {buffer.tensor.name!r} outside the region that is in its buffer"
            )
        return values
