"""`Job`: the data and the options of a fit, its limits, and what has been found so far."""

import math

import numpy as np

from isotrope._backends import ROUNDOFF_32, Floats, compiled, output_type
from isotrope._base.layout import Layout
from isotrope._base.memory import free_memory
from isotrope._base.options import Options, is_small_job, parse_memory
from isotrope._base.plan import PROMISE, Plan, Precision
from isotrope._base.threads import cached_property, threads_for
from isotrope._core.components import Choice, choose, count_wanted
from isotrope._core.eigenpairs import Eigenpairs, product_error
from isotrope._core.preprocess import Preprocess
from isotrope._core.rounding import dither_deviations
from isotrope._core.rows import Rows
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import Standardised

FEWEST_ROWS = 16
FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 1e-6, 0.8 * PROMISE
"""The relative errors to aim for. They leave some of the promise to the transform."""

# Asking the system how much memory is free takes longer than a fit that needs less than this.
_SURELY_FREE = 1 << 26
# The passes around a product cost about this many multiplications for each value.
_COST_OF_A_VALUE = 100
_FEWEST_SHARED_VALUES = 200_000


class Job:
    """All that a solver is asked, and can ask.

    Attributes
    ----------
    source : Rows or Scatter
    scale : (d,) array or None
        What to divide the features by, where the caller gave that.
    n_rows : int or None
        None where it is not known yet.
    expected_rows, width : int
        That number or a stand-in for many, and the smaller of it and d.
    is_float32 : bool
        Whether float32 holds the values, so that results need be no more accurate than the promise.
    full_spectrum : bool
        Whether the job is so small that all directions should be resolved, kept or not.
    repeatable, resident, density
        As in `Rows`. Moments count as rows that cannot be read again.
    is_viewed : bool
        Whether blocks are views of a matrix in memory, and so take no memory of their own.
    kernels : str or None
        The compiled kernels that can take these rows.
    passes : int
        How often the rows have been read.
    z : Standardised
        What the last pass found of the columns.
    """

    z: Standardised
    passes, threads, itemsize = 0, 1, 8
    repeatable, resident, is_viewed = False, True, False
    density: float | None = None
    kernels: str | None = None

    def __init__(
        self,
        source: Rows | Scatter,
        layout: Layout,
        options: Options,
        n_rows: int | None,
        weights: Floats | None = None,
        scale: Floats | None = None,
        solver: str = "auto",
        memory: float | str | None = None,
        *,
        one_pass: bool = False,
    ) -> None:
        self.source, self.layout, self.options, self.n_rows = source, layout, options, n_rows
        self.scale, self.solver = scale, solver
        # The means to fill in take a pass to find. Zeros do not.
        zeros = np.zeros(layout.size * (options.missing == "zero"))
        self.preprocess = Preprocess(
            options.missing, zeros, center_rows=options.center_rows, weights=weights
        )
        self.memory_limit = None if memory is None else parse_memory(memory)
        d = self.n_features = layout.size
        n = self.expected_rows = max(100_000, 10 * d) if n_rows is None else n_rows
        self.width = min(n, d)
        if isinstance(source, Scatter):
            is_rounded = (source.total_noise() > 1e-10 * source.squares).any()
            self.is_float32 = source.roundoff >= ROUNDOFF_32 or bool(is_rounded)
            is_small = d <= 256 and not is_rounded
        else:
            dtype, self.density = source.dtype, source.density
            self.itemsize, self.repeatable = dtype.itemsize, source.repeatable and not one_pass
            # In float32's tolerance, the last changes of an iteration would be lost in rounding.
            self.is_float32 = output_type(dtype).itemsize == 4 and options.missing != "iterative"
            is_small = is_small_job(n, d, is_float32=self.is_float32)
            is_copied = options.missing in ("drop", "iterative")
            # Wide data are read by columns, and must be whole in memory for that.
            self.resident = source.resident and (options.missing == "error" or n >= d)
            matrix = source.as_stored().matrix if source.matrix is None else source.matrix
            self.is_viewed = self.resident and not is_copied and isinstance(matrix, np.ndarray)
            is_taken = dtype in compiled.TYPES and compiled.moments_pay(d, "exact")
            if is_taken or self.density is not None:
                self.kernels = source.backend.kernels
            if n * d >= _FEWEST_SHARED_VALUES and not source.backend.is_parallel:
                is_quick = n_rows is not None and source.resident and self.density is None
                is_quick &= options.missing != "iterative"
                cost = n * d * (self.width + _COST_OF_A_VALUE) if is_quick else None
                self.threads = threads_for(cost, has_kernels=self.kernels is not None)
        self.full_spectrum = is_small and self.fits(64 * d * self.width)
        is_coarse = self.is_float32 and not self.full_spectrum
        self.tolerance = FLOAT32_TOLERANCE if is_coarse else FLOAT64_TOLERANCE

    @property
    def rows(self) -> Rows:
        assert not isinstance(self.source, Scatter), "no plan for moments reads rows"
        return self.source

    @cached_property
    def memory(self) -> int:
        """The limit on the working memory, which by default is what is free."""
        return self.memory_limit or free_memory()

    def fits(self, n_bytes: int) -> bool:
        return (n_bytes <= _SURELY_FREE and not self.memory_limit) or n_bytes <= self.memory

    @property
    def floats(self) -> list[Precision]:
        """The floating-point types to try the products in, the cheapest first."""
        is_worth_it = self.tolerance == FLOAT32_TOLERANCE and self.repeatable
        return ["float32", "float64"] if is_worth_it else ["float64"]

    @property
    def product_cost(self) -> float:
        """The cost of the smaller symmetric product, ZᵀZ or ZZᵀ."""
        by_kernel = 0.25 if self.itemsize == 1 else 0.45
        unit = by_kernel if self.kernels and self.density is None else 1.0
        return self.expected_rows * self.n_features * self.width * (unit if self.is_float32 else 2)

    def plan(
        self,
        solver: str,
        precision: Precision,
        reason: str,
        block_rows: int,
        needs: tuple[int, int, int],
        passes: int = 1,
    ) -> Plan:
        """Return a plan, giving up rows in a block and then workers to stay within the memory.

        It `needs` some bytes in any case, some for each worker, and some for each row in a block.
        """
        d, n, workers, k = self.n_features, self.n_rows, self.threads, self.options.n_components
        reason = reason if self.solver == "auto" else "it was asked for"
        if isinstance(self.source, Scatter):
            reason, passes, needs = "moments were given", 0, (48 * self.width * d, 0, 0)
        else:
            block_rows = max(block_rows, self.source.backend.block_values // d)
        fixed, per_worker, per_row = needs
        if not self.resident:
            per_row += math.ceil(3 * d * self.itemsize * (self.density or 1))
        block_rows = min(block_rows, self.expected_rows) if n is None else even_size(n, block_rows)
        while not self.fits(memory := fixed + workers * (per_worker + block_rows * per_row)):
            if block_rows > 1024 or (workers == 1 and block_rows > FEWEST_ROWS):
                block_rows //= 2
            elif workers > 1:
                workers -= 1
            else:
                break
        n_axes = k if isinstance(k, int) else min(n or 0, d) if k is None else 0
        # Cholesky whitening has all d axes, and a rotation as large.
        n_axes = 2 * d if self.options.whiten == "cholesky" else n_axes
        memory = max(memory, 24 * n_axes * d)
        return Plan(
            solver, precision, passes, memory, reason, block_rows, workers, kernels=self.kernels
        )

    def count_axes(self, values: Floats) -> int:
        """Return how many axes to find, given descending eigenvalues of the standardised rows."""
        z = self.z
        k = count_wanted(values * z.unit**2, z.variances.sum() * z.unit**2, z.stats, self.options)
        return len(values) if k is None else min(max(k, 1), len(values))

    def product_error(self, pairs: Eigenpairs, noise: Floats) -> Floats:
        """Bound what the `noise` of the last pass's products, and their dither, add to errors."""
        errors = product_error(pairs, noise, self.z.variances)
        if (steps := self.z.scatter.steps) is not None:
            deviations = np.sqrt(np.maximum(pairs.values, 0) * pairs.along(self.z.rescaled(steps)))
            errors += dither_deviations(len(noise), self.count_axes(pairs.values)) * deviations
        return errors

    def judge(self, spectrum: Spectrum) -> tuple[Choice, bool]:
        """Return k and ε, and whether the spectrum is as accurate as this job aims to be."""
        choice = choose(spectrum, self.options)
        is_resolved = choice.error <= self.tolerance
        if is_resolved and self.full_spectrum:
            too_large = spectrum.errors > self.tolerance * spectrum.eigenvalues
            is_resolved = not np.count_nonzero(too_large)
        return choice, is_resolved


def even_size(total: int, most: int) -> int:
    """Return the size of equal parts. An even number of them leaves no thread idle at the end."""
    return max(total, 1) if total <= most else math.ceil(total / (2 * math.ceil(total / 2 / most)))
