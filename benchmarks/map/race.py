"""Time the contenders of one shape in turn, and judge their results."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.map.shapes import Shape
from benchmarks.map.solvers import CONTENDERS, OURS, SCIKIT_LEARN, least_work
from benchmarks.timing import median_time
from benchmarks.workload import load, warm_free_memory

TOLERANCE = 0.01
# Counts of work say little about times as short as this.
ALWAYS_TRIED_SECONDS = 0.01
# After the first round, a peer stays only if it is within this factor of the fastest.
STAYS_WITHIN = 2


@dataclass
class Entry:
    seconds: float
    error: float

    @property
    def is_right(self):
        return self.error <= TOLERANCE


@dataclass
class Outcome:
    shape: Shape
    ours: Entry
    peers: dict[str, Entry]

    @property
    def fastest(self):
        """The name of the fastest peer that is right."""
        right = [name for name, entry in self.peers.items() if entry.is_right]
        if not right:
            raise ValueError(f"No peer is right on {self.shape.title}, so it compares nothing.")
        return min(right, key=lambda name: self.peers[name].seconds)

    @property
    def ratio(self):
        return self.peers[self.fastest].seconds / self.ours.seconds

    @property
    def scikit_learn_ratio(self):
        return _best_seconds(self.peers, SCIKIT_LEARN) / self.ours.seconds

    @property
    def is_loss(self):
        return self.ratio < 1 or not self.ours.is_right


def warm_up():
    """Let every library make its imports and start its threads before a clock runs."""
    X = data.power_law(2000, 100, 1, np.dtype("float32"))
    for contender in CONTENDERS.values():
        contender(X, 5)


def race(shape, folder, rounds, rate, saved_peers=None):
    """Run a shape. `rate` is that of a float32 product; with `saved_peers`, no peer runs."""
    X, reference = load(folder), np.load(folder / "eigenvalues.npy")

    def first_round(name):
        seconds, (eigenvalues, scores) = _time(name, X, shape)
        return Entry(seconds, _error(shape, reference, eigenvalues, scores))

    def to_beat(name):
        # scikit-learn's best is reported too, so faiss does not rule out one of its solvers.
        return _best_seconds(peers, SCIKIT_LEARN if name in SCIKIT_LEARN else peers)

    ours, peers = first_round(OURS), {}
    for name, work in ({} if saved_peers else least_work(shape)).items():
        if work / rate <= max(to_beat(name), ALWAYS_TRIED_SECONDS):
            peers[name] = first_round(name)
    staying = {
        name: entry
        for name, entry in peers.items()
        if entry.is_right and entry.seconds <= STAYS_WITHIN * to_beat(name)
    }
    for _ in range(rounds - 1):
        for name, entry in {OURS: ours, **staying}.items():
            entry.seconds = min(entry.seconds, _time(name, X, shape)[0])
    return Outcome(shape, ours, saved_peers or peers)


def _best_seconds(peers, names):
    right = [entry for name, entry in peers.items() if name in names and entry.is_right]
    return min((entry.seconds for entry in right), default=np.inf)


def _time(name, X, shape):
    warm_free_memory(int(12 * shape.n * shape.d * (shape.density or 1)))
    return median_time(partial(CONTENDERS[name], X, shape.k))


def _error(shape, reference, eigenvalues, scores):
    """The worst relative error of an eigenvalue, of the scores' covariance or of the count."""
    expected = reference[: len(eigenvalues)]
    covariance = data.covariance(lambda: data.in_blocks(scores))
    whitened = covariance / np.sqrt(np.outer(expected, expected))
    if shape.is_fraction:
        retained = np.cumsum(reference) / reference.sum()
        count = retained[len(expected) - 1] / retained[np.searchsorted(retained, shape.k)]
    else:
        count = len(expected) / shape.k
    errors = [eigenvalues / expected - 1, whitened - np.eye(len(expected)), count - 1]
    return float(np.max([np.abs(error).max() for error in errors]))
