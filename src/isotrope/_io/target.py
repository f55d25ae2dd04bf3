"""The checks on an array that a caller gives as `out`."""

from typing import Any

import numpy as np

from isotrope._arrays import Array, is_tensor
from isotrope._errors import IsotropeError
from isotrope._layout import Layout


def refuse_unsafe_target(out: Array, data: Any) -> None:
    """Refuse an `out` that shares memory with the data, or that records gradients."""
    if is_tensor(out):
        from isotrope._io.tensors import check_target

        check_target(out, data)
    arrays = isinstance(data, np.ndarray) and isinstance(out, np.ndarray)
    if data is out or (arrays and np.shares_memory(data, out)):
        raise IsotropeError(
            "out overlaps the input, which is never written to. Give another array."
        )


def check_target_shape(out: Array, n_rows: int | None, layout: Layout) -> None:
    """Refuse an `out` that cannot take these samples. None stands for any number of them."""
    shape = tuple(getattr(out, "shape", ()))
    expected = (*(shape[:1] if n_rows is None else (n_rows,)), *layout.shape)
    writable = getattr(getattr(out, "flags", None), "writeable", True)
    has_floats = str(getattr(out, "dtype", "")).endswith(("float32", "float64"))
    if not (shape and shape == expected and has_floats and writable):
        raise IsotropeError(
            f"out must be a writable float32 or float64 array of shape {expected}, but it has "
            f"shape {shape} and type {getattr(out, 'dtype', type(out).__name__)}."
        )
