import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import isotrope
from isotrope import IsotropeError
from tests.support import gaussian, in_blocks, overlap, reference_pca, searched, unit

METHODS = ("uncentred", "centred", "whitened")


def distances(queries, corpus, metric):
    """From differences, which lose nothing to an offset. A zero row has cosine 0."""
    if metric == "dot":
        return np.exp(-queries @ corpus.T)
    if metric == "euclidean":
        return cdist(queries, corpus)
    norms = np.linalg.norm(corpus, axis=1)
    units = corpus / np.where(norms > 0, norms, 1)[:, None]
    chords = cdist(queries / np.linalg.norm(queries, axis=1, keepdims=True), units)
    return np.where(norms > 0, chords, np.sqrt(2))


def brute_force(X, result, reduce):
    queries, corpus = X[result.queries], np.delete(X, result.queries, axis=0)
    true = distances(queries, corpus, result.metric)
    found = distances(*reduce(queries, corpus), result.metric).argsort()[:, : result.neighbours]
    last = np.sort(true)[:, [result.neighbours - 1]]
    return np.mean(np.take_along_axis(true, found, axis=1) <= last * (1 + 1e-13))


def by_svd(dim, method):
    def reduce(queries, corpus):
        reference = reference_pca(corpus, center=method != "uncentred")
        mean = 0 if method == "uncentred" else corpus.mean(axis=0)
        spreads = np.sqrt(reference.eigenvalues[:dim]) if method == "whitened" else 1
        return [(A - mean) @ reference.components[:dim].T / spreads for A in (queries, corpus)]

    return reduce


def assert_matches_brute_force(X, result, tolerance=1e-9):
    for setting in result.settings:
        expected = brute_force(X, result, by_svd(setting.dim, setting.method))
        assert setting.recall == pytest.approx(expected, abs=tolerance), setting


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("offset", [0.3, -1e7])
def test_recall_matches_brute_force_over_many_blocks(rng, metric, offset):
    X = gaussian(rng, 2500, 12) + offset
    result = isotrope.recall(X, [8, 3], metric=metric)
    assert (result.dims, len(result.queries), result.n_corpus) == ((3, 8), 500, 2000)
    assert_matches_brute_force(X, result, tolerance=1e-9 if offset > 0 else 1e-3)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_duplicates_and_zero_rows_match_brute_force(rng, metric):
    X = gaussian(rng, 150, 10)[rng.integers(0, 150, 900)] + 0.2
    X[::30] = 0
    result = isotrope.recall(X, [3, 6], metric=metric, neighbours=7)
    assert_matches_brute_force(X, result)
    assert metric == "euclidean" or X[result.queries].any(axis=1).all()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_rotation_keeps_every_neighbour_among_ties(rng, metric):
    X = rng.integers(0, 3, (600, 6), np.uint8)
    assert isotrope.recall(X, 6, metric=metric)[6, "uncentred"] == 1


def test_dot_products_match_brute_force(rng):
    X = gaussian(rng, 800, 12) * rng.uniform(0.1, 0.5, (800, 1))
    assert_matches_brute_force(X, isotrope.recall(X, [3, 8], metric="dot"))


def test_float32_clusters_that_lie_far_apart_keep_their_neighbours_apart(rng):
    X = (gaussian(rng, 900, 8) + 3000 * rng.integers(0, 2, (900, 1))).astype(np.float32)
    result = isotrope.recall(X, 4, metric="euclidean")
    expected = brute_force(X.astype(float), result, by_svd(4, "centred"))
    assert result[4, "centred"] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bit"])
def test_an_encoding_s_recall_is_what_its_codes_give(rng, dtype, metric):
    X = gaussian(rng, 1500, 48, dtype=np.float32) + np.float32(0.1)
    corpus, queries = X[200:], X[:200] + np.float32(0.1)
    result = isotrope.recall(corpus, bytes=[8, 16], dtypes=dtype, queries=queries, metric=metric)
    best = result.best(16)
    model = isotrope.fit(corpus, **best.options)
    codes, asked = (model.transform(rows, dtype=best.dtype) for rows in (corpus, queries))
    true = searched(unit(corpus) if metric == "cosine" else corpus, queries, "float32")
    assert (best.dtype, result.n_queries, result.n_corpus) == (dtype, 200, 1300)
    assert codes[0].nbytes == best.bytes <= 16
    # Bits tie, and a store may return any of the tied rows.
    tolerance = 0.015 if dtype == "bit" else 0.002
    assert best.recall == pytest.approx(overlap(searched(codes, asked, dtype), true), abs=tolerance)
    assert "also choose the setting" in str(result)


def test_int4_is_searched_with_float_queries(rng):
    X = unit(gaussian(rng, 1000, 32, dtype=np.float32))
    corpus, queries = X[200:], X[:200]
    best = isotrope.recall(corpus, bytes=8, dtypes="int4", queries=queries).best(8)
    model = isotrope.fit(corpus, **best.options)
    codes, levels = model.transform(corpus, dtype="int4"), model.levels
    nibbles = np.dstack([codes & 15, codes >> 4]).reshape(len(codes), -1)
    rows = levels.int4_start + (nibbles + 0.5) * levels.int4_step
    found = searched(rows, model.transform(queries), "float32")
    expected = overlap(found, searched(corpus, queries, "float32"))
    assert best.recall == pytest.approx(expected, abs=0.002)


def test_the_options_of_a_pq_setting_give_its_recall(rng):
    X = unit(gaussian(rng, 1000, 32, dtype=np.float32) + np.float32(0.1))
    corpus, queries = X[200:], X[:200]
    best = isotrope.recall(corpus, bytes=4, dtypes="pq", queries=queries).best(4)
    model = isotrope.fit(corpus, **best.options)
    codes = model.transform(corpus, dtype=best.dtype)
    found = searched(model.decode(codes, "pq"), model.transform(queries), "float32", 40)
    true = searched(corpus, queries, "float32")
    assert codes[0].nbytes == best.bytes == 4
    assert best.recall == pytest.approx(overlap(found[:, :10], true), abs=0.002)
    assert best.rescored_recall == pytest.approx(overlap(true, found), abs=0.002)


def test_the_variant_that_suits_the_data_is_chosen(rng):
    X = gaussian(rng, 1000, 32, condition=1000)
    bits = isotrope.recall(X + 2, bytes=4, dtypes="bit").best(4)
    assert bits.options == {"n_components": 32, "rotate": "random"}
    uneven = X * rng.lognormal(size=(1000, 1))
    assert isotrope.recall(uneven, bytes=16, dtypes="int8").best(16).normalize
    assert not isotrope.recall(uneven, bytes=16, dtypes="int8", metric="dot").best(16).normalize


def test_values_beyond_float16_are_stored_at_unit_length(rng):
    best = isotrope.recall(1e7 * gaussian(rng, 300, 8), bytes=16, dtypes="float16").best(16)
    assert best.normalize
    assert best.recall > 0.99


def test_dims_and_bytes_limit_each_other(rng):
    result = isotrope.recall(gaussian(rng, 200, 16), [4, 16], bytes=8, dtypes=["float16", "int4"])
    shapes = [(each.dim, each.dtype, each.bytes) for each in result.encodings]
    assert shapes == [(4, "int4", 2), (4, "float16", 8), (16, "int4", 8)]
    with pytest.raises(IsotropeError, match="takes 2 bytes"):
        result.best(1)


def test_with_few_rows_each_setting_is_what_fit_gives(rng):
    X = gaussian(rng, 50, 60)
    result = isotrope.recall(X)
    assert result.dims == (3, 4, 6, 8, 12, 16, 24, 32)
    assert result.budgets == (2, 4, 8, 16, 32)
    for setting in result.settings:

        def reduce(queries, corpus, options=setting.options):
            return map(isotrope.fit(corpus, **options).transform, (queries, corpus))

        assert setting.recall == pytest.approx(brute_force(X, result, reduce))


def test_the_result_depends_on_the_seed_and_not_on_the_source(rng, tmp_path):
    X = gaussian(rng, 400, 8, dtype=np.float32)
    for number, shard in enumerate(in_blocks(X, 77)):
        np.save(tmp_path / f"{number}.npy", shard)
    holed = np.insert(X, [3, 200], np.nan, axis=0)
    expected = isotrope.recall(X, 4)
    for source in (tmp_path, sparse.csr_array(X), holed):
        result = isotrope.recall(source, 4, missing="drop")
        assert result.settings == expected.settings
        np.testing.assert_array_equal(result.queries, expected.queries)
    assert isotrope.recall(X, 4, seed=1).queries.tolist() != expected.queries.tolist()


def test_memory_does_not_grow_with_the_rows():
    class Blocks:
        def __init__(self, count):
            self.count = count

        def __iter__(self):
            rng = np.random.default_rng(0)
            return (rng.standard_normal((4096, 64)) for _ in range(self.count))

    def peak(count):
        tracemalloc.start()
        isotrope.recall(Blocks(count), 4, queries=5)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    block_bytes = 4096 * 64 * 8
    assert peak(80) - peak(32) < 24 * block_bytes


def test_smallest_takes_the_lowest_dimension_and_then_the_best_method(rng):
    result = isotrope.recall(gaussian(rng, 500, 16) + 0.5, [2, 8, 12])
    best = max(METHODS, key=lambda method: result[8, method])
    choice = result.smallest(result[8, best] - 0.01)
    assert (choice.dim, choice.method) == (8, best)
    assert result.smallest(result[8, best]) == choice
    assert result.smallest(1) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": [4, 9]}, "from 1 to 8"),
        ({"dims": [0]}, "from 1 to 8"),
        ({"dims": []}, "from 1 to 8"),
        ({"dims": 0.9}, "whole numbers"),
        ({"metric": "manhattan"}, "metric is"),
        ({"queries": 0}, "queries must be"),
        ({"queries": np.ones((5, 7))}, "queries cannot be used"),
        ({"queries": np.zeros((5, 8))}, "all zero"),
        ({"bytes": 0}, "bytes must be"),
        ({"bytes": []}, "is empty"),
        ({"bytes": 1, "dtypes": "float16"}, "No vector of float16 fits"),
        ({"dtypes": "int2"}, "int2"),
        ({"seed": -1}, "seed must be"),
        ({"neighbours": 40}, "40 besides the queries"),
    ],
)
def test_bad_options_are_refused(rng, options, message):
    with pytest.raises(IsotropeError, match=message):
        isotrope.recall(gaussian(rng, 50, 8), **options)


def test_unusable_data_is_refused(rng):
    X = gaussian(rng, 50, 8)
    with pytest.raises(IsotropeError, match="only once"):
        isotrope.recall(in_blocks(X, 10))
    with pytest.raises(IsotropeError, match="Every row is zero"):
        isotrope.recall(0 * X)
    X[31, 2] = np.nan
    with pytest.raises(IsotropeError, match="row 31, column 2"):
        isotrope.recall(X)
