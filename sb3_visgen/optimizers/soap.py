"""
SOAP (Vyas et al. 2024, https://arxiv.org/abs/2409.11321) for convolutions: Adam in the eigenbasis of their gradients.

Neighbouring pixels and frames are nearly equal, so a filter's gradient points mostly along a few directions. Plain Adam
is slow in the others, and those hold the fine detail that tells an object from a texture.
"""

from collections.abc import Iterable

import torch as th
from torch import nn

_MOMENTUM, _DECAY = 0.9, 0.99
# Relative to the mean spread. Without it, rounding errors would take full steps in directions that have no gradient.
_DAMPING = 0.01
_REFRESH_INTERVAL, _WARM_UP = 25, 20
# A longer side of a weight matrix is not rotated, as its eigenvectors would cost more than they save.
_MAX_SIDE = 640
# A step is this many times the learning rate, relative to the size of the weights. Larger steps undo fine control.
_GAIN = 50.0


class Soap:
    """
    Trains the weights of convolutions among ``parameters``, and leaves the rest to another optimizer.

    Its statistics cover about a hundred steps and it warms up by itself, so a checkpoint need not hold them.
    """

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self._weights = [parameter for parameter in parameters if parameter.ndim == 4]
        self._filters: dict[nn.Parameter, _Filters] = {}

    def step(self, rate: float) -> None:
        """Removes the gradients that it uses, so that the other optimizer skips those weights."""
        for weight in self._weights:
            if weight.grad is not None:
                if weight not in self._filters:  # Not before, as frozen and target networks need none.
                    self._filters[weight] = _Filters(weight)
                self._filters[weight].step(weight.grad, rate)
                weight.grad = None


class _Filters:
    """One convolution's weight, as a matrix of filters by inputs, with the moments of its gradient."""

    def __init__(self, weight: nn.Parameter) -> None:
        self._weight, self._n_steps = weight, 0
        matrix = weight.detach().flatten(1)
        # The floor is about the size of torch's initialisation, so that a layer that starts at zero moves too.
        self._scale = max(matrix.square().mean().sqrt().item(), 0.5 / matrix.shape[1] ** 0.5)
        self._mean, self._square = th.zeros_like(matrix), th.zeros_like(matrix)
        self._covariances = {axis: matrix.new_zeros(n, n) for axis, n in enumerate(matrix.shape) if n <= _MAX_SIDE}
        self._bases: dict[int, th.Tensor] = {}

    @th.no_grad()
    def step(self, gradient: th.Tensor, rate: float) -> None:
        gradient = gradient.flatten(1)
        for axis, covariance in self._covariances.items():
            rows = gradient.mT if axis else gradient
            covariance.addmm_(rows, rows.mT, beta=_DECAY)
        if self._n_steps % _REFRESH_INTERVAL == 0:
            self._refresh_bases()
        self._n_steps += 1
        rotated = _rotate(gradient, self._bases)
        self._mean.lerp_(rotated, 1 - _MOMENTUM)
        self._square.lerp_(rotated.square(), 1 - _DECAY)
        spread = (self._square / (1 - _DECAY**self._n_steps)).sqrt_()
        spread += _DAMPING * spread.mean() + 1e-12
        step = _rotate(self._mean / spread, {axis: basis.mT for axis, basis in self._bases.items()})
        size = rate * _GAIN * self._scale * min(self._n_steps / _WARM_UP, 1) / (1 - _MOMENTUM**self._n_steps)
        self._weight.sub_(step.reshape(self._weight.shape), alpha=size)

    def _refresh_bases(self) -> None:
        """The moments go over to the new bases, the second as if its entries were independent."""
        bases = {axis: _eigenvectors(x) for axis, x in self._covariances.items()}
        turns = {axis: old.mT @ bases[axis] for axis, old in self._bases.items()}
        self._mean = _rotate(self._mean, turns)
        self._square = _rotate(self._square, {axis: turn.square() for axis, turn in turns.items()})
        self._bases = bases


def _eigenvectors(covariance: th.Tensor) -> th.Tensor:
    """In float64, which Apple's MPS lacks. An H100 finds those of 576 inputs seven times as fast as a core of its host."""
    precise = (covariance.cpu() if covariance.is_mps else covariance).double()
    return th.linalg.eigh(precise).eigenvectors.to(covariance)


def _rotate(matrix: th.Tensor, bases: dict[int, th.Tensor]) -> th.Tensor:
    for axis, basis in bases.items():
        matrix = matrix @ basis if axis else basis.mT @ matrix
    return matrix
