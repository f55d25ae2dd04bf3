import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Ellipse
from PIL import Image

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
        return [
            text.get_text()
            for text in figures.scores(model, X, color=color).axes[0].get_legend().texts
        ]

    assert key([10, 2, np.nan] * 20) == ["2", "10", "(missing)"]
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
    assert figure.axes[0].get_legend().texts[0].get_text() == "_$\\bad{$"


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


def test_a_rotated_field_shows_its_rotated_patterns(rng):
    X = rng.standard_normal((50, 4, 5))
    model = isotrope.fit(X, 3, rotate="varimax")
    weights = np.corrcoef(model.transform(X), X.reshape(50, 20), rowvar=False)[:3, 3:]
    weights /= np.abs(weights).max(axis=1, keepdims=True)
    assert tiles(figures.components(model))[..., 0].reshape(3, 20) == pytest.approx(
        0.5 + 0.5 * weights
    )


def test_a_huge_eps_leaves_pictures_as_they_were(rng):
    X = rng.standard_normal((50, 4, 4))
    shown = tiles(figures.whitening(isotrope.fit(X, center=False), X, [1e9, 0]))
    original, gentle, exact = shown.reshape(3, -1)
    assert gentle == pytest.approx(original, abs=1e-6)
    assert np.abs(exact - original).max() > 0.05


def test_eps_rises_by_tens_from_a_centred_original_and_the_models_own_is_marked(rng):
    X = rng.standard_normal((50, 4, 4)) + 100 * rng.random((4, 4))
    model = isotrope.fit(X, whiten="zca", eps=0.05)
    labels = [text.get_text() for text in figures.whitening(model, X).axes[0].get_yticklabels()]
    assert labels.pop(3) == "ε = 0.05\n▶ this model"
    steps = [float(label.split()[2]) for label in labels[1:]]
    assert steps == pytest.approx(model.eigenvalues.mean() * np.logspace(-3, 1, 5), rel=0.01)
    original, gentle = tiles(figures.whitening(model, X, [1e9])).reshape(2, -1)
    assert gentle == pytest.approx(original, abs=1e-6)


@pytest.mark.parametrize("whiten", [None, "pca", "pca-cor"])
def test_a_rotated_model_is_plotted_as_it_transforms(rng, whiten):
    X = gaussian(rng, 60, 5)
    model = isotrope.fit(X, 3, whiten=whiten, rotate="varimax")
    outputs = model.transform(X)[:, [2, 0]]
    axes = figures.biplot(model, X, components=(3, 1)).axes[0]
    dots = axes.collections[0].get_offsets().data
    assert dots[dots[:, 0].argsort()] == pytest.approx(outputs[outputs[:, 0].argsort()])
    tips = np.array([text.xy for text in axes.texts if not text.get_text()])
    loadings = model.loadings("correlations")[:, [2, 0]]
    assert np.arctan2(*tips[0]) == pytest.approx(
        np.arctan2(*loadings[np.hypot(*loadings.T).argmax()])
    )
    assert axes.findobj(Circle)
    z = X / model.scale
    rebuilt = (
        (np.cov(z.T, outputs[:, 0])[-1, :-1] ** 2).sum() if whiten else outputs[:, 0].var(ddof=1)
    )
    assert axes.get_xlabel() == f"RC3 ({rebuilt / z.var(axis=0, ddof=1).sum():.1%})"
    with pytest.raises(isotrope.IsotropeError, match="holds 3 components"):
        figures.scores(model, X, components=(1, 4))


@pytest.mark.parametrize("draw", [figures.scores, figures.biplot])
def test_any_pair_of_components_can_be_plotted(rng, draw):
    X = gaussian(rng, 60, 5)
    model, expected = isotrope.fit(X, 3, whiten="pca"), reference_pca(X)
    axes = draw(model, X, components=(3, 2)).axes[0]
    dots = axes.collections[0].get_offsets().data
    scores = expected.standardised @ expected.components[[2, 1]].T
    assert dots[dots[:, 0].argsort()] == pytest.approx(scores[scores[:, 0].argsort()])
    assert (axes.get_xlabel()[:3], axes.get_ylabel()[:3]) == ("PC3", "PC2")
    for wrong in [(0, 1), (2, 2), (1, 6), (1, 2, 3), 2, "12", (1.5, 2)]:
        with pytest.raises(isotrope.IsotropeError, match="Give two"):
            draw(model, X, components=wrong)


def test_every_arrow_is_a_correlation_and_leads_to_its_own_clear_label(rng):
    names = [f"Mean concentration of {i} in the {i % 2} sample, in mg per litre" for i in range(12)]
    # All the arrows point nearly the same way.
    frame = pd.DataFrame(rng.standard_normal((80, 12)) + 5 * rng.random((80, 1)), columns=names)
    model = isotrope.fit(frame, 2, scale="std")
    figure = figures.biplot(model, frame)
    FigureCanvasAgg(figure).draw()
    axes = figure.axes[0]
    (circle,) = axes.findobj(Circle)
    labels = [text for text in axes.texts if text.get_text()]
    links = {tuple(line.get_xydata()[1]): line.get_xydata()[0] for line in axes.lines}
    expected = np.corrcoef(frame, model.transform(frame), rowvar=False)[:12, 12:]
    columns = [int(label.get_text().split("…")[1].strip()) for label in labels]
    assert sorted(columns) == list(range(12))
    tips = np.array([links[tuple(label.xy)] for label in labels])
    assert tips / circle.radius == pytest.approx(expected[columns])
    boxes = [label.get_window_extent() for label in labels]
    marks = axes.transData.transform(np.r_[tips, axes.collections[0].get_offsets()])
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12
    assert not any(box.count_contains(marks) for box in boxes)


def test_long_names_keep_every_part_in_which_they_differ(rng):
    parts = [(a, b) for a in ("left", "right") for b in ("height", "width", "1", "10")]
    names = [f"Measured_size_of_the_{a}_leaf_of_each_plant_{b}_in_centimetres" for a, b in parts]
    figure = figures.loadings(isotrope.fit(pd.DataFrame(gaussian(rng, 20, 8), columns=names)))
    labels = [text.get_text() for text in figure.axes[0].get_yticklabels()]
    assert [tuple(label.replace("_", "").split("…")[1:3]) for label in labels] == parts
    assert max(map(len, labels)) <= 32


def test_a_logarithmic_axis_says_so(rng):
    X = gaussian(rng, 100, 4) * [1000, 1, 1, 1]
    model, X[0] = isotrope.fit(X, 2), 1e4
    axes = figures.scree(model).axes[0]
    assert (axes.get_yscale(), "logarithmic" in axes.get_ylabel()) == ("log", True)
    axes, found = figures.outliers(model, X).axes[0], isotrope.outliers(model, X)
    assert "log₂(1 + Q / limit)" in axes.get_ylabel()
    highest = axes.collections[1].get_offsets()[:, 1].max()
    assert highest == pytest.approx(np.log2(1 + found.q[0] / found.q_limit))


def test_a_notebook_gets_a_picture_of_a_figure_and_a_table_of_a_model(rng):
    model = isotrope.fit(pd.DataFrame(gaussian(rng, 20, 2), columns=["<b>", "c"]))
    assert np.asarray(Image.open(io.BytesIO(figures.scree(model)._repr_png_()))).std() > 10
    table = model._repr_html_()
    assert "&lt;b&gt;" in table
    assert f'<td data-copy="{model.eigenvalues[1]:.6g}">' in table


def test_features_that_were_left_out_do_not_spoil_the_pictures(rng):
    X = rng.standard_normal((50, 4, 4))
    X[:, 0] = np.nan
    model = isotrope.fit(X, whiten="zca")
    original, complete = tiles(figures.reconstructions(model, X, [12])).reshape(2, -1, 4, 4, 3)
    assert complete == pytest.approx(original)
    assert np.ptp(original[0, 0]) == 0 < np.ptp(original[0, 1])
    assert np.isfinite(tiles(figures.whitening(model, X))).all()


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


def test_figures_take_a_fitted_estimator(rng):
    X = rng.standard_normal((50, 4))
    estimator = isotrope.PCA(2).fit(X)
    drawn, expected = (figures.scores(given, X) for given in (estimator, estimator.model_))
    assert drawn.axes[0].get_xlabel() == expected.axes[0].get_xlabel()
    assert figures.scree(estimator).axes
    with pytest.raises(isotrope.IsotropeError, match="scree needs a Model or a fitted estimator"):
        figures.scree(isotrope.PCA())


def test_each_group_gets_an_ellipse_that_holds_most_of_it(rng):
    X = np.r_[gaussian(rng, 1400, 3), gaussian(rng, 1400, 3)[:, ::-1] + 5]
    model, kinds = isotrope.fit(X), np.repeat(["a", "b"], 1400)
    ellipses = figures.scores(model, X, color=kinds).findobj(Ellipse)
    for ellipse, points in zip(ellipses, model.transform(X).reshape(2, -1, 3), strict=True):
        radii = np.hypot(*ellipse.get_patch_transform().inverted().transform(points[:, :2]).T)
        assert (radii < 1).mean() == pytest.approx(0.95, abs=0.02)
    for options in ({}, {"color": X[:, 0]}, {"color": kinds, "ellipses": False}):
        assert not figures.scores(model, X, **options).findobj(Ellipse)


def test_every_figure_draws_into_the_users_axes(rng):
    X, pictures = gaussian(rng, 20, 2), rng.random((20, 4, 4))
    rows, images = (isotrope.fit(X), X), (isotrope.fit(pictures), pictures)
    cases = [(name, rows[:1], 1) for name in ("scree", "retained_variance", "loadings")]
    cases += [(name, rows, 1) for name in ("scores", "biplot", "outliers", "reconstruction_error")]
    cases += [(name, images, 1) for name in ("samples", "reconstructions", "whitening")]
    cases += [("components", images[:1], 1), ("correlation", rows, 2), ("steps", rows, 6)]
    cases += [(name, [{"a": X}], 1) for name in ("matrices", "images")]
    for name, arguments, count in cases:
        figure = Figure()
        ax = figure.subplots(1, count)
        assert getattr(figures, name)(*arguments, ax=ax) is figure
        assert [axes.has_data() for axes in figure.axes] == [True] * count
    with pytest.raises(isotrope.IsotropeError, match="must hold 2"):
        figures.correlation(*rows, ax=Figure().subplots())


def test_no_name_is_nearer_another_point_than_its_own(rng):
    X = gaussian(rng, 50, 2)
    model = isotrope.fit(X)
    figure = figures.scores(model, X, label=[f"plant {i}" for i in range(50)])
    FigureCanvasAgg(figure).draw()
    dots = figure.axes[0].transData.transform(model.transform(X))
    drawn = [text for text in figure.axes[0].texts if text.get_visible()]
    assert len(drawn) > 20
    for text in drawn:
        centre = text.get_window_extent().get_points().mean(axis=0)
        assert text.get_text() == f"plant {np.hypot(*(dots - centre).T).argmin()}"
