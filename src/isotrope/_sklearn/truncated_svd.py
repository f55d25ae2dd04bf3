"""A replacement for `sklearn.decomposition.TruncatedSVD`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import check_choice, whole_number
from isotrope._io.containers.frames import in_row_order
from isotrope._sklearn.base import Estimator, as_edited, with_axes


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
        axes = as_edited(fitted, self.components_)
        return model if axes is fitted else with_axes(model, axes, model.mean, np.ones(len(axes)))
