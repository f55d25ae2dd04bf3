"""Full float32 products, whatever speed-ups the caller has switched on in torch.

Autocast belongs to one thread. TF32 and bfloat16 products are set for the whole process, so
overlapping users share one saved setting, and the last to leave restores it.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from isotrope._base.threads import fork_safe_lock


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which operations on `device` keep the types of their operands."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


class _FullPrecision:
    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._users = 0
        self._restore = ExitStack()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def _forget_other_threads(self) -> None:
        """They do not exist after a fork, so they would never leave."""
        self._users = 0
        self._restore.close()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore.enter_context(_highest_precision())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


full_precision = _FullPrecision()
"""The context in which float32 products use all of float32's digits."""


@contextmanager
def _highest_precision() -> Iterator[None]:
    """Since 2.9, torch has a switch per back end beside the overall one, and they must agree."""
    switches = [
        getattr(backend, "matmul", None) for backend in (torch.backends.cuda, torch.backends.mkldnn)
    ]
    saved: list[tuple[Any, str]] = [
        (switch, value) for switch in switches if (value := getattr(switch, "fp32_precision", None))
    ]
    # The overall switch cannot even be read while the others contradict it.
    for switch, _ in saved:
        switch.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for switch, value in saved:
            # A switch that inherited its value goes back to inheriting it.
            switch.fp32_precision = "none"
            if switch.fp32_precision != value:
                switch.fp32_precision = value
