"""The best setting for a budget of bytes, or the smallest that reaches a recall."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import Dtype
from isotrope._core.quantise import code_bytes
from isotrope._core.rows import Rows
from isotrope._search.recall import MOST_QUERIES, Trial
from isotrope._search.recall_table import Recall, Setting

# A type that trails the best by this much recall on the sample is not measured on every row.
_OUT_OF_THE_RACE = 0.1
_MUCH_BETTER = 0.03
# This many queries cost about as much as a fit, and give a standard error near 0.01.
_FEWEST_QUERIES, _MULTIPLICATIONS = 250, 10**11
# Trial models see this many rows. More would move the recall far less than its standard error.
_MOST_FITTED = 25_000


def choose(
    rows: Rows,
    budget: int | None,
    target: float | None,
    dtypes: Sequence[Dtype],
    others: Sequence[Dtype],
    **options: Any,
) -> tuple[Setting, Recall, dict[Dtype, float]]:
    """Return the setting, its measurement, and what the `others` among the types would gain."""
    # Each held-out row costs a product with the whole corpus.
    affordable = _MULTIPLICATIONS // max(1, (rows.n_rows or 0) * rows.layout.size)
    options.setdefault("queries", min(max(affordable, _FEWEST_QUERIES), MOST_QUERIES))
    trial = Trial(rows, **options, most_fitted=_MOST_FITTED)
    if target is None:
        best, result = _within_bytes(trial, budget or 0, dtypes)
    else:
        best, result = _reaching(trial, target, dtypes)
    return best, result, _better_types(trial, best, others)


def _within_bytes(trial: Trial, budget: int, dtypes: Sequence[Dtype]) -> tuple[Setting, Recall]:
    """Return the setting that keeps the most neighbours, and the measurement that says so."""
    shortlist = trial.shortlist([budget], dtypes)
    lowest = max(setting.recall for setting in shortlist) - _OUT_OF_THE_RACE
    result = trial.measure([], [tried for tried in shortlist if tried.recall >= lowest], [budget])
    return result.best(budget), result


def _better_types(trial: Trial, chosen: Setting, dtypes: Sequence[Dtype]) -> dict[Dtype, float]:
    """Return the recall that each type gains on the sample in the same bytes, if that is much."""
    if not dtypes or chosen.recall > 1 - _MUCH_BETTER:
        return {}
    tried = trial.shortlist([chosen.bytes], [chosen.dtype, *dtypes])
    recalls = {setting.dtype: setting.recall for setting in tried}
    gains = {dtype: round(recalls[dtype] - recalls[chosen.dtype], 12) for dtype in dtypes}
    return {dtype: gain for dtype, gain in gains.items() if gain >= _MUCH_BETTER}


def _reaching(trial: Trial, target: float, dtypes: Sequence[Dtype]) -> tuple[Setting, Recall]:
    """Bisect over budgets about an eighth apart, with one pass for each that is tried."""
    most = max(code_bytes(dtype, trial.widest) for dtype in dtypes)
    least = min(code_bytes(dtype, 1) for dtype in dtypes)
    usual = {base << power for base in range(1, 16) for power in range(most.bit_length())}
    budgets = [*sorted(size for size in usual if least <= size < most), most]
    measured = cache(lambda budget: _within_bytes(trial, budget, dtypes))
    index = bisect_left(budgets, True, key=lambda budget: measured(budget)[0].recall >= target)
    if index == len(budgets):
        best = measured(most)[0]
        raise IsotropeError(
            f"No setting reaches a recall of {target:g}. The largest, {best}, reaches "
            f"{best.recall:.4g}.",
            Remedy("Ask for a lower recall, or allow more types with", dtype=...),
        )
    return measured(budgets[index])
