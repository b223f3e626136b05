"""What `jaxudrl devices` reports."""

import platform
import shutil
import subprocess
from importlib.metadata import distributions

import jax

from jaxudrl import __version__
from jaxudrl._backends import machine
from jaxudrl._files import size_text

_PACKAGES = ("jax", "jaxlib", "numpy", "xarray", "optax", "gymnasium", "distributed")


def report() -> str:
    installed = {package.name: package.version for package in distributions()}
    found = machine.describe(jax.local_devices())
    lines = [f"jaxudrl {__version__}, Python {platform.python_version()}"]
    lines += [f"{name} {installed.get(name, 'is not installed')}" for name in _PACKAGES]
    lines.append(f"Sweeps run on: {found.name}, with {size_text(found.memory)} free")
    if found.platform == "cpu" and (cards := _nvidia_cards()):
        lines.append(
            f"A GPU is present ({cards[0]}), but JAX cannot use it. Install the extra that suits it, "
            "and check that JAX_PLATFORMS and CUDA_VISIBLE_DEVICES do not hide it."
        )
    if found.platform == "cpu":
        lines.append(
            "The cuda extra needs a card of compute capability 7.5 or more, and driver 580 or later. "
            "Older cards and drivers need the cuda12 extra."
        )
    return "\n".join(lines)


def _nvidia_cards() -> list[str]:
    if not (tool := shutil.which("nvidia-smi")):
        return []
    answer = subprocess.run([tool, "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return answer.stdout.strip().splitlines() if answer.returncode == 0 else []
