"""Connect to a Dask cluster, and check that its workers can read the same files."""

import glob
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from isotrope._base.errors import IsotropeError, Remedy, import_extra
from isotrope._io.storage.listing import list_files
from isotrope._io.storage.location import locate
from isotrope._io.storage.url import Url

_PATIENCE_SECONDS = 5


@contextmanager
def connected(address: str, paths: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Yield a client, and the paths as its workers must be given them."""
    files = list_files(paths).files
    if pipe := next((file for file in files if not file.is_file()), None):
        raise IsotropeError(
            f'Workers cannot read "{pipe}", which is a pipe or standard input.',
            Remedy("Save it as a file, or leave out", scheduler=...),
        )
    distributed = import_extra("distributed", extra="dask", purpose="A cluster")
    try:
        scheduler = distributed.comm.normalize_address(address)
        client = distributed.Client(scheduler, timeout=_PATIENCE_SECONDS)
    except (OSError, ValueError) as error:
        raise IsotropeError(
            f'Could not reach a Dask scheduler at "{address}" ({error}).',
            "Give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786.",
        ) from error
    with client:
        try:
            _check_workers(client, [(file.absolute(), file.stat().st_size) for file in files])
            yield client, tuple(map(_absolute, paths))
        except distributed.KilledWorker as error:
            raise IsotropeError(
                "Several workers died on the same file, most likely for lack of memory.",
                Remedy("Set a limit below the memory of one worker thread with", memory=...),
            ) from error
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise IsotropeError(
                f"The connection to the scheduler at {address} was lost.",
                "Nothing was replaced. Check the cluster, and run the command again.",
            ) from error


def _absolute(given: str) -> str:
    """Return a path or pattern that means the same in a worker's own working folder."""
    path = locate(given).expanduser()
    if isinstance(path, Url):
        return given
    return str(path.absolute() if path.exists() else glob.escape(str(Path.cwd())) / path)


def _check_workers(client: Any, sizes: list[tuple[Path, int]]) -> None:
    try:
        client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
    except TimeoutError as error:
        raise IsotropeError(
            "The scheduler has no workers.",
            f"Start some with: dask worker {client.scheduler.address}",
        ) from error
    ours = metadata.version("isotrope")
    # Errors come back as answers, because a worker that has just died must not stop the command.
    for worker, theirs in client.run(metadata.version, "isotrope", on_error="return").items():
        if isinstance(theirs, str | ImportError) and theirs != ours:
            raise IsotropeError(
                f"The worker {worker} does not have isotrope {ours}.", "Install it on every worker."
            )
    for worker, unseen in client.run(_first_unseen, sizes, on_error="return").items():
        if isinstance(unseen, str):
            raise IsotropeError(
                f"The worker {worker} cannot read {unseen}, or has another file of that name.",
                "Put the data on a file system that all workers share, under the same path, or at "
                "a URL for which each has the remote extra and credentials.",
                "Otherwise run `isotrope moments` on each machine and fit the parts.",
            )


def _first_unseen(sizes: list[tuple[Path, int]]) -> str | None:
    # A store is the same from everywhere, so one URL of each shows whether a worker has access.
    stores = {path.parts[0]: path for path, _ in sizes if isinstance(path, Url)}
    for url in stores.values():
        try:
            url.open("rb").close()
        except IsotropeError as error:
            return f"{url} ({error.cause.splitlines()[0]})"
    for path, size in sizes:
        is_seen = isinstance(path, Url) or (
            os.access(path, os.R_OK) and path.stat().st_size == size
        )
        if not is_seen:
            return str(path)
    return None
