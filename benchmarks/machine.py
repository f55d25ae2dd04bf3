"""Which kernels do the arithmetic, without which the figures cannot be compared."""

import os
from functools import cache

import numpy as np
from threadpoolctl import threadpool_info

AVX512_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}


def _blas_libraries():
    return [library for library in threadpool_info() if library["user_api"] == "blas"]


def share_blas_kernel():
    """Give NumPy's kernel to every OpenBLAS that loads from now on, in child processes too.

    faiss brings an old OpenBLAS, which takes a recent processor for one without AVX.
    """
    for library in _blas_libraries():
        if library["internal_api"] == "openblas":
            os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])


@cache
def blas_kernel():
    """The kernel of each BLAS that is loaded. NumPy, SciPy and faiss bring one each."""
    kernels = {
        library.get("architecture") or library["internal_api"] for library in _blas_libraries()
    }
    return "+".join(sorted(kernels)) or "unknown"


@cache
def blas_threads():
    return max((library["num_threads"] for library in _blas_libraries()), default=1)


def blas_uses_avx512():
    return not AVX512_KERNELS.isdisjoint(blas_kernel().split("+"))


def describe():
    import isotrope

    X = np.random.default_rng(0).standard_normal((100_000, 64), np.float32)
    kernels = getattr(isotrope.fit(X, 8).plan, "kernels", "none")
    return (
        f"BLAS kernel: {blas_kernel()}. Threads: {blas_threads()}. isotrope's kernels: {kernels}."
    )
