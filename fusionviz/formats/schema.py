"""Checks a parsed file against its pydantic model, and reports the first problem in plain words."""

import re
import reprlib
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from fusionviz.ir.errors import FormatError, unknown

VERSION = 1


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Name = Annotated[str, Field(min_length=1)]


class Record(BaseModel):
    """A JSON object in a file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            for key in data:
                if key not in (keys := _keys(cls)):
                    raise ValueError(unknown("key", key, keys))
        return data


@cache
def _keys(record: type[Record]) -> list[str]:
    return [field.alias or name for name, field in record.model_fields.items()]


R = TypeVar("R", bound=BaseModel)


def check(model: type[R], data: Any) -> R:
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, str) and re.fullmatch("[0-9]{1,9}", version):
        data = data | {"version": (version := int(version))}
    if isinstance(version, int | float) and version > VERSION:
        raise FormatError(
            f"it is in format version {version}, but this fusionviz reads up to {VERSION}; upgrade it"
        )
    try:
        return model.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).lstrip(".")
    cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "missing":
        cause = "it is missing"
    elif fault["type"] == "model_type":
        cause = f"should be an object, not {reprlib.repr(fault['input'])}"
    elif fault["type"] != "value_error":
        cause = f"{cause}, not {reprlib.repr(fault['input'])}"
    raise FormatError(f"{place}: {cause}" if place else cause)
