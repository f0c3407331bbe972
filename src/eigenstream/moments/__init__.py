"""Summaries of rows that merge, and the reductions that make them."""
