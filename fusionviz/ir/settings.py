"""Named settings with defaults, for templates and fusers. They parse from text, as on the command line."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fusionviz.ir.errors import FusionvizError, unknown
from fusionviz.ir.quantities import plain_number

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class Setting:
    """One setting. Its type is that of its default, unless it has a `reader` to parse its values."""

    name: str
    default: Any
    label: str
    least: int = 1
    most: int = 1 << 24
    choices: tuple[str, ...] = ()
    reader: Callable[[Any], Any] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether one field of a form, or one word of a command line, can hold it."""
        return isinstance(self.default, int | float | str)

    def parse(self, value: Any) -> Any:
        if self.reader is not None:
            value = self.reader(value)
            if not self.choices:
                return value
        text = str(value).strip().lower()
        if isinstance(self.default, bool):
            if text not in _FLAGS:
                raise FusionvizError(f"{self.name} must be true or false, not {value!r}")
            return _FLAGS[text]
        if self.choices and text not in self.choices:
            raise FusionvizError(unknown(self.name, text, self.choices))
        if isinstance(self.default, str):
            return text if self.choices else str(value)
        whole = isinstance(self.default, int)
        with suppress(ValueError):
            if self.least <= (number := float(plain_number(text))) <= self.most and (
                number.is_integer() or not whole
            ):
                return int(number) if whole else number
        kind = "a whole number" if whole else "a number"
        raise FusionvizError(
            f"{self.name} must be {kind} from {self.least:,} to {self.most:,}, not {value!r}"
        )


def parse_settings(settings: Sequence[Setting], given: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Every setting's value: as given, or its default. `what` is the word for one in messages."""
    known = {setting.name: setting for setting in settings}
    values = {setting.name: setting.default for setting in settings}
    for name, value in given.items():
        if name not in known:
            raise FusionvizError(unknown(what, name, known) if known else f"it has no {what}s")
        values[name] = known[name].parse(value)
    return values
