"""The five whitenings as a scikit-learn transformer."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._backends import output_type
from isotrope._base.options import WHITENINGS, Missing, Options, Scale, Solver, Whiten, check_choice
from isotrope._sklearn.base import BatchEstimator

_SAME_NAMES = (
    *("n_components", "eps", "center", "center_rows", "scale", "ddof", "axis"),
    *("missing", "solver", "memory"),
)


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

    def _solve(self, data: Any, sample_weight: ArrayLike | None) -> Model:
        check_choice("method", self.method, WHITENINGS)
        options = {option: getattr(self, name) for option, name in self._PARAMETERS.items()}
        return fit(data, sample_weight=sample_weight, **options)

    def _batch_options(self) -> Options:
        check_choice("method", self.method, WHITENINGS)
        scale: Any = self.scale if isinstance(self.scale, str | bool | np.bool_ | None) else "given"
        centring = self.center, self.center_rows
        return Options(
            self.n_components, self.method, self.eps, *centring, scale, self.ddof, self.missing
        )

    def _check_empty(self, features: Sequence[int]) -> None:
        """As in `isotrope.fit`, a column of NaN is left out."""

    def _result_type(self, values: Any) -> np.dtype[Any]:
        return output_type(values.dtype)

    def _describe(self, model: Model) -> None:
        self.components_, self.n_components_ = model.components, model.n_components
        self.explained_variance_ = model.eigenvalues[: model.n_components]
        self.mean_, self.scale_, self.eps_ = model.mean, model.scale, model.eps
        self.n_features_in_ = model.sample_shape[0]
