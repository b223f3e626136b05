"""The options that every experiment takes."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt


def options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small size, to see that it runs")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder for the figure")
    return parser.parse_args()


def panels(count: int) -> list[plt.Axes]:
    """A row of axes."""
    return list(plt.subplots(1, count, figsize=(4.6 * count, 3.6), layout="constrained", squeeze=False)[1][0])
