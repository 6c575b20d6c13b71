"""Formats figures and names for people to read. Prefixes are decimal, so a kB is 1,000 bytes."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from fusionviz.cost.results import KernelCost
from fusionviz.ir.hardware import Hardware

STYLE_NOTE = "tvm, xla and inductor are in the style of those compilers, not the compilers themselves."

_LIMITS = {"fast memory": "capacity", "cache": "the cache's capacity", "registers": "the registers"}
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~#$!]")
_SECONDS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_BYTES = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B"))
_FLOPS = ((1e12, "Tflop"), (1e9, "Gflop"), (1e6, "Mflop"), (1e3, "kflop"), (1.0, "flop"))


def _unit(value: float, units: Sequence[tuple[float, str]]) -> tuple[float, str]:
    return next((unit for unit in units if abs(value) >= unit[0]), units[-1])


def rounded_text(number: float, digits: int = 4) -> str:
    """A number with so many significant digits, or with all those before its point. It has no exponent."""
    if not math.isfinite(number) or abs(number) >= 10 ** (digits - 1):
        return f"{number:,.0f}"
    return f"{Decimal(f'{number:.{digits}g}'):,f}"


def _scaled(value: float, unit: tuple[float, str], digits: int) -> str:
    return f"{rounded_text(value / unit[0], digits)} {unit[1]}"


def time_unit(cycles: float, hardware: Hardware) -> tuple[float, str]:
    """A unit that suits this many cycles, as its length in cycles and its name."""
    if hardware.clock_hz is None:
        return 1.0, "cycles"
    seconds, name = _unit(cycles / hardware.clock_hz, _SECONDS)
    return seconds * hardware.clock_hz, name


def seconds_unit(seconds: float) -> tuple[float, str]:
    return _unit(seconds, _SECONDS)


def seconds_text(seconds: float) -> str:
    return _scaled(seconds, seconds_unit(seconds), 4) if seconds else "0"


def excess_text(kernel: KernelCost) -> str:
    return " and ".join(f"{bytes_text(size)} over {_LIMITS[place]}" for place, size in kernel.overflows)


def byte_unit(count: float) -> tuple[float, str]:
    return _unit(count, _BYTES)


def loops_text(kernel: KernelCost) -> str:
    """A kernel's depth, with its ops' own depths and its split."""
    own = [f"{depth} for {printable(name)}" for name, depth in kernel.depths]
    text = f"depth {kernel.depth or 'whole'}" + (f" ({', '.join(own)})" if own else "")
    return f"{text}, split {kernel.split}" if kernel.split else text


def time_text(cycles: float, hardware: Hardware) -> str:
    return _scaled(cycles, time_unit(cycles, hardware), 4 if hardware.clock_hz else 3)


def bytes_text(count: float) -> str:
    return _scaled(count, byte_unit(count), 3)


def flops_text(count: float) -> str:
    return _scaled(count, _unit(count, _FLOPS), 3)


def times_text(ratio: float) -> str:
    return f"{rounded_text(ratio, 3)}×"


def percent_text(share: float, decimals: int = 0) -> str:
    """A share as a percentage, with more decimals where rounding would turn it into 0% or 100%."""
    for digits in range(decimals, 13):
        if round(100 * share, digits) not in (0, 100) or math.isclose(share, round(share), abs_tol=1e-12):
            break
    return f"{share:.{digits}%}"


def figure_text(value: float) -> str:
    """A device's figure. One of up to six digits may have been typed, and stays. A longer one is rounded."""
    return rounded_text(value, 6 if math.isclose(float(f"{value:.6g}"), value, rel_tol=1e-11) else 4)


def exact_text(value: float) -> str:
    """A figure that the user gave, which is not rounded."""
    return rounded_text(value, 12)


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def signed(text: str, change: float) -> str:
    """Put the sign of `change` in front of `text`, which gives the change's size."""
    return f"{'+' if change > 0 else '−'}{text}"


def printable(text: str) -> str:
    """Spell out the control characters in a user's text, since terminals obey them and XML forbids them."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def markdown_text(text: str) -> str:
    plain = _MARKDOWN.sub(r"\\\g<0>", printable(" ".join(text.split())))
    return re.sub(r"^(\d*)([-+=.)])", r"\1\\\2", plain) if re.match(r"[-+=]|\d+[.)]\s", plain) else plain


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """A Markdown table. The caller must have escaped the cells."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def short_name(name: str, most: int = 22) -> str:
    """Shorten a long name to its end, which is the part that tells ops apart."""
    text = printable(name)
    if len(text) <= most:
        return text
    tail = text[1 - most :]
    return "…" + (tail[tail.index("/") :] if "/" in tail[:-3] else tail)
