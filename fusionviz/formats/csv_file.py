"""Writes rows as a plain, rectangular CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any


def rows_csv(rows: Sequence[Mapping[str, Any]], shared: Mapping[str, Any]) -> str:
    """The `shared` columns, such as units and the device, follow the rows' own and repeat in each row."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([*row, *shared] for row in rows[:1])
    writer.writerows([_cell(value) for value in (*row.values(), *shared.values())] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    # A spreadsheet would run a name such as "=cmd()" as a formula. A leading quote keeps it text.
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
