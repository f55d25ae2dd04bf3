"""The report's figures, as matplotlib figures.

Each function returns a new `Figure`, to show in a notebook or to `savefig`. None of them uses
pyplot or changes a global setting. Where one takes `data`, that is anything that `isotrope.fit`
takes: it is read once, and a sample of at most 3,000 rows, chosen by `seed`, is drawn.
"""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from isotrope._api.model import Model, as_model
from isotrope._report import curves, pictures, scatters
from isotrope._report import matrices as _matrices
from isotrope._report.curves import recall, retained_variance, scree
from isotrope._report.matrices import loadings, matrices
from isotrope._report.pictures import components, images
from isotrope._report.survey import sample_values, survey

__all__ = [
    "biplot",
    "components",
    "correlation",
    "images",
    "loadings",
    "matrices",
    "outliers",
    "recall",
    "reconstruction_error",
    "reconstructions",
    "retained_variance",
    "samples",
    "scores",
    "scree",
    "steps",
    "whitening",
]


def scores(
    model: Model,
    data: Any,
    *,
    components: Sequence[int] = (1, 2),
    color: Any = None,
    label: Any = None,
    seed: int = 0,
) -> Figure:
    """Plot rows on two principal components before any whitening, or on two rotated outputs.

    Parameters
    ----------
    components : two ints
        The components across and up, counted from 1.
    color : str or (n,) array, optional
        The column that colours the points, or a category or number for each row.
    label : str or (n,) array, optional
        What names the points, as in `isotrope.report`.
    """
    model = as_model(model, "scores")
    pair = scatters.pairs(model, components)[0]
    seen = survey(model, data, color, seed=seed, label=label, n_scores=max(pair))
    return scatters.scores(model, seen, pair)


def biplot(
    model: Model, data: Any, *, components: Sequence[int] = (1, 2), color: Any = None, seed: int = 0
) -> Figure:
    """Plot `scores` with the heaviest columns as arrows, or correlations if standardised."""
    model = as_model(model, "biplot")
    pair = scatters.pairs(model, components)[0]
    return scatters.biplot(model, survey(model, data, color, seed=seed, n_scores=max(pair)), pair)


def correlation(model: Model, data: Any, *, seed: int = 0) -> Figure:
    """Show the correlation matrix before and after the transform; past 150 columns, of 64."""
    model = as_model(model, "correlation")
    return _matrices.correlation(model, survey(model, data, seed=seed))


def reconstruction_error(model: Model, data: Any, *, seed: int = 0) -> Figure:
    """Plot the root mean square error of reconstruction against the number of components."""
    model = as_model(model, "reconstruction_error")
    return curves.reconstruction_error(model, survey(model, data, seed=seed))


def outliers(
    model: Model, data: Any, *, label: Any = None, alpha: float = 0.05, seed: int = 0
) -> Figure:
    """Plot Q against T² with their limits, for the sample and the 100 rows furthest out of all.

    A model that keeps every direction is cut to 90% of the variance, to leave something to Q.
    """
    model = as_model(model, "outliers")
    return scatters.outliers(survey(model, data, alpha=alpha, seed=seed, label=label))


def samples(model: Model, data: Any, *, seed: int = 0) -> Figure:
    """Show a random choice of images or patches."""
    model = as_model(model, "samples")
    return pictures.samples(model, sample_values(model, data, seed))


def reconstructions(
    model: Model, data: Any, n_components: Sequence[float] | None = None, *, seed: int = 0
) -> Figure:
    """Show images or patches above their reconstructions.

    Parameters
    ----------
    n_components : sequence of int or float, optional
        A count, or a fraction of the variance, for each row of the grid.
    """
    model = as_model(model, "reconstructions")
    return pictures.reconstructions(model, sample_values(model, data, seed), n_components)


def whitening(
    model: Model, data: Any, eps: Sequence[float | str] | None = None, *, seed: int = 0
) -> Figure:
    """Show images or patches above their ZCA whitening.

    Parameters
    ----------
    eps : sequence of float or str, optional
        An ε for each row of the grid, in any form that `isotrope.fit` takes. By default, the
        model's own, and 0.1% to 1000% of the mean eigenvalue in steps of 10.
    """
    model = as_model(model, "whitening")
    return pictures.whitening(model, sample_values(model, data, seed), eps)


def steps(model: Model, data: Any, *, seed: int = 0) -> Figure:
    """Follow points in a plane: raw, rotated, reduced, reconstructed, PCA- and ZCA-whitened."""
    model = as_model(model, "steps")
    return scatters.steps(model, sample_values(model, data, seed))
