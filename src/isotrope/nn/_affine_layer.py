"""An `Affine` as a torch module that autograd and the compiler can follow."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from numpy.typing import DTypeLike

from isotrope._affine import Affine
from isotrope._arrays import Floats
from isotrope._arrays.torch import has_float64, torch_type
from isotrope._arrays.torch_precision import full_precision, without_autocast


class AffineLayer(torch.nn.Module):
    """Maps (m, d) rows in one working type, which casts of the module do not change.

    Which buffers it has does not depend on their values, so that it can load another fit's state.

    Attributes
    ----------
    is_accurate : bool
        Whether the working type keeps the accuracy promise.
    """

    shift: torch.Tensor
    first: torch.Tensor
    second: torch.Tensor | None
    diagonal: torch.Tensor | None
    bias: torch.Tensor
    fills: torch.Tensor | None

    def __init__(self, affine: Affine, fills: Floats | None, working: DTypeLike) -> None:
        super().__init__()
        self.is_accurate = bool(affine.working_type(working) == working)
        self._center_rows = bool(affine.center_rows)
        # A shift beyond float32's range overflows quietly, as that layer is then not used.
        with np.errstate(all="ignore"):
            affine = replace(affine, shift_can_fold=False).rounded_for(working)
        terms = {
            "shift": np.zeros(affine.n_in) if affine.shift is None else affine.shift,
            "first": affine.factors[0],
            "second": affine.factors[1] if len(affine.factors) == 2 else None,
            "diagonal": affine.diagonal,
            "bias": np.zeros(affine.n_out) if affine.bias is None else affine.bias,
            "fills": fills,
        }
        for name, term in terms.items():
            dtype = torch_type(working)
            values = None if term is None else torch.tensor(np.ascontiguousarray(term), dtype=dtype)
            self.register_buffer(name, values)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        z = rows.to(self.shift.dtype)
        if self.fills is not None:
            z = torch.where(z.isnan(), self.fills, z)
        # The first row means are rounded at the size of the offset; the second remove the rest.
        for _ in range(2 * self._center_rows):
            z = z - z.mean(dim=1, keepdim=True)
        z = z - self.shift
        y = _product(z, self.first)
        if self.second is not None:
            y = _product(y, self.second)
        if self.diagonal is not None:
            y = y + z * self.diagonal
        return y + self.bias

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor([self.is_accurate, self._center_rows])

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.is_accurate, self._center_rows = map(bool, state.tolist())

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Follow a move to another device, but not a cast: `.to` and its kin all come here."""

        def move(buffer: torch.Tensor) -> torch.Tensor:
            probe = fn(torch.empty(0, dtype=torch.float32, device=buffer.device))
            if buffer.dtype == torch.float64 and not has_float64(probe.device):
                return buffer.cpu()
            moved = fn(buffer)
            return moved if moved.dtype == buffer.dtype else buffer.to(moved.device)

        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        return self


def _product(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    compiling = torch.compiler.is_dynamo_compiling()
    product: torch.Tensor = (_opaque_product if compiling else _exact_product)(rows, matrix)
    return product


def _exact_product(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    with without_autocast(rows.device), full_precision:
        return rows @ matrix


# A compiled graph cannot switch TF32 off for one product, so there the product is an operator.
_opaque_product = torch.library.custom_op("isotrope::product", _exact_product, mutates_args=())
_opaque_product.register_fake(lambda rows, matrix: rows.new_empty(rows.shape[0], matrix.shape[1]))
_opaque_product.register_autograd(
    lambda ctx, gradient: (_opaque_product(gradient, ctx.saved_tensors[0].T), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
)
