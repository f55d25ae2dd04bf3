import os
import re
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse
from threadpoolctl import threadpool_info

import isotrope
from isotrope import IsotropeError
from isotrope._base.threads import allowed_threads
from isotrope._io.recognise import as_rows
from tests.support import covariance, distance, gaussian, reference_pca


@pytest.mark.parametrize("solver", ["scatter", "qr", "gram", "krylov"])
def test_split_columns_and_empty_blocks_give_the_reference(rng, client, solver):
    X = (gaussian(rng, 200, 12) + 1e6).reshape(200, 3, 4)
    array = da.from_array(X, ((0, 70, 1, 0, 129), (1, 2), (3, 1)))
    model = isotrope.fit(array, 4, solver=solver, scale="maxabs")
    expected = reference_pca(X, scale="maxabs")
    assert model.sample_shape == (3, 4)
    assert_allclose(model.eigenvalues[:4], expected.eigenvalues[:4], rtol=1e-8)
    assert_allclose(model.components, expected.components[:4], atol=1e-7)


@pytest.mark.parametrize("whiten", ["pca", "zca"])
def test_rows_of_unknown_number_go_there_and_back_lazily(rng, client, whiten):
    X, kept = gaussian(rng, 200, 6).reshape(200, 2, 3), np.arange(200) % 100 >= 55
    array = da.from_array(X, (50, 1, 3))[da.from_array(kept, 50)]
    model = isotrope.fit(array, whiten=whiten)
    Z = model.transform(array)
    assert isinstance(Z, da.Array)
    assert distance(covariance(Z.compute()), np.eye(6)) < 1e-9
    assert_allclose(model.inverse_transform(Z).compute(), X[kept], atol=1e-12)
    assert_allclose(model.reconstruct(array, out=np.empty((90, 2, 3))), X[kept], atol=1e-12)


def test_large_float32_data_keep_the_float32_route(client):
    noise = da.random.default_rng(0).standard_normal((40_000, 160), chunks=(9000, -1))
    array = noise.astype(np.float32) + 100
    model = isotrope.fit(array, whiten="pca")
    assert (model.plan.precision, model.plan.passes) == ("float32", 1)
    assert distance(covariance(model.transform(array).compute()), np.eye(160)) < 1e-3


def test_sparse_blocks_and_single_values_are_rows_too(rng):
    X = gaussian(rng, 90, 5) * (rng.random((90, 5)) < 0.3)
    array = da.from_array(X, (40, -1)).map_blocks(sparse.csr_array)
    model = isotrope.fit(array, 2, solver="krylov")
    assert_allclose(model.eigenvalues[:2], reference_pca(X).eigenvalues[:2])
    assert_allclose(model.transform(array).compute(), model.transform(X), atol=1e-12)
    column = dd.from_pandas(pd.Series(X[:, 0]), 3)
    whitened = isotrope.fit(column, whiten="pca").transform(column).compute()
    assert_allclose(whitened[:, 0], (X[:, 0] - X[:, 0].mean()) / X[:, 0].std(ddof=1))


@pytest.mark.parametrize("kind", ["COO", "GCXS"])
def test_blocks_of_the_sparse_package_stay_sparse(rng, kind):
    X = np.where(rng.random((90, 5)) < 0.3, gaussian(rng, 90, 5), 0)
    convert = getattr(pytest.importorskip("sparse"), kind).from_numpy
    array = da.from_array(X, (40, 3)).map_blocks(convert, meta=convert(X[:0, :0]))
    assert as_rows(array).density < 0.5
    model = isotrope.fit(array, 2)
    assert_allclose(model.eigenvalues[:2], reference_pca(X).eigenvalues[:2])
    assert_allclose(model.transform(array).compute(), model.transform(X), atol=1e-12)


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_a_frame_keeps_its_index_and_carried_columns(rng, client, missing):
    frame = pd.DataFrame(gaussian(rng, 100, 3), np.arange(100) * 2, ["a", "b", "c"])
    frame = frame.assign(id=np.arange(100), name=pd.array(["x", "y"] * 50, "string[pyarrow]"))
    frame.loc[150, "b"] = np.nan
    lazy = dd.from_pandas(frame, 5)
    frame, lazy = frame[frame.id >= 45], lazy[lazy.id >= 45]
    model, expected = (isotrope.fit(data, 2, missing=missing) for data in (lazy, frame))
    assert model.feature_names == ["a", "b", "c"]
    result = model.transform(lazy[["name", "c", "id", "b", "a"]])
    wanted = expected.transform(frame[["name", "c", "id", "b", "a"]])
    assert_frame_equal(result.compute(), wanted)
    assert_frame_equal(result[["pc2"]].compute(), wanted[["pc2"]])
    assert result.divisions == lazy.divisions


def test_a_column_of_vectors_stays_one(rng):
    X = gaussian(rng, 60, 5, dtype=np.float32)
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(pd.DataFrame({"n": np.arange(60), "embedding": list(X)}), 3)
        lazy = lazy[lazy.n >= 25]
        model = isotrope.fit(lazy, 2)
        results = (
            model.transform(lazy).compute().embedding,
            model.transform(lazy.embedding).compute(),
        )
    for result in results:
        assert_allclose(np.stack(result), isotrope.fit(X[25:], 2).transform(X[25:]), atol=1e-6)


def test_errors_name_the_block(rng, client):
    X = gaussian(rng, 100, 3)
    model = isotrope.fit(X)
    X[57, 2] = np.nan
    with pytest.raises(IsotropeError, match=r"Block 2 of the Dask array.*row 7, column 2"):
        isotrope.fit(da.from_array(X, 25))
    with pytest.raises(IsotropeError, match="Block 2 of the Dask array"):
        model.transform(da.from_array(X, 25)).compute()
    with pytest.raises(IsotropeError, match=r"Partition 1 of the Dask frame.*row 7"):
        model.transform(dd.from_pandas(pd.DataFrame(X), 2)).compute()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sample_weight": np.ones(4)}, "sample_weight cannot"), ({"device": "cpu"}, "device")],
)
def test_what_a_cluster_cannot_do_is_refused(options, message):
    with pytest.raises(IsotropeError, match=message):
        isotrope.fit(da.ones((4, 2)), **options)


def test_no_rows_are_refused():
    lazy = dd.from_pandas(pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]}), 2)
    with pytest.raises(IsotropeError, match="at least two rows"):
        isotrope.fit(lazy[lazy.a > 9])


def test_each_task_keeps_to_one_core():
    def threads(_):
        blas = [pool for pool in threadpool_info() if re.search("numpy|mkl", pool["filepath"])]
        return max(allowed_threads(), *(pool["num_threads"] for pool in blas))

    before = threads(None)
    assert as_rows(da.ones((8, 2), chunks=2)).reduce(threads, max) == 1
    assert threads(None) == before


def test_a_worker_may_die_during_the_fit(rng, client, tmp_path):
    def die_once(block, block_id=None):
        if block_id[0] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return block

    X = gaussian(rng, 800, 10)
    model = isotrope.fit(da.from_array(X, 100).map_blocks(die_once, meta=X[:0]))
    assert (tmp_path / "died").exists()
    assert model.n_samples == 800
    assert_allclose(model.eigenvalues, reference_pca(X).eigenvalues, rtol=1e-10)


def test_neither_dask_nor_torch_is_imported_for_other_data():
    script = (
        "import sys, isotrope, isotrope._cli.fit, isotrope._cli.mapping\n"
        "isotrope.fit(iter([[[1, 2], [3, 5]]])).transform([[1, 2]])\n"
        "assert not {'dask', 'distributed', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_wide_data_need_no_square_of_their_width(rng, client):
    X = gaussian(rng, 20, 30).repeat(300, axis=1)
    model = isotrope.fit(da.from_array(X, (5, 3000)), 0.9)
    assert model.plan.solver == "gram"
    assert_allclose(model.eigenvalues[:5], np.linalg.svdvals(X - X.mean(0))[:5] ** 2 / 19)


def test_numbers_that_start_late_in_a_text_column_are_not_passed_over(rng, client):
    frame = pd.DataFrame(rng.random((80, 2)), columns=["a", "b"])
    frame["late"] = pd.Series([None] * 40 + [str(x) for x in rng.random(40)], dtype=object)
    with pytest.raises(IsotropeError, match='column "late" holds numbers as text'):
        isotrope.fit(dd.from_pandas(frame, npartitions=2), missing="drop")


def test_a_series_of_numbers_held_as_objects_is_one_feature(client):
    values = [1.0, 2.0, 4.0, 8.0]
    with dask.config.set({"dataframe.convert-string": False}):
        model = isotrope.fit(dd.from_pandas(pd.Series(values, dtype=object), npartitions=2))
    assert_allclose(model.eigenvalues, [np.var(values, ddof=1)])
