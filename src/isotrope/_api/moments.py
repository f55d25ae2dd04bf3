"""`Moments`: all that a fit needs to know about some rows, to merge with others or to save."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from isotrope._api.arguments import rows_to_fit, weighted_rows
from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Array, Floats
from isotrope._backends.block_moments import Form
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Missing, Options, whole_number
from isotrope._base.progress import showing_progress
from isotrope._core.empty import find_empty
from isotrope._core.gaps import with_empty
from isotrope._core.given_covariance import completed, scatter_of
from isotrope._core.scatter_matrix import ColumnMoments, Scatter
from isotrope._core.standardise import count_independent
from isotrope._io.containers.frames import sample_rows
from isotrope._io.matching import matched
from isotrope._io.square import square_matrix
from isotrope._io.storage.location import StrPath
from isotrope._solvers.accumulate import accumulate
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.planner import SOLVER_TABLE, plans_for
from isotrope._solvers.retry import retried, without


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, means, ranges and scatter of some rows, in at most about 2d² numbers.

    `isotrope.fit` takes moments in place of data, with any options, and keeps its accuracy
    promise. Merging the moments of any split of the rows gives the same model.
    """

    layout: Layout
    center_rows: bool
    scatter: Scatter
    missing: Missing = "error"
    empty_features: tuple[int, ...] = ()
    """The features that were missing in every row, which `scatter` lacks."""

    @classmethod
    def of(
        cls,
        data: Any,
        center_rows: bool = False,
        sample_weight: ArrayLike | None = None,
        *,
        axis: int | str | None = None,
        missing: Literal["error", "drop"] | None = None,
        memory: float | str | None = None,
        device: Any = None,
        progress: bool = False,
    ) -> "Moments":
        """Summarise any number of rows in one pass. The parameters are those of `isotrope.fit`."""
        # Any scaling may be asked of them later, and this one needs the most: the columns' ranges.
        options = Options(center_rows=center_rows, scale="maxabs")
        rows, weights, options = weighted_rows(data, sample_weight, options, missing, axis)
        if options.missing in ("mean", "iterative"):
            raise IsotropeError(
                "Moments cannot fill in missing cells, because the overall means are not known "
                'yet.\nUse --missing drop (missing="drop"), or fit on the data themselves.'
            )
        source = rows_to_fit(rows, options, weights, "auto", memory, device, summarising=True)
        with showing_progress(progress):
            try:
                scatter = _summarised(source)
            except IsotropeError as error:
                source, scatter = retried(_summarised, source, error)
            all_dropped = rows.repeatable and not scatter.columns.n_rows
            if all_dropped and 0 < len(empty := find_empty(rows)) < rows.layout.size:
                scatter = _summarised(source := without(source, empty))
        columns = scatter.columns
        columns.n_independent, columns.sample = count_independent(columns), None
        return cls(
            rows.layout, options.center_rows, scatter, options.missing, tuple(source.empty.tolist())
        )

    @classmethod
    def from_covariance(
        cls, matrix: Any, n_samples: int, mean: ArrayLike | None = None
    ) -> "Moments":
        """Return the moments of rows that are known only by their covariance or correlation.

        Parameters
        ----------
        matrix : (d, d) array, data frame or path
            Divided by n − 1, as `numpy.cov` gives it. One triangle may be empty (NaN). Negative
            eigenvalues that the rounding of its digits explains become 0.
        n_samples : int
            The number of rows behind it.
        mean : (d,) array, optional
            Zeros by default. A pandas Series is matched by name.

        Raises
        ------
        IsotropeError
            If the matrix is not symmetric, not positive semidefinite, or of rank n or more.
        """
        return covariance_moments(*square_matrix(matrix), n_samples, mean)

    def merge(self, *others: "Moments") -> "Moments":
        """Return the moments of these rows and the others' together. Names match columns up."""
        parts = [self._aligned(other, number) for number, other in enumerate(others, 2)]
        if not parts:
            return self
        parts.insert(0, self)
        missing: Missing = "drop" if any(part.missing == "drop" for part in parts) else "error"
        with_rows = [part for part in parts if part.scatter.columns.n_rows] or parts
        empty = tuple(sorted(set.intersection(*(set(part.empty_features) for part in with_rows))))
        first, *rest = (part._without_only(empty, missing) for part in parts)
        return replace(self, scatter=first.merge(*rest), missing=missing, empty_features=empty)

    def save(self, path: StrPath) -> None:
        """Write one safetensors file, which `isotrope.load` and `isotrope fit` read."""
        from isotrope._api.file_format import moments_bytes
        from isotrope._io.storage.atomic import atomic_write

        with atomic_write(path, "moments") as file:
            file.write(moments_bytes(self))

    @property
    def n_samples(self) -> int | float:
        """The number of rows, or their total weight."""
        count = self.scatter.columns.weight
        return int(count) if count.is_integer() else count

    @property
    def n_features(self) -> int:
        return self.layout.size

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.layout.names is None else list(self.layout.names)

    @property
    def mean(self) -> Floats:
        """(d,) The column means, after the row means if those were removed. NaN where empty."""
        return with_empty(self.scatter.columns.mean, np.array(self.empty_features, np.intp), np.nan)

    def __reduce__(self) -> tuple[Any, ...]:
        scatter = self.scatter.canonical()
        return Moments, (self.layout, self.center_rows, scatter, self.missing, self.empty_features)

    def __repr__(self) -> str:
        removed = ", row means removed" if self.center_rows else ""
        return f"Moments({self.n_samples:,} rows, {self.n_features:,} features{removed})"

    def _without_only(self, empty: tuple[int, ...], missing: Missing) -> Scatter:
        """Return the scatter for a whole in which only these features are `empty`."""
        if empty == self.empty_features:
            return self.scatter
        columns, width = self.scatter.columns, self.n_features - len(empty)
        if columns.n_rows and missing != "drop":
            feature = self.layout.describe(min(set(self.empty_features) - set(empty)))
            raise IsotropeError(
                f"The parts cannot be merged: {feature} is missing (NaN) in every row of one, and "
                'not of another.\nLeave out incomplete rows with --missing drop (missing="drop").'
            )
        none = ColumnMoments.empty(width, columns.n_dropped + columns.n_rows)
        return Scatter(none, None, np.zeros(width), np.empty((0, width)))

    def _aligned(self, other: "Moments", number: int) -> "Moments":
        if not isinstance(other, Moments):
            raise IsotropeError(f"Part {number} is not Moments. Pass it through Moments.of first.")
        ours, theirs = self.layout, other.layout
        ours.check_depth(theirs.depth, f"part {number}", "the first")
        problem = theirs.difference_from(ours)
        if other.center_rows != self.center_rows:
            problem = "only one of them has its row means removed (center_rows)"
        if problem:
            raise IsotropeError(
                f"Part {number} cannot be merged with the first: {problem}.\n"
                "Summarise every part with the same columns and options."
            )
        if ours.names is None or theirs.names is None or ours.names == theirs.names:
            return other
        kept = np.delete(np.array(theirs.names, object), list(other.empty_features))
        position = {name: index for index, name in enumerate(kept)}
        scatter = other.scatter.reordered([position[it] for it in ours.names if it in position])
        empty = tuple(at for at, name in enumerate(ours.names) if name not in position)
        return replace(other, layout=ours, scatter=scatter, empty_features=empty)


def _summarised(data: FitData) -> Scatter:
    plan = plans_for(data.request)[0]
    form: Form = "product" if SOLVER_TABLE[plan.solver].squares else "factor"
    return accumulate(data.rows, data.request, plan, form)


def covariance_moments(
    matrix: Array, layout: Layout, n_samples: int, mean: ArrayLike | None = None
) -> Moments:
    """Return `Moments.from_covariance` of a matrix that has been read."""
    n = whole_number("n_samples", n_samples, least=2)
    if (sample := sample_rows(mean)) is not None:
        mean = np.asarray(matched(sample, layout))[0]
    centre = np.zeros(layout.size) if mean is None else np.array(mean, np.float64)
    if centre.shape != layout.shape or not np.isfinite(centre).all():
        raise IsotropeError(
            f"mean must be {layout.size:,} finite numbers, one for each row of the matrix.\n"
            "Leave it out for zeros."
        )
    roundoff = ROUNDOFF_32 if matrix.dtype == np.float32 else ROUNDOFF_64
    covariance = completed(matrix.astype(np.float64), layout, roundoff)
    return Moments(layout, False, scatter_of(covariance, n, centre, roundoff))
