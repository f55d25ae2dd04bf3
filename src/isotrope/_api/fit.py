"""`fit` and `plan`."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from isotrope._api.load import as_moments
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._api.task import Task, goal_for, is_narrow, memory_limit
from isotrope._base.errors import IsotropeError
from isotrope._base.options import SOLVERS, Missing, Options, Scale, Solver, Whiten, check_choice
from isotrope._base.progress import showing_progress
from isotrope._math.spectrum import Spectrum
from isotrope._math.whitening import PROMISE, choose, project
from isotrope._solvers.plan import Plan
from isotrope._solvers.problem import Goal, pose
from isotrope._solvers.routes import from_moments, routes
from isotrope._solvers.scatter import solve_scatter
from isotrope._solvers.solve import solve, unresolved
from isotrope._sources.watched import unchanged


def fit(
    data: Any,
    n_components: float | None = None,
    *,
    whiten: Whiten | None = None,
    eps: float | str = "auto",
    center: bool = True,
    center_rows: bool = False,
    scale: Scale | None = None,
    ddof: float = 1,
    sample_weight: ArrayLike | None = None,
    missing: Missing = "error",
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
    n_components : int or float, optional
        A count, or the fraction of the variance to retain (1.0 keeps the rank); else min(n, d).
    whiten : {"pca", "zca", "pca-cor", "zca-cor", "cholesky"}, optional
        The "-cor" forms standardise the columns first.
    eps : float or str
        Added to each eigenvalue before whitening: a number, a share of the mean eigenvalue such
        as "10%", or "auto", which is 0 unless there are too few rows to whiten new ones safely.
    center : bool
        Remove each column's mean.
    center_rows : bool
        First remove each sample's own mean, such as an image's brightness.
    scale : {"std", "maxabs"}, optional
        Divide each column by its standard deviation, or its largest absolute value after centring.
    ddof : float
        The covariance divides by n − ddof.
    sample_weight : (n,) array, optional
        A weight of w counts a row w times.
    missing : {"error", "drop", "mean"}
        Refuse NaN, fit on complete rows only, or fill in the column means. The model remembers
        this: its transform gives NaN rows under "drop", and fills cells under "mean".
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
    options = Options(n_components, whiten, eps, center, center_rows, scale, ddof, missing)
    check_choice("solver", solver, SOLVERS)
    if (moments := as_moments(data)) is not None:
        goal, chosen = _for_moments(moments, options, sample_weight, solver, memory)
        return _model(
            solve_scatter(moments.scatter, pose(moments.scatter.columns, goal)), goal, chosen
        )
    task = Task.of(data, options, sample_weight, memory, device)
    job = task.checked_job(solver)
    plans = routes(job, solver)
    goal = goal_for(task.options, task.source.layout, narrow=job.narrow, thorough=job.thorough)
    with showing_progress(progress), unchanged(task.source):
        spectrum, chosen = solve(task.rows(), goal, plans)
    return _model(spectrum, goal, chosen)


def plan(
    data: Any,
    n_components: float | None = None,
    *,
    sample_weight: ArrayLike | None = None,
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
    checked = Options(n_components, **options)
    check_choice("solver", solver, SOLVERS)
    if (moments := as_moments(data)) is not None:
        return _for_moments(moments, checked, sample_weight, solver, memory)[1]
    return routes(
        Task.of(data, checked, sample_weight, memory, device).checked_job(solver), solver
    )[0]


def _for_moments(
    moments: Moments,
    options: Options,
    sample_weight: ArrayLike | None,
    solver: Solver,
    memory: float | str | None,
) -> tuple[Goal, Plan]:
    if sample_weight is not None or (options.center_rows and not moments.center_rows):
        option = "center_rows (--center-rows)" if sample_weight is None else "sample_weight"
        raise IsotropeError(
            f"{option} applies to rows, and these are moments.\nGive it when the moments are made."
        )
    if solver in ("gram", "krylov"):
        raise IsotropeError(f'solver="{solver}" needs the rows, not moments. Use solver="auto".')
    scatter, n_features = moments.scatter, moments.n_features
    chosen = from_moments(
        n_features
        if options.whiten == "cholesky"
        else min(scatter.columns.n_effective, n_features),
        n_features,
        factored=scatter.product is None,
        memory=memory_limit(memory),
    )
    missing = moments.missing if options.missing == "error" else options.missing
    options = replace(options, center_rows=moments.center_rows, missing=missing)
    narrow = is_narrow(scatter.columns.roundoff)
    return goal_for(options, moments.layout, narrow=narrow, thorough=n_features <= 256), chosen


def _model(spectrum: Spectrum, goal: Goal, chosen: Plan) -> Model:
    choice = choose(spectrum, goal.options)
    if choice.error > PROMISE:
        raise unresolved(spectrum, chosen.solver)
    projection = project(spectrum, goal.options, choice)
    return Model(goal.layout, goal.options, spectrum, choice, projection, chosen)
