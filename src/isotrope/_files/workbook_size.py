"""Refuse a workbook that would not fit in memory, before the parser allocates for it."""

import re
import zipfile
from pathlib import Path

from isotrope._base.errors import IsotropeError

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 30_000_000
_DECLARED = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*><(?:v|f|is)\b')
_REMEDY = "Save the table as CSV, which is read at any size. Show all its digits first."


def check_size(path: Path) -> None:
    """Check the unpacked size, and the rectangle that each sheet's values span."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise IsotropeError(
                f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES >> 30} GiB.\n{_REMEDY}"
            )
        for name in archive.namelist():
            with archive.open(name) as member:
                head = member.read(4096)
                # Formatting alone inflates the declared range, so a large one is measured.
                if _span(_DECLARED, head)[0] > MAX_CELLS:
                    _check_values(path, head + member.read())


def _check_values(path: Path, sheet: bytes) -> None:
    cells, corner = _span(_FILLED, sheet)
    if cells > MAX_CELLS:
        raise IsotropeError(
            f"{path} has a sheet whose values reach to {corner}, and the limit is {MAX_CELLS:,} "
            f"cells.\nDelete any stray cell far from the table. {_REMEDY}"
        )


def _span(pattern: re.Pattern[bytes], xml: bytes) -> tuple[int, str]:
    """Return the size and the far corner of the range from A1 that holds the matched cells."""
    letters, rows = b"", 0
    for cell in pattern.finditer(xml):
        letters = max(letters, cell[1], key=lambda column: (len(column), column))
        rows = max(rows, int(cell[2]))
    columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
    return columns * rows, f"{letters.decode()}{rows}"
