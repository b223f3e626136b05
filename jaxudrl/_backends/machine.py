"""The hardware at hand."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from jaxudrl._backends.cuda import cards

# For cgroups of version 2 and 1: the limit, the usage, and the part of it that is cache and can be dropped.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_NO_LIMIT = 2**62  # Version 1 writes a huge number.


class Hardware(NamedTuple):
    platform: str  # "cpu", "cuda", or JAX's name for another accelerator.
    name: str
    workers: int  # Chunks that can run at once.
    memory: int  # Bytes free for chunks, on each GPU or on the whole host.


def describe(devices: Sequence[Any]) -> Hardware:
    """What these local devices offer."""
    first = devices[0]
    platform = "cuda" if cards.is_card(first) else first.platform
    if platform == "cpu":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return Hardware("cpu", f"cpu, {cores} cores", max(cores, len(devices)), host_memory())
    statistics = [device.memory_stats() or {} for device in devices]
    free = min(s.get("bytes_limit", host_memory()) - s.get("bytes_in_use", 0) for s in statistics)
    return Hardware(platform, f"{len(devices)} x {first.device_kind}", len(devices), free)


def is_out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text


def host_memory(root: Path = Path("/")) -> int:
    """The bytes that this process can still take, within its container's or batch job's limit."""
    free = int(psutil.virtual_memory().available)
    for folder, (limit, usage, droppable) in _limiting_cgroups(root):
        statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
        used = int((folder / usage).read_text()) - int(statistics.get(droppable, 0))
        free = min(free, max(int((folder / limit).read_text()) - used, 0))
    return free


@cache
def _limiting_cgroups(root: Path) -> list[tuple[Path, tuple[str, str, str]]]:
    membership, found = root / "proc/self/cgroup", []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, own = line.split(":", 2)
        files = _CGROUP_FILES.get(controller)
        # The limit may be an ancestor's. A container sees its own group as the root.
        for group in (Path(own), *Path(own).parents):
            folder = root / "sys/fs/cgroup" / controller / group.relative_to("/")
            with suppress(OSError, ValueError):  # No such group here, or its limit is "max".
                if files and int((folder / files[0]).read_text()) < _NO_LIMIT:
                    found.append((folder, files))
    return found
