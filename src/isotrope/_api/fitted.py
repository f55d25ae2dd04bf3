"""What a fit found, and the figures that users read from it. `Model` adds the operations."""

from dataclasses import dataclass, replace

import numpy as np

from isotrope._backends import Array, Floats
from isotrope._base.layout import Layout
from isotrope._base.options import Loadings, Options, Whiten
from isotrope._base.plan import Plan
from isotrope._base.threads import cached_property
from isotrope._base.wording import counted, quoted
from isotrope._core.components import Choice
from isotrope._core.quantise import Levels, levels_for
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import column_variances
from isotrope._core.whitening import Projection


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A spectrum, the projection that the options make of it, and the features' layout."""

    layout: Layout
    options: Options
    spectrum: Spectrum
    choice: Choice
    projection: Projection
    plan: Plan
    n_excluded: int = 0

    @property
    def n_samples(self) -> int | float:
        """The number of rows that were fitted, or their total weight."""
        count = self.spectrum.stats.n_samples
        return int(count) if count.is_integer() else count

    @property
    def n_dropped(self) -> int:
        """The rows that missing="drop" left out."""
        return self.spectrum.stats.n_dropped

    @property
    def n_filled(self) -> int:
        """The missing cells that the fit filled in."""
        return self.spectrum.stats.n_filled

    @property
    def converged(self) -> bool:
        """False if missing="iterative" stopped at its limit while the filled cells still moved."""
        return self.spectrum.stats.converged

    @property
    def empty_features(self) -> Array:
        """The flat positions of the features that were missing in every row, and are left out."""
        return self.spectrum.stats.empty.copy()

    @property
    def n_features(self) -> int:
        return self.layout.size

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def axis(self) -> int | None:
        """The axis of an array that holds the features, if the fit was given one."""
        return self.layout.axis

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.layout.names is None else list(self.layout.names)

    @property
    def n_components(self) -> int:
        return self.choice.k

    @property
    def whiten(self) -> Whiten | None:
        return self.options.whiten

    @property
    def eps(self) -> float:
        """The ε in use, in the units of the eigenvalues; 0 without whitening."""
        return self.choice.eps

    @property
    def error_bound(self) -> float:
        """The fit's own bound on the relative error of each kept λ + ε."""
        return self.choice.error

    @property
    def rank(self) -> int:
        """The number of directions that are not null; a lower bound unless `rank_is_exact`."""
        return self.spectrum.rank

    @property
    def rank_is_exact(self) -> bool:
        """False if a large fit of a few components left the smallest directions unresolved."""
        return self.spectrum.rank_is_exact

    @property
    def mean(self) -> Floats:
        """(d,) What is subtracted from each sample; zeros without centring."""
        return read_only(self.projection.mean)

    @property
    def scale(self) -> Floats:
        """(d,) What each column is then divided by; ones without scaling."""
        return read_only(self.spectrum.stats.scale)

    @property
    def components(self) -> Floats:
        """(k, d) The principal axes, as orthonormal rows."""
        return read_only(self.spectrum.axes[: self.n_components])

    @property
    def eigenvalues(self) -> Floats:
        """Every eigenvalue that was computed, descending; at least k of them."""
        return read_only(self.spectrum.eigenvalues)

    @property
    def total_variance(self) -> float:
        return self.spectrum.total_variance

    @property
    def variance_ratio(self) -> Floats:
        """Each eigenvalue's share of the total variance."""
        return read_only(self.eigenvalues / (self.total_variance or 1))

    @property
    def explained_variance_ratio(self) -> Floats:
        """(k,) The share of the total variance that each output explains, after any rotation."""
        variances = self.eigenvalues[: self.n_components]
        if self.options.rotate:  # This is diag(R⁻¹ Λ R), which sums to trace Λ.
            rotation, inverse = self.projection.rotations()
            variances = variances @ (rotation * inverse.T)
        return read_only(variances / (self.total_variance or 1))

    @property
    def communalities(self) -> Floats:
        """(d,) The share of each feature's variance that the kept components explain."""
        axes, variances = self.components, self.eigenvalues[: self.n_components]
        explained = np.einsum("ij,ij,i->j", axes, axes, variances)
        return read_only(np.minimum(_over(explained, self.feature_deviations**2), 1))

    @property
    def component_correlation(self) -> Floats:
        """(k, k) The correlations between the outputs, after any rotation."""
        return read_only(self.leading_correlation(self.n_components))

    @property
    def variance_retained(self) -> float:
        """The share of the total variance in the kept components."""
        kept = float(self.eigenvalues[: self.n_components].sum())
        return min(kept / self.total_variance, 1.0) if self.total_variance else 1.0

    @cached_property
    def levels(self) -> Levels:
        """What integer outputs stand for: `int8_step`, `int4_start`, `int4_step`, `codebooks`."""
        projection = self.projection
        levels = projection.levels or levels_for(*projection.output_moments(), self.options)
        start, step = read_only(levels.int4_start), read_only(levels.int4_step)
        return replace(levels, int4_start=start, int4_step=step)

    @cached_property
    def feature_deviations(self) -> Floats:
        """(d,) The root mean square of each feature after centring and scaling, sd(z)."""
        return read_only(np.sqrt(column_variances(self.spectrum.stats, self.options)))

    def leading_loadings(self, kind: Loadings, count: int) -> Floats:
        """Relate the features z to the first scores y = z Uᵀ B, where B = diag(gains) R.

            weights          the columns of Uᵀ B, at unit length
            correlations     cov(z, y) / (sd(z) sd(y)), with cov(z, y) = Uᵀ Λ B; 0 without variance
            cos2             their squares
            pattern          the coefficients Uᵀ B⁻ᵀ that rebuild z from y, both at unit variance
            contributions    the squares of the columns of Uᵀ B⁻ᵀ, at unit length

        Without `rotate` the gains cancel, and B may be taken as I. So ZCA and Cholesky models are
        described by their principal components.
        """
        spreads = np.sqrt(self.eigenvalues[: self.n_components])
        is_unit = kind in ("weights", "contributions")
        if self.options.rotate:
            rotation, inverse = self.projection.rotations()
            gains, spreads = self.projection.gains[:, None], spreads[:, None]
            mixing, unmixing = gains * rotation[:, :count], _over(inverse[:count].T, gains)
            if is_unit:
                mixture = _unit(mixing if kind == "weights" else unmixing)
            elif kind == "pattern":
                mixture = (spreads > 0) * unmixing * np.linalg.norm(spreads * mixing, axis=0)
            else:
                mixture = spreads * _unit(spreads * mixing)
            table = self.components.T @ mixture
        else:
            table = self.components[:count].T * (1 if is_unit else spreads[:count])
        if not is_unit:
            table = _over(table, self.feature_deviations[:, None])
        if kind in ("correlations", "cos2"):
            table = np.clip(table, -1, 1)
        return table**2 if kind in ("contributions", "cos2") else table

    def leading_correlation(self, count: int) -> Floats:
        """Return the correlations between the first scores."""
        if not self.options.rotate:
            return np.eye(count)
        spreads = np.sqrt(self.eigenvalues[: self.n_components]) * self.projection.gains
        scores = _unit(spreads[:, None] * self.projection.rotations()[0][:, :count])
        correlation = scores.T @ scores
        np.fill_diagonal(correlation, 1)
        return correlation

    def __repr__(self) -> str:
        chosen = f", whiten={self.whiten!r}, eps={self.eps:.3g}" if self.whiten else ""
        chosen += f", rotate={self.options.rotate!r}" * bool(self.options.rotate)
        chosen += ", normalize=True" * self.options.normalize
        names = f" ({quoted(self.layout.names)})" if self.layout.names else ""
        return (
            f"Model({self.n_samples:,} rows, {counted(self.n_features, 'feature')}{names} → "
            f"{counted(self.n_components, 'component')}, "
            f"{self.variance_retained:.2%} of the variance, "
            f"rank {'' if self.rank_is_exact else '≥ '}{self.rank:,}{chosen}"
            f"{'' if self.converged else ', not converged'})"
        )


def read_only(array: Floats) -> Floats:
    """Return a view that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def _unit(columns: Floats) -> Floats:
    return _over(columns, np.linalg.norm(columns, axis=0))


def _over(values: Floats, divisors: Floats) -> Floats:
    return np.divide(values, divisors, out=np.zeros(values.shape), where=divisors > 0)
