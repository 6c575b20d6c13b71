"""Fusion patterns: how their steps are written, the built-in ones, and the reading of users' patterns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import FusionvizError, located, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ops import OPS, canonical_kind


def _is_weight(graph: Graph, name: str) -> bool:
    """Whether the tensor is a weight or a view of one, as in x @ w.transpose()."""
    while (op := graph.op.get(name)) and op.family is Family.VIEW and len(op.inputs) == 1:
        name = op.inputs[0]
    return name in graph.weight_names


def _takes_weight(graph: Graph, op: Op, operands: Sequence[str]) -> bool:
    """Whether one of these operands is a weight.

    A node list omits weights, so a missing operand counts as one.
    """
    return len(op.inputs) < 2 or any(_is_weight(graph, name) for name in operands)


def _is_mean(graph: Graph, op: Op) -> bool:
    return op.kind == "reduce" and op.attrs.get("mode", "mean") == "mean"


def _is_square(graph: Graph, op: Op) -> bool:
    return op.kind == "pow" or (op.kind == "mul" and len(set(op.inputs)) == 1)


def _is_uncentred_square(graph: Graph, op: Op) -> bool:
    """A square whose input has had no mean subtracted.

    It tells an RMS norm from the second half of a layer norm.
    """
    source = graph.op.get(op.inputs[0]) if op.inputs else None
    parts = source.inputs if source and source.kind == "sub" else ()
    return _is_square(graph, op) and not any(
        name in graph.op and _is_mean(graph, graph.op[name]) for name in parts
    )


ROLES: dict[str, Callable[[Graph, Op], bool]] = {
    "linear": lambda graph, op: op.kind == "matmul" and _takes_weight(graph, op, op.inputs[1:2]),
    "bias": lambda graph, op: op.kind == "add" and _takes_weight(graph, op, op.inputs),
    "scale": lambda graph, op: op.kind in ("mul", "div"),
    "mean": _is_mean,
    "square": _is_square,
    "uncentred-square": _is_uncentred_square,
}


@dataclass(frozen=True)
class PatternStep:
    """One op of a pattern.

    It is written as kinds or roles joined by "|", followed by "?" if it is optional or "+" if it may repeat.
    """

    choices: tuple[str, ...]
    optional: bool = False
    repeats: bool = False

    @classmethod
    def parse(cls, text: str) -> "PatternStep":
        choices = []
        for word in text.strip().rstrip("?+").lower().split("|"):
            if (choice := word if word in ROLES else canonical_kind(word.strip())) is None:
                raise FusionvizError(unknown("op", word, [*OPS, *ROLES]))
            choices.append(choice)
        return cls(tuple(choices), "?" in text, "+" in text)

    def accepts(self, graph: Graph, op: Op) -> bool:
        return any(ROLES[each](graph, op) if each in ROLES else op.kind == each for each in self.choices)


@dataclass(frozen=True)
class Pattern:
    name: str
    family: str
    spellings: tuple[tuple[PatternStep, ...], ...]
    expected: float | None
    """The speed-up that the pattern's author expects."""
    takes_side_ops: bool = False
    """Whether an elementwise op beside the chain, such as GELU's x · 0.5, belongs to a match."""


def _pattern(name: str, family: str, expected: float, *spellings: str, side_ops: bool = False) -> Pattern:
    return Pattern(
        name,
        family,
        tuple(tuple(map(PatternStep.parse, text.split())) for text in spellings),
        expected,
        side_ops,
    )


_ARITHMETIC = "add|mul|sub|div"
_GELUS = (
    "scale erf add mul mul?",
    "pow mul add mul tanh add mul mul?",
    "square mul mul add mul tanh add mul mul?",
)
_SCORES = "matmul scale? tanh? scale? cast? where? add? add? cast? softmax cast?"
_ATTENTIONS = (f"{_SCORES} matmul", f"{_SCORES} isnan where cast? matmul")
"""The tanh is a soft cap, and `isnan` and `where` zero the rows that a mask hides entirely."""

FAMILIES = ("elementwise", "activation", "normalization", "attention", "convolution", "user")
CPU_FAMILIES = ("elementwise", "activation", "user")

BUILT_IN = (
    _pattern("elementwise chain", "elementwise", 1.5, f"{_ARITHMETIC} {_ARITHMETIC}+"),
    _pattern("linear-relu", "activation", 1.3, "linear bias? relu"),
    _pattern(
        "linear-gelu",
        "activation",
        1.3,
        *(f"linear bias? {each}" for each in ("gelu", *_GELUS)),
        side_ops=True,
    ),
    _pattern("matmul-add-relu", "activation", 1.4, "matmul add relu"),
    _pattern("gelu", "activation", 1.5, *_GELUS, side_ops=True),
    _pattern("layer norm", "normalization", 2.0, "mean sub square mean add sqrt div"),
    _pattern(
        "rms norm",
        "normalization",
        2.0,
        "uncentred-square mean add sqrt reciprocal|div mul",
        "uncentred-square mean add sqrt div",
        "uncentred-square mean add rsqrt mul",
    ),
    _pattern("attention", "attention", 1.8, *_ATTENTIONS),
    _pattern("conv-batchnorm-relu", "convolution", 1.6, "conv2d batchnorm relu"),
)


def read_patterns(entries: Any) -> tuple[Pattern, ...]:
    """Read users' patterns, each `{"name": ..., "ops": [...]}` with an optional `"speedup"`."""
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, Mapping) for entry in entries):
        raise FusionvizError("patterns must be a list of objects, each with a name and ops")
    patterns = {pattern.name: pattern for pattern in BUILT_IN}
    for index, entry in enumerate(entries):
        with located(f"patterns[{index}]"):
            for key in entry.keys() - {"name", "ops", "speedup"}:
                raise FusionvizError(unknown("key", key, ("name", "ops", "speedup")))
            name, ops = entry.get("name"), entry.get("ops")
            if not name or not isinstance(name, str) or name in patterns:
                raise FusionvizError(f"it needs a name that no other pattern has, not {name!r}")
            if not isinstance(ops, list | tuple) or not ops or not all(isinstance(text, str) for text in ops):
                raise FusionvizError("'ops' must be a list of op kinds")
            expected = _speed_up(entry["speedup"]) if entry.get("speedup") is not None else None
            patterns[name] = Pattern(name, "user", (tuple(map(PatternStep.parse, ops)),), expected)
    return tuple(patterns.values())[len(BUILT_IN) :]


def read_measured(speed_ups: Any) -> dict[str, float]:
    if not isinstance(speed_ups, Mapping):
        raise FusionvizError("measured must map patterns' names to speed-ups")
    return {name: _speed_up(value) for name, value in speed_ups.items()}


def _speed_up(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < inf:
        raise FusionvizError(f"a speed-up must be a number above zero, not {value!r}")
    return float(value)
