"""`eigenstream demo`: real data, from a file to a model to scores."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from sklearn.datasets import load_digits
from typer import Argument

import eigenstream as es
from eigenstream.cli import printing, steps
from eigenstream.cli.flags import Json, Overwrite, Running, Strict

_TRAINING_ROWS = 1400


def demo(
    folder: Annotated[
        Path | None, Argument(help="Keep the files here. By default they are removed afterwards.")
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    strict: Strict = False,
) -> None:
    run = Running(json=json, strict=strict)
    say = (lambda text: None) if json else print
    with tempfile.TemporaryDirectory() as scratch, steps.running(run):
        at = folder or Path(scratch)
        digits = load_digits()
        for part, rows in (("train", slice(_TRAINING_ROWS)), ("test", slice(_TRAINING_ROWS, None))):
            es.write(digits.images[rows].astype("u1"), at / f"{part}.zarr/X", overwrite=overwrite)
            es.write(digits.target[rows], at / f"{part}.zarr/y", overwrite=overwrite)
        say("Stored 1,797 handwritten digits (UCI, by Alpaydin and Kaynak) as Zarr arrays.")

        say("\n$ eigenstream pca train.zarr -k 10 -o pca.npz --scores scores.zarr")
        pca = es.PCA(10).fit(at / "train.zarr")
        pca.save(at / "pca.npz", overwrite=overwrite)
        es.write(pca.transform(at / "train.zarr"), at / "scores.zarr", overwrite=overwrite)
        printing.show_model(pca.__fit__(), Running(quiet=json))
        say("\n$ eigenstream info scores.zarr")
        scores = es.open(at / "scores.zarr")
        scores.info = replace(scores.info, name="scores.zarr")
        printing.show_source(scores, Running(quiet=json))

        say("\n$ eigenstream lda train.zarr --labels y -o lda.npz")
        lda = es.LDA().fit(at / "train.zarr", "y")
        lda.save(at / "lda.npz", overwrite=overwrite)
        printing.show_model(lda.__fit__(), Running(quiet=json))
        accuracy = lda.score(at / "test.zarr", "y")
        facts = printing.model_facts(pca.__fit__()) | {"accuracy": accuracy}
        printing.show(facts, f"\nAccuracy on the digits of test.zarr: {accuracy:.1%}", run)
        kept = f"The files are in {at.absolute()}"
        say(kept if folder else "To keep the files: eigenstream demo FOLDER")
