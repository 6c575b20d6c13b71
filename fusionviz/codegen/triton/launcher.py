"""A kernel's `@triton.jit` functions with the Python function that launches them, as text."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fusionviz.codegen.triton.function import JitFunction
from fusionviz.codegen.triton.memory import Argument
from fusionviz.codegen.triton.names import STEM
from fusionviz.codegen.triton.pruning import words
from fusionviz.ir.tensor import Shape
from fusionviz.loopir.listing import Line, Listing

_LONGEST_LINE = 110


class Variable(NamedTuple):
    """A tensor in the launching function."""

    name: str
    shape: Shape


class Program(NamedTuple):
    """All that a kernel's code is made of. Its numbers can be replaced by formulas in the graph's sizes."""

    runs_in: str
    """It is "triton", "pytorch", or "nothing" for a kernel that only reshapes."""
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    variables: dict[str, Variable]
    """By the tensors' names."""
    statements: list[Line]
    """Those that come before the launches."""
    functions: Sequence[JitFunction] = ()
    overwritten: Sequence[str] = ()
    """The results that start with values, which the kernel changes."""

    def used(self, names: Collection[str]) -> tuple[str, ...]:
        parts = [
            (each.programs, [x.shape for x in each.arguments.values() if x.block or x.has_room])
            for each in self.functions
        ]
        found = words(
            [*self.statements, *(line for each in self.functions for line in each.body), Line(repr(parts))]
        )
        return tuple(name for name in names if name in found)


def printed(program: Program, sizes: Collection[str] = (), others: Sequence[Program] = ()) -> list[Line]:
    """`others` are the same kernel with other tiles, among which Triton's autotuner is to choose."""
    code, launches, variables = Listing(), Listing(), program.variables
    for at, function in enumerate(program.functions):
        name = f"{STEM}_kernel" + (f"_{at + 1}" if program.functions[1:] else "")
        own = [size for size in sizes if size in words(function.body)]
        rivals = [each.functions[at] for each in others if each.functions[at:]]
        if len(tiles := _tiles(function, rivals)) > 1:
            _autotune(code, function, tiles, own, program.overwritten)
        code.add("@triton.jit")
        constants = [f"{each}: tl.constexpr" for each in function.tile]
        with code.indented(_wrapped(code, f"def {name}", [*function.arguments, *own, *constants]) + ":"):
            code.extend(_without_constexpr(function.body, own))
        code.add("", "")
        arguments = [_argument(each, variables[each.storage]) for each in function.arguments.values()]
        options = ["debug=True", "sanitize_overflow=False"] if function.checks_indices else []
        if len(tiles) == 1 or any(each.block for each in function.arguments.values()):
            launches.add(f"tile = {tiles[0]}")
        programs = re.sub(r"tl\.cdiv\((.*?), (\w+)\)", r"triton.cdiv(\1, tile['\2'])", function.programs)
        launches.add(f"grid = {'lambda tile: ' if tiles[1:] else ''}({programs},)")
        launches.add(
            _wrapped(
                launches, f"{name}[grid]", [*arguments, *own, *([] if tiles[1:] else ["**tile"]), *options]
            )
        )
    parameters = ["device", *(variables[name].name for name in program.reads), *program.used(sizes)]
    results = [variables[name].name for name in program.writes]
    with code.indented(_wrapped(code, f"def run_{STEM}", parameters) + ":"):
        code.extend([*program.statements, *launches.lines])
        code.add(f"return ({', '.join(results)}{',' if len(results) == 1 else ''})")
    return code.lines


def _tiles(function: JitFunction, rivals: Sequence[JitFunction]) -> list[str]:
    """The distinct settings of the functions that differ from this one in nothing else."""
    alike = [each for each in (function, *rivals) if has_same_code(each, function)]
    settings = ({**each.tile, "num_warps": each.warps, "num_stages": each.stages} for each in alike)
    return list(dict.fromkeys(f"dict({', '.join(f'{x}={y}' for x, y in each.items())})" for each in settings))


def has_same_code(first: JitFunction, second: JitFunction) -> bool:
    return (first.body, first.arguments, first.programs) == (second.body, second.arguments, second.programs)


def _autotune(
    code: Listing,
    function: JitFunction,
    tiles: Sequence[str],
    sizes: Sequence[str],
    overwritten: Sequence[str],
) -> None:
    arguments = function.arguments.items()
    restored = [name for name, each in arguments if each.storage in overwritten and each.stride is None]
    with code.indented("@_autotune(", ")"):
        with code.indented("[", "],"):
            code.add(*(f"{each}," for each in tiles))
        code.add(f"descriptors={ {name: list(each.block) for name, each in arguments if each.block} },")
        code.add(f"key={list(sizes)},", *([f"restore_value={restored},"] if restored else []))


def _without_constexpr(body: Sequence[Line], sizes: Collection[str]) -> Iterator[Line]:
    """A stride that depends on a size is known only at the launch."""
    for line in body:
        is_constant = words([line]).isdisjoint(sizes)
        yield line if is_constant else line._replace(text=line.text.replace(": tl.constexpr = ", " = "))


def _argument(argument: Argument, variable: Variable) -> str:
    """What the launch passes. Strides and descriptors are those of the shape in which the kernel reads."""
    needs_shape = argument.block or argument.has_room
    tensor = variable.name + (
        f".reshape({argument.shape})" if needs_shape and argument.shape != variable.shape else ""
    )
    if argument.block:
        extents = ", ".join(each if each == "1" else f"tile[{each!r}]" for each in argument.block)
        return f"_descriptor({tensor}, [{extents}])"
    return tensor if argument.stride is None else f"{tensor}.stride({argument.stride})"


def _wrapped(code: Listing, head: str, arguments: Sequence[str]) -> str:
    """The last line of a call or a signature. If it takes several, the others are added to the code."""
    if len(line := f"{head}({', '.join(arguments)})") <= _LONGEST_LINE - 4:
        return line
    code.add(f"{head}(")
    line = ""
    for argument in arguments:
        if line and len(line) + len(argument) > _LONGEST_LINE - 10:
            code.add(f"   {line}")
            line = ""
        line += f" {argument},"
    code.add(f"   {line}")
    return ")"
