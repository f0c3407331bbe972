"""The methods: for each, where its record is, and the command that fits it."""

import pkgutil
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from eigenstream.methods.base import Method


class Entry(NamedTuple):
    record: str
    """The module and the name of its `Method`, which is imported when it is needed."""
    command: str
    summary: str
    variant: str = ""
    """What --method calls it, if its command has several; or its own flag, if one has no name."""


_PLS = "Find the directions of two inputs that covary most (PLS-SVD, or MCA), or regress on them."
_NOT_LINEAR = "Find coordinates that follow structure which is not linear."

METHODS = {
    "PCA": Entry("pca:PcaMethod", "pca", "Find the principal components."),
    "LDA": Entry(
        "lda:LdaMethod", "lda", "Find the directions that separate classes, and a classifier."
    ),
    "QDA": Entry("qda:QdaMethod", "qda", "Fit a classifier with a covariance for each class."),
    "CCA": Entry("cca:CcaMethod", "cca", "Find the most correlated directions of two inputs."),
    "PLSSVD": Entry("pls:PlsMethod", "pls", _PLS),
    "PLSRegression": Entry("pls_regression:PlsRegressionMethod", "pls", _PLS, "regression"),
    "TICA": Entry(
        "tica:TicaMethod",
        "tica",
        "Find the directions that change most slowly. Each file is a trajectory.",
    ),
    "KernelPCA": Entry("kernel:KernelPcaMethod", "embed", _NOT_LINEAR, "kernel-pca"),
    "KernelLDA": Entry("kernel:KernelLdaMethod", "embed", _NOT_LINEAR, "kernel-lda"),
    "Isomap": Entry("manifold:IsomapMethod", "embed", _NOT_LINEAR, "isomap"),
    "LocallyLinearEmbedding": Entry("manifold:LleMethod", "embed", _NOT_LINEAR, "lle"),
    "LaplacianEigenmaps": Entry("manifold:LaplacianMethod", "embed", _NOT_LINEAR, "laplacian"),
}


@cache
def method_named(name: str) -> "type[Method]":
    """Return the record of the method whose class has this name."""
    return pkgutil.resolve_name(f"{__package__}.{METHODS[name].record}")
