"""What each column of an Arrow table holds, judged by its type and its first cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._errors import IsotropeError
from isotrope._io.numbers import is_missing, parse_numbers
from isotrope._io.options import ReadOptions
from isotrope._io.survey import common_unit, join_text, survey, without_unit

_SAMPLE_CELLS = 100_000


@dataclass(frozen=True)
class Column:
    """Whether a column holds quantities and, if it is stored as text, how they are written.

    `words` is the row and the content of the first cell of a column that holds mostly words.
    """

    numeric: bool
    decimal: str | None = None
    unit: str | None = None
    words: tuple[int, str] | None = None


def describe_columns(
    types: Sequence[Any],
    matters: Sequence[bool],
    batches: Callable[[int], Iterator[Any]],
    options: ReadOptions,
) -> list[Column]:
    """Describe every column. One that `matters` is read for as long as it stays empty."""
    if options.decimal not in (None, ".", ","):
        raise IsotropeError(f'--decimal takes "." or ",", not "{options.decimal}".')
    columns = [Column(_is_number(kind)) for kind in types]
    texts = [at for at, kind in enumerate(types) if is_text(kind)]
    wide = [at for at, kind in enumerate(types) if kind in (pa.int64(), pa.uint64())]
    starts, samples = _first_cells(texts + wide, matters, batches)
    for at in wide:
        # Integers that float64 would round are ids or times, not measurements.
        columns[at] = Column((pc.max(samples[at]).as_py() or 0) <= 2**53)
    wordy = np.compress(~survey([samples[at] for at in texts]).numeric, texts).tolist()
    units = {at: unit for at in wordy if (unit := common_unit(samples[at]))}
    found = survey([without_unit(samples[at], units.get(at)) for at in texts])
    facts = zip(texts, found.numeric, found.codes, found.decimals(options.delimiter), strict=True)
    for at, numeric, codes, decimal in facts:
        words = None if numeric or codes else _first_word(samples[at], starts[at])
        columns[at] = Column(bool(numeric), options.decimal or decimal, units.get(at), words)
    return columns


def stored_dtype(kind: Any, place: str) -> np.dtype[Any]:
    """Return the type of a feature's values, which is floating because any cell may be null."""
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind.byte_width <= 2):
        return np.dtype(np.float32)
    if _is_number(kind) or is_text(kind) or pa.types.is_null(kind):
        return np.dtype(np.float64)
    raise IsotropeError(
        f"{place} holds {kind}, not numbers.\nConvert it, or leave it out of the features."
    )


def is_text(kind: Any) -> bool:
    """Whether an Arrow type is one of the string types."""
    return any(
        test(kind)
        for test in (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    )


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _first_cells(
    wanted: list[int], matters: Sequence[bool], batches: Callable[[int], Iterator[Any]]
) -> tuple[dict[int, int], dict[int, Any]]:
    """Return the row at which each column's sample starts, and the sample."""
    starts = dict.fromkeys(wanted, 0)
    samples = dict.fromkeys(wanted, pa.array([], pa.string()))
    size = int(np.clip(_SAMPLE_CELLS // max(1, len(wanted)), 20, 5000))
    start = 0
    for batch in filter(len, batches(max(size, 1000))) if wanted else ():
        for at in wanted:
            starts[at], samples[at] = start, batch.column(at)
            # A sample that begins at the column's first value says the most.
            if _begins_empty(samples[at]):
                first = int(is_missing(join_text([samples[at]])).argmin())
                starts[at], samples[at] = start + first, samples[at][first:]
            samples[at] = samples[at][:size]
        wanted = [at for at in wanted if matters[at] and _begins_empty(samples[at])]
        start += batch.num_rows
        if not wanted:
            break
    return starts, samples


def _begins_empty(cells: Any) -> bool:
    if not is_text(cells.type):
        return False
    first = cells[0].as_py() or ""
    return not first[-1:].isdigit() and bool(is_missing(pa.array([first]))[0])


def _first_word(sample: Any, start: int) -> tuple[int, str] | None:
    rows = np.flatnonzero(parse_numbers(join_text([sample]), None).text).tolist()
    return (start + rows[0], sample[rows[0]].as_py()) if rows else None
