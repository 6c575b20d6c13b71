"""A kernel's plan as pseudocode, with its buffers' shapes."""

from collections.abc import Callable, Iterator

from fusionviz.cost.results import KernelCost
from fusionviz.execute.plan import Ask, Plan, Recipe, Way
from fusionviz.ir.op_table import REDUCE
from fusionviz.ir.tensor import Shape


def buffer_shape(way: Way) -> Shape:
    """Of its largest box."""
    row = int(way.boxes.sizes.argmax())
    return tuple((way.boxes.hi[row] - way.boxes.lo[row]).tolist())


class LoopNest:
    def __init__(self, plan: Plan, priced: KernelCost, spell: Callable[[str], str]) -> None:
        self._plan, self._priced, self._spell = plan, priced, spell
        self._written: set[Way] = set()

    def lines(self) -> Iterator[str]:
        for sinks in self._plan.tile_loops:
            shape, level = self._plan.graph.tensor[sinks[0].tensor].shape, 0
            tile = self._priced.tile[len(self._priced.tile) - len(shape) :]
            for axis, (extent, size) in enumerate(zip(shape, tile, strict=True)):
                if size < extent:
                    yield f"{'  ' * level}for i{axis} in range(0, {extent}, {size}):"
                    level += 1
            for sink in sinks:
                yield from self._fetch(sink, level)

    def _fetch(self, ask: Ask, level: int) -> Iterator[str]:
        if ask.recipe is not None:
            for operand in ask.recipe.asks:
                yield from self._fetch(operand, level)
            yield f"{'  ' * level}{self._spell(ask.tensor)} = {self._call(ask.recipe)}  # a view"
        elif (way := ask.way) is not None and way not in self._written:
            self._written.add(way)
            yield from self._refill(way, level)

    def _refill(self, way: Way, level: int) -> Iterator[str]:
        indent, name, fills = "  " * level, self._spell(way.tensor), int(way.boxes.fresh.sum())
        target = f"{name}[{', '.join(map(str, buffer_shape(way)))}]"
        times = "once" if fills == 1 else f"{fills:,} times"
        if (recipe := way.recipe) is None:
            verb = "read resident" if self._plan.is_resident(way.tensor) else "load"
            yield f"{indent}{verb} {target}  # {times}"
            return
        op, slices = recipe.op, recipe.demands.slices
        sliced = recipe.asks[: 1 if op.access is REDUCE else 2] if slices > 1 else []
        if sliced:
            yield f"{indent}for each of {slices} depth slices of {name}, {self._priced.depth} deep:"
            for operand in sliced:
                yield from self._fetch(operand, level + 1)
            yield f"{indent}  {target} += {self._call(recipe, slice(len(sliced)))}  # summed {times}"
        for operand in recipe.asks[len(sliced) :]:
            yield from self._fetch(operand, level)
        if not sliced:
            place = ", online: a running maximum and sum rescale its reader" if way.online else ""
            yield f"{indent}{target} = {self._call(recipe)}  # {times}{place}"
        elif len(sliced) < len(recipe.asks):
            yield f"{indent}finish {name} with {', '.join(map(self._spell, op.inputs[len(sliced) :]))}"
        if self._plan.is_kept(way.tensor):
            ways = ["store"] * (way.tensor in self._plan.stop.stored) + ["retain"] * self._plan.is_resident(
                way.tensor
            )
            yield f"{indent}{' and '.join(ways)} {name}"

    def _call(self, recipe: Recipe, operands: slice = slice(None)) -> str:
        return (
            f"{recipe.op.label.replace(' ', '_')}({', '.join(map(self._spell, recipe.op.inputs[operands]))})"
        )
