"""An op's attributes: an immutable mapping, their types, and the reader that checks and completes them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

from fusionviz.ir.errors import GraphError, unknown

_ALIASES = {
    "axis": "axes",
    "dim": "axes",
    "stride": "strides",
    "pad": "pads",
    "padding": "pads",
    "dilation": "dilations",
    "groups": "group",
    "kernel": "kernel_shape",
    "kernel_size": "kernel_shape",
    "start": "starts",
    "end": "ends",
    "step": "steps",
    "to": "dtype",
    "transA": "transpose_a",
    "transB": "transpose_b",
}
_FLAGS = {"true": 1, "false": 0}


class Attributes(Mapping[str, Any]):
    """Hashable attribute values: numbers, text, flags and tuples of them."""

    __slots__ = ("_hash", "_values")

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)
        self._hash = hash(frozenset(self._values.items()))

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Attributes) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        # String hashes differ between processes, so the cached hash must not be pickled.
        return Attributes, (self._values,)

    def __repr__(self) -> str:
        return repr(self._values)


class Parameter(NamedTuple):
    """The type and default of an attribute that affects an op's values, but not its shape or its price."""

    parse: Callable[[Any], Any]
    """Raises `ValueError`, `TypeError`, `KeyError` or `OverflowError` for a value of another type."""
    default: Any
    expected: str


def number(default: float | None, *words: str) -> Parameter:
    """A number, or one of `words`. It may be written as text, since JSON has no other way to say "-inf"."""

    def parse(value: Any) -> float | str:
        if type(value) is int and 2**53 < abs(value) <= 2**64:  # A float would round it.
            return value
        return str(value) if value in words else float(_FLAGS.get(str(value).lower(), value))

    return Parameter(parse, default, "a number")


def flag(default: bool = False) -> Parameter:
    return Parameter(
        lambda value: bool(float(_FLAGS.get(str(value).lower(), value))), default, "true or false"
    )


def choice(default: str, *others: str) -> Parameter:
    words = {word: word for word in (default, *others)}
    return Parameter(
        lambda value: words[str(value).lower()], default, " or ".join(map(repr, filter(None, words)))
    )


class AttributeReader:
    """Reads what a user wrote, one attribute at a time, and records each in its one canonical form."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = dict(given)
        self._known_names: list[str] = []
        self._read: dict[str, Any] = {}

    def integers(
        self,
        name: str,
        default: Sequence[int] | None = None,
        *,
        count: int | None = None,
        least: int | None = None,
    ) -> tuple[int, ...]:
        """Whole numbers. With `count`, a single number stands for that many."""
        value = self._take(name, default)
        items = list(value) if isinstance(value, list | tuple) else [value] * (1 if count is None else count)
        numbers = tuple(_whole(name, item, least) for item in items)
        if count is not None and len(numbers) != count:
            raise GraphError(f"{name!r} needs {count} numbers, not {len(numbers)}")
        self._read[name] = numbers
        return numbers

    def integer(self, name: str, default: int, *, least: int) -> int:
        number = self._read[name] = _whole(name, self._take(name, default), least)
        return number

    def axis(self, name: str, rank: int, default: int | None) -> int:
        axis = self._read[name] = _within_rank(_whole(name, self._take(name, default), None), rank)
        return axis

    def axes(self, name: str, rank: int, default: Sequence[int]) -> tuple[int, ...]:
        axes = self._read[name] = tuple(_within_rank(axis, rank) for axis in self.integers(name, default))
        if len(set(axes)) != len(axes):
            raise GraphError(f"{name!r} names an axis twice")
        return axes

    def flag(self, name: str, default: bool) -> bool:
        value = self._take(name, default)
        if value not in (True, False):
            raise GraphError(f"{name!r} must be true or false, not {value!r}")
        flag = self._read[name] = bool(value)
        return flag

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        value = str(self._take(name, default)).lower()
        if value not in choices:
            raise GraphError(unknown(name, value, choices))
        self._read[name] = value
        return value

    def keep(self, name: str) -> Any:
        """Record an optional attribute as it was written, if it is a plain value or a list of them."""
        if not self.has(name):
            self._known_names.append(name)
            return None
        value = self._take(name, None)
        items = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not all(
            isinstance(item, str | int) or (isinstance(item, float) and isfinite(item)) for item in items
        ):
            raise GraphError(f"{name!r} must be text, a finite number or a list of them")
        self._read[name] = items if isinstance(value, list | tuple) else value
        return self._read[name]

    def keep_all(self) -> None:
        for name in list(self._given):
            self.keep(name)

    def has(self, name: str) -> bool:
        return any(name in (key, _ALIASES.get(key)) for key in self._given)

    def settle(self, name: str, value: Any) -> None:
        """Record `value` as the canonical form of an attribute that was just read."""
        self._read[name] = value

    def finish(self) -> Attributes:
        for name in self._given:
            raise GraphError(unknown("attribute", name, [*self._known_names, "flops", "scope"]))
        return Attributes(self._read)

    def _take(self, name: str, default: Any) -> Any:
        self._known_names.append(name)
        spellings = [key for key in self._given if name in (key, _ALIASES.get(key))]
        if len(spellings) > 1:
            raise GraphError(f"{spellings[0]!r} and {spellings[1]!r} mean the same; give one")
        value = self._given.pop(spellings[0]) if spellings else default
        if value is None:
            raise GraphError(f"{name!r} is missing")
        return value


def _whole(name: str, value: Any, least: int | None) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise GraphError(f"{name!r} takes whole numbers, not {value!r}")
    if least is not None and value < least:
        raise GraphError(f"{name!r} must be at least {least}, not {value}")
    return value


def _within_rank(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank
