"""One threaded pass over a source."""

from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from isotrope._base.progress import progress_bar
from isotrope._base.threads import allowed_threads, for_each, sharing_cores
from isotrope._core.missing import NotFiniteError, find_missing, missing_cells_error
from isotrope._core.rows import Block, Rows

R = TypeVar("R")

_APPLYING = ("Transforming", "Scoring")


def scan(
    rows: Rows,
    work: Callable[[Block], R],
    take: Callable[[R], object],
    *,
    size: int,
    task: str,
    workers: int | None = None,
    first_alone: bool = False,
) -> None:
    """Call `take(work(block))` for each block of `size` rows, in order.

    By default there are as many workers as the caller allows. With `first_alone`, they start only
    once the first block has been taken.
    """

    def guarded_work(block: Block) -> tuple[R, int]:
        with rows.backend.arithmetic():
            return work(block), block.values.shape[0]

    def counted_take(result: tuple[R, int]) -> None:
        take(result[0])
        advance(result[1])

    workers = 1 if rows.backend.is_parallel else workers or allowed_threads()
    try:
        if rows.resident and (rows.n_rows or size + 1) <= size:
            # One block needs neither threads nor a bar, which would cost as much as a small fit.
            for block in rows.blocks(size):
                take(guarded_work(block)[0])
            return
        with progress_bar(task, rows.n_rows, "rows") as advance:
            blocks = iter(rows.blocks(size))
            with sharing_cores(workers if first_alone else 1):
                for_each(islice(blocks, first_alone), guarded_work, counted_take, 1)
            for_each(blocks, guarded_work, counted_take, workers)
    except NotFiniteError as error:
        if (cell := error.cell) is None:
            at_rows, at_features = find_missing(rows, error.block)
            cell = error.block.start + int(at_rows[0]), int(at_features[0])
        raise missing_cells_error(rows, cell, has_model=task in _APPLYING) from None
