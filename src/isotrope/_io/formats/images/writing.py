"""Write whole images: one into a file, or a result for each input into a folder."""

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.progress import progress_bar
from isotrope._io.formats.images.files import stack_of_file
from isotrope._io.formats.images.pixels import Pixels, common_format, stretched
from isotrope._io.patches import list_images
from isotrope._io.storage.atomic import (
    atomic_write,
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
    suffix = _written_suffix(output)
    if image_format and suffix not in _IMAGE_SUFFIXES[image_format]:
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


def _written_suffix(path: Path) -> str:
    if not any(path.suffix.lower() in suffixes for suffixes in _IMAGE_SUFFIXES.values()):
        raise IsotropeError(
            f"A whole image cannot be written to {path}.",
            "End the name in .npy or .tif for the values, or in .png for a picture to view.",
        )
    return path.suffix.lower()


def write_image(path: Path, pixels: Pixels) -> None:
    """Write an image in the format that its suffix names.

    `.npy` holds the array as it is, and `.tif` or `.tiff` holds it as float32. `.png` is for
    viewing: percentiles 0.5 and 99.5 of all channels together become black and white.
    """
    suffix = _written_suffix(path)
    if suffix != ".npy" and pixels.shape[2:] not in ((), (3,)):
        raise IsotropeError(f"{path} cannot hold the shape {pixels.shape}.", "Write a .npy file.")
    if suffix == ".png" and not np.isfinite(pixels).all():
        raise IsotropeError(f"Cannot show NaN or infinity in {path}.", "Write .npy or .tif.")
    with atomic_write(path) as file:
        if suffix == ".npy":
            np.save(file, pixels, allow_pickle=False)
        elif suffix == ".png":
            from PIL import Image

            Image.fromarray(np.rint(255 * stretched(pixels)).astype(np.uint8)).save(file, "PNG")
        else:
            import tifffile

            colours = "minisblack" if pixels.ndim == 2 else "rgb"
            tifffile.imwrite(file, pixels.astype(np.float32), photometric=colours, metadata=None)
