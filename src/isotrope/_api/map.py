"""`Map`: all that is done to a sample."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from isotrope._api.codes import code_layout, named_type
from isotrope._api.map_rows import collect, run, write_in_layout
from isotrope._backends import DENSE, Array, Backend, Floats, output_type
from isotrope._backends.affine import Affine
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Dtype
from isotrope._core.preprocess import Preprocess
from isotrope._core.quantise import (
    BITS,
    Levels,
    decode,
    encode,
    stored_type,
    unit_length,
)
from isotrope._core.rows import NO_FEATURES, Block, Results, Rows, restore
from isotrope._io.matching import batch_of_one, matched
from isotrope._io.target import refuse_unsafe_target

_ONE_THREAD_COST, _MOST_QUICK_ROUTES = 1 << 24, 256
_PREPARING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Map:
    """A map from samples of one layout to another: `affine`, then unit length, then `codes`.

    Applying, exporting and the torch layer all read this one value. `preprocess` comes first; under
    "drop", a row with a missing cell keeps its place and gives NaN. So do the `blank` outputs.
    A map back decodes its `source_codes` first.
    """

    affine: Affine
    source: Layout
    target: Layout
    preprocess: Preprocess
    blank: Array = field(default_factory=NO_FEATURES.view)
    normalize: bool = False
    codes: tuple[Dtype, Levels] | None = None
    source_codes: tuple[Dtype, Levels] | None = None
    _appliers: dict[Any, Callable[[Array, Array], bool]] = field(default_factory=dict, init=False)
    _quick_routes: dict[Any, tuple[Any, ...]] = field(default_factory=dict, init=False)
    _encoders: dict[Dtype, "Map"] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_appliers": {}, "_encoders": {}, "_quick_routes": {}}

    def normalized(self) -> "Map":
        """Return the map with outputs of unit length."""
        # A folded shift leaves rounding that unit length would magnify in short rows.
        return replace(self, affine=replace(self.affine, shift_can_fold=False), normalize=True)

    def encoded(self, dtype: Dtype, levels: Levels) -> "Map":
        """Return the map with outputs of this type."""
        dtype = named_type(dtype)
        if dtype not in self._encoders:
            target = code_layout(self.target, dtype)
            self._encoders[dtype] = replace(self, target=target, codes=(dtype, levels))
        return self._encoders[dtype]

    def decoding(self, dtype: Dtype, levels: Levels) -> "Map":
        """Return the map from outputs of this type."""
        if (dtype := named_type(dtype)) == "bit":
            raise IsotropeError(
                "Bits keep only the signs of the outputs, so they cannot be mapped back.\n"
                "Use the dtype int4 or a wider one, or reconstruct the samples themselves."
            )
        if BITS[dtype] > 8:
            return self
        source = code_layout(self.source, dtype)
        preprocess = replace(self.preprocess, empty=NO_FEATURES)  # Codes hold no NaN.
        return replace(self, source=source, preprocess=preprocess, source_codes=(dtype, levels))

    def blank_row(self) -> Floats | None:
        """Return what to add to a row of results to make the `blank` ones NaN, if any can be."""
        if not len(self.blank) or (self.codes and BITS[self.codes[0]] <= 8):
            return None
        return np.where(np.isin(np.arange(self.affine.n_out), self.blank), np.nan, 0.0)

    def output_type(self, given: np.dtype[Any]) -> np.dtype[Any]:
        """Return the type of the results for samples of the `given` type."""
        return output_type(given) if self.codes is None else stored_type(self.codes[0])

    def __call__(self, data: Any, out: Array | None = None) -> Any:
        """Map one sample or a batch, and return the result in the same kind of container."""
        if type(data) is np.ndarray and out is None and (result := self._quickly(data)) is not None:
            return result
        if out is not None:
            refuse_unsafe_target(out, data)
        if (batch := batch_of_one(data, self.source)) is not None:
            result = self(batch, None if out is None else out[None])
            return result[0] if out is None else out
        rows = matched(data, self.source)
        if out is not None and rows.schema.grid is not None:
            return write_in_layout(self, out, rows)
        if out is not None:
            return collect(self, out, self.preprocess.for_rows(rows), rows)
        compute = partial(collect, self, None, self.preprocess.for_rows(rows))
        return restore(rows, Results(compute, self.target, self.output_type(rows.dtype)))

    def stream(
        self, rows: Rows, take: Callable[[Block], object], memory: int | None = None
    ) -> None:
        """Pass `take` each block's results, in order, for rows that `matched` returned."""
        run(self, rows, self.preprocess.for_rows(rows), None, take, memory)

    def _quickly(self, data: Array) -> Array | None:
        """Map a few rows with none of the machinery for many; None if it is needed."""
        if (route := self._quick_routes.get((data.dtype, data.shape))) is None:
            if len(self._quick_routes) > _MOST_QUICK_ROUTES:
                self._quick_routes.clear()
            route = self._quick_routes[data.dtype, data.shape] = self._quick_route(data)
        if not route:
            return None
        apply, n_rows, shape, dtype = route
        result = np.empty(shape, dtype)
        with np.errstate(all="ignore"):
            is_finite = apply(data.reshape(n_rows, -1), result.reshape(n_rows, -1))
        return result if is_finite else None

    def _quick_route(self, data: Array) -> tuple[Any, ...]:
        """Return the applier, the rows, and the result's shape and type; else nothing."""
        batch = data.shape[: data.ndim - len(self.source.shape)]
        is_small = 0 < data.size * (self.target.size + 32) <= _ONE_THREAD_COST
        is_plain = data.dtype.char in "fdeB" and data.dtype.isnative
        if not (is_small and is_plain) or len(self.blank) or len(self.preprocess.empty):
            return ()
        if self.source.position_in(data.shape) != len(batch) or len(batch) > 1:
            return ()
        apply = self.applier(DENSE, output_type(data.dtype))
        return apply, math.prod(batch), batch + self.target.shape, self.output_type(data.dtype)

    def applier(self, backend: Backend, output: np.dtype[Any]) -> Callable[[Array, Array], bool]:
        """Return the function that writes a block's results, and tells whether all are finite."""
        if (apply := self._appliers.get((backend, output))) is not None:
            return apply
        with _PREPARING:  # Each thread would otherwise make its own copy of the matrices.
            if (apply := self._appliers.get((backend, output))) is None:
                apply = backend.applier(self.affine, output)
                if self.normalize or self.codes or self.source_codes:
                    zero = self.affine.output_at_shift(output) if self.normalize else 0.0
                    apply = partial(self._with_steps, apply, backend, output, zero)
                self._appliers[backend, output] = apply
        return apply

    def _with_steps(
        self,
        apply_affine: Callable[[Array, Array], bool],
        backend: Backend,
        working: np.dtype[Any],
        zero: float,
        values: Array,
        out: Array,
    ) -> bool:
        if self.source_codes:
            decoded = decode(values, *self.source_codes)
            return apply_affine(decoded, out) and backend.all_finite(values)
        results = backend.empty((values.shape[0], self.affine.n_out), working)
        is_finite = apply_affine(values, results)
        if self.normalize:
            results = unit_length(results, zero)
        backend.assign(out, results if self.codes is None else encode(results, *self.codes))
        # float16 and float32 can overflow where the working type did not.
        return is_finite and backend.all_finite(out)
