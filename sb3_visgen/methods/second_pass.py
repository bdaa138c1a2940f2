"""Learn from reward on clean observations, and learn to act alike on changed ones."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch as th
from sb3_contrib import TRPO
from torch import nn
from typing_extensions import Unpack

from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.checks import as_number
from sb3_visgen.extractors import FrontEndExtractor
from sb3_visgen.layers import CrossNorm
from sb3_visgen.layers.random import random_layers
from sb3_visgen.methods.paired_loss import ForwardPass, PairedLossCallback
from sb3_visgen.methods.phase_in import PhasedCallback, Warmup, as_warmup
from sb3_visgen.observations.entries import map_entries
from sb3_visgen.observations.options import Layout
from sb3_visgen.patching import eval_mode, patch
from sb3_visgen.robust.loss import disagreement

# The gradients' lengths are averaged over about so many steps.
_MEMORY = 50
# With no weight, one step in so many still has a second pass, for the log.
_IDLE_INTERVAL = 50
_N_CROSS_NORMS = 2


class _Join(th.autograd.Function):
    """The identity on ``features``, whose backward pass also gives ``changed`` the gradient ``pull(grad)``."""

    @staticmethod
    def forward(ctx: Any, features: th.Tensor, changed: th.Tensor, pull: Callable[[th.Tensor], th.Tensor]) -> th.Tensor:
        ctx.pull = pull
        return features.clone()

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor, th.Tensor, None]:
        return grad, ctx.pull(grad), None


def _not_along(vector: th.Tensor, direction: th.Tensor) -> th.Tensor:
    """``vector`` without its part along ``direction``. A part that points the opposite way stays."""
    return vector - direction * ((vector * direction).sum().clamp(min=0) / direction.square().sum().clamp(min=1e-30))


class SecondPassCallback(PhasedCallback, PairedLossCallback):
    """
    ``RobustTrainingCallback(front_end=False)``, which explains the arguments.

    The algorithm collects and learns from clean observations. In each gradient step, a second pass on changed images trains
    the actor's extractor to give the same actions. It is phased in as the return rises and settles, and is weighted by the
    algorithm's own gradient.
    """

    loss_name = "robust_loss"
    _coef_name = "strength"

    def __init__(
        self,
        augmentation: AugmentationSpec,
        strength: float = 3.0,
        batch_share: float = 0.5,
        warmup: Warmup = "auto",
        cross_norm: bool = False,
        verbose: int = 0,
        **layout: Unpack[Layout],
    ) -> None:
        super().__init__(augmentation, strength, verbose, **layout)
        self.batch_share = as_number("batch_share", batch_share, high=1.0)
        self.warmup = as_warmup(warmup)
        self.cross_norm = cross_norm

    def distance(self, clean: ForwardPass, changed: ForwardPass) -> th.Tensor:
        return disagreement(clean.outputs, changed.outputs)

    def setup(self) -> None:
        self._check_algorithm()
        super().setup()
        extractor = self._adapter.acting_extractor
        self._extractors = [extractor]
        trained = extractor.wrapped if isinstance(extractor, FrontEndExtractor) else extractor
        if not any(parameter.requires_grad for parameter in trained.parameters()):
            raise ValueError(
                f"A second pass trains the features extractor, but this {type(trained).__name__} is frozen or has no "
                "weights. Unfreeze it, or use a front end, which is the default."
            )
        convolutions = [module for module in extractor.modules() if isinstance(module, nn.Conv2d)]
        if self.cross_norm and not convolutions:
            raise ValueError(f"`cross_norm` needs a Conv2d, and {type(extractor).__name__} has none.")
        self._restyled = convolutions[:_N_CROSS_NORMS] if self.cross_norm else []
        self._lengths, self._n_steps = th.zeros(2, device=self.model.device), 0

    def _check_algorithm(self) -> None:
        model = self.model
        if isinstance(model, TRPO):
            reason = "TRPO backpropagates many times per step, and maximises its objective. Use PPO, or `robustify`"
        elif getattr(model, "strong_augmentation", None) or getattr(model, "soda", None):
            reason = "`strong_augmentation` and `soda` are second passes already. Use one or the other"
        elif getattr(model, "cuda_graph", False):
            reason = "a CUDA graph would repeat its first weight forever. Leave `cuda_graph` out"
        else:
            return
        raise ValueError(f"A second pass cannot train this {type(model).__name__}: {reason}.")

    def _on_training_end(self) -> None:
        super()._on_training_end()
        if self.coef:
            self._warn_if_idle("RobustTrainingCallback")

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        self._phase, self._weight = self._next_phase(self.warmup), th.zeros(())
        with super().while_updating():
            yield
        self.logger.record("train/robust_phase", self._phase)
        self.logger.record("train/robust_weight", self._weight.item())

    def _with_loss(self, extractor: nn.Module, observations: Any, features: th.Tensor) -> th.Tensor | None:
        self._n_steps += 1
        if not self._phase and self._n_steps % _IDLE_INTERVAL != 1:
            return None
        # A recurrent minibatch holds padded sequences of one length, and each gets one change.
        length = self._adapter.sequence_length(self._batch)
        n_sequences = max(round(self.batch_share * len(features) / length), 1)
        n = n_sequences * length
        draws = self._augmenter.sample(n_sequences, length)
        changed = self._second_pass(extractor, self._augmenter(map_entries(lambda x: x[:n], observations), draws))

        # The gradient is taken here, so that it trains the extractor alone and its length is known.
        leaf = changed.detach().requires_grad_()
        sides = [ForwardPass(self._adapter, extractor, side, self._batch) for side in (features[:n].detach(), leaf)]
        real_rows = self._adapter.real_rows(self._batch, n)
        loss = self.distance(*sides)[real_rows].mean()
        self._losses.append(loss.detach())
        if not self._phase:
            return None
        gradient = th.autograd.grad(loss, leaf, retain_graph=True)[0]
        # Alone, the loss makes the policy ever surer of itself, until it explores nothing and a small drift breaks it.
        # Raising the entropy is allowed, as that is how a sure but wrong answer begins to change.
        entropies = [part.entropy()[real_rows].sum() for part in sides[1].distributions or ()]
        if entropies := [entropy for entropy in entropies if entropy.requires_grad]:
            gradient = _not_along(gradient, th.autograd.grad(entropies, leaf, materialize_grads=True)[0])
        return _Join.apply(features, changed, partial(self._weighted, gradient))

    def _second_pass(self, extractor: nn.Module, observations: Any) -> th.Tensor:
        with eval_mode(extractor), ExitStack() as stack:
            for layer in random_layers(extractor):  # Their kernels are for the rows of the whole minibatch.
                stack.enter_context(patch(layer, "weight", None))
            for convolution in self._restyled:
                restyle = CrossNorm(p=0.5, rng=self._rng)
                stack.enter_context(convolution.register_forward_hook(lambda _, inputs, maps, f=restyle: f(maps)))
            return extractor.forward(observations)

    def _weighted(self, ours: th.Tensor, theirs: th.Tensor) -> th.Tensor:
        self._lengths.lerp_(th.stack([theirs.norm(), ours.norm()]).float(), 1 / _MEMORY)
        self._weight = self.coef * self._phase * self._lengths[0] / self._lengths[1].clamp(min=1e-20)
        return self._weight * ours
