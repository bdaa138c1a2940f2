"""Add a loss that compares a clean pass with a changed one to a train step that we do not own."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch as th
from sb3_contrib import TRPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import nn
from torch.distributions import Distribution
from typing_extensions import Unpack

from sb3_visgen.adapters.policies import PolicyAdapter, adapt, outermost_extractors
from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.checks import as_number
from sb3_visgen.methods.attachment import AttachedCallback
from sb3_visgen.observations.entries import unpadded_rows
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.patching import eval_mode, patch
from sb3_visgen.randomness import named_rng
from sb3_visgen.robust.outputs import Outputs


class _AddLoss(th.autograd.Function):
    """The identity on ``features``, whose backward pass also backpropagates ``loss``, before any gradient clipping."""

    @staticmethod
    def forward(ctx: Any, features: th.Tensor, loss: th.Tensor) -> th.Tensor:
        ctx.loss_dtype = loss.dtype
        return features.clone()

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return grad, grad.new_ones((), dtype=ctx.loss_dtype)


class ForwardPass:
    """
    What a policy computes from one batch of images, as :meth:`PairedLossCallback.distance` receives it.

    ``features`` is the output of the extractor, and the properties give what the rest of the policy makes of it. The pass on
    clean images carries no gradient. You never create one yourself.
    """

    def __init__(self, adapter: PolicyAdapter, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> None:
        self.features, self._adapter, self._extractor, self._batch = features, adapter, extractor, batch

    @property
    def distributions(self) -> Sequence[Distribution] | None:
        """One for each part of the action, if this extractor feeds an on-policy actor. Masked actions have no weight."""
        return self.outputs.distributions

    @property
    def values(self) -> th.Tensor | None:
        """The state's value if this extractor feeds a feed-forward on-policy critic, or a Q-network's action values."""
        return self.outputs.estimates.get("value", self.outputs.q)

    @property
    def actions(self) -> th.Tensor | None:
        """The deterministic action in [-1, 1], if this extractor feeds the actor of SAC, TD3, DrQ or a relative."""
        return self.outputs.action

    @cached_property
    def outputs(self) -> Outputs:
        """All three together."""
        with th.set_grad_enabled(self.features.requires_grad):
            return self._adapter.heads(self._extractor, self.features, self._batch)


class PairedLossCallback(AttachedCallback):
    """
    Base class of methods that train a policy to treat clean and changed observations alike. Override :meth:`distance`.

    Each time that an update runs an extractor, this runs it again on augmented images, and adds the mean distance
    to the algorithm's own loss. It logs that mean as ``train/<loss_name>``. Any extractor will do, and any algorithm but TRPO.

    :param augmentation: How the images change (see ``sb3_visgen.augmentations``)
    :param coef: Weight of the added loss
    :param verbose: Verbosity level
    :param layout: Options that describe the observation (see ``docs/observations.md``). By default, the model's.
    """

    loss_name = "paired_loss"
    _coef_name = "coef"

    def __init__(
        self, augmentation: AugmentationSpec = "convolution", coef: float = 0.1, verbose: int = 0, **layout: Unpack[Layout]
    ) -> None:
        super().__init__(verbose)
        self.augmentation = augmentation
        self.layout = check_layout(layout)
        self.coef = as_number(self._coef_name, coef)

    @abstractmethod
    def distance(self, clean: ForwardPass, changed: ForwardPass) -> th.Tensor:
        """:return: The loss of each row of the batch"""

    def setup(self) -> None:
        policy = self.model.policy
        if self.coef and isinstance(self.model, TRPO):
            raise ValueError(
                f"The {self.loss_name} cannot be added to TRPO, which maximises its objective and backpropagates many times "
                f"per step. Use PPO, or set `{self._coef_name}=0`."
            )
        self._adapter, self._extractors = adapt(policy), outermost_extractors(policy)
        spec = model_spec(self.model, self.layout).for_space(self._extractors[0]._observation_space)
        self._image_keys = list(spec.images)
        self._rng = named_rng("paired_loss", self.model.num_timesteps)
        repeatable = self._adapter.recurrent
        augmenter = ObservationAugmenter(spec, self.augmentation, self._rng, policy.normalize_images, repeatable=repeatable)
        self._augmenter = augmenter.to(policy.device)
        self._augmenter.prepare()

    def _pair(self, extractor: nn.Module, observations: Any, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The clean and the changed features, of which the algorithm's own ``features`` are one."""
        return features, extractor.forward(self._augmenter(observations))

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        self._losses: list[th.Tensor] = []
        self._batch: Any = None
        with ExitStack() as stack:
            if isinstance(self.model, OnPolicyAlgorithm):
                buffer = self.model.rollout_buffer
                stack.enter_context(patch(buffer, "_get_samples", partial(self._note_batch, buffer._get_samples)))
            if self.coef:
                for extractor in self._extractors:
                    stack.enter_context(extractor.register_forward_hook(self._add_loss))
            yield
        if self._losses:
            self.logger.record(f"train/{self.loss_name}", th.stack(self._losses).mean().item())

    def _note_batch(self, get_samples: Callable[..., Any], *args: Any) -> Any:
        """Stands in for the rollout buffer's method, to see each minibatch's action masks and LSTM states."""
        self._batch = get_samples(*args)
        return self._batch

    def _add_loss(self, extractor: nn.Module, inputs: tuple[Any], features: th.Tensor) -> th.Tensor | None:
        # Targets are in eval mode, though SB3's unshared critics re-enable gradients for them.
        if not (extractor.training and features.requires_grad):
            return None
        return self._with_loss(extractor, inputs[0], features)

    def _with_loss(self, extractor: nn.Module, observations: Any, features: th.Tensor) -> th.Tensor | None:
        """``features``, joined to the second pass so that the algorithm's backward pass trains both."""
        with eval_mode(extractor):  # The second pass updates no running statistics.
            clean, changed = self._pair(extractor, observations, features)
        clean_pass = ForwardPass(self._adapter, extractor, clean.detach(), self._batch)
        rows = self.distance(clean_pass, ForwardPass(self._adapter, extractor, changed, self._batch))
        if rows.shape != features.shape[:1]:
            raise ValueError(
                f"`distance` must give one number for each of {len(features)} rows, got shape {tuple(rows.shape)}."
            )
        if self._adapter.recurrent:
            rows = rows[unpadded_rows(observations, self._image_keys)]
        loss = rows.sum() / max(len(rows), 1)
        self._losses.append(loss.detach())
        return _AddLoss.apply(features, self.coef * loss)
