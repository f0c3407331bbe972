"""Each module has `run(bench)`, which makes its data, measures and prints its tables."""
