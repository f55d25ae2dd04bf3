"""Follow the plans in turn until a spectrum's error bound meets the request."""

import math
from dataclasses import replace

import numpy as np

from isotrope._base.errors import IsotropeError
from isotrope._base.options import Options
from isotrope._base.request import PROMISE, Plan
from isotrope._core.components import Choice, choose, is_resolved
from isotrope._core.eigenpairs import (
    Eigenpairs,
    along,
    complete_basis,
    safe_null_level,
    spectrum_of,
)
from isotrope._core.spectrum import Spectrum
from isotrope._solvers.covariance_operator import CovarianceOperator
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.planner import SOLVER_TABLE, plans_for

_PROBES = 8


def solve(data: FitData) -> tuple[Spectrum, Choice, Plan]:
    """Return the first spectrum that meets the request, or else the best that keeps the promise."""
    request = data.request
    best: tuple[Spectrum, Choice, Plan] | None = None
    gave_up = None
    plans = plans_for(request)
    for at, plan in enumerate(plans, 1):
        if (solver := SOLVER_TABLE[plan.solver]) is gave_up:
            continue
        if (spectrum := solver.solve(data, plan)) is None:
            continue
        resolved = is_resolved(spectrum, request)
        is_finest = at == len(plans) or plans[at].solver != plan.solver
        if not resolved and request.repeatable and is_finest and solver.squares:
            spectrum = _with_nulls_confirmed(spectrum, data, plan)
            resolved = is_resolved(spectrum, request)
        if best is not None and best[2].solver == plan.solver:
            plan = replace(
                plan, reason=f"{plan.reason}; {best[2].precision} was not accurate enough"
            )
        choice = choose(spectrum, request.options)
        if resolved or best is None or choice.error <= best[1].error:
            best = spectrum, choice, plan
        if resolved:
            break
        if spectrum.errors[0] >= spectrum.eigenvalues[0]:
            gave_up = solver  # More digits would not help.
    assert best is not None
    spectrum, choice, plan = best
    if choice.error > PROMISE:
        raise _unresolved(spectrum, plan, request.options)
    return (
        spectrum,
        choice,
        plan if plan.passes == data.passes else replace(plan, passes=data.passes),
    )


def _with_nulls_confirmed(spectrum: Spectrum, data: FitData, plan: Plan) -> Spectrum:
    """Measure the variance along axes that are lost in a float64 product's rounding.

    They usually come from redundant columns or rows, and this pass costs far less than a QR.
    """
    real, z = ~spectrum.null, data.z
    values, errors = spectrum.eigenvalues[real] / z.unit**2, spectrum.errors[real] / z.unit**2
    lost = values <= 1e3 * errors
    found = int(np.argmax(lost))
    if not 0 < found <= len(spectrum.axes) or not lost[found:].all():
        return spectrum
    # Gram has no axes for lost directions. A few random ones would show their variance.
    count = min(len(values), max(len(spectrum.axes), found + _PROBES))
    axes = complete_basis(spectrum.axes[:count, z.live], count)
    data.passes += 1
    measured = CovarianceOperator(data.rows, z, plan).variances(axes[found:])
    if (measured > np.minimum(along(axes[found:], z.rounding_variances), safe_null_level(z))).any():
        return spectrum
    values[found:], errors[found:] = 0, 0
    return spectrum_of(Eigenpairs(values[:count], errors[:count], axes), z)


def _unresolved(spectrum: Spectrum, plan: Plan, options: Options) -> IsotropeError:
    good = int(np.cumprod(spectrum.errors <= PROMISE * spectrum.eigenvalues).sum())
    enough = 2 * spectrum.errors.max() / PROMISE
    remedies = {
        f"keep at most {good:,} (-k)": good and options.whiten != "cholesky",
        "standardise the columns (--scale std)": options.scaling != "std",
        f"whiten with an eps (--eps) of {enough:.1e}": options.whiten and enough < math.inf,
        'allow more memory, or use solver="auto"': SOLVER_TABLE[plan.solver].squares,
    }
    usable = ", or ".join(remedy for remedy, applies in remedies.items() if applies)
    return IsotropeError(
        f"The {plan.solver} solver could resolve only the first {good:,} components to 0.1%: the "
        f"rest are too small beside the largest.\nTo go on, {usable or 'give fewer columns'}."
    )
