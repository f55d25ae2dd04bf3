"""The data rows below a heading."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from isotrope._errors import IsotropeError
from isotrope._io.options import ReadOptions
from isotrope._io.sheet.filler import FOOTER_ROWS, filler_rows, footer_rows
from isotrope._io.sheet.heading import Heading
from isotrope._io.sheet.records import Chunk
from isotrope._io.table import ArrowRows


class SheetRows(ArrowRows):
    """Rows of text cells, which a subclass supplies in `chunks`.

    Without a header, the columns are called 1, 2, 3 and so on.
    """

    line_word = "line"

    def __init__(self, source: str, heading: Heading, options: ReadOptions) -> None:
        self.source = source
        self.heading = heading
        names = heading.names or [str(at + 1) for at in range(heading.width)]
        schema = pa.schema([(name, pa.string()) for name in names])
        super().__init__(source, schema, options, named=heading.names is not None)

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """Yield everything from the first line of data onwards."""

    def batches(self, size: int) -> Iterator[Any]:
        return (chunk.batch for chunk in self._data())

    def locate(self, row: int) -> str:
        # Only errors read the file again, which saves keeping a number for every row.
        for chunk in self._data():
            if row < len(chunk.lines):
                return f"{self.line_word} {chunk.lines[row]}"
            row -= len(chunk.lines)
        return "past the end"

    def _data(self) -> Iterator[Chunk]:
        # A footer may span two chunks, so one is held back while a short one follows it.
        held: list[Chunk] = []
        for chunk in self._filled():
            if len(chunk.lines) > FOOTER_ROWS:
                yield from map(self._checked, held)
                held = []
            elif len(held) == 2:
                yield self._checked(held.pop(0))
            held.append(chunk)
        if held:
            last = Chunk.join(held) if len(held) == 2 else held[0]
            yield self._checked(last.without(footer_rows(last, self.heading, self._filled)))

    def _filled(self) -> Iterator[Chunk]:
        chunks = (chunk.without(filler_rows(chunk, self.heading)) for chunk in self.chunks())
        return (chunk for chunk in chunks if len(chunk.lines))

    def _checked(self, chunk: Chunk) -> Chunk:
        ragged = np.flatnonzero(chunk.fields != self.heading.width)
        if len(ragged):
            raise IsotropeError(
                f"{self.source}, {self.line_word} {chunk.lines[ragged[0]]} has "
                f"{chunk.fields[ragged[0]]} fields, but the table has {self.heading.width}.\n"
                "Correct the row: a cell that holds the delimiter needs quotes, and an empty one "
                "its delimiter. If this is the last row, the file may be cut short."
            )
        return chunk
