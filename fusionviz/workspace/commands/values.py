"""Reads what was typed into a field."""

from math import isfinite

from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.settings import Setting


def typed_number(text: str, what: str = "This") -> float:
    try:
        number = float(text.replace("−", "-"))
    except ValueError:
        number = float("nan")
    if not isfinite(number):
        raise FusionvizError(f"{what} must be a number such as 1500 or 2.5, not “{text}”.")
    return number


def typed_count(text: str, what: str = "This") -> int:
    if not (text.strip().isdecimal() and len(text) < 19 and int(text) > 0):
        raise FusionvizError(f"{what} must be a whole number of at least 1, not “{text}”.")
    return int(text)


def typed_setting(setting: Setting, value: object) -> object:
    """A refusal names the setting by its label, as the form does."""
    try:
        return setting.parse(value)
    except FusionvizError as error:
        raise FusionvizError(str(error).replace(setting.name, setting.label, 1)) from None
