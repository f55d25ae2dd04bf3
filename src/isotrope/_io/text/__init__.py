"""Delimited text: CSV, TSV and columns between spaces, plain or gzipped."""

from isotrope._io.text.reader import open_rows

__all__ = ["open_rows"]
