"""A progress bar on standard error, for work that turns out to be long."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SHOWN = ContextVar("progress", default=False)


@contextmanager
def showing_progress(shown: bool = True) -> Iterator[None]:
    """Show a bar for each long pass inside this context."""
    token = _SHOWN.set(shown or _SHOWN.get())
    try:
        yield
    finally:
        _SHOWN.reset(token)


@contextmanager
def progress_bar(task: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar."""
    if not _SHOWN.get():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=task, total=total, unit=f" {unit}", unit_scale=True, delay=0.5, leave=False
    ) as bar:
        yield bar.update
