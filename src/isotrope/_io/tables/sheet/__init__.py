"""Grids of text cells as people lay them out, in delimited files and in workbooks."""
