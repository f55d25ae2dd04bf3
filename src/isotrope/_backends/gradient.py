"""The derivative of an affine map, for tensors that require a gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from isotrope._backends.affine import Affine
from isotrope._backends.torch_precision import full_precision, without_autocast
from isotrope._base.layout import Layout


def with_gradient(
    samples: torch.Tensor, apply: Callable[[Any], Any], affine: Affine, layout: Layout, empty: Any
) -> Any:
    """Return `apply(samples)`, which must compute `affine`, as a node of torch's graph.

    Missing cells, and the `empty` features that the map ignores, get a gradient of 0.
    """
    pull_back = partial(_pull_back, affine, layout, empty, tuple(samples.shape))
    return _Linear.apply(samples, apply, pull_back)  # type: ignore[no-untyped-call]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(samples: torch.Tensor, apply: Any, _: Any) -> Any:
        # torch forbids changing a view that was made in here, as an in-place ReLU would.
        return apply(samples.detach()).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.is_missing, ctx.pull_back = inputs[0].isnan(), inputs[2]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        with without_autocast(gradients[0].device), full_precision:
            return ctx.pull_back(gradients[0]).masked_fill(ctx.is_missing, 0), None, None


def _pull_back(
    affine: Affine, layout: Layout, empty: Any, shape: tuple[int, ...], gradient: torch.Tensor
) -> torch.Tensor:
    """Apply the transposed map. torch can differentiate this in turn."""
    axis, lifted = layout.position_in(shape) or 0, gradient.new_tensor
    moved = gradient if layout.axis is None else gradient.movedim(axis, -1)
    outer = moved.reshape(-1, affine.n_out)
    kept = lifted(~np.isin(np.arange(affine.n_in), empty))
    inner = outer if affine.factors else 0 * outer
    for factor in reversed(affine.factors):
        inner = inner @ lifted(np.ascontiguousarray(factor.T))
    if affine.diagonal is not None:
        inner = inner + outer * lifted(affine.diagonal)
    if affine.center_rows:
        level = (inner - outer if affine.restore_rows else inner) * kept
        inner = inner - level.sum(1, keepdim=True) / kept.sum()
    if layout.axis is None:
        return (inner * kept).reshape(shape)
    return (inner * kept).reshape(*moved.shape[:-1], affine.n_in).movedim(-1, axis)
