"""Reads what was typed into a field."""

from math import isfinite

from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.quantities import plain_number
from fusionviz.ir.settings import Setting


def typed_number(text: str, what: str = "This") -> float:
    try:
        number = float(plain_number(text))
    except ValueError:
        number = float("nan")
    if not isfinite(number):
        raise FusionvizError(f"{what} must be a number such as 1500 or 2.5, not “{text}”.")
    return number


def typed_count(text: str, what: str = "This") -> int:
    digits = plain_number(text)
    if not (digits.isdecimal() and len(digits) < 19 and int(digits) > 0):
        raise FusionvizError(f"{what} must be a whole number of at least 1, not “{text}”.")
    return int(digits)


def typed_setting(setting: Setting, value: object) -> object:
    """A refusal names the setting by its label, as the form does."""
    try:
        return setting.parse(value)
    except FusionvizError as error:
        raise FusionvizError(str(error).replace(setting.name, setting.label, 1)) from None
