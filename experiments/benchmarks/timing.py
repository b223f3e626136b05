"""What the sections of the benchmark share."""

import resource
import sys
import time

import jax

GPU_FACTOR = 64


def device_factor():
    """By how much the runs are multiplied, to fill the device."""
    return 1 if jax.default_backend() == "cpu" else GPU_FACTOR * jax.local_device_count()


def seconds(call):
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def timed(call, repeats=2):
    """The first call's seconds, the best of some more, and the result."""
    first, result = seconds(call)
    return first, min(seconds(call)[0] for _ in range(repeats)), result


def peak_megabytes():
    """Of this process and its children on the host. Every row has a process of its own."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))
