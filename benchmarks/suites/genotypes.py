"""From a PLINK .bed to a table of scores, beside plink2. Each is timed as a whole command."""

import shutil
import subprocess
import sys
from functools import partial

import numpy as np

from benchmarks.harness import Bench, table

K, PEOPLE, POPULATIONS = 10, 3000, 5


def run(bench: Bench) -> None:
    """The scale applies to the variants. plink2 needs an optimised BLAS to be a fair match."""
    variants, stem, scores = bench.rows(60_000), bench.folder / "cohort", bench.folder / "pcs.tsv"
    write_cohort(stem, PEOPLE, variants)
    steps = ["--missing", "mean", "--scale", "binomial", "-k", K, "--scores", scores, "--overwrite"]
    commands = {"eigenstream": [sys.executable, "-m", "eigenstream", "pca", f"{stem}.bed", *steps]}
    if shutil.which("plink2"):
        commands["plink2"] = ["plink2", "--bfile", stem, "--pca", K, "meanimpute", "--out", stem]
    times = bench.in_turns({name: partial(call, words) for name, words in commands.items()})
    lines = [[name, f"{timing.seconds:.1f}", "", ""] for name, timing in times.items()]
    if "plink2" in times:
        ours, theirs = (unit_scores(path) for path in (scores, f"{stem}.eigenvec"))
        ratio = times["eigenstream"].seconds / times["plink2"].seconds
        lines[0][2:] = f"{ratio:.2f}", f"{np.abs(np.abs(ours) - np.abs(theirs)).max():.0e}"
    title = f"{PEOPLE:,} people × {variants:,} variants with 1% missing, k = {K}"
    table(title, ["", "seconds", "ratio", "unit scores differ by"], lines)


def call(words):
    subprocess.run([str(word) for word in words], check=True, capture_output=True)


def unit_scores(path):
    scores = np.loadtxt(path, skiprows=1, usecols=range(2, 2 + K))
    return scores / np.linalg.norm(scores, axis=0)


def write_cohort(stem, people, variants):
    """Store a few populations, so that the later components are noise, as in a real cohort."""
    rng, population = np.random.default_rng(0), np.arange(people) % POPULATIONS
    with stem.with_suffix(".bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for start in range(0, variants, 1000):
            shape = min(1000, variants - start), people
            drift = rng.normal(0, 0.03, (shape[0], POPULATIONS))
            shares = (rng.uniform(0.1, 0.9, (shape[0], 1)) + drift).astype("f4")[:, population]
            counts = (rng.random((2, *shape), "f4") < shares).sum(axis=0, dtype="u1")
            codes = np.array([3, 2, 0], "u1")[counts]
            codes[rng.random(shape, "f4") < 0.01] = 1
            bed.write(sum(codes[:, i::4] << 2 * i for i in range(4)).tobytes())
    stem.with_suffix(".fam").write_text("".join(f"f{i} p{i} 0 0 0 -9\n" for i in range(people)))
    lines = (f"1\tv{j}\t0\t{j + 1}\tA\tC\n" for j in range(variants))
    stem.with_suffix(".bim").write_text("".join(lines))
