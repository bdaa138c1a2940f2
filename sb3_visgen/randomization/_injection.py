"""Add a loss term to a train step that we do not own."""

from typing import Any

import torch as th


class _AddLoss(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: th.Tensor, loss: th.Tensor) -> th.Tensor:
        ctx.loss_dtype = loss.dtype
        return features.clone()

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return grad, grad.new_ones((), dtype=ctx.loss_dtype)


def add_loss(features: th.Tensor, loss: th.Tensor) -> th.Tensor:
    """
    Return ``features``, such that a backward pass through them also backpropagates the scalar ``loss``.

    The gradient is that of adding ``loss`` to whatever is minimised, and arrives before gradient clipping.
    """
    return _AddLoss.apply(features, loss)


def feature_matching_loss(randomized: th.Tensor, clean: th.Tensor, valid: th.Tensor) -> th.Tensor:
    """Equation 2 as the authors' code has it: a mean over features and valid rows, with the clean side detached."""
    errors = (randomized - clean.detach()).square().mean(1)
    return (errors * valid).sum() / valid.sum().clamp(min=1)
