"""Replace a file only when its successor is complete."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from isotrope._errors import IsotropeError

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Open a hidden file beside `path`, and move it there if the block ends without an error."""
    # Resolving writes through a symbolic link instead of replacing the link.
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise IsotropeError(f"{path} is a folder or a device. Give the name of a file to write.")
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        raise IsotropeError(
            f"Could not write {path}: {error.strerror or error}.\n"
            "Nothing was replaced. Choose a folder that exists, is writable and has room."
        ) from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Make a hidden folder for unfinished files, and remove it with whatever is left in it."""
    with TemporaryDirectory(".partial", ".isotrope-", parent, ignore_cleanup_errors=True) as name:
        yield Path(name)
