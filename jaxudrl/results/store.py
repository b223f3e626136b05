"""A sweep on disk: its finished result, and the work in progress. `docs/sweeps.md` has the format."""

import json
import os
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import numpy as np
import xarray as xr

from jaxudrl._files import replacing, size_text
from jaxudrl.results import netcdf
from jaxudrl.results.manifest import FORMAT, Manifest, differences, joined_attrs
from jaxudrl.results.table import Table


class StoreError(ValueError):
    """The path holds something other than this sweep, or another process is using it."""


class SaveError(OSError):
    """The disk refused a save. `result` holds what had been computed."""

    result: xr.Dataset | None = None


class Saved(NamedTuple):
    """Runs that were saved part of the way."""

    runs: np.ndarray
    step: int
    state: list[np.ndarray]


class Store:
    """`path` is a folder, or a `.nc` file whose work in progress is kept beside it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._is_file = self.path.suffix.lower() == ".nc" and not self.path.is_dir()
        self._result = self.path if self._is_file else self.path / "result.nc"
        self._work = self._result.with_name(f"{self._result.name}.partial")
        self._finished: list[np.ndarray] = []
        self._superseded: list[Path] = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        if not self._is_file and self.path.exists():
            if not self.path.is_dir():
                raise StoreError(f"{self.path} is a file. Give a folder, or a name that ends in .nc.")
            others = [entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")]
            if others and not (self._result.exists() or self._work.exists()):
                raise StoreError(f"{self.path} is not a store: it holds {others[0]!r}. Give a new or empty folder.")
        self._result.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._result.with_name(f".{self._result.name}.lock"), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StoreError(
                f"Another process is sweeping into {self.path}. Wait for it, or give another path."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def open(self, asked: Manifest) -> tuple[Table, list[Saved]]:
        """The table with all that is stored in it. It has the stored seeds, then the new ones."""
        result, stated = self._read_result(), self._read_manifest()
        stored = [stated] if stated else []
        stored += [] if result is None else [Manifest.from_dataset(result)]
        for manifest in stored:
            if changes := differences(manifest, asked):
                raise StoreError(
                    f"{self.path} holds another experiment, and was left as it is. What differs: {'; '.join(changes)}. "
                    "Give another path, or read this one with ju.load."
                )
        seeds = np.concatenate(
            [manifest.seeds for manifest in (*stored, asked)] + [p["seeds"] for p in self._orphans(stated)]
        )
        seeds = seeds[np.sort(np.unique(seeds, return_index=True)[1])]
        attrs = joined_attrs(stored[0].attrs, asked.attrs) if stored else asked.attrs
        self._manifest, self._identity = replace(asked, seeds=seeds, attrs=attrs), asked.identity()
        self._table = Table(asked.experiment, seeds)
        self._seeds_in_result = 0 if result is None else result.sizes["seed"]
        begun = self._fill(self._table, self._identity, result)
        self._superseded = sorted(self._work.glob("running-*.npz"))
        # Runs that this call was not asked for must outlive the files that its saves replace.
        self._foreign = [saved for saved in begun if not np.isin(self._seeds_of(saved.runs), asked.seeds).all()]

        if not np.isin(asked.seeds, self._table.finished_seeds()).all():
            needed = sum(values.nbytes for values in self._table.values.values())
            if needed > (free := shutil.disk_usage(self._result.parent).free):
                raise SaveError(
                    f"The result needs {size_text(needed)}, and the disk of {self.path} has {size_text(free)} free."
                )
            self._write_manifest()
        return self._table, begun

    def mark_finished(self, runs: np.ndarray) -> None:
        self._finished.append(runs)

    def save(self, begun: Sequence[Saved], attrs: Mapping[str, str]) -> None:
        """Add the runs finished since the last save, and replace the states of those under way."""
        if self._add_attrs(attrs):
            self._write_manifest()
        if self._finished:
            self._write_part("finished", Saved(np.concatenate(self._finished), self._table.experiment.steps, []))
            self._finished = []
        states = list(begun)
        for saved in self._foreign:
            still = self._table.reached[saved.runs] == saved.step
            states += [Saved(saved.runs[still], saved.step, [leaf[still] for leaf in saved.state])] * bool(still.any())
        written = [self._write_part("running", saved) for saved in states]
        for path in self._superseded:
            path.unlink(missing_ok=True)
        self._superseded = written

    def finish(self, more: Mapping[str, str]) -> dict[str, Any]:
        """Write the finished seeds as the result, and drop the work if it holds nothing more."""
        table = self._table
        seeds = table.finished_seeds()
        everything = (table.reached >= 0).sum() == len(seeds) * table.experiment.cells
        if not everything:
            self.save([], more)
        attrs = replace(self._manifest, attrs=joined_attrs(self._manifest.attrs, more)).dataset_attrs()
        if len(seeds) > self._seeds_in_result:
            try:
                encoded = netcdf.encoded(table.to_dataset(seeds, attrs))
            except BaseException:
                self.save([], more)
                raise
            self._write(self._result, lambda file: file.write(encoded))
        if everything and self._work.exists():
            for part in self._work.glob("*.npz"):  # The manifest goes last: the parts mean nothing without it.
                part.unlink()
            shutil.rmtree(self._work)
        return attrs

    def read(self) -> xr.Dataset:
        stated, result = self._read_manifest(), self._read_result()
        if stated is None:
            if result is None:
                raise StoreError(f"There is no sweep in {self.path}. Give the path that sweep was called with.")
            return result
        table = Table(stated.experiment, stated.seeds)
        self._fill(table, stated.identity(), result)
        return table.to_dataset(table.seeds, stated.dataset_attrs())

    def _add_attrs(self, attrs: Mapping[str, str]) -> bool:
        """Whether they were new."""
        before, self._manifest = (
            self._manifest,
            replace(self._manifest, attrs=joined_attrs(self._manifest.attrs, attrs)),
        )
        return any(before.attrs.get(name) != self._manifest.attrs[name] for name in attrs)

    def _write_manifest(self) -> None:
        text = json.dumps(self._manifest.to_json())
        self._write(self._work / "manifest.json", lambda file: file.write(text.encode()))

    def _seeds_of(self, runs: np.ndarray) -> np.ndarray:
        return self._table.seeds[runs % len(self._table.seeds)]

    def _read_result(self) -> xr.Dataset | None:
        if not self._result.exists():
            return None
        try:
            result = xr.load_dataset(self._result, engine="netcdf4")
        except (OSError, RuntimeError, ValueError) as error:
            raise StoreError(
                f"{self._result} is damaged or is no netCDF file ({error}). Move it away to compute it again."
            ) from None
        self._require_format(result.attrs, self._result)
        return result

    def _read_manifest(self) -> Manifest | None:
        path = self._work / "manifest.json"
        try:
            stated = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):  # The parts name their experiment too, so it can be rewritten.
            return None
        self._require_format(stated, path)
        return Manifest.from_json(stated)

    def _require_format(self, stated: Any, path: Path) -> None:
        if "jaxudrl_format" not in stated:
            raise StoreError(f"{path} was not written by a sweep. Give another path.")
        if stated["jaxudrl_format"] > FORMAT:
            raise StoreError(f"{path} has format {stated['jaxudrl_format']}, from a later release. Upgrade jaxudrl.")

    def _orphans(self, stated: Manifest | None) -> Iterator[dict[str, np.ndarray]]:
        """The parts, if there is no manifest to list their seeds."""
        return self._parts() if stated is None else iter(())

    def _parts(self) -> Iterator[dict[str, np.ndarray]]:
        """The readable parts: finished runs first, then those under way, newest first."""
        for path in sorted(self._work.glob("finished-*.npz")) + sorted(self._work.glob("running-*.npz"), reverse=True):
            try:
                with path.open("rb") as file:
                    part = dict(np.load(file, allow_pickle=False))
            except FileNotFoundError:  # A sweep that is running has just replaced it.
                continue
            except (zipfile.BadZipFile, EOFError, ValueError):
                warnings.warn(f"{path} is damaged, so its runs count as not done.", RuntimeWarning, stacklevel=2)
                continue
            yield part

    def _fill(self, table: Table, identity: str, result: xr.Dataset | None) -> list[Saved]:
        experiment, begun = table.experiment, []
        if result is not None:
            positions = table.positions(result.seed.values)
            table.by_cell(table.reached)[:, positions] = experiment.steps
            for name, rows in table.values.items():
                table.by_cell(rows)[:, positions] = result[name].values.reshape(
                    experiment.cells, len(positions), *rows.shape[1:]
                )
        for part in self._parts():
            if part["identity"] != identity:
                raise StoreError(f"{self._work} holds parts of another experiment. Give another path.")
            runs, step = table.runs(part["cells"], part["seeds"]), int(part["step"])
            further = table.reached[runs] < step
            table.reached[runs[further]] = step
            for name, rows in table.values.items():
                rows[runs[further]] = part[f"value/{name}"][further]
            if step < experiment.steps and further.any():
                leaves = sum(name.startswith("leaf/") for name in part)
                begun.append(Saved(runs[further], step, [part[f"leaf/{i}"][further] for i in range(leaves)]))
        return sorted(begun, key=lambda saved: -saved.step)

    def _write_part(self, kind: str, saved: Saved) -> Path:
        number = 1 + max((int(path.stem.split("-")[1]) for path in self._work.glob(f"{kind}-*.npz")), default=0)
        arrays: dict[str, Any] = {
            "identity": self._identity,
            "cells": saved.runs // len(self._table.seeds),
            "seeds": self._seeds_of(saved.runs),
            "step": saved.step,
            **{f"value/{name}": rows[saved.runs] for name, rows in self._table.values.items()},
            **{f"leaf/{index}": leaf for index, leaf in enumerate(saved.state)},
        }
        path = self._work / f"{kind}-{number:09}.npz"
        self._write(path, lambda file: np.savez(file, **arrays))
        return path

    def _write(self, path: Path, write: Callable[[IO[bytes]], object]) -> None:
        try:
            self._work.mkdir(exist_ok=True)
            with replacing(path, self._work / "writing.tmp") as file:
                write(file)
        except OSError as error:
            raise SaveError(
                f"Could not save to {self.path}: {error.strerror or error}. Earlier saves are intact: "
                "make room, and repeat the same call to go on."
            ) from error


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read what `sweep` stored at `path`, whether it is finished, stopped or still running.

    In a partial result, what is missing is NaN, and the coordinate `reached` gives each run's last step.
    """
    return Store(path).read()
