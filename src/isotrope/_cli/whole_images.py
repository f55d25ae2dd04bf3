"""Whiten image files whole, into a file or a folder. Only a running `transform` imports this."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from isotrope._api.model import Model
from isotrope._base.errors import IsotropeError
from isotrope._base.progress import progress_bar
from isotrope._base.wording import counted
from isotrope._cli.data import Data
from isotrope._cli.terminal import tell
from isotrope._io.formats.images import WRITTEN_SUFFIXES, write_image
from isotrope._io.formats.images.image_files import stack_of_file
from isotrope._io.formats.images.stacks import common_format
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

_SUFFIXES = {"npy": (".npy",), "tiff": (".tif", ".tiff"), "png": (".png",)}


def whiten_images(model: Model, data: Data, output: Path, image_format: str | None) -> None:
    """Write every image, or none. An output without a suffix is a folder."""
    data.refuse_options("whole images")
    files = list_images(data.paths).files
    # One filter cannot suit values on two scales.
    common_format([stack_of_file(file) for file in files], gray=False)
    if output != STANDARD_STREAM and (output.is_dir() or not output.suffix):
        names = _relative_names(files, data.paths, _SUFFIXES[image_format or "npy"][0])
        _check_folder(output, names, data.paths)
        _write_folder(model, names, output)
    else:
        _check_file(output, len(files), image_format)
        write_image(output, model.transform_image(files[0]))
    tell(f"Wrote {counted(len(files), 'whitened image')} to {output}")


def _check_file(output: Path, count: int, image_format: str | None) -> None:
    if count > 1:
        raise IsotropeError(
            f"{count:,} whole images cannot be written to the one file {output}.\n"
            "Name a folder, without a suffix, and choose the files' type with --format."
        )
    if output.suffix.lower() not in WRITTEN_SUFFIXES:
        raise IsotropeError(
            f"A whole image cannot be written to {output}.\n"
            "End the name in .npy or .tif for the values, or in .png for a picture to view."
        )
    if image_format and output.suffix.lower() not in _SUFFIXES[image_format]:
        raise IsotropeError(
            f"{output} is not named as --format {image_format} says. Drop --format."
        )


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
                f"{taken[key][1]} and {file} would both be written as {name}.\n"
                "Rename one of them, or leave it out."
            )
        taken[key] = name, file
    return dict(taken.values())


def _check_folder(folder: Path, names: dict[Path, Path], given: Sequence[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise IsotropeError(f"{folder} is a file, not a folder. Choose another name.")
    inputs = {identity(file): file for file in names.values()}
    for target in (folder / name for name in names):
        refuse_overwrite(target, inputs.get(identity(target)))
        check_replaceable(target, "data")
    refuse_overwrite(folder / next(iter(names)), given)


def _write_folder(model: Model, names: dict[Path, Path], folder: Path) -> None:
    """Write into a hidden folder first, since damage may show only when an image is decoded."""
    place = folder if folder.is_dir() else folder.parent
    with (
        draft_folder(place) as drafts,
        progress_bar("Whitening", len(names), "images") as advance,
    ):
        for name, file in names.items():
            (drafts / name).parent.mkdir(parents=True, exist_ok=True)
            write_image(drafts / name, model.transform_image(file))
            advance(1)
        for name in names:
            move_into_place(drafts / name, folder / name)
    for changed in {place, *(folder / parent for name in names for parent in name.parents)}:
        sync_folder(changed)
