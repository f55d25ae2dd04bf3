"""Turn a parser's failure into a message about the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isotrope._errors import IsotropeError

_SIGNATURES = {
    b"PAR1": ".parquet",
    b"\x93NUMPY": ".npy",
    b"\x89HDF": ".h5",
    b"MATLAB": ".mat",
    b"version https://git-lfs": "lfs",
}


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
            head = file.read(32)
    except OSError as failure:
        return f"Could not read {path}: {failure.strerror}. Check its name and permissions."
    if not head:
        return f"{path} is empty. Write or download it again."
    actual = next((name for mark, name in _SIGNATURES.items() if head.startswith(mark)), suffix)
    if actual == "lfs":
        return f"{path} is a Git LFS pointer, not the data. Fetch the data with: git lfs pull"
    if actual != suffix:
        return f"{path} is really a {actual} file. Rename it so that it ends in {actual}."
    return (
        f"{path} is cut short, damaged or not a {suffix} file ({error!s:.200}).\n"
        "Write or download it again, or give it the suffix of its real format."
    )
