"""Each compiled kernel against NumPy, for each variant that can run here."""

import os

import numpy as np
import pytest
import scipy.sparse

from isotrope._backends import compiled, widened
from isotrope._backends.affine import Affine
from isotrope._backends.compiled import CompiledBackend, CompiledSparseBackend
from isotrope._backends.sparse import SparseBackend
from isotrope._core import quantise

TYPES = [np.float64, np.float32, np.float16, np.uint8, np.int8, np.uint16, np.int16]
WIDTHS = [1, 2, 3, 5, 8, 9, 16, 17, 30, 50, 64, 129, 150, 277]
HEIGHTS = [1, 2, 3, 7, 8, 63, 65, 130, 511, 513, 1100]
SPARSE = CompiledSparseBackend()
ROUNDOFF = {"float64": 2.0**-53, "float32": 2.0**-24}


@pytest.fixture(params=["avx512", "avx2", "neon"], autouse=True)
def variant(request, monkeypatch):
    if request.param not in compiled.AVAILABLE:
        # A build that failed must not pass as a processor that lacks the instructions.
        assert request.param != os.environ.get("ISOTROPE_KERNELS")
        pytest.skip(f"the {request.param} kernels cannot run here")
    monkeypatch.setattr(compiled, "VARIANT", request.param)
    monkeypatch.setattr(compiled, "_WIDEST", 1 << 28)  # Or NEON would leave wide blocks to NumPy.


def stored_oddly(values, rng):
    """Return equal values, read-only, in one of many layouts that end where their memory ends."""
    (n, d), dtype = values.shape, values.dtype
    match rng.integers(7):
        case 0:
            stored = np.asfortranarray(values)
        case 1:
            stored = values[::-1].copy()[::-1]
        case 2:
            stored = values[:, ::-1].copy()[:, ::-1]
        case 3:
            stored = np.full((n, d + 3), np.nan if dtype.kind == "f" else 99, dtype)[:, 3:]
            stored[...] = values
        case 4:
            stored = np.empty(values.nbytes + 1, np.uint8)[1:].view(dtype).reshape(n, d)
            stored[...] = values
        case _:
            stored = values.copy()
    stored.flags.writeable = False
    return stored


def random_blocks(seed, count, types=TYPES):
    """Yield a block, a shift near its mean, and the generator."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        n, d, dtype = rng.choice(HEIGHTS), rng.choice(WIDTHS), np.dtype(rng.choice(types))
        if dtype.kind == "f":
            shift = rng.normal(0, 20, d)
            values = (shift + rng.normal(size=(n, d)) * rng.lognormal(0, 1, d)).astype(dtype)
        else:
            values = rng.integers(0, 256**dtype.itemsize, (n, d)).astype(dtype)
            shift = np.rint(values.mean(axis=0))
        yield stored_oddly(values, rng), shift, rng


def affine(matrix, shift=None, bias=None, **steps):
    return Affine(shift, (matrix,), None, bias, suits_float32=lambda _: True, **steps)


def assert_within(found, expected, bound):
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= bound).all()


def allowed_error(found, y, precision):
    norms = np.linalg.norm(y, axis=0)
    if precision != "int16":
        return 64 * ROUNDOFF[precision] * np.outer(norms, norms)
    # Six standard deviations of the dither, and the bias of the diagonal.
    steps = np.sqrt(found.largest_step_square)
    first = 3 * np.outer(steps, norms)
    return first + first.T + np.diag(found.step_squares / 4)


@pytest.mark.parametrize("center_rows", [False, True])
@pytest.mark.parametrize("precision", ["float64", "float32", "int16"])
def test_moments_match_numpy(precision, center_rows):
    for values, shift, rng in random_blocks(1, 60):
        ranges = bool(rng.integers(2))
        found = compiled.moments(values, shift, precision, center_rows=center_rows, ranges=ranges)
        y = values - shift
        slack = 1e-13 * np.abs(y).max()
        if center_rows:
            means = y.mean(axis=1)
            y -= means[:, None]
            assert found.row_mean_sum == pytest.approx(means.sum(), abs=len(y) * slack)
            assert found.row_mean_squares == pytest.approx(means @ means)
        assert_within(found.sums, y.sum(axis=0), len(y) * slack)
        np.testing.assert_allclose(found.squares, (y * y).sum(axis=0), 1e-12, slack)
        assert_within(found.product, y.T @ y, allowed_error(found, y, precision) + slack)
        assert (found.product == found.product.T).all()
        if ranges:
            assert_within(found.lowest, y.min(axis=0), slack)
            assert_within(found.highest, y.max(axis=0), slack)


def with_missing_cells(values, rng):
    """Return the values with NaN here and there, in bfloat16 at times, and the same in float64."""
    values = np.where(rng.random(values.shape) < 0.1, np.nan, values).astype(values.dtype)
    values[rng.random(values.shape) < 0.1] = 0
    if values.dtype != np.float32 or rng.integers(2):
        return stored_oddly(values, rng), values.astype(float)
    bits = values.view(np.uint32) & 0xFFFF0000
    stored = stored_oddly((bits >> 16).astype(np.uint16), rng).view(compiled.BFLOAT16)
    return stored, bits.view(np.float32).astype(float)


@pytest.mark.parametrize("precision", ["float64", "float32", "int16"])
def test_moments_fill_weigh_and_centre_as_numpy_does(precision):
    for complete, shift, rng in random_blocks(16, 80, TYPES[:3]):
        values, x = with_missing_cells(complete, rng)
        fill, center_rows = shift + rng.normal(size=len(shift)), bool(rng.integers(2))
        weights = rng.integers(4, size=len(x)) * rng.random(len(x))
        weights[0] = 1
        how = {"center_rows": center_rows, "ranges": True, "exponents": True}
        found = compiled.moments(values, shift, precision, weights=weights, fill=fill, **how)
        x, w = x[weights > 0], weights[weights > 0]
        y = np.where(np.isnan(x), fill, x) - shift
        slack, means = 1e-13 * np.abs(y).max(), y.mean(axis=1) * center_rows
        y -= means[:, None]
        rooted = y * np.sqrt(w)[:, None]
        assert_within(
            found.product, rooted.T @ rooted, allowed_error(found, rooted, precision) + slack
        )
        assert_within(found.sums, w @ y, len(y) * slack)
        assert_within(found.lowest, y.min(axis=0), slack)
        assert found.row_mean_squares == pytest.approx(w @ means**2)
        assert found.n_filled == np.isnan(x).sum()
        assert (found.exponents == np.frexp(np.nan_to_num(x))[1].sum(axis=0)).all()
        assert (found.n_nonzero == (np.nan_to_num(x) != 0).sum(axis=0)).all()


def test_a_row_of_weight_zero_may_hold_anything():
    values = np.array([[1, 2], [np.nan, np.inf], [3, 5]])
    found = compiled.moments(values, [0, 0], "float64", weights=[1, 0, 4], center_rows=True)
    assert found.product.tolist() == [[4.25, -4.25], [-4.25, 4.25]]
    assert compiled.moments(values, [0, 0], "float64", fill=[0, 0]) is None


def test_observed_cells_match_numpy():
    for complete, shift, rng in random_blocks(17, 60, TYPES[:3]):
        values, x = with_missing_cells(complete, rng)
        weights = rng.integers(3, size=len(x)) * 0.5 if rng.integers(2) else None
        found = compiled.observed(values, shift, weights)
        w = np.ones(len(x)) if weights is None else weights
        seen = ~np.isnan(x) & (w > 0)[:, None]
        y = np.where(seen, x - shift, 0)
        assert found.n_filled == np.isnan(x[w > 0]).sum()
        assert (found.weights == w @ seen).all()
        assert_within(found.sums, w @ y, 1e-13 * w @ np.abs(y))
        np.testing.assert_allclose(found.squares, w @ y**2, 1e-12)
        assert (found.lowest == y.min(axis=0, where=seen, initial=np.inf)).all()
        assert (found.highest == y.max(axis=0, where=seen, initial=-np.inf)).all()
        assert (CompiledBackend().incomplete_rows(values) == np.isnan(x).any(axis=1)).all()


def test_bytes_are_multiplied_exactly():
    for values, shift, _ in random_blocks(2, 50, [np.uint8, np.int8]):
        found, y = compiled.moments(values, shift, "exact"), values - shift
        assert (found.product == y.T @ y).all()
        assert (found.sums == y.sum(axis=0)).all()
        assert (found.squares == (y * y).sum(axis=0)).all()


@pytest.mark.parametrize(("value", "shift"), [(255, -255), (0, 255), (255, 0)])
def test_the_largest_bytes_do_not_overflow(value, shift):
    found = compiled.moments(np.full((70_001, 3), value, np.uint8), np.full(3, shift), "exact")
    assert (found.product == 70_001 * (value - shift) ** 2).all()


def test_a_product_wider_than_one_band_of_the_cache():
    values = np.random.default_rng(4).integers(0, 256, (600, 1001)).astype(np.uint8)
    y = values - 100.0
    for precision in ("exact", "float64"):
        assert (compiled.moments(values, np.full(1001, 100), precision).product == y.T @ y).all()


def test_sums_alone_match_numpy():
    for values, shift, _ in random_blocks(15, 40):
        found = compiled.moments(values, shift, "float64", ranges=True, product=False)
        y = values - shift
        assert_within(found.sums, y.sum(axis=0), 1e-13 * np.abs(y).sum(axis=0))
        assert_within(found.squares, (y * y).sum(axis=0), 1e-13 * (y * y).sum(axis=0))
        assert (found.highest == y.max(axis=0)).all()


def against_int16(kind):
    rng = np.random.default_rng(5)
    values = rng.normal(size=(6000, 20))
    match kind:
        case "repeated rows":
            values = values[rng.integers(3, size=6000)]
        case "heavy tails":
            values = rng.standard_cauchy((6000, 20))
        case "one huge cell":
            values[777, 3] = 1e9
        case "mostly zeros":
            values *= rng.random((6000, 20)) < 0.002
        case "sorted rows":
            values.sort(axis=0)
        case "late change of scale":
            values[5000:] *= 1e6
        case "a vanishing panel":
            values[:512] *= 1e-40
        case "equal sizes":
            values = np.sign(values[:, :1]) * np.ones(20)
    return values


@pytest.mark.parametrize(
    "kind",
    [
        "repeated rows",
        "heavy tails",
        "one huge cell",
        "mostly zeros",
        "sorted rows",
        "late change of scale",
        "a vanishing panel",
        "equal sizes",
    ],
)
def test_int16_keeps_to_its_steps(kind):
    y = against_int16(kind)
    found = compiled.moments(y, np.zeros(20), "int16")
    assert_within(found.product, y.T @ y, allowed_error(found, y, "int16"))
    assert (found.largest_step_square <= found.squares / 32_699**2).all()
    assert (found.step_squares <= 512 * found.squares / 32_699**2).all()


def test_the_dither_is_unbiased_independent_and_seeded():
    y = np.tile(np.random.default_rng(6).normal(size=(2, 40)), (1024, 1))
    runs = [compiled.moments(y, np.zeros(40), "int16", seed=seed) for seed in range(64)]
    first = np.outer(runs[0].largest_step_square, runs[0].squares)
    errors = np.array([run.product - y.T @ y for run in runs]) / np.sqrt(first + first.T)
    errors = errors[:, *np.triu_indices(40, 1)]
    # A fraction f rounds with the variance f (1 - f), which is 1/6 on average.
    assert errors.var() == pytest.approx(1 / 6, rel=0.25)
    assert 64 * np.mean(errors.mean(axis=0) ** 2) < 0.3
    assert (compiled.moments(y, np.zeros(40), "int16", seed=7).product == runs[7].product).all()


@pytest.mark.parametrize("precision", ["float64", "float32", "int16"])
def test_a_constant_column_stays_zero(precision):
    values = np.random.default_rng(7).normal(size=(700, 19))
    values[:, 4] = 0.1
    found = compiled.moments(values, values[0], precision)
    assert not found.product[4].any()
    assert found.sums[4] == found.squares[4] == found.step_squares[4] == 0


def test_float32_sums_stay_short():
    y = np.random.default_rng(8).random((200_000, 5), np.float32)
    found = compiled.moments(y, np.zeros(5), "float32")
    np.testing.assert_allclose(found.product, y.T.astype(float) @ y, 3e-8)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_one_cell_that_is_not_finite_is_noticed(fault):
    for values, shift, rng in random_blocks(9, 20, TYPES[:3]):
        (n, d), k = values.shape, rng.choice([1, 2, 20])
        spoilt = values.copy()
        spoilt[rng.integers(n), rng.integers(d)] = fault
        for precision in ("float64", "float32", "int16"):
            assert compiled.moments(spoilt, shift, precision) is None
        matrix, out = np.triu(rng.normal(size=(d, k))), np.empty((n, k))
        assert not compiled.multiplier(affine(matrix, shift), np.float64)(spoilt, out)
        rows = scipy.sparse.csr_array(spoilt.astype(np.float32))
        assert not SPARSE.applier(affine(matrix), np.float64)(rows, out)


@pytest.mark.parametrize("precision", ["float64", "float32", "int16"])
def test_extreme_scales_are_right_or_refused(precision):
    base, taken = np.random.default_rng(10).normal(size=(600, 18)), []
    for power in [-140, -60, -44, -30, -22, -18, -14, 0, 15, 17, 19, 30, 39, 140, 160, 300]:
        y = base.copy()
        y[:, 17] *= 10.0**power
        if found := compiled.moments(y, np.zeros(18), precision):
            assert_within(found.product, y.T @ y, allowed_error(found, y, precision))
            taken.append(power)
    assert (taken[0], taken[-1]) == ((-140, 140) if precision == "float64" else (-14, 15))


def test_other_blocks_are_left_to_numpy():
    ones, shift = np.ones((4, 3)), np.zeros(3)
    for values in (ones.astype(np.int32), ones.astype(">f8"), ones[:0], ones[0], ones.tolist()):
        assert compiled.moments(values, shift, "float64") is None
    assert compiled.moments(ones, shift, "exact") is None
    for inexact in (0.5, 256, np.nan):
        assert compiled.moments(ones.astype(np.uint8), shift + inexact, "exact") is None
    assert compiled.moments(ones.astype(np.uint8), shift, "exact", center_rows=True) is None


def test_mapped_and_repeated_rows(tmp_path):
    values = np.random.default_rng(11).normal(size=(1024, 3)).astype(np.float32)
    values.tofile(tmp_path / "rows")
    mapped = np.memmap(tmp_path / "rows", np.float32, "r", shape=values.shape)
    for block in (mapped, np.broadcast_to(mapped[-1], (100, 3))):
        y = np.array(block, float)
        np.testing.assert_allclose(compiled.moments(block, [0, 0, 0], "float64").product, y.T @ y)


def random_map(rng, d, dtype):
    k = rng.choice([1, 2, 3, 4, 7, 16, 17, 24, 32, 50, 64, 137, 250])
    matrix = rng.normal(size=(d, k)).astype(dtype)
    return stored_oddly(np.triu(matrix) if rng.random() < 0.3 else matrix, rng), rng.normal(size=k)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_apply_matches_numpy_and_writes_nothing_else(dtype):
    for values, shift, rng in random_blocks(12, 120):
        matrix, bias = random_map(rng, len(shift), dtype)
        room = np.full((len(values) + 2, len(bias) + 2), 7, dtype)
        out, y = room[1:-1, 1:-1], values - shift
        assert compiled.multiplier(affine(matrix, shift, bias), np.dtype(dtype))(values, out)
        size = np.abs(y) @ np.abs(matrix) + np.abs(bias)
        assert_within(out, y @ matrix + bias, 16 * ROUNDOFF[dtype] * size)
        out[...] = 7
        assert (room == 7).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_apply_fills_centres_and_measures_as_numpy_does(dtype):
    for complete, shift, rng in random_blocks(18, 60, TYPES[:3]):
        values, x = with_missing_cells(complete, rng)
        (matrix, bias), (fill, metric) = (
            random_map(rng, len(shift), dtype),
            rng.random((2, len(shift))),
        )
        center_rows, out = bool(rng.integers(2)), np.empty((len(x), len(bias) + 1), dtype)
        steps = {"fill": fill, "metric": metric, "center_rows": center_rows}
        assert compiled.multiplier(affine(matrix, shift, bias, **steps), dtype)(values, out)
        y = np.where(np.isnan(x), fill, x) - shift
        slack = 16 * np.finfo(dtype).eps * (np.abs(y).max() * np.abs(matrix).sum(axis=0) + 4)
        y -= y.mean(axis=1, keepdims=True) * center_rows
        assert_within(out[:, :-1], y @ matrix + bias, slack)
        np.testing.assert_allclose(out[:, -1], y**2 @ metric**2, 32 * np.finfo(dtype).eps, 1e-12)


def test_float32_rows_lose_no_digits_to_their_own_levels():
    for values, _, rng in random_blocks(23, 30, [np.float32]):
        (n, d), levels = values.shape, rng.normal(0, 1e5, (len(values), 1))
        x, out = stored_oddly(np.float32(values + levels), rng), np.empty((n, d), np.float32)
        assert compiled.multiplier(affine(np.eye(d), center_rows=True), np.float32)(x, out)
        y = x - x.mean(axis=1, keepdims=True, dtype=float)
        assert_within(out, y, 4 * ROUNDOFF["float32"] * np.abs(y).max() + 1e-9)


@pytest.mark.parametrize("step", ["weights", "exponents"])
def test_a_single_step_gives_what_it_gives_among_others(step):
    for complete, shift, rng in random_blocks(24, 30, TYPES[:3]):
        values = with_missing_cells(complete, rng)[0].copy()
        values[np.isnan(widened(values))] = 0
        given = {step: rng.integers(3, size=len(values)) if step == "weights" else True}
        alone = compiled.moments(values, shift, "float64", **given)
        among = compiled.moments(values, shift, "float64", ranges=True, **given)
        for name in ("product", "sums", "squares", "exponents", "n_nonzero"):
            np.testing.assert_allclose(getattr(alone, name), getattr(among, name), 1e-12, 1e-9)


@pytest.mark.parametrize("is_triangular", [False, True])
def test_a_matrix_larger_than_the_cache(is_triangular):
    rng = np.random.default_rng(19)
    values, matrix = rng.integers(9, size=(203, 790), dtype="u1"), rng.integers(9, size=(790, 790))
    matrix, out = np.triu(matrix) if is_triangular else matrix, np.empty((203, 790), np.float32)
    for n_rows in (203, 194, 1):
        assert compiled.multiplier(affine(matrix), np.float32)(values[:n_rows], out[:n_rows])
        assert (out == values @ matrix.astype(float)).all()


def test_apply_notices_overflow():
    apply = compiled.multiplier(affine(np.full((3, 2), 1e30)), np.float32)
    assert not apply(np.full((1, 3), 1e30), np.empty((1, 2), np.float32))


def copy_into(values, out):
    out.base[...] = np.nan  # The padding of the rows may hold anything.
    out[...] = values


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int4", "bit"])
def test_codes_match_numpy(dtype):
    for values, shift, rng in random_blocks(20, 40, [np.float32]):
        y, k = (values - shift).astype(np.float32), len(shift)
        levels = quantise.Levels(0.04, rng.normal(size=k), rng.random(k) + 0.01)
        expected = quantise.encode(y, dtype, levels)
        room = np.full((len(y) + 2, expected.shape[1]), 7, expected.dtype)
        out = room[1:-1]
        encode = compiled.encoder(copy_into, levels.grid(dtype), quantise.BITS[dtype], None)
        assert encode(y, out)
        assert (out == expected).all()
        out[...] = 7
        assert (room == 7).all()
        y[-1, -1] = 65_520 if dtype == "float16" else np.nan
        assert not encode(y, out)


def test_unit_length_at_any_scale():
    for values, _, rng in random_blocks(21, 30, [np.float32]):
        y = (values * 10.0 ** rng.integers(-42, 35, (len(values), 1))).astype(np.float32)
        zero, out = float(np.abs(y[0]).max()), np.empty(y.shape, np.float32)
        assert compiled.encoder(copy_into, np.ones((2, y.shape[1])), 32, zero)(y, out)
        is_kept = np.abs(y).max(axis=1, keepdims=True) > zero
        lengths = np.linalg.norm(y.astype(float), axis=1, keepdims=True)
        assert_within(out, is_kept * y / np.where(is_kept, lengths, 1), 4 * ROUNDOFF["float32"])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_dense_normal_product_matches_numpy(dtype):
    for values, shift, rng in random_blocks(13, 60):
        vectors, _ = random_map(rng, len(shift), dtype)
        weights = rng.integers(3, size=len(values)) if rng.integers(2) else None
        product, _ = CompiledBackend().normal_product(vectors, shift)(values, weights)
        y = values - shift
        weighted = y.T * (1 if weights is None else weights)
        slack = 32 * ROUNDOFF[dtype] * np.abs(y) @ np.abs(vectors)
        assert_within(product, weighted @ (y @ vectors), np.abs(weighted) @ slack)


@pytest.mark.parametrize("backend", [SPARSE, SparseBackend()])
def test_long_columns_of_indicators_are_summed_accurately(backend):
    columns = np.random.default_rng(22).choice(3, 300_000, p=[0.7, 0.2, 0.1])
    rows = scipy.sparse.csr_array(np.eye(3, dtype=np.float32)[columns])
    vectors = np.float32([[0.1], [0.7], [0.3]])
    product, _ = backend.normal_product(vectors, np.zeros(3))(rows, None)
    np.testing.assert_allclose(product, np.bincount(columns)[:, None] * vectors, 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_sparse_kernels_match_numpy(dtype):
    for values, shift, rng in random_blocks(14, 50, TYPES[:2]):
        values = values * (rng.random(values.shape) < rng.choice([0, 0.02, 0.3]))
        rows, index = scipy.sparse.csr_array(values), rng.choice([np.int32, np.int64])
        rows.indices, rows.indptr = rows.indices.astype(index), rows.indptr.astype(index)
        matrix, bias = random_map(rng, len(shift), dtype)
        s = (values - shift) @ matrix
        slack = 64 * ROUNDOFF[dtype] * ((np.abs(values) + np.abs(shift)) @ np.abs(matrix) + 1)
        out = np.empty(s.shape, dtype)
        assert SPARSE.applier(affine(matrix, shift, bias), np.dtype(dtype))(rows, out)
        assert_within(out, s + bias, slack)
        weights = rng.random((len(s), 1))
        product, sums = SPARSE.normal_product(matrix, shift)(rows, weights[:, 0])
        s *= weights
        assert_within(product, values.T @ s, np.abs(values).T @ slack)
        assert_within(sums, s.sum(axis=0), slack.sum(axis=0))


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
@pytest.mark.parametrize("n_rows", [0, 1, 6])
def test_the_sparse_kernels_take_any_sparse_block(n_rows, dtype):
    values, matrix = np.eye(n_rows, 5, dtype=dtype), np.arange(15.0).reshape(5, 3)
    mixed = scipy.sparse.csr_array(values)
    mixed.indices = mixed.indices.astype(np.int64)
    for rows in (mixed, scipy.sparse.csc_array(values)):
        out = np.empty((n_rows, 3))
        assert SPARSE.applier(affine(matrix), np.float64)(rows, out)
        assert (out == values @ matrix).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_zeros_below_any_diagonal_are_skipped_safely(dtype):
    rng = np.random.default_rng(25)
    values = rng.integers(9, size=(11, 600)).astype(dtype)
    for k, diagonal in (600, 0), (600, -300), (600, 100), (40, 0), (700, 650):
        matrix, out = np.triu(rng.integers(9, size=(600, k)), diagonal), np.empty((11, k), dtype)
        assert compiled.multiplier(affine(matrix), dtype)(values, out)
        assert (out == values @ matrix).all()


@pytest.mark.parametrize(
    ("part", "place", "index"),
    [("indices", 2, 4), ("indices", 2, -1), ("indptr", 4, 5), ("indptr", 0, -1), ("indptr", 2, 0)],
)
def test_a_damaged_sparse_block_is_refused(part, place, index):
    rows, matrix = scipy.sparse.csr_array(np.eye(4)), np.ones((4, 2))
    getattr(rows, part)[place] = index
    with pytest.raises(ValueError, match="out of range"):
        SPARSE.normal_product(matrix, np.zeros(4))(rows, None)
    with pytest.raises(ValueError, match="out of range"):
        SPARSE.applier(affine(matrix), np.float64)(rows, np.empty((4, 2)))


def test_arrays_that_do_not_fit_together_are_refused():
    values, matrix, out = np.ones((5, 4)), np.ones((4, 2)), np.empty((5, 2))
    apply = compiled.multiplier(affine(matrix), np.float64)
    with pytest.raises(ValueError, match="size"):
        compiled.moments(values, np.zeros(3), "float64")
    with pytest.raises(ValueError, match="a column for each"):
        apply(values[:, :3], out)
    with pytest.raises(ValueError, match="a column for each"):
        SPARSE.applier(affine(matrix), np.float64)(scipy.sparse.csr_array(np.eye(5)), out)
    with pytest.raises(ValueError, match="matrix of floats"):
        apply(values.astype(">f8"), out)
    for wrong in (out[:4], out[:, :1], out.astype(np.float32), np.asfortranarray(out)):
        with pytest.raises(ValueError, match="The output must"):
            apply(values, wrong)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        apply(values, out)
