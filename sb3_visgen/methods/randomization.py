"""Training with Network Randomization."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal

import numpy as np
import torch as th
import torch.nn.functional as F
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_visgen.adapters.frame_stacks import stacked_frame_channels
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.methods.kernels import Kernels, RandomLayers, select
from sb3_visgen.methods.paired_loss import ForwardPass, PairedLossCallback
from sb3_visgen.methods.phase_in import PhasedCallback, Warmup, as_warmup
from sb3_visgen.observations.entries import map_entries
from sb3_visgen.patching import patch
from sb3_visgen.randomness import named_rng

RandomizationWarmup = Warmup | Literal["default"]

# Env steps for which a kernel is kept off-policy, where a rollout may be one step long
_OFF_POLICY_INTERVAL = 100
# Below this strength there are no kernels and no FM, so training is that of a plain agent. A short pause in learning does
# not reach it, and kernels that came in during one would prolong it.
_LEAST_STRENGTH = 0.3


class NetworkRandomizationCallback(PhasedCallback, PairedLossCallback):
    """
    Train a policy that has a ``RandomNetworkExtractor``: redraw its kernel and add the feature matching (FM) loss.

    By default the agent learns on clean images at first. The kernels grow as its return settles, and in any case the method
    becomes the published one over ten million steps. With the extractor's ``published=True``, it is so from the start.

    Logs ``train/fm_loss``, ``train/clean_prob`` and ``train/randomization_strength``.
    Other callbacks see the clean policy, as does all code after training.

    Paper: https://arxiv.org/abs/1910.05396

    :param fm_coef: Weight of the FM loss. 0 turns it off.
    :param clean_prob: Probability that a draw leaves observations clean, or a function of the remaining progress
    :param warmup: ``(start, end)`` as fractions of the run. Every draw is clean until ``start``, and the
        probability falls linearly to ``clean_prob`` at ``end``. With ``"auto"`` it falls as the return rises and settles,
        and rises again if the return suffers. None is no warm-up. ``"default"`` leaves the probability alone, and lets the
        kernels themselves grow. With ``published=True``, it is the same as None.
    :param per_env: Draw a kernel for each parallel env, rather than one for all. By default, unless ``published=True``.
    :param redraw_interval: Keep a kernel for at least this many environment steps. By default, for one rollout on-policy,
        and for 100 steps off-policy.
    :param fm_normalize: Scale the features to length 1 first. FM is then their squared distance, which is at most 4.
        False is the published loss, which has no bound.
    :param fm_share: Compute FM on this share of each minibatch, which saves time
    :param verbose: Verbosity level
    """

    loss_name = "fm_loss"
    _coef_name = "fm_coef"

    def __init__(
        self,
        fm_coef: float = 0.002,
        clean_prob: float | Schedule = 0.1,
        warmup: RandomizationWarmup = "default",
        per_env: bool | None = None,
        redraw_interval: int | None = None,
        *,
        fm_normalize: bool = False,
        fm_share: float = 1.0,
        verbose: int = 0,
    ) -> None:
        super().__init__(None, fm_coef, verbose)
        self.clean_prob = clean_prob if callable(clean_prob) else as_number("clean_prob", clean_prob, high=1.0)
        self.warmup = warmup if isinstance(warmup, str) and warmup == "default" else as_warmup(warmup)
        self.per_env = per_env
        self.redraw_interval = None if redraw_interval is None else as_count("redraw_interval", redraw_interval)
        self.fm_normalize = fm_normalize
        self.fm_share = as_number("fm_share", fm_share, low=1e-6, high=1.0)

    def distance(self, clean: ForwardPass, changed: ForwardPass) -> th.Tensor:
        if self.fm_normalize:
            rows = (F.normalize(changed.features, eps=1e-6) - F.normalize(clean.features, eps=1e-6)).square().sum(1)
        else:  # Equation 2 as the authors' code has it: a mean over the features
            rows = (changed.features - clean.features).square().mean(1)
        return rows * (len(rows) / self._n_matched(len(rows)))  # The other rows are at distance 0.

    def _n_matched(self, n_rows: int) -> int:
        return max(round(self.fm_share * n_rows), 1)

    def setup(self) -> None:
        model = self.model
        self._layers = RandomLayers(model.policy, "Network Randomization")
        super().setup()
        self._extractors = self._layers.extractors
        if not model._n_updates:
            self._check_frames()
        self._rng = named_rng("kernels", model.num_timesteps, model._n_updates)
        self._per_env = not self._extractors[0].published if self.per_env is None else self.per_env
        default_interval = _OFF_POLICY_INTERVAL if isinstance(model, OffPolicyAlgorithm) else 0
        self._interval = self.redraw_interval or default_interval
        growths = [extractor.randomization_growth for extractor in self._extractors]
        self._growths = [growth for growth in growths if growth is not None and not growth.is_fixed()]
        self._next_draw = 0
        rollout = model.n_envs * (model.n_steps if isinstance(model, OnPolicyAlgorithm) else 1)
        self._steps_per_draw = max(self._interval, rollout)
        self._envs: np.ndarray | None = None  # The env of each row of an on-policy minibatch

    def _check_frames(self) -> None:
        """A layer that takes three grey frames for one in colour would mix them, and so hide the motion."""
        told = stacked_frame_channels(self.model.env)
        for image in (encoder.input.shape for encoder in self._extractors[0].encoders):
            if image.frames_are_guessed and told.get(image.key, image.frame_channels) != image.frame_channels:
                raise ValueError(
                    f"The extractor cannot see the env's wrappers, and has misread the frames of {image.key!r}. "
                    f"Give it `frame_channels={told[image.key]}`, or use NetRandPPO or NetRandSAC, which do that."
                )

    def _on_step(self) -> bool:
        super()._on_step()
        for growth in self._growths:
            growth.steps += self.model.n_envs
        return True

    def around_rollout(self, env: VecEnv) -> AbstractContextManager[VecEnv]:
        """On-policy, one draw serves a rollout and its update, so PPO's ratio starts at 1."""
        if self.model.num_timesteps >= self._next_draw:
            self._next_draw = self.model.num_timesteps + self._interval
            strength = self._next_strength()
            for growth in self._growths:
                growth.strength.fill_(strength)
            self.redraw()
        return nullcontext(env)

    def _next_strength(self) -> float:
        """The deviation of the kernels, as a share of the published one."""
        if self.warmup != "default" or not self._growths:
            return 1.0
        growth = self._growths[0]
        if not (steps := int(growth.steps)):
            return 0.0
        # A sudden rise wrecks what the agent has learned. So it rises by no more than the share by which the run lengthens.
        highest = float(growth.strength) + self._steps_per_draw / steps
        lowest = growth.share() ** 0.5
        return max(min(self._next_phase("auto"), highest), lowest)

    def redraw(self) -> None:
        """Draw kernels at the present strength."""
        strength = float(self._growths[0].strength) if self._growths else 1.0
        self._is_waiting = strength < _LEAST_STRENGTH
        clean_prob = 1.0 if self._is_waiting else self._next_clean_prob()
        self.logger.record("train/randomization_strength", strength)
        self.logger.record("train/clean_prob", clean_prob)
        n = self.model.n_envs if self._per_env else 1
        # FM compares the clean features with those under `_random`, if the policy itself sees no kernel.
        self._random = self._layers.draw(n, self._rng, self.model.device)
        self._clean = self._rng.random(n) < clean_prob
        self._applied = None if self._clean.all() else self._layers.with_identity(self._random, self._clean)

    def _next_clean_prob(self) -> float:
        target = self.clean_prob(1.0 - self._progress()) if callable(self.clean_prob) else self.clean_prob
        target = as_number("clean_prob", target, high=1.0)
        phase = 1.0 if self.warmup == "default" else self._next_phase(self.warmup)
        return target + (1 - target) * (1 - phase)

    @contextmanager
    def while_collecting(self) -> Iterator[None]:
        if self._extractors[0].kernels_are_drawn:
            raise ValueError(
                "Network Randomization is set up twice. Pass one NetworkRandomizationCallback, "
                "and none to NetRandPPO or NetRandSAC."
            )
        with self._layers.apply(self._applied), ExitStack() as stack:
            if self._per_env and isinstance(self.model, OnPolicyAlgorithm):
                policy = self.model.policy
                predict_values = partial(self._values, policy.predict_values, self._timed_out())
                stack.enter_context(patch(policy, "predict_values", predict_values))
            yield

    def _timed_out(self) -> Iterator[int]:
        """The envs whose last observation SB3 is about to value, one call each, because a time limit has just ended them."""
        for env, (done, info) in enumerate(zip(self.locals["dones"], self.locals["infos"], strict=True)):
            if done and info.get("terminal_observation") is not None and info.get("TimeLimit.truncated", False):
                yield env

    def _values(self, predict_values: Any, timed_out: Iterator[int], *args: Any) -> th.Tensor:
        """Stands in for the policy's method, to value such an observation under the kernel of its env."""
        env = next(timed_out, None)
        with self._layers.apply(self._applied if env is None else select(self._applied, np.array([env]))):
            return predict_values(*args)

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        with super().while_updating(), self._layers.apply(self._applied), ExitStack() as stack:
            if self._per_env and isinstance(self.model, OnPolicyAlgorithm):
                buffer = self.model.rollout_buffer
                get_samples = partial(self._get_samples, buffer, buffer._get_samples, stack.enter_context(ExitStack()))
                stack.enter_context(patch(buffer, "_get_samples", get_samples))
            yield

    def _get_samples(self, buffer: Any, get_samples: Any, kernels: ExitStack, indices: np.ndarray, *args: Any) -> Any:
        """Stands in for the rollout buffer's method, to give each row of a minibatch the kernel of its env."""
        samples = get_samples(indices, *args)
        # Recurrent buffers pad their minibatches.
        envs = indices // buffer.buffer_size
        self._envs = buffer.pad_and_flatten(envs).long().cpu().numpy() if hasattr(buffer, "pad_and_flatten") else envs
        kernels.close()
        kernels.enter_context(self._layers.apply(select(self._applied, self._envs)))
        return samples

    def _with_loss(self, extractor: nn.Module, observations: Any, features: th.Tensor) -> th.Tensor | None:
        return None if self._is_waiting else super()._with_loss(extractor, observations, features)

    def _pair(self, extractor: nn.Module, observations: Any, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """A row that the policy saw under a kernel gets a clean pass, and one that it saw clean gets a randomized one."""
        n_rows, n_matched = len(features), self._n_matched(len(features))
        draws = np.arange(n_rows) % len(self._clean) if self._envs is None else self._envs
        rows = np.arange(n_rows) if n_matched == n_rows else self._rng.choice(n_rows, n_matched, replace=False)
        seen_clean = self._clean[draws[rows]]

        def encode(rows: np.ndarray, kernels: Kernels | None) -> th.Tensor:
            with self._layers.apply(select(kernels, draws[rows])):
                whole = len(rows) == n_rows
                return extractor.forward(observations if whole else map_entries(lambda x: x[rows], observations))

        clean, changed = features.detach().clone(), features.clone()
        # A compiled extractor would be compiled again for each number of rows, so only `rows` go through one.
        if not seen_clean.all():
            with th.no_grad():
                clean[rows[~seen_clean]] = encode(rows, None)[np.flatnonzero(~seen_clean)]
        if seen_clean.any():
            with nullcontext() if seen_clean.all() else th.compiler.set_stance("force_eager"):
                changed[rows[seen_clean]] = encode(rows[seen_clean], self._random)
        return clean, changed
