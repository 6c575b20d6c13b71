"""Prints how a program finds its tile, and how many programs a launch has."""

from collections.abc import Sequence

from fusionviz.codegen.triton.blocks import BlockValue, converted, tidy
from fusionviz.codegen.triton.scope import Scope
from fusionviz.loopir.grid import Grid
from fusionviz.loopir.nodes import For


def step_count(
    scope: Scope,
    loop: For,
) -> str:
    """The steps of a loop that its tiles take together."""
    if not loop.cut:
        return str(loop.range.stop.constant)
    size = scope.cut(loop.range.variable, loop.cut.size)
    return f"tl.cdiv({loop.cut.extent}, {size})" if loop.cut.size > 1 else str(loop.cut.extent)


def programs(scope: Scope, grid: Grid) -> str:
    return " * ".join(step_count(scope, each) for each in grid.loops) or "1"


def find_tile(scope: Scope, grid: Grid, group: int) -> None:
    """Assign the variables of the parallel loops."""
    if not grid.loops:
        return
    counts = {each.range.variable: f"{each.range.variable}_tiles" for each in grid.loops}
    for each in grid.loops:
        scope.assign(counts[name := each.range.variable], step_count(scope, each))
        last = each.range.stop.constant - 1 + scope.may_overhang(each.cut)
        scope.declare(name, BlockValue(name, dtype=scope.index_dtype), 0, last)
    scope.assign("pid", converted(BlockValue("tl.program_id(0)", dtype="int32"), scope.index_dtype).text)
    outer, rows, columns = ([each.range.variable for each in loops] for loops in grid)

    def product(names: Sequence[str]) -> str:
        return f"({' * '.join(map(counts.__getitem__, names))})"

    def unravel(position: str, names: Sequence[str], inner: Sequence[str] = ()) -> None:
        for at, name in enumerate(names):
            text = f"{position} // {product(rest)}" if (rest := [*names[at + 1 :], *inner]) else position
            scope.assign(name, f"{text} % {counts[name]}" if at else text)

    if not columns:
        unravel("pid", outer + rows)
        return
    unravel("pid", outer, rows + columns)
    side = scope.constant("GROUP_SIZE", group)
    row = f"pid // {product(columns)}" + (f" % {product(rows)}" if outer else "")
    names = [each[0] if len(each) == 1 else stem for each, stem in ((rows, "row"), (columns, "column"))]
    arguments = f"{row}, pid % {product(columns)}, {product(rows)}, {product(columns)}, {side}"
    scope.listing.add("# The tiles run in square groups, which share their operands through the cache.")
    scope.listing.add(f"{', '.join(names)} = " + tidy(f"tl.swizzle2d({arguments})"))
    for name, own in zip(names, (rows, columns), strict=True):
        unravel(name, own if own[1:] else [])
