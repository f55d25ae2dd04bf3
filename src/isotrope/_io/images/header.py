"""What a format's reader learns from an open file before it decodes anything."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope._io.images.pixels import Pixels


@dataclass(frozen=True)
class Header:
    """One image in a file.

    Attributes
    ----------
    size : (height, width)
        As stored, before any turning.
    channels : {1, 3}
    dtype : numpy.dtype
    bits : int
        How many bits of each value are in use.
    orientation : int
        The EXIF orientation, 1 to 8.
    more_frames : bool
        Whether the file holds other images of the same standing.
    decode : callable
        Returns the (height, width, channels) pixels, without alpha, while the file is open.
    """

    size: tuple[int, int]
    channels: int
    dtype: np.dtype[Any]
    bits: int
    orientation: int
    more_frames: bool
    decode: Callable[[], Pixels]
