"""Count the Arm instructions of each job that NEON does by default, with and without the kernels.

A count is not a time: it leaves out the caches, and how many instructions run at once. It needs an
aarch64 Python with NumPy and SciPy, and isotrope's aarch64 wheel:

    gcc -shared -fPIC benchmarks/arm/count.c -o count.so
    OPENBLAS_NUM_THREADS=1 qemu-aarch64 -cpu neoverse-n1 -plugin ./count.so -L ARM_ROOT \\
        ARM_PYTHON benchmarks/arm/instructions.py 9>counts.txt
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

from isotrope._backends import backend_of, compiled
from isotrope._backends.affine import Affine
from isotrope._backends.dense import NUMPY
from isotrope._core import quantise
from isotrope._core.moments import Summing, block_scatter

rng = np.random.default_rng(0)


def count(call):
    call()  # The first call may prepare something.
    os.getppid()
    call()
    os.getppid()
    before, after = map(int, Path("/proc/self/fd/9").read_text().split()[-2:])
    return after - before


def mapping(rows, k):
    d, out = rows.shape[1], np.empty((rows.shape[0], k), np.float32)
    affine = Affine(rng.random(d), (rng.random((d, k)),), None, None, suits_float32=lambda _: True)
    return partial(backend_of(rows).applier(affine, out.dtype), rows, out)


def normal_product(rows, k):
    d = rows.shape[1]
    multiply = backend_of(rows).normal_product(rng.random((d, k), np.float32), np.zeros(d))
    return partial(multiply, rows, None)


def sweep(d, dtype, form):
    rows = rng.random((20_000 if form == "product" else 1000, d)).astype(dtype)
    return partial(block_scatter, rows, Summing(form, "float64"))


def encoding(dtype, k):
    outputs = rng.standard_normal((1000, k), np.float32)
    levels = quantise.Levels(0.003, np.full(k, -0.24), np.full(k, 0.03))

    def copy(values, out):
        out[...] = values
        return True

    encode = quantise.with_steps(copy, NUMPY, outputs.dtype, k, 0.0, (dtype, levels))
    return partial(encode, outputs, quantise.encode(outputs, dtype, levels))


def main():
    sparse = scipy.sparse.random_array((2000, 2000), density=0.02, format="csr", dtype="f", rng=rng)
    jobs = {}
    for k in (8, 32):
        jobs[f"Sparse transform to {k}"] = partial(mapping, sparse, k)
        jobs[f"Sparse product with Σ, {k} vectors"] = partial(normal_product, sparse, k)
    for d in (3, 8, 16):
        jobs[f"Moments of {d} float64 columns"] = partial(sweep, d, "float64", "product")
        jobs[f"Moments of {d} float32 columns"] = partial(sweep, d, "float32", "product")
    for d in (3, 8):
        jobs[f"Transform of {d} columns to 2"] = partial(mapping, rng.random((20_000, d), "f"), 2)
        jobs[f"Transform of {d} columns to {d}"] = partial(mapping, rng.random((20_000, d), "f"), d)
    jobs["Variances of 400 float32 columns"] = partial(sweep, 400, "float32", "squares")
    for dtype in ("float16", "int8", "int4", "bit"):
        jobs[f"Normalised {dtype}, 128 outputs"] = partial(encoding, dtype, 128)
    print("| Job | NEON | NumPy and SciPy | Ratio |\n|---|--:|--:|--:|")
    for name, prepare in jobs.items():
        counts = []
        for compiled.VARIANT in ("neon", None):
            counts.append(count(prepare()))
        print(f"| {name} | {counts[0]:,} | {counts[1]:,} | {counts[1] / counts[0]:.1f} |")


if __name__ == "__main__":
    main()
