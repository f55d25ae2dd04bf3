"""What a sample says about columns of text: which hold numbers, and with what decimal mark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isotrope._io.numbers import Mask, matches, parse_numbers


@dataclass(frozen=True)
class Survey:
    """One entry for each column.

    Attributes
    ----------
    numbers, texts : int array
        How many cells hold a number under either decimal mark, and how many hold other text.
    codes : bool array
        Whether the cells are strings of digits that a number would not keep, such as 007.
    lean : int array
        The cells that only a decimal point explains, less those that only a decimal comma does.
    """

    numbers: Any
    texts: Any
    codes: Mask
    lean: Any

    @property
    def numeric(self) -> Mask:
        """Whether at least half of what a column holds is numbers."""
        return np.asarray((self.numbers >= np.maximum(self.texts, 1)) & ~self.codes)

    def decimals(self, usual: str | None) -> list[str | None]:
        """Each column's decimal mark: its own, or else that of the table, or else the usual one."""
        marks = {1: ".", -1: ",", 0: usual}
        overall = np.sign(self.lean[self.numeric].sum())
        return [marks[sign or overall] for sign in np.sign(self.lean).tolist()]


def survey(columns: Sequence[Any]) -> Survey:
    """Look over Arrow arrays of strings, all in one go because there may be thousands."""
    cells = join_text(columns)
    owner = np.repeat(np.arange(len(columns)), [len(column) for column in columns])

    def count(chosen: Mask) -> Any:
        return np.bincount(owner[chosen], minlength=len(columns))

    point, comma = parse_numbers(cells, "."), parse_numbers(cells, ",")
    numbers = count(point.found | comma.found)
    digits = matches(cells, r"^\d+$")
    lengths = pc.binary_length(cells).fill_null(0).to_numpy()
    widest = np.zeros(len(columns), int)
    np.maximum.at(widest, owner[digits], lengths[digits])
    one_width = count(digits & (lengths == widest[owner])) == numbers
    lossy = count(matches(cells, r"^(0\d+|\d{17,})$"))
    return Survey(
        numbers=numbers,
        texts=count(point.text & comma.text),
        codes=(count(digits) == numbers) & (lossy > np.where(one_width, 0, numbers // 2)),
        lean=count(point.found & comma.text) - count(comma.found & point.text),
    )


def join_text(columns: Sequence[Any]) -> Any:
    """Join Arrow arrays of any string type, chunked or not, into one."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    if {chunk.type for chunk in chunks} not in ({pa.string()}, {pa.large_string()}):
        chunks = [chunk.cast(pa.large_string()) for chunk in chunks]
    return pa.concat_arrays(chunks or [pa.array([], pa.string())])
