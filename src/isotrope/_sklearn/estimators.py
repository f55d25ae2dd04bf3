"""Replacements for scikit-learn's `PCA`, `IncrementalPCA` and `TruncatedSVD`, and `Whitening`."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.metadata_routing import UNUSED

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._backends import ROUNDOFF_64, Array, Floats, backend_of, is_sparse, output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import (
    WHITENINGS,
    Missing,
    Scale,
    Solver,
    Whiten,
    check_choice,
    whole_number,
)
from isotrope._core.probabilistic import Gaussian, likeliest_count, noise_variance
from isotrope._io.containers.frames import in_row_order
from isotrope._io.recognise import as_rows
from isotrope._sklearn.base import BatchEstimator, Estimator

_SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
# With more rows and more features than this, a few components are far cheaper than all moments.
_MOST_DIRECTIONS = 8192
_BLOCK_CELLS = 1 << 18
_SAME_NAMES = (
    *("n_components", "eps", "center", "center_rows", "scale", "ddof", "axis"),
    *("missing", "solver", "memory"),
)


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
        values = as_rows(self._checked(X, reset=False))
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
        model = super()._solve(data, sample_weight)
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

    def _options(self) -> dict[str, Any]:
        check_choice("whiten", self.whiten, (True, False))
        check_choice("svd_solver", self.svd_solver, _SVD_SOLVERS)
        wanted = None if self.n_components == "mle" else self.n_components
        keeps_none = wanted == 0 and isinstance(wanted, Integral)
        return {"n_components": 1 if keeps_none else wanted, "whiten": self.whiten, "eps": 0.0}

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
        axes, mean, variances = current = tuple(map(_as_edited, fitted, shown))
        if all(map(operator.is_, current, fitted)) and bool(self.whiten) == bool(model.whiten):
            return model
        gains = np.ones(len(axes))
        if self.whiten:
            spreads = np.sqrt(variances[: len(axes)])
            gains = np.divide(1, spreads, out=np.zeros(len(axes)), where=spreads > 0)
        return _with_axes(model, axes, mean, gains)

    def _gaussian(self) -> Gaussian:
        self._require_fitted()
        k, projection = len(self.components_), self._current_model().projection
        noise = float(self.noise_variance_)
        fitted = _as_edited(self.model_.eigenvalues[:k], self.explained_variance_[:k])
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
        values = self._checked(X, reset=True, fewest_rows=2 if sample_weight is None else 1)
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


class TruncatedSVD(Estimator):
    """PCA without centring, as in latent semantic analysis, with scikit-learn's interface.

    Parameters
    ----------
    n_components : int
    algorithm, n_iter, n_oversamples, power_iteration_normalizer, random_state, tol
        Without effect: every squared singular value is within 0.1%, or the fit raises.

    Attributes
    ----------
    components_ : (k, d) array
    singular_values_ : (k,) array
    explained_variance_, explained_variance_ratio_ : (k,) arrays
        The variance of each output, dividing by n, and its share of the columns' variances.
    model_ : Model
    """

    _DESCRIBED = (
        *("components_", "singular_values_"),
        *("explained_variance_", "explained_variance_ratio_"),
    )

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to these rows. A weight of w counts a row w times."""
        self.fit_transform(X, y, sample_weight)
        return self

    def fit_transform(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Fit to these rows and return their transform."""
        weights = in_row_order(sample_weight, X, "sample_weight")
        outputs = self._forward(self._fit(X, weights), self.model_)
        weights = None if weights is None else np.asarray(weights)
        # The mean square less the squared mean would cancel where the mean is large.
        centred = outputs.astype(np.float64)
        centred -= np.average(centred, axis=0, weights=weights)
        variances = np.average(np.square(centred, out=centred), axis=0, weights=weights)
        total = float(np.square(self.model_.spectrum.stats.std).sum())
        self.explained_variance_ = variances.astype(self._dtype)
        self.explained_variance_ratio_ = (variances / (total or 1)).astype(self._dtype)
        return outputs

    def _solve(self, data: Any, sample_weight: ArrayLike | None) -> Model:
        check_choice("algorithm", self.algorithm, ("arpack", "randomized"))
        k = whole_number("n_components", self.n_components, least=1)
        n_rows, n_features = data.shape
        if k > n_features:
            raise IsotropeError(
                f"{k:,} components were asked for, but there are only {n_features:,} features.",
                Remedy("Give at most", n_components=n_features),
            )
        # As in scikit-learn, there is at most one component for each row.
        return fit(data, min(k, n_rows), center=False, ddof=0, sample_weight=sample_weight)

    def _describe(self, model: Model) -> None:
        self.components_ = model.components.astype(self._dtype)
        squares = model.eigenvalues[: model.n_components] * model.n_samples
        self.singular_values_ = np.sqrt(squares).astype(self._dtype)

    def _current_model(self) -> Model:
        model, fitted = self.model_, self.model_.components
        axes = _as_edited(fitted, self.components_)
        return model if axes is fitted else _with_axes(model, axes, model.mean, np.ones(len(axes)))


class Whitening(BatchEstimator):
    """Decorrelate the features and give them variance 1.

    Samples may have any shape, and ZCA keeps it. As in `Model.transform`, results are float32
    where that holds the input's type exactly.

    Parameters
    ----------
    n_components : int or float, optional
        A count, or the fraction of the variance to retain; else min(n, d).
    method : {"zca", "pca", "zca-cor", "pca-cor", "cholesky"}
    eps, center, center_rows, scale, ddof, axis, missing, solver, memory
        As in `isotrope.fit`.

    Attributes
    ----------
    components_ : (k, d) array
        The principal axes, as orthonormal rows.
    explained_variance_ : (k,) array
    mean_, scale_ : (d,) arrays
    eps_ : float
        The ε in use, in the units of `explained_variance_`.
    n_components_, n_features_in_ : int
    n_samples_seen_ : int or float
        The number of rows, or their total weight.
    feature_names_in_ : (d,) array
        Only where the columns are named by strings.
    model_ : Model
        The arrays above are read-only views of its own.
    """

    _ANY_SHAPE = True
    _DESCRIBED = ("components_", "explained_variance_", "mean_", "scale_", "eps_", "n_components_")
    _PARAMETERS: ClassVar[dict[str, str]] = {"whiten": "method"} | {n: n for n in _SAME_NAMES}

    def __init__(
        self,
        n_components: float | None = None,
        *,
        method: Whiten = "zca",
        eps: float | str = "auto",
        center: bool = True,
        center_rows: bool = False,
        scale: Scale | bool | ArrayLike | None = None,
        ddof: float = 1,
        axis: int | None = None,
        missing: Missing = "error",
        solver: Solver = "auto",
        memory: float | str | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.eps = eps
        self.center = center
        self.center_rows = center_rows
        self.scale = scale
        self.ddof = ddof
        self.axis = axis
        self.missing = missing
        self.solver = solver
        self.memory = memory

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Any:
        """Return the input's names for ZCA and Cholesky, else "whitening0", "whitening1" ..."""
        self._require_fitted()
        if self.model_.whiten in ("pca", "pca-cor"):
            return super().get_feature_names_out(input_features)
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _options(self) -> dict[str, Any]:
        check_choice("method", self.method, WHITENINGS)
        return {option: getattr(self, name) for option, name in self._PARAMETERS.items()}

    def _check_empty(self, features: Sequence[int]) -> None:
        """As in `isotrope.fit`, a column of NaN is left out."""

    def _result_type(self, values: Any) -> np.dtype[Any]:
        return output_type(values.dtype)

    def _describe(self, model: Model) -> None:
        self.components_, self.n_components_ = model.components, model.n_components
        self.explained_variance_ = model.eigenvalues[: model.n_components]
        self.mean_, self.scale_, self.eps_ = model.mean, model.scale, model.eps
        self.n_features_in_ = model.sample_shape[0]


def _as_edited(fitted: Floats, shown: Array) -> Floats:
    """Return the exact values, unless the attribute that shows them holds others by now."""
    shown = np.asarray(shown)
    is_float = shown.dtype.kind == "f"
    is_same = is_float and np.array_equal(fitted.astype(shown.dtype, copy=False), shown)
    return fitted if is_same else shown.astype(np.float64)


def _with_axes(model: Model, axes: Floats, mean: Floats, gains: Floats) -> Model:
    """Return a model whose outputs are (x − mean) axesᵀ ∘ gains."""
    projection = replace(model.projection, axes=axes, mean=mean, gains=gains)
    return replace(model, projection=projection, choice=replace(model.choice, k=len(axes)))
