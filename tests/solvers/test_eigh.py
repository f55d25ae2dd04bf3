import tracemalloc

import numpy as np
import pytest

from isotrope._solvers.eigh import deflated_eigh
from isotrope._solvers.lanczos import Search, largest_eigenpairs
from tests.support import distance

D = 768
SPECTRA = {
    "steep": 1 / np.arange(1, D + 1) ** 2,
    "slow": 1 / np.arange(1, D + 1) ** 0.5,
    "flat": np.linspace(1, 0.9, D),
    "of low rank": np.r_[np.geomspace(1, 1e-3, 20), np.zeros(D - 20)],
}


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_deflated_solver_keeps_within_its_bound(rng, spectrum):
    expected = SPECTRA[spectrum]
    rotation = np.linalg.qr(rng.standard_normal((D, D))).Q
    matrix = (rotation * expected) @ rotation.T
    pairs = deflated_eigh(matrix)
    rest = pairs.axes[64:]
    assert np.abs(pairs.values[:20] / expected[:20] - 1).max() < 1e-10
    assert (np.abs(pairs.values - expected)[64:] <= pairs.errors[64:]).all()
    assert distance(rest @ matrix @ rest.T, np.diag(pairs.values[64:])) <= pairs.errors[-1]
    assert np.abs(pairs.axes @ pairs.axes.T - np.eye(D)).max() < 1e-5
    # A bound that grew towards the small eigenvalues would send whitening back to float64.
    assert (np.diff(pairs.errors[64:]) <= 1e-3 * pairs.errors[-1]).all()


def test_lanczos_reserves_room_only_for_the_vectors_that_it_uses():
    size = 10_000
    values = 1 / np.arange(1, size + 1)
    search = Search(lambda _: 5, 1e-6, 1e-6, 8, size, size)
    tracemalloc.start()
    try:
        pairs = largest_eigenpairs(lambda rows: rows * values, size, search)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.abs(pairs.values / values[:5] - 1).max() < 1e-6
    assert peak < 8 * size**2 / 4
