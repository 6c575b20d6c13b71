"""A template's settings."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fusionviz.ir.errors import GraphError, unknown
from fusionviz.ir.tensor import canonical_dtype

_FLAGS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


@dataclass(frozen=True)
class Setting:
    """A whole number, a flag, or one of `choices`, by the type of its default."""

    name: str
    default: int | bool | str
    label: str
    least: int = 1
    most: int = 1 << 24
    choices: tuple[str, ...] = ()

    def parse(self, value: Any) -> int | bool | str:
        text = str(value).strip().lower()
        if isinstance(self.default, bool):
            if text not in _FLAGS:
                raise GraphError(f"{self.name} must be true or false, not {value!r}")
            return _FLAGS[text]
        if self.choices:
            text = canonical_dtype(text) if self.name == "dtype" else text
            if text not in self.choices:
                raise GraphError(unknown(self.name, text, self.choices))
            return text
        with suppress(ValueError):
            if (number := float(text)).is_integer() and self.least <= number <= self.most:
                return int(number)
        raise GraphError(
            f"{self.name} must be a whole number from {self.least} to {self.most:,}, not {value!r}"
        )
