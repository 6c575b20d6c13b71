"""The patterns file: `"format": "fusionviz.patterns"`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from fusionviz.formats.schema import VERSION, Record, check
from fusionviz.fusers.patterns import FUSER

FORMAT = "fusionviz.patterns"


class PatternsFile(Record):
    format: Literal["fusionviz.patterns"] = "fusionviz.patterns"
    version: Literal[1] = 1
    patterns: list[dict[str, Any]] = Field(default_factory=list)
    measured: dict[str, Any] = Field(default_factory=dict)


def read_pattern_options(data: Any) -> dict[str, Any]:
    """The file as options of the `patterns` fuser."""
    options = check(PatternsFile, data).model_dump(include={"patterns", "measured"}, exclude_unset=True)
    FUSER.parse(options)
    return options


def pattern_options_data(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: options[key] for key in ("patterns", "measured") if key in options}
    return {"format": FORMAT, "version": VERSION, **kept}
