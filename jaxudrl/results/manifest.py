"""What a store says about the experiment that it holds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from jaxudrl.results.states import is_state
from jaxudrl.results.table import Experiment, Variable

FORMAT = 2
# One line for each way in which a store was filled.
_HISTORY = ("versions", "accepted_upgrade", "device", "backend", "backend_reason")
_RESERVED = (*_HISTORY, "dtype", "steps", "jaxudrl_format", "fingerprint")


def checked_attrs(attrs: Any) -> dict[str, Any]:
    """A user's own attributes."""
    if not isinstance(attrs, Mapping | None) or not all(
        isinstance(k, str) and k.isidentifier() and type(v) in (str, int, float) for k, v in (attrs or {}).items()
    ):
        raise ValueError(f"attrs must map identifiers to text or numbers, not {attrs!r}.")
    for name in sorted(set(attrs or ()) & set(_RESERVED)):
        raise ValueError(f"The attribute {name!r} is the sweep's own. Give yours another name.")
    return dict(attrs or {})


def joined_attrs(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a store that several calls have filled. None of their provenance is lost."""
    joined = {**stored, **asked}
    for name in (*_HISTORY, "command"):
        if name in stored and name in asked and stored[name] != asked[name]:
            joined[name] = "\n".join(dict.fromkeys(f"{stored[name]}\n{asked[name]}".split("\n")))
    return joined


class Cohort(NamedTuple):
    """One program, and so the points that it computes. They keep it when the store grows.

    Points that differ only in float axes share a cohort, unless later ones need another program:
    a new value can make a sparse kernel denser, and with it the shapes in the state.
    """

    fixed: dict[str, Any]  # The labels of the axes that compile once per value.
    fingerprint: dict[str, Any]
    answers: list[str]  # Hashes of what the builder was told about its points.
    variables: dict[str, Variable]  # The metrics and the leaves of the state.
    uses_seed: bool
    versions: str  # Those that traced it.

    def state_forms(self) -> tuple[tuple[str, tuple[int, ...], str], ...]:
        """What `Saved.forms` gives for its states."""
        return tuple((name, v.shape, v.dtype) for name, v in self.variables.items() if is_state(name))


@dataclass(frozen=True)
class Manifest:
    experiment: Experiment  # It spans all that the store has been asked for.
    cohorts: list[Cohort]
    cohort_of: np.ndarray  # For each cell; -1 if no call has asked for it.
    attrs: dict[str, Any]  # Provenance and the user's own.
    name: str  # Random, so that one store's files are not taken for another's.
    edition: int  # The number of calls that have written to it.
    first_seed: int  # The one that is run where the seed makes no difference.
    keeps_states: bool
    plan: dict[str, Any]  # How the last call cut up its work. Repeated, it does so again, and rounds alike.

    def dataset_attrs(self, steps: int | None = None) -> dict[str, Any]:
        return {
            **self.attrs,
            "steps": self.experiment.steps if steps is None else steps,
            "jaxudrl_format": FORMAT,
            "fingerprint": json.dumps([cohort.fingerprint["digest"] for cohort in self.cohorts]),
        }

    def seedless_cells(self) -> np.ndarray:
        return np.flatnonzero(np.array([*(not cohort.uses_seed for cohort in self.cohorts), False])[self.cohort_of])

    def to_arrays(self) -> dict[str, np.ndarray]:
        experiment = self.experiment
        stated = {field.name: getattr(self, field.name) for field in fields(self)} | {
            "experiment": [list(experiment.axes), experiment.steps, experiment.variables],
            "cohort_of": None,
        }
        return {
            "jaxudrl_format": np.array(FORMAT),
            "manifest": np.frombuffer(json.dumps(stated).encode(), np.uint8),
            "cohort_of": self.cohort_of,
            "seeds": experiment.seeds,
            "steps": experiment.record,
            **{f"axis/{name}": labels for name, labels in experiment.axes.items()},
        }

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Manifest":
        stated = json.loads(arrays["manifest"].tobytes())
        names, steps, variables = stated["experiment"]
        axes = {name: arrays[f"axis/{name}"] for name in names}
        cohorts = [Cohort(*cohort) for cohort in stated["cohorts"]]
        stated |= {
            "experiment": Experiment(axes, arrays["seeds"], steps, arrays["steps"], _variables(variables)),
            "cohorts": [cohort._replace(variables=_variables(cohort.variables)) for cohort in cohorts],
            "cohort_of": arrays["cohort_of"],
        }
        return Manifest(**stated)


def _variables(stated: Mapping[str, Any]) -> dict[str, Variable]:
    return {name: Variable(tuple(dims), tuple(shape), *rest) for name, (dims, shape, *rest) in stated.items()}
