"""Replace a file only with a complete one of its own kind."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import BinaryIO, Literal

from isotrope._base.errors import IsotropeError
from isotrope._io.storage.location import StrPath, locate
from isotrope._io.storage.url import Url

Kind = Literal["moments", "model", "page", "onnx", "faiss", "data"]

_SAVED = rb'.{8}\{"__metadata__":\{.*"isotrope": ?"'
# Each kind's name in messages, how its files start, and their usual suffixes.
_KINDS: dict[Kind, tuple[str, bytes | None, tuple[str, ...]]] = {
    "moments": ("moments", _SAVED + rb'.*kind\\": ?\\"moments', (".moments", ".safetensors")),
    "model": ("an isotrope model", _SAVED, (".safetensors",)),
    "page": ("a web page", rb"\s*<(?i:!doctype html|html)", (".html", ".htm")),
    "onnx": ("an ONNX model", rb"\x08[\x01-\x1f][\x12\x3a]", (".onnx",)),
    # An index that holds vectors is somebody's data.
    "faiss": ("a faiss export", rb"LTra[\0\1]|(?s:IxPT.{4}\0{8})", (".faiss", ".vt", ".index")),
    "data": ("data", None, ()),
}


def kind_of(path: StrPath) -> Kind:
    """Tell from its first bytes what a file holds, whatever its name. A pipe is left unread."""
    head = first_bytes(path)
    for kind, (_, start, _) in _KINDS.items():
        if start and re.match(start, head, re.DOTALL):
            return kind
    return "data"


def first_bytes(path: StrPath, count: int = 256) -> bytes:
    """Return the start of a regular file, and nothing where there is none to read."""
    with suppress(OSError):
        if (found := locate(path)).is_file():
            with found.open("rb") as file:
                return file.read(count)
    return b""


def check_replaceable(path: StrPath, kind: Kind) -> None:
    """Refuse to write a `kind` of thing over a file that is protected or holds something else."""
    target = locate(path)
    if isinstance(target, Url):
        target.check_writable()
    if not target.exists():
        return
    if not target.is_file():
        raise IsotropeError(
            f"{target} is a folder or a device.", "Give the name of a file to write."
        )
    if not isinstance(target, Url):
        _check_unlocked(target)
    found, (name, _, suffixes) = kind_of(target), _KINDS[kind]
    # Mere text under this kind's own suffix is a placeholder, not somebody's table.
    is_text = found == "data" and b"\0" not in first_bytes(target)
    is_placeholder = not target.stat().st_size or (is_text and target.suffix.lower() in suffixes)
    if found != kind and not is_placeholder:
        raise IsotropeError(
            f"{target} holds {'something else' if found == 'data' else _KINDS[found][0]}, which "
            f"would be lost if {name} replaced it.",
            "Choose another name for the output.",
        )


def _check_unlocked(file: Path) -> None:
    # Renaming over a file needs no right to it, and the superuser has every right.
    if not (file.stat().st_mode & 0o222 and os.access(file, os.W_OK)):
        raise IsotropeError(
            f"{file} is read-only, so it was left as it is.",
            "Choose another name for the output, or make the file writable.",
        )
    # Neither step changes the file. Windows refuses them while a program has it open.
    try:
        file.open("r+b").close()
        file.replace(file)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EBUSY, errno.ETXTBSY):
            raise IsotropeError(
                f"{file} is open in another program, such as Excel, so it cannot be replaced.",
                "Close the file, or choose another name for the output.",
            ) from error


@contextmanager
def atomic_write(path: StrPath, kind: Kind = "data") -> Iterator[BinaryIO]:
    """Open a hidden file, and move it to `path` if the block ends without an error."""
    check_replaceable(path, kind)
    # Resolving writes through a symbolic link instead of replacing the link.
    target = locate(path).resolve()
    folder = _for_drafts(target.parent)
    draft = folder / f".{target.name[:40]}.{secrets.token_hex(4)}.partial"
    try:
        with draft.open("xb") as file:
            if isinstance(target, Url):
                draft.chmod(0o600)
            elif target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        move_into_place(draft, target)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        how = f"Set TMPDIR, now {folder}, to" if isinstance(target, Url) else "Choose"
        raise IsotropeError(
            f"Could not write {locate(path)}: {error.strerror or error}. Nothing was replaced.",
            f"{how} a folder that exists, is writable and has room.",
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(target.parent)


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Make a hidden folder, and move its files into `target` if the block ends without an error."""
    place = target if target.is_dir() else target.parent
    drafts = _for_drafts(place) / f".isotrope-{secrets.token_hex(4)}.partial"
    # On Windows, files keep the permissions of the folder that they were made in.
    drafts.mkdir(0o700 if isinstance(place, Url) else 0o777)
    try:
        yield drafts
        names = sorted(file.relative_to(drafts) for file in drafts.rglob("*") if file.is_file())
        if isinstance(target, Url) or target.exists():
            # The user's own folder stays, with its permissions; it may be the working directory.
            for name in names:
                move_into_place(drafts / name, target / name)
        else:
            drafts.rename(target)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
    for changed in {place, *(target / parent for name in names for parent in name.parents)}:
        sync_folder(changed)


def move_into_place(draft: Path, target: Path) -> None:
    """Give a finished file its name, in one step."""
    if isinstance(target, Url):
        target.upload(draft)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_file():  # It may have been opened during the work.
            _check_unlocked(target)
        draft.replace(target)


def _for_drafts(folder: Path) -> Path:
    """A draft lies beside its target, or on this machine if that is a URL."""
    return Path(gettempdir()) if isinstance(folder, Url) else folder


def sync_folder(folder: Path) -> None:
    """Make the renames in a folder outlast a power cut. Windows and some mounts cannot."""
    with suppress(OSError):
        descriptor = os.open(_for_drafts(folder), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
