"""Turns the statements of a loop nest into steps on flat arrays."""

from collections.abc import Iterator, Sequence

from fusionviz.codegen.c.addressing import TENSOR_SPACES, Addressing, LoopDomain
from fusionviz.codegen.c.indices import stride
from fusionviz.codegen.c.steps import (
    Branch,
    CArray,
    CBlock,
    CountedLoop,
    CStep,
    ElementLoops,
    Origin,
    StepLoop,
    Write,
)
from fusionviz.ir.dtypes import HALF_FLOATS, register_type
from fusionviz.ir.formulas import as_element
from fusionviz.ir.scalar import COMBINERS, Call, Expr, call, cast, identity
from fusionviz.ir.tensor import Tensor
from fusionviz.loopir.affine import Affine, constant, interval, variable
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
    TileBody,
    View,
    Within,
)
from fusionviz.loopir.simplify import greatest


def flatten(block: Block) -> CBlock:
    return tuple(_Flattening().block(block))


class _Flattening:
    def __init__(self) -> None:
        self._flat = Addressing()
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
                    yield from self._where(conditions, self.block(body))
                case Produce():
                    yield from self._produce(statement)
                case BufferLoad():
                    yield from self._load(statement)
                case BufferStore() | Scatter():
                    yield from self._store(statement)
                case Assign() | Accumulate():
                    yield from self._compute(statement)

    def _loop(self, steps: Range, body: Block) -> Iterator[CStep]:
        start, stop = self._flat.index(steps.start, {}), self._flat.index(steps.stop, {})
        low, high = interval(start, self._flat.bounds)[0], interval(stop, self._flat.bounds)[1] - 1
        self._flat.bounds[steps.variable] = low, max(low, high)
        if low <= high and (inner := tuple(self.block(body))):
            runs_once = low == high and not start.terms and not stop.terms
            yield from inner if runs_once else (StepLoop(Range(steps.variable, start, stop), inner),)

    def _where(self, conditions: Sequence[Within], body: Iterator[CStep]) -> Iterator[CStep]:
        if (undecided := self._flat.undecided(conditions, {})) is not None and (inner := tuple(body)):
            yield from (Branch(undecided, inner),) if undecided else inner

    def _produce(self, produce: Produce) -> Iterator[CStep]:
        target, op, body, stage = produce
        note = f"{op.label} {op.name!r}{f': {stage}' if stage else ''}"
        self._origins[target.tensor.name] = Origin(op.name, note)
        return self.block(body)

    def _load(self, load: BufferLoad) -> Iterator[CStep]:
        target, source, gathered = load
        array, origin = self._flat.array(source), Origin(target.tensor.name, f"load {source.name}")
        if target.space in TENSOR_SPACES and self._flat.array(target) is array:
            return
        if target.space not in TENSOR_SPACES:
            if (value := source.tensor.scalar) is not None:
                self._flat.stand_ins[target] = cast(value, source.dtype)
                return
            if target.space is MemorySpace.IN_PLACE and gathered is None:
                self._flat.stand_ins[target] = source
                return
        read = Read(source, gathered or read_of(target).indices)
        yield from self._assign(
            target, read if source.dtype == target.dtype else _stored(read, target), origin
        )

    def _store(self, store: BufferStore | Scatter) -> Iterator[CStep]:
        target, source = store[:2]
        if (source, self._flat.array(target)) in self._stored:
            return
        self._stored.add((source, self._flat.array(target)))
        axes, values = self._flat.enter(_domain(source))
        value = self._flat.value(read_of(source), values)
        if isinstance(store, BufferStore):
            origin = Origin(source.tensor.name, f"store {target.name}")
            element = self._flat.element(target, read_of(source).indices, values)
        else:
            indices = [each.value if isinstance(each, IndexValue) else each for each in store.indices]
            origin = Origin(source.tensor.name, f"scatter into {target.name}")
            element = self._flat.element(target, indices, values)
            if store.combiner:
                value = call(COMBINERS[store.combiner][0], cast(element, value.dtype), value)
                value = as_element(value, target.dtype)
        yield from _loops(axes, Write(element, _stored(value, target), origin))

    def _compute(self, statement: Assign | Accumulate) -> Iterator[CStep]:
        target, value = statement[:2]
        origin = self._origins.get(target.tensor.name) or Origin(target.tensor.name, f"fill {target.name}")
        if not isinstance(value, Fold):
            yield from self._assign(target, value, origin)
            return
        if isinstance(statement, Assign):
            yield from self._assign(target, identity(value.combiner, value.dtype), origin)
        only = statement.only if isinstance(statement, Accumulate) else None
        free = [(only if only and only.variable == at.variable else at, most) for at, most in _domain(target)]
        over = [(each, greatest(each.stop.plus(each.start, -1), self._flat.bounds)) for each in value.over]
        staging: list[CStep] = []
        body = self._staged(value.body, [*free, *over], origin, staging)
        yield from staging
        (axes, values), (reduced, more) = self._flat.enter(free), self._flat.enter(over)
        element = self._flat.element(target, read_of(target).indices, values)
        yield from _loops(
            axes, Write(element, self._flat.value(body, values | more), origin, value.combiner), reduced
        )

    def _assign(self, target: Buffer, value: Expr, origin: Origin, part: LoopDomain = ()) -> Iterator[CStep]:
        domain = part or _domain(target)
        if isinstance(value, Piecewise):
            yield from self._assign_pieces(target, value, origin)
            return
        staging: list[CStep] = []
        value = self._staged(value, domain, origin, staging)
        yield from staging
        axes, values = self._flat.enter(domain)
        element = self._flat.element(target, read_of(target).indices, values)
        yield from _loops(axes, Write(element, self._flat.value(value, values), origin))

    def _assign_pieces(self, target: Buffer, value: Piecewise, origin: Origin) -> Iterator[CStep]:
        """Loops of its own for each piece, since a test on every element would keep them from vectorising."""
        if len(value.pieces) < 2:  # The pieces of a concat leave no gap.
            yield from self._assign(target, value.fill, origin)
        for conditions, piece in value.pieces:
            part, overlaps = {each.variable: (each, most) for each, most in _domain(target)}, list[Within]()
            for index, first, end, _ in conditions:
                (name,) = index.variables()
                (_, start, stop), most = part[name]
                inner = Range(name, start.apply("max", first), stop.apply("min", end))
                part[name] = inner, min(most, end - first)
                (least, _), (_, last) = (interval(each, self._flat.bounds) for each in (start, stop))
                overlaps += Within(start, least, end), Within(stop, first + 1, last + 1)
            yield from self._where(overlaps, self._assign(target, piece, origin, list(part.values())))

    def _staged(self, value: Expr, domain: LoopDomain, origin: Origin, steps: list[CStep]) -> Expr:
        """Write out the views that are padded, joined or gathered from, by adding to `steps`."""
        if isinstance(value, Call):
            return value.mapped(lambda each: self._staged(each, domain, origin, steps))
        if not isinstance(value, Read) or not isinstance(view := value.source, View):
            return value
        is_gathered = any(isinstance(each, Read) for each in value.indices)
        if not (is_gathered or isinstance(view.value, Piecewise)) or not (box := _box(value, view, domain)):
            return value
        region, shape = tuple(each for each, _ in box), tuple(most for _, most in box)
        buffer = Buffer(
            view.name, Tensor(origin.tensor, view.shape), MemorySpace.FAST, region, shape, value.dtype
        )
        steps += self._assign(buffer, view.value, origin._replace(note=f"write out the view {view.name}"))
        return Read(buffer, value.indices)


def _stored(value: Expr, target: Buffer) -> Expr:
    """The array of a float of 16 bits is wider than that, so the value has to be rounded."""
    return cast(value, target.dtype if target.dtype in HALF_FLOATS else register_type(target.dtype))


def _domain(buffer: Buffer) -> LoopDomain:
    return list(zip(buffer.region, buffer.shape, strict=True))


def _loops(
    axes: tuple[CountedLoop, ...], write: Write, reduced: tuple[CountedLoop, ...] = ()
) -> Iterator[CStep]:
    if all(axis.most > 0 for axis in (*axes, *reduced)):
        yield ElementLoops(axes, (write,), reduced)


def _box(read: Read, view: View, domain: LoopDomain) -> LoopDomain | None:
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
