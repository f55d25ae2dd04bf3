"""`Moments`: all that a fit needs to know about some rows, to merge with others or to save."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isotrope._api.arguments import count_rows, weights_for
from isotrope._backends import ROUNDOFF_32, ROUNDOFF_64, Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout, align
from isotrope._base.options import Missing, Options, whole_number
from isotrope._base.plan import Plan
from isotrope._base.progress import showing_progress
from isotrope._core.device import on_device
from isotrope._core.given_covariance import completed, scatter_of
from isotrope._core.moments import Form
from isotrope._core.rows import Rows
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import with_empty
from isotrope._io.containers.frames import sample_rows
from isotrope._io.matching import matched
from isotrope._io.recognise import rows_along
from isotrope._io.square import refuse_matrix_as_samples, square_matrix
from isotrope._io.storage.atomic import atomic_write
from isotrope._io.storage.location import StrPath
from isotrope._solvers.accumulate import accumulate
from isotrope._solvers.job import Job
from isotrope._solvers.planner import plans_for


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, means, ranges and scatter of some rows, in about 2d² numbers.

    `isotrope.fit` takes moments in place of data, with any options, and keeps its accuracy
    promise. Merging the moments of any split of the rows gives the same model. `a + b` merges.
    """

    layout: Layout
    center_rows: bool
    scatter: Scatter
    missing: Missing = "error"

    @classmethod
    def of(
        cls,
        data: Any,
        center_rows: bool = False,
        sample_weight: ArrayLike | None = None,
        *,
        axis: int | str | None = None,
        missing: Literal["error", "drop", "zero"] | None = None,
        memory: float | str | None = None,
        device: Any = None,
        progress: bool = False,
    ) -> "Moments":
        """Summarise any number of rows in one pass. The parameters are those of `isotrope.fit`."""
        rows = rows_along(data, axis, refuse_matrix_as_samples)
        weights = None if sample_weight is None else weights_for(data, rows, sample_weight)
        rows = on_device(rows, device)
        options = summary_options(center_rows, missing or rows.schema.missing)
        with showing_progress(progress):
            scatter = accumulate(*one_pass(rows, options, weights, memory))
        return cls(rows.layout, options.center_rows, replace(scatter, sample=None), options.missing)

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
        """Return the moments of these rows and the others' together, matching columns by name."""
        parts = [self, *(aligned(other, self, f"Part {i}") for i, other in enumerate(others, 2))]
        choices = {part.missing for part in parts} - {"error"}
        if len(choices) > 1:
            raise IsotropeError(
                "The parts cannot be merged: one dropped its incomplete rows, and another filled "
                "them with zeros.",
                Remedy("Summarise every part with the same", missing=...),
            )
        missing = choices.pop() if choices else "error"
        scatter = self.scatter.merge(*(part.scatter for part in parts[1:]))
        if scatter.n_rows < sum(part.scatter.n_rows for part in parts) and missing != "drop":
            partly_empty = np.concatenate([part.scatter.empty for part in parts])
            feature = self.layout.describe(int(np.setdiff1d(partly_empty, scatter.empty)[0]))
            raise IsotropeError(
                f"The parts cannot be merged: {feature} is missing (NaN) in every row of one, and "
                "not of another.",
                Remedy("Leave out incomplete rows with", missing="drop"),
            )
        return replace(self, scatter=scatter, missing=missing)

    def __add__(self, other: "Moments") -> "Moments":
        return self.merge(other) if isinstance(other, Moments) else NotImplemented

    def __radd__(self, other: object) -> "Moments":
        """`sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: StrPath) -> None:
        """Write one safetensors file, which `isotrope.load` and `isotrope fit` read."""
        from isotrope._api.file_format import moments_bytes

        with atomic_write(path, "moments") as file:
            file.write(moments_bytes(self))

    @property
    def n_samples(self) -> int | float:
        """The number of rows, or their total weight."""
        count = self.scatter.weight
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
        return with_empty(self.scatter.mean, self.scatter.empty, np.nan)

    @property
    def covariance(self) -> Floats:
        """(d, d) The covariance, divided by n − 1 as in `numpy.cov`. NaN for empty features."""
        if self.n_samples < 2:
            raise IsotropeError(
                f"A covariance needs at least two rows, and these count for {self.n_samples:g}.",
                "Add more rows, or rescale their weights to average 1.",
            )
        matrix, empty = self.scatter.matrix() / (self.n_samples - 1), self.scatter.empty
        return with_empty(with_empty(matrix, empty, np.nan).T, empty, np.nan)

    @property
    def empty_features(self) -> tuple[int, ...]:
        """The features that were missing in every row."""
        return tuple(self.scatter.empty.tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return Moments, (self.layout, self.center_rows, self.scatter.canonical(), self.missing)

    def __repr__(self) -> str:
        removed = ", row means removed" if self.center_rows else ""
        return f"Moments({self.n_samples:,} rows, {self.n_features:,} features{removed})"


def aligned(part: Moments, first: Moments, name: str) -> Moments:
    """Return a part with its features in the order of the first, or say how the two differ."""
    if not isinstance(part, Moments):
        raise IsotropeError(f"{name} is not Moments.", "Pass it through Moments.of first.")
    ours, theirs = first.layout, part.layout
    ours.check_depth(theirs.depth, name, "the first")
    problem = theirs.difference_from(ours)
    if part.center_rows != first.center_rows:
        problem = "only one of them has its row means removed (center_rows)"
    if problem:
        raise IsotropeError(
            f"{name} cannot be merged with the first: {problem}.",
            "Summarise every part with the same columns and options.",
        )
    if ours.names is None or theirs.names is None or ours.names == theirs.names:
        return part
    order = np.array(align(ours.names, theirs.names))
    return replace(part, layout=ours, scatter=part.scatter.reordered(order))


def summary_options(center_rows: bool, missing: Missing | None) -> Options:
    """Return the options of a pass whose moments serve a fit with any others."""
    if missing in ("mean", "iterative"):
        raise IsotropeError(
            "Moments cannot fill in missing cells, because the overall means are not known yet.",
            Remedy("Fit on the data themselves, or use", missing="drop"),
        )
    # This scaling needs the most: the columns' ranges.
    return Options(center_rows=center_rows, scale="maxabs", missing=missing or "error")


def one_pass(
    rows: Rows, options: Options, weights: Floats | None, memory: float | str | None
) -> tuple[Job, Plan, Form]:
    """Return the job and the plan of a single pass, and the form in which it sums the blocks."""
    n_rows = count_rows(rows, weights)
    job = Job(rows, rows.layout, options, n_rows, weights, memory=memory, one_pass=True)
    plan = next(plans_for(job))[0]
    return job, plan, "factor" if plan.solver == "qr" else "product"


def covariance_moments(
    matrix: NDArray[Any], layout: Layout, n_samples: int, mean: ArrayLike | None = None
) -> Moments:
    """Return `Moments.from_covariance` of a matrix that has been read."""
    n = whole_number("n_samples", n_samples, least=2)
    if (sample := sample_rows(mean)) is not None:
        mean = np.asarray(matched(sample, layout))[0]
    centre = np.zeros(layout.size) if mean is None else np.array(mean, np.float64)
    if centre.shape != layout.shape or not np.isfinite(centre).all():
        raise IsotropeError(
            f"mean must be {layout.size:,} finite numbers, one for each row of the matrix.",
            "Leave it out for zeros.",
        )
    roundoff = ROUNDOFF_32 if matrix.dtype == np.float32 else ROUNDOFF_64
    covariance = completed(matrix.astype(np.float64), layout, roundoff)
    return Moments(layout, False, scatter_of(covariance, n, centre, roundoff))
