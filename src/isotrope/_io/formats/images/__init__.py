"""Image files in and out. The decoders load on first use."""

from isotrope._io.formats.images.image_files import SUFFIXES, whole_image
from isotrope._io.formats.images.image_rows import ImageRows
from isotrope._io.formats.images.image_writer import WRITTEN_SUFFIXES, write_image

__all__ = [
    "SUFFIXES",
    "WRITTEN_SUFFIXES",
    "ImageRows",
    "whole_image",
    "write_image",
]
