"""Product quantisation from the outputs' means μ and variances v alone, with no k-means on rows.

Each byte of a code picks one of 256 codewords for a group of outputs. An error in output i moves a
score in proportion to what queries hold there, so it is weighted by wᵢ = (μᵢ² + vᵢ + mean v) / 2.

1. Reverse water-filling gives output i about ½ log₂(vᵢwᵢ / θ) bits, where θ makes them add up.
2. The outputs are dealt, strongest first, to the byte that has the fewest bits so far.
3. Each byte's codewords are the k-means of Gaussian draws with the variances vᵢwᵢ.

A row y with the error r gets the code with the least Σ wᵢrᵢ² + η (r·y)² / ‖y‖². The queries that
find a row point roughly along it, so the error in that direction matters most (Guo et al., 2020).
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._backends import Floats
from isotrope._base.threads import allowed_threads, cached_property, for_each

WIDEST_GROUP = 12
"""More outputs than this gain nothing from sharing one byte."""

_CODEWORDS = 256
_ROUNDS, _DRAWS = 24, 4096
_ALONG_ROW, _SWEEPS = 4.0, 2
# The distances from this many rows to one byte's codewords stay in a core's cache.
_ROWS_AT_ONCE = 384


@dataclass(frozen=True, eq=False)
class Codebooks:
    """The codewords of m bytes, for k outputs in groups of up to w.

    Attributes
    ----------
    groups : (m, w) int array
        The outputs of each byte. The position k pads a smaller group, and stands for a zero.
    codewords : (m, 256, w) array
    weights : (k,) array
        What each output's squared error counts for, in units of η.
    """

    groups: NDArray[np.intp]
    codewords: Floats
    weights: Floats

    def encode(self, outputs: Floats) -> NDArray[np.uint8]:
        """Return the (n, m) codes of (n, k) outputs."""
        codes = np.empty((len(outputs), len(self.groups)), np.uint8)
        for start in range(0, len(outputs), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            codes[part] = self._search.best_codes(_grouped(outputs[part], self.groups)).T
        return codes

    def decode(self, codes: NDArray[np.uint8]) -> Floats:
        """Return the (n, k) outputs that (n, m) codes stand for."""
        outputs = np.empty((len(codes), len(self.weights) + 1))
        outputs[:, self.groups] = self.codewords[np.arange(len(self.groups)), codes]
        return outputs[:, :-1]

    @cached_property
    def _search(self) -> "_CodeSearch":
        return _CodeSearch(self)


def train_codebooks(means: Floats, spreads: Floats, n_bytes: int, seed: int) -> Codebooks:
    """Return codebooks for uncorrelated outputs that have these means and positive spreads."""
    unit = spreads.max()
    variances = (spreads / unit) ** 2
    weights = ((means / unit) ** 2 + variances + variances.mean()) / 2
    groups = _deal(variances * weights, n_bytes)
    strengths = _grouped((variances * weights)[None], groups)[:, 0]
    # Groups whose strengths are in nearly the same ratios share one k-means.
    with np.errstate(divide="ignore"):
        ratios = 2 ** (np.round(2 * np.log2(strengths / strengths[:, :1])) / 2)
    distinct, which = np.unique(ratios, axis=0, return_inverse=True)
    trained: list[Floats] = []
    train = partial(_gaussian_codewords, seed=seed)
    for_each(map(tuple, distinct), train, trained.append, allowed_threads())
    standard = np.stack(trained)[which]
    codewords = _grouped(means[None], groups) + standard * _grouped(spreads[None], groups)
    return Codebooks(groups, codewords, weights / (_ALONG_ROW * np.median(weights)))


def _grouped(outputs: Floats, groups: NDArray[np.intp]) -> Floats:
    """Return (n, k) outputs as (m, n, w)."""
    return np.pad(outputs, [(0, 0), (0, 1)])[:, groups].swapaxes(0, 1)


def _deal(strengths: Floats, n_bytes: int) -> NDArray[np.intp]:
    """Return groups of outputs that each need about eight bits."""
    k, order = len(strengths), np.argsort(-strengths, kind="stable")
    sizes = np.log2(strengths[order]) / 2
    # Of the water levels at which the first 1, 2, 3 … outputs use all bits, the highest holds.
    bits = np.maximum(sizes - ((sizes.cumsum() - 8 * n_bytes) / np.arange(1, k + 1)).max(), 0)
    width = max(WIDEST_GROUP, -(-k // n_bytes))
    groups, counts, loads = np.full((n_bytes, width), k), np.zeros(n_bytes, int), np.zeros(n_bytes)
    for output, needed in zip(order, bits, strict=True):
        # Outputs that need no bits keep the groups narrow, which makes a search quicker.
        byte = np.argmin(np.where(counts < width, loads if needed else counts, np.inf))
        groups[byte, counts[byte]] = output
        counts[byte] += 1
        loads[byte] += needed
    return groups[:, : counts.max()]


@lru_cache(maxsize=256)
def _gaussian_codewords(variances: tuple[float, ...], seed: int) -> Floats:
    """Return the k-means of a Gaussian, in units of its spreads. Each round has fresh draws."""
    sizes, rng = np.array(variances, np.float32), np.random.default_rng(seed)
    words = rng.standard_normal((_CODEWORDS, len(sizes)), np.float32)
    # In w dimensions, the best words have (w + 2) / w times the variance of what they encode.
    words *= np.sqrt(1 + 2 * (sizes @ sizes) / sizes.sum() ** 2)
    counts = np.ones(_CODEWORDS)
    for number in range(_ROUNDS):
        draws = rng.standard_normal((_DRAWS, len(sizes)), np.float32)
        nearest = np.argmin(_with_ones(draws) @ _distance_matrix(words, sizes), axis=1)
        # Early rounds are soon forgotten, so that words can move. Later ones are averaged.
        counts *= (number / _ROUNDS) ** 2 + 1e-3
        sums = [np.bincount(nearest, column, _CODEWORDS) for column in draws.T]
        totals = counts[:, None] * words + np.transpose(sums)
        counts += np.bincount(nearest, minlength=_CODEWORDS)
        words = (totals / counts[:, None]).astype(np.float32)
    return words.astype(np.float64)


def _with_ones(rows: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([rows, np.ones_like(rows[..., :1])], axis=-1)


def _distance_matrix(words: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """Return M, for which [y, 1] M is Σ w (y − c)² to each word c, but for a term in y alone."""
    squares = (weights * words**2).sum(axis=-1, keepdims=True)
    return np.concatenate([-2 * weights * words, squares], axis=-1).swapaxes(-1, -2).copy()


class _CodeSearch:
    """Codebooks in float32, centred and of size 1, so that no offset or unit costs digits."""

    def __init__(self, books: Codebooks) -> None:
        self._centre = books.codewords.mean(axis=1, keepdims=True)
        self._unit = np.abs(books.codewords - self._centre).max()
        self._words = ((books.codewords - self._centre) / self._unit).astype(np.float32)
        weights = _grouped(books.weights[None], books.groups).astype(np.float32)
        self._to_distances = _distance_matrix(self._words, weights)
        self._to_errors = _with_ones(-self._words).swapaxes(1, 2).copy()

    def best_codes(self, grouped: Floats) -> NDArray[np.intp]:
        """Return (m, n) codes: the nearest words, and then each byte improved given the others."""
        rows = _with_ones(((grouped - self._centre) / self._unit).astype(np.float32))
        directions = (grouped / self._unit).astype(np.float32)
        lengths = np.sqrt(np.einsum("jni,jni->n", directions, directions))[:, None]
        directions = _with_ones(directions / np.where(lengths > 0, lengths, 1))
        pairs = zip(rows, self._to_distances, strict=True)
        codes = np.stack([(part @ matrix).argmin(axis=1) for part, matrix in pairs])
        chosen = self._words[np.arange(len(codes))[:, None], codes]
        own = np.einsum("jni,jni->jn", directions[..., :-1], chosen)
        error = np.einsum("jni,jni->n", directions[..., :-1], rows[..., :-1]) - own.sum(axis=0)
        for byte in list(range(len(codes))) * _SWEEPS:
            # With the error of the other bytes last, a product gives r·y / ‖y‖ for every word.
            directions[byte, :, -1] = others = error + own[byte]
            loss = directions[byte] @ self._to_errors[byte]
            loss *= loss
            loss += rows[byte] @ self._to_distances[byte]
            codes[byte] = loss.argmin(axis=1)
            chosen = self._words[byte].take(codes[byte], axis=0)
            own[byte] = np.einsum("ni,ni->n", directions[byte, :, :-1], chosen)
            error = others - own[byte]
        return codes
