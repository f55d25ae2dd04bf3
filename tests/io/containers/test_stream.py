import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from isotrope import IsotropeError
from isotrope._core.rows import Wanted
from isotrope._io.recognise import as_rows

X = np.arange(120.0).reshape(40, 3)


class Replayed:
    def __init__(self, start):
        self.start = start

    def __iter__(self):
        return self.start()


@given(st.lists(st.integers(0, 40)), st.integers(1, 50))
def test_blocks_of_any_size_are_coalesced(cuts, size):
    blocks = list(as_rows(iter(np.split(X, sorted(cuts)))).blocks(size))
    assert [block.start for block in blocks] == list(range(0, 40, size))
    for block in blocks:
        assert_array_equal(block.values, X[block.start : block.start + size])


@pytest.mark.parametrize("size", [2, 4, 7])
def test_a_generator_may_reuse_its_buffer(size):
    def refill():
        buffer = np.empty((4, 3))
        for buffer[:] in np.split(X, 10):
            yield buffer

    blocks = list(as_rows(refill()).blocks(size))
    assert_array_equal(np.concatenate([block.values for block in blocks]), X)


def test_a_generator_may_reuse_the_buffer_of_a_carried_column():
    def refill():
        ids = np.empty(1, int)
        for ids[0] in range(3):
            yield pa.table({"id": ids, "name": pa.array(["x"], pa.string_view()), "a": [1.0]})

    (block,) = as_rows(refill()).blocks(5)
    assert block.carried["id"].to_pylist() == [0, 1, 2]


def test_single_vectors_are_rows():
    assert_array_equal(as_rows(row for row in X), X)


def test_a_list_of_unequal_blocks_is_read_as_blocks():
    assert_array_equal(as_rows([X[:3], X[3:]]), X)


def test_a_late_change_of_type_loses_nothing():
    rows = as_rows(iter([np.ones((2, 1), np.uint8), np.full((1, 1), 0.5, "f4"), np.array([[0.1]])]))
    assert_array_equal(rows, [[1], [1], [0.5], [0.1]])
    assert rows.dtype == np.float64
    assert rows.unit_roundoff**2 == pytest.approx(
        2.0**-48 / 4, rel=1e-12, abs=0
    )  # One row of four is float32.


@pytest.mark.parametrize("step", [1, -1])
def test_sparse_and_dense_blocks_follow_the_first(step):
    rows = as_rows(iter([sparse.coo_array(X), X][::step]))
    assert (rows.density is not None) == (step == 1)
    assert_array_equal(rows, np.vstack([X, X]))


def test_frames_are_matched_by_name_and_their_ids_joined():
    first = pd.DataFrame({"id": [1], "a": [1.0], "b": [2.0]})
    second = pd.DataFrame({"b": [4], "a": [3], "id": ["x"]})
    (block,) = as_rows(iter([first, second])).with_columns(Wanted(["b", "a"])).blocks(5)
    assert_array_equal(block.values, [[2, 1], [4, 3]])
    assert block.carried.to_pydict() == {"id": ["1", "x"]}


def test_a_data_loader_can_be_read_again_and_its_targets_are_left_out():
    torch = pytest.importorskip("torch")
    pairs = torch.utils.data.TensorDataset(torch.tensor(X), torch.arange(40))
    rows = as_rows(torch.utils.data.DataLoader(pairs, batch_size=7))
    assert rows.repeatable
    assert_array_equal(rows, X)
    assert_array_equal(rows, X)


def test_an_iterator_refuses_a_second_pass():
    rows = as_rows(iter([X]))
    assert not rows.repeatable
    np.asarray(rows)
    with pytest.raises(IsotropeError, match="read already"):
        np.asarray(rows)


def test_an_iterable_that_does_not_start_afresh_is_caught():
    blocks = iter(np.split(X, 4))
    rows = as_rows(Replayed(lambda: blocks))
    assert_array_equal(rows, X)
    with pytest.raises(IsotropeError, match="40 rows on one pass and 0 on the next"):
        np.asarray(rows)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([], "no rows"),
        ([X[:0]], "no rows"),
        ([X, X, X[:, :2]], r"Block 2 has samples of shape \(2,\), but block 0 has \(3,\)"),
        ([X, X + 1j], "Block 1: .* complex"),
        ([1.0, 2.0], "Block 0: A single value"),
        ([(X, X[:, 0])], "(?s)Block 0: .*features alone"),
    ],
)
def test_bad_streams_are_refused(blocks, message):
    with pytest.raises(IsotropeError, match=message):
        np.asarray(as_rows(iter(blocks)))
