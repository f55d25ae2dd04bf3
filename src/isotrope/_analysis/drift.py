"""Whether a model still fits new rows, and a model of its own rows and the new ones together.

With z the rows after the model's scaling, and S their scatter about their own mean (about zero
for a model that does not centre), the kept axes U retain

    trace(U S Uᵀ) / trace S.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._backends import DENSE, Array, Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Options
from isotrope._core.column_means import complete_rows
from isotrope._core.given_covariance import scatter_behind
from isotrope._core.missing import NotFiniteError
from isotrope._core.rows import FEATURES_ONLY, Block, Rows, rows_per_block
from isotrope._core.scan import scan
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import column_variances, mean_row
from isotrope._io.matching import matched

# With fewer features, chance alone makes two covariances alike or unlike.
_FEWEST_TO_COMPARE = 16
_WIDEST_REFIT = 8192


@dataclass(frozen=True)
class Drift:
    """`mean_shift` is in the model's scaled units, and the spreads, √Σσ², are too.

    `rescaled_features` have a very different standard deviation. Rows are `unrelated` if the
    model's axes suit them hardly better than random ones, as with vectors from another encoder.
    """

    n_samples: int
    variance_retained: float
    training_variance_retained: float
    mean_shift: float
    spread: float
    training_spread: float
    variance_fell: bool
    mean_moved: bool
    spread_changed: bool
    rescaled_features: list[str]
    unrelated: bool

    @property
    def signs(self) -> list[str]:
        """What shows that the model no longer fits, in words."""
        first = "".join(self.rescaled_features[:1])
        signs = {
            "it retains less of their variance": self.variance_fell,
            "their mean has moved": self.mean_moved,
            "their spread has changed": self.spread_changed,
            f"{first} is on another scale": first and not self.spread_changed,
            "they vary along other directions": self.unrelated,
        }
        return [sign for sign, is_seen in signs.items() if is_seen]


def compare(model: Model, source: Rows) -> Drift:
    """Compare rows with those that the model was fitted on, in one pass."""
    stats, axes, d = model.spectrum.stats, model.components, model.n_features
    n_rows, mean, squares, n_zeros = _scaled_moments(model, _complete(model, source))
    variances, along_axes = np.split(squares / (n_rows - 1), [d])
    offset = np.zeros(d) if model.options.center else mean * math.sqrt(n_rows / (n_rows - 1))
    total = variances.sum() + offset @ offset
    kept = along_axes.sum() + ((axes @ offset) ** 2).sum()
    retained = min(float(kept / total), 1.0) if total else 1.0

    training_mean, training_variances = _scaled_mean(model), (stats.std / stats.scale) ** 2
    shift = float(np.linalg.norm(mean - training_mean))
    spread, training_spread = math.sqrt(variances.sum()), math.sqrt(training_variances.sum())
    # Sampling alone moves the mean by about this many spreads.
    chance = math.sqrt(1 / n_rows + 1 / stats.n_samples)
    # Only a gross change counts in one feature, and none in a feature that is mostly zero.
    factors = _factor(np.sqrt(variances), np.sqrt(training_variances))
    is_rescaled = (factors > 8 * (1 + 10 * chance)) & (variances * training_variances > 0)
    is_rescaled &= 2 * n_zeros < n_rows
    # Encoders with one ancestor keep a fifth of their likeness, but their means point far apart.
    old, new = (point + model.mean / model.scale for point in (training_mean, mean))
    cosine = old @ new / (np.linalg.norm(old) * np.linalg.norm(new) or 1)
    is_far = shift > 0.7 * training_spread and cosine < 0.5
    least = 4 / d + (0.3 if is_far else 0.03 - chance / 4)
    # The axes also follow the noise of their own rows, the more so the fewer those are.
    overfit = 1 + 3 * model.n_components / stats.n_independent
    return Drift(
        n_samples=n_rows,
        variance_retained=retained,
        training_variance_retained=model.variance_retained,
        mean_shift=shift,
        spread=spread,
        training_spread=training_spread,
        variance_fell=_fell(model.variance_retained, retained, chance, overfit),
        mean_moved=shift > (0.1 + 3 * chance) * training_spread,
        spread_changed=bool(_factor(spread, training_spread) > 1.5 * (1 + 3 * chance)),
        rescaled_features=[
            model.layout.describe(int(index)) for index in np.flatnonzero(is_rescaled)
        ],
        unrelated=spread > 0 and _is_unrelated(model, along_axes / spread**2, least),
    )


def _complete(model: Model, source: Rows) -> Rows:
    rows = matched(source.with_columns(FEATURES_ONLY), model.layout)
    preprocess = model.preprocess.for_rows(rows)
    missing = "error" if preprocess.fills else preprocess.missing
    return complete_rows(preprocess.applied(rows), missing)


def _scaled_mean(model: Model) -> Floats:
    """Return the mean of z over the model's own rows."""
    return (mean_row(model.spectrum.stats, model.options) - model.mean) / model.scale


def _scaled_moments(model: Model, rows: Rows) -> tuple[int, Floats, Floats, Floats]:
    """Return the count, the mean of z, its scatter in each feature and axis, and the zero cells."""
    standardise = DENSE.applier(model.projection.standardising(), np.dtype(np.float64))
    n_rows, (mean, n_zeros) = 0, np.zeros((2, model.n_features))
    squares = np.zeros(model.n_features + model.n_components)

    def squares_of(z: Floats) -> Floats:
        parts = z, z @ model.components.T
        return np.concatenate([np.einsum("ij,ij->j", part, part) for part in parts])

    def summarise(block: Block) -> tuple[int, Floats, Floats, Array]:
        values, z = backend_of(block.values).to_numpy(block.values), np.empty(block.values.shape)
        if len(z) and not standardise(values, z):
            raise NotFiniteError(block)
        # The mean of differences leaves a constant feature without any scatter.
        centre = z[0] + (z - z[0]).mean(axis=0) if len(z) else mean
        return len(z), centre, squares_of(z - centre), (values == 0).sum(axis=0)

    def pool(summary: tuple[int, Floats, Floats, Array]) -> None:
        nonlocal n_rows, mean, squares, n_zeros
        count, centre, within, zeros = summary
        share = count / max(n_rows + count, 1)
        squares = squares + within + n_rows * share * squares_of((centre - mean)[None])
        n_rows, mean, n_zeros = n_rows + count, mean + share * (centre - mean), n_zeros + zeros

    scan(rows, summarise, pool, size=max(1, rows_per_block(rows) // 4), task="Scoring")
    if n_rows < 2:
        raise IsotropeError(
            f"Drift needs at least two complete rows, and there {'is 1' if n_rows else 'are 0'}.",
            "Give more rows, or score single ones with isotrope outliers.",
        )
    return n_rows, mean, squares, n_zeros


def _factor(first: Floats | float, second: Floats | float) -> Floats:
    """Return how many times the larger is the smaller: NaN if both are 0."""
    with np.errstate(all="ignore"):
        return np.asarray(np.maximum(first, second) / np.minimum(first, second))


def _fell(before: float, after: float, chance: float, overfit: float) -> bool:
    """Whether a share fell by 0.01, and lost over kept variance rose by a quarter beyond chance."""
    allowed = (1.25 + 5 * chance) * overfit
    return before - after > 0.01 and (1 - after) * before > allowed * (1 - before) * after


def _is_unrelated(model: Model, shares: Floats, least: float) -> bool:
    """Whether rows that have these `shares` of their variance along the axes favour none of them.

    The likeness ⟨C₀ − I/d, C − I/d⟩ of covariances of trace 1 is 0 on average if C is rotated at
    random. It must reach the fraction `least` of its value at C = C₀.
    """
    stats, d, k = model.spectrum.stats, model.spectrum.stats.n_features, model.n_components
    total = ((stats.std / stats.scale) ** 2).sum()
    if d < _FEWEST_TO_COMPARE or not total:
        return False
    own = (model.eigenvalues[:k] - (model.components @ _scaled_mean(model)) ** 2) / total
    excess = own - (1 - own.sum()) / max(d - k, 1)
    before, after = excess @ (own - 1 / d), excess @ (shares - 1 / d)
    # Sampling gives the model's rows an excess of 1/n, which no new rows would share.
    return bool(before > 3 / stats.n_samples and after < least * before)


def can_refit(model: Model) -> bool:
    """Whether `refit` can give a model with the same options."""
    needs_rows = model.options.robust or model.options.missing == "iterative"
    return not (needs_rows or len(model.empty_features) or model.n_features > _WIDEST_REFIT)


def refit(model: Model, source: Rows) -> Model:
    """Fit the model's own rows and these together, with its options, and align with its outputs."""
    options = model.options
    rows = _complete(model, source).with_missing(None)
    new = Moments.of(rows, options.center_rows)
    old = replace(new, layout=model.layout, scatter=_own_scatter(model.spectrum, options))
    has_own_rotation = options.rotates_back or options.whiten == "cholesky"
    return fit(
        old + new,
        options.n_components if options.whiten == "cholesky" else model.n_components,
        whiten=options.whiten,
        eps=options.eps,
        center=options.center,
        scale=model.scale if options.scale == "given" else options.scale,
        ddof=options.ddof,
        rotate=None if has_own_rotation else model,
        normalize=options.normalize,
        pq_bytes=options.pq_bytes,
        missing=options.missing,
    )


def _own_scatter(spectrum: Spectrum, options: Options) -> Scatter:
    """Return the scatter of the fitted rows: exact along the known axes, and estimated across them.

    Leaving the rest out would count it as zero, and let any direction of the new rows win. So what
    the axes leave of each feature's variance is taken as uncorrelated noise across them.
    """
    stats, axes = spectrum.stats, spectrum.axes
    known = replace(
        spectrum, eigenvalues=spectrum.eigenvalues[: len(axes)], errors=spectrum.errors[: len(axes)]
    )
    left = np.maximum(column_variances(stats, options) - known.eigenvalues @ axes**2, 0)
    rest = np.sqrt(left)[:, None] * (np.eye(len(left)) - axes.T @ axes)
    rest *= 0 if spectrum.has_all_axes else math.sqrt(left.sum() / (np.vdot(rest, rest) or 1))
    scatter = scatter_behind(known, options)
    assert scatter.factor is not None
    rest *= math.sqrt(stats.n_samples - options.ddof) * stats.scale
    rest -= options.center_rows * rest.mean(axis=1, keepdims=True)
    factor, mean = np.vstack([scatter.factor, rest]), stats.mean
    if not options.center:
        mean = stats.column_means - scatter.level
        values, vectors = np.linalg.eigh(factor.T @ factor - stats.n_samples * np.outer(mean, mean))
        factor = (vectors * np.sqrt(np.maximum(values, 0))).T
    # These extremes give scale="maxabs" the same largest absolute values.
    below, above = stats.scale + (mean - stats.mean), stats.scale - (mean - stats.mean)
    return replace(scatter, origin=mean, factor=factor, noise=None, below=below, above=above)
