"""Turns a loop nest into steps on flat arrays.

The nest indexes a buffer in its tensor's coordinates. Here every loop over elements starts at 0, so that the
start of a region cancels out of most offsets.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

from fusionviz.codegen.c.indices import greatest, interval, recombined, stride, substituted
from fusionviz.codegen.c.steps import (
    Branch,
    CArray,
    CBlock,
    CountedLoop,
    CStep,
    CType,
    Element,
    ElementLoops,
    Guarded,
    Lookup,
    Origin,
    StepLoop,
    Write,
)
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.scalar import COMBINERS, Call, Scalar
from fusionviz.ir.tensor import Tensor
from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.compute import read_of
from fusionviz.loopir.nodes import (
    Accumulate,
    Assign,
    Block,
    Buffer,
    BufferLoad,
    BufferStore,
    Fold,
    For,
    If,
    IndexValue,
    MemorySpace,
    Piecewise,
    Produce,
    Range,
    Read,
    Scatter,
    Stage,
    TileBody,
    View,
    Within,
)

_TENSORS = (MemorySpace.SLOW, MemorySpace.RETAINED)
_WITHOUT_REDUCTIONS = (Family.ELEMENTWISE, Family.VIEW, Family.LOOKUP)
_Domain = Sequence[tuple[Range, int]]
"""The range of each variable of a statement, with its largest length."""


def flatten(block: Block, graph: Graph) -> CBlock:
    """The graph gives the tensors' types."""
    return tuple(_Flattening(graph.original or graph).block(block))


class _Flattening:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._bounds: dict[str, tuple[int, int]] = {}
        self._arrays: dict[Buffer | str, CArray] = {}
        """A tensor has one array whether it is retained or not, so those go by their storage."""
        self._stand_ins: dict[Buffer, Buffer | float] = {}
        """The buffers that need no load: parts of retained tensors, and constants."""
        self._origins: dict[str, Origin] = {}
        self._stored: set[tuple[Buffer, CArray]] = set()

    def block(self, block: Block) -> Iterator[CStep]:
        for statement in block:
            match statement:
                case TileBody(body):
                    yield from self.block(body)
                case For(steps, body):
                    yield from self._loop(steps, body)
                case If(conditions, body):
                    if (undecided := self._undecided(conditions, {})) is not None:
                        inner = tuple(self.block(body))
                        yield from (Branch(undecided, inner),) if undecided and inner else inner
                case Produce():
                    yield from self._produce(statement)
                case BufferLoad():
                    yield from self._load(statement)
                case BufferStore() | Scatter():
                    yield from self._store(statement)
                case Assign() | Accumulate():
                    yield from self._compute(statement)

    def _loop(self, steps: Range, body: Block) -> Iterator[CStep]:
        start, stop = self._index(steps.start, {}), self._index(steps.stop, {})
        low, high = interval(start, self._bounds)[0], interval(stop, self._bounds)[1] - 1
        self._bounds[steps.variable] = low, max(low, high)
        if low <= high and (inner := tuple(self.block(body))):
            runs_once = low == high and not start.terms and not stop.terms
            yield from inner if runs_once else (StepLoop(Range(steps.variable, start, stop), inner),)

    def _produce(self, produce: Produce) -> Iterator[CStep]:
        target, op, body, stage = produce
        held = CType.of(op.result.dtype)
        real = CType.FLOAT if held in (CType.FLOAT, CType.BOOL) else CType.DOUBLE
        note = f"{op.label} {op.name!r}{f': {stage}' if stage else ''}"
        origin = self._origins[target.tensor.name] = Origin(op.name, note, real)
        # An integer cannot hold the running value of a reduction, which may be infinite or a fraction.
        if stage is Stage.RESULT and (held.is_real or op.family in _WITHOUT_REDUCTIONS):
            self._array(target).type = held
        yield from self.block(body)
        if stage is Stage.RESULT and (running := self._array(target)).type is None:
            self._arrays[twin := replace(target)] = running
            self._arrays[target] = CArray(target.name, target.shape, held)
            running.stem += "_running"
            yield from self._assign(target, read_of(twin), origin)

    def _load(self, load: BufferLoad) -> Iterator[CStep]:
        target, source, gathered = load
        array, origin = self._array(source), Origin(target.tensor.name, f"load {source.name}")
        if target.space in _TENSORS and self._array(target) is array:
            return
        if target.space not in _TENSORS:
            self._array(target).type = array.type
            if (value := source.tensor.scalar) is not None:
                self._stand_ins[target] = value
                return
            if target.space is MemorySpace.IN_PLACE and gathered is None:
                self._stand_ins[target] = source
                return
        yield from self._assign(target, Read(source, gathered or read_of(target).indices), origin)

    def _store(self, store: BufferStore | Scatter) -> Iterator[CStep]:
        target, source = store[:2]
        if (source, self._array(target)) in self._stored:
            return
        self._stored.add((source, self._array(target)))
        axes, values = self._enter(_domain(source))
        value, origin = (
            self._value(read_of(source), values),
            Origin(source.tensor.name, f"store {target.name}"),
        )
        if isinstance(store, BufferStore):
            write = Write(self._element(target, read_of(source).indices, values), value, origin)
        else:
            indices = [each.value if isinstance(each, IndexValue) else each for each in store.indices]
            origin = self._origins[source.tensor.name]._replace(note=f"scatter into {target.name}")
            write = Write(self._element(target, indices, values), value, origin, store.combiner)
        yield from _loops(axes, write)

    def _compute(self, statement: Assign | Accumulate) -> Iterator[CStep]:
        target, value = statement[:2]
        origin = self._origins.get(target.tensor.name) or Origin(target.tensor.name, f"fill {target.name}")
        if not isinstance(value, Fold):
            yield from self._assign(target, value, origin)
            return
        if isinstance(statement, Assign):
            yield from self._assign(target, COMBINERS[value.combiner][1], origin)
        only = statement.only if isinstance(statement, Accumulate) else None
        free = [(only if only and only.variable == at.variable else at, most) for at, most in _domain(target)]
        over = [(each, greatest(each.stop.plus(each.start, -1), self._bounds)) for each in value.over]
        staging: list[CStep] = []
        body = self._staged(value.body, [*free, *over], origin, staging)
        yield from staging
        (axes, values), (reduced, more) = self._enter(free), self._enter(over)
        element = self._element(target, read_of(target).indices, values)
        yield from _loops(
            axes, Write(element, self._value(body, values | more), origin, value.combiner), reduced
        )

    def _assign(self, target: Buffer, value: Scalar, origin: Origin, part: _Domain = ()) -> Iterator[CStep]:
        domain = part or _domain(target)
        if isinstance(value, Piecewise):
            yield from self._assign_pieces(target, value, origin)
            return
        staging: list[CStep] = []
        value = self._staged(value, domain, origin, staging)
        yield from staging
        axes, values = self._enter(domain)
        element = self._element(target, read_of(target).indices, values)
        yield from _loops(axes, Write(element, self._value(value, values), origin))

    def _assign_pieces(self, target: Buffer, value: Piecewise, origin: Origin) -> Iterator[CStep]:
        """Loops of its own for each piece, since a test on every element would keep them from vectorising."""
        if len(value.pieces) < 2:  # The pieces of a concat leave no gap.
            yield from self._assign(target, value.fill, origin)
        for conditions, read in value.pieces:
            part = {each.variable: (each, most) for each, most in _domain(target)}
            for condition in conditions:
                (name,) = condition.value.variables()
                (_, start, stop), most = part[name]
                start, stop = start.apply("max", condition.start), stop.apply("min", condition.stop)
                part[name] = Range(name, start, stop), min(most, condition.stop - condition.start)
            yield from self._assign(target, read, origin, list(part.values()))

    def _staged(self, value: Scalar, domain: _Domain, origin: Origin, steps: list[CStep]) -> Scalar:
        """Write out the views that are padded, joined or gathered from, by adding to `steps`."""
        if isinstance(value, Call):
            return Call(
                value.function, tuple(self._staged(each, domain, origin, steps) for each in value.args)
            )
        if not isinstance(value, Read) or not isinstance(view := value.source, View):
            return value
        is_gathered = any(isinstance(each, Read) for each in value.indices)
        if not (is_gathered or isinstance(view.value, Piecewise)) or not (box := _box(value, view, domain)):
            return value
        region, shape = tuple(each for each, _ in box), tuple(most for _, most in box)
        buffer = Buffer(view.name, Tensor(origin.tensor, view.shape), MemorySpace.FAST, region, shape)
        steps += self._assign(buffer, view.value, origin._replace(note=f"write out the view {view.name}"))
        return Read(buffer, value.indices)

    def _enter(self, domain: _Domain) -> tuple[tuple[CountedLoop, ...], dict[str, Affine]]:
        """The loops over a domain, and each of the nest's variables in terms of theirs."""
        axes, values = [], {}
        for (name, start, stop), most in domain:
            start, extent = self._index(start, {}), self._index(stop.plus(start, -1), {})
            most = min(most, greatest(extent, self._bounds))
            self._bounds[name], values[name] = (0, max(most - 1, 0)), start.plus(variable(name))
            if extent != constant(1):
                axes.append(CountedLoop(name, extent, most))
        return tuple(axes), values

    def _index(self, index: Affine, values: Mapping[str, Affine]) -> Affine:
        return substituted(index, values, self._bounds)

    def _undecided(
        self, conditions: Sequence[Within], values: Mapping[str, Affine]
    ) -> tuple[Within, ...] | None:
        """The conditions that the bounds do not decide. None if one of them never holds."""
        undecided = []
        for each in conditions:
            low, high = interval(value := self._index(each.value, values), self._bounds)
            is_inside, is_outside = (
                each.start <= low and high < each.stop,
                high < each.start or low >= each.stop,
            )
            if not is_inside and not is_outside:
                undecided.append(each._replace(value=value))
            elif is_inside == each.negated:
                return None
        return tuple(undecided)

    def _value(self, value: Scalar, values: Mapping[str, Affine]) -> Scalar:
        match value:
            case Call(function, args):
                return Call(function, tuple(self._value(each, values) for each in args))
            case IndexValue(index):
                index = self._index(index, values)
                return IndexValue(index) if index.terms else index.constant
            case Read(View() as view, indices):
                plain = [self._index(each, values) for each in indices if isinstance(each, Affine)]
                assert len(plain) == len(indices)
                return self._value(view.value, {f"d{axis}": each for axis, each in enumerate(plain)})
            case Read(Buffer() as buffer, indices):
                source = self._stand_ins.get(buffer, buffer)
                return self._element(source, indices, values) if isinstance(source, Buffer) else source
            case Piecewise(pieces, fill):
                result = self._value(fill, values)
                for conditions, read in reversed(pieces):
                    if (undecided := self._undecided(conditions, values)) is not None:
                        chosen = self._value(read, values)
                        result = Guarded(undecided, chosen, result) if undecided else chosen
                return result
        return value

    def _element(
        self, buffer: Buffer, indices: Sequence[Affine | Scalar], values: Mapping[str, Affine]
    ) -> Element:
        offset, lookups = Affine(), []
        for axis, (index, held) in enumerate(zip(indices, buffer.region, strict=True)):
            step = prod(buffer.shape[axis + 1 :])
            offset = offset.plus(self._index(held.start, {}), -step)
            if isinstance(index, Affine):
                offset = offset.plus(self._index(index, values), step)
            else:
                lookups.append(Lookup(self._value(index, values), buffer.tensor.shape[axis], step))
        return Element(self._array(buffer), recombined(offset, self._bounds), tuple(lookups))

    def _array(self, buffer: Buffer) -> CArray:
        key = buffer.storage if buffer.space in _TENSORS else buffer
        if key not in self._arrays:
            array = CArray(buffer.name, buffer.shape, in_registers=buffer.space is MemorySpace.REGISTERS)
            if isinstance(key, str):
                array.type, array.storage = CType.of(self._graph.tensor[key].dtype), key
                array.stem = buffer.name.removesuffix("_retained")
            self._arrays[key] = array
        return self._arrays[key]


def _domain(buffer: Buffer) -> _Domain:
    return list(zip(buffer.region, buffer.shape, strict=True))


def _loops(
    axes: tuple[CountedLoop, ...], write: Write, reduced: tuple[CountedLoop, ...] = ()
) -> Iterator[CStep]:
    if all(axis.most > 0 for axis in (*axes, *reduced)):
        yield ElementLoops(axes, (write,), reduced)


def _box(read: Read, view: View, domain: _Domain) -> _Domain | None:
    """The box around all that is read of a view. None unless each index grows steadily with the variables."""
    box = []
    for axis, (index, extent) in enumerate(zip(read.indices, view.shape, strict=True)):
        if not isinstance(index, Affine):
            box.append((Range(f"d{axis}", Affine(), constant(extent)), extent))
            continue
        first, last, most = index, index, 1
        for (name, start, stop), length in domain:
            if (step := stride(index, name)) is None or step < 0:
                return None
            first = first.plus(start.plus(variable(name), -1), step)
            last = last.plus(stop.plus(variable(name), -1).plus(-1), step)
            most += step * max(length - 1, 0)
        box.append((Range(f"d{axis}", first, last.plus(1)), most))
    return box
