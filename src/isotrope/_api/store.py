"""The container of model and moments files: safetensors, with a version and a checksum.

docs/model-format.md is the specification.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from isotrope._arrays import Floats
from isotrope._base.atomic import StrPath, atomic_write, kind_of
from isotrope._base.errors import IsotropeError

FORMAT_VERSION = 2

_KEY = "isotrope"
_BLANK_CHECKSUM = "0" * 64
_LENGTH_BYTES = 8


def write(path: StrPath, fields: Mapping[str, Any], arrays: Mapping[str, Floats | None]) -> None:
    """Save JSON fields and float64 arrays, leaving out the arrays that are None."""
    header = {"sha256": _BLANK_CHECKSUM, "format_version": FORMAT_VERSION, **fields}
    # safetensors silently saves the wrong values for any order but C's.
    tensors = {
        name: np.ascontiguousarray(array, "<f8")
        for name, array in arrays.items()
        if array is not None
    }
    blank = safetensors.numpy.save(tensors, {_KEY: json.dumps(header, allow_nan=False)})
    with atomic_write(path, fields["kind"]) as file:
        file.write(blank)
        file.seek(blank.index(_BLANK_CHECKSUM.encode()))
        file.write(hashlib.sha256(blank).hexdigest().encode())


def read(path: StrPath) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the fields and arrays of a file, having checked its version and checksum."""
    try:
        with Path(path).open("rb") as file:
            content = file.read() if looks_saved(path) else b""
    except OSError as error:
        raise IsotropeError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    if not content:
        raise IsotropeError(
            f"{path} is not an isotrope model or moments file, or its start is damaged.\n"
            "Give the file that a fitted model or its moments were saved to."
        )
    try:
        length = int.from_bytes(content[:_LENGTH_BYTES], "little")
        header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + length])
        fields = json.loads(header["__metadata__"][_KEY])
        newer = fields["format_version"] > FORMAT_VERSION
        intact = _checksum(content, fields["sha256"]) == fields["sha256"]
    except (ValueError, LookupError, TypeError, AttributeError):
        newer = intact = False
    if newer:
        raise IsotropeError(
            f"{path} has format version {fields['format_version']}, which is newer than this "
            f"release of isotrope reads ({FORMAT_VERSION}).\nUpgrade isotrope."
        )
    if not intact:
        raise IsotropeError(
            f"{path} is damaged or incomplete: its contents do not match its checksum.\n"
            "Copy it again from its source, or fit again."
        )
    return fields, safetensors.numpy.load(content)


def looks_saved(path: StrPath) -> bool:
    """Tell from its first bytes whether a file is one of ours, whatever its name."""
    return kind_of(path) in ("model", "moments")


def _checksum(content: bytes, stated: str) -> str:
    at, view = content.index(stated.encode()), memoryview(content)
    digest = hashlib.sha256(view[:at])
    digest.update(_BLANK_CHECKSUM.encode())
    digest.update(view[at + len(_BLANK_CHECKSUM) :])
    return digest.hexdigest()
