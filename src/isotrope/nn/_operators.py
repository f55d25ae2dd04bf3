"""Arithmetic that autocast, TF32 and the compiler must leave at full precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from isotrope._backends.torch import full_precision, without_autocast


def operator(
    function: Callable[..., Any], fake: Callable[..., Any], *autograd: Callable[..., Any]
) -> Callable[..., Any]:
    """Wrap a function of tensors. `fake` gives its shapes, and `autograd` is (save, backward).

    A compiled graph cannot switch TF32 off or branch on values, so there it is one opaque step.
    """

    @wraps(function)
    def exact(first: torch.Tensor, *others: Any) -> Any:
        with without_autocast(first.device), full_precision:
            return function(first, *others)

    opaque = torch.library.custom_op(f"isotrope::{function.__name__}", exact, mutates_args=())
    opaque.register_fake(fake)
    if autograd:
        opaque.register_autograd(autograd[1], setup_context=autograd[0])
    return lambda *inputs: (opaque if torch.compiler.is_dynamo_compiling() else exact)(*inputs)


def _product(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    return rows @ matrix


product: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = operator(
    _product,
    _product,
    lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
    lambda ctx, gradient: (product(gradient, ctx.saved_tensors[0].mT), None),
)
"""rows @ matrix, for a constant matrix."""
