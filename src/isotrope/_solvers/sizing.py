"""The blocks and threads of a plan, within the memory limit."""

import math

from isotrope._base.request import Precision, Request

FEWEST_ROWS = 16


def precisions(request: Request) -> list[Precision]:
    """Return the floats to try the products in, the cheapest first."""
    is_worth_it = request.narrow and request.repeatable and not request.thorough
    return ["float32", "float64"] if is_worth_it else ["float64"]


def product_cost(request: Request) -> float:
    """Return the cost of the smaller symmetric product, ZᵀZ or ZZᵀ."""
    each = (
        2.0 if not request.narrow else 0.45 if request.kernels and request.density is None else 1.0
    )
    return request.rows * request.n_features * request.width * each


def within_memory(
    request: Request, rows: int, fixed: int, per_worker: int, row_bytes: int
) -> tuple[int, int, int]:
    """Return block rows, workers and bytes, giving up rows and then workers to fit the limit."""
    if not request.resident:
        row_bytes += math.ceil(3 * request.n_features * request.itemsize * (request.density or 1))
    rows = max(rows, request.block_values // request.n_features)
    if request.n_rows is not None and request.n_rows > rows:
        # An even number of equal blocks leaves no thread idle at the end.
        rows = -(-request.n_rows // (2 * -(-request.n_rows // (2 * rows))))
    rows = max(1, min(rows, request.rows))
    workers = request.threads
    while (memory := fixed + workers * (per_worker + rows * row_bytes)) > request.memory:
        if rows > 1024 or (workers == 1 and rows > FEWEST_ROWS):
            rows //= 2
        elif workers > 1:
            workers -= 1
        else:
            break
    return rows, workers, memory
