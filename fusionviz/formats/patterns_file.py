"""The patterns file: `"format": "fusionviz.patterns"`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from fusionviz.formats.schema import VERSION, Record, check
from fusionviz.ir.settings import parse_settings
from fusionviz.project.fuser_options import FUSER_OPTIONS

FORMAT = "fusionviz.patterns"


class PatternsFile(Record):
    format: Literal["fusionviz.patterns"] = "fusionviz.patterns"
    version: Literal[1] = 1
    patterns: list[dict[str, Any]] = Field(default_factory=list)
    measured: dict[str, Any] = Field(default_factory=dict)


def read_pattern_options(data: Any) -> dict[str, Any]:
    """Read a patterns file as options for the `patterns` fuser."""
    options = check(PatternsFile, data).model_dump(include={"patterns", "measured"}, exclude_unset=True)
    parse_settings(FUSER_OPTIONS["patterns"], options, "option")
    return options


def pattern_options_data(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: options[key] for key in ("patterns", "measured") if key in options}
    return {"format": FORMAT, "version": VERSION, **kept}


def with_more_patterns(options: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Add the patterns and speed-ups in `more` to `options`. A pattern replaces one of the same name."""
    by_name = {entry["name"]: entry for each in (options, more) for entry in each.get("patterns", ())}
    measured = {**options.get("measured", {}), **more.get("measured", {})}
    return {**options, "patterns": list(by_name.values()), "measured": measured}


def without_pattern(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    others = [entry for entry in options.get("patterns", ()) if entry["name"] != name]
    measured = {key: value for key, value in options.get("measured", {}).items() if key != name}
    return {**options, "patterns": others, "measured": measured}
