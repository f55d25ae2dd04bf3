import numpy as np
import pytest

import isotrope
from isotrope import IsotropeError
from tests.export.runtimes import FORMATS, error_of_export
from tests.support import gaussian

LINEAR = FORMATS[1:]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 5},
        {"n_components": 5, "center": False, "scale": "maxabs"},
        {"n_components": 3, "whiten": "zca"},
        {"n_components": 5, "whiten": "pca-cor", "center_rows": True},
        {"whiten": "zca-cor"},
        {"whiten": "zca", "center_rows": True, "center": False, "eps": 0.1},
        {"whiten": "cholesky"},
    ],
    ids=str,
)
def test_an_export_matches_the_model_on_new_rows(rng, tmp_path, format, options):
    X = gaussian(rng, 600, 12) * np.linspace(1, 3, 12) + 2
    assert error_of_export(isotrope.fit(X[:400], **options), X[400:], format, tmp_path) < 1e-4


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("center_rows", [False, True])
def test_zca_of_few_images_keeps_the_gain_of_the_rest(rng, tmp_path, format, center_rows):
    images = rng.integers(0, 256, (30, 6, 6, 3), np.uint8)
    model = isotrope.fit(images[:20], whiten="zca", center_rows=center_rows)
    assert model.projection.rest_gain > 0
    assert error_of_export(model, images[20:], format, tmp_path) < 1e-4


@pytest.mark.parametrize("format", FORMATS)
def test_a_few_components_from_krylov(rng, tmp_path, format):
    X = gaussian(rng, 500, 300, condition=1e6, dtype=np.float32)
    model = isotrope.fit(X, 3, whiten="pca", solver="krylov")
    assert error_of_export(model, X, format, tmp_path) < 1e-4


@pytest.mark.parametrize("format", FORMATS)
def test_a_faint_column_is_whitened_where_float32_holds_its_gain(rng, tmp_path, format):
    """Two columns of all-MiniLM-L6-v2's embeddings are of this size."""
    X = gaussian(rng, 500, 3, dtype=np.float32) * np.float32([1, 2e-33, 1])
    assert error_of_export(isotrope.fit(X, whiten="zca"), X, format, tmp_path) < 1e-4


def levels(rng):
    return gaussian(rng, 500, 12) + 1e4 * rng.standard_normal((500, 1))


FAINT = np.float32([1, 1e-40, 1])

HARD = {
    "offset": (lambda rng: gaussian(rng, 500, 12, dtype=np.float32) + 1e4, {}, "mean"),
    "float64 offset": (lambda rng: gaussian(rng, 500, 12) + 1e9, {}, "mean"),
    "timestamps": (lambda rng: rng.integers(0, 99, (500, 4)) + 1_700_000_000, {}, "mean"),
    "row levels": (levels, {"center_rows": True}, "mean"),
    "float32 gains": (lambda rng: gaussian(rng, 500, 12, 1e9, np.float32), {}, "gains"),
    "float64 gains": (lambda rng: gaussian(rng, 500, 12, 1e14), {}, "gains"),
    "faint column": (lambda rng: rng.random((500, 3), "f4") * FAINT, {}, "gains"),
    "tiny": (lambda rng: gaussian(rng, 500, 12) * 1e-60, {}, "range"),
    "huge": (lambda rng: gaussian(rng, 500, 12) * 1e60, {}, "range"),
}


@pytest.mark.parametrize("case", HARD)
def test_float64_rescues_onnx(rng, tmp_path, case):
    make, options, _ = HARD[case]
    X = make(rng)
    assert error_of_export(isotrope.fit(X, whiten="zca", **options), X, "onnx", tmp_path) < 1e-4


@pytest.mark.parametrize("format", LINEAR)
@pytest.mark.parametrize("case", HARD)
def test_float32_formats_refuse_with_the_reason(rng, tmp_path, format, case):
    make, options, reason = HARD[case]
    model = isotrope.fit(make(rng), whiten="zca", **options)
    with pytest.raises(IsotropeError, match=f"cannot hold this model: .*{reason}"):
        isotrope.export(model, tmp_path / "exported", format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("case", "mend", "options"),
    [
        ("offset", lambda X: X - 1e4, {}),
        ("row levels", lambda X: X - X.mean(axis=1, keepdims=True), {}),
        ("float32 gains", np.asarray, {"eps": "1%"}),
        ("float32 gains", np.asarray, {"n_components": 4}),
        ("huge", lambda X: X / 1e60, {}),
    ],
)
def test_the_remedy_for_each_refusal_works(rng, tmp_path, case, mend, options):
    make, given, _ = HARD[case]
    X = mend(make(rng))
    model = isotrope.fit(X, whiten="zca", **given, **options)
    assert error_of_export(model, X, "faiss", tmp_path) < 1e-4


@pytest.mark.parametrize("format", LINEAR)
@pytest.mark.parametrize("harder", ["offset", "condition"])
def test_what_is_accepted_is_accurate_right_up_to_the_refusal(rng, tmp_path, format, harder):
    errors = []
    with pytest.raises(IsotropeError, match="cannot hold"):  # noqa: PT012
        for step in range(30):
            offset, condition = (1.5**step / 2, 100) if harder == "offset" else (0, 1e3 * 2**step)
            X = (gaussian(rng, 5000, 24, condition) + offset).astype(np.float32)
            (folder := tmp_path / str(step)).mkdir()
            errors.append(error_of_export(isotrope.fit(X, whiten="pca"), X, format, folder))
    assert 1e-5 < max(errors) < 1e-4


@pytest.mark.parametrize("format", LINEAR)
def test_large_outputs_are_judged_against_their_spread(rng, tmp_path, format):
    X = 1e4 * gaussian(rng, 300, 12, dtype=np.float32)
    model = isotrope.fit(X, 4)
    assert error_of_export(model, X, format, tmp_path) < 1e-4 * np.sqrt(model.eigenvalues[0])


@pytest.mark.parametrize("format", LINEAR)
def test_filling_and_huge_matrices_are_refused(rng, tmp_path, format):
    with pytest.raises(IsotropeError, match="cannot fill in missing cells"):
        isotrope.export(isotrope.fit(rng.random((9, 3)), missing="mean"), tmp_path / "a", format)
    with pytest.raises(IsotropeError, match="20,000 × 20,000 matrix"):
        isotrope.export(isotrope.fit(rng.random((4, 20_000)), whiten="zca"), tmp_path / "a", format)
