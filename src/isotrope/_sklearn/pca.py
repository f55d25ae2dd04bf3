"""A replacement for `sklearn.decomposition.PCA`."""

import math
import operator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._backends import ROUNDOFF_64, Array, Floats, backend_of, is_sparse
from isotrope._base.errors import IsotropeError
from isotrope._base.options import Options, Whiten, check_choice
from isotrope._core.missing import NotFiniteError
from isotrope._core.probabilistic import Gaussian, likeliest_count, noise_variance
from isotrope._core.rows import Block, rows_per_block
from isotrope._core.scan import scan
from isotrope._io.matching import matched
from isotrope._sklearn.base import Estimator

_SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")


class PCA(Estimator):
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

    _ANY_SHAPE = False
    _DESCRIBED = (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
        "noise_variance_",
        "n_components_",
        "n_samples_",
    )
    _REMEDIES: ClassVar[dict[str, str]] = {
        "missing": "Correct those cells, leave out their rows, or put a SimpleImputer first.",
        "scale": "Lower n_components, or put a StandardScaler first.",
        "memory": "Lower n_components, or give fewer features.",
        "ddof": "Give weights that average 1.",
    }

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

    def inverse_transform(self, X: Any) -> Array:
        """Map outputs of `transform` back to the columns of the training data."""
        self._require_fitted()
        if not len(self.components_) and np.shape(X)[1:] == (0,):
            return np.tile(self.mean_, (len(X), 1))
        return super().inverse_transform(X)

    def get_covariance(self) -> Array:
        """Return the (d, d) covariance of the probabilistic PCA model."""
        return self._gaussian().covariance().astype(self._dtype, copy=False)

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`, or its pseudo-inverse if it is singular."""
        return self._gaussian().precision().astype(self._dtype, copy=False)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under the probabilistic PCA model."""
        gaussian = self._gaussian()
        rows = matched(self._checked(X, reset=False), self.model_.layout)
        roundoff = max(rows.unit_roundoff, self.model_.spectrum.stats.roundoff, ROUNDOFF_64)

        def densities(block: Block) -> Floats:
            values = backend_of(block.values).to_numpy(block.values)
            if not np.isfinite(values).all():
                raise NotFiniteError(block)
            return gaussian.log_densities(values, roundoff)

        parts: list[Floats] = []
        with self._own_remedies():
            scan(rows, densities, parts.append, size=rows_per_block(rows), task="Scoring")
        return np.concatenate(parts).astype(self._result_type(rows.dtype))

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean of `score_samples(X)`."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    def _solve(self, data: Any, sample_weight: ArrayLike | None) -> Model:
        wanted = self._wanted()
        is_arpack = self.svd_solver == "arpack" or (self.svd_solver == "auto" and is_sparse(data))
        if self.n_components == "mle" and sample_weight is None and not isinstance(data, Moments):
            _check_tall(*data.shape)
        whiten: Whiten | None = "pca" if self.whiten else None
        model = fit(data, wanted, whiten=whiten, eps=0.0, sample_weight=sample_weight)
        if self.n_components == "mle":
            _check_tall(model.spectrum.stats.n_effective, model.n_features)
            return model.derive(likeliest_count(model.eigenvalues, model.n_samples))
        if self.n_components is None and is_arpack:
            return model.derive(max(model.n_components - 1, 1))
        return model

    def _wanted(self) -> Any:
        """Check the parameters, and return the n_components to give to `isotrope.fit`."""
        check_choice("whiten", self.whiten, (True, False))
        check_choice("svd_solver", self.svd_solver, _SVD_SOLVERS)
        if self.n_components == "mle":
            return None
        return 1 if self._keeps_none() else self.n_components

    def _keeps_none(self) -> bool:
        return self.n_components == 0 and isinstance(self.n_components, Integral)

    def _batch_options(self) -> dict[str, Any]:
        Options(self._wanted())
        return {}

    def _describe(self, model: Model) -> None:
        k, dtype = 0 if self._keeps_none() else model.n_components, self._dtype
        spectrum, n_samples = model.spectrum, model.n_samples
        variances = spectrum.eigenvalues[:k]
        self.components_ = spectrum.axes[:k].astype(dtype)
        self.explained_variance_ = variances.astype(dtype)
        self.explained_variance_ratio_ = (variances / (model.total_variance or 1)).astype(dtype)
        self.singular_values_ = (np.sqrt(variances) * math.sqrt(n_samples - 1)).astype(
            dtype, copy=False
        )
        self.mean_ = spectrum.stats.mean.astype(dtype)
        self.noise_variance_ = dtype.type(noise_variance(spectrum, k))
        self.n_components_, self.n_samples_ = k, n_samples

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _result_type(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(np.float32 if stored.char == "f" else np.float64)

    def _forward(self, values: Any, model: Model) -> Array:
        return super()._forward(values, model)[:, : len(self.components_)]

    def _current_model(self) -> Model:
        """Return `model_`, changed as its user has changed the attributes: a sign flipped, say."""
        model = self.model_
        if not len(self.components_):
            return model
        fitted = model.components, model.mean, model.eigenvalues[: model.n_components]
        shown = self.components_, self.mean_, self.explained_variance_
        axes, mean, variances = current = tuple(map(_as_edited, fitted, shown))
        if all(map(operator.is_, current, fitted)) and bool(self.whiten) == bool(model.whiten):
            return model
        gains = np.ones(len(axes))
        if self.whiten:
            spreads = np.sqrt(variances[: len(axes)])
            gains = np.divide(1, spreads, out=np.zeros(len(axes)), where=spreads > 0)
        projection = replace(model.projection, axes=axes, mean=mean, gains=gains)
        return replace(model, projection=projection, choice=replace(model.choice, k=len(axes)))

    def _gaussian(self) -> Gaussian:
        self._require_fitted()
        k, projection = len(self.components_), self._current_model().projection
        noise = float(self.noise_variance_)
        fitted = _as_edited(self.model_.eigenvalues[:k], self.explained_variance_[:k])
        # With whiten=True, scikit-learn weights each component by its variance a second time.
        variances = np.maximum(fitted - noise, 0) * (fitted if self.whiten else 1) + noise
        real = variances > 0
        return Gaussian(projection.mean, projection.axes[:k][real], variances[real], noise)


def _as_edited(fitted: Floats, shown: Array) -> Floats:
    """Return the exact values, unless the attribute that shows them holds others by now."""
    shown = np.asarray(shown)
    is_same = shown.dtype.kind == "f" and np.array_equal(
        fitted.astype(shown.dtype, copy=False), shown
    )
    return fitted if is_same else shown.astype(np.float64)


def _check_tall(n_rows: int, n_features: int) -> None:
    if n_rows < n_features:
        raise IsotropeError(
            "n_components='mle' is only supported if n_samples >= n_features, and there are "
            f"{n_rows:,} rows of {n_features:,} features.\nGive a count, or a fraction like 0.99."
        )
