"""Decorrelated batch normalisation (Huang, Yang, Lang and Deng, 2018).

For the m centred columns X of each group of channels, Y = W X, where

    W = (X Xᵀ / m + εI)^−½ = U diag(1 / s) Uᵀ,    s = √(λ + ε).

The derivative of `eigh` divides by λᵢ − λⱼ. That of W does not, so for a gradient G of Y,

    ∂/∂X = W (G − mean G) − U (K + Kᵀ) Uᵀ X / m,    Kᵢⱼ = (Uᵀ G Xᵀ U)ᵢⱼ / (sᵢ sⱼ (sᵢ + sⱼ)).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from isotrope._api.fit import fit
from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._backends.torch import has_float64
from isotrope._base.errors import IsotropeError
from isotrope._base.options import whole_number
from isotrope.nn._operators import operator, product

# Beyond this ratio of s, float32 no longer gives the smallest one to about 0.1%.
_FLOAT32_CONDITION = 200


class BatchWhitening(torch.nn.Module):
    """ZCA whitening of axis 1 of (N, C, ...), in the place of a BatchNorm layer.

    Training whitens by the batch's own mean and covariance, and the gradient flows through both.
    Evaluation uses their running averages. Statistics are float32 or wider, under autocast too.

    Parameters
    ----------
    num_features : int
        C, the number of channels.
    eps : float
        Added to each eigenvalue of the covariance.
    momentum : float or None
        The weight of each batch in the running averages. None weights all batches equally.
    groups : int
        Whiten this many groups of adjacent channels separately. C groups give BatchNorm.
    affine : bool
        Then scale and shift each channel by a learned `weight` and `bias`.
    """

    running_mean: Tensor
    running_covariance: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        groups: int = 1,
        affine: bool = False,
    ) -> None:
        super().__init__()
        self.num_features = whole_number("num_features", num_features, least=1)
        size, remainder = divmod(num_features, whole_number("groups", groups, least=1))
        if remainder:
            raise IsotropeError(f"groups is {groups}. It must divide the {num_features} channels.")
        if not (0 <= eps < math.inf and 0 <= (momentum or 0) <= 1):
            raise IsotropeError("eps must be 0 or more, and momentum from 0 to 1, or None.")
        self.eps, self.momentum, self.groups, self.affine = eps, momentum, groups, affine
        self.weight = torch.nn.Parameter(torch.ones(num_features)) if affine else None
        self.bias = torch.nn.Parameter(torch.zeros(num_features)) if affine else None
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_covariance", torch.eye(size).repeat(groups, 1, 1))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 2 or x.shape[1] != self.num_features or not x.is_floating_point():
            raise IsotropeError(
                f"The input has shape {tuple(x.shape)} and type {x.dtype}.",
                f"Give floating-point values of shape (N, {self.num_features}, ...).",
            )
        rows = x.transpose(0, 1).reshape(*self.running_covariance.shape[:2], -1)
        rows = rows.to(torch.promote_types(x.dtype, torch.float32))
        y = self._by_batch(rows) if self.training else self._by_running_averages(rows)
        y = y.flatten(0, 1)
        if self.weight is not None and self.bias is not None:
            y = y * self.weight[:, None] + self.bias[:, None]
        return torch.empty_like(x).copy_(y.view(x.transpose(0, 1).shape).transpose(0, 1))

    def _by_batch(self, rows: Tensor) -> Tensor:
        if (count := rows.shape[2]) < 2:
            raise IsotropeError("Training needs more than one value per channel.", "Call eval().")
        y: Tensor
        y, mean, covariance = _Whiten.apply(rows, float(self.eps))  # type: ignore[no-untyped-call]
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked.to(mean) if self.momentum is None else self.momentum
        # As in BatchNorm, the running covariance divides by count − 1.
        unbiased = covariance * (count / (count - 1))
        for running, batch in ((self.running_mean, mean), (self.running_covariance, unbiased)):
            running.add_(share * (batch.view_as(running) - running))
        return y

    def _by_running_averages(self, rows: Tensor) -> Tensor:
        centred = rows - self.running_mean.view(self.groups, -1, 1).to(rows.dtype)
        matrix = inverse_root(self.running_covariance, float(self.eps))
        return product(centred.mT, matrix.to(rows.dtype)).mT

    def to_model(self, ndim: int = 4) -> Model:
        """Return the `Model` that maps inputs of `ndim` axes as this layer does in evaluation."""
        axes, spreads = _decompose(self.running_covariance.cpu().double(), self.eps)
        root = torch.block_diag(*(axes * spreads[:, None] @ axes.mT)).numpy()
        mean = self.running_mean.cpu().double().numpy()
        if self.weight is not None and self.bias is not None:
            weight, bias = (term.detach().cpu().double().numpy() for term in self.parameters())
            if not weight.all():
                raise IsotropeError("A weight of this layer is 0, and a Model must be invertible.")
            root = root / weight[:, None]
            mean = mean - bias @ root
        # The layer is (x − mean) root⁻¹: PCA whitening of rootᵀ root, and then a rotation.
        moments = Moments.from_covariance(root.T @ root, 1_000_000, mean)
        model = fit(moments, whiten="pca" if self.affine else "zca", eps=0)
        if model.rank < self.num_features:
            raise IsotropeError("This layer is too close to singular to be a Model.")
        if self.affine:
            projection = replace(model.projection, rotation=np.linalg.inv(root @ model.matrix))
            options = replace(model.options, rotate="model")
            model = replace(model, options=options, projection=projection)
        return replace(model, layout=replace(model.layout, axis=1, ndim=ndim))

    def extra_repr(self) -> str:
        names = ("num_features", "eps", "momentum", "groups", "affine")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep the running averages out of a cast such as `.half()`."""
        before = dict(self.named_buffers())
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, buffer in before.items():
            if (moved := getattr(self, name)).element_size() < 4:
                setattr(self, name, buffer.to(moved.device))
        return self


def _decompose(covariance: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return U and s. NaN passes through, as in other layers, where `eigh` would raise."""
    if not covariance.sum().isfinite():
        return covariance + math.nan, covariance[:, 0] + math.nan
    eigenvalues, axes = torch.linalg.eigh(covariance)
    return axes, (eigenvalues.clamp(min=0) + eps).sqrt()


def _widest(values: Tensor) -> torch.dtype:
    return torch.float64 if has_float64(values.device) else torch.float32


def _suits_float32(spreads: Tensor) -> bool:
    return bool((spreads[:, -1] <= _FLOAT32_CONDITION * spreads[:, 0]).all())


def _inverse_root(covariance: Tensor, eps: float) -> Tensor:
    axes, spreads = _decompose(covariance.to(_widest(covariance)), eps)
    return axes / spreads[:, None] @ axes.mT


def _whiten(rows: Tensor, eps: float) -> list[Tensor]:
    """Return Y, and the mean, covariance, U, s and W in the widest type."""
    (_, size, count), widest = rows.shape, _widest(rows)
    for dtype in (rows.dtype, widest) if count > size else (widest,):
        mean = rows.mean(dim=2, keepdim=True, dtype=dtype)
        centred = rows - mean
        covariance = (centred @ centred.mT).div_(count)
        axes, spreads = _decompose(covariance, eps)
        if dtype == widest or _suits_float32(spreads):
            break
    matrix = axes / spreads[:, None] @ axes.mT
    statistics = (
        term.to(widest).contiguous() for term in (mean, covariance, axes, spreads, matrix)
    )
    return [(matrix @ centred).to(rows.dtype), *statistics]


def _whiten_shapes(rows: Tensor, eps: float) -> list[Tensor]:
    groups, size, _ = rows.shape
    ends = [(1,), (size,), (size,), (), (size,)]
    statistics = (rows.new_empty(groups, size, *end, dtype=_widest(rows)) for end in ends)
    return [rows.new_empty(rows.shape), *statistics]


def _gradient(of_y: Tensor, rows: Tensor, statistics: list[Tensor]) -> Tensor:
    dtype = rows.dtype if _suits_float32(statistics[3]) else _widest(rows)
    of_y, mean, _, axes, spreads, matrix = (term.to(dtype) for term in (of_y, *statistics))
    centred, of_y = rows - mean, of_y - of_y.mean(dim=2, keepdim=True)
    left, right = spreads[:, :, None], spreads[:, None]
    inner = axes.mT @ (of_y @ centred.mT) @ axes
    inner = (inner + inner.mT) / (left * right * (left + right))
    of_x = (matrix @ of_y).baddbmm_(axes @ inner @ axes.mT, centred, alpha=-1 / rows.shape[2])
    return of_x.to(rows.dtype)


inverse_root = operator(_inverse_root, lambda C, eps: C.new_empty(C.shape, dtype=_widest(C)))
whiten = operator(_whiten, _whiten_shapes)
gradient = operator(_gradient, lambda of_y, rows, statistics: rows.new_empty(rows.shape))


class _Whiten(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, eps: float) -> tuple[Tensor, ...]:
        y, *statistics = whiten(rows, eps)
        ctx.save_for_backward(rows, *statistics)
        ctx.mark_non_differentiable(*statistics[:2])
        return y, *statistics[:2]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_y: Tensor, *_: Tensor) -> tuple[Tensor, None]:
        rows, *statistics = ctx.saved_tensors
        return gradient(of_y, rows, statistics), None
