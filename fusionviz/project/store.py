"""The store on disk: projects in one SQLite file, and uploaded models in files named by their content.

The store knows no file format. It holds a project as a manifest (JSON text) and the parts that the manifest
names by their hashes. An edit therefore writes only the parts that it changed.
"""

import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import NamedTuple

import platformdirs

from fusionviz.ir.errors import FusionvizError

DATA_DIR_VARIABLE = "FUSIONVIZ_DATA_DIR"

_VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS projects (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    summary TEXT NOT NULL,
    revision INTEGER NOT NULL,
    used_at REAL NOT NULL,
    origin TEXT NOT NULL,
    model TEXT,
    manifest TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS projects_by_owner ON projects (owner, used_at);
CREATE TABLE IF NOT EXISTS parts (
    project TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    hash TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (project, hash)
);
PRAGMA user_version = {_VERSION};
COMMIT;
"""


class StoreError(FusionvizError):
    """The store cannot be read or written, or a visitor's quota is used up."""


class ConflictError(StoreError):
    """Another server has changed or deleted the project since this one read it."""


class Quota(NamedTuple):
    projects: int
    nbytes: int


class ProjectRow(NamedTuple):
    id: str
    owner: str
    name: str
    summary: str
    revision: int
    """How often the project has been saved; 0 for one that is not in the store yet."""
    used_at: float
    origin: str
    """A hash of the project as it was first opened."""
    model: str | None
    """The hash of its uploaded model."""


_COLUMNS = ", ".join(ProjectRow._fields)


def data_dir() -> Path:
    return Path(
        os.environ.get(DATA_DIR_VARIABLE) or platformdirs.user_data_dir("fusionviz", False)
    ).absolute()


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ProjectStore:
    """Several threads and several servers may use one folder. Every method can raise `StoreError`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "projects.sqlite"
        self._lock = RLock()
        self._connection: sqlite3.Connection | None = None

    def rows(self, owner: str) -> list[ProjectRow]:
        """The owner's projects, the most recently used first."""
        with self._transaction() as database:
            query = f"SELECT {_COLUMNS} FROM projects WHERE owner = ? ORDER BY used_at DESC"
            return [ProjectRow(*row) for row in database.execute(query, (owner,))]

    def read(self, owner: str, project_id: str) -> tuple[ProjectRow, str, dict[str, bytes]] | None:
        """The project's row, manifest and parts; None if the owner has no such project."""
        with self._transaction() as database:
            query = f"SELECT {_COLUMNS}, manifest FROM projects WHERE id = ? AND owner = ?"
            if (found := database.execute(query, (project_id, owner)).fetchone()) is None:
                return None
            parts = database.execute("SELECT hash, content FROM parts WHERE project = ?", (project_id,))
            return ProjectRow(*found[:-1]), found[-1], dict(parts)

    def write(
        self, row: ProjectRow, manifest: str, parts: Mapping[str, bytes], quota: Quota | None = None
    ) -> ProjectRow:
        """Replace the project, all at once or not at all, if the store still holds `row.revision` of it."""
        saved = row._replace(revision=row.revision + 1, used_at=time.time())
        with self._transaction("IMMEDIATE") as database:
            stored = database.execute("SELECT revision FROM projects WHERE id = ?", (row.id,)).fetchone()
            if (stored[0] if stored else 0) != row.revision:
                raise ConflictError("another fusionviz server has changed or deleted this project")
            changes = ", ".join(f"{column} = excluded.{column}" for column in (*row._fields[1:], "manifest"))
            database.execute(
                f"INSERT INTO projects ({_COLUMNS}, manifest) VALUES ({'?, ' * len(row)}?) "
                f"ON CONFLICT (id) DO UPDATE SET {changes}",
                (*saved, manifest),
            )
            had = {
                each for (each,) in database.execute("SELECT hash FROM parts WHERE project = ?", (row.id,))
            }
            database.executemany(
                "DELETE FROM parts WHERE project = ? AND hash = ?", [(row.id, h) for h in had - parts.keys()]
            )
            database.executemany(
                "INSERT INTO parts VALUES (?, ?, ?)", [(row.id, h, parts[h]) for h in parts.keys() - had]
            )
            if quota is not None:
                _check_quota(self._usage(database, row.owner), quota)
        return saved

    def touch(self, project_id: str) -> None:
        """Make the project its owner's most recently used one."""
        with self._transaction("IMMEDIATE") as database:
            database.execute("UPDATE projects SET used_at = ? WHERE id = ?", (time.time(), project_id))

    def delete(self, owner: str, project_id: str) -> None:
        """Delete the project, and its uploaded model unless that is still needed."""
        with self._transaction("IMMEDIATE") as database:
            query = "DELETE FROM projects WHERE id = ? AND owner = ? RETURNING model"
            models = [model for (model,) in database.execute(query, (project_id, owner)) if model]
        for model in models:
            self.drop_model_if_unused(model)

    def usage(self, owner: str) -> Quota:
        with self._transaction() as database:
            return self._usage(database, owner)

    def model_path(self, model_hash: str) -> Path:
        # A model may name files beside it that hold its weights, so each model has a folder to itself.
        return self.folder / "models" / model_hash / "model.onnx"

    def hold_model(self, model_hash: str) -> sqlite3.Connection:
        """No server deletes the model until the result is closed, or this process ends.

        The hold is a read lock on an empty database beside the model, which works wherever the store does.
        """
        with self._explaining_errors():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.model_path(model_hash).parent.mkdir(parents=True, exist_ok=True)
            hold = sqlite3.connect(self._hold_path(model_hash), isolation_level=None, check_same_thread=False)
            hold.executescript("BEGIN; SELECT * FROM sqlite_master")
            return hold

    def add_model(self, model_hash: str, content: bytes) -> None:
        """Call `hold_model` first. When this returns, the model is on the disk."""
        path = self.model_path(model_hash)
        with self._explaining_errors():
            if path.exists():
                return
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                with Path(folder, "draft").open("wb") as draft:
                    draft.write(content)
                    draft.flush()
                    os.fsync(draft.fileno())
                Path(draft.name).replace(path)
            for each in path.parents[:2] if os.name == "posix" else ():  # A name is kept in its folder.
                descriptor = os.open(each, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)

    def drop_model_if_unused(self, model_hash: str) -> None:
        """Delete an uploaded model, unless a stored project has it or a server holds it."""
        with self._transaction("IMMEDIATE") as database:
            if database.execute("SELECT 1 FROM projects WHERE model = ?", (model_hash,)).fetchone():
                return
            with suppress(sqlite3.OperationalError):
                with closing(sqlite3.connect(self._hold_path(model_hash), timeout=0)) as probe:
                    probe.execute("BEGIN EXCLUSIVE")
                shutil.rmtree(self.model_path(model_hash).parent, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _hold_path(self, model_hash: str) -> Path:
        return self.model_path(model_hash).with_name("in-use")

    def _usage(self, database: sqlite3.Connection, owner: str) -> Quota:
        query = """
            SELECT model, length(manifest) + (SELECT total(length(content)) FROM parts WHERE project = id)
            FROM projects WHERE owner = ?"""
        projects = database.execute(query, (owner,)).fetchall()
        nbytes = sum(size for _, size in projects)
        for model in {model for model, _ in projects if model}:
            with suppress(FileNotFoundError):
                nbytes += self.model_path(model).stat().st_size
        return Quota(len(projects), int(nbytes))

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        with self._lock, self._explaining_errors():
            database = self._connection = self._connection or self._connect()
            with database:
                database.execute(f"BEGIN {kind}")
                yield database

    def _connect(self) -> sqlite3.Connection:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise StoreError(f"{self.path} was written by a newer fusionviz; upgrade this one")
            # A write-ahead log needs shared memory, which a network folder lacks, so the store has a rollback
            # journal. A store that has such a log leaves it as soon as no other server has the store open.
            with suppress(sqlite3.OperationalError):
                database.execute("PRAGMA journal_mode = DELETE")
            # With these settings a commit returns only when it is on the disk, on macOS too.
            database.executescript(
                "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;"
                f"PRAGMA foreign_keys = ON; {_SCHEMA if version < _VERSION else ''}"
            )
        except BaseException:
            database.close()
            raise
        return database

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            self.close()  # The next use starts afresh, in case the user has mended the cause.
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise StoreError(f"{self.path} is damaged; move it away to start a new store") from None
            raise StoreError(f"{self.path} cannot be used: {error}") from None
        except OSError as error:
            raise StoreError(f"{self.folder} cannot be written: {error.strerror}") from None


def _check_quota(usage: Quota, quota: Quota) -> None:
    if usage.projects > quota.projects:
        raise StoreError(f"you have as many projects as this server allows ({quota.projects}); delete one")
    if usage.nbytes > quota.nbytes:
        raise StoreError(f"your room on this server ({quota.nbytes / 1e6:,g} MB) is full; delete a project")
