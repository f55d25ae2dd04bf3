import pickle
import zipfile
from functools import partial

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

from isotrope import IsotropeError, read

X = np.arange(60, dtype=np.float32).reshape(12, 5)
SPARSE = sparse.csc_array(X.astype(float) * (X % 4 == 0))


def save_hdf5(path, **options):
    def save(array):
        with h5py.File(path, "w") as file:
            file.create_dataset("group/x", data=array, **options)

    return save


def save_matlab_73(path, array):
    with h5py.File(path, "w", userblock_size=512) as file:
        if sparse.issparse(array):
            item = file.create_group("x")
            item.update(
                data=array.data, ir=array.indices.astype("u8"), jc=array.indptr.astype("u8")
            )
            item.attrs["MATLAB_sparse"] = np.uint64(array.shape[0])
        else:
            item = file.create_dataset("x", data=array.T)
        item.attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("note", data=np.ones((3, 2), "u2")).attrs["MATLAB_class"] = "char"
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big-endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "plain.npz": lambda path, x: np.savez(path, x=x, labels=np.arange(12), names=["a"]),
    "packed.npz": lambda path, x: np.savez_compressed(path, np.asfortranarray(x)),
    "plain.h5": lambda path, x: save_hdf5(path)(x),
    "packed.HDF5": lambda path, x: save_hdf5(path, compression="gzip")(x),
    "v4.mat": lambda path, x: io.savemat(path, {"x": x}, format="4" if x.ndim == 2 else "5"),
    "v5.mat": lambda path, x: io.savemat(path, {"x": x, "y": np.arange(12), "note": "text"}),
    "v73.mat": save_matlab_73,
}
SPARSE_SAVERS = {
    "csc.npz": sparse.save_npz,
    "coo.npz": lambda path, x: sparse.save_npz(path, x.tocoo()),
    "v5.mat": SAVERS["v5.mat"],
    "v73.mat": save_matlab_73,
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("shape", [(12, 5), (5, 3, 4)])
def test_dense_arrays_read_back_as_saved(tmp_path, name, transpose, shape):
    SAVERS[name](tmp_path / name, X.reshape(shape))
    expected = np.moveaxis(X.reshape(shape), -1, 0) if transpose else X.reshape(shape)
    opened = read(tmp_path / name, transpose=transpose)
    for rows in (opened, pickle.loads(pickle.dumps(opened))):
        assert rows.shape == expected.shape
        assert_array_equal(rows, expected)
        for block in rows.blocks(3):
            part = expected[block.start : block.start + 3]
            assert_array_equal(block.values, part.reshape(len(part), -1))
    assert opened.place(2, 1) == f"{tmp_path / name}, row 2, column 1"


def test_a_large_fortran_array_is_read_in_slabs(tmp_path, rng):
    array = rng.integers(0, 255, (40, 900_000), np.uint8).T
    np.save(tmp_path / "x.npy", array)
    blocks = [block.values for block in read(tmp_path / "x.npy").blocks(50_000)]
    assert np.array_equal(np.concatenate(blocks), array)


@pytest.mark.parametrize("name", SPARSE_SAVERS)
@pytest.mark.parametrize("transpose", [False, True])
def test_sparse_matrices_stay_sparse(tmp_path, name, transpose):
    SPARSE_SAVERS[name](tmp_path / name, SPARSE)
    rows = read(tmp_path / name, transpose=transpose)
    assert rows.density == SPARSE.nnz / X.size
    assert_array_equal(rows, SPARSE.toarray().T if transpose else SPARSE.toarray())


@pytest.mark.parametrize(
    ("indices", "indptr"), [([0, 99], [0, 1, 2]), ([0, -1], [0, 1, 2]), ([0, 1], [0, 9, 0])]
)
def test_sparse_indices_out_of_bounds_are_refused(tmp_path, indices, indptr):
    members = {"format": b"csr", "shape": (2, 2), "data": [1.0, 2.0]}
    np.savez(tmp_path / "x.npz", indices=indices, indptr=indptr, **members)
    with pytest.raises(IsotropeError, match="damaged"):
        read(tmp_path / "x.npz")


def save_two_in_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(
    ("name", "save"),
    [("x.npz", np.savez), ("x.h5", save_two_in_hdf5), ("x.mat", lambda p, **a: io.savemat(p, a))],
)
def test_a_key_chooses_among_matrices(tmp_path, name, save):
    save(tmp_path / name, train=X, test=X[:3])
    opened = partial(read, tmp_path / name)
    assert_array_equal(opened(key="test"), X[:3])
    with pytest.raises(IsotropeError, match=r'(?s)several arrays.*"train", "test".\n.*key='):
        opened()
    with pytest.raises(IsotropeError, match='named "valid"'):
        opened(key="valid")
    save(tmp_path / name, train=X, labels=X[:, 0])
    save(tmp_path / f"more-{name}", train=X)
    assert opened().schema.key == read(tmp_path).schema.key == "train"
    save(tmp_path / name, height=X[:, 0], weight=X[:, 1])
    with pytest.raises(IsotropeError, match="no matrix"):
        opened()


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[:200], "cut short"),
        (lambda content: b"a,b\n1,2\n" * 40, "not a"),
        (lambda content: b"PAR1" + bytes(range(200)), "really a .parquet"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_files_are_named(tmp_path, name, damage, message):
    path = tmp_path / name
    SAVERS[name](path, X)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(IsotropeError, match=message) as caught:
        np.asarray(read(path))
    assert name in str(caught.value)


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez)])
@pytest.mark.parametrize(("array", "message"), [(X.astype(object), "pickled"), (X + 1j, "complex")])
def test_pickles_and_complex_numbers_are_refused(tmp_path, name, save, array, message):
    save(tmp_path / name, array)
    with pytest.raises(IsotropeError, match=f"{name}.* {message}"):
        read(tmp_path / name)


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 768)}
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", header["shape"], "f8", chunks=(10, 768))
    for name in ("x.npy", "x.npz", "x.h5"):
        with pytest.raises(IsotropeError, match="claims"):
            read(tmp_path / name)


def test_arrays_appended_to_one_file_are_not_silently_dropped(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(IsotropeError, match="several arrays"):
        read(tmp_path / "x.npy")


def test_a_file_that_changes_between_passes_is_caught(tmp_path):
    np.save(tmp_path / "x.npy", X)
    rows = read(tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", X[:4])
    with pytest.raises(IsotropeError, match="changed"):
        list(rows.blocks(5))
