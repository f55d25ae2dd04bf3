"""Say what is wrong with a file: it is damaged, or not what its name says."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isotrope._base.errors import IsotropeError

# How files start: first the formats that are read, by their suffix.
_READ = {
    ".parquet": rb"PAR1[\0-\x08\x15\x19]",
    ".npy": rb"\x93NUMPY",
    ".arrow": rb"ARROW1\0\0",
    ".h5": rb"\x89HDF",
    ".mat": rb"MATLAB \d\.\d MAT-file",
}
_SAVE = "save the matrix as .npy, or with scipy.sparse.save_npz"
# Then the others, by their starts or suffixes. Taken for tables, most would give wrong numbers.
_NOT_READ = (
    (
        rb"version https://git-lfs",
        (),
        "a Git LFS pointer, not the data. Fetch the data with: git lfs pull",
    ),
    (
        rb"(?i)%%MatrixMarket",
        (".mtx",),
        f"a Matrix Market file, not a table.\nLoad it with scipy.io.mmread, and {_SAVE}.",
    ),
    (
        rb"[-+.\d]+( qid:\d+)?( \d+:[-+.\deE]+){2,} *([\r\n]|[\d:]*$)",
        (".svm", ".libsvm", ".svmlight"),
        "in LIBSVM's format, not a table.\nLoad it with sklearn.datasets.load_svmlight_file, and "
        f"{_SAVE}.",
    ),
    (
        # Neither one object above a table, nor one in its first cell.
        rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:(?![^\n]*\}(\t|\s*\n\s*[^{\s\]]))',
        (".json",),
        "JSON, not a table in text.\nIf each line is a row, give it a name that ends in .jsonl. "
        "Otherwise load it with pandas.read_json, and save it with to_parquet.",
    ),
    (
        rb"(?i)\s*<(!doctype html|html|table|\?xml)",
        (),
        "a web page or XML, not a table in text.\nIf it shows the table, open it in a spreadsheet "
        "and save it as .xlsx. Otherwise download the data again.",
    ),
)


def mistaken_format(path: Path, head: bytes, suffix: str) -> str | None:
    """Say what a file that starts with `head` is, if it is known not to be a `suffix` file."""
    for start, suffixes, description in _NOT_READ:
        if suffix in suffixes or re.match(start, head.removeprefix(b"\xef\xbb\xbf")):
            return f"{path} is {description}"
    actual = next((name for name, start in _READ.items() if re.match(start, head)), suffix)
    if actual == suffix:
        return None
    return f"{path} is really a {actual} file. Rename it so that it ends in {actual}."


@contextmanager
def parsing(path: Path, suffix: str) -> Iterator[None]:
    """Report what goes wrong while a library parses `path` as the format that `suffix` names."""
    try:
        yield
    except IsotropeError:
        raise
    except MemoryError as error:
        raise IsotropeError(
            f"{path} claims more data than memory holds.\n"
            "If it is not damaged, split it into shards, or save it as .npy or Parquet."
        ) from error
    # Parsers fail on damaged bytes in ways of their own: IndexError, TokenError, zlib.error ...
    except Exception as error:
        raise IsotropeError(_diagnosis(path, suffix, error)) from error


def _diagnosis(path: Path, suffix: str, error: Exception) -> str:
    try:
        with path.open("rb") as file:
            head = file.read(256)
    except OSError as failure:
        return f"Could not read {path}: {failure.strerror}. Check its name and permissions."
    if not head:
        return f"{path} is empty. Write or download it again."
    return mistaken_format(path, head, suffix) or (
        f"{path} is cut short, damaged or not a {suffix} file ({error!s:.200}).\n"
        "Write or download it again."
    )
