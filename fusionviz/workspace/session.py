"""One visitor's page: the workspace, the selection, and what the page has to say or ask."""

import secrets
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Any

from fusionviz.formats.hardware_file import is_preset
from fusionviz.formats.reading import Document
from fusionviz.formats.unbound import SizesNeededError
from fusionviz.fusers.patterns.matching import chain_kinds
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.retyping import retyped
from fusionviz.ir.schedule import Schedule
from fusionviz.project.project import Project
from fusionviz.render.compare.ranking import bound_text
from fusionviz.render.units import count_text, sentence
from fusionviz.tasks.opening import Opening, checked_schedule, schedule_name
from fusionviz.workspace.checking import Checks, record
from fusionviz.workspace.commands import Selection
from fusionviz.workspace.improving import Improvement
from fusionviz.workspace.keeping import Keeper
from fusionviz.workspace.lessons import lesson_path, worked_example
from fusionviz.workspace.looking import Look
from fusionviz.workspace.packing import read_link
from fusionviz.workspace.studies import Mode, Studies
from fusionviz.workspace.workspace import Workspace, carried_over

_SIZED_GRAPHS = 8
"""How many graphs, back through undo, can have their sizes changed. Each may keep an upload in memory."""


@dataclass(frozen=True)
class Notice:
    """A line over the graph."""

    text: str
    tone: str = "info"
    offer: Mapping[str, Any] | None = None
    """A button: its `label`, and the `command`, `selection` and `options` that it sends."""
    marked: tuple[str, ...] = ()
    """Ops to point out."""


@dataclass(frozen=True)
class Model:
    """An ONNX file with open sizes. It is kept once loaded, so that the sizes can be changed."""

    document: Document
    opening: Opening
    dims: tuple[str, ...]
    shapes: Mapping[str, str]
    loaded: bool = False


class Session:
    def __init__(self, opening: Opening, *, may_read_files: bool = False) -> None:
        self.may_read_files = may_read_files
        """Visitors from other machines must not be able to read this one's files."""
        self.lock = RLock()
        """Streamlit starts a new run without waiting for the one that it interrupts."""
        self.workspace = Workspace(
            Opening(hardware=opening.hardware if opening.graph is None else None).project()
        )
        self.selection = Selection()
        self.selection_serial = 0
        """Rises when the selection is made here, not in the canvas, which must then follow."""
        self.acknowledged = 0
        self.notice: Notice | None = None
        self.error: str | None = None
        self.studies = Studies()
        self.repeats_edits = False
        self.identity = secrets.token_hex(16)
        """A secret of this visit, by which a reloaded tab asks for its undo history."""
        self.came_by_link = False
        self.keeper = Keeper()
        self._look = Look(self.graph)
        self.improvement: Improvement | None = None
        self.checks = Checks()
        self._asking: Model | None = None
        self._sized: deque[tuple[Graph, Model]] = deque(maxlen=_SIZED_GRAPHS)
        if opening.graph is None:
            self._welcome()
            return
        with self.reporting():
            self._open_graph(Document(opening.graph), opening)
            self.workspace = Workspace(self.workspace.project)  # There is no example to undo back to.

    @property
    def graph(self) -> Graph:
        return self.workspace.project.graph

    @property
    def look(self) -> Look:
        self._look = self._look.of(self.graph)
        return self._look

    @property
    def model(self) -> Model | None:
        """The file that waits for its sizes, or else the one that the present graph was sized from."""
        loaded = retyped(self.graph, None)
        return self._asking or next((model for graph, model in self._sized if graph is loaded), None)

    def selected_ops(self) -> list[str]:
        """For an edge, both its ends."""
        return [
            name for name in (self.selection.tensor, *self.selection.ops) if name and name in self.graph.op
        ]

    def selected_kernels(self) -> list[int]:
        return self.selection.kernels(self.workspace.project.schedule) if self.selection.ops else []

    def studied_kernel(self) -> int:
        """The selected kernel, or else the slowest."""
        kernels = self.workspace.state.cost.kernels
        return max(self.selected_kernels() or range(len(kernels)), key=lambda index: kernels[index].latency)

    def select_kernel(self, index: int) -> None:
        kernels = self.workspace.project.schedule.kernels
        if index < len(kernels):
            self.select(Selection(kernels[index].ops, index))

    @contextmanager
    def reporting(self, *, over_graph: bool = False) -> Iterator[None]:
        """Around a change made with a widget: bad input becomes `error`, or a notice, and the work stays."""
        with self.lock:
            self.error = self.notice = None
            try:
                yield
            except FusionvizError as error:
                if over_graph:
                    self.notice = Notice(f"Refused: {error}.", "refused")
                else:
                    self.error = str(error)
            self.drop_stale_selection()

    def open_document(self, document: Document) -> None:
        """Take a file of any kind: a graph replaces the work, a schedule joins it, hardware reprices it."""
        if document.has_graph:
            self._open_graph(document, Opening(document.name))
        elif document.kind == "hardware":
            self.set_hardware(document.hardware())
        elif document.kind == "deployment":
            self.workspace.open(replace(self.workspace.project, deployment=document.deployment()))
            self.notice = Notice("Took the runtimes and the profile; see the Runtimes tab.")
        elif document.kind == "patterns":
            options = self.workspace.project.fuser_options.get("patterns", {})
            self.workspace.set_fuser_options("patterns", document.pattern_options(options, ""))
            self.notice = Notice("Added to your patterns; see the Fusers tab.")
        elif document.kind == "performance database":
            record(self.workspace, document.performance())
            self.notice = Notice("Added to the performance database; see the Measure tab.")
        elif document.kind == "action list" and self.studies.mode is Mode.STEP:
            actions = document.actions()
            with located(document.name):
                self.studies.episode(self.workspace.state).play(actions)
        else:
            self.add_schedule(
                checked_schedule(document, self.workspace.project), schedule_name(document.name)
            )

    def open_lesson(self, name: str) -> None:
        self.open_document(Document(lesson_path(name)))
        self.select(Selection())

    def open_example(self, name: str) -> None:
        self.workspace.open(self._with_options(worked_example(name)))

    def follow_link(self, query: Mapping[str, str]) -> None:
        with self.reporting():
            if "lesson" in query:
                self.open_lesson(query["lesson"])
            else:
                self.workspace.open(read_link(query["share"]))
                self.select(Selection())
            self.came_by_link = True

    def add_schedule(self, schedule: Schedule, name: str, *, switch: bool = True) -> None:
        name = self.workspace.add_schedule(schedule, name, switch=switch)
        self.notice = Notice(
            f"Added the schedule “{name}”. You are editing “{self.workspace.project.active}”."
        )

    def add_selection_as_pattern(self, name: str) -> None:
        kinds = chain_kinds(self.graph, self.selected_ops())
        own = self.workspace.project.fuser_options.get("patterns", {}).get("patterns", ())
        pattern = {"name": name.strip() or "-".join(kinds), "ops": kinds}
        self.workspace.set_fuser_options("patterns", {"patterns": [*own, pattern]})

    def give_sizes(self, dims: dict[str, int], shapes: dict[str, list[int]]) -> None:
        if model := self.model:
            self._open_graph(model.document, replace(model.opening, dims=dims, shapes=shapes))

    def open_generated(self, graph: Graph) -> None:
        current = self.workspace.project
        # A chosen machine stays. A preset is looked up again, since teaching machines scale with the graph.
        if current.hardware == current.graph.hardware or current.graph.tensor_bytes is None:
            hardware = graph.machine()
        elif is_preset(current.hardware, current.graph.tensor_bytes):
            hardware = graph.machine(current.hardware.name)
        else:
            hardware = current.hardware
        self.workspace.open(self._with_options(carried_over(current, Project(graph, hardware))))
        self._asking = None

    def set_dtype(self, dtype: str | None) -> None:
        self.workspace.open(replace(self.workspace.project, graph=retyped(self.graph, dtype)))

    def set_hardware(self, hardware: Hardware) -> None:
        if self.workspace.set_hardware(hardware):
            depth = count_text(hardware.max_fusion_depth, "op")
            self.notice = Notice(
                f"This hardware fuses at most {depth}, so deeper kernels were cut. Undo restores them."
            )

    def finish_improving(self) -> None:
        """If the search has ended, take its result: in place of its start, unless that was edited since."""
        if (improvement := self.improvement) is None or improvement.is_running:
            return
        self.improvement, start, entry = None, improvement.state, improvement.result
        if entry is None or not start.bench.serves(self.workspace.project):
            cause = "the search failed" if entry is None else "the graph or hardware changed meanwhile"
            self.notice = Notice(f"Nothing was improved: {cause}.", "refused")
        elif not entry.beats(start.entry):
            self.notice = Notice(
                " ".join(["Found nothing better.", bound_text(entry), *map(sentence, entry.warnings)])
            )
        elif start.project.schedule == self.workspace.project.schedule:
            with self.reporting(over_graph=True):
                self.workspace.set_schedule(entry.schedule)
                self.notice = Notice(f"Improved. {bound_text(entry)} Undo brings yours back.")
        else:
            self.add_schedule(entry.schedule, f"{start.project.active} improved", switch=False)

    def _open_graph(self, document: Document, opening: Opening) -> None:
        known = self.model if self.model and self.model.document is document else None
        hints = dict.fromkeys(opening.shapes, "") | dict(known.shapes if known else {})
        try:
            project = opening.project(document)
        except SizesNeededError as needed:
            self._asking = Model(document, opening, (*opening.dims, *needed.dims), hints | needed.shapes)
            self.notice = Notice(
                f"{Path(document.name).name} leaves some sizes open. Give them in the sidebar."
            )
            return
        if known and known.loaded:
            current = self.workspace.project
            graph = retyped(project.graph, current.graph.what_if_dtype)
            project = carried_over(current, replace(project, graph=graph, hardware=current.hardware))
        with located(document.name):
            is_whole = document.kind == "project" and not project.lesson
            self.workspace.open(project if is_whole else self._with_options(project))
        self._asking = None
        if opening.dims or opening.shapes:
            self._sized.appendleft(
                (retyped(self.graph, None), Model(document, opening, tuple(opening.dims), hints, loaded=True))
            )

    def _with_options(self, project: Project) -> Project:
        """Fusers' options, runtimes and measurements belong to the user, not to the graph, so they stay."""
        current = self.workspace.project
        return replace(
            project,
            fuser_options=current.fuser_options,
            deployment=current.deployment,
            performance=current.performance,
        )

    def drop_stale_selection(self) -> None:
        """Undo, or another file, can take away the selected ops."""
        graph, (ops, tensor) = self.graph, (self.selection.ops, self.selection.tensor)
        if not all(name in graph.op for name in ops) or (
            tensor and not (ops and tensor in graph.op[ops[0]].inputs)
        ):
            self.select(Selection())

    def select(self, selection: Selection) -> None:
        self.selection = selection
        self.selection_serial += 1
        self.look.reveal(selection.ops)

    def _welcome(self) -> None:
        ops = tuple(op.name for op in self.graph.ops[1:4])
        self.select(Selection(ops))
        offer = {"label": "Group them", "command": "group", "selection": {"ops": ops}}
        self.notice = Notice("The three selected ops pass their results through slow memory.", offer=offer)
