"""Files and folders behind URLs. All use of fsspec is here, and starts with the first request."""

import functools
import glob
import io
import os
import re
import secrets
import string
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote, unquote

from isotrope._base.errors import IsotropeError, import_extra

T = TypeVar("T")
Details = dict[str, Any]

_PIECES = re.compile(
    r"""(?P<scheme>.+?):[/\\]/?
    # A password may hold slashes, unless it looks like a port.
    (?P<login>[^/?]*@ | [^/:?\[]*:(?!\d+[/?])[^@]*@(?:[^/?]*@)?)?
    (?P<address>.*?)
    (?P<query>\?[\w%.-]+=.*)?""",
    re.DOTALL | re.VERBOSE,
)
_WEB = ("http", "https")
_S3 = ("s3", "s3a")
_BUCKETS = (*_S3, "gs", "gcs")
_AZURE = ("az", "abfs", "abfss")
# What the stores call the details that change with a file's content.
_VERSIONS = ("size", "ETag", "etag", "generation", "blob_id", "Last-Modified", "mtime", "created")
_LEAST_READ, _MOST_AHEAD = 1 << 16, 1 << 24
_UPLOAD_PART = 1 << 23
_REQUESTS_AT_ONCE = 10
_RETRIES, _FIRST_WAIT, _LONGEST_WAIT, _LONGEST_SILENCE = 4, 0.25, 30, 60
_BUSY = (408, 429, 500, 502, 503, 504)

# The Hub limits its API calls, and each question about a file lists its folder. One listing
# therefore answers all questions for a moment.
_HUB_LISTINGS: dict["Url", tuple[float, dict[str, Details]]] = {}
_HUB_LISTING_SECONDS = 2


@dataclass(frozen=True, repr=False)
class Url:
    """A URL with those methods of `pathlib.Path` that readers use. It prints without credentials.

    What the store says of it is asked once and kept, because each question is a request.
    """

    scheme: str
    address: str
    login: str = ""
    query: str = ""
    _known: Details = field(default_factory=dict, compare=False, init=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        pieces: Any = _PIECES.fullmatch(text)
        scheme, login, address, query = (piece or "" for piece in pieces.groups())
        scheme = scheme.lower()
        if scheme in _AZURE and ":" not in login:  # container@account
            login, address = "", login + address
        if not scheme.endswith(_WEB):
            return cls(scheme, address.rstrip("/"), login, query)
        # Elsewhere, a question mark may be a wildcard.
        address, *rest = re.split(r"([?#])", address + query, maxsplit=1)
        return cls(scheme, address, login, "".join(rest))

    def __repr__(self) -> str:
        # A password with a bare slash in it may have been taken for a host and a path.
        before, at_sign, after = self.address.rpartition("@")
        if at_sign and (self.login or ":" in before.partition("/")[0]):
            return f"{self.scheme}://…@{after}"
        return f"{self.scheme}://{self.address}"

    def __fspath__(self) -> NoReturn:
        raise IsotropeError(f"{self} is a URL.", "Give a path on this machine instead.")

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
        """The folders above this one, as far as its bucket or repository."""
        has_type = self.address.startswith(("datasets/", "spaces/", "buckets/", "models/"))
        root = 2 + has_type if self.scheme == "hf" else 1
        return [self.parent, *self.parent.parents] if len(self.parts) > root else []

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB

    def resolve(self) -> "Url":
        return self

    absolute = expanduser = resolve

    # What is there

    def exists(self) -> bool:
        return self._details()["type"] is not None

    def is_file(self) -> bool:
        return bool(self._details()["type"] == "file")

    def is_dir(self) -> bool:
        return bool(self._details()["type"] == "directory")

    def stat(self) -> SimpleNamespace:
        size = self._details().get("size")
        return SimpleNamespace(st_size=self.downloaded().stat().st_size if size is None else size)

    def identity(self) -> object:
        """Return what the spellings of one URL share, such as s3:// and s3a://."""
        host = self.address.partition("/")[0]
        return self._request("open", lambda store, path: (type(store), host, path))

    def version(self) -> tuple[Any, ...]:
        """Return what tells this content from any other that was or will be here."""
        return tuple(map(self._details().get, _VERSIONS))

    def iterdir(self) -> list["Url"]:
        def entries(store: Any, path: str) -> list[Url]:
            store.invalidate_cache(path)
            return self._below(path, store.ls(path, detail=True))

        return self._request("list", entries)

    def glob(self) -> list["Url"]:
        """Return what this matches as a pattern. A web server cannot be listed."""
        if self.is_web or not glob.has_magic(self.address):
            return []
        fixed = takewhile(lambda name: not glob.has_magic(name), self.address.split("/"))
        folder = replace(self, address="/".join(fixed))

        def matches(store: Any, path: str) -> list[Url]:
            store.invalidate_cache()
            found = store.glob(path + self.address.removeprefix(folder.address), detail=True)
            return folder._below(path, found.values())

        return folder._request("list", matches)

    def _below(self, path: str, entries: Any) -> list["Url"]:
        found = []
        for details in entries:
            # An empty object whose name ends in a slash only marks a folder.
            is_marker = details["type"] == "file" and details["name"].endswith("/")
            if not is_marker and (name := details["name"].removeprefix(path).strip("/")):
                found.append(self / name)
                found[-1]._known.update(details)
        return found

    def _details(self) -> Details:
        if not self._known and self.scheme == "hf" and self.parents:
            self._known.update(self.parent._hub_listing().get(self.name, {"type": None}))
        elif not self._known:
            self._known.update(self._request("open", self._ask))
        return self._known

    def _hub_listing(self) -> dict[str, Details]:
        expiry, entries = _HUB_LISTINGS.get(self, (-1.0, {}))
        if time.monotonic() > expiry:
            entries = {url.name: url._known for url in self.iterdir()} if self.is_dir() else {}
            _HUB_LISTINGS[self] = time.monotonic() + _HUB_LISTING_SECONDS, entries
        return entries

    def _ask(self, store: Any, path: str) -> Details:
        store.invalidate_cache(path)
        try:
            return dict(store.info(path))
        except FileNotFoundError as error:
            # fsspec reports a refused password or connection as a missing file.
            cause = error.__cause__
            if self.is_web and cause and _status(cause) != 404:
                raise cause from None
            return {"type": None}

    # Reading and writing

    def open(self, mode: str = "rb") -> Any:
        """Open for reading at any position. From a server that cannot do that, read a copy."""
        size = self._details().get("size")
        if size and self.is_web and "ranges" not in self._known:
            self._known["ranges"] = self._request("read", self._serves_ranges)
        if size is None or not self._known.get("ranges", True):
            return self.downloaded().open(mode)
        return io.BufferedReader(_Ranges(self, size))

    def _serves_ranges(self, store: Any, path: str) -> bool:
        with suppress(ValueError):
            return bool(self._read(store, path, self._known["size"] - 1, 1))
        return False

    def _read(self, store: Any, path: str, start: int, length: int) -> bytes:
        if self.is_web or self.scheme == "hf":
            # Without the size, these would ask for it again.
            with store.open(path, "rb", cache_type="none", size=self.stat().st_size) as file:
                file.seek(start)
                return bytes(file.read(length))
        return bytes(store.cat_file(path, start=start, end=start + length))

    def downloaded(self) -> Path:
        """Return a temporary copy, which lasts as long as the process."""
        return _download(self, self.version())

    def check_writable(self) -> None:
        """Refuse at once what an upload would refuse only when the work is done."""
        if self.is_web:
            raise IsotropeError(
                f"Cannot write {self}: a web address can only be read.",
                "Give a path, or the URL of a store, such as s3://bucket/name.",
            )
        root = [self, *self.parents][-1]
        if self.scheme in (*_BUCKETS, "hf") and not root.exists():
            raise IsotropeError(f"Cannot write {self}: there is no {root}.", "Create it first.")

    def upload(self, file: Path) -> None:
        """Put a finished file here, so that it appears whole or not at all."""
        self._request("write", functools.partial(self._put, str(file)))
        self._known.clear()
        _HUB_LISTINGS.clear()

    def _put(self, file: str, store: Any, path: str) -> None:
        if self.scheme == "hf":
            _put_on_hub(file, store, path)
        elif self.scheme in (*_BUCKETS, *_AZURE):
            # s3fs holds ten parts in memory at a time.
            store.put_file(file, path, **{"chunksize": _UPLOAD_PART} if self.scheme in _S3 else {})
        else:
            folder = path.rpartition("/")[0]
            draft = f"{folder}/.{secrets.token_hex(4)}.partial"
            store.makedirs(folder, exist_ok=True)
            try:
                store.put_file(file, draft)
                store.mv(draft, path)
            finally:
                with suppress(OSError):
                    store.rm_file(draft)

    def _request(self, action: str, call: Callable[[Any, str], T]) -> T:
        """Call with fsspec's file system and its name for this URL. A busy web server is retried.

        The other stores' clients retry by themselves.
        """
        fsspec = import_extra("fsspec", extra="remote", purpose=f"The URL {self}")
        for attempt in count():
            try:
                whole = f"{self.scheme}://{self.login}{self.address}{self.query}"
                return call(*_web_store(fsspec, self) if self.is_web else fsspec.url_to_fs(whole))
            except (IsotropeError, MemoryError):
                raise
            # Each store's client has errors of its own.
            except Exception as error:
                if not (self.is_web and attempt < _RETRIES and _is_transient(error)):
                    failure = self._failure(action, error)
                    break
                asked = str((getattr(error, "headers", None) or {}).get("Retry-After"))
                wait = int(asked) if asked.isdecimal() else _FIRST_WAIT * 2**attempt
                time.sleep(min(wait, _LONGEST_WAIT))
        # Raised out here, it keeps no link to the library's error, which may hold credentials.
        raise failure

    def _failure(self, action: str, error: Exception) -> IsotropeError:
        if isinstance(error, ImportError):
            return IsotropeError(
                f"{self.scheme}:// URLs need a package that could not be imported ({error}).",
                "For s3, gs, hf and https, install it from your clone of isotrope with: "
                'pip install ".[remote]"',
            )
        if self.is_web:
            reason = getattr(error.__cause__, "strerror", None) or getattr(error, "strerror", "")
            detail = f"HTTP status {status}" if (status := _status(error)) else reason
        elif self.login or self.query or self.address not in str(self):
            detail = ""  # A library may quote any part of them, in any spelling.
        else:
            detail = re.sub(r"\w+://\S+", lambda url: str(Url.parse(url[0])), str(error))
        return IsotropeError(
            f"Could not {action} {self} ({detail or type(error).__name__:.300}).",
            "Check the URL, the connection, and the credentials that fsspec finds for it.",
        )


def refresh(files: Sequence[object]) -> None:
    """Ask afresh about those of the files that are URLs. Requests mostly wait, so they overlap."""
    if not (urls := [file for file in files if isinstance(file, Url)]):
        return
    from isotrope._base.threads import Pool  # It loads NumPy.

    _HUB_LISTINGS.clear()
    for url in urls:
        url._known.clear()
        if url.scheme == "hf":
            url.exists()
    with closing(Pool(_REQUESTS_AT_ONCE)) as pool:
        for answer in [pool.submit(url.exists) for url in urls]:
            answer.result()


def _web_store(fsspec: Any, url: Url) -> tuple[Any, str]:
    """Return a client that honours proxies and sends a URL as it is, and the URL to send."""
    from aiohttp import ClientTimeout

    file_system = fsspec.get_filesystem_class(url.scheme)
    settings = fsspec.config.apply_config(file_system, {})
    # The default ends even a healthy download after five minutes.
    timeout = ClientTimeout(sock_connect=_LONGEST_SILENCE, sock_read=_LONGEST_SILENCE)
    client = {"trust_env": True, "requote_redirect_url": False, "timeout": timeout}
    store = file_system(
        encoded=True,
        client_kwargs=client | settings.get("client_kwargs", {}),
        # The ranges of a compressed answer would count compressed bytes.
        headers=settings.get("headers", {}) | {"Accept-Encoding": "identity"},
    )
    host, slash, path = url.address.partition("/")
    login = url.login and quote(unquote(url.login[:-1]), safe=":") + "@"
    rest = quote(slash + path + url.query, safe=string.punctuation)
    return store, f"{url.scheme}://{login}{host.encode('idna').decode()}{rest}"


def _status(error: BaseException) -> int | None:
    return getattr(error, "status", None)


def _is_transient(error: Exception) -> bool:
    from aiohttp import ClientConnectionError, ClientPayloadError, ClientSSLError

    is_broken = isinstance(error, ClientConnectionError | ClientPayloadError | TimeoutError)
    return _status(error) in _BUSY or (is_broken and not isinstance(error, ClientSSLError))


def _put_on_hub(file: str, store: Any, path: str) -> None:
    """Upload in one call. The file system's own `put_file` commits even half a file."""
    from huggingface_hub import HfApi

    api, place = HfApi(store.endpoint, store.token), store.resolve_path(path)
    if path.startswith("buckets/"):
        api.batch_bucket_files(place.bucket_id, add=[(file, place.path)])
        return
    api.upload_file(
        path_or_fileobj=file,
        path_in_repo=place.path_in_repo,
        repo_id=place.repo_id,
        repo_type=place.repo_type,
        revision=place.revision,
    )


@functools.cache
def _download(url: Url, _version: object) -> Path:
    from multiprocessing.util import Finalize

    descriptor, name = tempfile.mkstemp(url.suffix, "isotrope-")
    os.close(descriptor)
    # Unlike atexit, this runs in the process that made the copy, and in none forked from it.
    Finalize(None, Path(name).unlink, kwargs={"missing_ok": True}, exitpriority=0)
    url._request("read", lambda store, path: store.get_file(path, name))
    return Path(name)


class _Ranges(io.RawIOBase):
    """Fetches little for a look at a header, and ever more while reads follow one another."""

    def __init__(self, url: Url, size: int) -> None:
        self._url, self._size = url, size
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
            self._fetch(min(max(len(buffer), ahead, _LEAST_READ), self._size - self._position))
        piece = self._held[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, length: int) -> None:
        read = functools.partial(self._url._read, start=self._position, length=length)
        self._start, self._held = self._position, memoryview(self._url._request("read", read))
        if len(self._held) != length:
            raise IsotropeError(f"{self._url} ends early.", "Upload it again.")
