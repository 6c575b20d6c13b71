"""One browser tab: which project and view it shows, its selection, and what it has to say or ask."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, TypeVar

from fusionviz.analysis.comparison import Entry, ranked
from fusionviz.edits import EdgeRoute, route_choices
from fusionviz.edits.routes import RouteChoice
from fusionviz.importers.document import Document
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.tasks.loader import Opening
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.graph_view import GraphView
from fusionviz.workspace.library import Library
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.open_project import OpenProject
from fusionviz.workspace.state import State
from fusionviz.workspace.workspace import Workspace

T = TypeVar("T")

VIEWS = ("explore", "compare", "hardware", "export")
START = "start"


class FieldProblem(NamedTuple):
    """Why a field or form was refused, and what was typed, so that the user can correct it."""

    message: str
    typed: Any


@dataclass(frozen=True)
class PendingModel:
    """An ONNX model that cannot be opened until the user gives some sizes."""

    document: Document
    opening: Opening
    dims: Mapping[str, int]
    shapes: Mapping[str, str]
    uploads: dict[str, bytes]


@dataclass
class Choices:
    """What the user has chosen in controls that change no project. The `choose` command sets each by name."""

    colouring: str = "latency"
    repeats_edits: bool = False
    query: str = ""
    inspector: str = "kernel"
    language: str = "loops"
    dock: str = "timeline"
    table_order: str = "Latency"
    table_is_ascending: bool = False
    table_rows: int = 100
    shows_hint: bool = False
    tile_step: int = 0
    step_fuses: bool = False
    step_tile: int | None = None
    step_retains: list[str] | None = None
    left: str = ""
    right: str = ""
    compare: str = "differences"
    replay_step: int = 0
    hardware: str = "roofline"
    op_kind: str = ""
    sweep_over: str = "fast-memory"
    runtime: str = ""
    timed: list[str] | None = None
    template: str = ""
    shows_text: bool = True

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Choices":
        """Choices that were stored or sent by another version of fusionviz may have other names."""
        return cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})


@dataclass(eq=False)
class Tab:
    is_read_only: ClassVar[bool] = False
    """Whether the views are drawn for an exported HTML file, which has no control that needs a server."""

    library: Library
    wake: Callable[[], object] = lambda: None
    """Asks for the tab to be drawn again. Any thread may call it."""
    opened: OpenProject | None = None
    view: str = START
    selection: Selection = field(default_factory=Selection)
    selection_serial: int = 0
    """Rises when the selection is made here and not in the browser, which must then follow."""
    focus_serial: int = 0
    """Rises when the browser is to bring the breadcrumb's module into view."""
    choices: Choices = field(default_factory=Choices)
    notice: Notice | None = None
    dialog: tuple[str, str] | None = None
    """The open dialog's name, and what it is about."""
    problem: tuple[str, FieldProblem] | None = None
    """The key of the field whose last value was refused, and why."""
    pending_model: PendingModel | None = None
    last_profile: tuple[str, bytes | None] | None = None
    """The name of the last profile and, if it was uploaded, its content. An execution trace may follow."""
    open_launch_file: Callable[[], None] = lambda: None
    """Opens the file that the server was started with, for a tab that has outlived an earlier server."""
    _graph_view: GraphView | None = None
    _routes: tuple[object, dict[EdgeRoute, RouteChoice]] | None = None
    _memos: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.library.tabs.append(self)

    def close(self) -> None:
        self.library.tabs.remove(self)
        self.library.release()

    @property
    def project(self) -> OpenProject:
        if self.opened is None:
            raise FusionvizError("Open a model or a project first.")
        return self.opened

    @property
    def workspace(self) -> Workspace:
        return self.project.workspace

    @property
    def state(self) -> State:
        return self.project.state

    @property
    def graph(self) -> Graph:
        return self.state.project.graph

    @property
    def graph_view(self) -> GraphView:
        scopes = self.state.bench.scopes
        self._graph_view = self._graph_view.for_scopes(scopes) if self._graph_view else GraphView(scopes)
        return self._graph_view

    @property
    def is_stepping(self) -> bool:
        return self.view == "explore" and self.project.steps.is_active

    @property
    def is_editing(self) -> bool:
        """Whether the graph shows the active schedule alone, so that edits can be seen."""
        return self.view == "explore" and not self.is_stepping

    def show_project(self, opened: OpenProject | None) -> None:
        """Nothing that was chosen for the last project follows to this one, except the colouring."""
        self.opened, self.view = opened, "explore" if opened else START
        self.choices, self._graph_view, self._memos = Choices(self.choices.colouring), None, {}
        self.dialog = self.pending_model = None
        self.select(Selection())
        self.library.release()

    def select(self, selection: Selection) -> None:
        """Select from the server's side, opening whatever hides the ops."""
        self.selection = selection
        self.selection_serial += 1
        if selection.ops:
            self.graph_view.reveal(selection.ops)
            self.graph_view.follow(self.state, selection.ops[0])

    def select_kernel(self, index: int) -> None:
        if 0 <= index < len(kernels := self.state.project.schedule.kernels):
            self.select(Selection(kernels[index].ops, index))

    def drop_stale_selection(self) -> None:
        """New sizes, undo, or another tab can take the selected ops away."""
        ops, tensor = self.selection.ops, self.selection.tensor
        known = self.graph.op if self.opened else {}
        if any(name not in known for name in ops) or (
            tensor and not (ops and tensor in known[ops[0]].inputs)
        ):
            self.select(Selection())

    def selected_ops(self) -> list[str]:
        """For an edge, the ops at both its ends."""
        names = self.selection.tensor, *self.selection.ops
        return [name for name in names if name and name in self.graph.op]

    def selected_kernels(self) -> list[int]:
        if not self.selection.ops:
            return []
        schedule = self.state.project.schedule
        return self.memo("kernels", (self.state, self.selection), lambda: self.selection.kernels(schedule))

    def studied_kernel(self) -> int:
        """The slowest of the selected kernels, or of all if none is selected."""
        kernels = self.state.cost.kernels
        return max(self.selected_kernels() or range(len(kernels)), key=lambda index: kernels[index].latency)

    def route_choices(self) -> dict[EdgeRoute, RouteChoice]:
        """What spilling, retaining and recomputing the selected edge would give."""
        state, (tensor, ops) = self.state, (self.selection.tensor, self.selection.ops)
        if tensor is None:
            raise FusionvizError("Select an edge first.")
        edge = state.bench, tensor, ops
        previous = self._routes[1] if self._routes and self._routes[0] == edge else None
        index = self.selected_kernels()[0]
        self._routes = edge, route_choices(state.bench.model, state.project.schedule, tensor, index, previous)
        return self._routes[1]

    def compared(self) -> list[tuple[str, Entry]]:
        """The two schedules of the Compare view: by default the active one, and the best fuser's."""
        state, entries = self.state, self.state.entries
        own = next(name for name, entry in entries.items() if entry is state.entry)
        left = self.choices.left if self.choices.left in entries else own
        right = self.choices.right if self.choices.right in entries else ranked(state.fusers)[0]
        return [(left, entries[left]), (right, entries[right])]

    def memo(self, name: str, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, which is called again only when `key` changes."""
        if name not in self._memos or self._memos[name][0] != key:
            self._memos[name] = key, compute()
        value: T = self._memos[name][1]
        return value
