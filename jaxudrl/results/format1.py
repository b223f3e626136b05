"""States that were stored in format 1, in today's form."""

import numpy as np


def upgraded(leaves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return leaves
