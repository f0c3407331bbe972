"""Pure functions from sums to directions."""
