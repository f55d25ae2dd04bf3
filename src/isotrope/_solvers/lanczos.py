"""The largest eigenpairs of a symmetric operator, by block Lanczos with thick restarts.

The basis V and its image ΣV are both kept, so each Ritz pair's residual ‖Σu − θu‖ is measured,
not inferred. Σ is symmetric, so any asymmetry in VΣVᵀ measures the operator's own rounding.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from isotrope._backends import ROUNDOFF_64, Floats
from isotrope._core.eigenpairs import Eigenpairs
from isotrope._core.spectrum import Tail

# Ritz pairs beyond the wanted ones, which show the gap below them.
_GUARD = 8
# A small residual means little until the basis has had a few steps to find a lone large eigenvalue.
_FEWEST_STEPS = 5
# How far, relatively, an eigenvalue may hide above a cluster.
_HIDDEN = 2e-4
# Further Ritz values serve as estimates while their relative residuals stay below this.
_ROUGH, _MOST_ESTIMATES = 0.1, 64
# Past this ratio between two wanted eigenvalues, the rounding of the larger blurs the smaller.
_DWARFING = 1e5
_CLIFF, _POLISHING_STEPS = 100, 3


@dataclass(frozen=True)
class Search:
    """What to look for.

    Attributes
    ----------
    count : callable
        Given descending Ritz values, returns how many pairs are wanted. It may exceed their number.
    residual, tolerance : float
        The largest residual, and the largest eigenvalue error, relative to the eigenvalue.
    block : int
        The vectors per step.
    max_basis, max_vectors : int
        The most vectors to hold, and to apply the operator to.
    graded : bool
        Whether some coordinates are in far larger units, so that tiny eigenvalues may be real.
    """

    count: Callable[[Floats], int]
    residual: float
    tolerance: float
    block: int
    max_basis: int
    max_vectors: float
    graded: bool = False


def block_for(k: int) -> int:
    """Return the vectors per step. Small blocks converge in fewer vectors, but in more steps."""
    return 8 if k <= 12 else 16 if k <= 100 else 32


def largest_eigenpairs(times: Callable[[Floats], Floats], size: int, search: Search) -> Eigenpairs:
    """Return the wanted pairs, or the best found. Their errors say which."""
    rng = np.random.default_rng(0)
    space = _Space(size, min(size, search.max_basis), rng)
    block, steps, applied, next_look = search.block, 0, 0, 0
    fresh = space.orthonormalise(rng.standard_normal((block, size)))
    while True:
        image = times(fresh)
        space.extend(fresh, image)
        steps, applied = steps + 1, applied + len(fresh)
        exhausted = space.dimension == size
        if (steps >= _FEWEST_STEPS and applied >= next_look) or exhausted:
            values, rotation = space.ritz()
            k = search.count(values)
            if search.graded and (dominant := _count_dominant(values[:k])):
                pairs, converged, _ = space.assess(values, rotation, dominant, search)
                if converged:
                    return _with_the_rest(pairs, times, search)
            hopeless = max(applied, 2 * k) >= search.max_vectors or k + block >= search.max_basis
            # Residuals cost as much as a sparse product, so they wait until estimates are small.
            allowed = search.residual * np.abs(values[:k]) + 1e-6 * abs(values[0]) + 1e-300
            excess = (space.estimated_residuals(rotation[:k]) / allowed).max()
            next_look = applied + block * (1 + (excess > 100))
            if (excess <= 1.2 and k + _GUARD <= len(values)) or exhausted or hopeless:
                pairs, converged, stuck = space.assess(values, rotation, k, search)
                done = converged and not _may_hide_copies(values[:k], block, search.residual)
                if done or exhausted or stuck:
                    return replace(pairs, tail=space.tail(values, rotation, len(pairs.axes)))
                if hopeless:
                    return Eigenpairs(pairs.values, pairs.errors + pairs.values, pairs.axes)
                if converged:
                    image = np.vstack([image, rng.standard_normal((block, size))])
                    block, steps = 2 * block, 0
        fresh = space.orthonormalise(image, is_image=steps > 0)
        if space.dimension + len(fresh) > search.max_basis:
            values, rotation = space.ritz()
            room = search.max_basis - len(fresh)
            space.restart(rotation[: min(room, (search.count(values) + room) // 2)])


def _count_dominant(values: Floats) -> int:
    """Count the values above a cliff, if the largest dwarfs the last; else return 0."""
    cliffs = np.flatnonzero(values[:-1] > _CLIFF * values[1:])
    return int(cliffs[0]) + 1 if len(cliffs) and values[0] > _DWARFING * values[-1] else 0


def _with_the_rest(
    top: Eigenpairs, times: Callable[[Floats], Floats], search: Search
) -> Eigenpairs:
    """Follow the dominant pairs with those of PΣP, where P projects their axes out."""
    axes = top.axes
    for _ in range(_POLISHING_STEPS):
        axes = np.linalg.qr(times(axes).T).Q.T

    def outside(rows: Floats) -> Floats:
        for _ in range(2):
            rows = rows - (rows @ axes.T) @ axes
        return rows

    def count(values: Floats) -> int:
        return max(1, search.count(np.append(top.values, values)) - len(axes))

    rest = largest_eigenpairs(
        lambda rows: outside(times(outside(rows))), axes.shape[1], replace(search, count=count)
    )
    # A residual r that ties the two parts together moves the smaller values by up to r² / gap.
    coupling = 2 * (np.square(outside(times(axes))).sum(axis=1) / top.values).sum()
    return Eigenpairs(
        np.append(top.values, rest.values),
        np.append(top.errors, rest.errors + coupling),
        np.vstack([axes, outside(rest.axes)]),
        rest.tail,
    )


def _may_hide_copies(values: Floats, block: int, residual: float) -> bool:
    """A block of b vectors finds at most b copies of a repeated eigenvalue; there may be more."""
    if len(values) <= block:
        return False
    first, last = values[: len(values) - block + 1], values[block - 1 :]
    clustered = first - last <= 4 * max(residual, 1e-6) * first
    return bool((clustered & (last > values[-1] * (1 + 1e-7))).any())


class _Space:
    """An orthonormal basis as rows, its image, and the operator projected onto it."""

    def __init__(self, size: int, most: int, rng: np.random.Generator) -> None:
        self._most, self._rng = most, rng
        self._room = np.empty((2, 0, size))
        self._basis, self._image = self._room
        self._projected = np.empty((0, 0))
        self._probed = np.empty((0, size))

    @property
    def dimension(self) -> int:
        return len(self._basis)

    def orthonormalise(self, rows: Floats, *, is_image: bool = False) -> Floats:
        """Return what `rows` add to the basis; random directions where they add nothing."""
        size = self._basis.shape[1]
        rows = rows[: size - self.dimension]
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        rows = (self._beyond[: len(rows)] if is_image else rows) / np.where(norms > 0, norms, 1)
        is_outside = is_image
        for attempt in range(4):
            if not is_outside:
                rows -= (rows @ self._basis.T) @ self._basis
            squares, directions = np.linalg.eigh(rows @ rows.T)
            usable = squares > max(1e-12 * squares[-1], 1e-28)
            rows = (directions[:, usable] / np.sqrt(squares[usable])).T @ rows
            if usable.all() and squares[0] > 0.1:
                break
            # Rows that cancel magnify what rounding left of the basis in them.
            is_outside = is_outside and not attempt and bool(usable.all())
            is_outside = is_outside and squares[0] > 1e-3 * self._share_beyond
            random = self._rng.standard_normal((len(usable) - len(rows), size))
            rows = np.vstack([rows, random / math.sqrt(size)])
        return rows

    def extend(self, rows: Floats, image: Floats) -> None:
        old, new = self.dimension, self.dimension + len(rows)
        self._probed = self._probed if old else image
        # The room grows as needed, because Windows charges for memory that is never written.
        if new > self._room.shape[1]:
            length = min(max(2 * new, 48 * len(rows)), max(self._most, new))
            room = np.empty((2, length, rows.shape[1]))
            room[:, :old] = self._room[:, :old]
            self._room = room
        self._room[0, old:new], self._room[1, old:new] = rows, image
        self._basis, self._image = self._room[:, :new]
        projected = np.empty((self.dimension, self.dimension))
        projected[:old, :old] = self._projected
        # An image lies mostly along the last two blocks. With those out, one sweep is enough.
        recent = self._basis[-2 * len(rows) :]
        beyond = image - (near := image @ recent.T) @ recent
        self._share_beyond = max(np.vecdot(beyond, beyond) / (np.vecdot(image, image) + 1e-300))
        coordinates = beyond @ self._basis.T
        self._beyond = beyond - coordinates @ self._basis
        coordinates[:, -len(recent) :] += near
        projected[old:], projected[:, old:] = coordinates, coordinates.T
        self._projected = (projected + projected.T) / 2

    def ritz(self) -> tuple[Floats, Floats]:
        """Return the descending Ritz values, and their vectors' coordinates as rows."""
        values, vectors = np.linalg.eigh(self._projected)
        return values[::-1], np.ascontiguousarray(vectors.T[::-1])

    def estimated_residuals(self, rotation: Floats) -> Floats:
        """Only the last block's image reaches beyond the basis, but for the operator's rounding."""
        last = rotation[:, -len(self._beyond) :]
        return np.asarray(np.sqrt(np.abs(np.vecdot(last @ (self._beyond @ self._beyond.T), last))))

    def restart(self, rotation: Floats) -> None:
        for rows in self._room:
            rows[: len(rotation)] = rotation @ rows[: self.dimension]
        self._basis, self._image = self._room[:, : len(rotation)]
        self._projected = rotation @ self._projected @ rotation.T

    def assess(
        self, values: Floats, rotation: Floats, k: int, search: Search
    ) -> tuple[Eigenpairs, bool, bool]:
        """Return the first k pairs, whether they converged, and whether rounding prevents that."""
        # The guard vectors show the asymmetry even beside a single pair.
        guarded, kept = rotation[: k + _GUARD], values[:k]
        axes, images = guarded @ self._basis, guarded @ self._image
        projected = axes @ images.T
        axes, asymmetry = axes[:k].copy(), (projected - projected.T)[:k]
        residuals = np.linalg.norm(images[:k] - kept[:, None] * axes, axis=1)
        noise = 2 * np.linalg.norm(asymmetry, axis=1) + 32 * ROUNDOFF_64 * abs(values[0])
        gaps = kept - values[min(k + _GUARD, len(values)) - 1]
        with np.errstate(all="ignore"):
            truncation = np.fmin(residuals, 4 * residuals**2 / gaps)
        errors = truncation + noise
        # A vector in a cluster of m eigenvalues shows one that is δ higher by a residual of δ/√m.
        below = values[np.minimum(np.arange(len(kept)) + _GUARD - 2, len(values) - 1)]
        searching = min(search.residual, _HIDDEN / math.sqrt(axes.shape[1]))
        limits = np.where(kept - below <= 10 * _HIDDEN * kept, searching, search.residual)
        good = (errors <= search.tolerance * kept) & (residuals <= limits * kept + noise)
        floored = (noise > search.tolerance / 2 * kept) & (residuals <= 100 * noise)
        stuck = not good.all() and (good | floored).all()
        return Eigenpairs(kept, errors, axes), bool(good.all()), bool(stuck)

    def tail(self, values: Floats, rotation: Floats, k: int) -> Tail:
        """Return what the basis shows of the eigenvalues after the first k."""
        beyond = slice(k, k + _MOST_ESTIMATES)
        residuals = self.estimated_residuals(rotation[beyond])
        count = int(np.cumprod(residuals < _ROUGH * values[beyond]).sum())
        # The first block was random, so its image measures the rest of the operator (Hutchinson).
        found = rotation[: k + count]
        rest = self._probed - self._probed @ self._basis.T @ found.T @ found @ self._basis
        norm = float(np.linalg.norm(rest)) * math.sqrt(rest.shape[1] / len(rest))
        return Tail(values[beyond][:count], norm)
