"""Reading an unfinished sweep of storage format 1: `manifest.json`, and parts that hold whole rows."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxudrl.results.states import is_state
from jaxudrl.results.table import Experiment, Table, Variable


def dataset(stated: Mapping[str, Any], result: xr.Dataset | None, parts: Iterable[Mapping[str, Any]]) -> xr.Dataset:
    axes = {name: np.array(labels, dtype) for name, (dtype, labels) in stated["axes"].items()}
    variables = {
        name: Variable(tuple(dims[not is_state(name) :]), tuple(shape[not is_state(name) :]), dtype)
        for name, (dims, shape, dtype) in stated["variables"].items()
    }
    steps, record = stated["steps"], np.array(stated["record"])
    table = Table(Experiment(axes, np.array(stated["seeds"], np.int64), steps, record, variables))

    def put(runs: np.ndarray, step: int, values: Mapping[str, np.ndarray]) -> None:
        further = table.reached[runs] < step
        table.reached[runs[further]] = step
        for name, rows in table.values.items():
            rows[runs[further]] = values[name].reshape(len(runs), *rows.shape[1:])[further]

    if result is not None:
        runs = table.runs(np.arange(table.experiment.cells)[:, None], result.seed.values).ravel()
        put(runs, steps, {name: result[name].values for name in variables})
    for part in parts:
        put(table.runs(part["cells"], part["seeds"]), int(part["step"]), {x: part[f"value/{x}"] for x in variables})
    table.known, table.has_state = table.reached[:, None] >= record, table.reached == steps
    fingerprint = json.dumps({"axes": list(axes), "programs": stated["fingerprints"]})
    return table.to_dataset(stated["attrs"] | {"jaxudrl_format": 1, "fingerprint": fingerprint})
