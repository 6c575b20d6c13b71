"""Joins the tile loops of a kernel into one launch, as its price assumes."""

import re
from collections.abc import Sequence

from fusionviz.codegen.triton.function import JitFunction
from fusionviz.codegen.triton.memory import Argument
from fusionviz.loopir.listing import Listing

_PROGRAM = "tl.program_id(0)"


def joined(functions: Sequence[JitFunction]) -> JitFunction:
    """Each loop gets a run of the programs. No loop reads what another stores, so they are independent."""
    if len(functions) == 1:
        return functions[0]
    code, parameters = Listing(), dict[Argument, str]()
    code.add("# The results have different shapes, so each has its own tiles.")
    for at, function in enumerate(functions):
        own = {name: parameters.setdefault(each, name) for name, each in function.arguments.items()}
        program = f"program{at}"
        code.add(f"{program} = " + (f"program{at - 1} - {functions[at - 1].programs}" if at else _PROGRAM))
        with code.indented(f"if ({program} >= 0) & ({program} < {function.programs}):"):
            for line in function.body:
                text = re.sub(r"\w+", lambda word: own.get(word[0], word[0]), line.text)  # noqa: B023
                code.extend([line._replace(text=text.replace(_PROGRAM, program))])
    return JitFunction(
        code.lines,
        {name: each for each, name in parameters.items()},
        {name: size for each in functions for name, size in each.tile.items()},
        " + ".join(each.programs for each in functions),
        max(each.warps for each in functions),
        max((each.stages for each in functions), key=lambda text: (len(text), text)),
        any(each.checks_indices for each in functions),
        frozenset().union(*(each.names for each in functions)),
    )
