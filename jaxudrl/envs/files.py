"""Reading an MDP from any supported kind of file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxudrl import _checks as checks
from jaxudrl.envs.arrays import from_npz, require_horizon
from jaxudrl.envs.grid import gridworld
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

    Args:
        path: the file.
        horizon: the number of steps. Only a `.npz` file can hold its own.
        **options: further keywords for that function.
    """
    reader = READERS[checks.choice("kind of MDP file", Path(path).suffix.lower(), READERS)]
    return reader(Path(path), horizon if reader is from_npz else require_horizon(horizon, path), **options)
