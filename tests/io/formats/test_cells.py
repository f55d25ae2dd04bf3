"""tests/data/cells.h5ad holds made-up counts. anndata 0.12 wrote it, after scanpy 1.11's PCA."""

import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import isotrope
from isotrope import IsotropeError
from isotrope._io.formats import stored_sparse
from tests.cli.running import read_csv, refusal, run
from tests.servers import web_server

GENES = [f"MT-{i}" for i in range(4)] + [f"G{i}" for i in range(20)]
CELLS = [f"AAC{i}-1" for i in range(90)]


@pytest.fixture(autouse=True)
def _beside_the_file(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "data" / "cells.h5ad", tmp_path)
    monkeypatch.chdir(tmp_path)


def stored(key):
    with h5py.File("cells.h5ad") as file:
        return file[key][:]


def save(matrix, genes=None, path="other.h5ad", **settings):
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        for name in ("data", "indices", "indptr"):
            group.create_dataset(name, data=getattr(matrix, name), **settings)
        file.create_group("obs")
        file["var/_index"] = genes or list(map(str, range(matrix.shape[1])))
    return path


def assert_as_scanpy(model, scores):
    assert_allclose(model.eigenvalues[:5], stored("uns/pca/variance"), rtol=1e-5)
    signs = np.sign(np.diag(model.components @ stored("varm/PCs")))
    assert_allclose(scores * signs, stored("obsm/X_pca"), atol=1e-4)


def test_a_file_gives_what_scanpy_gives():
    model = isotrope.fit("cells.h5ad", 5)
    assert model.feature_names == GENES
    assert_as_scanpy(model, model.transform("cells.h5ad"))


def test_a_file_on_the_web_gives_the_same(tmp_path):
    pytest.importorskip("fsspec")
    with web_server(tmp_path, ranges=True) as url:
        model = isotrope.fit(f"{url}/cells.h5ad", 5)
        assert_as_scanpy(model, model.transform(f"{url}/cells.h5ad"))


@pytest.mark.parametrize("backed", [None, "r"])
def test_an_anndata_gives_what_scanpy_gives(backed):
    data = pytest.importorskip("anndata").read_h5ad("cells.h5ad", backed=backed)
    model = isotrope.fit(data, 5)
    assert model.feature_names == GENES
    assert_as_scanpy(model, model.transform(data))
    assert_allclose(
        model.transform(data[5:20, GENES[::-1]]), model.transform(data)[5:20], atol=1e-5
    )
    counts = isotrope.read(data, key="counts", columns="MT-*")
    assert_array_equal(counts, stored("layers/dense")[:, :4])
    with pytest.raises(IsotropeError, match='"X", "counts"'):
        isotrope.read(data, key="spliced")


@pytest.mark.parametrize("key", ["counts", "layers/counts", "dense"])
def test_a_layer_has_the_genes_and_the_cells(key):
    rows = isotrope.read("cells.h5ad", key=key, columns=["G3:G5", "MT-*"])
    assert rows.layout.names == ("G3", "G4", "G5", *GENES[:4])
    assert (rows.density is None) == (key == "dense")
    assert_array_equal(rows, stored("layers/dense")[:, [7, 8, 9, 0, 1, 2, 3]])
    assert [cell for it in rows.blocks(7) for cell in it.carried["cell"].to_pylist()] == CELLS


def test_commands_carry_the_cells_and_find_the_genes():
    run("fit cells.h5ad -k 3 --key counts --columns 'G*' -o model")
    run("transform model cells.h5ad --key counts -o scores.csv")
    run("transform model cells.h5ad --key counts -o scores.parquet")
    expected = isotrope.PCA(3).fit_transform(stored("layers/dense")[:, 4:])
    assert read_csv("scores.csv")["cell"] == CELLS == list(pd.read_parquet("scores.parquet").cell)
    assert_allclose(np.array(read_csv("scores.csv")["pc3"], float), expected[:, 2], atol=1e-4)
    save(sparse.csr_array(stored("layers/dense")[:, :-1]), GENES[:-1])
    assert '"G19"' in refusal("transform model other.h5ad -o out.csv")


def test_genes_in_another_order_are_matched():
    counts = stored("layers/dense")
    model = isotrope.fit(isotrope.read("cells.h5ad", key="counts"), 3)
    other = save(sparse.csr_array(counts[:, ::-1]), GENES[::-1])
    assert_allclose(model.transform(other), model.transform(counts), atol=1e-5)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("density", [0, 0.02, 0.4])
def test_a_matrix_of_many_pieces_is_read_exactly(rng, monkeypatch, form, transpose, density):
    monkeypatch.setattr(stored_sparse, "_PIECE_VALUES", 20)
    matrix = sparse.random_array((70, 40), density=density, format=form, rng=rng)
    expected = matrix.toarray().T if transpose else matrix.toarray()
    rows = isotrope.read(save(matrix), transpose=transpose)
    for each in (rows, rows, pickle.loads(pickle.dumps(rows))):
        assert_array_equal(sparse.vstack([it.values for it in each.blocks(9)]).toarray(), expected)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "u2", "?"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_chunks_are_found_wherever_they_lie(rng, dtype, compression):
    matrix = sparse.csr_array(rng.poisson(0.5, (60, 30))).astype(np.dtype(dtype).newbyteorder("="))
    with h5py.File(save(matrix, chunks=(7,), compression=compression), "a") as file:
        del file["X/data"]
        data = file.create_dataset(
            "X/data", (matrix.nnz,), dtype, chunks=(7,), compression=compression
        )
        for start in rng.permutation(range(0, matrix.nnz, 21)):
            data[start : start + 21] = matrix.data[start : start + 21]
            file.flush()
    blocks = isotrope.read("other.h5ad").blocks(11)
    assert_array_equal(sparse.vstack([it.values for it in blocks]).toarray(), matrix.toarray())


def test_unsorted_and_repeated_indices_are_summed_on_every_pass():
    matrix = sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    rows = isotrope.read(save(matrix))
    for _ in range(2):
        assert_array_equal(next(rows.blocks(2)).values.data, [2, 4, 4])


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(("member", "value"), [("indices", 9), ("indices", -1), ("indptr", 99)])
def test_indices_out_of_bounds_are_refused(form, member, value):
    with h5py.File(save(sparse.eye_array(5, format=form)), "a") as file:
        file["X"][member][2] = value
    with pytest.raises(IsotropeError, match="damaged"):
        isotrope.fit("other.h5ad")


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_the_matrix_is_never_held_whole(rng, monkeypatch, form):
    monkeypatch.setattr(stored_sparse, "_PIECE_VALUES", 1 << 15)
    matrix = sparse.csr_array(rng.random((5000, 300), np.float32)).asformat(form)
    rows = isotrope.read(save(matrix, chunks=True))
    tracemalloc.start()
    total = sum(block.values.sum(dtype="f8") for block in rows.blocks(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == pytest.approx(matrix.sum(dtype="f8"))
    assert peak < matrix.data.nbytes / 2


@pytest.mark.parametrize("form", ["records", "nullable", "categorical"])
def test_other_versions_of_anndata_name_their_genes(form):
    with h5py.File("cells.h5ad", "a") as file:
        del file["var"]
        if form == "records":
            file["var"] = np.array([(gene,) for gene in GENES], [("index", "S9")])
        elif form == "nullable":
            file.update({"var/symbol/values": GENES, "var/symbol/mask": np.zeros(24, bool)})
        else:
            file.update(
                {"var/symbol/categories": GENES[::-1], "var/symbol/codes": np.arange(24)[::-1]}
            )
        file["var"].attrs["_index"] = "symbol"
    assert isotrope.fit("cells.h5ad", 2).feature_names == GENES


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_share_a_sorted_matrix(rng):
    matrix = sparse.random_array((300, 20), density=0.3, format="csc", rng=rng)
    code = f"""
import multiprocessing, numpy as np, isotrope
expected = np.asarray(rows := isotrope.read({str(save(matrix))!r}))
def is_right(_):
    return all((b.values == expected[b.start : b.start + 10]).all() for b in rows.blocks(10))
with multiprocessing.get_context("fork").Pool(4) as pool:
    assert all(pool.map(is_right, range(200), 10))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
