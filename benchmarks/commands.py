"""The rows for the command line. Time and memory are the whole process's, start-up included."""

import resource
import subprocess
import sys
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.contenders import incremental
from benchmarks.workload import Result, Workload, peak_memory

D, K, BATCH, BYTES = 768, 256, 4096, 64


def make_files(n, folder):
    """Write the same rows as .npy and as Parquet with one row group, and a model of them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    import isotrope

    X = data.embeddings(n, D)
    np.save(folder / "X.npy", X)
    np.save(folder / "eigenvalues.npy", data.eigenvalues(X))
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), D)
    table = pa.table({"id": np.arange(n), "embedding": vectors})
    pq.write_table(table, folder / "X.parquet", row_group_size=n)
    isotrope.fit(X, K, whiten="pca").save(folder / "model")


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return peak_memory(resource.RUSAGE_CHILDREN)


def fit(suffix, folder):
    from isotrope import load

    def run():
        peak = python(
            "-m", "isotrope", "fit", folder / f"X{suffix}", "-o", folder / "fitted", "-k", K
        )
        return Result(load(folder / "fitted").eigenvalues[:K], peak=peak)

    return run


def transform(suffix, folder):
    from isotrope import read

    out = folder / f"out{suffix}"

    def error():
        covariance = data.covariance(lambda: (block.values for block in read(out).blocks(BATCH)))
        return float(np.linalg.norm(covariance - np.eye(K), 2))

    def run():
        peak = python(
            "-m", "isotrope", "transform", folder / "model", folder / f"X{suffix}", "-o", out
        )
        return Result(error=error, peak=peak, close=out.unlink)

    return run


def shrink(folder):
    from pyarrow.parquet import read_metadata

    source, out = folder / "X.parquet", folder / "shrunk.parquet"

    def close():
        if read_metadata(out).num_rows != read_metadata(source).num_rows:
            raise ValueError(f"{out} does not have a row for each row of {source}.")
        out.unlink()

    def run():
        options = ["--bytes", BYTES, "-o", out, "--model", folder / "shrinking"]
        return Result(peak=python("-m", "isotrope", "shrink", source, *options), close=close)

    return run


def fit_and_transform(folder):
    source, model, out = folder / "X.parquet", folder / "fitted", folder / "out.parquet"

    def run():
        python("-m", "isotrope", "fit", source, "-o", model, "-k", K)
        peak = python("-m", "isotrope", "transform", model, source, "-o", out)
        return Result(peak=peak, close=out.unlink)

    return run


def batches(suffix, folder):
    from isotrope import read

    return (block.values for block in read(folder / f"X{suffix}").blocks(BATCH))


def starting(*arguments):
    def run():
        for _ in range(10):
            python(*arguments)
        return Result(calls=10)

    return lambda _: run


def file_rows(suffix, n, label):
    make, folder, full = partial(make_files, n), f"files-{n}", n == 1_000_000
    shape = f"{n:,} × {D} float32 in {suffix} to {K}"
    fitters = {"isotrope": partial(fit, suffix)}
    if full:
        fitters["IncrementalPCA"] = incremental(K, partial(batches, suffix))
    yield Workload(
        f"fit-{suffix[1:]}{label}",
        f"`isotrope fit`, {shape}",
        make,
        fitters,
        n * D * D,
        8 if full else None,
        folder=folder,
    )
    transformers, is_parquet = {"isotrope": partial(transform, suffix)}, suffix == ".parquet"
    if full and is_parquet:
        transformers["isotrope, from .npy"] = partial(transform, ".npy")
    yield Workload(
        f"transform-{suffix[1:]}{label}",
        f"`isotrope transform`, {shape}",
        make,
        transformers,
        2 * n * D * K,
        0.65 if full and is_parquet else None,
        folder=folder,
    )
    if is_parquet:
        yield Workload(
            f"shrink{label}",
            f"`isotrope shrink --bytes {BYTES}`, {n:,} × {D} float32 in {suffix}",
            make,
            {"isotrope": shrink, f"`fit -k {K}` and `transform`": fit_and_transform},
            target=1 / 3 if full else None,
            folder=folder,
        )


ROWS = [
    *(
        row
        for n, label in ((100_000, "-tenth"), (1_000_000, ""))
        for suffix in (".npy", ".parquet")
        for row in file_rows(suffix, n, label)
    ),
    Workload(
        "help",
        "`isotrope --help`",
        lambda _: None,
        {
            "isotrope": starting("-m", "isotrope", "--help"),
            "import click": starting("-c", "import click"),
        },
    ),
]
