"""Which files the paths that a user gives stand for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from isotrope._atomic import StrPath
from isotrope._errors import IsotropeError

STANDARD_STREAM = Path("-")

_NOT_DATA = re.compile(
    r"""
    \..* | ~\$.*                                  # hidden files, and Office's lock files
    | _(success|started|committed)(_\d+)? | _(common_)?metadata | _temporary
    | __macosx | __pycache__ | thumbs\.db | desktop\.ini
    | (readme|licen[cs]e|copying|notice)(\.(txt|rst))? | (md5|sha\d+)sums(\.txt)?
    | (_.*|config|dataset_infos?|info|manifest|meta|metadata|state)\.json
    | .*\.(crc|md5|sha\d+|md|html|pdf|ya?ml|toml|py|ipynb|sh|onnx|faiss)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MODEL_SUFFIX = ".safetensors"


def list_files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Return the files under `paths`, with folders and patterns expanded in sorted order.

    Folders are searched to any depth. Hidden files, markers and documentation in them are left
    out, and so are models that lie among data.
    """
    files: list[Path] = []
    for path in _expanded(paths):
        if path == STANDARD_STREAM or not path.is_dir():
            files.append(path)
            continue
        found = list(_walk(path, frozenset()))
        if not found:
            raise IsotropeError(f"The folder {path} holds no data files. Check its name.")
        files += [file for file in found if file.suffix != _MODEL_SUFFIX] or found
    if not files:
        raise IsotropeError("No files were given. Name at least one file or folder.")
    return files


def refuse_overwrite(output: StrPath, inputs: StrPath | Iterable[StrPath]) -> None:
    """Refuse an output that is one of the inputs, or that would become one on the next run."""
    if Path(output) == STANDARD_STREAM:
        return
    target = Path(output).resolve()
    for path in _expanded(inputs):
        if path == STANDARD_STREAM:
            continue
        files = _walk(path, frozenset()) if path.is_dir() else [path]
        # A model among data is not read, so it may be replaced.
        among_data = path.is_dir() and target.suffix == _MODEL_SUFFIX
        for file in list_files(path) if among_data else files:
            if target.exists() and file.exists() and target.samefile(file):
                raise IsotropeError(
                    f"The output {output} is the input {file}, which would be lost.\n"
                    "Choose another name for the output."
                )
        if path.is_dir() and not among_data and _would_be_listed(target, path):
            raise IsotropeError(
                f"The output {output} lies in the input folder {path}, so it would be read as "
                "data next time.\nChoose a place outside that folder."
            )


def _expanded(paths: StrPath | Iterable[StrPath]) -> Iterator[Path]:
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not isinstance(given, str | os.PathLike) or given == "":
            raise IsotropeError(f"{given!r:.60} is not a path. Give names of files or folders.")
        path = Path(given).expanduser()
        if path == STANDARD_STREAM or os.path.exists(path):  # noqa: PTH110 (never raises)
            yield path
        elif matches := glob.glob(str(path), recursive=True):  # noqa: PTH207 (may be absolute)
            yield from sorted(map(Path, matches))
        else:
            raise IsotropeError(f"There is no file or folder {given!s:.300}. Check its name.")


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A link that leads back up.
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise IsotropeError(
            f"Could not list {folder}: {error.strerror}. Check its permissions."
        ) from error
    for entry in entries:
        if not _NOT_DATA.fullmatch(entry.name):
            yield from _walk(entry, ancestors | {real}) if entry.is_dir() else [entry]


def _would_be_listed(target: Path, folder: Path) -> bool:
    for step in (target, *target.parents):
        if step.exists() and step.samefile(folder):
            return step != target
        if _NOT_DATA.fullmatch(step.name):
            return False
    return False
