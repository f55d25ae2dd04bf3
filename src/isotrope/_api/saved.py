"""Recognise moments and their files among the data that a fit is given."""

import os
from pathlib import Path
from typing import Any

from isotrope._api.accumulator import Accumulator
from isotrope._api.file_format import load
from isotrope._api.moments import Moments, aligned
from isotrope._base.errors import IsotropeError
from isotrope._io.storage.atomic import kind_of
from isotrope._io.storage.listing import data_among, each_once, find_files, identity

_SUFFIXES = ("", ".moments", ".safetensors")


def as_moments(data: Any) -> Moments | None:
    """Merge moments, a list of them, their files or a folder of those. None for other data."""
    items = data if isinstance(data, list | tuple) else [data]
    if not items or not isinstance(items[0], Accumulator | Moments | str | os.PathLike):
        return None
    parts: list[Moments | Path] = []
    for item in items:
        if isinstance(item, Accumulator | Moments):
            parts.append(item.moments if isinstance(item, Accumulator) else item)
        else:
            # Each is listed alone, because a part given twice is more likely a slip than a link.
            parts += each_once(data_among(find_files(item)))
    # Opening every shard of a data set just to see that it is none would take long.
    likely = [part for part in parts if isinstance(part, Moments) or part.suffix in _SUFFIXES]
    if not any(map(_is_saved, parts[:1] + likely)):
        return None
    if stray := next((part for part in parts if not _is_saved(part)), None):
        raise IsotropeError(
            f"{stray} is not a moments file, but others beside it are.",
            "Give only moments, or only data; `isotrope moments` and Moments.of summarise data.",
        )
    total, seen = None, set()
    for number, part in enumerate(parts, 1):
        name = f"Part {number}" if isinstance(part, Moments) else str(part)
        if (key := name if isinstance(part, Moments) else identity(part)) in seen:
            raise IsotropeError(
                f"{part} is given twice, which would count its rows twice.", "Give it once."
            )
        seen.add(key)
        moments = part if isinstance(part, Moments) else load(part)
        if not isinstance(moments, Moments):
            raise IsotropeError(f"{part} is a model, not data or moments.", "Give the data to fit.")
        total = moments if total is None else total + aligned(moments, total, name)
    return total


def _is_saved(part: Moments | Path) -> bool:
    return isinstance(part, Moments) or kind_of(part) in ("model", "moments")
