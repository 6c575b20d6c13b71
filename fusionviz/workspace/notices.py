"""A message that the page shows where the user is looking."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fusionviz.workspace.editing import Selection


class Offer(NamedTuple):
    """A button in a notice. With the option `change`, it is shown only while that is the latest change."""

    label: str
    command: str
    options: Mapping[str, Any] = {}
    selection: Selection | None = None


@dataclass(frozen=True)
class Notice:
    text: str
    tone: Literal["info", "refused"] = "info"
    offers: tuple[Offer, ...] = ()
    marked: tuple[str, ...] = ()
    """Ops to point out in the graph."""
    details: tuple[str, ...] = ()
    """Sentences that are listed under the text."""
