"""What generated functions need around them: the compiler's flags, headers, and helpers from support.c."""

import re
from functools import cache
from importlib.resources import files

from fusionviz.codegen.c.expressions import SUFFIXES
from fusionviz.codegen.c.steps import SPELLINGS
from fusionviz.codegen.c.text import COMMENTS

FLAGS = (
    "-O2",
    "-ftree-vectorize",
    "-march=native",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
)
"""The last two let loops with a square root or a choice vectorise. Infinities and NaNs keep their meaning."""
_HEADERS = ("math", "stddef", "stdint", "string")
_DEFINED = re.compile(r"^static .*?(\w+)\(|^typedef .*?(\w+)(?: __attribute__.*)?;$", re.MULTILINE)


@cache
def _helpers() -> dict[str, str]:
    """The text of each part of support.c, by the name that it defines."""
    helpers = {}
    for part in files(__package__).joinpath("support.c").read_text("utf-8").strip().split("\n\n\n")[1:]:
        for dtype, suffix in SUFFIXES.items():
            if "WHOLE" in part and "float" in dtype:
                continue
            spelling = SPELLINGS[dtype]
            text = re.sub("TYPE|WHOLE", spelling, part).replace("SUFFIX", suffix)
            text = text.replace("UNSIGNED", f"u{spelling.removeprefix('u')}")
            if "float" in dtype:
                text = text.replace("IS_NAN(a)", "(a != a)")
            elif "IS_NAN" in text:
                text = re.sub(r"\(\((a . b)\) \| IS_NAN\(a\)\)", r"\1", text.partition("\n")[2])
            defined = _DEFINED.search(text)
            assert defined is not None
            helpers[defined[1] or defined[2]] = text
    return helpers


def preamble(code: str) -> list[str]:
    """The lines that must come before this code. An unused helper would draw a warning, so none is there."""
    needed, parts = _words(code), list[str]()
    for name, text in reversed(_helpers().items()):
        if name in needed:
            needed |= _words(text)
            parts.insert(0, text)
    includes = "\n".join(f"#include <{name}.h>" for name in _HEADERS)
    return "\n\n".join([includes, *parts]).split("\n")


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", COMMENTS.sub("", code)))
