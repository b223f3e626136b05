"""What a store says about the experiment that it holds, and how two such statements differ."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from jaxudrl.results.table import Experiment, Variable

FORMAT = 2
_HISTORY = ("versions", "device", "backend", "backend_reason")  # One line for each way in which a store was filled.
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
        if name in stored and name in asked:
            joined[name] = "\n".join(dict.fromkeys(f"{stored[name]}\n{asked[name]}".split("\n")))
    return joined


@dataclass(frozen=True)
class Manifest:
    experiment: Experiment
    seeds: np.ndarray
    fingerprints: list[dict[str, Any]]  # One per compilation.
    attrs: dict[str, Any]  # Provenance and the user's own.
    format: int = FORMAT

    def identity(self) -> str:
        """A hash of everything that must not change between the calls that fill one store."""
        stated = self.to_json()
        parts = [stated[name] for name in ("axes", "steps", "record", "fingerprints")]
        return hashlib.sha256(json.dumps([parts, sorted(stated["variables"].items())]).encode()).hexdigest()

    def to_json(self) -> dict[str, Any]:
        return {
            "jaxudrl_format": self.format,
            "axes": {name: [labels.dtype.str, labels.tolist()] for name, labels in self.experiment.axes.items()},
            "steps": self.experiment.steps,
            "record": self.experiment.record.tolist(),
            "variables": self.experiment.variables,
            "seeds": self.seeds.tolist(),
            "fingerprints": self.fingerprints,
            "attrs": self.attrs,
        }

    @staticmethod
    def from_json(stated: Mapping[str, Any]) -> "Manifest":
        experiment = Experiment(
            {name: np.array(labels, dtype) for name, (dtype, labels) in stated["axes"].items()},
            stated["steps"],
            np.array(stated["record"], np.int32),
            {
                name: Variable(tuple(dims), tuple(shape), dtype)
                for name, (dims, shape, dtype) in stated["variables"].items()
            },
        )
        seeds = np.array(stated["seeds"], np.int64)
        return Manifest(experiment, seeds, stated["fingerprints"], stated["attrs"], stated["jaxudrl_format"])

    def dataset_attrs(self) -> dict[str, Any]:
        """The attributes of a stored result. Its coordinates say the rest."""
        stated = {"axes": list(self.experiment.axes), "programs": self.fingerprints}
        return {**self.attrs, "jaxudrl_format": self.format, "fingerprint": json.dumps(stated)}

    @staticmethod
    def from_dataset(result: xr.Dataset) -> "Manifest":
        attrs = {k: v.item() if isinstance(v, np.generic) else v for k, v in result.attrs.items()}
        stated = json.loads(attrs.pop("fingerprint"))
        number = attrs.pop("jaxudrl_format")
        lead = len(stated["axes"]) + 1
        experiment = Experiment(
            {
                name: np.array(
                    result[name].values.tolist(), None if result[name].dtype.kind == "O" else result[name].dtype
                )
                for name in stated["axes"]
            },
            attrs["steps"],
            result.step.values.astype(np.int32),
            {
                str(name): Variable(tuple(map(str, x.dims[lead:])), x.shape[lead:], x.dtype.name)
                for name, x in result.items()
            },
        )
        return Manifest(experiment, result.seed.values, stated["programs"], attrs, number)


def differences(stored: Manifest, asked: Manifest) -> list[str]:
    """What keeps `asked` from being the same experiment as `stored`."""
    old, new = stored.experiment, asked.experiment
    if stored.format != asked.format:
        return [_change("versions", stored.attrs["versions"], asked.attrs["versions"]), "the storage format"]
    found = []
    if list(old.axes) != list(new.axes):
        found.append(_change("the axes", list(old.axes), list(new.axes)))
    else:
        changed = [name for name in old.axes if old.axes[name].tolist() != new.axes[name].tolist()]
        found += [_change(f"axis {name}", old.axes[name], new.axes[name]) for name in changed]
    if old.steps != new.steps:
        found.append(_change("steps", old.steps, new.steps))
    elif not np.array_equal(old.record, new.record):
        found.append(_change("record", old.record, new.record))
    if stored.attrs["dtype"] != asked.attrs["dtype"]:
        found.append(_change("dtype", stored.attrs["dtype"], asked.attrs["dtype"]))
    if old.variables.keys() != new.variables.keys():
        found.append(_change("the metrics and states kept", sorted(old.variables), sorted(new.variables)))
    if not found:
        for before, now in zip(stored.fingerprints, asked.fingerprints, strict=True):
            found += [text for text in _program_differences(before, now) if text not in found]
        if found and stored.attrs["versions"] != asked.attrs["versions"]:
            found.append(_change("versions", stored.attrs["versions"], asked.attrs["versions"]))
    return found


def _program_differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    if before["names"] != now["names"]:
        yield _change("the names of the metrics and the state", before["names"], now["names"])
    elif before["program"] != now["program"]:
        alike = len(before["numbers"]) == len(now["numbers"])
        pairs = [pair for pair in zip(before["numbers"], now["numbers"], strict=False) if alike and pair[0] != pair[1]]
        yield _change("a number in the builder", *pairs[0]) if pairs else "the builder's code, sizes or options"
    else:
        for (shape, old), (_, new) in zip(before["arrays"], now["arrays"], strict=True):
            if old != new:
                yield f"the values in an array of shape {shape} that the builder uses (the MDP, a policy or a setting)"


def _change(what: str, before: Any, now: Any) -> str:
    with np.printoptions(threshold=8, edgeitems=2, linewidth=10**6):
        return f"{what} (stored {before}, now {now})"
