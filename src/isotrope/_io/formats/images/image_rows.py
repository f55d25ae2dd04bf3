"""Whole image files as samples."""

import copy
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from isotrope._core.rows import Block, Rows, Schema
from isotrope._io.formats.images.image_files import stack_of_file
from isotrope._io.formats.images.stacks import common_format, describe_size, require_alike
from isotrope._io.storage.location import below_common_folder, locate

_FILES_PER_PART = 1024


class ImageRows(Rows):
    """Image files of one size and depth, of which only the headers are read at first.

    The carried column "file" holds each file's name. Where the files lie in several folders, it
    holds the path from the folder that contains them all, so that equal names stay apart.
    """

    schema = Schema(is_table=True, carried_names=("file",), carries_first=True)

    def __init__(self, paths: Sequence[Path], *, gray: bool = False) -> None:
        self.paths = tuple(map(locate, paths))
        self.gray = gray
        self.stacks = [stack_of_file(path) for path in self.paths]
        self._format = common_format(self.stacks, gray=gray)
        require_alike(
            self.stacks,
            lambda stack: f"is {describe_size(stack.size)}",
            "Whole images must have one size. Resize them, or work on patches with --patch "
            "(isotrope.patches in Python).",
        )
        self.layout = self._format.layout(self.stacks[0].size, "image")
        self.dtype = self._format.dtype
        self.n_rows = len(self.paths)

    def blocks(self, size: int) -> Iterator[Block]:
        import pyarrow as pa

        for start in range(0, len(self.stacks), size):
            stacks = self.stacks[start : start + size]
            values = np.empty((len(stacks), *stacks[0].size, self._format.channels), self.dtype)
            for row, stack in enumerate(stacks):
                values[row] = self._format.convert(stack.load()[0])
            carried = pa.table({"file": self._files[start : start + size]})
            yield Block(values.reshape(len(stacks), -1), start, carried)

    def split(self) -> Sequence[Rows]:
        files, parts = self._files, []
        for start in range(0, len(files), _FILES_PER_PART):
            part, chosen = copy.copy(self), slice(start, start + _FILES_PER_PART)
            part.paths, part.stacks = self.paths[chosen], self.stacks[chosen]
            part._files, part.n_rows = files[chosen], len(part.paths)
            parts.append(part)
        return parts

    @cached_property
    def _files(self) -> list[str]:
        return _names(self.paths)

    def place(self, row: int, feature: int) -> str:
        y, x = divmod(feature // self._format.channels, self.layout.shape[1])
        return self.stacks[row].place(0, y, x)


def _names(paths: Sequence[Path]) -> list[str]:
    names = map("/".join, below_common_folder(paths))
    # Arrow takes only valid UTF-8, which a file's name need not be.
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names]
