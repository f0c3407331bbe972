"""Sources that are made of other sources, and so work on every format."""
