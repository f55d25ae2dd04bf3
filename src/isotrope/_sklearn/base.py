"""What all the estimators do: fit, transform and invert, and take the rows in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, validate_data

from isotrope._api.accumulator import Accumulator, accumulator_for
from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._backends import Array, backend_of, is_tensor, output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options
from isotrope._core.given_covariance import scatter_behind
from isotrope._core.rows import Rows
from isotrope._core.spectrum import drop_empty
from isotrope._io.containers.arrays import as_array, is_masked
from isotrope._io.containers.frames import LARGE_FRAME, frame_rows, in_row_order, is_frame
from isotrope._io.containers.hdf5_dataset import decoded

T = TypeVar("T")

# What to do in place of giving an option of `isotrope.fit` that an estimator lacks.
_ADVICE = {
    "missing": "Correct those cells, leave out their rows, or put a SimpleImputer first.",
    "scale": "Lower n_components, or put a StandardScaler first.",
    "memory": "Lower n_components, or give fewer features.",
}


class NoModelError(IsotropeError, NotFittedError):  # type: ignore[misc]
    """There are no rows yet, or those that `partial_fit` was given do not make a model."""


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn transformer around a `Model`."""

    _ANY_SHAPE: ClassVar[bool] = False
    _DESCRIBED: ClassVar[tuple[str, ...]]
    """The fitted attributes that follow from the model."""
    _PARAMETERS: ClassVar[dict[str, str]] = {"n_components": "n_components"}
    """The options of `isotrope.fit` that the estimator has, and its own names for them."""

    axis: int | None = None
    memory: float | str | None = None
    model_: Model
    components_: Array
    n_samples_seen_: float

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to these rows, forgetting any earlier ones.

        Parameters
        ----------
        X : (n, d) array, sparse matrix or data frame
            It is never written to.
        y : ignored
        sample_weight : (n,) array, optional
            A weight of w counts a row w times. Beside a frame, a Series is matched by its index.
        """
        self._fit(X, sample_weight)
        return self

    def fit_transform(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Fit to these rows and return their transform."""
        values = self._fit(X, sample_weight)
        return self._forward(values, self.model_)

    def transform(self, X: Any) -> Any:
        """Apply the model to rows with the columns of the training data."""
        self._require_fitted()
        return self._forward(self._checked(X, reset=False), self._current_model())

    def inverse_transform(self, X: Any) -> Any:
        """Map outputs of `transform` back to the columns of the training data."""
        self._require_fitted()
        if not len(self.components_) and np.shape(X)[1:] == (0,):
            return np.tile(self.model_.mean.astype(self._dtype), (len(X), 1))
        values, model = self._as_numbers(X), self._current_model()
        values = values.astype(self._result_type(values), copy=False)
        return self._advised(model.inverse_transform, values)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_samples_seen_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _solve(self, data: Any, sample_weight: ArrayLike | None) -> Model:
        """Call `isotrope.fit` on rows or moments."""

    @abstractmethod
    def _describe(self, model: Model) -> None:
        """Set the fitted attributes."""

    def _current_model(self) -> Model:
        """Return `model_`, changed as its user has changed the attributes: a sign flipped, say."""
        return self.model_

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _result_type(self, values: Any) -> np.dtype[Any]:
        return np.dtype(np.float32 if values.dtype.char == "f" else np.float64)

    def _checked(self, X: Any, *, reset: bool, fewest_rows: int = 1) -> Any:
        """Return X as an array, a sparse matrix or `Rows`, and record or compare its columns.

        By scikit-learn's rules, every column is a feature, and names go by position.
        """
        values, names, record = X, None, self.__dict__
        # scikit-learn's own checks take longer than a small fit, so plain input goes around them.
        if type(X).__module__.startswith("pandas") and X.ndim == 2 and X.size < LARGE_FRAME:
            names = X.columns.tolist()
            if set(map(type, names)) == {str} and len(set(names)) == len(names):
                values = X.to_numpy()
        is_plain = type(values) is np.ndarray and values.ndim == 2 and values.dtype.kind in "fiub"
        is_plain = is_plain and values.size > 0 and len(values) >= fewest_rows
        if not is_plain:
            values = _large_frame_rows(X) or self._as_numbers(X, fewest_rows)
        if self.axis is not None and (values.ndim, self.axis) not in ((2, 1), (2, -1)):
            return values  # Axis 1 may count samples, so only the model can check the shape.
        if is_plain and reset:
            self.n_features_in_ = values.shape[1]
            record.pop("feature_names_in_", None)
            if names:
                self.feature_names_in_ = np.array(names, object)
            return values
        known = record["feature_names_in_"].tolist() if "feature_names_in_" in record else None
        if not (is_plain and known == names and values.shape[1] == self.n_features_in_):
            _with_our_error(validate_data, self, X, reset=reset, skip_check_array=True)
        return values

    def _as_numbers(self, X: Any, fewest_rows: int = 1) -> Any:
        """Return X as an array or a sparse matrix."""
        if any(map(is_masked, X if isinstance(X, list | tuple) else [X])):
            X = as_array(X)  # scikit-learn would use the values under the mask.
        return _with_our_error(
            check_array,
            backend_of(X).to_numpy(X) if is_tensor(X) else decoded(X),
            accept_sparse=True,
            ensure_all_finite=False,
            allow_nd=self._ANY_SHAPE,
            ensure_min_samples=fewest_rows,
        )

    def _fit(self, X: Any, sample_weight: ArrayLike | None) -> Any:
        for name in vars(self).keys() & {"model_", "n_samples_seen_", "_batches", *self._DESCRIBED}:
            delattr(self, name)
        needs_two = sample_weight is None and self.axis is None
        values = self._checked(X, reset=True, fewest_rows=1 + needs_two)
        self._dtype = self._result_type(values)
        if sample_weight is not None:
            sample_weight = in_row_order(sample_weight, X, "sample_weight")
        self._adopt(values, sample_weight)
        self.n_samples_seen_ = self.model_.n_samples
        return values

    def _adopt(self, data: Any, sample_weight: ArrayLike | None) -> None:
        model = self._advised(self._solve, data, sample_weight)
        if len(model.spectrum.stats.empty):
            self._check_empty(model.empty_features.tolist())
        if (names := vars(self).get("feature_names_in_")) is not None:
            model = replace(model, layout=replace(model.layout, names=tuple(names)))
        self._describe(model)
        self.model_ = model

    def _forward(self, values: Any, model: Model) -> Any:
        dtype, out = self._result_type(values), None
        if isinstance(values, Rows) or (values.dtype != dtype != output_type(values.dtype)):
            if isinstance(values, Rows) or model.plan.precision != "float64":
                # So large a fit aims at float32's accuracy, and only the results need widening.
                out = np.empty((values.shape[0], model.forward.target.size), dtype)
            else:
                values = values.astype(dtype)
        result = self._advised(model.transform, values, out)
        return result if len(self.components_) else result[:, :0]

    def _advised(self, step: Callable[..., T], *arguments: Any) -> T:
        """Call a step, with remedies in this estimator's names, or others that it can follow."""
        try:
            return step(*arguments)
        except IsotropeError as error:
            remedies, names = dict[str, Remedy](), self._PARAMETERS
            for remedy in error.remedies:
                lacking = [name for name in remedy.options if name not in names]
                if not lacking:
                    options = {names[name]: value for name, value in remedy.options.items()}
                    remedies[remedy.text] = Remedy(remedy.text, **options)
                elif advice := _ADVICE.get(lacking[0]):
                    remedies[advice] = Remedy(advice)
            error.remedies = tuple(remedies.values())
            raise

    def _check_empty(self, features: Sequence[int]) -> None:
        """Refuse a column of NaN, as scikit-learn does."""
        if features:
            cause = f"Every cell of column {features[0]} is missing (NaN)."
            raise IsotropeError(cause, _ADVICE["missing"])

    def _require_fitted(self) -> None:
        if "n_samples_seen_" not in vars(self):
            raise NoModelError(f"This {type(self).__name__} is not fitted yet.", "Call fit first.")


class BatchEstimator(Estimator):
    """An estimator that also has `partial_fit`."""

    _batches: Accumulator
    _gathered_for: dict[str, Any]

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch of any size, giving the model that one `fit` to all the rows would give.

        The decomposition waits until a fitted attribute or a transform needs it. A batch that is
        refused changes nothing. After a `fit` that computed only a few components of large data,
        every batch is refused.
        """
        record, is_first = vars(self), not self.__sklearn_is_fitted__()
        values = self._checked(X, reset=is_first)
        options, batches = self._batch_options(), record.get("_batches")
        if is_first or batches is None or options != self._gathered_for:
            wanted = self._advised(lambda: Options(**options))
            earlier = None if is_first else batches.moments if batches else _behind(self.model_)
            if earlier and earlier.center_rows != wanted.center_rows:
                raise _cannot_continue("had another center_rows")
            batches = self._advised(accumulator_for, wanted, self.axis, self.memory, earlier)
        self._advised(batches.update, values, in_row_order(sample_weight, X, "sample_weight"))
        # Later batches cannot bring a new empty column, and such a column shows in the first row.
        if is_first and (not isinstance(values, np.ndarray) or np.isnan(values[0]).any()):
            self._check_empty(batches.moments.empty_features)
        for name in record.keys() & {"model_", *self._DESCRIBED}:
            delattr(self, name)
        dtype = self._result_type(values)
        self._dtype = dtype if is_first else np.promote_types(self._dtype, dtype)
        self._batches, self._gathered_for = batches, options
        self.n_samples_seen_ = batches.n_samples
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in ("model_", *self._DESCRIBED) or "_batches" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        try:
            self._adopt(self._batches.moments, None)
        except IsotropeError as error:
            cause = f"The batches so far do not make a model. {error.cause}"
            raise NoModelError(cause, *error.remedies) from error
        return vars(self)[name]

    @abstractmethod
    def _options(self) -> dict[str, Any]:
        """Check the parameters, and return the options of `isotrope.fit` that they stand for."""

    def _solve(self, data: Any, sample_weight: ArrayLike | None) -> Model:
        return fit(data, sample_weight=sample_weight, **self._options())

    def _batch_options(self) -> dict[str, Any]:
        """Return the options that the batches' moments must serve."""
        options = self._options()
        for name in ("axis", "solver", "memory"):
            options.pop(name, None)
        if not isinstance(options.get("scale"), str | bool | np.bool_ | None):
            options["scale"] = "given"
        return options


def _large_frame_rows(frame: Any) -> Any:
    n_rows, n_columns = getattr(frame, "shape", (0, 0)) if is_frame(frame) else (0, 0)
    rows = frame_rows(frame) if n_rows * n_columns >= LARGE_FRAME else None
    # The engine carries text columns along, where scikit-learn converts or refuses them.
    return rows if rows and rows.layout.size == n_columns and not rows.carried_names else None


def _with_our_error(check: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return check(*arguments, **options)
    except ValueError as error:
        raise IsotropeError(str(error)) from error


def _behind(model: Model) -> Moments:
    """Recover the moments of a fit's rows from its model."""
    spectrum, options = model.spectrum, model.options
    if not drop_empty(spectrum).has_all_axes:
        raise _cannot_continue(f"computed only {len(spectrum.axes):,} components")
    if not options.center or options.scaling == "maxabs":
        raise _cannot_continue('keeps too little with center=False or scale="maxabs"')
    # Columns go by position here, as in scikit-learn.
    layout = replace(model.layout, names=None)
    return Moments(layout, options.center_rows, scatter_behind(spectrum, options))


def _cannot_continue(reason: str) -> IsotropeError:
    return IsotropeError(
        f"partial_fit cannot add rows exactly to this fit, which {reason}.",
        "Start with a new estimator, and give it the first rows through partial_fit as well.",
    )
