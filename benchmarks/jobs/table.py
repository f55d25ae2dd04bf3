"""The jobs. Each makes its data, and returns our call beside the one that it is compared with."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.json
from sklearn.decomposition import PCA

import isotrope
from benchmarks import data

OUR_FIT, OUR_ARRAY, OUR_TRANSFORM = "our fit of one array", "our plain array", "our plain transform"
SCIKIT_LEARN, NUMPY = "scikit-learn", "NumPy in float32"
PLAIN_EIGH = "autograd through `eigh`"


@dataclass(frozen=True)
class Size:
    """Most jobs reduce n × d float32 embeddings to k outputs."""

    n: int
    d: int
    k: int

    def pick(self, small, large):
        return large if self == LARGE else small

    def __str__(self):
        return f"{self.n:,} × {self.d:,} to {self.k}"


SMALL, LARGE = Size(10_000, 64, 16), Size(200_000, 400, 100)


def mean_squares(outputs):
    """Summarise each output column in a way that does not depend on its sign."""
    outputs = np.asarray(outputs)
    outputs = outputs.reshape(-1, outputs.shape[-1])
    return np.einsum("ij,ij->j", outputs, outputs, dtype=np.float64) / len(outputs)


@dataclass
class Contest:
    """Two calls to time, and how their results are compared once the clock has stopped.

    `expected` gives the right summary, where the other call does not compute the same thing.
    """

    data: str
    ours: Callable[[], object]
    other: Callable[[], object]
    summary: Callable[[object], np.ndarray] = mean_squares
    expected: Callable[[], np.ndarray] | None = None

    def difference(self, ours, other):
        """Return the largest relative difference of our summary from the right one."""
        expected = other if self.expected is None else self.expected()
        return float(np.abs(ours / expected - 1).max())


@dataclass(frozen=True)
class Job:
    title: str
    against: str
    target: float
    prepare: Callable[..., Contest]


JOBS = {}


def job(name, title, against, target, **arguments):
    """Add a row to the table, whose contest the decorated function makes."""

    def add(prepare):
        JOBS[name] = Job(title, against, target, partial(prepare, **arguments))
        return prepare

    return add


@cache
def embeddings(size):
    return data.embeddings(size.n, size.d)


def eigenvalues_of(source, k, **options):
    return isotrope.fit(source, k, **options).eigenvalues[:k]


def scores_of(source, k, **options):
    return isotrope.fit(source, k, **options).transform(source)


def beside_our_fit(size, ours, expected=None):
    plain = partial(eigenvalues_of, embeddings(size), size.k)
    return Contest(str(size), ours, plain, np.asarray, expected)


def beside_our_array(size, source, plain, **options):
    ours = partial(scores_of, source, size.k, **options)
    return Contest(str(size), ours, partial(scores_of, plain, size.k))


# Other ways to fit


@job("partial-fit", "`partial_fit`, batches of 500 rows", OUR_FIT, 0.5)
def partial_fit(size, _):
    def ours():
        pca = isotrope.PCA(size.k)
        for batch in data.in_blocks(embeddings(size), 500):
            pca.partial_fit(batch)
        return pca.explained_variance_

    return beside_our_fit(size, ours)


@job("iterator-500", "Fit of an iterator, batches of 500 rows", OUR_FIT, 0.6, batch=500)
@job("iterator", "Fit of an iterator, batches of 4,096 rows", OUR_FIT, 0.6, batch=4096)
def iterator(size, _, batch):
    X = embeddings(size)
    return beside_our_fit(size, lambda: eigenvalues_of(data.in_blocks(X, batch), size.k))


@job("moments", "`Moments.of`, and their fit", OUR_FIT, 0.5)
def moments(size, _):
    X = embeddings(size)
    return beside_our_fit(size, lambda: eigenvalues_of(isotrope.Moments.of(X), size.k))


@job("weights", "Fit with weights", OUR_FIT, 0.8)
def weights(size, _):
    X, weights = embeddings(size), np.random.default_rng(0).uniform(0.5, 2, size.n)

    def expected():
        scatter = np.cov(X.T, aweights=weights, ddof=0) * weights.sum()
        return np.linalg.eigvalsh(scatter / (weights.sum() - 1))[::-1][: size.k]

    return beside_our_fit(size, partial(eigenvalues_of, X, size.k, sample_weight=weights), expected)


# Containers and options, fit and transform


@job("bfloat16", "CPU tensor in bfloat16", OUR_ARRAY, 0.8, dtype="bfloat16")
@job("tensor", "CPU tensor", OUR_ARRAY, 0.9, dtype="float32")
def tensor(size, _, dtype):
    import torch

    values = torch.from_numpy(embeddings(size)).to(getattr(torch, dtype))
    return beside_our_array(size, values, values.float().numpy())


@job("missing-mean", '`missing="mean"`, 5% of the cells', OUR_ARRAY, 0.6)
def missing_mean(size, _):
    X = _with_missing_cells(embeddings(size), 0.05)
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0, dtype=np.float64).astype(X.dtype), X)
    return beside_our_array(size, X, filled, missing="mean")


@job("pandas", "pandas frame", OUR_ARRAY, 0.7)
def frame(size, _):
    X = embeddings(size)
    # A copy lies column by column, as a frame that was read from a file does.
    return beside_our_array(size, pd.DataFrame(X).add_prefix("feature ").copy(), X)


@job("axis", "`axis=1`, of 10 × 10 images with d channels", OUR_ARRAY, 0.7)
def channels_first(size, _):
    X = embeddings(size)
    images = np.ascontiguousarray(np.moveaxis(X.reshape(-1, 10, 10, size.d), -1, 1))

    def ours():
        return np.moveaxis(scores_of(images, size.k, axis=1), 1, -1)

    return Contest(str(size), ours, partial(scores_of, X, size.k))


@job("center-rows", "`center_rows`", OUR_ARRAY, 0.85)
def center_rows(size, _):
    X = embeddings(size)
    return beside_our_array(size, X, X - X.mean(axis=1, keepdims=True), center_rows=True)


# Transforms


@job("bit", "Normalised bit output", OUR_TRANSFORM, 0.85, dtype="bit")
@job("int4", "Normalised int4 output", OUR_TRANSFORM, 0.85, dtype="int4")
@job("int8", "Normalised int8 output", OUR_TRANSFORM, 0.85, dtype="int8")
@job("float16", "Normalised float16 output", OUR_TRANSFORM, 0.85, dtype="float16")
def quantised(size, _, dtype):
    X = embeddings(size)
    plain = isotrope.fit(X, size.k)
    encode = partial(plain.derive(normalize=True).transform, dtype=dtype)

    def expected():
        return mean_squares(encode(X.astype(np.float64)))

    ours, other = partial(encode, X), partial(plain.transform, X)
    return Contest(str(size), ours, other, expected=expected)


@job("outliers", "`outliers`", OUR_TRANSFORM, 0.4)
def outliers(size, _):
    X = embeddings(size)
    model = isotrope.fit(X, size.k)

    def ours():
        found = isotrope.outliers(model, X)
        return np.column_stack([found.t2, found.q])

    def expected():
        centred = X - model.mean
        squares = np.square(centred @ model.components.T)
        q = np.einsum("ij,ij->i", centred, centred) - squares.sum(axis=1)
        return mean_squares(np.column_stack([squares @ (1 / model.eigenvalues[: size.k]), q]))

    return Contest(str(size), ours, partial(model.transform, X), expected=expected)


@job("rows-1000", "Transform of 1,000 rows", "`X @ W + b` in NumPy", 0.9, n=1000)
@job("rows-100", "Transform of 100 rows", "`X @ W + b` in NumPy", 0.9, n=100)
@job("rows-10", "Transform of 10 rows", "`X @ W + b` in NumPy", 0.9, n=10)
@job("rows-1", "Transform of 1 row", "`X @ W + b` in NumPy", 0.9, n=1)
def few_rows(size, _, n):
    X = data.embeddings(SMALL.n, size.d)
    model, batch = isotrope.fit(X, size.k), X[:n].copy()
    W = np.ascontiguousarray(model.components.T, np.float32)
    b = (-model.mean @ model.components.T).astype(np.float32)
    shape = str(Size(n, size.d, size.k))
    return Contest(shape, lambda: model.transform(batch), lambda: batch @ W + b, np.linalg.norm)


# Whitening


@job("cholesky", "Cholesky whitening", "scikit-learn's `whiten=True`", 1.6, whiten="cholesky")
@job("zca", "ZCA whitening", "scikit-learn's `whiten=True`", 1.3, whiten="zca")
def full_width(size, _, whiten):
    X = embeddings(size)
    ours = partial(scores_of, X, None, whiten=whiten)
    return Contest(f"{size.n:,} × {size.d}", ours, lambda: PCA(whiten=True).fit_transform(X))


@job("ufldl", "The UFLDL recipe", NUMPY, 1.7)
def ufldl(size, _):
    n, eps = size.pick(10_000, 500_000), 0.01
    X = data.photo_patches(n, 12, gray=True).astype(np.float32) / 255

    def by_numpy():
        centred = X - X.mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(centred.T @ centred / n)
        return centred @ (axes / np.sqrt(variances + eps) @ axes.T)

    options = {"whiten": "zca", "eps": eps, "center_rows": True, "center": False, "ddof": 0}
    ours = partial(scores_of, X, None, **options)
    return Contest(f"{n:,} grey patches of 12 × 12", ours, by_numpy)


@job("zca-uint8", "ZCA transform of uint8 images", NUMPY, 1)
def uint8_images(size, _):
    n, side = size.pick((2000, 8), (10_000, 32))
    X = data.photo_patches(n, side, gray=False)
    model = isotrope.fit(X, whiten="zca", eps="1%")
    mean = model.mean.astype(np.float32)
    W = model.transform(model.mean + np.eye(len(mean))).astype(np.float32)
    shape = f"{n:,} of {side} × {side} × 3"
    return Contest(shape, partial(model.transform, X), lambda: (X - mean) @ W)


@job("image", "`transform_image`", "torch's `conv2d`", 1.5)
def whole_image(size, _):
    import torch
    from sklearn.datasets import load_sample_images

    side, (height, width) = 9, size.pick((400, 600), (2000, 3000))
    photos = load_sample_images().images
    model = isotrope.fit(isotrope.patches(photos, side, 20_000), whiten="zca", eps="1%")
    image = np.tile(photos[0], (5, 5, 1))[:height, :width].copy()
    # The centre pixel's response to a patch of zeros, and to each single value.
    impulses = np.eye(1 + side * side * 3)[:, 1:].reshape(-1, side, side, 3)
    responses = torch.from_numpy(model.transform(impulses)[:, side // 2, side // 2])
    kernel = (responses[1:] - responses[0]).reshape(side, side, 3, 3).permute(3, 2, 0, 1)
    kernel, bias = kernel.float().contiguous(), responses[0].float()

    def by_torch():
        pixels = torch.from_numpy(image).permute(2, 0, 1)[None].float()
        padded = torch.nn.functional.pad(pixels, (side // 2,) * 4, "reflect")
        return torch.nn.functional.conv2d(padded, kernel, bias)[0].permute(1, 2, 0).numpy()

    shape = f"{height:,} × {width:,} × 3, patches of {side} × {side}"
    return Contest(shape, partial(model.transform_image, image), by_torch)


@job("batch-whitening-512", "`BatchWhitening`, 512 channels", PLAIN_EIGH, 1, channels=512, side=8)
@job("batch-whitening-64", "`BatchWhitening`, 64 channels", PLAIN_EIGH, 1, channels=64, side=32)
def batch_whitening(size, _, channels, side):
    """A forward and a backward pass over correlated activations that have been through a ReLU."""
    import torch

    shape = size.pick((256, channels), (32, channels, side, side))
    torch.manual_seed(0)
    mixing, direction = torch.randn(channels, channels) / channels**0.5, torch.randn(shape)
    x = (torch.randn(shape).movedim(1, -1) @ mixing).movedim(-1, 1).contiguous().relu()
    layer = isotrope.nn.BatchWhitening(channels)

    def by_eigh(x):
        rows = x.transpose(0, 1).flatten(1)
        rows = rows - rows.mean(dim=1, keepdim=True)
        eigenvalues, axes = torch.linalg.eigh(rows @ rows.T / rows.shape[1])
        white = axes * (eigenvalues + layer.eps).rsqrt() @ axes.T @ rows
        return white.view(x.transpose(0, 1).shape).transpose(0, 1)

    def both_passes(forward):
        y = forward(x.requires_grad_())
        torch.autograd.grad(y, x, direction)
        return y.detach()

    described = " × ".join(map(str, shape))
    return Contest(described, partial(both_passes, layer), partial(both_passes, by_eigh))


# Other shapes


@job("small-frame", "Small frame", SCIKIT_LEARN, 1.2, as_frame=True)
@job("small-array", "Small array", SCIKIT_LEARN, 1.5, as_frame=False)
def small_table(size, _, as_frame):
    n, d = size.pick((200, 5), (1000, 20))
    X = data.power_law(n, d, 1, np.dtype(np.float64))
    X = pd.DataFrame(X).add_prefix("feature ").copy() if as_frame else X
    ours, other = lambda: isotrope.PCA(2).fit_transform(X), lambda: PCA(2).fit_transform(X)
    return Contest(f"{Size(n, d, 2)}, float64", ours, other)


@job("wide-int8", "Fit of wide int8", "NumPy's Gram matrix and `eigh`", 2)
def genotypes(size, _):
    (n, d), k, rng = size.pick((300, 10_000), (2000, 60_000)), 10, np.random.default_rng(0)
    # Twenty populations, whose allele frequencies differ by ever less.
    spread = 0.1 / np.sqrt(np.arange(1, 21))[:, None]
    frequencies = rng.uniform(0.1, 0.9, d) + spread * rng.standard_normal((20, d))
    X = np.empty((n, d), np.int8)
    for index, row in enumerate(X):
        row[:] = (rng.random((2, d), np.float32) < frequencies[index % 20]).sum(axis=0)

    def by_numpy():
        centred = X - X.mean(axis=0, dtype=np.float32)
        vectors = np.linalg.eigh(centred @ centred.T).eigenvectors
        components = vectors[:, : -k - 1 : -1].T @ centred
        return np.square(components).sum(axis=1) / (n - 1)

    return Contest(str(Size(n, d, k)), partial(eigenvalues_of, X, k), by_numpy, np.asarray)


@job("csc", "CSC, top 20", SCIKIT_LEARN, 2)
def sparse_columns(size, _):
    n, d = size.pick((5000, 1000), (50_000, 5000))
    X = data.sparse_counts(n, d, 0.02, "float32").tocsc()
    other = partial(PCA(20, random_state=0).fit_transform, X)
    return Contest(f"{Size(n, d, 20)}, 2% dense", partial(scores_of, X, 20), other)


@job("iterative", '`missing="iterative"`, 10% of the cells', "a plain NumPy loop", 1.2)
def iterative(size, _):
    (n, d), k = size.pick((1000, 20), (20_000, 50)), 5
    X = _with_missing_cells(data.power_law(n, d, 1.5, np.dtype(np.float64)), 0.1)

    def by_numpy():
        """Regularised iterative PCA, until the filled cells move by a millionth."""
        missing = np.isnan(X)
        filled = np.where(missing, np.nanmean(X, axis=0), X)
        for _ in range(1000):
            centred = filled - (mean := filled.mean(axis=0))
            variances, axes = np.linalg.eigh(centred.T @ centred / (n - 1))
            kept, axes = variances[-k:], axes[:, -k:]
            shrinkage = 1 - variances[:-k].mean() / kept
            cells = (centred @ (axes * shrinkage) @ axes.T + mean)[missing]
            change, filled[missing] = np.linalg.norm(cells - filled[missing]), cells
            if change <= 1e-6 * np.linalg.norm(cells):
                break
        return kept[::-1]

    ours = partial(eigenvalues_of, X, k, missing="iterative")
    return Contest(f"{Size(n, d, k)}, float64", ours, by_numpy, np.asarray)


def _with_missing_cells(X, share):
    return np.where(np.random.default_rng(1).random(X.shape, np.float32) < share, np.nan, X)


# Fits of text files


def beside_a_reader(path, shape, read):
    def other():
        return PCA(shape.k, random_state=0).fit(read(path)).explained_variance_

    described = f"{shape}, {path.stat().st_size / 1e6:.3g} MB"
    return Contest(described, partial(eigenvalues_of, path, shape.k), other, np.asarray)


def _written_csv(folder, shape):
    X = data.power_law(shape.n, shape.d, 1, np.dtype(np.float64)).round(5)
    table = pyarrow.table({f"x{index}": column for index, column in enumerate(X.T)})
    pyarrow.csv.write_csv(table, folder / "table.csv")
    return folder / "table.csv"


@job("csv", "Fit of a CSV file", "pyarrow and scikit-learn", 1)
def csv(size, folder):
    def read(path):
        return pyarrow.csv.read_csv(path).to_pandas().to_numpy()

    shape = size.pick(Size(1000, 20, 5), Size(210_000, 100, 10))
    return beside_a_reader(_written_csv(folder, shape), shape, read)


@job("csv-wide", "Fit of a wide CSV file", "pandas and scikit-learn", 1)
def wide_csv(size, folder):
    shape = size.pick(Size(30, 2000, 5), Size(60, 20_000, 5))
    return beside_a_reader(_written_csv(folder, shape), shape, pd.read_csv)


@job("jsonl", "Fit of JSON Lines of vectors", "pyarrow and scikit-learn", 0.9)
def json_lines(size, folder):
    def read(path):
        vectors = pyarrow.json.read_json(path)["embedding"].combine_chunks()
        return vectors.flatten().to_numpy().reshape(len(vectors), -1)

    shape, path = size.pick(Size(1000, 64, 16), Size(20_000, 384, 64)), folder / "vectors.jsonl"
    with path.open("w") as file:
        for index, row in enumerate(data.embeddings(shape.n, shape.d).astype(float).round(6)):
            print(json.dumps({"id": f"doc-{index}", "embedding": row.tolist()}), file=file)
    return beside_a_reader(path, shape, read)
