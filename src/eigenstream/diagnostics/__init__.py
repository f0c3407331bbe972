"""Advice on whether and how far to reduce, the held-out figures behind it, and the report."""
