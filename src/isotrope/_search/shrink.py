"""The best setting for a budget of bytes, or the smallest that reaches a recall."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

from isotrope._base.errors import IsotropeError
from isotrope._base.options import Dtype
from isotrope._core.quantise import code_bytes
from isotrope._core.rows import Rows
from isotrope._search.recall import too_few_bytes
from isotrope._search.recall_table import Recall, Setting
from isotrope._search.trial import MOST_QUERIES, Trial

# A type that trails the best by this much recall on the sample is not measured on every row.
_OUT_OF_THE_RACE = 0.1
# This many queries cost about as much as a fit, and give a standard error near 0.01.
_FEWEST_QUERIES, _MULTIPLICATIONS = 250, 10**11

MOST_FITTED = 25_000
"""Trial models see this many rows. More would move the recall far less than its standard error."""


def affordable_queries(rows: Rows) -> int:
    """Return how many rows to hold out. Each costs a product with the whole corpus."""
    affordable = _MULTIPLICATIONS // max(1, (rows.n_rows or 0) * rows.layout.size)
    return min(max(affordable, _FEWEST_QUERIES), MOST_QUERIES)


def within_bytes(trial: Trial, budget: int, dtypes: Sequence[Dtype]) -> tuple[Setting, Recall]:
    """Return the setting that keeps the most neighbours, and the measurement that says so."""
    if not (shapes := trial.preprocess([budget], dtypes)):
        raise too_few_bytes(budget, dtypes)
    shortlist = trial.shortlist(shapes)
    lowest = max(setting.recall for setting in shortlist) - _OUT_OF_THE_RACE
    result = trial.measure([], [each for each in shortlist if each.recall >= lowest], [budget])
    return result.best(budget), result


def reaching(trial: Trial, target: float, dtypes: Sequence[Dtype]) -> tuple[Setting, Recall]:
    """Bisect over budgets about an eighth apart, with one pass for each that is tried."""
    most = max(code_bytes(dtype, trial.widest) for dtype in dtypes)
    least = min(code_bytes(dtype, 1) for dtype in dtypes)
    usual = {base << power for base in range(1, 16) for power in range(most.bit_length())}
    budgets = [*sorted(size for size in usual if least <= size < most), most]
    measured = cache(lambda budget: within_bytes(trial, budget, dtypes))
    at = bisect_left(budgets, True, key=lambda budget: measured(budget)[0].recall >= target)
    if at == len(budgets):
        best = measured(most)[0]
        raise IsotropeError(
            f"No setting reaches a recall of {target:g}. The largest, {best}, reaches "
            f"{best.recall:.4g}.\nLower --recall, widen --dtype, or keep the vectors as they are."
        )
    return measured(budgets[at])
