"""Replacements for scikit-learn's `PCA` and `IncrementalPCA`."""

import math
import operator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import UNUSED

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._backends import ROUNDOFF_64, Array, backend_of, is_sparse
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Options, Whiten, check_choice
from isotrope._core.probabilistic import Gaussian, likeliest_count, noise_variance
from isotrope._io.recognise import as_rows
from isotrope._sklearn.base import BatchEstimator, as_edited, with_axes
from isotrope._sklearn.inputs import checked

_SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
# With more rows and more features than this, a few components are far cheaper than all moments.
_MOST_DIRECTIONS = 8192
_BLOCK_CELLS = 1 << 18


class PCA(BatchEstimator):
    """Principal component analysis, with scikit-learn's interface and every variance within 0.1%.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A count, the fraction of the variance to retain, or Minka's estimate; else min(n, d).
    whiten : bool
        Scale each output to variance 1. A null direction gives 0.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}
        All give the same result, by the solver that `isotrope.plan` chooses. As in scikit-learn,
        n_components=None keeps one component fewer for "arpack", and for sparse input with "auto".
    copy, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Without effect: input is never written to, and a fit checks its own error.

    Attributes
    ----------
    components_ : (k, d) array
    explained_variance_, explained_variance_ratio_, singular_values_ : (k,) arrays
    mean_ : (d,) array
    noise_variance_ : float
        The mean of the min(n, d) − k eigenvalues that are left out.
    n_components_, n_features_in_ : int
    n_samples_, n_samples_seen_ : int or float
        The number of rows, or their total weight.
    feature_names_in_ : (d,) array
        Only where the columns are named by strings.
    model_ : Model
        It has one component where n_components is 0.
    """

    _DESCRIBED: ClassVar[tuple[str, ...]] = (
        *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
        *("mean_", "noise_variance_", "n_components_", "n_samples_"),
    )

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def get_covariance(self) -> Array:
        """Return the (d, d) covariance of the probabilistic PCA model."""
        return self._gaussian().covariance().astype(self._dtype, copy=False)

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`, or its pseudo-inverse if it is singular."""
        return self._gaussian().precision().astype(self._dtype, copy=False)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under the probabilistic PCA model."""
        gaussian = self._gaussian()
        values = as_rows(checked(self, X, reset=False))
        stored = np.finfo(values.dtype).eps / 2 if values.dtype.kind == "f" else 0
        roundoff = max(float(stored), self.model_.spectrum.stats.roundoff, ROUNDOFF_64)
        parts = []
        for rows in values.blocks(max(_BLOCK_CELLS // self.n_features_in_, 1)):
            block = backend_of(rows.values).to_numpy(rows.values)
            if not np.isfinite(block).all():
                self.transform(X)  # It raises the error that names the cell.
            parts.append(gaussian.log_densities(block, roundoff))
        return np.concatenate(parts).astype(self._result_type(values))

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean of `score_samples(X)`."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    def _solve(self, data: Any, sample_weight: ArrayLike | None) -> Model:
        whiten: Whiten | None = "pca" if self.whiten else None
        model = fit(data, self._wanted(), whiten=whiten, eps=0.0, sample_weight=sample_weight)
        if self.n_components == "mle":
            if (n_rows := model.spectrum.stats.n_effective) < model.n_features:
                raise IsotropeError(
                    "n_components='mle' is only supported if n_samples >= n_features, and there "
                    f"are {n_rows:,} rows of {model.n_features:,} features.",
                    "Give a count, or a fraction like 0.99.",
                )
            return model.derive(likeliest_count(model.eigenvalues, model.n_samples))
        if self.n_components is None and (
            self.svd_solver == "arpack" or (self.svd_solver == "auto" and is_sparse(data))
        ):
            return model.derive(max(model.n_components - 1, 1))
        return model

    def _wanted(self) -> Any:
        """Check the parameters, and return the n_components to give to `isotrope.fit`."""
        check_choice("whiten", self.whiten, (True, False))
        check_choice("svd_solver", self.svd_solver, _SVD_SOLVERS)
        if self.n_components == "mle":
            return None
        keeps_none = self.n_components == 0 and isinstance(self.n_components, Integral)
        return 1 if keeps_none else self.n_components

    def _batch_options(self) -> Options:
        return Options(self._wanted(), "pca" if self.whiten else None, eps=0.0)

    def _describe(self, model: Model) -> None:
        dtype, spectrum = self._dtype, model.spectrum
        k = 0 if self.n_components == 0 else model.choice.k
        variances = spectrum.eigenvalues[:k]
        self.n_components_, self.n_samples_ = k, model.n_samples
        self.components_ = spectrum.axes[:k].astype(dtype)
        self.explained_variance_ = variances.astype(dtype)
        self.explained_variance_ratio_ = (variances / (spectrum.total_variance or 1)).astype(dtype)
        self.singular_values_ = (np.sqrt(variances) * math.sqrt(self.n_samples_ - 1)).astype(dtype)
        self.mean_ = spectrum.stats.mean.astype(dtype)
        self.noise_variance_ = dtype.type(noise_variance(spectrum, k))

    def _current_model(self) -> Model:
        model = self.model_
        if not len(self.components_):
            return model
        fitted = model.components, model.mean, model.eigenvalues[: model.n_components]
        shown = self.components_, self.mean_, self.explained_variance_
        axes, mean, variances = current = tuple(map(as_edited, fitted, shown))
        if all(map(operator.is_, current, fitted)) and bool(self.whiten) == bool(model.whiten):
            return model
        gains = np.ones(len(axes))
        if self.whiten:
            spreads = np.sqrt(variances[: len(axes)])
            gains = np.divide(1, spreads, out=np.zeros(len(axes)), where=spreads > 0)
        return with_axes(model, axes, mean, gains)

    def _gaussian(self) -> Gaussian:
        self._require_fitted()
        k, projection = len(self.components_), self._current_model().projection
        noise = float(self.noise_variance_)
        fitted = as_edited(self.model_.eigenvalues[:k], self.explained_variance_[:k])
        # With whiten=True, scikit-learn weights each component by its variance a second time.
        variances = np.maximum(fitted - noise, 0) * (fitted if self.whiten else 1) + noise
        real = variances > 0
        return Gaussian(projection.mean, projection.axes[:k][real], variances[real], noise)


class IncrementalPCA(PCA):
    """PCA of batches, with scikit-learn's interface. Every batch size gives the exact result.

    Parameters
    ----------
    n_components, whiten
        As in `PCA`.
    copy, batch_size
        Without effect: input is never written to, and is always read in blocks.

    Attributes
    ----------
    var_ : (d,) array
        Each column's variance, dividing by n. The other attributes are those of `PCA`.
    """

    _DESCRIBED = (*PCA._DESCRIBED, "var_")
    # Metadata routing would otherwise take this argument for data.
    __metadata_request__partial_fit: ClassVar = {"check_input": UNUSED}
    svd_solver = "full"

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size

    def partial_fit(  # type: ignore[override]
        self,
        X: Any,
        y: object = None,
        check_input: bool = True,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of any size, as `PCA.partial_fit` does. Input is always checked."""
        return super().partial_fit(X, y, sample_weight)

    def _fit(self, X: Any, sample_weight: ArrayLike | None) -> Any:
        """Fit through the moments, so that `partial_fit` can continue, unless they are huge."""
        self.__dict__.pop("n_samples_seen_", None)
        values = checked(self, X, reset=True, fewest_rows=2 if sample_weight is None else 1)
        has_weight = sample_weight is None or np.asarray(sample_weight).any()
        if min(values.shape) > _MOST_DIRECTIONS or not has_weight:
            super()._fit(X, sample_weight)
        else:
            self.partial_fit(X, sample_weight=sample_weight)._adopt(self._batches.moments, None)
        self.batch_size_ = self.batch_size or 5 * self.n_features_in_
        return values

    def _describe(self, model: Model) -> None:
        super()._describe(model)
        variances = model.spectrum.stats.std**2 * (1 - 1 / model.n_samples)
        self.var_ = variances.astype(self._dtype)
