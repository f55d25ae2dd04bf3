"""Open saved models and moments, and recognise moments among the data that a fit is given."""

import os
from pathlib import Path
from typing import Any

from isotrope._api.accumulator import Accumulator
from isotrope._api.file_format import read_file
from isotrope._api.model import Model
from isotrope._api.moments import Moments, aligned
from isotrope._base.errors import IsotropeError
from isotrope._io.storage.atomic import kind_of
from isotrope._io.storage.listing import data_among, each_once, find_files, identity
from isotrope._io.storage.location import StrPath

_SUFFIXES = ("", ".moments", ".safetensors")


def load(path: StrPath) -> Model | Moments:
    """Open a file that `Model.save` or `Moments.save` wrote. It can hold no code.

    Raises
    ------
    IsotropeError
        If the file is not one of ours, is damaged, or comes from a newer release.
    """
    kind, fields = read_file(path)
    return Moments(*fields) if kind == "moments" else Model(*fields)


def as_moments(data: Any) -> Moments | None:
    """Merge moments, a list of them, their files or a folder of those. None for other data."""
    items = data if isinstance(data, list | tuple) else [data]
    if not items or not isinstance(items[0], Accumulator | Moments | str | os.PathLike):
        return None
    items = [item.moments if isinstance(item, Accumulator) else item for item in items]
    # Each is listed alone, because the same part given twice is more likely a slip than a link.
    parts = [part for item in items for part in _expanded(item)]
    # Opening every shard of a data set just to see that it is none would take long.
    likely = [part for part in parts if isinstance(part, Moments) or part.suffix in _SUFFIXES]
    if not any(map(_is_saved, parts[:1] + likely)):
        return None
    saved = [_is_saved(part) for part in parts]
    if not all(saved):
        raise IsotropeError(
            f"{parts[saved.index(False)]} is not a moments file, but others beside it are.",
            "Give only moments, or only data; `isotrope moments` and Moments.of summarise data.",
        )
    files = [part for part in parts if not isinstance(part, Moments)]
    identities = [identity(file) for file in files]
    if len(set(identities)) < len(files):
        twice = next(file for file in files if identities.count(identity(file)) > 1)
        raise IsotropeError(
            f"{twice} is given twice, which would count its rows twice.", "Give it once."
        )
    total = _moments_in(parts[0])
    for number, part in enumerate(parts[1:], 2):
        name = f"Part {number}" if isinstance(part, Moments) else str(part)
        total += aligned(_moments_in(part), total, name)
    return total


def _is_saved(part: Moments | Path) -> bool:
    return isinstance(part, Moments) or kind_of(part) in ("model", "moments")


def _expanded(item: Any) -> list[Any]:
    return [item] if isinstance(item, Moments) else each_once(data_among(find_files(item)))


def _moments_in(part: Moments | Path) -> Moments:
    moments = part if isinstance(part, Moments) else load(part)
    if isinstance(moments, Model):
        raise IsotropeError(f"{part} is a model, not data or moments.", "Give the data to fit.")
    return moments
