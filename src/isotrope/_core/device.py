"""Rows that lie elsewhere, streamed through a torch device.

While one block is worked on, a thread copies the next into pinned memory and sends it on a stream
of its own, so that neither copy waits for the arithmetic.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from isotrope._base.errors import IsotropeError, Remedy, import_extra
from isotrope._base.threads import Pool
from isotrope._core.rows import Adapter, Block, Rows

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
    return rows if backend is rows.backend else _DeviceRows(rows, backend)


class _DeviceRows(Adapter):
    backend: "TorchBackend"

    def __init__(self, source: Rows, backend: "TorchBackend") -> None:
        super().__init__(source)
        self.backend = backend

    def blocks(self, size: int) -> Iterator[Block]:
        from isotrope._backends.torch import Uploader

        uploader = Uploader(self.backend)

        def arrived(block: Block, sent: Future[Any]) -> Block:
            with self.backend.arithmetic():
                values = uploader.receive(*sent.result())
                return replace(block, values=self.backend.workable(values))

        # The source is read on this thread, as a caller's generator may depend on that.
        with closing(Pool(1)) as thread:
            ahead = None
            for block in self.source.blocks(size):
                due, ahead = ahead, (block, thread.submit(uploader.send, block.values))
                if due is not None:
                    yield arrived(*due)
            if ahead is not None:
                yield arrived(*ahead)
