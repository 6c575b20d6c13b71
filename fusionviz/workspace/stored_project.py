"""What goes into the store for an open project, and the writing of it, which needs no lock."""

import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from sqlite3 import Connection
from typing import Any, NamedTuple

from fusionviz.project.store import ConflictError, ProjectRow, ProjectStore, Quota, StoreError


class Receipt(NamedTuple):
    """A tab's last message that changed a project. It is stored with the change.

    A tab that has lost its server sends its last messages again, and the receipt tells which to pass over.
    """

    number: int
    view: str
    choices: Mapping[str, Any]
    """The tab's view and choices after that message, which the messages that follow it count on."""


class ModelHold:
    """Keeps an open project's uploaded model in the store, even if another server deletes the project."""

    def __init__(self, store: ProjectStore) -> None:
        self._store = store
        self._held: tuple[str, Connection] | None = None

    def take(self, model_hash: str) -> None:
        self._held = self._held or (model_hash, self._store.hold_model(model_hash))

    def release(self) -> None:
        if held := self._held:
            self._held = None
            held[1].close()
            with suppress(StoreError):
                self._store.drop_model_if_unused(held[0])


class Draft(NamedTuple):
    """A project as it is to be written. Later edits do not change it."""

    row: ProjectRow
    manifest: Mapping[str, Any]
    parts: Mapping[str, bytes]
    upload: bytes | None
    """The content of the model that `row` names, if the store may not have it yet."""
    version: object

    def write(self, store: ProjectStore, quota: Quota | None, hold: ModelHold) -> ProjectRow:
        """Returns the row that was stored. If another server has changed the project, it is a copy's."""
        row, manifest = self.row, json.dumps(self.manifest)
        try:
            if row.model and self.upload is not None:
                hold.take(row.model)
                store.add_model(row.model, self.upload)
            try:
                return store.write(row, manifest, self.parts, quota)
            except ConflictError:
                copy = row._replace(id=new_project_id(), name=f"{row.name} (copy)", revision=0)
                return store.write(copy, manifest, self.parts, quota)
        except StoreError:
            if self.upload is not None:  # The upload is still in memory, and must not take up the room.
                hold.release()
            raise


def new_project_id() -> str:
    return secrets.token_hex(8)
