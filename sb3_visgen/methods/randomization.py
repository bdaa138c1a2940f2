"""Training with Network Randomization."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_visgen.common.checks import as_count, as_number
from sb3_visgen.common.random_streams import named_rng
from sb3_visgen.common.temporary import patch
from sb3_visgen.methods.kernels import Kernels, RandomLayers
from sb3_visgen.methods.paired_loss import ForwardPass, PairedLossCallback


class NetworkRandomizationCallback(PairedLossCallback):
    """
    Train a policy that has a ``RandomNetworkExtractor``: redraw its kernel and add the feature matching (FM) loss.

    Logs ``train/fm_loss`` and ``train/clean_prob``. Other callbacks see the clean policy, as does all code after training.

    Paper: https://arxiv.org/abs/1910.05396

    :param fm_coef: Weight of the FM loss. 0 turns it off.
    :param clean_prob: Probability that a draw leaves observations clean, or a function of the remaining progress
    :param warmup: ``(start, end)`` as fractions of the run. Every draw is clean until ``start``, and the
        probability falls linearly to ``clean_prob`` at ``end``.
    :param per_env: Draw a kernel for each parallel env. False draws one for all, as the paper does.
    :param redraw_interval: Keep a kernel for at least this many environment steps. Required off-policy.
        On-policy, the default is one rollout.
    :param verbose: Verbosity level
    """

    loss_name = "fm_loss"
    _coef_name = "fm_coef"

    def __init__(
        self,
        fm_coef: float = 0.002,
        clean_prob: float | Schedule = 0.1,
        warmup: Sequence[float] | None = None,
        per_env: bool = True,
        redraw_interval: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(None, fm_coef, verbose)
        self.clean_prob = clean_prob if callable(clean_prob) else as_number("clean_prob", clean_prob, high=1.0)
        if warmup is not None:
            if np.shape(warmup) != (2,):
                raise ValueError(f"`warmup` must be (start, end) as fractions of the run, or None, got {warmup!r}.")
            start = as_number("warmup start", warmup[0], high=1.0)
            warmup = (start, as_number("warmup end", warmup[1], low=start, high=1.0))
        self.warmup = warmup
        self.per_env = per_env
        self.redraw_interval = None if redraw_interval is None else as_count("redraw_interval", redraw_interval)

    def distance(self, clean: ForwardPass, changed: ForwardPass) -> th.Tensor:
        """Equation 2 as the authors' code has it: a mean over the features."""
        return (changed.features - clean.features).square().mean(1)

    def setup(self) -> None:
        model = self.model
        self._layers = RandomLayers(model.policy, "Network Randomization")
        if isinstance(model, OffPolicyAlgorithm) and self.redraw_interval is None:
            raise ValueError(
                f"{type(model).__name__} is off-policy, so its rollouts may be one step long. "
                "Set `redraw_interval`, the number of environment steps for which a kernel is kept."
            )
        super().setup()
        self._extractors = self._layers.extractors
        self._rng = named_rng("kernels", model.num_timesteps, model._n_updates)
        self._next_draw = 0
        self._rows: Any = slice(None)  # Which kernel each row of a minibatch takes

    def _clean_prob_at(self, progress: float) -> float:
        target = self.clean_prob(1.0 - progress) if callable(self.clean_prob) else self.clean_prob
        target = as_number("clean_prob", target, high=1.0)
        return target if self.warmup is None else float(np.interp(progress, self.warmup, (1.0, target)))

    def around_rollout(self, env: VecEnv) -> AbstractContextManager[VecEnv]:
        self.redraw()
        return nullcontext(env)

    def redraw(self) -> None:
        """Redraw, if it is time. On-policy, one draw serves a rollout and its update, so PPO's ratio starts at 1."""
        model = self.model
        if model.num_timesteps >= self._next_draw:
            self._next_draw = model.num_timesteps + (self.redraw_interval or 0)
            clean_prob = self._clean_prob_at(min(model.num_timesteps / max(model._total_timesteps, 1), 1.0))
            self.logger.record("train/clean_prob", clean_prob)
            n = model.n_envs if self.per_env else 1
            # FM compares the clean features with those under `_random`, if the policy itself sees no kernel.
            self._random = self._layers.draw(n, self._rng, model.device)
            self._clean = self._rng.random(n) < clean_prob
            self._applied = None if self._clean.all() else self._layers.with_identity(self._random, self._clean)

    def while_collecting(self) -> AbstractContextManager[None]:
        if self._extractors[0].kernels_are_drawn:
            raise ValueError(
                "Network Randomization is set up twice. Pass one NetworkRandomizationCallback, "
                "and none to NetRandPPO or NetRandSAC."
            )
        return self._layers.apply(self._applied)

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        with super().while_updating(), self._layers.apply(self._applied), ExitStack() as stack:
            if self.per_env and isinstance(self.model, OnPolicyAlgorithm):
                buffer = self.model.rollout_buffer
                get_samples = partial(self._get_samples, buffer, buffer._get_samples, stack.enter_context(ExitStack()))
                stack.enter_context(patch(buffer, "_get_samples", get_samples))
            yield

    def _get_samples(self, buffer: Any, get_samples: Any, kernels: ExitStack, indices: np.ndarray, *args: Any) -> Any:
        """Stands in for the rollout buffer's method, to give each row of a minibatch the kernel of its env."""
        samples = get_samples(indices, *args)
        # Recurrent buffers pad their minibatches.
        self._rows = getattr(buffer, "pad_and_flatten", buffer.to_torch)(indices // buffer.buffer_size).long()
        kernels.close()
        kernels.enter_context(self._layers.apply(self._applied and self._for_rows(self._applied)))
        return samples

    def _for_rows(self, kernels: Kernels) -> Kernels:
        return [kernel[self._rows] for kernel in kernels]

    def _pair(self, extractor: nn.Module, observations: Any, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        if self._applied is None:
            with self._layers.apply(self._for_rows(self._random)):
                return features, extractor.forward(observations)
        with th.no_grad(), self._layers.apply(None):
            return extractor.forward(observations), features
