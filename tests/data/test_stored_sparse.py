import anndata
import h5py
import pytest
import scipy.sparse

import eigenstream as es


def test_a_damaged_matrix_can_be_written_again_while_its_error_is_kept():
    cells = anndata.AnnData(scipy.sparse.random(300, 200, 0.5, "csr", random_state=0))
    cells.write_h5ad("a.h5ad", compression="gzip")
    with h5py.File("a.h5ad") as file:
        chunk = file["X/indices"].id.get_chunk_info(1)
    with open("a.h5ad", "r+b") as file:  # noqa: PTH123
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    with pytest.raises(es.InputError, match="cannot be read") as kept:
        es.PCA(2).fit("a.h5ad")
    cells.write_h5ad("a.h5ad")
    assert "a.h5ad" in str(kept.value)
    assert es.PCA(2).fit("a.h5ad").n_samples_seen_ == 300
