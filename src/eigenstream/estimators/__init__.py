"""The scikit-learn classes: parameters, docstrings and attributes, round a `Fit`."""
