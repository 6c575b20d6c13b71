"""Moves what an innermost loop does not change into variables before it.

Clang vectorises no loop that reads a fixed element of one buffer while it writes to another.
"""

from fusionviz.codegen.c.steps import (
    CArray,
    CBlock,
    CStep,
    Element,
    ElementLoops,
    Origin,
    Write,
    elements,
    inside,
    rewritten,
    uses,
    written,
)
from fusionviz.ir.scalar import Call, Expr
from fusionviz.loopir.affine import Affine

_SHORTEST_LOOP = 4


def hoisted(steps: CBlock) -> CBlock:
    return rewritten(steps, lambda block: tuple(each for step in block for each in _hoisted(step)))


def _hoisted(loops: CStep) -> CBlock:
    if not isinstance(loops, ElementLoops) or not loops.axes or loops.axes[-1].most < _SHORTEST_LOOP:
        return (loops,)
    *outer, last = loops.axes
    changing, before = {each.array for each in written(loops)}, dict[Expr, Write]()

    def replaced(value: Expr, origin: Origin) -> Expr:
        arrays = [each.array for each in elements(value)]
        if arrays and changing.isdisjoint(arrays) and not uses(value, last):
            array = CArray(arrays[0].stem.replace("_tile", ""), (), value.dtype, is_scalar=True)
            return before.setdefault(value, Write(Element(array, Affine()), value, origin)).target
        return in_operands(value, origin)

    def in_operands(value: Expr, origin: Origin) -> Expr:
        if not isinstance(value, Call):
            return value
        return value.mapped(lambda each: replaced(each, origin))

    writes = tuple(each._replace(value=in_operands(each.value, each.origin)) for each in loops.writes)
    if not before:
        return (loops,)
    return inside(outer, ElementLoops((), tuple(before.values())), ElementLoops((last,), writes))
