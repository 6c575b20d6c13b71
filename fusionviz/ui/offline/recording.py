"""Draws in advance what the server would send for each thing that a reader of the HTML file can do.

A model's layers repeat, so the recording has the first of each kind of module and of kernel, and every
kernel that is drawn beside those. `static/recording.js` leads from any other to the one that it repeats.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import htpy as h

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.results import KernelCost
from fusionviz.render.explore.timeline import timeline_data
from fusionviz.render.graph.folding import scope_key
from fusionviz.render.graph.marks import Pane, pane_marks
from fusionviz.ui.elements import hint
from fusionviz.ui.offline.reader import DOCKS, ReaderTab, ReaderViews, dock_tabs
from fusionviz.ui.views import dock, editor, kernel, overview, stage
from fusionviz.workspace.graph_view import Drawing
from fusionviz.workspace.state import State


class Recording:
    """`common` is what all the schedules share, and `schedule` gives the rest for one of them."""

    def __init__(self, state: State, title: str, checkpoint: Callable[[], object]) -> None:
        """`checkpoint` is called often. It can pause the work, or end it by raising."""
        self.views, self._title, self._checkpoint = ReaderViews(state, title), title, checkpoint
        self._tabs = {name: ReaderTab(state, name, entry) for name, entry in self.views.entries.items()}
        self._originals = {name: _originals(entry) for name, entry in self.views.entries.items()}
        self._before = {name: earlier for earlier, name in pairwise(self.views.captions)}
        self._changes = {
            name: _main_change(self.views.entries[earlier], self.views.entries[name])
            for name, earlier in self._before.items()
        }
        self._drawings: list[Drawing] = []
        self._places: dict[Hashable, dict[str, Any]] = {}
        self._modules = self._record_modules()
        for name, tab in self._tabs.items():
            for index in sorted(self._studied(name)):
                self._record_place(ops=tab.state.flow.kernels[index].ops)

    def common(self) -> dict[str, Any]:
        tab, views = self._tabs[self.views.first], self.views
        bench, text, heads = tab.state.bench, tab.graph.text, {}
        for shows_text in (False, True):
            tab.choices.shows_text = shows_text
            heads[shows_text] = _markup(editor.head(tab))
        return {
            "title": self._title,
            "schedules": list(self._tabs),
            "first": views.first,
            "slides": list(views.captions),
            "geometries": [each.geometry for each in self._drawings],
            "places": list(self._places.values()),
            "modules": list(self._modules.items()),
            "mainOps": [(scope_key(each.path), each.ops[0]) for each in bench.main_modules],
            "dockTabs": {name: _markup(dock_tabs(name)) for name in DOCKS},
            "device": _markup(views.device()),
            "text": text and {"code": text.code, "lines": text.lines, "wrongLine": None},
            "editorHeads": heads,
        }

    def schedule(self, name: str) -> dict[str, Any]:
        tab, views = self._tabs[name], self.views
        state, before = tab.state, self._tabs[self._before[name]].state if name in self._before else None
        drawn = {node.ops[0] for each in self._drawings for node in each.nodes if node.key is None}
        studied = self._studied(name)
        regions = {
            "header": views.header(name),
            "slides": views.slides(name),
            "totals": stage.totals(tab, stage.total_figures(state, before)),
            "legend": stage.legend(tab),
        }
        return {
            "latency": state.cost.latency,
            "regions": {region: _markup(node) for region, node in regions.items()},
            "overview": _markup([overview.overview(tab), hint(views.conditions)]),
            "docks": {
                "table": _markup(dock.kernel_table(tab)),
                "comparison": _markup(views.comparison(name)),
            },
            "timeline": timeline_data(state.entry),
            "marks": [
                pane_marks(
                    tab.graph, Pane.of(state.entry), state.breakdown, each.nodes, each.edges, "latency"
                )
                for each in self._drawings
            ],
            "kernels": [
                {
                    "index": index,
                    "ops": each.ops,
                    "pages": self._inspector_pages(tab, index, index in studied),
                }
                for index, each in enumerate(state.flow.kernels)
                if not drawn.isdisjoint(each.ops)
            ],
            "originals": self._originals[name],
            "change": self._changes.get(name),
        }

    @property
    def problems(self) -> set[str]:
        return {each.geometry["error"] for each in self._drawings if "error" in each.geometry}

    def _studied(self, name: str) -> set[int]:
        """The kernels that have all the inspector's tabs. The others that are drawn have only the first."""
        return {*self._originals[name], self._changes.get(name) or 0}

    def _record_modules(self) -> dict[str, int]:
        """For each module's key, the place that opens it or the first module like it."""
        tab = self._tabs[self.views.first]
        scopes, places = tab.state.bench.scopes, {"": self._record_place()}
        first: dict[Hashable, int] = {}
        for path in filter(None, scopes.members if tab.graph_view.fold == "modules" else ()):
            if (likeness := scopes.likeness(path)) not in first:
                first[likeness] = self._record_place(module=scope_key(path))
            places[scope_key(path)] = first[likeness]
        return places

    def _record_place(self, module: str = "", ops: Sequence[str] = ()) -> int:
        """A place is a folding of the graph, with the module that the breadcrumb leads to."""
        tab = self._tabs[self.views.first]
        view = tab.graph_view
        self._checkpoint()
        view.close_inside("")
        view.reveal(ops)
        if module:
            view.open(module)
        if (drawing := view.drawing(tab.state, self._drawings)) not in self._drawings:
            self._drawings.append(drawing)
        if ops:
            view.follow(tab.state, ops[0])
        if (key := (drawing, view.focus)) not in self._places:
            self._places[key] = {
                "geometry": self._drawings.index(drawing),
                "focus": scope_key(view.focus),
                "breadcrumb": _markup(stage.breadcrumb(tab, self._title)),
            }
        return list(self._places).index(key)

    def _inspector_pages(self, tab: ReaderTab, index: int, has_all: bool) -> Mapping[str, str]:
        pages = {}
        for page in kernel.PAGES if has_all else ["kernel"]:
            self._checkpoint()
            tab.choices.inspector = page
            pages[page] = _markup(kernel.kernel_panel(tab, index))
        return pages


def _originals(entry: Entry) -> list[int]:
    """For each kernel, the first one that has the same kinds and shapes of ops, tile and price."""
    graph, first = entry.flow.graph, dict[Hashable, int]()

    def signature(priced: KernelCost, latency: float) -> Hashable:
        ops = tuple((graph.op[name].label, graph.op[name].result.shape) for name in priced.ops)
        return (
            ops,
            priced.tile,
            priced.depth,
            priced.split,
            priced.bytes_moved,
            priced.peak_fast_bytes,
            latency,
        )

    pairs = zip(entry.cost.kernels, entry.expected_latencies, strict=True)
    return [first.setdefault(signature(*pair), index) for index, pair in enumerate(pairs)]


def _main_change(before: Entry, now: Entry) -> int | None:
    """Of the kernels that a slide changes, the one to show: one that does not fit, or else the slowest."""
    known = {(each.ops, each.choice, each.latency) for each in before.cost.kernels}
    changed = {
        index: (not each.fits, each.latency)
        for index, each in enumerate(now.cost.kernels)
        if (each.ops, each.choice, each.latency) not in known
    }
    return max(changed, key=changed.__getitem__, default=None)


def _markup(node: h.Node) -> str:
    return str(h.fragment[node])
