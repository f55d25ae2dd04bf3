"""Open files as rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import (
    LAST_LINE,
    MISSING,
    Missing,
    ReadOptions,
    check_choice,
    whole_number,
)
from isotrope._base.wording import counted
from isotrope._core.rows import Rows
from isotrope._io.axis import along
from isotrope._io.containers.frames import frame_rows
from isotrope._io.formats.images.files import ImageRows
from isotrope._io.formats.registry import IMAGES, Format, format_of
from isotrope._io.joined import ShardRows, column_names
from isotrope._io.parts import NoRowsError
from isotrope._io.storage.change_detection import open_unchanged
from isotrope._io.storage.listing import list_files
from isotrope._io.storage.location import StrPath, below_common_folder


def read(
    paths: StrPath | Iterable[StrPath] | Any,
    *,
    columns: Sequence[str] | None = None,
    keep: Sequence[str] = (),
    rows: str | None = None,
    missing: Missing | None = None,
    transpose: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    na: Sequence[str] = (),
    skip: int | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    key: str | None = None,
    axis: int | None = None,
) -> Rows:
    """Open files or a frame, to be read block by block wherever data is expected.

    Parameters
    ----------
    paths : path, sequence of paths, frame or AnnData
        Files, folders or patterns, as paths or URLs, all of one format and with the same columns.
        A folder is read in sorted order, and "-" is a table in text on standard input.
    columns : sequence of str, optional
        The features, or the one column of vectors. By default a table's features are its vectors
        if it has any, and else its numeric columns other than ids. The rest is carried along.
    keep : sequence of str
        Numeric columns to carry to the output instead of using them as features. Both take
        patterns such as "nm_*" and ranges such as "Jan:Dec", and an exact name always wins.
    rows : str, optional
        The lines of text or of a sheet that are samples, counted from 1 and with both ends: "4:",
        ":30" or "2:10,12:". No row of numbers among them is left out.
    missing : {"error", "drop", "mean", "zero", "iterative"}, optional
        What becomes of missing cells, as in `fit`.
    transpose : bool
        Samples are the columns of a table, or lie along the last axis of an array. `columns` and
        `keep` still name the file's columns.
    encoding, delimiter, decimal : str, optional
        How text is written, where that cannot be detected.
    na : sequence of str
        Further cells that mean "missing" in a table, such as "-999". A * stands for any text, so
        "<*" matches every value below a detection limit.
    skip : int, optional
        The number of lines above the header.
    header : bool, optional
        Whether the first line names the columns.
    sheet : str or int, optional
        The sheet of a workbook.
    key : str, optional
        The array in a .npz, safetensors, MATLAB or HDF5 file that holds several matrices, or
        AnnData's layer.
    axis : int, optional
        The one axis of each file's array that holds the features, as in `fit`.

    Returns
    -------
    Rows
        `numpy.asarray` loads their features. Reading them fails if a file has changed since.

    Raises
    ------
    IsotropeError
        If a file cannot be read, the files disagree, or an option does not apply to their format.
    """
    check_choice("missing", missing, (None, *MISSING))
    check_choice("decimal", decimal, (None, ".", ","))
    options = ReadOptions(
        columns=None if columns is None else _names(columns),
        keep=_names(keep),
        rows=None if rows is None else _line_ranges(rows),
        transpose=transpose,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        na=_names(na),
        skip=None if skip is None else whole_number("skip", skip, least=0),
        header=header,
        sheet=sheet,
        key=key,
    )
    if isinstance(paths, np.ndarray) and paths.dtype.kind in "biuf":
        raise IsotropeError(
            "An array in memory needs no reading.",
            "Pass it directly: X.T makes its columns the samples, and X[:, [0, 2]] chooses some.",
        )
    if (in_memory := frame_rows(paths, options)) is not None:
        return along(in_memory, axis).with_missing(missing)
    files = open_unchanged(list_files(paths), partial(_open, options=options, axis=axis))
    return files.with_missing(missing)


def _line_ranges(given: str) -> tuple[tuple[int, int], ...]:
    """Return the first and the last line of each range, in order. An open start is 0."""
    ranges = []
    for part in str(given).replace(" ", "").split(","):
        found = re.fullmatch(r"([1-9]\d{0,15})?(:?)([1-9]\d{0,15})?", part) if part else None
        if found:
            first = int(found[1] or 0)
            ranges.append((first, int(found[3] or LAST_LINE) if found[2] else first))
        if not found or ranges[-1][0] > ranges[-1][1]:
            raise IsotropeError(
                f'"{given}" is not a range of lines, counted from 1.',
                Remedy("Put a colon between the first line and the last, as in", rows="2:30"),
            )
    return tuple(sorted(ranges))


def _names(names: Iterable[str] | float) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (str(names),)
    given = tuple(map(str, names))
    if {*given} == {"True", "False"} and len(given) > 2:
        raise IsotropeError(
            "columns and keep take names, not a mask.",
            "Give those that it chooses, as in frame.columns[mask] or adata.var_names[mask].",
        )
    return given


def _open(files: Sequence[Path], options: ReadOptions, axis: int | None) -> Rows:
    kind = format_of(files[0], options)
    for file in files[1:]:
        if format_of(file, options) is not kind:
            raise IsotropeError(
                f"{files[0]} and {file} are in different formats.",
                f"Name only the files of one format.{_commonest_pattern(files)}",
            )
    kind.check(options, files[0])
    if kind is IMAGES:
        return along(ImageRows(files), axis)
    if len(files) == 1:
        return along(kind.open(files[0], options), axis)
    return ShardRows((file, along(rows, axis)) for file, rows in _shards(files, kind, options))


def _commonest_pattern(files: Sequence[Path]) -> str:
    ((suffix, count),) = Counter(file.suffix for file in files).most_common(1)
    folder = files[0].absolute()
    for _ in below_common_folder(files)[0]:
        folder = folder.parent
    pattern = f'"{folder / "**" / "*"}{suffix}"'
    return f" The pattern {pattern} gives {counted(count, 'file')} of these." if suffix else ""


def _shards(
    files: Sequence[Path], kind: Format, options: ReadOptions
) -> Iterator[tuple[Path, Rows]]:
    """Open each file, except the empty ones that a finished job leaves beside its others."""
    columns: set[str] | None = None
    empty: list[tuple[Path, NoRowsError]] = []
    for file in files:
        try:
            rows = kind.open(file, options)
        except NoRowsError as error:
            empty.append((file, error))
            continue
        columns = columns or column_names(rows)
        yield file, rows
    for file, refusal in empty:
        names = set(refusal.names)
        is_complete = names == columns if names else (file.parent / "_SUCCESS").exists()
        if columns is None or not is_complete:
            raise refusal
