"""What gaps in the data do to a spectrum: the completion that it implies, and empty features.

Regularised iterative PCA (Josse and Husson) takes the noise of an n × d table with k components as

    σ² = min(λₖ₊₁, n d (λₖ₊₁ + λₖ₊₂ + …) / (min(d, n − 1) (n − 1 − k) (d − k)))
"""

from dataclasses import replace

import numpy as np

from isotrope._backends import Array, Floats
from isotrope._base.options import Options
from isotrope._core.completion import Completion
from isotrope._core.rows import NO_FEATURES
from isotrope._core.spectrum import Spectrum

# What an empty feature has in each array of the statistics.
_NEUTRAL = {"mean": 0.0, "scale": 1.0, "mean_remainder": 0.0, "std": 0.0, "column_means": 0.0}


def completion_of(spectrum: Spectrum, options: Options, k: int) -> Completion:
    """Return the completion from the first k components, over the features that are not empty."""
    spectrum = narrowed(spectrum)
    stats, values = spectrum.stats, spectrum.eigenvalues
    k, noise = int(np.count_nonzero(values[:k])), 0.0
    n, d = stats.n_effective, stats.n_features - options.center_rows
    if k < (rank := min(d, dof := n - options.center)):
        rest = spectrum.total_variance - values[:k].sum()
        rest = values[k:].sum() if spectrum.is_complete else max(rest, 0)
        following = [*values[k : k + 1], *spectrum.tail.first[:1], values[k - 1]][0]
        noise = float(min(following, rest * n * d / (rank * (dof - k) * (d - k))))
    return Completion(
        stats.mean, stats.scale, options.center_rows, spectrum.axes[:k], values[:k], noise
    )


def complete_by(
    spectrum: Spectrum, options: Options, k: int, rows: Array, missing: Array
) -> Floats:
    """Return the likeliest values of the missing cells. Few transforms ever ask for them."""
    return completion_of(spectrum, options, k)(rows, missing)


def widened(spectrum: Spectrum, empty: Array, options: Options) -> Spectrum:
    """Give `empty` features their places in a spectrum that was found without them."""
    if not len(empty):
        return spectrum
    stats = spectrum.stats
    arrays = {name: with_empty(getattr(stats, name), empty, it) for name, it in _NEUTRAL.items()}
    if options.center_rows:
        # As in a row that is transformed, they hold the value that changes no mean over features.
        arrays["column_means"][empty] = stats.column_means.mean()
    stats = replace(stats, **arrays, empty=empty)  # type: ignore[arg-type]
    return replace(spectrum, stats=stats, axes=with_empty(spectrum.axes, empty, 0))


def narrowed(spectrum: Spectrum) -> Spectrum:
    """Undo `widened`."""
    stats = spectrum.stats
    if not len(stats.empty):
        return spectrum
    arrays = {name: np.delete(getattr(stats, name), stats.empty) for name in _NEUTRAL}
    axes = np.delete(spectrum.axes, stats.empty, axis=1)
    stats = replace(stats, **arrays, empty=NO_FEATURES)  # type: ignore[arg-type]
    return replace(spectrum, stats=stats, axes=axes)


def with_empty(rows: Floats, empty: Array, value: float) -> Floats:
    """Insert `value` along the last axis, so that it comes to lie at the positions `empty`."""
    return np.insert(rows, empty - np.arange(len(empty)), value, axis=-1)
