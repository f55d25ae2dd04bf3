"""Image files in and out. Pillow and imagecodecs load on first use."""

from isotrope._io.images.files import MAX_PIXELS, SUFFIXES, read_image
from isotrope._io.images.rows import ImageRows
from isotrope._io.images.write import WRITTEN_SUFFIXES, write_image

__all__ = [
    "MAX_PIXELS",
    "SUFFIXES",
    "WRITTEN_SUFFIXES",
    "ImageRows",
    "read_image",
    "write_image",
]
