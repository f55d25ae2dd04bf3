"""What both estimators do: take input by scikit-learn's rules, fit, transform and invert."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, validate_data

from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._backends import Array, backend_of, is_tensor, output_type
from isotrope._base.errors import IsotropeError
from isotrope._core.rows import EditedRows, Rows
from isotrope._io.containers.arrays import as_array, is_masked
from isotrope._io.containers.frames import (
    frame_rows,
    in_row_order,
    is_frame,
    is_instance,
    plain_numbers,
)
from isotrope._io.containers.hdf5_dataset import decoded
from isotrope._io.recognise import as_rows
from isotrope._sklearn.batches import Batches, moments_behind

# A frame with fewer cells is quicker to copy into one array than to read in blocks.
_LARGE_FRAME = 1 << 22


class NoModelError(IsotropeError, NotFittedError):  # type: ignore[misc]
    """There are no rows yet, or those that `partial_fit` was given do not make a model."""


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn transformer around a `Model`."""

    _ANY_SHAPE: ClassVar[bool]
    _DESCRIBED: ClassVar[tuple[str, ...]]
    """The attributes that `_describe` sets."""
    _REMEDIES: ClassVar[dict[str, str]]
    """For each option of `isotrope.fit` that the estimator lacks, the advice to give instead."""

    model_: Model
    n_components_: int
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
    ) -> Array:
        """Fit to these rows and return their transform."""
        values = self._fit(X, sample_weight)
        return self._forward(values, self.model_)

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch of any size, giving the model that one `fit` to all the rows would give.

        The decomposition waits until a fitted attribute or a transform needs it. A batch that is
        refused changes nothing.

        Raises
        ------
        IsotropeError
            After a `fit` whose model no longer describes its rows in full, as when only a few
            components of large data were computed.
        """
        is_first, options = not self.__sklearn_is_fitted__(), self._batch_options()
        values = self._checked(X, reset=is_first)
        with self._own_remedies():
            batch = _moments_of(values, in_row_order(sample_weight, X, "sample_weight"), options)
        self._check_empty(batch.empty_features)
        if is_first:
            batches, self._dtype = Batches(batch), self._result_type(values.dtype)
        else:
            earlier = vars(self).get("_batches") or Batches(moments_behind(self.model_))
            batches = earlier.plus(batch)
        self._forget("model_", *self._DESCRIBED)
        self._dtype = np.promote_types(self._dtype, self._result_type(values.dtype))
        self._batches = batches
        self.n_samples_seen_ = batch.n_samples + (0 if is_first else self.n_samples_seen_)
        return self

    def transform(self, X: Any) -> Array:
        """Apply the model to rows with the columns of the training data."""
        self._require_fitted()
        return self._forward(self._checked(X, reset=False), self._current_model())

    def inverse_transform(self, X: Any) -> Array:
        """Map outputs of `transform` back to the columns of the training data."""
        self._require_fitted()
        return self._backward(_numbers_in(X, any_shape=self._ANY_SHAPE))

    def __getattr__(self, name: str) -> Any:
        if name not in ("model_", *self._DESCRIBED) or "_batches" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        try:
            with self._own_remedies():
                self._adopt(self._solve(self._batches.total(), None))
        except IsotropeError as error:
            raise NoModelError(f"The batches so far do not make a model. {error}") from error
        return vars(self)[name]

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
    def _batch_options(self) -> dict[str, Any]:
        """Check the parameters, and return those that `Moments.of` takes."""

    @abstractmethod
    def _describe(self, model: Model) -> None:
        """Set the fitted attributes."""

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _result_type(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        return output_type(stored)

    def _current_model(self) -> Model:
        return self.model_

    def _fit(self, X: Any, sample_weight: ArrayLike | None) -> Any:
        self._forget("model_", "n_samples_seen_", "_batches", *self._DESCRIBED)
        values = self._checked(X, reset=True, fewest_rows=2 if sample_weight is None else 1)
        self._dtype = self._result_type(values.dtype)
        with self._own_remedies():
            self._adopt(self._solve(values, in_row_order(sample_weight, X, "sample_weight")))
        self.n_samples_seen_ = self.model_.n_samples
        return values

    def _adopt(self, model: Model) -> None:
        self._check_empty(model.empty_features.tolist())
        names: NDArray[Any] | None = vars(self).get("feature_names_in_")
        if names is not None:
            model = replace(model, layout=replace(model.layout, names=tuple(names)))
        self._describe(model)
        self.model_ = model

    def _checked(self, X: Any, *, reset: bool, fewest_rows: int = 1) -> Any:
        values = _numbers_in(X, fewest_rows=fewest_rows, any_shape=self._ANY_SHAPE)
        _check_columns(self, X, reset=reset)
        return values

    def _forward(self, values: Any, model: Model) -> Array:
        dtype, out = self._result_type(values.dtype), None
        if dtype != output_type(values.dtype) and model.plan.precision != "float64":
            # So large a fit aims at float32's accuracy, and only the results need widening.
            dtype, out = values.dtype, np.empty((values.shape[0], model.n_components), dtype)
        with self._own_remedies():
            return model.transform(_giving_array(values, dtype), out)

    def _backward(self, values: Any) -> Array:
        source = _giving_array(values, self._result_type(values.dtype))
        with self._own_remedies():
            return self._current_model().backward(source)

    @contextmanager
    def _own_remedies(self) -> Iterator[None]:
        """Replace a remedy, the part of a message after its first line, that cannot be followed."""
        try:
            yield
        except IsotropeError as error:
            cause, _, remedy = str(error).partition("\n")
            for option, advice in self._REMEDIES.items():
                if re.search(rf"--{option}\b|\b{option}=", remedy):
                    error.args = (f"{cause}\n{advice}",)
                    break
            raise

    def _check_empty(self, features: Sequence[int]) -> None:
        """Refuse a column of NaN, as scikit-learn does, if the estimator takes no missing cells."""
        if features and (advice := self._REMEDIES.get("missing")):
            raise IsotropeError(f"Every cell of column {features[0]} is missing (NaN).\n{advice}")

    def _forget(self, *names: str) -> None:
        for name in vars(self).keys() & names:
            delattr(self, name)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NoModelError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )


def _moments_of(values: Any, sample_weight: ArrayLike | None, options: dict[str, Any]) -> Moments:
    moments = Moments.of(values, sample_weight=sample_weight, **options)
    # The estimator has checked the names, and its rule for them is by position.
    return replace(moments, layout=replace(moments.layout, names=None))


def _check_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record the number and the names of the columns, or compare them with the record."""
    if type(X) is np.ndarray and "feature_names_in_" not in vars(estimator):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return
    elif is_instance(X, "pandas", "DataFrame"):
        names = X.columns.tolist()
        if reset and set(map(type, names)) == {str} and len(set(names)) == len(names):
            estimator.feature_names_in_ = np.array(names, object)
            estimator.n_features_in_ = len(names)
            return
        if not reset and np.array_equal(names, vars(estimator).get("feature_names_in_", ())):
            return
    with _as_our_error():
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def _numbers_in(X: Any, *, fewest_rows: int = 1, any_shape: bool = False) -> Any:
    """Return X as an array, a sparse matrix or `Rows`, in which every column is a feature."""
    values = plain_numbers(X) if is_instance(X, "pandas", "DataFrame") else X
    if type(values) is np.ndarray and values.ndim == 2 and values.dtype.kind in "fiub":
        if values.size and len(values) >= fewest_rows:
            return values
    elif is_frame(X) and (rows := _large_frame_rows(X)) is not None:
        return rows
    elif any(map(is_masked, X if isinstance(X, list | tuple) else [X])):
        X = as_array(X)  # scikit-learn would use the values under the mask.
    with _as_our_error():
        return check_array(
            backend_of(X).to_numpy(X) if is_tensor(X) else decoded(X),
            accept_sparse=True,
            ensure_all_finite=False,
            allow_nd=any_shape,
            ensure_min_samples=fewest_rows,
        )


def _giving_array(values: Any, dtype: np.dtype[Any]) -> Any:
    """Return a source of these values whose transform is an array, as if they had this type."""
    if values.dtype == dtype and not isinstance(values, Rows):
        return values
    return EditedRows(as_rows(values), lambda _, block: block).described(dtype=dtype)


def _large_frame_rows(frame: Any) -> Rows | None:
    n_rows, n_columns = frame.shape if hasattr(frame, "shape") else (0, 0)
    if not isinstance(n_rows, int) or n_rows * n_columns < _LARGE_FRAME:
        return None
    rows = frame_rows(frame)
    # The engine carries text columns along, where scikit-learn converts or refuses them.
    return rows if rows and rows.layout.size == n_columns and not rows.carried_names else None


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise IsotropeError(str(error)) from error
