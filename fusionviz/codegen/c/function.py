"""Prints a block of a loop nest as a C function."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from fusionviz.codegen.c.expressions import ExpressionPrinter, conditions_text
from fusionviz.codegen.c.flatten import flatten
from fusionviz.codegen.c.fusion import fused
from fusionviz.codegen.c.hoisting import hoisted
from fusionviz.codegen.c.indices import index_text
from fusionviz.codegen.c.steps import (
    SPELLINGS,
    Branch,
    CArray,
    CBlock,
    ElementLoops,
    HelperCall,
    Origin,
    StepLoop,
    Write,
    leaves,
    mentions,
    written,
)
from fusionviz.codegen.c.text import CNames, comment
from fusionviz.codegen.c.vectorise import vectorised
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.listing import Line, Listing
from fusionviz.loopir.nodes import Block, Range

ALIGNMENT = 64
"""Every array in the workspace starts on a cache line."""


class CFunction(NamedTuple):
    name: str
    tensors: tuple[str, ...]
    """The storage behind each parameter. A last one, after these, points to the scratch memory."""
    scratch_bytes: int
    lines: Sequence[Line]
    checks_indices: bool = False
    """Whether it returns a flag that says that an index was out of range."""


def aligned(nbytes: int) -> int:
    return -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT


def c_function(name: str, block: Block) -> CFunction:
    steps = hoisted(vectorised(fused(flatten(block))))
    arrays = list(dict.fromkeys(each.array for step in leaves(steps) for each in mentions(step)))
    results = {each.array for step in leaves(steps) for each in written(step)}
    tensors = sorted((each for each in arrays if each.storage is not None), key=results.__contains__)
    buffers = [each for each in arrays if each.storage is None and not each.is_scalar]

    printer = _FunctionPrinter()
    listing, names = printer.listing, printer.name
    checks_indices = any(each.lookups for step in leaves(steps) for each in mentions(step))
    with listing.indented(f"{'int' if checks_indices else 'void'} {name}("):
        for each in tensors:
            declared = (
                f"{'' if each in results else 'const '}{SPELLINGS[each.dtype]} *restrict {names(each)},"
            )
            listing.extend([Line(f"{declared} {comment(str(list(each.shape)))}", each.storage or "")])
        listing.add("void *scratch)")
    with listing.indented("{", "}"):
        printer.declare(buffers)
        listing.add(*["int out_of_range = 0;"] * checks_indices)
        printer.block(steps)
        listing.add(*["return out_of_range;"] * checks_indices)
    storage = tuple(each.storage or "" for each in tensors)
    return CFunction(
        name, storage, sum(aligned(each.nbytes) for each in buffers), listing.lines, checks_indices
    )


class _FunctionPrinter:
    def __init__(self) -> None:
        self.listing = Listing()
        self._identifiers, self._names = CNames(), dict[CArray, str]()
        self._note = ""

    def name(self, array: CArray) -> str:
        if array not in self._names:
            if array.storage is not None:
                self._names[array] = self._identifiers.tensor(array.stem)
            elif array.is_scalar:
                self._names[array] = self._identifiers.variable(array.stem)
            else:
                self._names[array] = f"fast->{self._identifiers.buffer(array.stem)}"
        return self._names[array]

    def declare(self, buffers: Sequence[CArray]) -> None:
        """As members of a struct, the buffers are known to the compiler not to overlap."""
        if not buffers:
            self.listing.add("(void)scratch;")
            return
        with self.listing.indented("struct {", "} *fast = scratch;"):
            for each in buffers:
                size = " * ".join(map(str, each.shape)) if each.shape and all(each.shape) else "1"
                member = self.name(each).removeprefix("fast->")
                self.listing.add(f"_Alignas({ALIGNMENT}) {SPELLINGS[each.dtype]} {member}[{size}];")
        self.listing.add("")

    def block(self, steps: CBlock) -> None:
        for step in steps:
            origins = {each for leaf in leaves((step,)) for each in _origins(leaf)}
            tensors = {each.tensor for each in origins}
            with self.listing.about(tensors.pop() if len(tensors) == 1 else ""):
                if len(origins) == 1:
                    self._introduce(origins.pop())
                match step:
                    case StepLoop(bounds, body):
                        with self._nested([_loop_header(bounds)], body):
                            self.block(body)
                    case Branch(conditions, body):
                        with self._nested([f"if ({conditions_text(conditions)})"], body):
                            self.block(body)
                    case HelperCall(function, arguments):
                        texts = map(ExpressionPrinter(self.name).argument, arguments)
                        self.listing.add(f"{function}({', '.join(texts)});")
                    case ElementLoops(axes, writes):
                        headers = [_loop_header(Range(axis.variable, Affine(), axis.extent)) for axis in axes]
                        with self._nested(headers, writes):
                            for write in writes:
                                self._write(write)

    @contextmanager
    def _nested(self, headers: Sequence[str], body: Sequence[object]) -> Iterator[None]:
        """Only the innermost header gets braces, and only if more than a single line may follow."""
        is_one_line = len(body) == 1 and isinstance(body[0], Write | HelperCall)
        with ExitStack() as stack:
            for at, header in enumerate(headers, 1):
                has_braces = at == len(headers) and not is_one_line
                stack.enter_context(
                    self.listing.indented(f"{header} {{", "}")
                    if has_braces
                    else self.listing.indented(header)
                )
            yield

    def _introduce(self, origin: Origin) -> None:
        if origin.note != self._note:
            self._note = origin.note
            self.listing.add(comment(origin.note))

    def _write(self, write: Write) -> None:
        array, expressions = write.target.array, ExpressionPrinter(self.name)
        declared = f"{SPELLINGS[array.dtype]} " if array.is_scalar and array not in self._names else ""
        symbol = (
            PRIMITIVES[COMBINERS[write.combiner][0]].symbol
            if write.combiner and is_float(array.dtype)
            else ""
        )
        value = expressions.assigned(write.value if symbol else write.result, array.dtype)
        with self.listing.about(write.origin.tensor):
            self._introduce(write.origin)
            self.listing.add(f"{declared}{expressions.element(write.target)} {symbol}= {value};")


def _origins(step: ElementLoops | HelperCall) -> list[Origin]:
    return [step.origin] if isinstance(step, HelperCall) else [write.origin for write in step.writes]


def _loop_header(bounds: Range) -> str:
    name, start, stop = bounds
    return f"for (int64_t {name} = {index_text(start)}; {name} < {index_text(stop)}; {name}++)"
