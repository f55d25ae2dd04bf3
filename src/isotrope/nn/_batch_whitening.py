"""Decorrelated batch normalisation (Huang, Yang, Lang and Deng, 2018).

For the m centred columns X of each group of channels, Y = W X, where

    W = (X Xᵀ / m + εI)^−½ = U diag(1 / s) Uᵀ,    s = √(λ + ε).

The derivative of `eigh` divides by λᵢ − λⱼ. That of W does not, so for a gradient G of Y,

    ∂/∂X = W (G − mean G) − U (K + Kᵀ) Uᵀ X / m,    Kᵢⱼ = (Uᵀ G Xᵀ U)ᵢⱼ / (sᵢ sⱼ (sᵢ + sⱼ)).

Y is also X (Xᵀ X / m + εI)^−½, so a batch smaller than the group uses the same formulas for Xᵀ.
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

# Below this share of the matrix's norm, float32 no longer gives λ + ε to about 0.1%.
_FLOAT32_RESOLUTION = 2e-5
# Above this size, a Cholesky factorisation tells so at a small part of the cost of `eigh`.
_SMALL_SIDE = 96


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
        self.eps, self.momentum, self.groups, self.affine = float(eps), momentum, groups, affine
        self.weight = torch.nn.Parameter(torch.ones(num_features)) if affine else None
        self.bias = torch.nn.Parameter(torch.zeros(num_features)) if affine else None
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_covariance", torch.eye(size).repeat(groups, 1, 1))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def reset_running_stats(self) -> None:
        """Forget the batches that were seen."""
        self.running_mean.zero_()
        self.running_covariance.zero_().diagonal(0, 1, 2).fill_(1)
        self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Return to the state of a new layer."""
        self.reset_running_stats()
        for value, parameter in zip((1, 0), self.parameters(), strict=False):
            torch.nn.init.constant_(parameter, value)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 2 or x.shape[1] != self.num_features or not x.is_floating_point():
            raise IsotropeError(
                f"The input has shape {tuple(x.shape)} and type {x.dtype}.",
                f"Give floating-point values of shape (N, {self.num_features}, ...).",
            )
        values = x if x.element_size() >= 4 else x.float()
        y = self._by_batch(values) if self.training else self._by_running_averages(values)
        if self.weight is not None and self.bias is not None:
            shape = (-1,) + (1,) * (x.ndim - 2)
            y = y * self.weight.view(shape) + self.bias.view(shape)
        return y if values is x else y.to(x.dtype)

    def _by_batch(self, x: Tensor) -> Tensor:
        if (count := x.numel() // self.num_features) < 2:
            raise IsotropeError("Training needs more than one value per channel.", "Call eval().")
        y: Tensor
        y, mean, covariance = _Whiten.apply(x, self.groups, self.eps)  # type: ignore[no-untyped-call]
        self.num_batches_tracked.add_(1)
        share: Any = self.momentum
        share = 1 / self.num_batches_tracked.to(self.running_mean) if share is None else share
        # As in BatchNorm, the running covariance divides by count − 1.
        unbiased = covariance * (count / (count - 1))
        for running, batch in ((self.running_mean, mean), (self.running_covariance, unbiased)):
            running.lerp_(batch.type_as(running), share)
        return y

    def _by_running_averages(self, x: Tensor) -> Tensor:
        centred = x.movedim(1, -1) - self.running_mean.to(x.dtype)
        rows = centred.reshape(-1, *self.running_covariance.shape[:2]).transpose(0, 1)
        y = product(rows, inverse_root(self.running_covariance, self.eps).to(x.dtype))
        return torch.empty_like(x).copy_(y.transpose(0, 1).reshape(centred.shape).movedim(-1, 1))

    def to_model(self, ndim: int = 4) -> Model:
        """Return the `Model` that maps inputs of `ndim` axes as this layer does in evaluation.

        It describes the map alone: its count of rows is nominal.
        """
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
    eigenvalues, axes = torch.linalg.eigh(covariance.nan_to_num(0, 0, 0))
    return axes + 0 * covariance.sum(), (eigenvalues.clamp(min=0) + eps).sqrt()


def _decompose_if_resolved(matrix: Tensor, eps: float) -> tuple[Tensor, Tensor] | None:
    """Return U and s, unless λ + ε is somewhere too small for float32, or is not finite."""
    if matrix.shape[1] > _SMALL_SIDE:
        floor = _FLOAT32_RESOLUTION * torch.linalg.matrix_norm(matrix, keepdim=True)
        shifts = torch.diag_embed((eps - floor[:, 0]).expand(matrix.shape[:2]))
        if torch.linalg.cholesky_ex(matrix + shifts).info.any():
            return None
    try:
        eigenvalues, axes = torch.linalg.eigh(matrix)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        return None
    for values in eigenvalues.add_(eps).tolist():
        if not values[0] > _FLOAT32_RESOLUTION * math.hypot(*values):
            return None
    return axes, eigenvalues.sqrt_()


def _widened(values: Tensor) -> Tensor:
    return values.double() if has_float64(values.device) else values


def _inverse_root(covariance: Tensor, eps: float) -> Tensor:
    axes, spreads = _decompose(_widened(covariance), eps)
    return (axes / spreads[:, None] @ axes.mT).to(covariance.dtype)


def _centred(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Return X of each group, or Xᵀ for a small batch, and the channels' means."""
    if x.ndim == 2:
        centred = (x - (mean := x.mean(0))).T
    else:
        by_channel = x.flatten(2).transpose(0, 1)
        mean = by_channel.mean((1, 2))
        centred = torch.sub(by_channel, mean.view(-1, 1, 1), out=x.new_empty(by_channel.shape))
    centred = centred.view(groups, x.shape[1] // groups, -1)
    return centred.mT if _is_small(x, groups) else centred, mean


def _is_small(x: Tensor, groups: int) -> bool:
    return x.numel() // x.shape[1] <= x.shape[1] // groups


def _laid_out_as(x: Tensor, matrices: Tensor) -> Tensor:
    matrices = matrices.mT if _is_small(x, matrices.shape[0]) else matrices
    return matrices.reshape(x.shape[1], x.shape[0], *x.shape[2:]).transpose(0, 1)


def _whiten(x: Tensor, groups: int, eps: float) -> list[Tensor]:
    """Return Y, the mean and the covariance, and then X, Uᵀ, s and W for the backward pass."""
    (centred, mean), count = _centred(x, groups), x.numel() // x.shape[1]
    inner = covariance = torch.bmm(centred, centred.mT).div_(count)
    lift: Tensor | int = 0
    if _is_small(x, groups):
        # Centring made (1, …, 1) a null vector. Its eigenvalue has no effect on Y, so raise it.
        covariance = torch.bmm(centred.mT, centred).div_(count)
        inner += (lift := inner.amax((1, 2), True) / count)
    found = _decompose_if_resolved(inner, eps)
    rows = centred if found else _widened(centred)
    axes, spreads = found or _decompose(torch.bmm(rows, rows.mT).div_(count).add_(lift), eps)
    matrix = torch.bmm(axes / spreads.unsqueeze(1), axes.mT)
    y = torch.empty_like(x).copy_(_laid_out_as(x, matrix.bmm(rows)))
    saved = [axes.mT.contiguous(), spreads, matrix]
    saved = saved if found else [term.to(x.dtype) for term in saved]
    return [y, mean, covariance, centred, *saved]


def _whiten_shapes(x: Tensor, groups: int, eps: float) -> list[Tensor]:
    (centred, mean), size = _centred(x, groups), x.shape[1] // groups
    side = centred.shape[1]
    shapes = (size, size), (side, side), (side,), (side, side)
    covariance, *others = (x.new_empty(groups, *shape) for shape in shapes)
    return [torch.empty_like(x), mean, covariance, centred, *others]


def _gradient(of_y: Tensor, centred: Tensor, axes: Tensor, s: Tensor, matrix: Tensor) -> Tensor:
    count, left, right = of_y.numel() // of_y.shape[1], s.unsqueeze(2), s.unsqueeze(1)
    given = _centred(of_y, axes.shape[0])[0]
    # As they were saved, the axes are the rows.
    inner = axes.bmm(given.bmm(centred.mT)).bmm(axes.mT)
    inner = (inner + inner.mT).div_((left + right).mul_(left).mul_(right))
    return matrix.bmm(given).baddbmm_(axes.mT.bmm(inner).bmm(axes), centred, alpha=-1 / count)


inverse_root = operator(_inverse_root, lambda covariance, _: covariance.new_empty(covariance.shape))
whiten = operator(_whiten, _whiten_shapes)
gradient = operator(_gradient, _gradient)


class _Whiten(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, groups: int, eps: float) -> tuple[Tensor, ...]:
        y, mean, covariance, *saved = whiten(x, groups, eps)
        ctx.save_for_backward(*saved)
        ctx.mark_non_differentiable(mean, covariance)
        return y, mean, covariance

    @staticmethod
    def backward(ctx: Any, of_y: Tensor, *_: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled():
            raise IsotropeError(
                "BatchWhitening has no second derivative in training.",
                "Leave out create_graph=True, or call eval() on the layer first.",
            )
        return _laid_out_as(of_y, gradient(of_y, *ctx.saved_tensors)), None, None
