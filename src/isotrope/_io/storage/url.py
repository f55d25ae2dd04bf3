"""Files and folders behind URLs. All use of fsspec is here, and starts with the first request."""

import atexit
import functools
import glob
import io
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, NoReturn
from urllib.parse import unquote

from isotrope._base.errors import LOGIN, IsotropeError, import_extra, without_credentials

_PIECES = re.compile(
    rf"(?P<scheme>[^:]+)://(?P<login>{LOGIN})?(?P<address>.*?)(?P<query>\?[\w-]+=.*)?", re.DOTALL
)
_WEB = ("http", "https")
_S3 = ("s3", "s3a")
_BUCKETS = (*_S3, "gs", "gcs")
# Where an upload appears whole or not at all.
_OBJECT_STORES = (*_BUCKETS, "hf", "az", "abfs", "abfss")
# What the stores call the facts that change with a file's content.
_VERSIONS = ("size", "ETag", "etag", "generation", "blob_id", "Last-Modified", "mtime", "created")
_LEAST_READ, _MOST_AHEAD = 1 << 16, 1 << 24
_UPLOAD_PART = 1 << 23


@dataclass(frozen=True, order=True, repr=False)
class Url:
    """A URL with those methods of `pathlib.Path` that readers use. It prints without credentials.

    What the store says of it is asked once and kept, because each question is a request.
    """

    scheme: str
    address: str
    login: str = ""
    query: str = ""
    _known: dict[str, Any] = field(default_factory=dict, compare=False, init=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        pieces: Any = _PIECES.fullmatch(text)
        scheme, login, address, query = (piece or "" for piece in pieces.groups())
        if scheme not in _WEB:
            return cls(scheme, address.rstrip("/"), login, query)
        # Elsewhere, a question mark may be a wildcard.
        address, *rest = re.split(r"([?#])", address + query, maxsplit=1)
        return cls(scheme, address, login, "".join(rest))

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.address}"

    def __fspath__(self) -> NoReturn:
        raise IsotropeError(f"{self} is a URL, and this needs a path on this machine. Give one.")

    # Names

    def __truediv__(self, name: object) -> "Url":
        return replace(self, address=f"{self.address}/{name}")

    @property
    def parts(self) -> tuple[str, ...]:
        host, *names = self.address.split("/")
        return (f"{self.scheme}://{host}", *filter(None, names))

    @property
    def name(self) -> str:
        return self.address.partition("/")[2].rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Url":
        return replace(self, address=self.address.rsplit("/", 1)[0])

    @property
    def parents(self) -> list["Url"]:
        return [self.parent, *self.parent.parents] if "/" in self.address else []

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB

    def resolve(self) -> "Url":
        return self

    absolute = expanduser = resolve

    # What is there

    def exists(self) -> bool:
        return self._facts()["type"] is not None

    def is_file(self) -> bool:
        return bool(self._facts()["type"] == "file")

    def is_dir(self) -> bool:
        return bool(self._facts()["type"] == "directory")

    def stat(self) -> SimpleNamespace:
        size = self._facts().get("size")
        return SimpleNamespace(st_size=self.downloaded().stat().st_size if size is None else size)

    def identity(self) -> object:
        """Return what the spellings of one URL share, such as s3:// and s3a://."""
        with self._store("open") as (store, path):
            return type(store), path if self.is_web else self.address

    def version(self) -> tuple[Any, ...]:
        """Ask afresh for what tells this content from any other that was or will be here."""
        self._known.clear()
        return tuple(map(self._facts().get, _VERSIONS))

    def iterdir(self) -> list["Url"]:
        with self._store("list") as (store, path):
            store.invalidate_cache(path)
            return self._below(path, store.ls(path, detail=True))

    def glob(self) -> list["Url"]:
        """Return what this matches as a pattern. A web server cannot be listed."""
        if self.is_web or not glob.has_magic(self.address):
            return [self] if self.exists() else []
        fixed = takewhile(lambda name: not glob.has_magic(name), self.address.split("/"))
        folder = replace(self, address="/".join(fixed))
        with folder._store("list") as (store, path):
            store.invalidate_cache()
            found = store.glob(path + self.address.removeprefix(folder.address), detail=True)
            return folder._below(path, found.values())

    def _below(self, path: str, entries: Any) -> list["Url"]:
        found = []
        for facts in entries:
            # An empty object whose name ends in a slash only marks a folder.
            is_marker = facts["type"] == "file" and facts["name"].endswith("/")
            if not is_marker and (name := facts["name"].removeprefix(path).strip("/")):
                found.append(self / name)
                found[-1]._known.update(facts)
        return found

    def _facts(self) -> dict[str, Any]:
        if not self._known:
            with self._store("open") as (store, path):
                store.invalidate_cache(path)
                try:
                    self._known.update(store.info(path))
                except FileNotFoundError as error:
                    # fsspec reports a refused password or connection as a missing file.
                    cause = error.__cause__
                    if self.is_web and cause and getattr(cause, "status", 0) != 404:
                        raise cause from None
                    self._known["type"] = None
        return self._known

    # Reading and writing

    def open(self, mode: str = "rb") -> Any:
        """Open for reading at any position. From a server that cannot do that, read a copy."""
        with self._store("read") as (store, path):
            file = store.open(path, mode, cache_type="none")
            with suppress(ValueError):
                size = file.seek(0, io.SEEK_END)
                if self.is_web and size and not self._known.get("ranges"):
                    file.seek(size - 1)
                    self._known["ranges"] = self.exists() and file.read(1)
                return io.BufferedReader(_Ranges(self, file, size))
            file.close()
        return self.downloaded().open(mode)

    def downloaded(self) -> Path:
        """Return a temporary copy, which lasts as long as the process."""
        return _download(self, self.version())

    def check_writable(self) -> None:
        """Refuse at once what an upload would refuse only when the work is done."""
        if self.is_web:
            raise IsotropeError(
                f"Cannot write {self}: a web address can only be read.\n"
                "Give a path, or the URL of a store, such as s3://bucket/name."
            )
        bucket = [self, *self.parents][-1]
        if self.scheme in _BUCKETS and not bucket.exists():
            raise IsotropeError(f"Cannot write {self}: there is no {bucket}. Create it first.")

    def upload(self, file: Path) -> None:
        """Put a finished file here, so that it appears whole or not at all."""
        self._known.clear()
        with self._store("write") as (store, path):
            if self.scheme in _OBJECT_STORES:
                # s3fs holds ten parts in memory at a time.
                parts = {"chunksize": _UPLOAD_PART} if self.scheme in _S3 else {}
                store.put_file(str(file), path, **parts)
                return
            folder = path.rpartition("/")[0]
            draft = f"{folder}/.{secrets.token_hex(4)}.partial"
            store.makedirs(folder, exist_ok=True)
            try:
                store.put_file(str(file), draft)
                store.mv(draft, path)
            finally:
                with suppress(OSError):
                    store.rm_file(draft)

    @contextmanager
    def _store(self, action: str) -> Iterator[tuple[Any, str]]:
        """Yield fsspec's file system, and its name for this URL."""
        fsspec = import_extra("fsspec", extra="remote", purpose=f"The URL {self}")
        with self._explained(action):
            yield fsspec.url_to_fs(f"{self.scheme}://{self.login}{self.address}{self.query}")

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        """Replace a library's error, whose text and causes may hold credentials."""
        try:
            yield
        except (IsotropeError, MemoryError):
            raise
        except ImportError as error:
            raise IsotropeError(
                f"{self.scheme}:// URLs need a package that could not be imported ({error}).\n"
                "For s3, gs, hf and https, install it from your clone of isotrope with: "
                'pip install ".[remote]"'
            ) from None
        # Each store's client has errors of its own.
        except Exception as error:
            cause = f"{type(error).__name__}: {without_credentials(str(error))}"
            words = (self.login, self.login.partition(":")[2][:-1], self.query)
            # A password with a slash in it is taken for a bucket and a key, and quoted in part.
            for secret in filter(None, (*words, *self.login.split("/"), *map(unquote, words))):
                cause = cause.replace(secret, "")
            raise IsotropeError(
                f"Could not {action} {self} ({cause:.300}).\n"
                "Check the URL, the connection, and the credentials that fsspec finds for it."
            ) from None


@functools.cache
def _download(url: Url, _version: object) -> Path:
    with tempfile.NamedTemporaryFile(prefix="isotrope-", suffix=url.suffix, delete=False) as copy:
        atexit.register(Path(copy.name).unlink, missing_ok=True)
    with url._store("read") as (store, path):
        store.get_file(path, copy.name)
    return Path(copy.name)


class _Ranges(io.RawIOBase):
    """Fetches little for a look at a header, and ever more while reads follow one another."""

    def __init__(self, url: Url, file: Any, size: int) -> None:
        self._url, self._file, self._size = url, file, size
        self._position, self._start, self._held = 0, 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("The position lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        offset = self._position - self._start
        if not 0 <= offset < len(self._held):
            ahead = min(4 * offset, _MOST_AHEAD) if offset == len(self._held) else 0
            self._fetch(max(len(buffer), ahead, _LEAST_READ))
        piece = self._held[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, count: int) -> None:
        count = min(count, self._size - self._position)
        with self._url._explained("read"):
            self._file.seek(self._position)
            self._start, self._held = self._position, memoryview(self._file.read(count))
            if len(self._held) != count:
                raise EOFError("it ends early")

    def close(self) -> None:
        self._file.close()
        super().close()
