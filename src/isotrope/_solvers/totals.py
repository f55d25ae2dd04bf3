"""The running total of a pass, in memory that does not grow with the number of blocks.

Rows that can be read only once get no second try, so each block must be summed accurately enough
for whatever rows come later. The scatter only grows: once it exceeds a diagonal matrix in every
direction that is wanted, it always will. So a block may use the cheapest precision whose summed
rounding stays far below such a floor. A block that breaks that is still in hand, and is done again.
"""

from collections.abc import Callable

import numpy as np

from isotrope._backends import Floats, backend_of, output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Options, is_small_job, share_of
from isotrope._base.plan import Plan, Precision
from isotrope._core.moments import Form, Summing, float32_votes
from isotrope._core.rounding import USUAL_NOISE, USUAL_STEP, dither_deviations
from isotrope._core.rows import Block, Rows
from isotrope._core.scatter import Scatter, cholesky_factor
from isotrope._solvers.job import FLOAT32_TOLERANCE, FLOAT64_TOLERANCE

Summarise = Callable[[Block, Summing], Scatter]

NARROWEST = {"int16": 96, "float32": 24}
"""Below these widths, a cheaper product gains nothing: reading the rows takes as long."""

# The precision levels, from the cheapest to the most accurate.
_LEVELS: tuple[tuple[Form, Precision], ...] = (
    ("product", "int16"),
    ("product", "float32"),
    ("product", "float64"),
    ("factor", "float64"),
)
_FLOAT64, _FACTOR = 2, 3
# A floor is proved with this much room, and the level is reviewed when the rows have so multiplied.
_HEADROOM, _REVIEW_GROWTH = 4, 3


def one_pass_block_rows(n_features: int) -> int:
    """Return rows enough to repay the checks on each block, in a size that usual batches fill."""
    wanted = max(min((1 << 22) // n_features, 8192), (1 << 21) // n_features, 4096)
    return max(wanted - wanted % 4096, min(3 * n_features // 2, 8192))


def least_share(options: Options) -> float:
    """Return a share of the mean eigenvalue that λₖ + ε is sure to reach.

    What a fraction leaves of the variance, and an ε that is given as a share, are both floors.
    """
    share = 1 - k if isinstance(k := options.n_components, float) else 0.0
    keeps_rank = isinstance(k, float) and k == 1
    if options.whiten and isinstance(options.eps, str) and options.eps != "auto" and not keeps_rank:
        share += share_of(options.eps)
    return share


def columns_to_see(options: Options, n_features: int) -> int:
    """By interlacing, λₖ of a few more than k columns is no larger than λₖ of all."""
    k = options.n_components
    return min(3 * k // 2 + 16, n_features) if isinstance(k, int) else n_features


class Total:
    """The total of rows that can be read again, in whatever precision the plan has."""

    def __init__(self) -> None:
        self.parts: list[Scatter] = []

    def start(self, rows: Rows, plan: Plan) -> bool:
        """Begin a pass, and tell whether its first block decides how the others are summed."""
        return False

    def summing(self, block: Block, how: Summing) -> Summing:
        """Return how to sum a block. This runs on any thread, ahead of `add`."""
        return how._replace(seed=block.start)

    def add(self, part: Scatter, block: Block, how: Summing, summarise: Summarise) -> None:
        self.parts = [self.parts[0].merge(part, same_pass=True) if self.parts else part]

    def scatter(self) -> Scatter | None:
        return self.parts[0] if self.parts else None


class OnePassTotal(Total):
    """A total that stays accurate enough for a fit with these options. It never changes a part."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options, self.needs_ranges = options, options.scaling == "maxabs"
        self._floor: Floats = np.zeros(0)
        self._n_read, self._next_review = 0, 0
        self._levels = [(0, _FLOAT64)]

    def start(self, rows: Rows, plan: Plan) -> bool:
        self._first_row, self._max_rows = self._n_read, plan.max_rows
        self._is_float32 = output_type(rows.dtype).itemsize == 4
        self._has_kernels, self._is_floating = plan.kernels is not None, rows.dtype.kind == "f"
        # Workers run ahead. A new level starts beyond their reach, so that results repeat exactly.
        self._lag = 2 * plan.workers * plan.block_rows if plan.workers > 1 else 0
        self._levels = [(0, self._levels[-1][1])]
        self._first_alone = self._is_float32 and not self.parts and plan.solver != "qr"
        return self._first_alone

    def summing(self, block: Block, how: Summing) -> Summing:
        level = next(level for start, level in self._levels[::-1] if start <= block.start)
        n_rows, n_features = block.values.shape
        if how.form == "factor" or n_rows <= n_features:
            level = _FACTOR
        form, precision = _LEVELS[level if self._is_float32 else max(level, _FLOAT64)]
        exponents = self._is_floating and (self._is_float32 or _may_be_widened(block))
        seed = self._first_row + block.start
        return how._replace(form=form, precision=precision, exponents=exponents, seed=seed)

    def add(self, part: Scatter, block: Block, how: Summing, summarise: Summarise) -> None:
        level = first = _LEVELS.index((how.form, how.precision))
        whole = part.merge(*self.parts, same_pass=True)
        while level < _FACTOR and part.n_rows and not self._is_accurate(whole):
            level += 1
            form, precision = _LEVELS[level]
            part = summarise(block, how._replace(form=form, precision=precision))
            whole = part.merge(*self.parts, same_pass=True)
        self.parts, end = [whole], block.start + block.values.shape[0]
        self._n_read = self._first_row + end
        start = end if self._first_alone and not block.start else end + self._lag
        if level > first:
            self._levels = [*self._levels[-64:], (start, level)]
        elif self._n_read >= self._next_review and whole.n_rows:
            self._next_review = _REVIEW_GROWTH * self._n_read
            self._levels = [*self._levels[-64:], (start, self._cheapest(whole))]
        if self._max_rows is not None and whole.n_rows > self._max_rows:
            raise IsotropeError(
                f"Only {self._max_rows:,} rows of {len(whole.origin):,} features fit in memory "
                "when they can be read only once.",
                Remedy("Give an array or a file, with a small", n_components=...),
                Remedy("Or raise", memory=...),
            )

    def _cheapest(self, whole: Scatter) -> int:
        """Return the first level whose usual rounding this scatter could have borne."""
        if self._is_small(whole) or not self._is_float32 or whole.product is None:
            return _FLOAT64
        for level, (_, precision) in enumerate(_LEVELS[:_FLOAT64]):
            is_int16 = precision == "int16"
            if len(whole.origin) >= NARROWEST[precision] and (self._has_kernels or not is_int16):
                steps = is_int16 * USUAL_STEP * whole.squares / whole.n_rows
                if self._exceeds(whole, self._margin(whole, USUAL_NOISE * whole.squares, steps)):
                    return level
        return _FLOAT64

    def _is_accurate(self, whole: Scatter) -> bool:
        steps = 0 * whole.squares if whole.steps is None else whole.steps
        return self._exceeds(whole, self._margin(whole, whole.total_noise(), steps))

    def _is_small(self, whole: Scatter) -> bool:
        return is_small_job(whole.n_rows, len(whole.origin), is_float32=self._is_float32)

    def _margin(self, whole: Scatter, noise: Floats, steps: Floats) -> Floats:
        """Return the diagonal that the scatter must exceed to bear this rounding."""
        is_coarse = self._is_float32 and not self._is_small(whole)
        # The two errors add up to at most 1.25 times this, and the eigensolver has its own.
        allowed = FLOAT32_TOLERANCE * 0.7 if is_coarse else FLOAT64_TOLERANCE / 4
        deviations = dither_deviations(len(noise), self._options.n_components)
        return noise / allowed + (deviations / allowed) ** 2 * steps

    def _exceeds(self, whole: Scatter, margin: Floats) -> bool:
        """Tell whether every wanted λ + ε of the final scatter is sure to exceed the margin."""
        is_proved = len(self._floor) == len(margin) and (margin <= self._floor).all()
        if is_proved or whole.product is None:
            return True
        if not self._is_small(whole) and (margin <= (floor := self._floor_of_kept(whole))).all():
            self._floor = floor
            return True
        for floor in _HEADROOM * margin, margin:
            root = cholesky_factor(whole.product, floor, center_rows=self._options.center_rows)
            if root is not None:
                self._floor = floor
                return True
        return False

    def _floor_of_kept(self, whole: Scatter) -> Floats:
        """Return what the options promise of λₖ + ε, whatever the directions below it hold."""
        assert whole.product is not None
        options, squares, share = self._options, whole.squares, least_share(self._options)
        if options.scaling:
            # A constant column adds nothing to the mean eigenvalue.
            return (options.scaling == "std") * share * float(whole.varies.mean()) * squares
        least = share * squares.mean()
        if isinstance(k := options.n_components, int) and k <= len(squares):
            seen = np.argsort(squares)[-columns_to_see(options, len(squares)) :]
            matrix = whole.product[np.ix_(seen, seen)]
            least += np.linalg.eigvalsh(matrix)[-k] if np.isfinite(matrix).all() else 0
        return np.full(len(squares), least)


def _may_be_widened(block: Block) -> bool:
    """Tell whether float32 holds the first row, as it does if the whole table came from float32."""
    return bool(float32_votes(backend_of(block.values).row_range(block.values, 0, 1))[0] >= 0)
