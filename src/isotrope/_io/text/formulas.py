"""Keep text that looks like a formula from being run by a spreadsheet, and undo that exactly.

Such a cell gains a leading apostrophe. So does one that already has apostrophes before a formula,
so that removing one always restores the original.
"""

from typing import Any

import pyarrow.compute as pc

# A sign followed only by what numbers and ids are made of cannot call anything.
_FORMULA = r"^'*([\t\r]|\s*[=@＝＠]|\s*[-+＋－].*[^\pL\pN_.,% -])"
_EXPONENT = r"^'*[-+][\d.]+[eE]\+\d+$"


def escape(cells: Any) -> Any:
    """Put an apostrophe before each string that a spreadsheet would run."""
    return pc.if_else(_is_formula(cells), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unescape(cells: Any) -> Any:
    """Undo `escape`."""
    marked = pc.starts_with(cells, "'")
    if not pc.any(marked).as_py():
        return cells
    return pc.if_else(pc.and_(marked, _is_formula(cells)), pc.utf8_slice_codeunits(cells, 1), cells)


def _is_formula(cells: Any) -> Any:
    return pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _EXPONENT)
    )
