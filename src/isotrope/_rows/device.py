"""Rows that lie elsewhere, streamed through a torch device.

While one block is worked on, a thread copies the next into pinned memory and sends it on a stream
of its own, so that neither copy waits for the arithmetic.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from isotrope._arrays import DENSE, Array, Library
from isotrope._base.errors import IsotropeError, import_extra
from isotrope._rows.adapters import Adapter
from isotrope._rows.contract import Block, Rows

if TYPE_CHECKING:
    from isotrope._arrays.torch import TorchLibrary


def library_for(device: Any, rows: Rows) -> Library:
    """Return the library that is to work on the rows: their own, if no device is named."""
    if device is None:
        return rows.library
    if rows.distributed or rows.density is not None:
        kind = "Data on a cluster" if rows.distributed else "Sparse data"
        raise IsotropeError(f"{kind} cannot be moved to a device. Leave out device (--device).")
    torch = import_extra("torch", extra="torch", purpose="device (--device)")
    from isotrope._arrays.torch import library_on

    try:
        # Using the device shows that it works, and resolves "cuda" to the current one.
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise IsotropeError(
            f'The device "{device}" is not available ({str(error).splitlines()[0][:120]}).\n'
            'Name one that torch can use here, such as "cuda", "cuda:1", "mps" or "cpu", or leave '
            "out device (--device)."
        ) from error
    return library_on(probe.device)


def allocate(rows: Rows, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an uninitialised dense array, of the library and on the device of the blocks."""
    if rows.library is DENSE:
        return np.empty(shape, dtype)
    from isotrope._arrays.torch import host_tensor

    return host_tensor(rows.library.empty(shape, dtype))


def moved(rows: Rows, library: Any) -> Rows:
    """Return the rows as blocks of the library that `library_for` chose."""
    return rows if library is rows.library else _DeviceRows(rows, library)


class _DeviceRows(Adapter):
    library: "TorchLibrary"

    def __init__(self, source: Rows, library: "TorchLibrary") -> None:
        super().__init__(source)
        self.library = library

    def blocks(self, size: int) -> Iterator[Block]:
        from isotrope._arrays.torch import Uploader

        uploader = Uploader(self.library)

        def arrived(block: Block, sent: Future[Any]) -> Block:
            with self.library.arithmetic():
                values = uploader.receive(*sent.result())
                return replace(block, values=self.library.workable(values))

        # The source is read on this thread, as a caller's generator may depend on that.
        with ThreadPoolExecutor(1, "isotrope-upload") as thread:
            ahead = None
            for block in self.source.blocks(size):
                due, ahead = ahead, (block, thread.submit(uploader.send, block.values))
                if due is not None:
                    yield arrived(*due)
            if ahead is not None:
                yield arrived(*ahead)
