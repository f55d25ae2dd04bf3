"""The options for reading files, shared by `isotrope.read` and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. None leaves the choice to the reader."""

    columns: Sequence[str] | None = None
    keep: Sequence[str] = ()
    transpose: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    na: Sequence[str] = ()
    skip: int | None = None
    header: bool | None = None
    sheet: str | int | None = None
    key: str | None = None
