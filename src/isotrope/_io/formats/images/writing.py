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
from isotrope._io.storage.atomic import atomic_folder, atomic_write, check_replaceable
from isotrope._io.storage.listing import identity
from isotrope._io.storage.location import STANDARD_STREAM, below_common_folder, locate
from isotrope._io.target import refuse_overwrite

_SUFFIXES = {"npy": (".npy",), "tiff": (".tif", ".tiff"), "png": (".png",)}


def write_images(
    paths: Sequence[str], transform: Callable[[Path], Any], output: Path, image_format: str | None
) -> int:
    """Write every image or none, and return their number. An output with no suffix is a folder."""
    files = list_images(paths).files
    # One filter cannot suit values on two scales.
    common_format([stack_of_file(file) for file in files], gray=False)
    if output != STANDARD_STREAM and (output.is_dir() or not output.suffix):
        names = _names_in(output, files, paths, _SUFFIXES[image_format or "npy"][0])
        progress = progress_bar("Whitening", len(files), "images")
        # Damage may show only when an image is decoded.
        with atomic_folder(output) as drafts, progress as advance:
            for name, file in zip(names, files, strict=True):
                (drafts / name).parent.mkdir(parents=True, exist_ok=True)
                write_image(drafts / name, transform(file))
                advance(1)
    elif len(files) > 1:
        raise IsotropeError(
            f"{len(files):,} whole images cannot be written to the one file {output}.",
            Remedy("Name a folder, without a suffix, and choose the files' type with", format=...),
        )
    elif image_format not in (None, _format_of(output)):
        remedy = Remedy("Change its suffix, or leave out", format=...)
        raise IsotropeError(f"{output} is not the name of a {image_format} file.", remedy)
    else:
        write_image(output, transform(files[0]))
    return len(files)


def _names_in(folder: Path, files: Sequence[Path], given: Sequence[str], suffix: str) -> list[Path]:
    """Return the path of each file's result within `folder`, if nothing would be lost there."""
    if folder.exists() and not folder.is_dir():
        raise IsotropeError(f"{folder} is a file, not a folder.", "Choose another name.")
    inside = [path / "file" for path in map(locate, given) if path.is_dir()]
    relative = below_common_folder([*files, *inside])[: len(files)]
    names = [Path(*parts).with_suffix(suffix) for parts in relative]
    inputs = {identity(file): file for file in files}
    taken: dict[str, Path] = {}
    for name, file in zip(names, files, strict=True):
        # Many file systems take names that differ only in case or in Unicode form as one.
        first = taken.setdefault(unicodedata.normalize("NFC", str(name)).casefold(), file)
        if first is not file:
            raise IsotropeError(
                f"{first} and {file} would both be written as {name}.",
                "Rename one of them, or leave it out.",
            )
        refuse_overwrite(target := folder / name, inputs.get(identity(target)))
        check_replaceable(target, "data")
    refuse_overwrite(folder / names[0], given)
    return names


def _format_of(path: Path) -> str:
    for name, suffixes in _SUFFIXES.items():
        if path.suffix.lower() in suffixes:
            return name
    raise IsotropeError(
        f"A whole image cannot be written to {path}.",
        "End the name in .npy or .tif for the values, or in .png for a picture to view.",
    )


def write_image(path: Path, pixels: Pixels) -> None:
    """Write an image in the format that its suffix names.

    `.npy` holds the array as it is, and `.tif` or `.tiff` holds it as float32. `.png` is for
    viewing: percentiles 0.5 and 99.5 of all channels together become black and white.
    """
    image_format = _format_of(path)
    if image_format != "npy" and pixels.shape[2:] not in ((), (3,)):
        raise IsotropeError(f"{path} cannot hold the shape {pixels.shape}.", "Write a .npy file.")
    if image_format == "png" and not np.isfinite(pixels).all():
        raise IsotropeError(f"Cannot show NaN or infinity in {path}.", "Write .npy or .tif.")
    with atomic_write(path) as file:
        if image_format == "npy":
            np.save(file, pixels, allow_pickle=False)
        elif image_format == "png":
            from PIL import Image

            Image.fromarray(np.rint(255 * stretched(pixels)).astype(np.uint8)).save(file, "PNG")
        else:
            import tifffile

            colours = "minisblack" if pixels.ndim == 2 else "rgb"
            tifffile.imwrite(file, pixels.astype(np.float32), photometric=colours, metadata=None)
