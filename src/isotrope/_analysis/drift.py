"""Whether a model still fits new rows.

With z the rows after the model's scaling, and S their scatter about their own mean (about zero
for a model that does not centre), the kept axes U retain

    trace(U S Uᵀ) / trace S.
"""

import math
from dataclasses import dataclass

import numpy as np

from isotrope._api.model import Model
from isotrope._backends import DENSE, Array, Floats, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._core.column_means import complete_rows
from isotrope._core.missing import NotFiniteError
from isotrope._core.rows import FEATURES_ONLY, Block, Rows, rows_per_block
from isotrope._core.scan import scan
from isotrope._io.matching import matched


@dataclass(frozen=True)
class Drift:
    """`mean_shift` is in the model's scaled units, and `training_spread`, √Σσ², is too."""

    n_samples: int
    variance_retained: float
    training_variance_retained: float
    mean_shift: float
    training_spread: float
    variance_fell: bool
    mean_moved: bool


def drift(model: Model, source: Rows) -> Drift:
    """Compare rows with those that the model was fitted on, in one pass."""
    stats, axes = model.spectrum.stats, model.components
    rows = matched(source.with_columns(FEATURES_ONLY), model.layout)
    preprocess = model.preprocess.for_rows(rows)
    rows = complete_rows(
        preprocess.applied(rows), "error" if preprocess.fills else preprocess.missing
    )
    standardise = DENSE.applier(model.projection.standardising(), np.dtype(np.float64))
    n_rows, mean, squares = 0, np.zeros(model.n_features), np.zeros(2)

    def kept_and_total(z: Array) -> Floats:
        return np.array([np.vdot(part, part) for part in (z @ axes.T, z)])

    def summarise(block: Block) -> tuple[int, Floats, Floats]:
        z = np.empty(block.values.shape)
        if not len(z):
            return 0, mean, np.zeros(2)
        if not standardise(backend_of(block.values).to_numpy(block.values), z):
            raise NotFiniteError(block)
        centre = z.mean(axis=0)
        return len(z), centre, kept_and_total(z - centre)

    def pool(summary: tuple[int, Floats, Floats]) -> None:
        nonlocal n_rows, mean, squares
        count, centre, within = summary
        share = count / max(n_rows + count, 1)
        squares = squares + within + n_rows * share * kept_and_total(centre - mean)
        n_rows, mean = n_rows + count, mean + share * (centre - mean)

    size = max(1, rows_per_block(rows) // 4)
    scan(rows, summarise, pool, size=size, task="Scoring")
    if n_rows < 2:
        raise IsotropeError(
            f"Drift needs at least two complete rows, and there {'is 1' if n_rows else 'are 0'}.\n"
            "Give more rows, or score single ones with isotrope outliers."
        )
    kept, total = squares + (0 if model.options.center else n_rows * kept_and_total(mean))
    retained = min(float(kept / total), 1.0) if total else 1.0
    training_mean = np.empty((1, model.n_features))
    standardise(stats.column_means[None], training_mean)
    shift = float(np.linalg.norm(mean - training_mean))
    spread = float(np.linalg.norm(stats.std / stats.scale))
    # Sampling alone moves the mean by about this many spreads.
    chance = math.sqrt(1 / n_rows + 1 / stats.n_samples)
    fell = _fell(model.variance_retained, retained, chance)
    moved = shift > (0.1 + 3 * chance) * spread
    return Drift(n_rows, retained, model.variance_retained, shift, spread, fell, moved)


def _fell(before: float, after: float, chance: float) -> bool:
    """Whether a share fell by 0.01, and lost over kept variance rose by a quarter beyond chance."""
    return (
        before - after > 0.01 and (1 - after) * before > (1.25 + 5 * chance) * (1 - before) * after
    )
