"""What the hot loops launch per step of a chunk, and how near they come to the machine's limits."""

import re
from functools import partial

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from timing import device_factor, timed
from workloads import RACE

import jaxudrl as ju

# The multiply-adds that one step needs, and the bytes of its own tables that one run must read or write.
WORK = {
    # 4,096 trajectories of 8 steps: 5 lookups a step, and 36 counts read and written.
    "eudrl-grid": (0, 4096 * 4 * (8 * 5 + 36 * 2)),
    # (H - 1) (H - 2) / 2 tables [S, G, G], each written and read, with K (A + 1) products per entry.
    "exact-small": (3 * 9**3 * 20, 3 * 9**3 * 8),
    "exact-large": (21 * 25**3 * 20, 21 * 25**3 * 8),
    # H - 1 products for each backup, which reads the counts, and for the exact evaluation, which may read rows only.
    "clip-dense": (4 * 1000 * 3, 4 * 1000 * 2 * 4),
    "ucbvi-dense": (19 * 12_500, 19 * (12_500 + 2 * 200) * 4),
    "ucbvi-grid": (39 * 1600 * 2, 39 * (1600 + 2 * 400) * 4),
}
ROWS = {"loops": list(WORK)}


def launches(text):
    """Kernels and array copies in one step: those of the largest loop of unknown length inside another."""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))

    def loops(name):
        for line in bodies[name].splitlines():
            if body := re.search(r" while\(.*body=(%[\w.-]+)", line):
                trips = re.search(r'known_trip_count":\{"n":"(\d+)', line)
                yield body[1], trips and int(trips[1])

    def count(name):
        kernels = len(re.findall(r" (?:fusion|dot|custom-call|concatenate|scatter)\(|xla_cpu_small_call", bodies[name]))
        own = np.array([kernels, len(re.findall(r"\w\[\d[\d,]*\]\S* copy\(", bodies[name]))])
        return own + sum((trips or 1) * count(body) for body, trips in loops(name))

    unknown = {name: [body for body, trips in loops(name) if not trips] for name in bodies}
    steps = [body for outer in unknown.values() for name in outer for body in unknown[name]]
    return max((count(body) for body in steps), key=sum, default=(0, 0))


def limits():
    """Multiply-adds per second in a large matrix product, and bytes per second over an array that fits the L2 cache."""
    square = jnp.ones((2048, 2048), jnp.float32)
    _, product, _ = timed(partial(jax.jit(partial(jnp.matmul, precision="highest")), square, square), 5)
    size, seeds, steps = 2**16, 8 * device_factor(), 5000
    passes = ju.Algorithm(lambda key: jax.random.uniform(key, (size,)), lambda _, x: x + 1, lambda x: {"x": x[0]})
    _, stream, _ = timed(lambda: ju.sweep(lambda: passes, seeds=seeds, steps=steps, record=[steps], progress=False), 3)
    return 2048**3 / product, 8 * size * seeds * steps / stream


def row(name):
    work = RACE[name](device_factor())
    _, took, _ = timed(partial(work.ours, backend="xla"))
    per_second = work.runs * work.steps / took
    modules = (module for x in jax.extend.backend.get_backend().live_executables() for module in x.hlo_modules())
    text = next(module.to_string() for module in modules if module.name == "jit_advance")
    (kernels, copies), (arithmetic, memory) = launches(text), limits()
    return {
        "kernels": int(kernels),
        "in one function": "yes" if "xla_cpu_small_call" in text.partition("\nENTRY")[2] else "no",
        "array copies": int(copies),
        "of the arithmetic limit": f"{WORK[name][0] * per_second / arithmetic:.0%} of {arithmetic / 1e9:.0f} G/s",
        "of the memory limit": f"{WORK[name][1] * per_second / memory:.0%} of {memory / 1e9:.0f} GB/s",
    }
