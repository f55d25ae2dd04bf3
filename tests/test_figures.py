import io

import numpy as np
import pandas as pd
import pytest

import isotrope
from isotrope import figures
from tests.support import gaussian, reference_pca


def tiles(figure):
    return np.array([image.get_array() for image in figure.axes[0].images])


def test_the_spectrum_and_loadings_are_those_of_an_svd(rng):
    X = gaussian(rng, 60, 5)
    model, expected = isotrope.fit(X, 2), reference_pca(X)
    bars = figures.scree(model).axes[0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx(expected.eigenvalues)
    retained = figures.retained_variance(model).axes[0].lines[0].get_ydata()
    assert retained == pytest.approx(expected.eigenvalues.cumsum() / expected.eigenvalues.sum())
    assert tiles(figures.loadings(model))[0] == pytest.approx(expected.components.T)


def test_correlations_vanish_after_whitening_and_a_constant_column_has_none(rng):
    X = np.c_[gaussian(rng, 60, 3), np.full(60, 7.0)]
    panels = figures.correlation(isotrope.fit(X, whiten="zca"), X).axes[:2]
    before, after = (axes.images[0].get_array() for axes in panels)
    assert before.data[:3, :3] == pytest.approx(np.corrcoef(X[:, :3].T))
    assert after.data[:3, :3] == pytest.approx(np.eye(3), abs=1e-9)
    assert before.mask[3].all()
    assert after.mask[3].all()


def test_reconstruction_error_is_the_discarded_variance(rng):
    X = gaussian(rng, 60, 5) + rng.random((60, 1))
    options = {"center_rows": True, "scale": "std", "ddof": 0}
    line = figures.reconstruction_error(isotrope.fit(X, 2, **options), X).axes[0].lines[0]
    discarded = reference_pca(X, **options).eigenvalues[::-1].cumsum()[::-1]
    assert line.get_ydata() == pytest.approx(np.sqrt(discarded / 5), abs=1e-9)


def test_colour_takes_categories_many_categories_and_numbers(rng):
    X = gaussian(rng, 60, 3)
    model = isotrope.fit(X)

    def key(color):
        return [text.get_text() for text in figures.scores(model, X, color=color).legends[0].texts]

    assert key([10, 2, np.nan] * 20) == ["2.0", "10.0", "(missing)"]
    assert key([f"c{i % 30}" for i in range(60)])[-1] == "(20 more)"
    dots = figures.scores(model, X, color=X[:, 0]).axes[0].collections[-1]
    scores = model.transform(X)[:, :2]
    assert dots.get_offsets().data[dots.get_array().argsort()] == pytest.approx(
        scores[X[:, 0].argsort()]
    )


def test_dollars_and_underscores_are_plain_text(rng):
    frame = pd.DataFrame(gaussian(rng, 20, 2), columns=["$\\bad{$", "_b"]).assign(k="_$\\bad{$")
    figure = figures.biplot(isotrope.fit(frame), frame, color="k")
    figure.savefig(io.BytesIO())
    assert figure.legends[0].texts[0].get_text() == "_$\\bad{$"


def test_channels_first_and_last_give_the_same_pictures(rng):
    last = rng.random((30, 6, 5, 3))
    shown = [
        tiles(figures.reconstructions(isotrope.fit(X), X, [29, 2]))
        for X in (last, last.transpose(0, 3, 1, 2))
    ]
    assert shown[0] == pytest.approx(shown[1])
    original, complete, reduced = shown[0].reshape(3, 12, 6, 5, 3)
    assert complete == pytest.approx(original)
    assert np.abs(reduced - original).max() > 0.1


def test_a_huge_eps_leaves_pictures_as_they_were(rng):
    X = rng.standard_normal((50, 4, 4))
    shown = tiles(figures.whitening(isotrope.fit(X, center=False), X, [1e9, 0]))
    original, gentle, exact = shown.reshape(3, -1)
    assert gentle == pytest.approx(original, abs=1e-6)
    assert np.abs(exact - original).max() > 0.05


def test_the_steps_end_with_white_points(rng):
    X = gaussian(rng, 100, 2)
    panels = [axes.collections[0].get_offsets() for axes in figures.steps(isotrope.fit(X), X).axes]
    assert np.cov(panels[1].T) == pytest.approx(np.diag(reference_pca(X).eigenvalues))
    assert np.cov(panels[4].T) == pytest.approx(np.eye(2))
    assert np.cov(panels[5].T) == pytest.approx(np.eye(2))


def test_a_figure_that_does_not_apply_is_refused(rng):
    X = gaussian(rng, 20, 3)
    with pytest.raises(isotrope.IsotropeError, match="not pictures"):
        figures.components(isotrope.fit(X))
    with pytest.raises(isotrope.IsotropeError, match="in a plane"):
        figures.steps(isotrope.fit(X), X)
    with pytest.raises(isotrope.IsotropeError, match="needs two components"):
        figures.biplot(isotrope.fit(X[:, :1]), X[:, :1])
    with pytest.raises(isotrope.IsotropeError, match="no component to draw"):
        figures.scree(isotrope.fit(np.ones((5, 2))))
