"""Made-up counts, and AnnData files as old versions of anndata wrote them."""

import h5py
import numpy as np
import scipy.sparse


def counts(n=300, d=20, filled=0.3, seed=0):
    """Return CSR counts in float32, in which some genes are much more active than others."""
    rng = np.random.default_rng(seed)
    values = (1 + rng.poisson(np.linspace(1, 9, d), (n, d))) * (rng.random((n, d)) < filled)
    return scipy.sparse.csr_array(values.astype(np.float32))


def even_counts(n, d, per_row, seed=0):
    """Return large CSR counts quickly, with as many entries in each row."""
    rng, step = np.random.default_rng(seed), d // per_row
    columns = rng.integers(step, size=(n, per_row), dtype=np.int32)
    columns += np.arange(per_row, dtype=np.int32) * step
    values = rng.integers(1, 9, n * per_row, dtype=np.uint8).astype(np.float32)
    pointers = np.arange(n + 1, dtype=np.int32) * per_row
    return scipy.sparse.csr_array((values, columns.ravel(), pointers), shape=(n, d))


def write_before_0_7(path, X, codes, categories):
    """Write tables as arrays of records, with the categories of obs/kind in uns."""
    n, d = X.shape
    with h5py.File(path, "w") as file:
        for name in ("X", "raw.X"):
            matrix, group = scipy.sparse.csr_array(X), file.create_group(name)
            group.attrs.update(h5sparse_format=np.bytes_("csr"), h5sparse_shape=X.shape)
            group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
        cells, genes = ([f"{it}{i}".encode() for i in range(m)] for it, m in (("c", n), ("g", d)))
        file["obs"] = np.rec.fromarrays([cells, codes.astype("i1")], names="index,kind")
        file["var"] = np.rec.fromarrays([genes, np.arange(d) % 2 == 0], names="index,chosen")
        file["raw.var"] = np.rec.fromarrays([[b"raw" + gene for gene in genes]], names="index")
        file["obsm"] = np.array([(row,) for row in X], [("X_old", "f8", (d,))])
        file["uns/kind_categories"] = categories
