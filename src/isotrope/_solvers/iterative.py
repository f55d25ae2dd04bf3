"""Regularised iterative PCA: fit the completed rows, complete them from that fit, and repeat.

The published algorithm keeps every filled cell, and moves it one step for each fit. Here each pass
solves for the cells afresh, which has the same fixed point and keeps nothing but the completion.
Anderson's mixing of the last few completions then cuts the number of passes.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.request import Plan, Request
from isotrope._core.completion import Completion
from isotrope._core.components import Choice
from isotrope._core.gaps import completion_of
from isotrope._core.missing import Filling, observed_means
from isotrope._core.rows import Rows
from isotrope._core.spectrum import Spectrum
from isotrope._solvers.fit_data import FitData
from isotrope._solvers.solve import solve

_MOST_FITS = 200
# No mean or loading may still move by more than this share of its column's spread.
_SETTLED = 1e-5
_REMEMBERED = 6


def request_for_each_fit(data: FitData) -> Request:
    """Return what is asked of each fit of the completed rows, or refuse data that have none."""
    request, options = data.request, data.request.options
    if request.summarised:
        raise IsotropeError(
            'missing="iterative" reads the rows repeatedly, and these are moments.\n'
            "Fit on the data themselves."
        )
    _checked_count(options.n_components, request.n_features - options.center_rows)
    # float32's tolerance would hide the last of the changes in its rounding.
    return replace(request, narrow=False)


def solve_iteratively(data: FitData) -> tuple[Spectrum, Choice, Plan]:
    """Return the spectrum of the rows as its own `stats.completion` completes them."""
    request, rows, options = request_for_each_fit(data), data.source, data.request.options
    assert isinstance(rows, Rows)
    filling, passes = Filling("mean", observed_means(data.rows, "iterative")), 1

    def fit_filled(filling: Filling) -> tuple[Spectrum, Choice, Plan]:
        nonlocal passes
        found = solve(FitData(request, filling.applied(rows), prepare=data.prepare, passes=passes))
        passes = found[2].passes
        return found

    spectrum, choice, plan = fit_filled(filling)
    k = _checked_count(options.n_components, spectrum.stats.n_effective - options.center)
    used = completion_of(spectrum, options, k)
    mixer, converged = _Mixer(used, spectrum.stats.std, k), not spectrum.stats.n_filled
    for count in range(0 if converged else _MOST_FITS):
        if count:
            used = mixer.next()
        spectrum, choice, plan = fit_filled(replace(filling, missing="iterative", complete=used))
        if converged := mixer.change_to(completion_of(spectrum, options, k)) <= _SETTLED:
            break
    stats = replace(spectrum.stats, completion=used, converged=converged)
    return replace(spectrum, stats=stats), choice, plan


def _checked_count(k: object, directions: int) -> int:
    if not isinstance(k, int):
        raise IsotropeError(
            'missing="iterative" estimates the missing cells from a fixed number of components, '
            "so it needs a whole n_components (-k).\nGive the number that stand out from noise in "
            'a first fit with missing="mean" (--missing mean).'
        )
    if k >= directions:
        raise IsotropeError(
            f"{k:,} components reproduce these rows whatever their missing cells hold, so "
            'missing="iterative" has nothing to go by.\n'
            f'Set n_components (-k) below {directions:,}, or use missing="mean" (--missing mean).'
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
        self._results: deque[Floats] = deque(maxlen=_REMEMBERED)
        self._changes: deque[Floats] = deque(maxlen=_REMEMBERED)

    def change_to(self, result: Completion) -> float:
        """Note what the current completion led to, and return how far that is from it."""
        vector = self._vector(result, self._current)
        change = vector - self._current
        if self._changes and np.linalg.norm(change) > np.linalg.norm(self._changes[-1]):
            # Mixing assumes steps that shrink. Where they grow, it would turn back to a saddle.
            self._results.clear()
            self._changes.clear()
        self._results.append(vector)
        self._changes.append(change)
        return float(np.abs(change).max())

    def next(self) -> Completion:
        """Return the mixture of the results whose changes cancel best."""
        results, changes = np.array(self._results), np.array(self._changes)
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

    def _vector(self, it: Completion, last: Floats | None) -> Floats:
        first, loadings = self._first, np.zeros((self._k, len(self._units)))
        loadings[: len(it.axes)] = (
            np.sqrt(np.maximum(it.variances - it.noise, 0))[:, None] * it.axes
        )
        loadings /= self._units
        if last is not None:
            left, _, right = np.linalg.svd(self._rows(last)[2:] @ loadings.T)
            loadings = left @ right @ loadings
        mean = (it.mean - first.mean) / (self._units * first.scale)
        noise = np.sqrt(it.noise) / self._typical
        return np.concatenate([mean, np.log(it.scale / first.scale), loadings.ravel(), [noise]])
