"""Arrow columns whose cells are vectors, or arrays nested to any depth, or vectors as text."""

import math
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._backends import output_type
from isotrope._io.tables import numbers
from isotrope._io.tables.numbers import is_missing, matches
from isotrope._io.tables.table import CellError

_LISTS = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)
_SPARK_FIELDS = ["type", "size", "indices", "values"]
_REMEDY = "Correct or remove the row, or take the features from other columns."
_SCALAR_TYPE = r"np\.[a-z]+\d+\(([^)]*)\)"  # As a list prints NumPy's numbers.
# As a lone tensor or array prints itself: tensor([0.1, 0.2], device='cuda:0').
_CALL, _ARGUMENTS = r"\s*(?:tensor|array)\(", r"(?:,\s*\w+=[^\]]*)?\)"
_OPENING, _CLOSING = rf"^({_CALL})?\s*[\[{{]", rf"([\]}}]|\]{_ARGUMENTS})\s*$"
_ELEMENTS = r"([-+\d.e,\s\[\]{}…]|nan|inf|null|none|np\.[a-z]+\d+\(|\))*"
WRITTEN = rf"(?i){_OPENING}{_ELEMENTS}({_CLOSING}|[.…]\s*$)"
# Without brackets, it takes many numbers to tell a vector from a pair of coordinates or a date.
_JOINED = r"(?i)^\s*(-?\d+\.\d+(e[-+]?\d+)?([,\s]+|$)){8,}$"
_ABBREVIATED = r"\.\.\.|…"
_LONG_LIST = re.compile(r"""\[(?:[-+\d.eE"' ]+,){7,}[-+\d.eE"' ]+\]""")
# Whole numbers are rather ids or tokens, unless they are many and small, as in int8.
_BYTES = re.compile(r"(\D+\d{1,3}){32,}\D+")


def written_length(sample: Any) -> int | None:
    """Return the length of the vectors in a column of text, and None if it holds other things.

    It is 0 for lists that are rather tags or tokens, because their lengths vary.
    """
    first = (sample[0].as_py() or "") if len(sample) else ""
    if not re.match(_OPENING, first) and not re.match(_JOINED, first):
        return None
    cells = sample[:50].cast(pa.large_string())
    cells = cells.filter(~is_missing(cells))
    cells = cells.filter(written := matches(cells, WRITTEN) | matches(cells, _JOINED))
    if written.mean() <= 0.5 or not matches(cells, r"\d").any():
        return None
    if matches(cells, _ABBREVIATED).any():
        return sys.maxsize  # Long enough to be chosen, and then refused by name.
    lengths, counts = np.unique(_split(cells).value_lengths(), return_counts=True)
    least = 0.5 if matches(cells, r"\.").any() else 0.9
    return int(lengths[counts.argmax()]) if counts.max() >= least * len(cells) else 0


def buried_length(sample: Any) -> int:
    """Return the length of vectors that lie inside objects or are lists of quoted numbers, or 0."""
    found = [_LONG_LIST.search(str(cell)) for cell in sample.drop_null()[:10].to_pylist()]
    lists = [
        match[0] for match in found if match and ("." in match[0] or _BYTES.fullmatch(match[0]))
    ]
    lengths = {text.count(",") + 1 for text in lists}
    return lengths.pop() if len(lengths) == 1 and 2 * len(lists) > len(found) else 0


def as_lists(cells: Any, markers: Sequence[str]) -> Any:
    """Turn text such as [0.1,0.2], [0.1 0.2] and {0.1,0.2} into lists. Other cells stay."""
    if not numbers.is_text(cells.type):
        return cells
    cells = cells.cast(pa.large_string())
    if (short := matches(cells, _ABBREVIATED)).any():
        raise CellError(
            'the vector is abbreviated with "...", so most of its values are lost.',
            "Export it again as Parquet, or from lists: array.tolist().",
            row=int(short.argmax()),
        )
    lists = _split(cells)
    words = lists.flatten()
    parsed = numbers.parse_numbers(numbers.without_markers(words, markers), ".")
    if parsed.text.any():
        index = int(parsed.text.argmax())
        row = pc.list_parent_indices(lists)[index].as_py()
        raise CellError(f'"{words[index]!s:.60}" is not a number.', _REMEDY, row=row)
    if (cut := matches(cells, _OPENING) & ~matches(cells, _CLOSING)).any():
        raise CellError("the vector has no closing bracket.", _REMEDY, row=int(cut.argmax()))
    return pa.ListArray.from_arrays(lists.offsets, parsed.values, mask=pa.array(is_missing(cells)))


def _split(cells: Any) -> Any:
    if matches(cells, f"^{_CALL}").any():
        cells = pc.replace_substring_regex(cells, rf"^{_CALL}|(\]){_ARGUMENTS}\s*$", r"\1")
    if matches(cells, r"np\.").any():
        cells = pc.replace_substring_regex(cells, _SCALAR_TYPE, r"\1")
    spaced = numbers.translate(cells.fill_null(""), b",[]{}", b"     ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced))


def element_type(kind: Any) -> np.dtype[Any] | None:
    """Return the type of the numbers in a column of vectors, or None for any other column."""
    kind = getattr(kind, "storage_type", kind)
    if _is_spark_vector(kind):
        return np.dtype(np.float64)
    if not isinstance(kind, _LISTS):
        return None
    inner = kind.value_type
    if pa.types.is_floating(inner) or pa.types.is_integer(inner) or pa.types.is_boolean(inner):
        dtype: np.dtype[Any] = np.dtype(inner.to_pandas_dtype())
        return dtype
    return np.dtype(np.float64) if pa.types.is_decimal(inner) else element_type(inner)


def first_shape(cells: Any) -> tuple[int, ...]:
    """Return the shape of the first cell. Without one, a length that the type leaves open is 0."""
    if isinstance(cells.type, pa.FixedShapeTensorType):
        stored = cells.type.shape
        return tuple(stored[axis] for axis in cells.type.permutation or range(len(stored)))
    cells = _stored_lists(cells)
    shape = []
    while isinstance(cells.type, _LISTS):
        inner = cells[:1].flatten()
        if len(cells) and not len(inner):
            raise CellError("the vector is null or empty.", _REMEDY, row=0)
        shape.append(len(inner) or getattr(cells.type, "list_size", 0))
        cells = inner
    return tuple(shape)


def unpack(cells: Any, shape: tuple[int, ...]) -> Any:
    """Return cells of one `shape` as an (m, d) matrix, without a copy. A null element is NaN."""
    count, kind, dtype = len(cells), cells.type, element_type(cells.type)
    is_tensor = isinstance(kind, pa.FixedShapeTensorType)
    lengths = (math.prod(shape),) if is_tensor else shape
    cells = _stored_lists(cells)
    for length in lengths:
        # Flattening skips null cells and ignores lengths, which would misalign the rows.
        found = _to_numpy(cells.value_lengths())
        if (found != length).any():
            index = int(np.argmax(found != length))
            wrong = f"has {found[index]:.0f} values, not {length} as in the first row"
            cause = "is null" if np.isnan(found[index]) else wrong
            raise CellError(f"the vector {cause}.", _REMEDY, row=index // (len(cells) // count))
        cells = cells.flatten()
    if dtype is not None and not pa.types.is_floating(cells.type):
        needs_nan = cells.null_count or pa.types.is_decimal(cells.type)
        cells = cells.cast(output_type(dtype).name, safe=False) if needs_nan else cells
    values = _to_numpy(cells)
    if is_tensor and kind.permutation:
        values = values.reshape(count, *kind.shape).transpose(0, *np.add(kind.permutation, 1))
    return values.reshape(count, math.prod(shape))


def _to_numpy(cells: Any) -> Any:
    """View numbers in NumPy. Arrow's own method would import pandas to do it."""
    if cells.null_count or pa.types.is_boolean(cells.type):
        return cells.to_numpy(zero_copy_only=False)
    return np.from_dlpack(cells)


def _is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_FIELDS


def _stored_lists(cells: Any) -> Any:
    """Unwrap an extension type, and spell out Spark's vectors, of which any may be sparse."""
    cells = getattr(cells, "storage", cells)
    if not _is_spark_vector(cells.type):
        return cells
    _, sizes, indices, values = cells.flatten()
    if sizes.null_count == len(cells):
        return values
    counts = values.value_lengths().fill_null(0).to_numpy()
    is_sparse = sizes.is_valid().to_numpy(zero_copy_only=False)
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    rows = np.repeat(np.arange(len(cells)), counts)
    positions = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    positions[is_sparse[rows]] = indices.flatten().to_numpy()
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + positions] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, dense, mask=cells.is_null())
