"""Say what is wrong with a file: it is damaged, or not what its name says."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isotrope._base.errors import IsotropeError

REPLACE_IT = "Write or download it again."

# How files start: first the formats that are read, by their suffix.
_READ = {
    ".parquet": rb"PAR1[\0-\x08\x15\x19]",
    ".npy": rb"\x93NUMPY",
    ".arrow": rb"ARROW1\0\0",
    ".h5": rb"\x89HDF",
    ".mat": rb"MATLAB \d\.\d MAT-file",
}
_SAVE = "save the matrix as .npy, or with scipy.sparse.save_npz"
# Then the others: their starts, suffixes, names and conversions. Most would misread as tables.
_NOT_READ = (
    (
        rb"version https://git-lfs",
        (),
        "a Git LFS pointer, not the data",
        "Fetch the data with: git lfs pull",
    ),
    (
        rb"(?i)%%MatrixMarket",
        (".mtx",),
        "a Matrix Market file, not a table",
        f"Load it with scipy.io.mmread, and {_SAVE}.",
    ),
    (
        rb"[-+.\d]+( qid:\d+)?( \d+:[-+.\deE]+){2,} *([\r\n]|[\d:]*$)",
        (".svm", ".libsvm", ".svmlight"),
        "in LIBSVM's format, not a table",
        f"Load it with sklearn.datasets.load_svmlight_file, and {_SAVE}.",
    ),
    (
        # Neither one object above a table, nor one in its first cell.
        rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:(?![^\n]*\}(\t|\s*\n\s*[^{\s\]]))',
        (".json",),
        "JSON, not a table in text",
        "If each line is a row, give it a name that ends in .jsonl. Otherwise load it with "
        "pandas.read_json, and save it with to_parquet.",
    ),
    (
        rb"(?i)\s*<(!doctype html|html|table|\?xml)",
        (),
        "a web page or XML, not a table in text",
        "If it shows the table, open it in a spreadsheet and save it as .xlsx. Otherwise download "
        "the data again.",
    ),
    (
        rb"\x6c\x1b[\0-\x04\x10\x11]",
        (".bim", ".fam", ".ped", ".pgen", ".psam", ".pvar"),
        "a PLINK file",
        "Convert it with: plink2 --bfile NAME --export A --out NAME (for .pgen files use --pfile, "
        "and for .ped files --pedmap). Then, in Python: pandas.read_csv('NAME.raw', sep='\\t', "
        "index_col='IID').iloc[:, 5:].to_parquet('NAME.parquet')",
    ),
    (
        rb"(?i)(\s*%[^\n]*\n)*\s*@relation\s",
        (".arff",),
        "an ARFF file",
        "Convert it in Python with: pandas.DataFrame(scipy.io.arff.loadarff(FILE)[0])"
        ".map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)"
        ".to_parquet('NEW.parquet')",
    ),
    (
        rb"#1\.[23]\s*\n\d+\t\d+",
        (".gct",),
        "a GCT file",
        "Its second line starts with the numbers of GENES and SAMPLES. Convert it in Python with: "
        "pandas.read_csv(FILE, sep='\\t', skiprows=2, index_col=0, dtype=str)"
        ".iloc[-GENES:, -SAMPLES:].T.to_csv('NEW.csv', index_label='sample')",
    ),
    (rb"FEA1\0", (), "a Feather V1 file", "Load it with pandas.read_feather, and save it again."),
    (rb"CDF[\1\2\5]", (), "a netCDF-3 file", "Convert it with: nccopy -k nc4 FILE NEW.nc"),
    (rb"\x0e\x03\x13\x01", (), "an HDF4 file", "Convert it with: h4toh5 FILE NEW.h5"),
)


def mistaken_format(path: Path, head: bytes, suffix: str) -> IsotropeError | None:
    """Say what a file that starts with `head` is, if it is known not to be a `suffix` file."""
    for start, suffixes, name, conversion in _NOT_READ:
        if suffix in suffixes or re.match(start, head.removeprefix(b"\xef\xbb\xbf")):
            return IsotropeError(f"{path} is {name}.", conversion)
    actual = next((name for name, start in _READ.items() if re.match(start, head)), suffix)
    if actual == suffix:
        return None
    return IsotropeError(f"{path} is really a {actual} file.", f"Rename it to end in {actual}.")


@contextmanager
def parsing(path: Path, suffix: str) -> Iterator[None]:
    """Report what goes wrong while a library parses `path` as the format that `suffix` names."""
    try:
        yield
    except IsotropeError:
        raise
    except MemoryError as error:
        raise IsotropeError(
            f"{path} claims more data than memory holds.",
            "If it is not damaged, split it into shards, or save it as .npy or Parquet.",
        ) from error
    # Parsers fail on damaged bytes in ways of their own: IndexError, TokenError, zlib.error ...
    except Exception as error:
        try:
            with path.open("rb") as file:
                head = file.read(256)
        except OSError as failure:
            cause = f"Could not read {path}: {failure.strerror}."
            raise IsotropeError(cause, "Check its name and permissions.") from error
        if not head:
            raise IsotropeError(f"{path} is empty.", REPLACE_IT) from error
        raise mistaken_format(path, head, suffix) or IsotropeError(
            f"{path} is cut short, damaged or not a {suffix} file ({error!s:.200}).", REPLACE_IT
        ) from error


@contextmanager
def binary_file(path: Path, suffix: str = "") -> Iterator[Any]:
    """Open a file, and report any failure to parse it as damage."""
    with parsing(path, suffix or path.suffix.lower()), path.open("rb") as file:
        yield file
