"""The mergeable sums, and the block kernels that make them."""
