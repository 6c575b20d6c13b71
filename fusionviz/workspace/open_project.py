"""A project that is open on this server. All the tabs that show it share this one object."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from fusionviz.analysis.suggestions import Advice
from fusionviz.formats.action_list import actions_data, read_actions
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.hardware import Hardware
from fusionviz.project.deployment import Deployment
from fusionviz.project.project import Project
from fusionviz.project.store import ProjectRow, ProjectStore, StoreError, content_hash
from fusionviz.render.units import count_text, time_text
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.notices import Notice, Offer
from fusionviz.workspace.shelf import Shelf
from fusionviz.workspace.snapshots import Parts, Snapshot
from fusionviz.workspace.state import State
from fusionviz.workspace.steps import Steps
from fusionviz.workspace.stored_project import Draft, ModelHold, Receipt, new_project_id
from fusionviz.workspace.workspace import Workspace

STORED_UNDO_STEPS = 50
_STORED_RECEIPTS = 16


class Run(NamedTuple):
    """A background job, with the state that it started from."""

    job: Job[Any]
    state: State

    @property
    def is_under_way(self) -> bool:
        return self.job.is_running and not self.job.is_cancelled and self.job.result is None

    def has_same_schedules(self, now: State) -> bool:
        """Whether every schedule in the comparison is still what it was when the job started."""
        then, project = self.state.project, now.project
        is_same = then.schedules == project.schedules and then.fuser_options == project.fuser_options
        return is_same and self.state.bench is now.bench

    def still_fits(self, now: State) -> bool:
        """Whether the graph, the device and the schedule that the job started from are still the same."""
        then = self.state
        return then.bench is now.bench and now.project.schedules.get(then.active) == then.project.schedule


class RefusedText(NamedTuple):
    """What was last typed in the editor, if it gives no graph."""

    code: str
    cause: str
    line: int | None


class OpenProject:
    def __init__(self, store: ProjectStore, row: ProjectRow, workspace: Workspace, parts: Parts) -> None:
        self.row, self.workspace, self.parts = row, workspace, parts
        self.hold = ModelHold(store)
        if (model := parts.model_hash(workspace.project.graph)) and model not in parts.uploads:
            with suppress(StoreError):  # A store that cannot be written still opens.
                self.hold.take(model)
        self.steps = Steps()
        self.shelf = Shelf()
        self.refused_text: RefusedText | None = None
        self.typing: tuple[Snapshot, Project] | None = None
        """What the last edit of the text gave, and the project as it was before that run of edits."""
        self.runs: dict[str, Run] = {}
        """The latest job of each kind, such as "advice", "improve", "verify" or "sweep"."""
        self.advice: tuple[State, Advice] | None = None
        """The latest suggestions, and the state for which they were made."""
        self.earlier_work: str | None = None
        """The id of an older project that began from the same graph, and has been edited."""
        self.save_error: str | None = None
        self.receipts: dict[str, Receipt] = {}
        """By the tabs' ids, with the latest last."""
        self.is_deleted = False
        self._saved: object = None
        self._failed: object = None

    @classmethod
    def new(
        cls, store: ProjectStore, owner: str, name: str, project: Project, uploads: dict[str, bytes]
    ) -> "OpenProject":
        workspace, parts = Workspace(replace(project, name=None)), Parts(store)
        parts.uploads = dict(uploads)
        hashes = {key: value for key, value in parts.encode(workspace.present).items() if key != "id"}
        origin = content_hash(json.dumps(hashes).encode())
        row = ProjectRow(new_project_id(), owner, name, "", 0, time.time(), origin, None)
        return cls(store, row, workspace, parts)

    @classmethod
    def read(cls, store: ProjectStore, owner: str, project_id: str) -> "OpenProject | None":
        if (found := store.read(owner, project_id)) is None:
            return None
        row, text, contents = found
        parts = Parts(store, contents)
        try:
            manifest = json.loads(text)
            past, future = (list(map(parts.decode, manifest[key])) for key in ("past", "future"))
            opened = cls(store, row, Workspace(parts.decode(manifest["present"]), past, future), parts)
            opened.steps = Steps(read_actions(manifest["steps"]), is_active=manifest["is_stepping"])
            opened.shelf = Shelf.from_data(manifest["shelf"])
            if refused := manifest.get("refused_text"):
                opened.refused_text = RefusedText(*refused)
            opened.receipts = {tab: Receipt(*each) for tab, each in manifest.get("receipts", {}).items()}
        except (KeyError, TypeError, ValueError) as error:
            cause = f" ({error})" if isinstance(error, FusionvizError) else ""
            raise StoreError(f"the stored project “{row.name}” is damaged{cause}") from None
        opened._saved = opened.version
        return opened

    @property
    def state(self) -> State:
        return self.workspace.state

    def advice_for(self, state: State) -> Advice | None:
        return self.advice[1] if self.advice and self.advice[0] is state else None

    @property
    def is_untouched(self) -> bool:
        return not (self.workspace.past or self.workspace.future or self.steps.actions or self.refused_text)

    @property
    def is_saved(self) -> bool:
        return self._saved == self.version

    @property
    def has_failed_to_save(self) -> bool:
        """Whether saving was tried in vain for the project as it is now."""
        return self._failed == self.version

    @property
    def version(self) -> object:
        """A value that changes whenever the project needs saving."""
        workspace, steps = self.workspace, self.steps
        history = workspace.present, len(workspace.past), len(workspace.future)
        return (
            history,
            self.row.name,
            steps.actions,
            steps.is_active,
            self.shelf,
            self.receipts,
            self.refused_text,
        )

    def add_receipt(self, tab_id: str, receipt: Receipt) -> None:
        others = [each for each in self.receipts.items() if each[0] != tab_id]
        self.receipts = dict([*others[1 - _STORED_RECEIPTS :], (tab_id, receipt)])

    def rename(self, name: str) -> None:
        self.row = self.row._replace(name=name)

    def undo_offer(self) -> Offer:
        """A button that takes back the change that was just made, and no other."""
        return Offer("Undo", "undo", {"change": self.workspace.present.id})

    def edit_device(self, hardware: Hardware) -> Notice | None:
        """Replace the device. Returns a notice if kernels had to be cut for it."""
        if not self.workspace.set_hardware(hardware):
            return None
        most = count_text(hardware.max_fusion_depth, "op")
        text = f"This device fuses at most {most}, so deeper kernels were cut."
        return Notice(text, offers=(self.undo_offer(),))

    def switch_device(self, hardware: Hardware) -> Notice | None:
        """Take another device. The present one goes on the shelf, unless it is a preset."""
        project = self.state.project
        notice = self.edit_device(hardware)
        self.shelf = self.shelf.with_device(project.hardware, project.graph.tensor_bytes)
        return notice

    def switch_deployment(self, deployment: Deployment) -> None:
        """Take other runtimes or another profile. The present profile goes on the shelf if it was edited."""
        project = self.state.project
        self.workspace.take(replace(project, deployment=deployment))
        if project.deployment:
            self.shelf = self.shelf.with_profile(project.deployment.profile)

    def cancel_jobs(self) -> None:
        self.state.bench.runs.cancel()
        for run in self.runs.values():
            run.job.cancel()

    def draft(self) -> Draft:
        workspace, parts = self.workspace, self.parts

        def recent(snapshots: list[Snapshot]) -> list[dict[str, Any]]:
            return list(map(parts.encode, snapshots[-STORED_UNDO_STEPS:]))

        past, present, future = (
            recent(workspace.past),
            parts.encode(workspace.present),
            recent(workspace.future),
        )
        parts.keep_only([*past, present, *future])
        manifest = {
            "past": past,
            "present": present,
            "future": future,
            "steps": actions_data(self.steps.actions),
            "is_stepping": self.steps.is_active,
            "shelf": self.shelf.to_data(),
            "receipts": self.receipts,
            "refused_text": self.refused_text,
        }
        graph, cost = workspace.project.graph, workspace.state.cost
        summary = f"{count_text(len(graph.ops), 'op')}, {time_text(cost.latency, cost.hardware)}"
        model = parts.model_hash(graph)
        self.row = self.row._replace(summary=f"{summary} on {cost.hardware.name}", model=model)
        return Draft(self.row, manifest, dict(parts.contents), parts.uploads.get(model or ""), self.version)

    def mark_saved(self, draft: Draft, stored: ProjectRow) -> None:
        """The project may have been edited or renamed while the draft was being written."""
        was_current = draft.version == self.version
        self.row = stored if self.row.name == draft.row.name else stored._replace(name=self.row.name)
        self.save_error, self._saved = None, self.version if was_current else draft.version
        self.forget_failure()

    def mark_failed(self, version: object, cause: str) -> None:
        self.save_error, self._failed = cause, version

    def forget_failure(self) -> None:
        self._failed = None
