import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import isotrope
from isotrope import IsotropeError

X = np.arange(60).reshape(12, 5)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(values, path="x.h5", **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values).attrs.update(attributes)
    return path


def eigenvalues(values):
    return np.linalg.svd(values - values.mean(0), compute_uv=False) ** 2 / (len(values) - 1)


@pytest.mark.parametrize("offset", [0.0, 280.0, 1e7])
def test_packed_values_are_unpacked_from_a_path_and_from_a_dataset(rng, offset):
    packed = (rng.normal(size=(200, 4)) * 500).astype(">i2")
    packed[3, 1] = -32767
    path = save(packed, "x.nc", _FillValue=np.int16(-32767), scale_factor=[0.01], add_offset=offset)
    expected = np.where(packed == -32767, np.nan, packed * 0.01 + offset)
    assert_array_equal(isotrope.read(path), expected)
    assert_array_equal(isotrope.read(path, transpose=True), expected.T)
    complete = np.delete(expected, 3, 0)
    with h5py.File(path) as file:
        for data in (path, file["x"]):
            with pytest.raises(IsotropeError, match="row 3, column 1"):
                isotrope.fit(data)
            model = isotrope.fit(data, missing="drop")
            assert_allclose(model.eigenvalues, eigenvalues(complete), rtol=1e-6)
            assert_allclose(model.mean, complete.mean(0), rtol=0, atol=1e-6)
            assert_allclose(model.transform(data), model.transform(expected), atol=1e-6)
        with pytest.raises(IsotropeError, match="NaN"):
            isotrope.PCA().fit(file["x"])


def test_the_rounding_of_packing_is_no_direction_to_whiten(rng):
    values = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 6))
    packed = np.rint(values / 0.001).astype("i2")
    assert isotrope.fit(save(packed, scale_factor=0.001, add_offset=280.0)).rank == 3
    assert isotrope.fit(save(packed)).rank == 6


@pytest.mark.parametrize(
    ("dtype", "cell", "attributes"),
    [
        ("f4", -999.9, {"missing_value": -999.9}),
        ("f8", -999.9, {"missing_value": np.float32(-999.9)}),
        ("f8", np.float32(1e20), {"_FillValue": np.float32(1e20)}),
        ("i4", -8, {"_FillValue": -9, "missing_value": [-7, -8]}),
        ("i2", -99, {"missing_value": np.bytes_("-99")}),
        ("u1", 255, {"_FillValue": np.uint8(255), "missing_value": "none"}),
        ("i2", -1, {"_FillValue": np.int16(-1), "_Unsigned": np.bytes_("true")}),
    ],
)
@pytest.mark.parametrize("row", [0, 11])
def test_markers_are_missing_cells(dtype, cell, attributes, row):
    stored, expected = X.astype(dtype), X.astype(float)
    stored[row, 2], expected[row, 2] = cell, np.nan
    path = save(stored, **attributes)
    assert_array_equal(isotrope.read(path), expected)
    model = isotrope.fit(path, missing="mean")
    assert_allclose(model.mean, np.nanmean(expected, axis=0), rtol=1e-6)


@pytest.mark.parametrize(
    "attributes",
    [{}, {"_FillValue": -1}, {"missing_value": np.nan}, {"scale_factor": 1, "add_offset": 0.0}],
)
def test_attributes_that_change_nothing_leave_the_values_as_stored(attributes):
    stored = (X + 196).astype("u1")
    assert_array_equal(np.asarray(isotrope.read(save(stored, **attributes))), stored, strict=True)


def test_unsigned_values_in_a_signed_type():
    path = save((X * 1000).astype("u2").view("i2"), _Unsigned="true", scale_factor=0.5)
    assert_array_equal(isotrope.read(path), X * 500)


@pytest.mark.parametrize(("fill", "expected"), [(9.969209968386869e36, np.nan), (None, 0)])
def test_cells_that_netcdf_never_wrote_are_missing(fill, expected):
    with h5py.File("x.nc", "w") as file:
        file.create_dataset("x", X.shape, "f4", fillvalue=fill)[:11] = X[:11]
    assert_array_equal(np.asarray(isotrope.read("x.nc"))[11], expected)


@pytest.mark.parametrize(("dtype", "fill"), [("u2", 65535), ("u4", 2**32 - 1), ("u8", 2**64 - 2)])
def test_the_largest_unsigned_values_are_missing_only_in_netcdf(dtype, fill):
    with h5py.File("x.nc", "w") as file:
        file.create_dataset("x", X.shape, dtype, fillvalue=fill)[:11] = X[:11]
    assert_array_equal(np.asarray(isotrope.read("x.nc"))[11], np.array(fill, dtype))
    with h5py.File("x.nc", "a") as file:
        file.attrs["_NCProperties"] = "version=2"
    assert_array_equal(isotrope.read("x.nc"), np.vstack([X[:11], np.full(5, np.nan)]))


@pytest.mark.parametrize("key", ["none", "one", "virtual", "sparse"])
def test_a_tiny_file_that_claims_a_trillion_rows_is_refused(key):
    shape = (10**12, 5)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("none", shape, "f4", chunks=X.shape)
        file.create_dataset("one", shape, "f4", chunks=X.shape)[:12] = X
        layout = h5py.VirtualLayout(shape, "i8")
        layout[:12] = h5py.VirtualSource(save(X, "a.h5"), "x", X.shape)
        file.create_virtual_dataset("virtual", layout)
        group = add_sparse(file, "sparse", sparse.csc_array(X))
        group.attrs.update({"encoding-type": "csc_matrix", "shape": shape})
    with pytest.raises(IsotropeError, match=r"claims the shape \(1000000000000, 5\)"):
        isotrope.read("x.h5", key=key)


def test_a_large_virtual_dataset_that_can_grow_is_opened():
    shape, unlimited = (10**5, 3000), h5py.h5s.UNLIMITED
    with h5py.File("a.h5", "w") as file:
        source = file.create_dataset("x", shape, "u1", maxshape=(None, 3000), chunks=(10**3, 3000))
        source[0] = 1
        layout = h5py.VirtualLayout(shape, "u1", maxshape=(None, 3000))
        layout[:unlimited] = h5py.VirtualSource(source)[:unlimited]
        file.create_virtual_dataset("virtual", layout)
    assert isotrope.read("a.h5", key="virtual").shape == shape


@pytest.mark.parametrize("scale", [[1.0, 2.0], "large", np.nan])
def test_a_scale_that_is_not_one_number_is_refused(scale):
    with pytest.raises(IsotropeError, match="scale_factor"):
        isotrope.read(save(X, scale_factor=scale))


def save_virtual(path, *sources):
    layout = h5py.VirtualLayout((12 * len(sources), 5), "i8")
    for index, source in enumerate(sources):
        layout[12 * index : 12 * index + 12] = h5py.VirtualSource(source, "x", X.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def test_a_virtual_dataset_needs_all_its_sources(tmp_path):
    (tmp_path / "run").mkdir()
    save(X, "run/a.h5"), save(-X, "run/b.h5")
    save_virtual("run/both.h5", "a.h5", "/moved/since/b.h5")
    save_virtual("outer.h5", "run/both.h5")
    rows = isotrope.read("run/both.h5")
    assert_array_equal(rows, np.vstack([X, -X]))
    for lose in (lambda path: h5py.File(path, "w").close(), lambda path: path.unlink()):
        lose(tmp_path / "run/b.h5")
        with h5py.File("run/both.h5") as file:
            for data in (rows, "run/both.h5", "outer.h5", file["x"]):
                with pytest.raises(IsotropeError, match=r"b\.h5, is gone"):
                    isotrope.fit(data)


def test_a_missing_compression_plugin_is_named():
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset(
            "x", X.shape, "f8", chunks=X.shape, compression=400, allow_unknown_filter=True
        )
        dataset.id.write_direct_chunk((0, 0), b"compressed")
    with pytest.raises(IsotropeError, match=r"(?s)filter 400.*pip install hdf5plugin"):
        isotrope.read("x.h5")


def add_sparse(file, name, matrix):
    group = file.create_group(name)
    group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
    return group


@pytest.mark.parametrize("path", ["cells.h5", "cells.h5ad"])
@pytest.mark.parametrize("form", ["dense", "csr", "csc"])
def test_anndata_gives_its_matrix_of_cells(path, form):
    with h5py.File(path, "w") as file:
        file.update({"obs/count": X[:, 0], "var/count": X[0], "obsm/X_umap": X[:, :2]})
        if form == "dense":
            file["X"] = X
        else:
            group = add_sparse(file, "X", sparse.csr_array(X).asformat(form))
            group.attrs.update({"encoding-type": f"{form}_matrix", "shape": X.shape})
    assert isotrope.read(path).schema.key == "X"
    assert_array_equal(isotrope.read(path), X)
    assert_array_equal(isotrope.read(path, key="obsm/X_umap"), X[:, :2])


def test_a_sparse_matrix_is_read_only_where_its_order_is_known():
    with h5py.File("x.h5", "w") as file:
        add_sparse(file, "matrix", sparse.csc_array(X.T))["shape"] = X.T.shape
    with pytest.raises(IsotropeError, match="CSR or CSC"):
        isotrope.read("x.h5")
    with h5py.File("x.h5", "a") as file:
        file["matrix/barcodes"] = [b"ACGT"] * len(X)
    assert_array_equal(isotrope.read("x.h5"), X)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_sparse_matrix_of_float16_is_read_with_its_rounding(form):
    matrix = sparse.csr_array(X).asformat(form)
    with h5py.File("x.h5", "w") as file:
        group = file.create_group("X")
        group.update(data=matrix.data.astype("f2"), indices=matrix.indices, indptr=matrix.indptr)
        group.attrs.update({"encoding-type": f"{form}_matrix", "shape": X.shape})
    rows = isotrope.read("x.h5")
    assert_array_equal(rows, X)
    assert rows.unit_roundoff == np.finfo("f2").eps / 2
    assert_allclose(isotrope.fit(rows, 1).eigenvalues[0], eigenvalues(X)[0], rtol=1e-5)


def test_octaves_matrices_keep_their_orientation():
    with h5py.File("x.h5", "w") as file:
        file["x/value"] = X.T
        file["x"].attrs["OCTAVE_NEW_FORMAT"] = 1
    assert_array_equal(isotrope.read("x.h5"), X)
