"""Run benchmark suites, one after another. Nothing else should be running on the machine."""

import argparse
import pkgutil
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import Bench

# This one writes 32 GB, so it runs only when it is named.
ON_REQUEST = "larger_than_memory"


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"any of {', '.join(names)}; all but {ON_REQUEST} by default"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the rows by this")
    parser.add_argument("--repeats", type=int, default=5, help="the runs to take the median of")
    parser.add_argument("--patience", type=float, default=0, help="stop a peer after these seconds")
    parser.add_argument("--plot", type=Path, help="draw the peers suite in this picture")
    parser.add_argument("--folder", type=Path, help="where to keep the data while it is needed")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"there is no suite {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    for name in arguments.suites or [name for name in names if name != ON_REQUEST]:
        with tempfile.TemporaryDirectory(prefix="eigenstream-", dir=arguments.folder) as folder:
            bench = Bench(
                Path(folder), arguments.scale, arguments.repeats, arguments.patience, arguments.plot
            )
            import_module(f"benchmarks.suites.{name}").run(bench)


if __name__ == "__main__":
    main()
