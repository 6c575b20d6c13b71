"""Prints a loop nest as Python-like text."""

from collections.abc import Mapping, Sequence

from fusionviz.ir.definition import Family
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES, Call, Const, Expr
from fusionviz.loopir.affine import Affine, IndexCall
from fusionviz.loopir.listing import Line, Listing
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
    LoopNest,
    MemorySpace,
    Piecewise,
    Produce,
    Range,
    Read,
    Scatter,
    TileBody,
    Within,
)

LEGEND = (
    "Buffers and views are indexed in their tensors' coordinates, and `a : b` leaves out b. "
    "Inside `produce`, each statement runs for all the `d` indices that its left side has."
)

_LOOSEST_FIRST = ("or", "and", "== < <= > >=", "+ -", "* /")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LOOSEST_FIRST, 1) for symbol in symbols.split()}


def print_nest(nest: LoopNest) -> Listing:
    listing = Listing("  ")
    for buffer in sorted(nest.buffers, key=lambda buffer: not buffer.storage):
        listing.extend([Line(_declaration(buffer, dict(nest.in_place).get(buffer)), buffer.tensor.name)])
    for view in nest.views:
        indices = ", ".join(f"d{axis}" for axis in range(len(view.shape)))
        text = f"view {view.name}[{indices}] = {_value(view.value)}  # {_origin(view.op)}"
        listing.extend([Line(text, view.op.name if view.op else "")])
    listing.add("")
    _block(listing, nest.body)
    return listing


def _declaration(buffer: Buffer, updated: Buffer | None) -> str:
    tensor, notes = buffer.tensor, [str(buffer.space)]
    if not buffer.name.startswith(tensor.name):
        notes.append(repr(tensor.name))
    if buffer.storage not in ("", tensor.name):
        notes.append(f"a reshape of {buffer.storage!r}")
    if updated:
        notes.append(f"in the place of {updated.name}")
    if buffer.storage and tensor.scalar is not None:
        notes.append(f"equal to {_number(tensor.scalar)}")
    dtype = buffer.dtype if buffer.space is MemorySpace.REGISTERS else tensor.dtype
    keyword = "tensor" if buffer.storage else "buffer"
    return f"{keyword} {buffer.name}: {dtype}{list(buffer.shape)}  # {', '.join(notes)}"


def _origin(op: Op | None) -> str:
    if op is None:
        return "a mask, computed from its indices"
    return describe(op) if op.family is Family.VIEW else f"the padding of a {op.kind}"


def describe(op: Op) -> str:
    given = {name: list(value) if isinstance(value, tuple) else value for name, value in op.attrs.items()}
    attributes = [f"{name}={value!r}" for name, value in given.items() if value is not False]
    return ", ".join([op.kind, *attributes])


def _block(listing: Listing, block: Block) -> None:
    for statement in block:
        match statement:
            case TileBody(body):
                _block(listing, body)
            case For(Range(name, start, stop), body, parallel):
                bounds = (
                    printed_index(stop)
                    if start == Affine()
                    else f"{printed_index(start)}, {printed_index(stop)}"
                )
                with listing.indented(f"{'parallel for' if parallel else 'for'} {name} in range({bounds}):"):
                    _block(listing, body)
            case If(conditions, body):
                with listing.indented(f"if {_conditions(conditions)}:"):
                    _block(listing, body)
            case Produce(target, op, body, stage):
                note = f"{describe(op)}; {stage}" if stage else describe(op)
                header = f"produce {target.name}[{_ranges(target.region)}]:  # {note}"
                with listing.about(op.name), listing.indented(header):
                    _block(listing, body)
            case _:
                listing.extend([Line(_simple(statement), statement.target.tensor.name)])


def _simple(statement: BufferLoad | BufferStore | Scatter | Assign | Accumulate) -> str:
    target = statement.target
    element = f"{target.name}[{', '.join(each.variable for each in target.region)}]"
    match statement:
        case BufferLoad(_, source, None):
            return f"load {target.name} = {source.name}[{', '.join(map(_slice, target.region))}]"
        case BufferLoad(_, source, tuple(indices)):
            return f"load {target.name}[{_ranges(target.region)}] = {_value(Read(source, indices))}"
        case BufferStore(_, source):
            return f"store {target.name}[{', '.join(map(_slice, source.region))}] = {source.name}"
        case Scatter(_, source, indices, combiner):
            place = f"{target.name}[{', '.join(map(_value, indices))}]"
            value = f"{source.name}[{', '.join(each.variable for each in source.region)}]"
            return f"scatter {place} {_update(combiner, place, value)}{_for(source.region)}"
        case Accumulate(_, fold, only):
            update = _update(fold.combiner, element, _value(fold))
            return f"{element} {update}{_for([only] if only else [])}"
    assert isinstance(statement, Assign)
    reduction_axes = [each for each in target.region if each.variable.startswith("r")]
    return f"{element} = {_value(statement.value)}{_for(reduction_axes)}"


def _update(combiner: str | None, place: str, value: str) -> str:
    if combiner is None:
        return f"= {value}"
    function = COMBINERS[combiner][0]
    symbol = PRIMITIVES[function].symbol
    return f"{symbol}= {value}" if symbol else f"= {function}({place}, {value})"


def _value(value: Expr, outer: int = 0) -> str:
    """`outer` is the precedence that the place of the text demands. Anything lower gets brackets."""
    match value:
        case Read(source, indices):
            parts = (_value(each) if isinstance(each, Read) else printed_index(each) for each in indices)
            return f"{source.name}[{', '.join(parts)}]"
        case IndexValue(index):
            return f"({printed_index(index)})" if outer > _PRECEDENCE["+"] else printed_index(index)
        case Fold(_, body, ()):
            return _value(body, outer)
        case Fold(combiner, body, over):
            return f"{combiner}({_value(body)}{_for(over)})"
        case Piecewise(pieces, fill):
            cases = [f"{_value(read)} if {_conditions(when)}" for when, read in pieces]
            return " else ".join([*cases, _value(fill)])
        case Call("neg", (operand,)):
            return f"-{_value(operand, 6)}"
        case Call(function, (first, *others)) if function in PRIMITIVES and PRIMITIVES[function].symbol:
            own = _PRECEDENCE[symbol := PRIMITIVES[function].symbol]
            left = _value(first, own + 1 if own == _PRECEDENCE["=="] else own)  # Comparisons do not chain.
            text = f" {symbol} ".join([left, *(_value(each, own + 1) for each in others)])
            return f"({text})" if own < outer else text
        case Call(function, args):
            return f"{function}({', '.join(map(_value, args))})"
    assert isinstance(value, Const)
    return _number(value.value)


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def printed_index(index: Affine, spellings: Mapping[str, str] = {}) -> str:
    """`spellings` has another language's names for the functions in an index."""
    is_alone = not index.constant and [factor for _, factor in index.terms] == [1]
    parts = [
        f"{'' if factor == 1 else '-' if factor == -1 else f'{factor}*'}{_atom(atom, is_alone, spellings)}"
        for atom, factor in sorted(index.terms, key=lambda term: term[1] < 0)
    ]
    if index.constant or not parts:
        is_first = index.constant > 0 and all(factor < 0 for _, factor in index.terms)
        parts.insert(0 if is_first else len(parts), str(index.constant))
    return " + ".join(parts).replace("+ -", "- ")


def _atom(atom: str | IndexCall, is_alone: bool, spellings: Mapping[str, str]) -> str:
    if isinstance(atom, str):
        return atom
    left, right = (printed_index(each, spellings) for each in (atom.left, atom.right))
    function = spellings.get(atom.function, atom.function)
    if atom.function.isalpha():
        return f"{function}({left}, {right})"
    text = f"{left if left.isalnum() else f'({left})'} {function} {right}"
    return text if is_alone else f"({text})"


def _slice(each: Range) -> str:
    return f"{printed_index(each.start)} : {printed_index(each.stop)}"


def _ranges(ranges: Sequence[Range]) -> str:
    return ", ".join(f"{each.variable} in {_slice(each)}" for each in ranges)


def _for(ranges: Sequence[Range]) -> str:
    return f" for {_ranges(ranges)}" if ranges else ""


def _conditions(conditions: Sequence[Within]) -> str:
    texts = []
    for value, start, stop, negated in conditions:
        text = (
            f"{printed_index(value)} == {start}"
            if stop == start + 1
            else f"{start} <= {printed_index(value)} < {stop}"
        )
        texts.append(f"not ({text})" if negated else text)
    return " and ".join(texts) or "True"
