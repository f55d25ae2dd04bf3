"""The derivative of a `Map`, for tensors that require a gradient."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from isotrope._backends import backend_of
from isotrope._backends.torch import full_precision, without_autocast
from isotrope._base.errors import IsotropeError
from isotrope._core.quantise import unit_length

if TYPE_CHECKING:
    from isotrope._api.map import Map


def with_gradient(mapping: "Map", samples: Any, out: Any) -> Any:
    """Map a tensor as usual, and tell torch the derivative. Integer codes have none."""
    if not torch.is_grad_enabled() or mapping.source_codes or mapping.gives_integers:
        return mapping(samples.detach(), out)
    if out is not None or (mapping.preprocess.missing == "iterative" and samples.isnan().any()):
        step = 'missing="iterative"' if out is None else "out"
        raise IsotropeError(
            f"The tensor requires a gradient, which cannot pass through {step}.",
            "Call .detach() on the tensor if no gradient is wanted.",
        )
    # The features lie along this axis, or along several that end with it.
    axis = -1 if mapping.source.axis is None else mapping.source.position_in(samples.shape) or 0
    result = _Linear.apply(samples, mapping.linear(), axis)  # type: ignore[no-untyped-call]
    working = np.dtype(f"f{result.itemsize}")
    if mapping.normalize:
        moved = result.movedim(axis, -1)
        rows = moved.reshape(-1, mapping.target.size)
        units = unit_length(rows.nan_to_num(), mapping.affine.output_at_shift(working))
        result = units.masked_fill(rows.isnan(), math.nan).reshape(moved.shape).movedim(-1, axis)
    return backend_of(result).cast(result, mapping.output_type(working))


class _Linear(torch.autograd.Function):
    """Missing cells, and the empty features that the map ignores, get a gradient of 0."""

    @staticmethod
    def forward(samples: torch.Tensor, mapping: "Map", _: int) -> Any:
        # torch forbids changing a view that was made in here, as an in-place ReLU would.
        return mapping(samples.detach()).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        samples, ctx.mapping, ctx.axis = inputs
        ctx.is_missing = samples.isnan().movedim(ctx.axis, -1)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        outer = gradients[0].movedim(ctx.axis, -1).reshape(-1, ctx.mapping.affine.n_out)
        with without_autocast(outer.device), full_precision():
            inner = _transposed(ctx.mapping, outer).reshape(ctx.is_missing.shape)
        return inner.masked_fill(ctx.is_missing, 0).movedim(-1, ctx.axis), None, None


def _transposed(mapping: "Map", outer: torch.Tensor) -> torch.Tensor:
    """Apply the transposed map to rows. torch can differentiate this in turn."""
    affine, lifted = mapping.affine, outer.new_tensor
    kept = lifted(~np.isin(np.arange(affine.n_in), mapping.preprocess.empty))
    inner = outer if affine.factors else 0 * outer
    for factor in reversed(affine.factors):
        inner = inner @ lifted(np.ascontiguousarray(factor.T))
    if affine.diagonal is not None:
        inner = inner + outer * lifted(affine.diagonal)
    if affine.center_rows:
        level = (inner - outer if affine.restore_rows else inner) * kept
        inner = inner - level.sum(1, keepdim=True) / kept.sum()
    return inner * kept
