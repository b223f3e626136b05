"""Reading an MDP from any supported kind of file."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxudrl import _checks as checks
from jaxudrl.envs.arrays import from_arrays, from_npz, require_horizon
from jaxudrl.envs.grid import gridworld
from jaxudrl.envs.log import from_log
from jaxudrl.envs.sheets import is_log
from jaxudrl.envs.table import from_csv
from jaxudrl.mdp import MDP

READERS: dict[str, Callable[..., MDP]] = {
    ".npz": from_npz,
    ".csv": from_csv,
    ".tsv": from_csv,
    ".txt": gridworld,
    ".map": gridworld,
}


def load(path: str | os.PathLike[str], horizon: int | None = None, **options: Any) -> MDP:
    """Read `.npz` with `from_npz`, `.csv` or `.tsv` with `from_csv`, and `.txt` or `.map` with `gridworld`.

    A table without probabilities is read with `from_log`, unless it has numbers under an unknown heading.

    Args:
        path: the file.
        horizon: the number of steps, unless the file holds it.
        **options: further keywords for that function.
    """
    reader: Any = READERS[checks.choice("kind of MDP file", Path(path).suffix.lower(), READERS)]
    reader = from_log if reader is from_csv and is_log(path, options.get("columns")) else reader
    known = list(inspect.signature(from_arrays if reader is from_npz else reader).parameters)[2:]
    for name in options:
        checks.choice(f"option of {reader.__name__}, which reads {path}:", name, known)
    found = reader(Path(path), require_horizon(horizon, path) if reader is gridworld else horizon, **options)
    return found.mdp if reader is from_log else found
