"""Typed access to the keys of a Hugging Face config. A missing or null key has the default that is given."""

import reprlib
from collections.abc import Mapping
from math import isfinite
from typing import Any

from fusionviz.ir.errors import FormatError

_LARGEST = 1 << 24


class Config:
    def __init__(self, data: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> None:
        """`defaults` stand in for missing keys. A key that is null stays so."""
        self.data = {**(defaults or {}), **data}

    def _value(self, key: str, default: Any, kind: Any, expected: str) -> Any:
        if (value := self.data.get(key)) is None:
            if default is None:
                raise FormatError(f"{key}: it is missing")
            return default
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
            raise FormatError(f"{key}: should be {expected}, not {reprlib.repr(value)}")
        return value

    def count(self, key: str, default: int | None = None, least: int = 1, most: int = _LARGEST) -> int:
        value = self._value(key, default, int | float, "a valid integer")
        if self.data.get(key) is not None and not (least <= value <= most and value % 1 == 0):
            raise FormatError(f"{key}: should be a whole number from {least:,} to {most:,}, not {value}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._value(key, default, int | float, "a number")
        if not (isfinite(value) and value >= 0):
            raise FormatError(f"{key}: should be a number of at least 0, not {value}")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(
            self._value(
                key, default, bool | int if type(self.data.get(key)) is int else bool, "true or false"
            )
        )

    def text(self, key: str, default: str | None = None) -> str:
        return str(self._value(key, default, str, "text"))

    def part(self, key: str) -> "Config":
        return Config(self._value(key, {}, Mapping, "an object"))

    def counts(self, key: str) -> list[int]:
        return [Config({key: each}).count(key, least=0) for each in self._value(key, [], list, "a list")]

    def texts(self, key: str) -> list[str]:
        return [Config({key: each}).text(key) for each in self._value(key, [], list, "a list")]

    def refuse(self, *keys: str, **usual: Any) -> None:
        """Raises if one of the `keys` is set, or another has not its `usual` value."""
        changed = [key for key in keys if self.data.get(key)]
        changed += [key for key, value in usual.items() if self.data.get(key) not in (None, value)]
        if changed:
            value = reprlib.repr(self.data[changed[0]])
            raise FormatError(f"{changed[0]} changes the graph when it is {value}, and that is not modelled")
