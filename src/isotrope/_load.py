"""Open saved models and moments."""

import os
from functools import reduce
from pathlib import Path
from typing import Any

from isotrope import _model_file, _store
from isotrope._atomic import StrPath
from isotrope._errors import IsotropeError
from isotrope._model import Model
from isotrope._saved_moments import Moments


def load(path: StrPath) -> Model | Moments:
    """Open a file that `Model.save` or `Moments.save` wrote. It can hold no code.

    Raises
    ------
    IsotropeError
        If the file is not one of ours, is damaged, or comes from a newer release.
    """
    fields, arrays = _store.read(path)
    try:
        if fields["kind"] == "moments":
            return Moments.parse(fields, arrays)
        return Model(*_model_file.parse(fields, arrays))
    except (KeyError, TypeError) as error:
        raise IsotropeError(
            f"{path} does not follow the file format ({error}).\nFit or summarise the data again."
        ) from error


def load_model(path: StrPath) -> Model:
    """Open a model, and refuse moments."""
    model = load(path)
    if isinstance(model, Moments):
        raise IsotropeError(
            f"{path} holds moments, not a model.\n"
            f"Make a model of it with: isotrope fit {path} -o MODEL"
        )
    return model


def as_moments(data: Any) -> Moments | None:
    """Merge moments, a list of them, their files or a folder of those. None for other data."""
    items = data if isinstance(data, list | tuple) else [data]
    if not items or not isinstance(items[0], Moments | str | os.PathLike):
        return None
    parts = [part for item in items for part in _expanded(item)]
    saved = [
        isinstance(part, Moments) or (part.is_file() and _store.looks_saved(part)) for part in parts
    ]
    if not any(saved):
        return None
    if not all(saved):
        raise IsotropeError(
            f"{parts[saved.index(False)]} is not a moments file, but others beside it are.\n"
            "Give only moments, or only data; `isotrope moments` turns data into moments."
        )
    files = [part.resolve() for part in parts if isinstance(part, Path)]
    if len(set(files)) < len(files):
        twice = next(file for file in files if files.count(file) > 1)
        raise IsotropeError(
            f"{twice} is given twice, which would count its rows twice. Give it once."
        )
    return reduce(_merged, parts[1:], _moments_in(parts[0]))


def _expanded(item: Any) -> list[Any]:
    if isinstance(item, Moments):
        return [item]
    path = Path(item)
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    # A folder of shards may well have a model saved beside them.
    only_saved = files and all(file.is_file() and _store.looks_saved(file) for file in files)
    return files if only_saved else [path]


def _moments_in(part: Moments | Path) -> Moments:
    moments = load(part) if isinstance(part, Path) else part
    if isinstance(moments, Model):
        raise IsotropeError(f"{part} is a model, not data or moments. Give the data to fit.")
    return moments


def _merged(total: Moments, part: Moments | Path) -> Moments:
    moments = _moments_in(part)
    try:
        return total.merge(moments)
    except IsotropeError as error:
        raise IsotropeError(str(error).replace("Part 2", str(part), 1)) from error
