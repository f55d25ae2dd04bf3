"""Which files the paths that a user gives stand for."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path

from isotrope._base.errors import IsotropeError
from isotrope._base.wording import quoted
from isotrope._io.formats.images.files import IMAGE_SUFFIXES
from isotrope._io.formats.registry import PARQUET
from isotrope._io.storage.atomic import kind_of
from isotrope._io.storage.location import STANDARD_STREAM, StrPath, below_common_folder, locate
from isotrope._io.storage.url import Url

# What a job leaves beside its results, and where it keeps those that are unfinished.
_OF_JOBS = re.compile(
    r"_(success|started|committed)(_\d+)? | _(common_)?metadata | _temporary",
    re.IGNORECASE | re.VERBOSE,
)
# Files and folders alike. "~$" starts the names of Office's lock files.
_OF_TOOLS = re.compile(
    rf"\..* | ~\$.* | __macosx | __pycache__ | thumbs\.db | desktop\.ini | {_OF_JOBS.pattern}",
    re.IGNORECASE | re.VERBOSE,
)
# Files only: a folder named "license" may hold the pictures of that class.
_DOCUMENTATION = re.compile(
    r"""
    (readme|licen[cs]e|copying|notice)(\.(txt|rst))? | (md5|sha\d+)sums(\.txt)?
    | (_.*|config|dataset_(dict|infos?)|info|manifest|meta|metadata|state)\.json
    | .*\.(crc|md5|sha\d+|md|html|pdf|ya?ml|toml|py|ipynb|sh|onnx|faiss|lock)
    | cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow  # What Hugging Face's map and filter leave.
    """,
    re.IGNORECASE | re.VERBOSE,
)
# The log that says which of a table's files hold its present rows, and the call that follows it.
_LOGGED_TABLES = (
    ("a Delta", "_delta_log/*", "deltalake.DeltaTable(folder).to_pandas()"),
    ("an Iceberg", "metadata/v[0-9]*.metadata.json*", "pyiceberg"),
    ("an Iceberg", f"metadata/{'[0-9]' * 5}-*.metadata.json*", "pyiceberg"),
    ("a Hudi", ".hoodie/hoodie.properties", "Spark"),
)

Found = dict[Path, Set[str]]
"""Files, each with the names on its path that the user did not spell out."""


@dataclass(frozen=True)
class Listing:
    """The files to read, in order, and those that were found beside them and left alone."""

    files: Sequence[Path]
    passed_over: Sequence[Path]


def list_files(paths: StrPath | Iterable[StrPath], suffixes: Set[str] | None = None) -> Listing:
    """Return the data files under `paths`, each once, with folders and patterns in sorted order.

    Folders are searched to any depth. `suffixes` narrows the files that are not given by name.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    everything: Found = {}
    data: list[Path] = []
    for path in given:
        found = find_files(path)
        everything |= found
        is_named = locate(path).expanduser() in found
        data += (among := data_among(found, None if is_named else suffixes))
        # A shell may have added an empty folder of a job's.
        if not among and not (len(given) > 1 and _is_unfinished(locate(path).name)):
            _refuse_logged_tables(found)
            others = f", only {quoted([str(file) for file in found], 3)}" if found else ""
            raise IsotropeError(
                f"{locate(path)} holds no {'images' if suffixes else 'data files'}{others}.",
                "Check its name.",
            )
    # A shell hands over a pattern's matches by name, so only a lone file is surely meant.
    if any(file != locate(given[0]) for file in everything):
        _refuse_logged_tables(everything)
    if not (files := each_once(_finished(data))):
        raise IsotropeError("No data files were given.", "Name at least one file or folder.")
    read = set(files)
    return Listing(files, [file for file in everything if file not in read])


def find_files(given: StrPath) -> Found:
    """Return every file that one name of a file, folder or pattern leads to."""
    if not isinstance(given, str | os.PathLike) or given == "":
        kind = "Empty text" if isinstance(given, str) else f"A value of type {type(given).__name__}"
        raise IsotropeError(f"{kind} is not a path.", "Give names of files or folders.")
    path = locate(given).expanduser()
    if path == STANDARD_STREAM:
        return {path: set()}
    matches, fixed = _matches(path)
    if not matches:
        raise IsotropeError(f"There is no file or folder {path!s:.300}.", "Check its name.")
    # As in a shell, a pattern that spells the start of a name asks for it.
    spelled = [step for step in path.parts[fixed:] if step[0] not in "*?"]
    found: Found = {}
    for match in matches:
        asked = {name for name in match.parts if any(fnmatch(name, step) for step in spelled)}
        for file in _walk(match, frozenset()) if match.is_dir() else [match]:
            found[file] = set(file.parts[fixed:]) - asked
    return found


def data_among(found: Found, suffixes: Set[str] | None = None) -> list[Path]:
    """Leave out what tools and jobs keep for themselves, documentation, and models."""
    files = [
        file
        for file, names in found.items()
        if not any(map(_OF_TOOLS.fullmatch, names))
        and not (file.name in names and _DOCUMENTATION.fullmatch(file.name))
        and (suffixes is None or file.suffix.lower() in suffixes)
    ]
    private = {file for file in files if _is_private(file, found[file])}
    among_parquet = any(_is_parquet(file) for file in files if file not in private)
    files = [
        file for file in files if file not in private or not (among_parquet or _is_parquet(file))
    ]
    saved = {file for file in files if file.suffix == ".safetensors" and found[file]}
    # Beside other data, such files are models. Alone, they may be moments, or else vectors.
    if saved and all(kind_of(file) == "moments" for file in files if file not in saved):
        kinds = {file: kind_of(file) for file in files}
        wanted = "moments" if "moments" in kinds.values() else "data"
        saved = {file for file in saved if kinds[file] != wanted}
    return [file for file in files if file not in saved]


def identity(path: Path) -> object:
    """Return what all paths to one file share, links included."""
    if isinstance(path, Url):
        return path.identity()
    try:
        status = path.stat()
    except OSError:
        return path
    # Some network drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _matches(path: Path) -> tuple[list[Path], int]:
    """Return what a path names, and how many of its parts are no pattern.

    A name that exists, such as data[1].csv, is never a pattern.
    """
    if path.exists() if isinstance(path, Url) else os.path.exists(path):  # noqa: PTH110 (never raises)
        return [path], len(path.parts)
    fixed = len([*takewhile(lambda step: not glob.has_magic(step), path.parts)])
    if isinstance(path, Url):
        return sorted(path.glob(), key=_order), fixed
    existing = [len(folder.parts) for folder in path.parents if os.path.exists(folder)]  # noqa: PTH110
    fixed = max([fixed, *existing])
    pattern = Path(glob.escape(str(Path(*path.parts[:fixed]))), *path.parts[fixed:])
    return sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=_order), fixed  # noqa: PTH207


def _order(path: Path) -> list[str]:
    """Sort alike everywhere: Windows compares paths without case, and macOS splits off accents."""
    return [unicodedata.normalize("NFC", name) for name in path.parts]


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A link that leads back up.
        return
    try:
        entries = sorted(folder.iterdir(), key=_order)
    except OSError as error:
        if ancestors and _OF_TOOLS.fullmatch(folder.name):
            return
        raise IsotropeError(
            f"Could not list {folder}: {error.strerror}.", "Check its permissions."
        ) from error
    for entry in entries:
        # A hidden folder counts as one file, since .git or .venv may hold any number.
        is_open = entry.is_dir() and not entry.name.startswith(".")
        yield from _walk(entry, ancestors | {real}) if is_open else [entry]


def _is_private(file: Path, names: Set[str]) -> bool:
    """Whether a name starts with "_", other than a partition's, _year=2024, or a photograph's."""
    private = {name for name in names if name[0] == "_" and "=" not in name}
    return bool(private) and (private != {file.name} or file.suffix.lower() not in IMAGE_SUFFIXES)


def _is_parquet(file: Path) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(PARQUET.suffixes)


def _finished(files: list[Path]) -> list[Path]:
    """Leave out a job's own files from among others, which is how a shell expands results/*."""
    if len(files) < 2 or not any(name[0] == "_" for file in files for name in file.parts):
        return files
    return [
        file
        for file, names in zip(files, below_common_folder(files), strict=True)
        if not any(_is_unfinished(name, _is_parquet(file)) for name in names)
    ]


def _is_unfinished(name: str, of_parquet: bool = True) -> bool:
    return bool(_OF_JOBS.fullmatch(name)) or (of_parquet and name == "_staging")


def each_once(files: list[Path]) -> list[Path]:
    """Keep one of the paths that lead to each file."""
    chosen: dict[object, Path] = {}
    for file in files:
        first = chosen.setdefault(key := identity(file), file)
        # The path without links tells more: day=31/part-0 names a column, and latest/part-0 none.
        if first != file and file.resolve() == file.absolute():
            chosen[key] = first if first.resolve() == first.absolute() else file
    kept = set(chosen.values())
    return [file for file in dict.fromkeys(files) if file in kept]


def _holds(folder: Path, pattern: str) -> bool:
    if isinstance(folder, Url) and folder.is_web:
        return False
    inner, name = pattern.split("/")
    # The right to read some files is no right to list the folders above them.
    with suppress(IsotropeError, OSError):
        log = folder / inner
        return log.is_dir() and any(fnmatch(file.name, name) for file in log.iterdir())
    return False


def _refuse_logged_tables(files: Iterable[Path]) -> None:
    folders = {folder.resolve() for folder in {file.parent for file in files}}
    for folder in sorted(folders.union(*(folder.parents for folder in folders)), key=str):
        for name, log, reader in _LOGGED_TABLES:
            if _holds(folder, log):
                raise IsotropeError(
                    f"{folder} is {name} table, whose loose files include deleted and replaced "
                    "rows.",
                    f"Read it with {reader}, and save the result in another folder.",
                )
