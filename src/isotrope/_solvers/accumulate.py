"""The passes that sum the rows: each block gives a `Scatter`, and those merge in order."""

import math
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from isotrope._backends import ROUNDOFF_64, Array, backend_of
from isotrope._base.errors import IsotropeError
from isotrope._base.plan import Plan
from isotrope._core.column_means import with_means
from isotrope._core.missing import NotFiniteError, missing_cells_error
from isotrope._core.moments import Form, Summing, block_scatter, float32_votes
from isotrope._core.preprocess import Preprocess, weight_count_error
from isotrope._core.rounding import columns_to_check
from isotrope._core.rows import Block, Rows
from isotrope._core.scan import scan
from isotrope._core.scatter import Sample, Scatter
from isotrope._core.standardise import Standardised
from isotrope._solvers.job import Job
from isotrope._solvers.totals import OnePassTotal, Total

# These ways of filling cells read the rows more than once.
_REREADING = ("mean", "iterative")
_GOLDEN = (math.sqrt(5) - 1) / 2
_MANY_ROWS = 1 << 40


def measure(job: Job, plan: Plan, form: Form) -> Standardised:
    """Find the moments, mainly in this form if there is a choice, and standardise them."""
    if not isinstance(scatter := job.source, Scatter):
        if job.options.missing in _REREADING and not len(job.preprocess.means):
            job.passes += 1
            job.preprocess = with_means(job.preprocess, job.rows, plan.block_rows, plan.workers)
        scatter = accumulate(job, plan, form)
        if len(scatter.empty):
            job.preprocess = replace(job.preprocess, empty=scatter.empty)
    # A reference cycle would keep the data in memory after the fit, and on Windows a file locked.
    with_exponents = partial(_with_exponents, weakref.proxy(job), plan, scatter)
    job.z = Standardised(scatter, job.options, job.layout, job.scale, with_exponents)
    return job.z


def measure_columns(job: Job, plan: Plan) -> Plan:
    """Find `job.z` without a d × d matrix. Return the plan, in float64 if float32 lacks range."""
    z = measure(job, plan, "squares")
    root = math.sqrt(z.stats.n_samples)
    sizes = np.append(z.divisors, 1.0) * root
    largest = max(sizes.max(), abs(z.stats.column_means).max() * root)
    return plan if sizes.min() > 1e-12 and largest < 1e12 else replace(plan, precision="float64")


def _with_exponents(job: Job, plan: Plan, scatter: Scatter) -> Scatter:
    """Exponents slow a pass down, and only directions that are all but null need them."""
    if scatter.exponents is not None or not job.repeatable or job.z.stats.roundoff <= ROUNDOFF_64:
        return scatter
    found = accumulate(job, replace(plan, precision="float64"), "squares", exponents=True)
    return replace(scatter, exponents=found.exponents, n_exponents=found.n_exponents)


def accumulate(job: Job, plan: Plan, form: Form, *, exponents: bool = False) -> Scatter:
    """Return the moments of the job's rows: the columns' "squares", a "product" or a "factor"."""
    rows, options = job.rows, job.options
    how = Summing(form, plan.precision, options.center_rows, options.scaling == "maxabs", exponents)
    job.passes += 1
    is_one_block = job.is_viewed and job.repeatable and job.expected_rows <= plan.block_rows
    if is_one_block and isinstance(rows.matrix, np.ndarray):
        try:
            with np.errstate(all="ignore"):
                scatter = summarise_block(rows, job.preprocess, Block(rows.matrix, 0), how)
        except NotFiniteError:
            raise missing_cells_error(rows, None) from None
    else:
        new_total = Total if job.repeatable else partial(OnePassTotal, options)
        sum_part = partial(_sum_part, new_total, job.preprocess, how, plan)
        scatter = rows.reduce(sum_part, Scatter.merge)
    if scatter.n_dropped and options.missing != "drop":
        raise missing_cells_error(rows, None)
    if rows.n_originals:
        scatter.n_copies = max(scatter.n_rows - rows.n_originals, 0)
    return scatter


def _sum_part(
    new_total: Callable[[], Total], preprocess: Preprocess, how: Summing, plan: Plan, rows: Rows
) -> Scatter:
    add_rows(total := new_total(), rows, preprocess, how, plan)
    scatter = total.scatter() or Scatter.of_no_rows(rows.layout.size)
    scatter.roundoff = rows.unit_roundoff  # A stream knows it only at its end.
    return scatter


def add_rows(total: Total, rows: Rows, preprocess: Preprocess, how: Summing, plan: Plan) -> None:
    """Add each block to the total, in one pass."""
    n_blocks, n_read = -(-(rows.n_rows or 32 * plan.block_rows) // plan.block_rows), 0
    first_alone = total.start(rows, plan)

    def summarise(block: Block, summing: Summing) -> Scatter:
        checked = columns_to_check(rows.layout.size, block.start // plan.block_rows, n_blocks)
        return summarise_block(rows, preprocess, block, summing._replace(checked=checked))

    def work(block: Block) -> tuple[Block, Summing, Scatter]:
        summing = total.summing(block, how)
        return block, summing, summarise(block, summing)

    def take(result: tuple[Block, Summing, Scatter]) -> None:
        nonlocal n_read
        block, summing, part = result
        n_read += block.values.shape[0]
        if total.parts and preprocess.missing != "drop":
            _refuse_other_empty(total.parts[0], part, block)
        with rows.backend.arithmetic():
            total.add(part, block, summing, summarise)

    task = "Measuring" if how.form == "squares" else "Fitting"
    stored, size, workers = rows.as_stored(), plan.block_rows, plan.workers
    try:
        scan(stored, work, take, size=size, workers=workers, task=task, first_alone=first_alone)
    except IsotropeError as error:
        if isinstance(total, OnePassTotal):
            error.remedies = tuple(
                remedy
                for remedy in error.remedies
                if remedy.options.get("missing") not in _REREADING
            )
        raise
    if preprocess.weights is not None and n_read < len(preprocess.weights):
        raise weight_count_error(preprocess.weights, f"{n_read:,}")


def summarise_block(rows: Rows, preprocess: Preprocess, block: Block, how: Summing) -> Scatter:
    """Return one block's moments. This runs on any thread."""
    values, weights, scatter = block.values, preprocess.weights_of(block), None
    is_whole = (weights is None or weights.all()) and not len(preprocess.empty)
    if is_whole and preprocess.missing not in ("drop", "iterative"):
        scatter = block_scatter(values, how, weights, preprocess.fill)
    if scatter is None:
        values, weights, empty, incomplete, n_filled = preprocess.for_fit(
            rows, block, is_first_pass=True
        )
        if len(incomplete) and preprocess.missing != "drop":
            row = backend_of(block.values).to_numpy(block.values[incomplete[:1]])[0]
            features = np.flatnonzero(np.isnan(row))
            feature = np.append(np.setdiff1d(features, empty), features)[0]
            raise NotFiniteError(block, (block.start + int(incomplete[0]), int(feature)))
        if not values.shape[0]:
            return Scatter.of_no_rows(rows.layout.size, len(incomplete), empty)
        if (scatter := block_scatter(values, how, weights)) is None:
            raise NotFiniteError(block)
        scatter.empty, scatter.n_dropped, scatter.n_filled = empty, len(incomplete), n_filled
    scatter.roundoff = rows.unit_roundoff
    if scatter.roundoff == ROUNDOFF_64:
        votes = float32_votes(block.values)
        scatter.float32_votes = np.delete(votes, scatter.empty) if len(scatter.empty) else votes
    scatter.sample = _draw_sample(values, block.start, block.values.shape[0], rows.n_rows)
    if scatter.n_filled and values is block.values:  # The cells were filled only on their way in.
        piece = scatter.sample.pieces[0]
        np.copyto(piece, preprocess.means, "unsafe", np.isnan(piece))
    return scatter


def _draw_sample(values: Array, start: int, length: int, n_rows: int | None) -> Sample:
    """Take a block's share of the sample of `n_rows` rows. `length` counts its dropped rows too."""
    n_kept, n_features = values.shape
    # Enough rows for quantiles, as long as they cost little beside the pass.
    share = (n_rows or _MANY_ROWS) // 16
    cheap = max((1 << 17) // n_features, share, 128 * (share >= 48))
    size = max(8, min(cheap, 2048, (1 << 20) // n_features))
    if n_rows == n_kept <= size and isinstance(values, np.ndarray) and values.dtype.kind != "V":
        return Sample([values.copy()], np.zeros(n_kept), size)
    count = min(n_kept, math.ceil(size * length / (n_rows or start + length)))
    # Steps of the golden ratio visit every row once, and fall in with no period of the data.
    step = round(n_kept * _GOLDEN)
    while math.gcd(step, n_kept) > 1:
        step += 1
    turns, phase = np.arange(count), (start + 1) * _GOLDEN % 1
    chosen = values[(turns * step + int(phase * n_kept)) % n_kept]
    return Sample([backend_of(chosen).to_numpy(chosen)], (turns + phase) / n_kept, size)


def _refuse_other_empty(total: Scatter, part: Scatter, block: Block) -> None:
    """A feature that is missing in only some blocks has missing cells, and is not empty."""
    if total.n_rows and part.n_rows and (len(total.empty) or len(part.empty)):
        if len(earlier := np.setdiff1d(total.empty, part.empty)):
            raise NotFiniteError(block, (0, int(earlier[0])))
        if len(later := np.setdiff1d(part.empty, total.empty)):
            raise NotFiniteError(block, (block.start, int(later[0])))
