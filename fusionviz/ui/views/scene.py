"""What a view that shows the graph puts on and around it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import htpy as h

from fusionviz.render.explore.totals import Total
from fusionviz.render.graph.marks import Pane


@dataclass(frozen=True)
class Scene:
    panes: Callable[[], list[Pane]]
    """Makes the one or two pictures of the graph. It is called again only when `key` changes."""
    key: Hashable
    panel: h.Node
    ranking: h.Node = None
    dock: h.Node = None
    actions: h.Node = None
    totals: Sequence[Total] | None = None
    """None for those of the active schedule."""
    marked: Sequence[str] = ()
    """Ops to point out."""
