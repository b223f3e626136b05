"""What one file of a store holds: a manifest, and some runs' metrics and states. A store is the sum of its pieces."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxudrl.results.manifest import Manifest
from jaxudrl.results.states import Saved, gathered
from jaxudrl.results.table import Rows, Table


class Piece(NamedTuple):
    manifest: Manifest  # The store's, when the piece was written. It numbers the runs.
    rows: Rows
    states: list[Saved]

    def to_arrays(self) -> dict[str, np.ndarray]:
        rows, listed = self.rows, [[saved.step, list(saved.leaves)] for saved in self.states]
        arrays = self.manifest.to_arrays() | {
            "runs": rows.runs,
            "record": rows.record,
            "reached": rows.reached,
            "known": np.array(True) if rows.known.all() else np.packbits(rows.known, 1),
            "states": np.array(json.dumps(listed)),
            **{f"value/{name}": values for name, values in rows.values.items()},
        }
        for number, saved in enumerate(self.states):
            arrays[f"states/{number}/runs"] = saved.runs
            arrays |= {f"states/{number}/{name}": leaf for name, leaf in saved.leaves.items()}
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Piece":
        runs, record, known = arrays["runs"], arrays["record"], arrays["known"]
        known = np.unpackbits(known, 1, len(record)).view(bool) if known.ndim else known
        values = {name.removeprefix("value/"): array for name, array in arrays.items() if name.startswith("value/")}
        rows = Rows(runs, record, arrays["reached"], np.broadcast_to(known, (len(runs), len(record))), values)
        states = [
            Saved(arrays[f"states/{number}/runs"], step, {name: arrays[f"states/{number}/{name}"] for name in names})
            for number, (step, names) in enumerate(json.loads(arrays["states"].item()))
        ]
        return Piece(Manifest.from_arrays(arrays), rows, states)


def poured(pieces: Sequence[Piece], table: Table, manifest: Manifest) -> list[Saved]:
    """Fill a table from pieces, the oldest first. Returns the states of its runs that fit the manifest's programs."""
    states, numbers = [], {}
    for piece in pieces:
        if (edition := piece.manifest.edition) not in numbers:
            numbers = {edition: table.experiment.runs_of(piece.manifest.experiment)}
        table.absorb(piece.rows._replace(runs=numbers[edition][piece.rows.runs]))
        states += [saved.renumbered(numbers[edition]) for saved in piece.states]
    cohort_of = manifest.cohort_of[manifest.experiment.cells_of(table.experiment.axes)]
    states = list(_fitting(gathered(states), manifest, cohort_of, len(table.seeds)))
    for saved in states:
        table.put_states(saved)
    return states


def _fitting(states: Sequence[Saved], manifest: Manifest, cohort_of: np.ndarray, seeds: int) -> Iterator[Saved]:
    """Only an accepted upgrade leaves states that do not fit."""
    forms = [cohort.state_forms() for cohort in manifest.cohorts]
    for saved in states:
        own = saved.forms()
        fits = np.array([theirs == own for theirs in forms])[cohort_of[saved.runs // seeds]]
        if fits.any():
            yield saved.only(fits)
