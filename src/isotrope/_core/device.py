"""Rows that lie elsewhere, streamed through a torch device.

While one block is worked on, a thread copies the next into pinned memory and sends it on a stream
of its own, so that neither copy waits for the arithmetic.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

from isotrope._base.errors import IsotropeError, Remedy, import_extra
from isotrope._base.threads import Pool
from isotrope._core.rows import Block, DerivedRows, Rows

if TYPE_CHECKING:
    from isotrope._backends.torch import TorchBackend


def on_device(rows: Rows, device: Any) -> Rows:
    """Return the rows as blocks on a device. Without one, they stay where they lie."""
    if device is None:
        return rows
    if rows.distributed or rows.density is not None:
        kind = "Data on a cluster" if rows.distributed else "Sparse data"
        raise IsotropeError(f"{kind} cannot be moved to a device.", Remedy("Leave out", device=...))
    torch = import_extra("torch", extra="torch", purpose="A device")
    from isotrope._backends.torch import backend_on

    try:
        # Using the device shows that it works, and resolves "cuda" to the current one.
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise IsotropeError(
            f'The device "{device}" is not available ({str(error).splitlines()[0][:120]}).',
            'Name one that torch can use here, such as "cuda", "cuda:1", "mps" or "cpu".',
        ) from error
    backend = backend_on(probe.device)
    if backend is rows.backend:
        return rows
    return DerivedRows(rows, partial(_uploaded, rows, backend)).described(backend=backend)


def _uploaded(rows: Rows, backend: "TorchBackend", size: int) -> Iterator[Block]:
    from isotrope._backends.torch import Uploader

    uploader = Uploader(backend)
    # The source is read on this thread, as a caller's generator may depend on that.
    with closing(Pool(1)) as thread:
        sent = ((block, thread.submit(uploader.send, block.values)) for block in rows.blocks(size))
        # Each block is handed on only once the next one is under way.
        for (block, copy), _ in pairwise(chain[Any](sent, [None])):
            with backend.arithmetic():
                values = backend.workable(uploader.receive(*copy.result()))
            yield replace(block, values=values)
