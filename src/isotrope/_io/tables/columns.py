"""What each column of an Arrow table holds, judged by its type and its first cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._io.tables.index_columns import judge_leading
from isotrope._io.tables.numbers import is_missing, parse_numbers, without_markers
from isotrope._io.tables.roles import Verdict
from isotrope._io.tables.text_columns import census, common_unit, join_text, signs, without_unit
from isotrope._io.tables.vectors import buried_length, written_length

Select = Callable[[int, Sequence[int]], Iterator[Any]]

_SAMPLE_CELLS = 100_000
_LONGEST_NUMBER = 100
_MOST_PLACEHOLDERS = 5

_MOST_LEADING = 4


@dataclass
class Column:
    """What a column is taken for and, if it is stored as text, how its numbers are written.

    Attributes
    ----------
    unit, sign : str or None
        What follows each number, such as kg, and the currency or percent sign.
    words : (int, str) or None
        The first word and its row, where words may only stand in for numbers that come later.
    whole, long : bool
        Whether it holds integers, and whether float64 would round away their differences.
    length : int or None
        That of vectors written as text.
    buried : int
        That of vectors in a form that is not read, or 0.
    """

    verdict: Verdict
    decimal: str | None = None
    unit: str | None = None
    sign: str | None = None
    words: tuple[int, str] | None = None
    whole: bool = False
    long: bool = False
    length: int | None = None
    buried: int = 0


def describe_columns(
    names: Sequence[str],
    types: Sequence[Any],
    matters: Sequence[bool],
    select: Select,
    options: ReadOptions,
    *,
    find_index: bool,
) -> list[Column]:
    """Describe every column. One that `matters` is read for as long as it stays empty."""
    if options.decimal not in (None, ".", ","):
        raise IsotropeError(f'--decimal takes "." or ",", not "{options.decimal}".')
    columns = [
        Column(Verdict.QUANTITY if _is_number(it) else Verdict.TEXT, whole=pa.types.is_integer(it))
        for it in types
    ]
    texts = [at for at, kind in enumerate(types) if is_text(kind)]
    wide = [at for at, kind in enumerate(types) if kind in (pa.int64(), pa.uint64())]
    leading = _leading(columns, matters) if find_index else []
    nested = [at for at, kind in enumerate(types) if matters[at] and _holds_lists(kind)]
    wanted = sorted({*texts, *wide, *leading, *nested})
    starts, samples = _first_cells(wanted, matters, select, options.na)
    for at in texts:
        columns[at].length = written_length(samples[at])
    if texts:
        _describe_text(columns, {at: samples[at] for at in texts}, starts, options)
    for at in (*texts, *nested):
        if matters[at] and columns[at].verdict == Verdict.TEXT:
            columns[at].buried = buried_length(samples[at])
    for at in wide:
        _describe_integers(columns[at], samples[at])
    if find_index:
        leading = _leading(columns, matters)
        values = [_numbers(columns[at], samples[at]) for at in leading]
        for at, verdict in zip(
            leading, judge_leading([names[at] for at in leading], values), strict=False
        ):
            columns[at].verdict = verdict
    return columns


def _leading(columns: Sequence[Column], matters: Sequence[bool]) -> list[int]:
    numeric = [at for at, it in enumerate(columns) if it.verdict == Verdict.QUANTITY]
    return [at for at in numeric if matters[at]][:_MOST_LEADING]


def _numbers(column: Column, sample: Any) -> Any:
    if is_text(sample.type):
        return parse_numbers(without_unit(join_text([sample]), column.unit), column.decimal).values
    return sample.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _describe_text(
    columns: Sequence[Column], samples: dict[int, Any], starts: dict[int, int], options: ReadOptions
) -> None:
    samples = {at: _shortened(sample) for at, sample in samples.items()}
    found = census(list(samples.values()))
    wordy = np.compress(~found.numeric, list(samples)).tolist()
    units = {at: unit for at in wordy if (unit := common_unit(samples[at]))}
    if units:
        found = census([without_unit(it, units.get(at)) for at, it in samples.items()])
    decimals, numeric = found.decimals(options.delimiter), found.numeric
    for index, (at, sample) in enumerate(samples.items()):
        column = columns[at]
        column.decimal, column.unit = options.decimal or decimals[index], units.get(at)
        column.whole = bool(found.whole[index])
        if found.signed[index] and numeric[index]:
            column.sign = signs(sample).drop_null()[0].as_py()
        if found.codes[index]:
            column.verdict = Verdict.LABEL
        elif numeric[index] or column.unit:
            column.verdict = Verdict.QUANTITY
        elif found.numbers[index] or len(sample.unique()) <= _MOST_PLACEHOLDERS:
            column.words = _first_word(sample, starts[at])
        if column.whole and found.long[index]:
            _describe_integers(column, sample)


def _shortened(sample: Any) -> Any:
    if not pa.types.is_string(sample.type):
        sample = sample.cast(pa.large_string())
    is_prose = sample.nbytes > _LONGEST_NUMBER * len(sample)
    return pc.utf8_slice_codeunits(sample, 0, _LONGEST_NUMBER) if is_prose else sample


def _describe_integers(column: Column, sample: Any) -> None:
    sizes = np.abs(_numbers(column, sample))
    sizes = np.sort(sizes[np.isfinite(sizes)])
    if not len(sizes) or sizes[-1] <= 2**53:
        return
    # Rounding is harmless unless the values lie close together, far from zero.
    column.long = bool(2 * sizes[len(sizes) // 4] > sizes[3 * len(sizes) // 4] > 2**53)
    if column.long or not is_text(sample.type):
        column.verdict = Verdict.LONG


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


def _holds_lists(kind: Any) -> bool:
    return pa.types.is_nested(kind) and "list<" in str(kind)


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _first_cells(
    wanted: list[int], matters: Sequence[bool], select: Select, markers: Sequence[str]
) -> tuple[dict[int, int], dict[int, Any]]:
    """Return the row at which each column's sample starts, and the sample."""
    starts = dict.fromkeys(wanted, 0)
    samples = dict.fromkeys(wanted, pa.array([], pa.string()))
    size = int(np.clip(_SAMPLE_CELLS // max(1, len(wanted)), 20, 5000))
    start, unseen = 0, set(wanted)
    for batch in filter(len, select(max(size, 1000), wanted)) if wanted else ():
        for at, cells in zip(wanted, batch.columns, strict=True):
            if at not in unseen:
                continue
            is_marked = markers and is_text(cells.type)
            sample = without_markers(join_text([cells]), markers) if is_marked else cells
            # A sample that begins at the column's first value says the most.
            first = int(_empty_cells(sample).argmin()) if _begins_empty(sample) else 0
            starts[at], samples[at] = start + first, sample[first : first + size]
        unseen = {at for at in unseen if matters[at] and _begins_empty(samples[at])}
        start += batch.num_rows
        if not unseen:
            break
    return starts, samples


def _empty_cells(cells: Any) -> Any:
    return is_missing(join_text([cells])) if is_text(cells.type) else np.asarray(cells.is_null())


def _begins_empty(cells: Any) -> bool:
    if not is_text(cells.type):
        return pa.types.is_nested(cells.type) and not cells[0].is_valid
    first = cells[0].as_py() or ""
    return not first[-1:].isdigit() and bool(is_missing(pa.array([first]))[0])


def _first_word(sample: Any, start: int) -> tuple[int, str] | None:
    rows = np.flatnonzero(parse_numbers(join_text([sample]), None).text).tolist()
    word = sample[rows[0]].as_py() if rows else ""
    return (start + rows[0], word) if 0 < len(word) < _LONGEST_NUMBER else None
