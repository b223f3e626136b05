"""Run every experiment. With `--out docs/figures`, that regenerates every figure in the docs."""

import subprocess
import sys
from pathlib import Path

from common import options

options(__doc__)
for script in sorted(Path(__file__).parent.glob("*.py")):
    if script.name not in ("all_figures.py", "common.py"):
        print(f"== {script.name}", flush=True)
        subprocess.run([sys.executable, script, *sys.argv[1:]], check=True)
