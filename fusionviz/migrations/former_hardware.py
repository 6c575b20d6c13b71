"""Opens hardware that an earlier release stored."""

from typing import Any

_RETIRED = ("batched_rows", "exposed_stores", "chain_latency", "row_cost")
"""Fitted constants for which GPU timing has no use any more."""


def without_retired_figures(data: dict[str, Any]) -> dict[str, Any]:
    """The other figures stay as they were. The errors of the fit go, since they were those of other rules."""
    if data.keys().isdisjoint(_RETIRED):
        return data
    kept = {key: value for key, value in data.items() if key not in (*_RETIRED, "fit")}
    if isinstance(assumed := data.get("assumed"), list):
        kept["assumed"] = [name for name in assumed if name not in _RETIRED]
    return kept
