"""Write a result for each image file, into one file or a folder."""

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.progress import progress_bar
from isotrope._io.formats.images.files import WRITTEN_SUFFIXES, stack_of_file, write_image
from isotrope._io.formats.images.pixels import common_format
from isotrope._io.patches import list_images
from isotrope._io.storage.atomic import (
    check_replaceable,
    draft_folder,
    move_into_place,
    sync_folder,
)
from isotrope._io.storage.listing import identity
from isotrope._io.storage.location import STANDARD_STREAM, below_common_folder, locate
from isotrope._io.target import refuse_overwrite

_IMAGE_SUFFIXES = {"npy": (".npy",), "tiff": (".tif", ".tiff"), "png": (".png",)}


def write_images(
    paths: Sequence[str], transform: Callable[[Path], Any], output: Path, image_format: str | None
) -> int:
    """Write every image or none, and return their number. An output with no suffix is a folder."""
    files = list_images(paths).files
    # One filter cannot suit values on two scales.
    common_format([stack_of_file(file) for file in files], gray=False)
    if output != STANDARD_STREAM and (output.is_dir() or not output.suffix):
        names = _relative_names(files, paths, _IMAGE_SUFFIXES[image_format or "npy"][0])
        _check_folder(output, names, paths)
        _write_folder(transform, names, output)
    else:
        _check_file(output, len(files), image_format)
        write_image(output, transform(files[0]))
    return len(files)


def _check_file(output: Path, count: int, image_format: str | None) -> None:
    if count > 1:
        raise IsotropeError(
            f"{count:,} whole images cannot be written to the one file {output}.",
            Remedy("Name a folder, without a suffix, and choose the files' type with", format=...),
        )
    if output.suffix.lower() not in WRITTEN_SUFFIXES:
        raise IsotropeError(
            f"A whole image cannot be written to {output}.",
            "End the name in .npy or .tif for the values, or in .png for a picture to view.",
        )
    if image_format and output.suffix.lower() not in _IMAGE_SUFFIXES[image_format]:
        remedy = Remedy("Change its suffix, or leave out", format=...)
        raise IsotropeError(f"{output} is not the name of a {image_format} file.", remedy)


def _relative_names(files: Sequence[Path], given: Sequence[str], suffix: str) -> dict[Path, Path]:
    """Map each output's path within its folder to its input."""
    inside = [folder / "file" for folder in map(locate, given) if folder.is_dir()]
    taken: dict[str, tuple[Path, Path]] = {}
    for file, names in zip(files, below_common_folder([*files, *inside]), strict=False):
        name = Path(*names).with_suffix(suffix)
        # Many file systems take names that differ only in case or in Unicode form as one.
        key = unicodedata.normalize("NFC", str(name)).casefold()
        if key in taken:
            raise IsotropeError(
                f"{taken[key][1]} and {file} would both be written as {name}.",
                "Rename one of them, or leave it out.",
            )
        taken[key] = name, file
    return dict(taken.values())


def _check_folder(folder: Path, names: dict[Path, Path], given: Sequence[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise IsotropeError(f"{folder} is a file, not a folder.", "Choose another name.")
    inputs = {identity(file): file for file in names.values()}
    for target in (folder / name for name in names):
        refuse_overwrite(target, inputs.get(identity(target)))
        check_replaceable(target, "data")
    refuse_overwrite(folder / next(iter(names)), given)


def _write_folder(transform: Callable[[Path], Any], names: dict[Path, Path], folder: Path) -> None:
    """Write into a hidden folder first, since damage may show only when an image is decoded."""
    place = folder if folder.is_dir() else folder.parent
    with (
        draft_folder(place) as drafts,
        progress_bar("Whitening", len(names), "images") as advance,
    ):
        for name, file in names.items():
            (drafts / name).parent.mkdir(parents=True, exist_ok=True)
            write_image(drafts / name, transform(file))
            advance(1)
        for name in names:
            move_into_place(drafts / name, folder / name)
    for changed in {place, *(folder / parent for name in names for parent in name.parents)}:
        sync_folder(changed)
