from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import isotrope
from isotrope import IsotropeError
from isotrope._io.recognise import as_rows

X = np.arange(70.0).reshape(10, 7)


def scan(data, size=3):
    blocks = list(as_rows(data).blocks(size))
    assert [block.start for block in blocks] == list(range(0, size * len(blocks), size))
    parts = [b.values.toarray() if sparse.issparse(b.values) else b.values for b in blocks]
    return np.concatenate(parts)


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f2", "f4", ">f8", "g", "O"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[::2, :, ::-2]])
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_real_array_is_flattened_in_c_order(dtype, view, order):
    array = np.arange(120).reshape(10, 3, 4).astype(dtype, order=order)[view]
    rows = as_rows(array)
    assert rows.shape == array.shape
    assert rows.dtype.isnative
    assert scan(array).dtype == rows.dtype
    assert_array_equal(scan(array), array.reshape(len(array), -1))
    assert_array_equal(rows, array)


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X[::2, 1:]])
def test_blocks_and_matrix_are_the_arrays_own_memory(array):
    rows = as_rows(array)
    assert rows.resident
    assert np.shares_memory(np.asarray(rows), array)
    assert all(np.shares_memory(block.values, array) for block in rows.blocks(2))


def test_a_vector_is_samples_without_axes():
    assert as_rows(X[0]).shape == (7,)
    assert_array_equal(scan(X[0]), X[:1].T)


@pytest.mark.parametrize("use", [isotrope.fit, isotrope.Moments.of])
@pytest.mark.parametrize("vector", [X[0], list(X[0])])
def test_one_vector_is_not_fitted(use, vector):
    with pytest.raises(IsotropeError, match=r"(?s)one vector.*reshape\(-1, 1\)"):
        use(vector)
    assert use(np.reshape(vector, (-1, 1))).n_samples == 7


def test_one_sample_given_as_a_column_is_told_to_become_a_row():
    model, column = isotrope.fit(X, 1), X[:1].T
    for data in (column, pd.DataFrame(column)):
        with pytest.raises(IsotropeError, match="make it a row"):
            model.transform(data)
        assert model.transform(data.T).shape == (1, 1)
    with pytest.raises(IsotropeError, match=r"(?s)one vector of 10.*one sample of 7 values"):
        model.transform(X[:, 0])


@pytest.mark.parametrize("convert", [lambda masked: masked, np.ma.MaskedArray.tolist])
def test_missing_cells_do_not_cost_long_integers_their_digits(rng, convert):
    small, mask = rng.integers(0, 50, (30, 2)), np.arange(60).reshape(30, 2) == 0
    with pytest.raises(IsotropeError, match="last digits"):
        isotrope.fit(convert(np.ma.masked_array(small + 2**60, mask)), missing="drop")
    # Rounding is harmless where the values lie far apart.
    spread = small * 2**56 + 1
    model = isotrope.fit(convert(np.ma.masked_array(spread, mask)), missing="drop")
    assert_allclose(model.eigenvalues, np.linalg.eigvalsh(np.cov(spread[1:].T))[::-1])


@pytest.mark.parametrize("value", [-1, 2_000_000_000])
@pytest.mark.parametrize(
    ("layout", "part", "position"),
    [
        *[(layout, "indices", -1) for layout in ("csr", "csc", "bsr")],
        *[(layout, "indptr", position) for layout in ("csr", "csc") for position in (0, 2, -1)],
        ("coo", "row", 3),
        ("coo", "col", 3),
    ],
)
def test_corrupt_sparse_indices_are_refused(layout, part, position, value):
    matrix = sparse.csr_array(X).asformat(layout)
    getattr(matrix, part)[position] = value
    for use in (isotrope.fit, isotrope.fit(X).transform):
        with pytest.raises(IsotropeError, match="corrupt"):
            use(matrix)


def test_masked_cells_are_missing():
    masked = np.ma.masked_equal(X.astype(np.int16), 30)
    assert_array_equal(scan(masked), np.where(X == 30, np.nan, X))
    assert_array_equal(scan(list(masked)), np.where(X == 30, np.nan, X))
    assert masked.data[4, 2] == 30


def test_python_numbers_are_read_and_none_is_missing():
    assert_array_equal(scan([[1, Decimal("2.5")], [None, True]]), [[1, 2.5], [np.nan, 1]])
    assert_array_equal(scan([[1, pd.NA]]), [[1, np.nan]])


def test_equal_arrays_in_a_list_or_an_object_array_are_samples():
    cells = np.empty(10, object)
    cells[:] = list(X)
    assert_array_equal(scan(cells), X)
    assert as_rows([X, X, X]).shape == (3, 10, 7)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X + 1j, "complex"),
        (sparse.csr_array(X + 1j), "complex"),
        (X.astype(str), "text"),
        (np.array([[1, "2"]], object), r"'2' at index \[0, 1\]"),
        (X.astype("m8[s]"), "timedelta"),
        (np.zeros(3, "f4,f4"), "records"),
        (np.zeros((3, 0)), "no features"),
        (np.float64(3), "single value"),
        ([[1, 2], [3, 4], [5]], "Row 2 has 1 values"),
        ({"a": [1, 2]}, "type dict"),
        ([[10**400]], "too large"),
        (None, "NoneType"),
    ],
)
def test_what_is_no_array_of_real_numbers_is_refused(data, message):
    with pytest.raises(IsotropeError, match=message):
        as_rows(data)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix])
def test_every_sparse_format_gives_csr_blocks(layout, container):
    dense = X * (X % 5 == 0)
    rows = as_rows(container(dense).asformat(layout))
    assert rows.density == np.count_nonzero(dense) / dense.size
    assert isinstance(next(rows.blocks(4)).values, sparse.csr_array)
    assert_array_equal(scan(rows), dense)


def test_duplicate_sparse_entries_are_summed_in_a_copy():
    matrix = sparse.csr_matrix(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    assert_array_equal(as_rows(matrix).load().data, [2, 5])
    assert_array_equal(matrix.data, [1, 2, 4])
    assert_array_equal(matrix.indices, [1, 0, 1])


@pytest.mark.parametrize("chunks", [(4, 7), (10, 1)])
def test_chunked_stores_are_read_by_slices(tmp_path, chunks):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("x", data=X, chunks=chunks)
        for store in (dataset, pytest.importorskip("zarr").array(X, chunks=chunks)):
            assert not as_rows(store).resident
            assert_array_equal(scan(store), X)
            assert_array_equal(np.asarray(as_rows(store)), X)


def test_a_polars_series_of_vectors_is_samples():
    assert_array_equal(scan(pl.Series(X)), X)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts the resident pages of a map")
@pytest.mark.parametrize("wrap", [lambda mapped: mapped, np.asarray])
def test_scanning_a_memory_map_leaves_it_on_disk(tmp_path, wrap):
    np.save(tmp_path / "x.npy", np.ones((32_768, 512), np.float32))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    total = sum(block.values.sum() for block in as_rows(wrap(mapped)).blocks(1024))
    maps = psutil.Process().memory_maps()
    assert total == mapped.size
    assert sum(m.rss for m in maps if m.path == str(tmp_path / "x.npy")) < mapped.nbytes / 8


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_unsaved_changes_to_a_memory_map_survive_a_scan(tmp_path, mode):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    mapped += 1
    assert_array_equal(scan(mapped), X + 1)
    assert_array_equal(mapped, X + 1)


def test_fractions_are_refused_by_a_model_of_bytes_but_dark_pixels_are_not(rng):
    patches = isotrope.patches(rng.integers(0, 256, (60, 60, 3), np.uint8), 3, gray=True)
    model, values = isotrope.fit(patches, 2), np.asarray(patches)
    with pytest.raises(IsotropeError, match=r"floating-point, but .* 8-bit"):
        model.transform(values / 255)
    dark = np.asarray(isotrope.patches(rng.integers(0, 2, (60, 60, 3), np.uint8), 3, gray=True))
    for pixels in (values, dark):
        expected = (pixels.reshape(-1, 9) - model.mean) @ model.components.reshape(2, 9).T
        assert_allclose(model.transform(pixels), expected, atol=1e-3)


def test_a_wide_store_is_read_once():
    values, counts = np.random.default_rng(0).standard_normal((40, 300)), []

    class Counted:
        shape = values.shape

        def __getitem__(self, rows):
            counts.append(len(values[rows]))
            return values[rows]

    model = isotrope.fit(Counted(), 3, solver="gram")
    expected = np.linalg.eigvalsh(np.cov(values.T))[::-1]
    np.testing.assert_allclose(model.eigenvalues[:3], expected[:3], rtol=1e-10)
    assert sum(counts) == 1 + len(values)  # The first row shows the type.
