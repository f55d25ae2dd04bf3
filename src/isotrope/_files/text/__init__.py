"""Delimited text: CSV, TSV and columns between spaces, plain or gzipped."""

from isotrope._files.text.reader import open_rows

__all__ = ["open_rows"]
