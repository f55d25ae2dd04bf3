"""Recognise `Moments` and their files among the data that a fit is given, and merge them."""

import os
from functools import reduce
from pathlib import Path
from typing import Any

from isotrope._api.file_format import load
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._base.errors import IsotropeError
from isotrope._io.storage.atomic import kind_of
from isotrope._io.storage.listing import data_among, each_once, find_files, identity

_SUFFIXES = ("", ".moments", ".safetensors")


def as_moments(data: Any) -> Moments | None:
    """Merge moments, a list of them, their files or a folder of those. None for other data."""
    items = data if isinstance(data, list | tuple) else [data]
    if not items or not isinstance(items[0], Moments | str | os.PathLike):
        return None
    # Each is listed alone, because the same part given twice is more likely a slip than a link.
    parts = [part for item in items for part in _expanded(item)]
    # Opening every shard of a data set just to see that it is none would take long.
    likely = [part for part in parts if isinstance(part, Moments) or part.suffix in _SUFFIXES]
    if not any(map(_is_saved, parts[:1] + likely)):
        return None
    saved = [_is_saved(part) for part in parts]
    if not all(saved):
        raise IsotropeError(
            f"{parts[saved.index(False)]} is not a moments file, but others beside it are.\n"
            "Give only moments, or only data; `isotrope moments` and Moments.of summarise data."
        )
    files = [part for part in parts if not isinstance(part, Moments)]
    identities = [identity(file) for file in files]
    if len(set(identities)) < len(files):
        twice = next(file for file in files if identities.count(identity(file)) > 1)
        raise IsotropeError(
            f"{twice} is given twice, which would count its rows twice. Give it once."
        )
    return reduce(_merged, parts[1:], _moments_in(parts[0]))


def _is_saved(part: Moments | Path) -> bool:
    return isinstance(part, Moments) or kind_of(part) in ("model", "moments")


def _expanded(item: Any) -> list[Any]:
    return [item] if isinstance(item, Moments) else each_once(data_among(find_files(item)))


def _moments_in(part: Moments | Path) -> Moments:
    moments = part if isinstance(part, Moments) else load(part)
    if isinstance(moments, Model):
        raise IsotropeError(f"{part} is a model, not data or moments. Give the data to fit.")
    return moments


def _merged(total: Moments, part: Moments | Path) -> Moments:
    moments = _moments_in(part)
    try:
        return total.merge(moments)
    except IsotropeError as error:
        raise IsotropeError(str(error).replace("Part 2", str(part), 1)) from error
