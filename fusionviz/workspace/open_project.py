"""A project that is open on this server. All the tabs that show it share this one object."""

import json
import secrets
import time
from dataclasses import replace
from typing import Any, NamedTuple

from fusionviz.analysis.suggestions import Advice
from fusionviz.formats.action_list import actions_data, read_actions
from fusionviz.ir.hardware import Hardware
from fusionviz.project.deployment import Deployment
from fusionviz.project.project import Project
from fusionviz.project.store import ConflictError, ProjectRow, ProjectStore, Quota, StoreError, content_hash
from fusionviz.render.units import count_text, time_text
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.notices import Notice, Offer
from fusionviz.workspace.shelf import Shelf
from fusionviz.workspace.snapshots import Parts, Snapshot
from fusionviz.workspace.state import State
from fusionviz.workspace.steps import Steps
from fusionviz.workspace.workspace import Workspace

STORED_UNDO_STEPS = 50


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


class OpenProject:
    def __init__(self, row: ProjectRow, workspace: Workspace, parts: Parts) -> None:
        self.row, self.workspace, self.parts = row, workspace, parts
        self.steps = Steps()
        self.shelf = Shelf()
        self.runs: dict[str, Run] = {}
        """The latest job of each kind, such as "advice", "improve", "verify" or "sweep"."""
        self.advice: tuple[State, Advice] | None = None
        """The latest suggestions, and the state for which they were made."""
        self.earlier_work: str | None = None
        """The id of an older project that began from the same graph, and has been edited."""
        self.save_error: str | None = None
        self._saved: tuple[object, ...] = ()

    @classmethod
    def new(
        cls, store: ProjectStore, owner: str, name: str, project: Project, uploads: dict[str, bytes]
    ) -> "OpenProject":
        workspace, parts = Workspace(project), Parts(store)
        parts.uploads = dict(uploads)
        origin = content_hash(json.dumps(parts.encode(workspace.present)).encode())
        return cls(ProjectRow(_new_id(), owner, name, "", 0, time.time(), origin, None), workspace, parts)

    @classmethod
    def read(cls, store: ProjectStore, owner: str, project_id: str) -> "OpenProject | None":
        if (found := store.read(owner, project_id)) is None:
            return None
        row, text, contents = found
        parts = Parts(store, contents)
        try:
            manifest = json.loads(text)
            past, future = (list(map(parts.decode, manifest[key])) for key in ("past", "future"))
            opened = cls(row, Workspace(parts.decode(manifest["present"]), past, future), parts)
            opened.steps = Steps(read_actions(manifest["steps"]), is_active=manifest["is_stepping"])
            opened.shelf = Shelf.from_data(manifest["shelf"])
        except (KeyError, TypeError, ValueError) as error:
            raise StoreError(f"the stored project “{row.name}” is damaged ({error})") from None
        opened._saved = opened._what_is_saved()
        return opened

    @property
    def state(self) -> State:
        return self.workspace.state

    @property
    def is_untouched(self) -> bool:
        return not (self.workspace.past or self.workspace.future or self.steps.actions)

    @property
    def is_saved(self) -> bool:
        return self._saved == self._what_is_saved()

    def rename(self, name: str) -> None:
        self.row = self.row._replace(name=name)

    def edit_device(self, hardware: Hardware) -> Notice | None:
        """Replace the device. Returns a notice if kernels had to be cut for it."""
        if not self.workspace.set_hardware(hardware):
            return None
        most = count_text(hardware.max_fusion_depth, "op")
        text = f"This device fuses at most {most}, so deeper kernels were cut."
        return Notice(text, offers=(Offer("Undo", "undo"),))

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

    def save(self, store: ProjectStore, quota: Quota | None) -> bool:
        """Write the project if it has changed. A failure is kept in `save_error`, and the work in memory.

        If another server has changed the project meanwhile, it is saved as a copy, and this returns True.
        """
        if self.is_saved:
            return False
        was_copied = False
        try:
            try:
                self._write(store, quota)
            except ConflictError:
                self.row = self.row._replace(id=_new_id(), name=f"{self.row.name} (copy)", revision=0)
                was_copied = True
                self._write(store, quota)
        except StoreError as error:
            self.save_error = str(error)
        else:
            self.save_error, self._saved = None, self._what_is_saved()
        return was_copied

    def cancel_jobs(self) -> None:
        self.state.bench.runs.cancel()
        for run in self.runs.values():
            run.job.cancel()

    def _what_is_saved(self) -> tuple[object, ...]:
        workspace = self.workspace
        counts = len(workspace.past), len(workspace.future)
        return workspace.present, counts, self.row.name, self.steps.actions, self.steps.is_active, self.shelf

    def _write(self, store: ProjectStore, quota: Quota | None) -> None:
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
        }
        graph, cost = workspace.project.graph, workspace.state.cost
        summary = f"{count_text(len(graph.ops), 'op')}, {time_text(cost.latency, cost.hardware)}"
        model = parts.model_hash(graph)
        self.row = self.row._replace(summary=f"{summary} on {cost.hardware.name}", model=model)
        if model in parts.uploads:
            store.add_model(model, parts.uploads[model])
        try:
            self.row = store.write(self.row, json.dumps(manifest), parts.contents, quota)
        except StoreError:
            if model in parts.uploads:
                store.drop_unused_models([model])
            raise


def _new_id() -> str:
    return secrets.token_hex(8)
