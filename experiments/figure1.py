"""Figure 1 of Štrupl et al. (2022), panel for panel."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from common import options

from jaxudrl.demo import figure1

args = options(__doc__)
with TemporaryDirectory() as scratch:
    for name, mean, half_width, closed_form in figure1(Path(scratch), seeds=16 if args.quick else 1024):
        print(f"{name}: {mean:.4f} +/- {half_width:.4f}, closed form {closed_form:.4f}")
    args.out.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(scratch, "figure1.png"), args.out)
