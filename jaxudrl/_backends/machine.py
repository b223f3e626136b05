"""The hardware at hand."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from jaxudrl._backends.cuda import cards

# For cgroups of version 2 and 1: the limit, the usage, and the part of it that is cache and can be dropped.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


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
    return min([int(psutil.virtual_memory().available), *_room_in_cgroups(root)])


def _room_in_cgroups(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit, usage, cache = _CGROUP_FILES[controller]
        # The limit may be an ancestor's. A container sees its own group as the root.
        for group in (Path(own), *Path(own).parents):
            folder = root / "sys/fs/cgroup" / controller / group.relative_to("/")
            try:
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # No such group here, or its limit is "max".
                continue
            yield max(room + int(statistics.get(cache, 0)), 0)
