"""Write one image: its values to compute with, or a picture to look at."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from isotrope._base.errors import IsotropeError
from isotrope._io.formats.images.pixels import Pixels, stretched
from isotrope._io.storage.atomic import atomic_write
from isotrope._io.storage.location import StrPath, locate


def write_image(path: StrPath, pixels: ArrayLike) -> None:
    """Write an image in the format that its suffix names.

    Parameters
    ----------
    path : path
        `.npy` holds the array as it is, and `.tif` or `.tiff` holds it as float32. `.png` is for
        viewing: percentiles 0.5 and 99.5 of all channels together become black and white.
    pixels : (H, W) or (H, W, 3) array
        `.npy` takes any number of channels.
    """
    image = np.asarray(pixels)
    suffix = (path := locate(path)).suffix.lower()
    if suffix not in _WRITERS:
        raise IsotropeError(
            f"Cannot write an image as {path}.\n"
            "End the name with .npy or .tif for the values, or .png for a picture to view."
        )
    if suffix != ".npy":
        image = _grey_or_colour(image, path)
    if suffix == ".png" and not np.isfinite(image).all():
        raise IsotropeError(f"Cannot show NaN or infinity in {path}. Write .npy or .tif instead.")
    with atomic_write(path) as file:
        _WRITERS[suffix](file, image)


def _grey_or_colour(image: Pixels, path: StrPath) -> Pixels:
    is_image = image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,)) and image.size > 0
    if not is_image or image.dtype.kind not in "buif":
        raise IsotropeError(
            f"Cannot write {image.dtype} values of shape {image.shape} to {path}.\n"
            "Give real numbers of shape (H, W) or (H, W, 3), or write a .npy file."
        )
    return image[..., 0] if image.shape[2:] == (1,) else image


def _write_npy(file: BinaryIO, image: Pixels) -> None:
    np.save(file, image, allow_pickle=False)


def _write_tiff(file: BinaryIO, image: Pixels) -> None:
    import tifffile

    values = np.ascontiguousarray(image, np.float32)
    photometric = "minisblack" if image.ndim == 2 else "rgb"
    # tifffile wants a name, which a file that was opened from a descriptor lacks.
    handle = tifffile.FileHandle(file, "wb", name="image.tif")
    tifffile.imwrite(handle, values, photometric=photometric, metadata=None)


def _write_png(file: BinaryIO, image: Pixels) -> None:
    from PIL import Image

    Image.fromarray(np.rint(255 * stretched(image)).astype(np.uint8)).save(file, "PNG")


_WRITERS: dict[str, Callable[[BinaryIO, Pixels], None]] = {
    ".npy": _write_npy,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".png": _write_png,
}
WRITTEN_SUFFIXES = frozenset(_WRITERS)
