"""Run the benchmarks on the device that JAX finds, and print Markdown tables. Keep the machine otherwise idle."""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

SECTIONS = {
    "gpu": "gpu",
    "race": "race",
    "loops": "loops",
    "agents": "agents",
    "manual": "agents",
    "sizes": "race",
    "random": "race",
    "scaling": "scaling",
    "features": "features",
}
GPU_MINUTES = 8
_ROW_SECONDS = 60  # No row is begun with less time left.


def _rows(section):
    return import_module(SECTIONS[section]).ROWS[section]


def _row(section, name):
    return import_module(SECTIONS[section]).row(name)


def _machine():
    import jax

    from jaxudrl.cli.machine import report

    return jax.default_backend(), report()


def alone(function, *args):
    """Call in a new process, so that compilations and peak memory are that call's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def line(cells):
    texts = [
        f"{c:,.0f}" if isinstance(c, float) and c >= 1000 else f"{c:.3g}" if isinstance(c, float) else str(c)
        for c in cells
    ]
    print(f"| {' | '.join(texts)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=SECTIONS, help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument("--only", default="", help="only the rows whose name holds this text")
    parser.add_argument("--minutes", type=float, help=f"a time limit; by default {GPU_MINUTES} on a GPU, none on a CPU")
    args = parser.parse_args()
    if unknown := set(args.sections) - SECTIONS.keys():
        parser.error(f"no section {unknown.pop()}")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Numba already runs one run per core.
    platform, report = alone(_machine)
    minutes = args.minutes or (float("inf") if platform == "cpu" else GPU_MINUTES)
    deadline, wrong = time.monotonic() + 60 * minutes - _ROW_SECONDS, False
    print(report)
    for section in args.sections:
        found = []
        for name in (name for name in alone(_rows, section) if args.only in name):
            if time.monotonic() > deadline:
                print(f"\nOut of time at {section}: {name}. Run the other sections by name.")
                return wrong
            found.append(alone(_row, section, name))
            if len(found) == 1:
                print()
                line([section, *found[0]])
                line(["---"] * (len(found[0]) + 1))
            line([name, *found[-1].values()])
            wrong |= "WRONG" in found[-1].values()
        for column in (name for row in found[:1] for name in row if name.startswith("against")):
            if ratios := [row[column] for row in found if row[column]]:
                print(f"\n{column}: geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    return wrong


if __name__ == "__main__":
    raise SystemExit(main())
