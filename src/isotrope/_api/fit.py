"""`fit` and `plan`."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isotrope._api.arguments import count_rows, scale_for, weights_for
from isotrope._api.derive import check_earlier_models, oriented, with_rotation
from isotrope._api.model import Model
from isotrope._api.robust import exclude_outliers
from isotrope._api.saved import as_moments
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import (
    SCALES,
    SOLVERS,
    Components,
    Missing,
    Options,
    Rotate,
    Scale,
    Solver,
    Whiten,
    check_choice,
    check_shape,
)
from isotrope._base.plan import Plan
from isotrope._base.progress import showing_progress
from isotrope._core.device import on_device
from isotrope._core.spectrum import insert_empty
from isotrope._io.recognise import rows_along
from isotrope._io.square import refuse_matrix_as_samples
from isotrope._io.storage.change_detection import unchanged
from isotrope._solvers.iterative import check_iterable, solve_iteratively
from isotrope._solvers.job import Job
from isotrope._solvers.planner import plans_for, solve


def fit(
    data: Any,
    n_components: Components = None,
    *,
    whiten: Whiten | bool | None = None,
    eps: float | str = "auto",
    center: bool = True,
    center_rows: bool = False,
    scale: Scale | bool | ArrayLike | None = None,
    ddof: float = 1,
    rotate: Rotate | Model | None = None,
    signs: Model | None = None,
    robust: bool = False,
    normalize: bool = False,
    pq_bytes: int | None = None,
    seed: int = 0,
    axis: int | str | None = None,
    sample_weight: ArrayLike | None = None,
    missing: Missing | None = None,
    solver: Solver = "auto",
    memory: float | str | None = None,
    device: Any = None,
    progress: bool = False,
) -> Model:
    """Find the principal axes of some rows, and the map that reduces and whitens them.

    Every kept λ + ε that is not null is within 0.1% of its true value, or the fit raises.

    Parameters
    ----------
    data : (n, ...) array, or another source of n samples
        An array, memory map, sparse matrix, data frame, tensor or Dask collection; paths; a
        DataLoader or an iterator of blocks of rows; `Rows`; an `Accumulator`; or `Moments`, their
        files, or a list of either.
    n_components : int, float or "parallel", optional
        A count, or the fraction of the variance to retain (1.0 keeps the rank); else min(n, d).
        "parallel" keeps those that are above chance by Horn's analysis, and raises if none is.
    whiten : {"pca", "zca", "pca-cor", "zca-cor", "cholesky"}, optional
        The "-cor" forms standardise the columns first. True means "pca".
    eps : float or str
        Added to each eigenvalue before whitening: a number, a share of the mean eigenvalue such
        as "10%", or "auto", which is 0 unless there are too few rows to whiten new ones safely.
    center : bool
        Remove each column's mean.
    center_rows : bool
        First remove each sample's own mean, such as an image's brightness.
    scale : {"std", "maxabs"} or array, optional
        Divide each column by its standard deviation, its largest absolute value after centring,
        or these numbers: flat, broadcast to a sample's shape, or a Series matched by name.
        True means "std".
    ddof : float
        The covariance divides by n − ddof.
    rotate : "random", "varimax", "promax" or Model, optional
        Rotate the outputs, at no cost at transform. "random" spreads the variance evenly over them,
        which integers and bits need. "varimax" ties each to a few features, to be read and named,
        and "promax" also lets them correlate. A model is one to align with, so that new outputs
        can be searched among its own; it also gives the default `n_components`.
    signs : Model, optional
        Flip each component that points away from this earlier model's, and change nothing else.
    robust : bool
        Leave out the rows that lie far from the majority, up to a quarter of them. It needs a
        whole `n_components`, and reads the data a few dozen times.
    normalize : bool
        Give each output row unit length. A row of zeros stays one.
    pq_bytes : int, optional
        Add codebooks, so that `transform(X, dtype="pq")` gives product-quantised codes of this
        many bytes, or of one for each output if that is fewer. They suit unrotated outputs.
    seed : int
        The seed of whatever is random.
    axis : int or str, optional
        The one axis that holds the features, or a DataArray's name for it. Every other axis counts
        samples, and outputs keep the layout. By default the first axis counts the samples.
    sample_weight : (n,) array, optional
        A weight of w counts a row w times. With `axis`, it may have the shape of the other axes.
    missing : {"error", "drop", "mean", "zero", "iterative"}, optional
        Refuse NaN, fit on complete rows only, fill in the column means or zeros, or estimate each
        cell from the rest of its row by regularised iterative PCA, which needs a whole
        `n_components`. The model remembers this: its transform gives NaN rows under "drop", and
        else fills cells in the same way. The default is what was given to `read` or `Moments.of`,
        or else "error". A feature that is missing in every row is left out, except under "zero".
    solver : {"auto", "scatter", "qr", "gram", "krylov"}
    memory : int or str, optional
        A limit on the working memory, such as "2GB". By default, what is free.
    device : str or torch.device, optional
        Stream the data through this device, such as "cuda". By default they stay where they lie.
    progress : bool
        Show a bar on standard error during long passes.

    Raises
    ------
    IsotropeError
        If the data or the options are at fault, or the job does not fit in memory.
    """
    job = _job(**locals())
    watching = nullcontext() if job.resident else unchanged(job.rows)
    with watching, showing_progress() if progress else nullcontext():
        n_excluded = exclude_outliers(job, _fitted) if robust else 0
        return _fitted(job, rotate, signs, n_excluded)


def plan(data: Any, n_components: Components = None, **options: Any) -> Plan:
    """Return the solver, passes, memory and reason that `fit` would start with, without fitting.

    It takes the arguments of `fit`, and refuses what `fit` would refuse from the shape alone.
    Of an iterator it uses up the first block.
    """
    job = _job(data, n_components, **options)
    first = next(plans_for(job))[0]
    # Filling starts with a pass for the means.
    needs_means = job.options.missing in ("mean", "iterative") and first.passes > 0
    return replace(first, passes=first.passes + needs_means)


def _job(
    data: Any,
    n_components: Components,
    *,
    scale: Any = None,
    rotate: Rotate | Model | None = None,
    signs: Model | None = None,
    axis: int | str | None = None,
    sample_weight: ArrayLike | None = None,
    missing: Missing | None = None,
    solver: Solver = "auto",
    memory: float | str | None = None,
    device: Any = None,
    progress: bool = False,
    **chosen: Any,
) -> Job:
    """Open the data, and refuse the arguments that do not suit their shape."""
    check_choice("solver", solver, SOLVERS)
    if isinstance(scale, str):
        check_choice("scale", scale, (None, *SCALES))
    chosen["scale"] = scale if isinstance(scale, str | bool | np.bool_ | None) else "given"
    options = Options(n_components, missing=missing or "error", signs=signs is not None, **chosen)
    if rotate is not None:
        options = with_rotation(options, rotate)
    source: Any
    if isinstance(data, np.ndarray) or (moments := as_moments(data)) is None:
        source = rows_along(data, axis, refuse_matrix_as_samples)
        weights = None if sample_weight is None else weights_for(data, source, sample_weight)
        source = on_device(source, device)
        layout, n_rows, n_dropped = source.layout, count_rows(source, weights, solver), 0
        if missing is None and source.schema.missing:
            options = replace(options, missing=source.schema.missing)
        if weights is not None and not weights.any():
            raise IsotropeError(
                "Every sample_weight is zero.", "Give two rows or more some weight."
            )
        n_counted = n_rows if weights is None else max(len(weights), round(weights.sum()))
    else:
        for name, value, is_given in (
            ("sample_weight", ..., sample_weight is not None),
            ("center_rows", True, options.center_rows and not moments.center_rows),
            ("axis", ..., axis not in (None, moments.layout.axis)),
        ):
            if is_given:
                raise IsotropeError(
                    "These are moments, and an option applies to the rows behind them.",
                    Remedy("Make the moments with", **{name: value}),
                )
        missing = missing or moments.missing
        options = replace(options, center_rows=moments.center_rows, missing=missing)
        source, layout, weights = moments.scatter, moments.layout, None
        n_rows = n_counted = max(source.n_rows, round(source.weight))
        n_dropped = source.n_dropped
    check_shape(options, n_counted, layout.size, n_dropped)
    if rotate is not None or signs is not None:
        check_earlier_models(layout, options.n_components, rotate, signs)
    scale = scale_for(layout, scale) if options.scale == "given" else None
    job = Job(source, layout, options, n_rows, weights, scale, solver, memory)
    if options.missing == "iterative":
        check_iterable(job)
    return job


def _fitted(
    job: Job, rotate: Rotate | Model | None = None, signs: Model | None = None, n_excluded: int = 0
) -> Model:
    layout, options = job.layout, job.options
    spectrum, choice, used = (solve_iteratively if options.missing == "iterative" else solve)(job)
    spectrum = insert_empty(spectrum, job.z.scatter.empty, options)
    if rotate is not None:
        check_earlier_models(layout, choice.k, rotate, None)
    projection = oriented(spectrum, options, choice, rotate, signs)
    options, spectrum = projection.options, projection.spectrum
    return Model(layout, options, spectrum, choice, projection, used, n_excluded)
