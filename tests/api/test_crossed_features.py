"""The options in random combinations, against the formulas in plain NumPy."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from tests.support import gaussian, unit

N_GROUPS, GROUP, D = 12, 10, 7


@dataclass
class Case:
    rows: np.ndarray
    kept: np.ndarray
    weights: np.ndarray | None
    axis: int | None
    missing: str | None
    preparing: dict
    shaping: dict

    def laid_out(self, rows):
        """Put the features on the case's axis of three."""
        if self.axis is None:
            return rows
        return np.moveaxis(rows.reshape(-1, GROUP, rows.shape[1]), 2, self.axis)

    def as_rows(self, array):
        return (
            array
            if self.axis is None
            else np.moveaxis(array, self.axis, 2).reshape(len(self.rows), -1)
        )


def draw_case(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows = gaussian(rng, N_GROUPS * GROUP, D, 30) * rng.uniform(1, 3, D) + rng.normal(size=D)
    rows += pick(0, 100)
    missing = pick(None, "drop", "mean", "iterative")
    if missing:
        rows[rng.random(rows.shape) < 0.02] = np.nan
    empty = rng.choice(D, pick(0, 1, 2), replace=False)
    rows[:, empty] = np.nan
    whiten = pick(None, None, "pca", "pca", "pca-cor", "zca", "zca-cor", "cholesky")
    preparing = {
        "center": pick(True, True, False),
        "center_rows": pick(True, False),
        "scale": pick(None, "std", "maxabs", rng.uniform(0.5, 4, D)),
        "ddof": pick(0, 1),
    }
    shaping = {
        "n_components": None if whiten == "cholesky" else pick(2, 3),
        "whiten": whiten,
        "eps": "1%" if whiten == "cholesky" else pick(0, 0.1, "1%"),
        "rotate": pick(None, "random", "varimax") if whiten in (None, "pca", "pca-cor") else None,
        "normalize": pick(False, False, True),
    }
    if missing == "iterative":
        missing = "mean" if whiten == "cholesky" else missing
        shaping["n_components"] = None if whiten == "cholesky" else 1
    weights = pick(None, rng.integers(1, 4, len(rows)).astype(float))
    kept = np.delete(np.arange(D), empty)
    return Case(rows, kept, weights, pick(None, 0, 1, -1), missing, preparing, shaping)


def reference(case, model):
    """Return every row's unrotated outputs, its standardised values and its weight in the fit."""
    X, options = case.rows[:, case.kept], case.preparing | case.shaping
    weights = np.ones(len(X)) if case.weights is None else case.weights
    if case.missing == "mean":
        X = np.where(np.isnan(X), weights @ np.nan_to_num(X) / (weights @ ~np.isnan(X)), X)
    elif case.missing == "iterative":
        X = case.as_rows(model.impute(case.laid_out(case.rows)))[:, case.kept]
    if options["center_rows"]:
        X = X - X.mean(axis=1, keepdims=True)
    weights = weights * ~np.isnan(X).any(axis=1)
    repeats = weights.astype(int)
    fitted = X.repeat(repeats, axis=0)
    mean, whiten, scale = (
        fitted.mean(axis=0) * options["center"],
        options["whiten"],
        options["scale"],
    )
    if whiten in ("pca-cor", "zca-cor") or (isinstance(scale, str) and scale == "std"):
        scale = fitted.std(axis=0, ddof=options["ddof"])
    elif isinstance(scale, str):
        scale = np.abs(fitted - mean).max(axis=0)
    else:
        scale = 1.0 if scale is None else scale[case.kept]
    z = (X - mean) / scale
    fitted = z.repeat(repeats, axis=0)
    matrix = fitted.T @ fitted / (len(fitted) - options["ddof"])
    values, vectors = np.linalg.eigh(matrix)
    eps = values.mean() / 100 if options["eps"] == "1%" else options["eps"]
    if whiten == "cholesky":
        return (
            z @ np.linalg.inv(np.linalg.cholesky(matrix + eps * np.eye(len(matrix)))).T,
            z,
            repeats,
        )
    values, vectors = values[::-1][: model.n_components], vectors[:, ::-1][:, : model.n_components]
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    outputs = z @ vectors / (np.sqrt(values + eps) if whiten else 1)
    return outputs @ vectors.T if whiten in ("zca", "zca-cor") else outputs, z, repeats


def check(case, model):
    linear, z, repeats = reference(case, model)
    data, used = case.laid_out(case.rows), repeats > 0
    outputs = case.as_rows(model.transform(data))
    keeps_features = model.whiten in ("zca", "zca-cor", "cholesky")
    columns = case.kept if keeps_features else np.arange(model.n_components)
    assert np.isnan(np.delete(outputs, columns, axis=1)).all()
    outputs = outputs[:, columns]
    expected = unit(linear) if case.shaping["normalize"] else linear
    if case.shaping["rotate"] == "varimax" and not model.whiten:
        # Whitened scores are rotated, and each is given the variance that it explains.
        fitted = linear.repeat(repeats, axis=0)
        found = (z * model.scale[case.kept]).repeat(repeats, axis=0) @ model.matrix[case.kept]
        left, _, right = np.linalg.svd(unit(fitted.T) @ unit(found.T).T)
        sizes, rotation = np.linalg.norm(fitted, axis=0), left @ right
        linear = linear / sizes @ rotation * np.sqrt(sizes**2 @ rotation**2)
        expected = unit(linear) if case.shaping["normalize"] else linear
    elif case.shaping["rotate"]:
        left, _, right = np.linalg.svd(expected[used].T @ outputs[used])
        linear, expected = linear @ left @ right, expected @ left @ right
    assert_allclose(outputs, expected, atol=1e-6 * np.abs(expected[used]).max())

    whole = ~np.isnan(case.rows[:, case.kept]).any(axis=1)
    by_matrix = (np.nan_to_num(case.rows, nan=1e3) - model.mean) @ model.matrix
    assert_allclose(
        by_matrix[whole][:, columns], linear[whole], atol=1e-6 * np.abs(linear[used]).max()
    )

    fitted, z = linear.repeat(repeats, axis=0), z.repeat(repeats, axis=0)
    if not case.shaping["normalize"]:
        spreads = fitted.std(axis=0, ddof=case.preparing["ddof"])
        assert_allclose(16 * model.levels.int4_step[columns], 5.4 * spreads, rtol=1e-4)
        starts = (model.levels.int4_start[columns] - fitted.mean(axis=0)) / spreads
        assert_allclose(starts, -2.7, rtol=1e-4)
    if not keeps_features:
        correlations = model.loadings("correlations")[case.kept]
        assert_allclose(correlations, unit(z.T) @ unit(fitted.T).T, atol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_every_road_to_a_model_follows_the_formulas(seed, tmp_path):
    case = draw_case(np.random.default_rng(seed))
    data, options = case.laid_out(case.rows), case.preparing | case.shaping
    reading = {"axis": case.axis, "missing": case.missing, "sample_weight": case.weights}
    model = isotrope.fit(data, **reading, **options)
    check(case, model)

    model.save(tmp_path / "model")
    for copy in (isotrope.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.transform(data), model.transform(data), rtol=1e-9, atol=1e-9)
        assert_allclose(copy.matrix, model.matrix, atol=1e-12)
        assert_array_equal(copy.levels.int4_start, model.levels.int4_start)

    if case.missing != "iterative":
        check(case, isotrope.fit(data, **reading, **case.preparing).derive(**case.shaping))

    if case.missing in (None, "drop"):
        halves = np.split(case.rows, 2)
        weights = [None, None] if case.weights is None else np.split(case.weights, 2)
        center_rows = options["center_rows"]
        first, second = (
            isotrope.Moments.of(case.laid_out(half), center_rows, **reading | {"sample_weight": w})
            for half, w in zip(halves, weights, strict=True)
        )
        first.save(tmp_path / "moments")
        merged = isotrope.load(tmp_path / "moments").merge(pickle.loads(pickle.dumps(second)))
        check(case, isotrope.fit(merged, **options))

    if model.whiten in (None, "pca", "pca-cor"):
        lined_up = isotrope.fit(data, **reading, **options | {"rotate": model})
        assert_allclose(lined_up.matrix, model.matrix, atol=1e-6 * np.abs(model.matrix).max())
