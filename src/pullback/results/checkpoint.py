"""The file that a run writes as it goes. docs/stored-files.md gives the format.

SQLite supplies the lock, and writes that are whole or absent whenever the process dies.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pullback.results import storage
from pullback.results.fit import Fit

VERSION = 1
_APPLICATION = int.from_bytes(b"pbck")
_SQLITE_START = b"SQLite format 3\0"
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE run (description TEXT)",
    "CREATE TABLE warmup (name TEXT, rows BLOB)",
    "CREATE INDEX warmup_by_name ON warmup (name)",
    "CREATE TABLE draws (first INTEGER PRIMARY KEY, fit BLOB)",
    "CREATE TABLE state (fit BLOB)",
)
_FOREIGN = "is not a pullback checkpoint, and has been left alone. Name another file."


class DiskError(OSError):
    """The disk is full, or failing."""


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that ``fit.save(path)`` wrote, or the draws so far in a checkpoint.

    Nothing in the file is ever run or unpickled.
    """
    with Path(path).open("rb") as file:
        if file.read(len(_SQLITE_START)) != _SQLITE_START:
            return storage.read(file, repr(os.fspath(path)))
    with contextlib.closing(CheckpointFile(path)) as checkpoint:
        return checkpoint.fit()


class CheckpointFile:
    """Locked from opening until `close`. Writes are durable once they are committed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.label = f"The checkpoint {os.fspath(path)!r}"
        with self.explaining():
            self._db = sqlite3.connect(Path(path).absolute(), timeout=0, isolation_level=None)
            try:
                self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
                self._db.execute("PRAGMA secure_delete = OFF")
                self._db.execute("BEGIN EXCLUSIVE")
                self.description = self._read_description()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._db.close()

    def commit(self) -> None:
        self._db.execute("COMMIT")
        self._db.execute("BEGIN")

    def describe(self, description: Mapping[str, Any]) -> None:
        for statement in _SCHEMA:
            self._db.execute(statement)
        self._db.execute("INSERT INTO run VALUES (?)", [json.dumps(description)])
        self.description = dict(description)

    def add_warmup(self, name: str, rows: np.ndarray) -> None:
        np.savez(buffer := io.BytesIO(), rows=rows)  # An archive has a checksum.
        self._db.execute("INSERT INTO warmup VALUES (?, ?)", [name, buffer.getbuffer()])

    def warmup(self, name: str) -> Iterator[np.ndarray]:
        query = "SELECT rows FROM warmup WHERE name = ? ORDER BY rowid"
        with self.explaining():
            for (blob,) in self._db.execute(query, [name]):
                with storage.reporting_damage(self.label):
                    rows = np.load(io.BytesIO(blob), allow_pickle=False)["rows"]
                yield rows

    def add_draws(self, first: int, block: Fit, state: Fit) -> None:
        """Replace the draws from ``first`` on. ``state`` is a fit of the last draw alone."""
        self._db.execute("DELETE FROM warmup")
        self._db.execute("DELETE FROM draws WHERE first >= ?", [first])
        self._db.execute("DELETE FROM state")
        self._db.execute("INSERT INTO draws VALUES (?, ?)", [first, _blob(block)])
        self._db.execute("INSERT INTO state VALUES (?)", [_blob(state)])

    def state(self) -> Fit | None:
        """None during warm-up."""
        if self.description is None:
            return None
        with self.explaining():
            row = self._db.execute("SELECT fit FROM state").fetchone()
        return row and storage.read(io.BytesIO(row[0]), self.label)

    def blocks(self, state: Fit) -> Iterator[tuple[int, Fit]]:
        """The index of each block's first draw, and the block."""
        first = 0
        with self.explaining():
            for (blob,) in self._db.execute("SELECT fit FROM draws ORDER BY first"):
                block = storage.read(io.BytesIO(blob), self.label)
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
                    raise BlockingIOError(
                        f"{self.label} is in use by another run. Wait for that to end, or name "
                        "another file."
                    ) from None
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


def _blob(fit: Fit) -> memoryview:
    storage.write(fit, buffer := io.BytesIO())
    return buffer.getbuffer()
