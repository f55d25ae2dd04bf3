"""What a benchmark row is, and how one contender is measured in a process of its own."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from scipy import sparse

from benchmarks import data


@dataclass
class Result:
    """What is compared with the float64 reference, after the clock has stopped."""

    eigenvalues: object = None
    whitened: object = None
    eps: float = 0.0
    calls: int = 1
    error: Callable[[], float] | None = None
    peak: int | None = None
    close: Callable[[], object] = lambda: None


@dataclass
class Workload:
    """One row.

    `make(folder)` writes the data and the reference. Each contender takes that folder, loads what
    it needs, and returns the function to time. The first contender is ours. `target` is the speed
    to reach relative to the fastest of the peers in `against`, which by default are all of them.
    `target_avx512` takes its place where BLAS uses AVX-512.
    """

    name: str
    title: str
    make: Callable[[Path], None]
    contenders: dict[str, Callable[[Path], Callable[[], Result]]]
    operations: float | None = None
    target: float | None = None
    against: list[str] = field(default_factory=list)
    folder: str | None = None
    device: str = "cpu"
    target_avx512: float | None = None


@dataclass
class Measurement:
    seconds: float
    peak: int
    error: float | None


def saving(build, k=None):
    """Return a `make` that saves an array and its eigenvalues."""

    def make(folder):
        X = build()
        np.save(folder / "eigenvalues.npy", data.eigenvalues(X, k))
        if sparse.issparse(X):
            sparse.save_npz(folder / "X.npz", X, compressed=False)
        else:
            np.save(folder / "X.npy", X)

    return make


def made(folder, make):
    """Return the folder, once `make` has filled it in this run or an earlier one."""
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
        (folder / "complete").touch()
    return folder


def load(folder):
    if (folder / "X.npz").exists():
        return sparse.load_npz(folder / "X.npz")
    return np.load(folder / "X.npy")


def measure(contender, folder, judge):
    """Time a contender. Memory is the peak beyond what was held when the clock started."""
    run = contender(folder)
    warm_free_memory()
    held = psutil.Process().memory_info().rss
    start = time.perf_counter()
    result = run()
    seconds = (time.perf_counter() - start) / result.calls
    peak = result.peak or peak_memory(resource.RUSAGE_SELF) - held
    error = _error(result, folder) if judge else None
    result.close()
    return Measurement(seconds, max(peak, 0), error)


def warm_free_memory(size=2 << 30):
    """Touch and free `size` bytes, then reset the process's peak, which only Linux allows.

    A virtual machine hands idle pages back to its host. Their first use then costs ten times as
    much, and would count against whichever contender happened to get them.
    """
    if sys.platform == "linux":
        np.empty(size, np.uint8)[::4096] = 1
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory(who):
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _error(result, folder):
    if result.error is not None:
        return result.error()
    errors = []
    if result.eigenvalues is not None:
        found = np.asarray(result.eigenvalues, np.float64)
        expected = np.load(folder / "eigenvalues.npy")[: len(found)]
        errors.append(np.abs((found + result.eps) / (expected + result.eps) - 1).max())
    if result.whitened is not None:
        covariance = data.covariance(lambda: data.in_blocks(result.whitened))
        errors.append(np.linalg.norm(covariance - np.eye(len(covariance)), 2))
    return float(max(errors)) if errors else None


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.{1 if seconds < 1e-4 else 0}f} µs"
    if seconds < 0.2:
        return f"{seconds * 1e3:.{1 if seconds < 0.02 else 0}f} ms"
    return f"{seconds:.2f} s"


def product_rate(device):
    """Return the best rate of a large float32 matrix product, in operations per second."""
    size = 3072 if device == "cpu" else 8192
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    if device != "cpu":
        import torch

        matrix = torch.from_numpy(matrix).to(device)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
