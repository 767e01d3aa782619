"""A fit as a NumPy ``.npz`` archive with a JSON header. docs/stored-files.md gives the format."""

import contextlib
import dataclasses
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from pullback.results.fit import Fit, Tuning
from pullback.results.problems import Problem

VERSION = 2
_HEADER = "pullback.json"
_ZIP_START = b"PK\x03\x04"
_FOREIGN = "is not a pullback fit. pb.load reads the files that fit.save writes."


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    with _replacing(Path(path)) as file:
        write(fit, file, fit.problems)


def write(fit: Fit, file: IO[bytes], problems: Sequence[Problem] | None = None) -> None:
    """``problems`` is for other programs to read: a `Fit` finds them again from its fields."""
    fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(fit)}
    groups = {group: arrays for group, arrays in fields.items() if isinstance(arrays, Mapping)}
    header = {
        "fit": {name: value for name, value in fields.items() if name not in groups},
        "problems": problems,
    }
    _write_archive(file, header, groups, prefix="fit.")


def write_warmup(arrays: Mapping[str, np.ndarray], file: IO[bytes]) -> None:
    _write_archive(file, {}, {"warmup": arrays}, prefix="")


def read_warmup(file: IO[bytes], label: str) -> dict[str, np.ndarray]:
    with reporting_damage(label), zipfile.ZipFile(file) as archive:
        entries = json.loads(archive.read(_HEADER))["arrays"]["warmup"]
        return {name: _read_array(archive, entry) for name, entry in entries.items()}


def _write_archive(
    file: IO[bytes],
    fields: Mapping[str, Any],
    groups: Mapping[str, Mapping[str, np.ndarray]],
    *,
    prefix: str,
) -> None:
    # Entries are numbered, since a name may hold characters that an archive cannot.
    entries = {
        group: {name: f"{group}/{i}.npy" for i, name in enumerate(arrays)}
        for group, arrays in groups.items()
    }
    header = {"version": VERSION, "arrays": entries, **fields}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1, default=_plain))
        for group, arrays in groups.items():
            for name, value in arrays.items():
                array = np.asarray(value)
                if array.dtype.kind in "OV":
                    raise TypeError(
                        f"{prefix}{group}[{name!r}] has dtype {array.dtype}, which NumPy's format "
                        "does not hold. Convert it to float32 or float64."
                    )
                with archive.open(entries[group][name], "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, array, allow_pickle=False)


def read(file: IO[bytes], label: str = "The file") -> Fit:
    """The fit in a whole, seekable file. If there is none, a `ValueError` says why."""
    file.seek(0)
    if not _ZIP_START.startswith(file.read(len(_ZIP_START))):
        raise ValueError(f"{label} {_FOREIGN}")
    with reporting_damage(label):
        archive = zipfile.ZipFile(file)
    with archive:
        if _HEADER not in archive.namelist():
            raise ValueError(f"{label} {_FOREIGN}")
        with reporting_damage(label):
            header = json.loads(archive.read(_HEADER))
            is_newer = header["version"] > VERSION
        if is_newer:
            raise ValueError(
                f"{label} has format version {header['version']}, but this pullback reads up to "
                f"version {VERSION}. Upgrade pullback."
            )
        with reporting_damage(label):
            return _rebuild(header, archive)


def _rebuild(header: Mapping[str, Any], archive: zipfile.ZipFile) -> Fit:
    fields = _with_tuples(header["fit"])
    fields["tuning"] = Tuning(**_with_tuples(fields["tuning"]))
    fields["model_problems"] = [Problem(**_with_tuples(p)) for p in fields["model_problems"]]
    for group, entries in header["arrays"].items():
        fields[group] = {name: _read_array(archive, entry) for name, entry in entries.items()}
    return Fit(**fields)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        # The checksum is tested only at an entry's end, which a damaged shape may stop short of.
        if entry.read(1):
            raise ValueError(f"{name} is longer than its shape")
    return array


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) else dataclasses.asdict(value)


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}


@contextlib.contextmanager
def reporting_damage(label: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Damage shows as a dozen kinds of error, by where it falls.
        raise ValueError(
            f"{label} is cut off or damaged ({type(error).__name__}: {error}). Copy or save it "
            "again."
        ) from error


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of ``path`` only once it is whole and on the disk."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(path)!r}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {str(path)!r}: it is a folder or a device. Name a file.")
    partial = target.with_name(f".pullback-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
