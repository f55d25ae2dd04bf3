"""Image files in and out. The decoders load on first use."""

from isotrope._io.images.files import SUFFIXES, whole_image
from isotrope._io.images.rows import ImageRows
from isotrope._io.images.write import WRITTEN_SUFFIXES, write_image

__all__ = [
    "SUFFIXES",
    "WRITTEN_SUFFIXES",
    "ImageRows",
    "whole_image",
    "write_image",
]
