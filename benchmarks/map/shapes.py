"""The shapes of the map, with their data and float64 references."""

from dataclasses import dataclass

import numpy as np

from benchmarks import data
from benchmarks.workload import saving

# Past this size, a reference holds only the kept eigenvalues.
LARGEST_FULL_REFERENCE = 3000


@dataclass(frozen=True)
class Shape:
    """Dense data have an i-th variance of i ** -decay. Data with a density are CSR."""

    n: int
    d: int
    dtype: str
    k: int | float
    decay: float = 1.0
    density: float | None = None

    @property
    def name(self):
        return f"{self.n}x{self.d}-{'csr-' if self.density else ''}{self.dtype}-k{self.k}"

    @property
    def folder(self):
        return f"map/{self.name}-{self.density or self.decay}"

    @property
    def is_fraction(self):
        return self.k < 1

    @property
    def title(self):
        kind = f"CSR {self.dtype}, {self.density:.0%} dense" if self.density else self.dtype
        kept = f"{self.k:.0%} of the variance" if self.is_fraction else f"k = {self.k}"
        return f"{self.n:,} × {self.d:,} {kind}, {kept}"

    def is_named_by(self, words):
        return set(words.split("-")) <= set(self.name.split("-"))

    def build(self):
        if self.density:
            return data.sparse_counts(self.n, self.d, self.density, self.dtype)
        return data.power_law(self.n, self.d, self.decay, np.dtype(self.dtype))

    def make(self, folder):
        is_large = min(self.n, self.d) > LARGEST_FULL_REFERENCE
        saving(self.build, self.k if self.density or is_large else None)(folder)


SHAPES = [
    # Small tables
    Shape(200, 5, "float64", 2),
    Shape(1000, 20, "float64", 0.9, decay=1.5),
    Shape(600, 30, "float32", 10, decay=2),
    Shape(2000, 64, "uint8", 16),
    Shape(10_000, 50, "float64", 10),
    Shape(5000, 200, "float64", 0.95, decay=1.5),
    # Tall and narrow
    Shape(100_000, 10, "float64", 3, decay=2),
    Shape(5_000_000, 16, "float32", 4),
    Shape(1_000_000, 32, "float64", 8, decay=1.5),
    Shape(1_000_000, 48, "uint8", 12, decay=2),
    Shape(200_000, 100, "float64", 0.9),
    Shape(500_000, 128, "float32", 32),
    # Embeddings and images
    Shape(3000, 384, "float32", 128, decay=0.8),
    Shape(100_000, 384, "float16", 128, decay=0.8),
    Shape(250_000, 512, "float32", 128),
    Shape(50_000, 300, "float64", 100),
    Shape(10_000, 768, "float32", 2),
    Shape(30_000, 768, "float32", 0.95),
    Shape(60_000, 784, "uint8", 50, decay=1.3),
    Shape(20_000, 1024, "float16", 64, decay=0.7),
    Shape(20_000, 1536, "float32", 256),
    Shape(20_000, 2000, "float32", 50),
    # Square and wide
    Shape(1000, 1000, "float64", 20),
    Shape(5000, 2000, "float64", 10, decay=1.5),
    Shape(8000, 4096, "float32", 2),
    Shape(400, 4096, "uint8", 0.95, decay=1.5),
    Shape(500, 5000, "float64", 10),
    Shape(500, 5000, "float32", 0.9),
    Shape(100, 20_000, "float64", 5, decay=0.7),
    # Sparse
    Shape(200_000, 300, "float64", 10, density=0.03),
    Shape(20_000, 2000, "float32", 50, density=0.08),
    Shape(10_000, 20_000, "float64", 20, density=0.01),
]
