"""Choose the solvers for a job, and follow their plans until a spectrum is accurate enough."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.plan import PROMISE, Plan
from isotrope._base.wording import describe_bytes
from isotrope._core.components import Choice
from isotrope._core.eigenpairs import (
    Eigenpairs,
    along,
    complete_basis,
    safe_null_level,
    spectrum_of,
)
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import Spectrum
from isotrope._solvers import gram, krylov, qr, scatter
from isotrope._solvers.job import Job

_PROBES = 8


class Solver(Protocol):
    """A module that holds one way from data to a spectrum."""

    def cost(self, job: Job) -> float:
        """Return it in float32 operations of a large matrix product; ∞ if it does not apply."""

    def plans(self, job: Job) -> list[Plan]:
        """Return its plans, from the cheapest precision to the most accurate."""

    def solve(self, job: Job, plan: Plan) -> Spectrum | None:
        """Follow a plan, or return None if it is plain at once that the next one is needed."""


SOLVERS: dict[str, Solver] = {"scatter": scatter, "gram": gram, "krylov": krylov, "qr": qr}


def solve(job: Job) -> tuple[Spectrum, Choice, Plan]:
    """Return the first spectrum that meets the aim, or else the best that keeps the promise."""
    spectrum, choice, plan = _first_or_best(job)
    if choice.error > PROMISE:
        raise _unresolved_error(spectrum, plan, job)
    if not job.repeatable and (summed := job.z.scatter).measured is not None:
        plan = replace(plan, precision="float32" if summed.steps is None else "int16")
    return spectrum, choice, plan if plan.passes == job.passes else replace(plan, passes=job.passes)


def _first_or_best(job: Job) -> tuple[Spectrum, Choice, Plan]:
    best: tuple[Spectrum, Choice, Plan] | None = None
    for plans in plans_for(job):
        for plan in plans:
            if (spectrum := SOLVERS[plan.solver].solve(job, plan)) is None:
                continue
            choice, is_resolved = job.judge(spectrum)
            if not is_resolved and job.repeatable and plan is plans[-1] and plan.solver != "qr":
                spectrum = _with_nulls_confirmed(spectrum, job, plan)
                choice, is_resolved = job.judge(spectrum)
            if best is not None and best[2].solver == plan.solver:
                reason = f"{plan.reason}; {best[2].precision} was not accurate enough"
                plan = replace(plan, reason=reason)
            if is_resolved:
                return spectrum, choice, plan
            if best is None or choice.error <= best[1].error:
                best = spectrum, choice, plan
            # Where even the first eigenvalue is lost, more digits would not help.
            if spectrum.errors[0] >= spectrum.eigenvalues[0]:
                break
    assert best is not None
    return best


def plans_for(job: Job) -> Iterator[list[Plan]]:
    """Yield the plans that fit in memory, for one solver after another. Most fits need one."""
    names, needed = _candidates(job), list[int]()
    for index, name in enumerate(names):
        # Only rows that can be read again get another try, and Krylov cannot take over.
        if len(needed) < index and (name == "krylov" or not job.repeatable):
            continue
        plans = SOLVERS[name].plans(job)
        if not job.fits(memory := _memory_needed(plans, job)):
            needed.append(memory)
            continue
        if name == "krylov":
            others = [SOLVERS[other] for other in names[index + 1 :]]
            fitting = (other for other in others if job.fits(_memory_needed(other.plans(job), job)))
            plans = krylov.plans(job, budget=next((other.cost(job) for other in fitting), math.inf))
        yield plans if len(plans) == 1 else [plan for plan in plans if job.fits(plan.memory)]
    if len(needed) == len(names):
        shape = "" if job.n_rows is None else f"{job.n_rows:,} rows of "
        raise IsotropeError(
            f"Fitting {shape}{job.n_features:,} features needs about {describe_bytes(min(needed))} "
            f"of memory, and the limit is {describe_bytes(job.memory)}.",
            Remedy("Raise the limit with", memory=...),
            Remedy("Or ask for fewer components with", n_components=...),
        )


def _candidates(job: Job) -> list[str]:
    """Return the solvers that apply, the cheapest first."""
    if job.solver in ("gram", "krylov") and not job.repeatable:
        is_moments = isinstance(job.source, Scatter)
        given = "these are moments" if is_moments else "this iterator can be read only once"
        raise IsotropeError(
            f"The {job.solver} solver reads the rows more than once, and {given}.",
            Remedy("Give an array or a file, or use", solver="auto"),
        )
    if job.solver != "auto":
        return [job.solver]
    if not job.repeatable:
        return ["scatter", "qr"] if job.expected_rows > job.n_features else ["qr"]
    names = ["scatter" if job.expected_rows >= job.n_features else "gram", "qr"]
    if job.full_spectrum or krylov.cost(job) == math.inf:
        return names
    return sorted([*names, "krylov"], key=lambda name: SOLVERS[name].cost(job))


def _memory_needed(plans: list[Plan], job: Job) -> int:
    """Return the memory of the first plan that is no coarser than the data, and so is tried."""
    for plan in plans:
        if plan.precision == "float64" or (plan.precision == "float32" and job.is_float32):
            return plan.memory
    return plans[0].memory


def _with_nulls_confirmed(spectrum: Spectrum, job: Job, plan: Plan) -> Spectrum:
    """Measure the variance along axes that are lost in a float64 product's rounding.

    They usually come from redundant columns or rows, and this pass costs far less than a QR.
    """
    real, z = ~spectrum.null, job.z
    values, errors = spectrum.eigenvalues[real] / z.unit**2, spectrum.errors[real] / z.unit**2
    lost = values <= 1e3 * errors
    found = int(np.argmax(lost))
    if not 0 < found <= len(spectrum.axes) or not lost[found:].all():
        return spectrum
    # Gram has no axes for lost directions. A few random ones would show their variance.
    count = min(len(values), max(len(spectrum.axes), found + _PROBES))
    axes = complete_basis(spectrum.axes[:count, z.live], count)
    measured = krylov.variances_along(job, plan, axes[found:])
    if (measured > np.minimum(along(axes[found:], z.rounding_variances), safe_null_level(z))).any():
        return spectrum
    values[found:], errors[found:] = 0, 0
    return spectrum_of(Eigenpairs(values[:count], errors[:count], axes), z)


def _unresolved_error(spectrum: Spectrum, plan: Plan, job: Job) -> IsotropeError:
    good = int(np.cumprod(spectrum.errors <= PROMISE * spectrum.eigenvalues).sum())
    enough, options = 2 * spectrum.errors.max() / PROMISE, job.options
    remedies = [
        (good and options.whiten != "cholesky", Remedy("Keep at most", n_components=good)),
        (options.scaling != "std", Remedy("Standardise the columns with", scale="std")),
        (options.whiten and enough < math.inf, Remedy("Whiten with", eps=float(f"{enough:.1e}"))),
        (plan.solver != "qr", Remedy("Allow more memory, or use", solver="auto")),
    ]
    return IsotropeError(
        f"The {plan.solver} solver could resolve only the first {good:,} components to 0.1%: the "
        "rest are too small beside the largest.",
        *[remedy for applies, remedy in remedies if applies] or [Remedy("Give fewer columns.")],
    )
