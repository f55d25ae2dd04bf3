"""`fit` and `plan`."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isotrope._api.arguments import moments_to_fit, rows_to_fit, weighted_rows
from isotrope._api.given_moments import as_moments
from isotrope._api.given_scale import scale_for, with_scale
from isotrope._api.model import Model, build_model, check_earlier_models, with_rotation
from isotrope._api.moments import Moments
from isotrope._api.robust import robust_weights
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import (
    SOLVERS,
    Components,
    Missing,
    Options,
    Rotate,
    Scale,
    Solver,
    Whiten,
    check_choice,
)
from isotrope._base.progress import showing_progress
from isotrope._base.request import Plan
from isotrope._core.gaps import widened
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.iterative import request_for_each_fit, solve_iteratively
from isotrope._solvers.planner import plans_for
from isotrope._solvers.retry import retried, without
from isotrope._solvers.solve import solve


def fit(
    data: Any,
    n_components: Components = None,
    *,
    whiten: Whiten | None = None,
    eps: float | str = "auto",
    center: bool = True,
    center_rows: bool = False,
    scale: Scale | ArrayLike | None = None,
    ddof: float = 1,
    rotate: Rotate | Model | None = None,
    signs: Model | None = None,
    robust: bool = False,
    normalize: bool = False,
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
        DataLoader or an iterator of blocks of rows; `Rows`; or `Moments`, their files, or a list
        of either.
    n_components : int, float or "parallel", optional
        A count, or the fraction of the variance to retain (1.0 keeps the rank); else min(n, d).
        "parallel" keeps those that are above chance by Horn's analysis, and raises if none is.
    whiten : {"pca", "zca", "pca-cor", "zca-cor", "cholesky"}, optional
        The "-cor" forms standardise the columns first.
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
    seed : int
        The seed of whatever is random.
    axis : int or str, optional
        The one axis that holds the features, or a DataArray's name for it. Every other axis counts
        samples, and outputs keep the layout. By default the first axis counts the samples.
    sample_weight : (n,) array, optional
        A weight of w counts a row w times. With `axis`, it may have the shape of the other axes.
    missing : {"error", "drop", "mean", "iterative"}, optional
        Refuse NaN, fit on complete rows only, fill in the column means, or estimate each cell from
        the rest of its row by regularised iterative PCA, which needs a whole `n_components`. The
        model remembers this: its transform gives NaN rows under "drop", and else fills cells in
        the same way. The default is what was given to `read` or `Moments.of`, or else "error".
        A feature that is missing in every row is always left out.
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
    options = Options(
        n_components,
        whiten,
        eps,
        center,
        center_rows,
        None,
        ddof,
        normalize=normalize,
        seed=seed,
        robust=robust,
        signs=signs is not None,
    )
    n_excluded = 0
    if robust:
        if as_moments(data) is not None:
            raise IsotropeError(
                "A robust fit needs the rows themselves, and these are moments.",
                Remedy("Give the rows, or leave out", robust=True),
            )
        data, weights, options = weighted_rows(data, sample_weight, options, missing, axis)

        def refit(weights: ArrayLike | None) -> Model:
            return fit(
                data,
                options.n_components,
                center=center,
                center_rows=center_rows,
                scale=options.scaling or scale,
                ddof=0,
                sample_weight=weights,
                missing=options.missing,
                solver=solver,
                memory=memory,
                device=device,
            )

        sample_weight, n_excluded = robust_weights(refit, data, weights, options)
        axis = None
    source = _data(
        data, options, scale, rotate, axis, sample_weight, missing, solver, memory, device
    )
    layout, options = source.request.layout, source.request.options
    check_earlier_models(layout, options.n_components, None, signs)
    if len(source.empty):
        source = without(source, source.empty)
    solving = solve_iteratively if options.missing == "iterative" else solve
    with source.unchanged, showing_progress(True) if progress else nullcontext():
        try:
            spectrum, choice, chosen = solving(source)
        except IsotropeError as error:
            source, (spectrum, choice, chosen) = retried(solving, source, error)
    if len(source.empty):
        spectrum = widened(spectrum, source.empty, options)
    return build_model(layout, options, spectrum, choice, chosen, rotate, signs, n_excluded)


def plan(
    data: Any,
    n_components: Components = None,
    *,
    axis: int | str | None = None,
    sample_weight: ArrayLike | None = None,
    missing: Missing | None = None,
    solver: Solver = "auto",
    memory: float | str | None = None,
    device: Any = None,
    **options: Any,
) -> Plan:
    """Return the solver, passes, memory and reason that `fit` would start with, without fitting.

    It takes the arguments of `fit`, and refuses what `fit` would refuse from the shape alone.
    Of an iterator it uses up the first block.
    """
    options.pop("progress", None)
    options.pop("signs", None)
    rotate, scale = options.pop("rotate", None), options.pop("scale", None)
    asked = Options(n_components, **options)
    source = _data(data, asked, scale, rotate, axis, sample_weight, missing, solver, memory, device)
    missing = source.request.options.missing
    first = plans_for(request_for_each_fit(source) if missing == "iterative" else source.request)[0]
    # Filling starts with a pass for the means.
    fills = missing in ("mean", "iterative") and not source.request.summarised
    return replace(first, passes=first.passes + fills)


def _data(
    data: Any,
    options: Options,
    scale: Scale | ArrayLike | None,
    rotate: Rotate | Model | None,
    axis: int | str | None,
    sample_weight: ArrayLike | None,
    missing: Missing | None,
    solver: Solver,
    memory: float | str | None,
    device: Any,
) -> FitData:
    """Open the data, and refuse the arguments that do not suit their shape."""
    check_choice("solver", solver, SOLVERS)
    if scale is not None:
        options = with_scale(options, scale)
    if rotate is not None:
        options = with_rotation(options, rotate)
    if isinstance(data, np.ndarray) or (moments := as_moments(data)) is None:
        rows, weights, options = weighted_rows(data, sample_weight, options, missing, axis)
        source = rows_to_fit(rows, options, weights, solver, memory, device)
    else:
        _refuse_options_of_rows(moments, options, axis, sample_weight)
        missing = missing or moments.missing
        options = replace(options, center_rows=moments.center_rows, missing=missing)
        source = moments_to_fit(moments.scatter, moments.layout, options, solver, memory)
        source.empty = np.array(moments.empty_features, np.intp)
    if options.scale == "given":
        source.request = replace(source.request, scale=scale_for(source.request.layout, scale))
    check_earlier_models(source.request.layout, options.n_components, rotate, None)
    return source


def _refuse_options_of_rows(
    moments: Moments, options: Options, axis: int | str | None, sample_weight: ArrayLike | None
) -> None:
    for_rows = {
        "sample_weight": sample_weight is not None,
        "center_rows (--center-rows)": options.center_rows and not moments.center_rows,
        "axis": axis not in (None, moments.layout.axis),
    }
    if any(for_rows.values()):
        option = max(for_rows, key=for_rows.__getitem__)
        raise IsotropeError(
            f"{option} applies to rows, and these are moments.\nGive it when the moments are made."
        )
