"""How long a command on a small file takes, against the import of SciPy's linear algebra."""

import compileall
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import eigenstream as es
from benchmarks.harness import Bench, table

BASELINE = "import scipy.linalg"
COMMANDS = ("pca small.npy -o m.npz --overwrite", "info m.npz", "--help")


def run(bench: Bench) -> None:
    np.save(bench.folder / "small.npy", np.random.default_rng(0).normal(size=(400, 20)))
    # An installed package has its bytecode, as SciPy does.
    compileall.compile_dir(Path(es.__file__).parent, quiet=1)

    def python(*arguments: str) -> None:
        line = [sys.executable, *arguments]
        subprocess.run(line, check=True, capture_output=True, cwd=bench.folder)

    commands = {line: partial(python, "-m", "eigenstream", *line.split()) for line in COMMANDS}
    times = bench.in_turns({BASELINE: partial(python, "-c", BASELINE), **commands})
    rows = [
        (name, f"{it.seconds:.2f}", f"{it.seconds / times[BASELINE].seconds:.2f}")
        for name, it in times.items()
    ]
    table("A new process, on 400 × 20 values", ["command", "seconds", "ratio"], rows)
