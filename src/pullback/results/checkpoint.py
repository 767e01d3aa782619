"""The file that a run writes as it goes. docs/stored-files.md gives the format.

SQLite supplies the lock, and writes that are whole or absent whenever the process dies.
"""

import contextlib
import dataclasses
import io
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pullback.results import storage
from pullback.results.fit import Fit

VERSION = 2
_APPLICATION = int.from_bytes(b"pbck")
_SQLITE_START = b"SQLite format 3\0"
# SQLite refuses a value over 1e9 bytes, and copies each one that it is given.
_MAX_PIECE_BYTES = 2**24
# An archive is the pieces in rowid order, so the same queries read version 1's single rows.
_VERSION_2_TABLES = (
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE warmup (arrays BLOB)",
    "CREATE TABLE draws (first INTEGER, fit BLOB)",
    "CREATE INDEX draws_by_first ON draws (first)",
)
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    "CREATE TABLE run (description TEXT)",
    "CREATE TABLE state (fit BLOB)",
    *_VERSION_2_TABLES,
)
_MIGRATION = (
    "DROP TABLE warmup",
    "ALTER TABLE draws RENAME TO old_draws",
    *_VERSION_2_TABLES,
    "INSERT INTO draws SELECT first, fit FROM old_draws",
    "DROP TABLE old_draws",
)
_FOREIGN = "is not a pullback checkpoint, and has been left alone. Name another file."
_IN_USE = "is in use by another run. Wait for that to end, or name another file."

# Closing any descriptor of a file drops this process's POSIX locks on it. SQLite guards against
# that among its own connections, but `load` has to know which files it must not open.
_OPEN_FILES: weakref.WeakSet[CheckpointFile] = weakref.WeakSet()
_OPEN_FILES_LOCK = threading.Lock()


class DiskError(OSError):
    """The disk is full, or failing."""


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that ``fit.save(path)`` wrote, or the draws so far in a checkpoint.

    Nothing in the file is ever run or unpickled.
    """
    if _is_sqlite(path):
        with contextlib.closing(CheckpointFile(path)) as checkpoint:
            return checkpoint.fit()
    with Path(path).open("rb") as file:
        return storage.read(file, repr(os.fspath(path)))


def _is_sqlite(path: str | os.PathLike[str]) -> bool:
    with _OPEN_FILES_LOCK:
        stat = Path(path).stat()
        if any(os.path.samestat(stat, checkpoint._stat) for checkpoint in _OPEN_FILES):
            return True
        with Path(path).open("rb") as file:
            return file.read(len(_SQLITE_START)) == _SQLITE_START


class CheckpointFile:
    """Locked from opening until `close`. Writes are durable once they are committed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.label = f"The checkpoint {os.fspath(path)!r}"
        with self.explaining(), _OPEN_FILES_LOCK:
            self._db = sqlite3.connect(Path(path).absolute(), timeout=0, isolation_level=None)
            try:
                self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
                self._db.execute("PRAGMA secure_delete = OFF")
                self._db.execute("BEGIN EXCLUSIVE")
                self.description = self._read_description()
                self._stat = Path(path).stat()
                _OPEN_FILES.add(self)
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        with _OPEN_FILES_LOCK:
            self._db.close()
            _OPEN_FILES.discard(self)

    def commit(self) -> None:
        self._db.commit()

    def describe(self, description: Mapping[str, Any]) -> None:
        """Begin the file, or replace its description and drop any warm-up."""
        text = json.dumps(description)
        with self._writing():
            if not self._version():
                for statement in _SCHEMA:
                    self._db.execute(statement)
            self._db.execute("DELETE FROM warmup")
            self._db.execute("DELETE FROM run")
            self._db.execute("INSERT INTO run VALUES (?)", [text])
        self.description = dict(description)

    def save_warmup(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Replace the state of warm-up."""
        storage.write_warmup(arrays, archive := io.BytesIO())
        with self._writing():
            self._db.execute("DELETE FROM warmup")
            self._insert("INSERT INTO warmup VALUES (?)", archive)

    def warmup(self) -> dict[str, np.ndarray] | None:
        """None if no state is stored. Version 1 has a log in its place, which is of no use."""
        with self.explaining():
            if self._version() < 2:
                return None
            archive = self._join("SELECT arrays FROM warmup ORDER BY rowid")
        return storage.read_warmup(archive, self.label) if archive else None

    def add_draws(self, first: int, block: Fit, state: Fit) -> None:
        """Replace the draws from ``first`` on. ``state`` is a fit of the last draw alone."""
        first = int(first)  # SQLite would store a NumPy integer as a blob.
        with self._writing():
            self._db.execute("DELETE FROM warmup")
            self._db.execute("DELETE FROM draws WHERE first >= ?", [first])
            self._db.execute("DELETE FROM state")
            self._insert("INSERT INTO draws VALUES (?, ?)", _archive(block), first)
            self._insert("INSERT INTO state VALUES (?)", _archive(state))

    def state(self) -> Fit | None:
        """None during warm-up."""
        if self.description is None:
            return None
        with self.explaining():
            archive = self._join("SELECT fit FROM state ORDER BY rowid")
        return storage.read(archive, self.label) if archive else None

    def blocks(self, state: Fit) -> Iterator[tuple[int, Fit]]:
        """The index of each block's first draw, and the block."""
        first, query = 0, "SELECT fit FROM draws WHERE first = ? ORDER BY rowid"
        with self.explaining():
            for (key,) in self._db.execute("SELECT DISTINCT first FROM draws ORDER BY first"):
                if key != first or not (archive := self._join(query, key)):
                    break
                with archive:  # Frees it before the caller gets the block.
                    block = storage.read(archive, self.label)
                yield first, block
                first += block.stats["lp"].shape[1]
        if first != state.continuation["done"]:
            raise ValueError(f"{self.label} is damaged: some of its draws are missing.")

    def fit(self) -> Fit:
        state = self.state()
        if state is None:
            raise ValueError(
                f"{self.label} has no draws yet, since its run stopped in warm-up. Repeat the "
                "call that wrote it."
            )
        blocks = [block for _, block in self.blocks(state)]
        return dataclasses.replace(
            state,
            draws={k: np.concatenate([b.draws[k] for b in blocks], axis=1) for k in state.draws},
            stats={k: np.concatenate([b.stats[k] for b in blocks], axis=1) for k in state.stats},
        )

    def _version(self) -> int:
        """Not kept in an attribute, since a failed write undoes a migration."""
        return self._db.execute("PRAGMA user_version").fetchone()[0]

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """A change that is whole or absent, even if a commit follows an error or Ctrl-C."""
        if not self._db.in_transaction:
            self._db.execute("BEGIN")
        self._db.execute("SAVEPOINT change")
        try:
            if self._version() == 1:
                for statement in _MIGRATION:
                    self._db.execute(statement)
            yield
        except BaseException:
            if self._db.in_transaction:  # On a full disk SQLite may have rolled back already.
                self._db.execute("ROLLBACK TO change")
            raise
        finally:
            if self._db.in_transaction:
                self._db.execute("RELEASE change")

    def _insert(self, statement: str, archive: io.BytesIO, *key: int) -> None:
        archive.seek(0)
        while piece := archive.read(_MAX_PIECE_BYTES):
            self._db.execute(statement, [*key, piece])

    def _join(self, query: str, *key: int) -> io.BytesIO | None:
        archive = io.BytesIO()
        for (piece,) in self._db.execute(query, key):
            with storage.reporting_damage(self.label):
                archive.write(piece)
        return archive if archive.tell() else None

    def _read_description(self) -> dict[str, Any] | None:
        application, version, tables = (
            self._db.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not (application or version or tables):
            return None
        if application != _APPLICATION:
            raise ValueError(f"{self.label} {_FOREIGN}")
        if version > VERSION:
            raise ValueError(
                f"{self.label} has format version {version}, but this pullback reads up to "
                f"version {VERSION}. Upgrade pullback."
            )
        with storage.reporting_damage(self.label):
            return json.loads(self._db.execute("SELECT description FROM run").fetchone()[0])

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """SQLite's errors, in this file's terms."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            match error.sqlite_errorcode & 0xFF:
                case sqlite3.SQLITE_BUSY:
                    raise BlockingIOError(f"{self.label} {_IN_USE}") from None
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise DiskError(
                        f"{self.label} cannot be written ({error}): the disk is full, or failing."
                    ) from error
                case sqlite3.SQLITE_NOTADB:
                    raise ValueError(f"{self.label} {_FOREIGN}") from None
                case sqlite3.SQLITE_CORRUPT:
                    raise ValueError(f"{self.label} is cut off or damaged ({error}).") from None
            raise OSError(
                f"{self.label} cannot be used ({error}). Name a file in a folder that exists and "
                "that you can write to."
            ) from error


def _archive(fit: Fit) -> io.BytesIO:
    storage.write(fit, archive := io.BytesIO())
    return archive
