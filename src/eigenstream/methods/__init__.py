"""A file to a method, which solves sums, with the linear algebra that methods share."""
