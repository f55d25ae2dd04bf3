"""Arithmetic that autocast, TF32 and the compiler must leave at full precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from isotrope._backends.torch import full_precision, without_autocast

# torch has this switch since 2.9.
_CPU_PRODUCTS = getattr(torch.backends.mkldnn, "matmul", None)


def operator(
    function: Callable[..., Any], fake: Callable[..., Any], *autograd: Callable[..., Any]
) -> Callable[..., Any]:
    """Wrap a function of tensors. `fake` gives its shapes, and `autograd` is (save, backward).

    A compiled graph cannot switch TF32 off or branch on values, so there it is one opaque step.
    """

    @wraps(function)
    def exact(first: torch.Tensor, *others: Any) -> Any:
        if _is_default_precision(first):  # Switching would add a tenth to a small layer's time.
            return function(first, *others)
        with without_autocast(first.device), full_precision():
            return function(first, *others)

    opaque = torch.library.custom_op(f"isotrope::{function.__name__}", exact, mutates_args=())
    opaque.register_fake(fake)
    if autograd:
        opaque.register_autograd(autograd[1], setup_context=autograd[0])
    return lambda *inputs: (opaque if torch.compiler.is_dynamo_compiling() else exact)(*inputs)


def _is_default_precision(tensor: torch.Tensor) -> bool:
    if _CPU_PRODUCTS is None or not tensor.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    return _CPU_PRODUCTS.fp32_precision in ("none", "ieee")


def _product(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    return rows @ matrix


product: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = operator(
    _product,
    _product,
    lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
    lambda ctx, gradient: (product(gradient, ctx.saved_tensors[0].mT), None),
)
"""rows @ matrix, for a constant matrix."""
