"""Regularised iterative PCA: fit the completed rows, complete them from that fit, and repeat.

The published algorithm keeps every filled cell, and moves it one step for each fit. Here each pass
solves for the cells afresh, which has the same fixed point and keeps nothing but the completion.
Anderson's mixing of the last few completions then cuts the number of passes.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.plan import Plan
from isotrope._core.completion import Completion
from isotrope._core.components import Choice
from isotrope._core.probabilistic import completion_of
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import Spectrum
from isotrope._solvers.job import Job
from isotrope._solvers.planner import solve

_MOST_FITS = 200
# No mean or loading may still move by more than this share of its column's spread.
_SETTLED = 1e-5
_REMEMBERED = 6


def check_iterable(job: Job) -> None:
    """Refuse moments, and a number of components that leaves the missing cells open."""
    if isinstance(job.source, Scatter):
        raise IsotropeError(
            "Filling cells iteratively reads the rows repeatedly, and these are moments.",
            "Fit on the data themselves.",
        )
    _checked_count(job.options.n_components, job.n_features - job.options.center_rows)


def solve_iteratively(job: Job) -> tuple[Spectrum, Choice, Plan]:
    """Return the spectrum of the rows as its own `stats.completion` completes them."""
    options = job.options
    spectrum, choice, plan = solve(job)  # Until there is a completion, the means fill the cells.
    directions = spectrum.stats.n_features - options.center_rows
    k = _checked_count(
        options.n_components, min(directions, spectrum.stats.n_effective - options.center)
    )
    used = completion_of(spectrum, options, k)
    mixer, converged = _Mixer(used, spectrum.stats.std, k), not spectrum.stats.n_filled
    for count in range(0 if converged else _MOST_FITS):
        if count:
            used = mixer.next()
        job.preprocess = replace(job.preprocess, complete=used)
        spectrum, choice, plan = solve(job)
        if converged := mixer.change_to(completion_of(spectrum, options, k)) <= _SETTLED:
            break
    stats = replace(spectrum.stats, completion=used, converged=converged)
    return replace(spectrum, stats=stats), choice, plan


def _checked_count(k: object, directions: int) -> int:
    if not isinstance(k, int):
        raise IsotropeError(
            "Filling cells iteratively estimates them from a fixed number of components.",
            Remedy("Give a whole number of components, such as", n_components=2),
            Remedy("To see how many stand out from noise, fit first with", missing="mean"),
        )
    if k >= directions:
        raise IsotropeError(
            f"{k:,} components reproduce these rows whatever their missing cells hold, so there "
            "is nothing to estimate those from.",
            Remedy(f"Ask for fewer than {directions:,} components, or use", missing="mean"),
        )
    return k


class _Mixer:
    """Extrapolates from completions and the ones that they led to.

    It holds each as a vector of the loadings W = U √(Λ − σ²), the mean, the scale and σ, in units
    of each column's spread. W matters only up to a rotation, which is chosen to match the last.
    """

    def __init__(self, first: Completion, std: Floats, k: int) -> None:
        self._first, self._k = first, k
        spreads = std / first.scale
        self._typical = float(np.sqrt(np.mean(spreads**2))) or 1.0
        self._units = np.where(spreads > 0, spreads, self._typical)
        self._current = self._vector(first, None)
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED)

    def change_to(self, result: Completion) -> float:
        """Note what the current completion led to, and return how far that is from it."""
        vector = self._vector(result, self._current)
        change = vector - self._current
        if self._history and np.linalg.norm(change) > np.linalg.norm(self._history[-1][1]):
            # Mixing assumes steps that shrink. Where they grow, it would turn back to a saddle.
            self._history.clear()
        self._history.append((vector, change))
        return float(np.abs(change).max())

    def next(self) -> Completion:
        """Return the mixture of the results whose changes cancel best."""
        results, changes = np.stack(self._history, axis=1)
        shares = np.linalg.lstsq(np.diff(changes, axis=0).T, changes[-1], rcond=1e-10)[0]
        self._current = results[-1] - shares @ np.diff(results, axis=0)
        rows, first = self._rows(self._current), self._first
        noise = float(self._current[-1] * self._typical) ** 2
        vectors, spreads, _ = np.linalg.svd((rows[2:] * self._units).T, full_matrices=False)
        real = spreads > 1e-14 * spreads[0]
        return replace(
            first,
            mean=first.mean + rows[0] * self._units * first.scale,
            scale=first.scale * np.exp(rows[1]),
            axes=np.ascontiguousarray(vectors.T[real]),
            variances=spreads[real] ** 2 + noise,
            noise=noise,
        )

    def _rows(self, vector: Floats) -> Floats:
        return vector[:-1].reshape(2 + self._k, -1)

    def _vector(self, completion: Completion, last: Floats | None) -> Floats:
        first, loadings = self._first, np.zeros((self._k, len(self._units)))
        lengths = np.sqrt(np.maximum(completion.variances - completion.noise, 0))
        loadings[: len(lengths)] = lengths[:, None] * completion.axes / self._units
        if last is not None:
            left, _, right = np.linalg.svd(self._rows(last)[2:] @ loadings.T)
            loadings = left @ right @ loadings
        mean = (completion.mean - first.mean) / (self._units * first.scale)
        log_scale = np.log(completion.scale / first.scale)
        return np.append([mean, log_scale, *loadings], np.sqrt(completion.noise) / self._typical)
