"""A store's files: finding, locking, reading and writing them. `docs/sweeps.md` has the format."""

import errno
import json
import os
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import numpy as np
import xarray as xr

from jaxudrl._files import replacing, size_text
from jaxudrl.results import netcdf
from jaxudrl.results.errors import SaveError, StoreError
from jaxudrl.results.manifest import FORMAT
from jaxudrl.results.pieces import Piece

_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


class Contents(NamedTuple):
    result: xr.Dataset | None
    piece: Piece | None  # The result as a piece, if it can be one.
    parts: list[dict[str, np.ndarray]]  # In the order of writing.
    old_manifest: dict[str, Any] | None  # That of an unfinished sweep of format 1.


class Files:
    """`path` is a folder, or a `.nc` file whose work in progress is kept beside it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._is_file = self.path.suffix.lower() == ".nc" and not self.path.is_dir()
        self.result = self.path if self._is_file else self.path / "result.nc"
        self.work = self.result.with_name(f"{self.result.name}.partial")
        self._lock = filelock.FileLock(self.result.with_name(f".{self.result.name}.lock"), timeout=0)
        self._written = 0

    def exist(self) -> bool:
        return self.result.exists() or self.work.exists()

    def require_own(self) -> None:
        if not self._is_file and self.path.exists():
            if not self.path.is_dir():
                raise StoreError(f"{self.path} is a file. Give a folder, or a name that ends in .nc.")
            others = [entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")]
            if others and not self.exist():
                raise StoreError(f"{self.path} is not a store: it holds {others[0]!r}. Give a new or empty folder.")

    def lock(self) -> bool:
        """Keep other sweeps out. False if nothing can be written here."""
        try:
            self.result.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise self.in_use() from None
        except OSError as error:
            if error.errno not in _READ_ONLY:
                raise
        return self._lock.is_locked and os.access(self.result.parent, os.W_OK)

    def unlock(self) -> None:
        self._lock.release(force=True)

    def in_use(self) -> StoreError:
        return StoreError(f"Another process is sweeping into {self.path}. Wait for it, or give another path.")

    def require_room(self, needed: int) -> None:
        if needed > (free := shutil.disk_usage(self.result.parent).free):
            raise SaveError(
                f"The result needs {size_text(needed)}, and the disk of {self.path} has {size_text(free)} free."
            )

    def read(self, to_grow: bool) -> Contents:
        """All that the store held at some moment during the call, or more.

        A sweep writes the successor of a file before it removes that file, and the result before it
        removes the parts. So the result is read last, and the parts are listed again if one has gone.
        """
        parts: dict[Path, dict[str, np.ndarray] | None] = {}
        while True:
            try:
                for path in sorted(set(self._parts()) - parts.keys(), reverse=True):  # Short-lived ones first.
                    parts[path] = self._read_part(path)
                break
            except FileNotFoundError:
                continue
        in_order = (parts[path] for path in sorted(parts, key=lambda path: path.name.partition("-")[2]))
        readable, old_manifest = [part for part in in_order if part is not None], self._read_old_manifest()
        if not self.result.exists():
            return Contents(None, None, readable, old_manifest)
        try:
            whole = to_grow or readable
            result, piece = netcdf.read_piece(self.result) if whole else (netcdf.read_result(self.result), None)
        except PermissionError:
            raise
        except (OSError, RuntimeError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise StoreError(
                f"{self.result} is damaged or is no netCDF file ({error}). Move it away to compute it again."
            ) from None
        _require_format(result.attrs, self.result)
        return Contents(result, piece, readable, old_manifest)

    def write_part(self, kind: str, piece: Piece) -> Path:
        self._written += 1
        path = self.work / f"{kind}-{piece.manifest.edition:06}-{self._written:09}.npz"
        arrays: dict[str, Any] = piece.to_arrays()
        with self._saving():
            self._write(path, lambda file: np.savez(file, **arrays))
        return path

    def write_result(self, encoded: Any) -> None:
        """Replace the result by one that holds all the parts, and remove these."""
        with self._saving():
            self._write(self.result, lambda file: file.write(encoded))
            shutil.rmtree(self.work)

    def _parts(self) -> list[Path]:
        try:
            names = os.listdir(self.work)  # Once, so that they are those of one moment.
        except FileNotFoundError:
            return []
        paths = (self.work / name for name in names if name.startswith(("finished-", "running-")))
        return [path for path in paths if path.suffix == ".npz" and (path.exists() or not path.is_symlink())]

    def _read_part(self, path: Path) -> dict[str, np.ndarray] | None:
        try:
            with path.open("rb") as file:
                part = dict(np.load(file, allow_pickle=False))
        except (zipfile.BadZipFile, EOFError, ValueError):
            warnings.warn(f"{path} is damaged, so its runs count as not done.", RuntimeWarning, stacklevel=2)
            return None
        _require_format({"jaxudrl_format": 1} | part, path)
        return part

    def _read_old_manifest(self) -> dict[str, Any] | None:
        path = self.work / "manifest.json"
        try:
            stated = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        _require_format(stated, path)
        return stated

    def _write(self, path: Path, write: Callable[[IO[bytes]], object]) -> None:
        self.work.mkdir(exist_ok=True)
        with replacing(path, self.work / "writing.tmp") as file:
            write(file)

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SaveError(
                f"Could not save to {self.path}: {error.strerror or error}. Earlier saves are intact: "
                "make room, and repeat the same call to go on."
            ) from error


def _require_format(stated: Mapping[str, Any], path: Path) -> None:
    if "jaxudrl_format" not in stated:
        raise StoreError(f"{path} was not written by a sweep. Give another path.")
    if stated["jaxudrl_format"] > FORMAT:
        raise StoreError(f"{path} has format {stated['jaxudrl_format']}, from a later release. Upgrade jaxudrl.")
