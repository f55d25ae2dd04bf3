"""An affine map, in the one form in which it is applied or exported.

x has `fill` in place of NaN
v = x − mean(x) if center_rows else x
z = v − shift
y = z @ factors[0] @ factors[1] + z ∘ diagonal + bias  (+ mean(x) if restore_rows)
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from isotrope._backends.dense import Array, Backend, Floats

_FLOAT32_RANGE = 1e30


def unless_folded(is_folded: bool) -> bool:
    """Trust float32 for any map whose shift comes off before the product."""
    return not is_folded


@dataclass(frozen=True, eq=False)
class Affine:
    """The terms of the formula above, in float64. A term that is None or empty is left out.

    Attributes
    ----------
    suits_float32 : callable
        Tells whether float32 keeps the accuracy promise on data like the training data. Its
        argument says whether the shift is folded into the bias, which saves a pass over x.
    metric : (n_in,) array or None
        If it is given, an applier writes ‖z ∘ metric‖² after the outputs.
    """

    shift: Floats | None
    factors: tuple[Floats, ...]
    diagonal: Floats | None
    bias: Floats | None
    center_rows: bool = False
    restore_rows: bool = False
    suits_float32: Callable[[bool], bool] = unless_folded
    fill: Floats | None = None
    metric: Floats | None = None

    @property
    def n_in(self) -> int:
        return len(self.factors[0] if self.diagonal is None else self.diagonal)

    @property
    def n_out(self) -> int:
        return int(self.factors[-1].shape[1]) if self.diagonal is None else len(self.diagonal)

    @property
    def cost(self) -> int:
        """The time that one row takes, in multiplications and additions."""
        return 2 * sum(factor.size for factor in self.factors) + 32 * (self.n_in + self.n_out)

    def linear(self, z: Floats) -> Floats:
        """Return the terms that depend on z, for one z or for rows of them."""
        product = reduce(np.matmul, self.factors, z) if self.factors else 0.0
        return np.asarray(product if self.diagonal is None else product + z * self.diagonal)

    def with_shift(self, shift: Floats | None) -> Affine:
        """Return the same map with another shift, and the difference moved into the bias."""
        zeros = np.zeros(self.n_in)
        moved = (zeros if shift is None else shift) - (zeros if self.shift is None else self.shift)
        if not moved.any():
            return replace(self, shift=shift)
        bias = self.linear(moved) + (0 if self.bias is None else self.bias)
        return replace(self, shift=shift, bias=bias)

    def output_at_shift(self, given: DTypeLike, is_folded: bool = False) -> float:
        """Bound the outputs of the row nearest to the shift in a type, which count as zeros."""
        with np.errstate(all="ignore"):
            bias = self.rounded_for(given).bias
            bound = 0.0 if bias is None else 1.001 * abs(bias)
            if is_folded and self.shift is not None and self.factors:
                # That row's product then cancels against the bias, but for float64's rounding.
                terms = reduce(np.matmul, map(np.abs, self.factors), abs(self.shift))
                bound += np.finfo(np.float64).eps * (4 + self.n_in**0.5) * terms
        return float(np.nan_to_num(np.max(bound), posinf=0))

    def folded(self, outputs: Array) -> tuple[Floats, Floats]:
        """Return W and b such that these outputs of a map from samples are x @ W + b."""
        weights = reduce(np.matmul, (*self.factors[:-1], self.factors[-1][:, outputs]))
        if self.diagonal is not None:
            weights[outputs, np.arange(len(outputs))] += self.diagonal[outputs]
        biases = np.zeros(len(outputs)) if self.shift is None else -self.shift @ weights
        if self.bias is not None:
            biases += self.bias[outputs]
        if self.center_rows:
            weights -= weights.mean(axis=0)
        return weights, biases

    def working_type(self, output: DTypeLike, is_folded: bool = False) -> np.dtype[np.floating]:
        """Return the type to compute in, for results of type `output`."""
        if output == np.float32 and self.suits_float32(is_folded):
            terms = (self.shift, *self.factors, self.diagonal, self.bias, self.metric)
            if all(term is None or _is_in_range(term) for term in terms):
                return np.dtype(np.float32)
        return np.dtype(np.float64)

    def rounded_for(self, working: DTypeLike) -> Affine:
        """Return the same map with a shift that `working` holds exactly."""
        if self.shift is None:
            return self
        return self.with_shift(self.shift.astype(working).astype(np.float64))


def _is_in_range(term: Floats) -> bool:
    sizes = np.abs(term).ravel("K")
    # On a small array, argmax takes a fraction of the time of max.
    largest = sizes.item(sizes.argmax()) if term.size else 0
    return largest == 0 or 1 / _FLOAT32_RANGE < largest < _FLOAT32_RANGE


class Applier:
    """An affine map made ready for one backend and one output type."""

    def __init__(self, affine: Affine, backend: Backend, output: DTypeLike) -> None:
        self._backend = backend
        can_fold = affine.diagonal is None and affine.metric is None and not affine.center_rows
        # A shift would make sparse rows dense. float64 has room for the cancellation instead.
        is_folded = can_fold and (backend.keeps_zeros or affine.suits_float32(True))
        self._type = working = affine.working_type(output, is_folded)
        shift = affine.shift
        affine = affine.with_shift(None) if is_folded else affine.rounded_for(working)
        self._fill, self._metric = affine.fill, self._lift(affine.metric)
        # The bias makes up for a rounded shift in the outputs, but not in the length.
        lost = None if shift is None or affine.shift is None else shift - affine.shift
        self._remainder = 0.0 if lost is None or affine.metric is None else self._lift(lost)
        self._in_place = working == output
        self._restore_rows = affine.restore_rows
        self._shift = None if affine.shift is None else affine.shift.astype(working)
        self._factors = [self._lift(factor) for factor in affine.factors]
        self._diagonal, self._bias = self._lift(affine.diagonal), self._lift(affine.bias)
        averaging = np.full(affine.n_in, 1 / affine.n_in) if affine.center_rows else None
        self._averaging = self._lift(averaging)

    def _lift(self, term: Floats | None) -> Any:
        if term is None:
            return None
        return self._backend.from_numpy(np.ascontiguousarray(term, self._type))

    @np.errstate(all="ignore")
    def __call__(self, values: Array, out: Array) -> bool:
        z, levels = self._centred(self._backend.filled(values, self._fill))
        if self._metric is not None:
            out, lengths = out[:, :-1], out[:, -1]
            scaled = (z - self._remainder) * self._metric
            lengths[...] = np.vecdot(scaled, scaled)
        result = out if self._in_place else self._backend.empty(out.shape, self._type)
        if self._factors:
            inner = z if len(self._factors) == 1 else z @ self._factors[0]
            self._backend.product(inner, self._factors[-1], result)
        if self._diagonal is not None and self._factors:
            result += z * self._diagonal
        elif self._diagonal is not None:
            z *= self._diagonal
            result[...] = z
        if self._bias is not None:
            self._backend.add_to_rows(result, self._bias)
        if self._restore_rows:
            result += levels
        if result is not out:
            self._backend.assign(out, result)
        # Any NaN or infinity in a row reaches its output, which is the smaller one to check.
        return self._backend.all_finite(out)

    def _centred(self, values: Array) -> tuple[Array, Any]:
        backend = self._backend
        if self._averaging is None and self._shift is not None:
            return backend.shifted(values, self._shift), None
        if self._averaging is None and self._diagonal is None:
            return backend.cast(values, self._type), None
        # Large integers would be rounded before their row means came off.
        levels: Any = 0.0
        if self._averaging is not None and backend.is_wide_integer(values):
            levels = float(values[0, 0])
        z = backend.shifted(values, np.full(1, levels, self._type))
        # The first row means are rounded at the size of the offset; the second remove the rest.
        for _ in range(0 if self._averaging is None else 2):
            means = (z @ self._averaging)[:, None]
            z -= means
            levels = levels + means
        if self._shift is not None:
            z -= backend.from_numpy(self._shift)
        return z, levels
