"""A sweep on disk: all that the calls on one path have computed."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from jaxudrl.results import netcdf, stopped1
from jaxudrl.results.errors import SaveError, StoreError
from jaxudrl.results.files import Contents, Files
from jaxudrl.results.manifest import Manifest, joined_attrs
from jaxudrl.results.pieces import Piece, poured
from jaxudrl.results.states import Saved, gathered
from jaxudrl.results.table import Table


class Store:
    """One call's use of a store. The call has a table of its own, which may be any part of the whole."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._files = Files(path)
        self.path = self._files.path
        self.stored: Manifest | None = None
        self.has_parts = False
        self._pieces: list[Piece] = []
        self._can_write: bool | None = None  # None until there is something to lock.
        self._finished: list[np.ndarray] = []
        self._final: list[Saved] = []
        self._final_saved = 0
        self._running: Path | None = None

    def open(self, versions: str) -> None:
        """Lock and read what is there. A new store is not made yet, since the sweep may still be refused."""
        files = self._files
        files.require_own()
        if not files.exist():
            return
        self._can_write = files.lock()
        contents = files.read(to_grow=True)
        if _is_format_1(contents):
            attrs = (contents.old_manifest or {}).get("attrs", {}) if contents.result is None else contents.result.attrs
            raise StoreError(
                f"{self.path} has storage format 1, and was left as it is. It was computed with "
                f"{attrs.get('versions', 'an earlier release')}, and this is {versions}. The upgrade has changed the "
                "programs and their states. Read the store with ju.load, or give another path."
            )
        if contents.result is not None and contents.piece is None:
            raise StoreError(
                f"{files.result} has been rewritten by another program, and no longer says what computed it. "
                "Read it with ju.load, or give another path."
            )
        self._pieces, self.has_parts = _pieces_of(contents, files), files.work.exists()
        self.stored = self._pieces[-1].manifest if self._pieces else None

    def close(self) -> None:
        self._files.unlock()

    def fill(self, table: Table, manifest: Manifest) -> list[Saved]:
        """Put what is stored into a call's table, and return the states that its runs can go on from."""
        self._table, self.manifest = table, manifest
        self._numbers = manifest.experiment.runs_of(table.experiment)
        self._states = poured(self._pieces, table, manifest)
        # The store's experiment contains the call's, and has its order if their sizes are equal.
        self.is_whole = manifest.experiment.extent() == table.experiment.extent()
        self._pieces = [] if self.is_whole else self._pieces
        return self._states

    @property
    def is_read_only(self) -> bool:
        return self._can_write is False

    def begin(self, manifest: Manifest, needed: int) -> None:
        """Get ready to write so many bytes. From here on, `load` shows the runs that this call adds."""
        files, self.manifest = self._files, manifest
        netcdf.rehearse(manifest.experiment, manifest.dataset_attrs())
        if self._can_write is None:
            self._can_write = files.lock()
            if files.exist():
                raise files.in_use()
        if not self._can_write:
            raise SaveError(f"{self.path} is read-only, and lacks some of these runs. Copy it, or give another path.")
        files.require_room(needed)
        self._running = self._write("running", self._numbers[:0], [])

    def mark_finished(self, saved: Saved) -> None:
        """Note runs that have reached the call's last step. Without leaves, their states are not kept."""
        self._finished.append(saved.runs)
        self._final += [saved] * bool(saved.leaves)

    def save(self, begun: Sequence[Saved], attrs: Mapping[str, str]) -> None:
        """Add the runs finished since the last save, and replace the states of those under way."""
        if not begun and not self._finished:
            return
        self.manifest = replace(self.manifest, attrs=joined_attrs(self.manifest.attrs, attrs))
        if self._finished:
            self._write("finished", np.concatenate(self._finished), self._final[self._final_saved :])
            self._finished, self._final_saved = [], len(self._final)
        runs = np.concatenate([self._numbers[:0], *(saved.runs for saved in begun)])
        superseded, self._running = self._running, self._write("running", runs, begun)
        if superseded:
            superseded.unlink(missing_ok=True)

    def finish(self, attrs: Mapping[str, str]) -> None:
        """Write everything that the store holds as its result."""
        manifest = self.manifest = replace(self.manifest, attrs=joined_attrs(self.manifest.attrs, attrs))
        try:
            if self.is_whole:
                table, states = self._table, [*self._states, *self._final]
            else:
                own = self._piece(np.arange(len(self._numbers)), self._final)
                table, states = _whole([*self._pieces, own])
            furthest = gathered(saved.only(table.reached[saved.runs] == saved.step) for saved in states)
            encoded = netcdf.encoded(table, manifest, furthest)
        except BaseException:
            self.save([], attrs)
            raise
        self._files.write_result(encoded)

    def _piece(self, runs: np.ndarray, states: Sequence[Saved]) -> Piece:
        rows = self._table.rows(runs)._replace(runs=self._numbers[runs])
        return Piece(self.manifest, rows, gathered(saved.renumbered(self._numbers) for saved in states))

    def _write(self, kind: str, runs: np.ndarray, states: Sequence[Saved]) -> Path:
        return self._files.write_part(kind, self._piece(runs, states))


def _is_format_1(contents: Contents) -> bool:
    formats = [part.get("jaxudrl_format", 1) for part in contents.parts]
    formats += [] if contents.result is None else [contents.result.attrs["jaxudrl_format"]]
    return contents.old_manifest is not None or 1 in formats


def _pieces_of(contents: Contents, files: Files) -> list[Piece]:
    """The oldest first. A result comes after the parts of its own call, which a kill may have left behind."""
    pieces = [*map(Piece.from_arrays, contents.parts), *filter(None, [contents.piece])]
    if len({piece.manifest.name for piece in pieces}) > 1:
        raise StoreError(f"{files.work} holds parts of another experiment. Give another path.")
    return sorted(pieces, key=lambda piece: piece.manifest.edition)


def _whole(pieces: Sequence[Piece]) -> tuple[Table, list[Saved]]:
    manifest = pieces[-1].manifest
    table = Table(manifest.experiment)
    states = poured(pieces, table, manifest)
    table.share(manifest.seedless_cells(), manifest.first_seed)
    return table, states


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read all that `sweep` has stored at `path`, whether it is finished, stopped or still running.

    What has not been computed is NaN. The result then has a coordinate `reached`, each run's last step.
    """
    files = Files(path)
    contents = files.read(to_grow=False)
    if contents.old_manifest is not None:
        return stopped1.dataset(contents.old_manifest, contents.result, contents.parts)
    if contents.parts and not _is_format_1(contents):
        pieces = _pieces_of(contents, files)
        return _whole(pieces)[0].to_dataset(pieces[-1].manifest.dataset_attrs())
    if contents.result is None:
        raise StoreError(f"There is no sweep in {files.path}. Give the path that sweep was called with.")
    return contents.result
