"""The mechanism behind the callback and the NetRand algorithms."""

from types import MethodType
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_visgen._modes import eval_mode
from sb3_visgen._sb3 import is_trpo
from sb3_visgen.extractors._extractor import Observations, VisGenExtractor
from sb3_visgen.layers._rng import seeded_rng
from sb3_visgen.randomization._injection import add_loss, feature_matching_loss
from sb3_visgen.randomization._kernels import Kernels, draw_kernels, holding, randomized_extractors, with_identity
from sb3_visgen.randomization._settings import Settings


def _attached_to(policy: BasePolicy) -> "Randomizer | None":
    randomizers = (getattr(module, "_randomizer", None) for module in policy.modules())
    return next((randomizer for randomizer in randomizers if isinstance(randomizer, Randomizer)), None)


def predict(policy: BasePolicy, observation: Any, *args: Any, **kwargs: Any) -> Any:
    """
    Stands in for ``policy.predict`` during a run, so that evaluation sees clean observations.

    Off-policy algorithms collect through ``predict`` too. They are told apart by passing the model's own observation.
    It is bound as a method of this name so that copies and pickles of the policy refer to themselves.
    """
    randomizer = _attached_to(policy)
    if randomizer is None or observation is randomizer.model._last_obs:
        return type(policy).predict(policy, observation, *args, **kwargs)
    randomizer.paused = True
    try:
        return type(policy).predict(policy, observation, *args, **kwargs)
    finally:
        randomizer.paused = False


class Randomizer:
    """
    Drives the random layers of a model for one call of ``learn()``: redraws kernels and injects the FM loss.

    Nothing is stored on the model itself, as ``save()`` would pickle it.
    """

    def __init__(self, model: BaseAlgorithm, settings: Settings, user: str) -> None:
        self.model = model
        self.settings = settings
        self.paused = False
        self.updating = False
        self._extractors = randomized_extractors(model.policy, user)
        self._check_algorithm()
        previous = _attached_to(model.policy)
        if previous is not None:
            if previous._run == model.start_time:
                raise ValueError(
                    "Network Randomization is set up twice. Pass one NetworkRandomizationCallback, "
                    "and none to NetRandPPO or NetRandSAC."
                )
            previous.close()

        self._run: float = model.start_time
        self._rng = seeded_rng(1, model.num_timesteps, model._n_updates)
        self._drawn_at: int | None = None
        self._random: Kernels | None = None  # What FM compares with the clean features
        self._applied: Kernels | None = None  # What the policy sees, or None if every draw is clean
        self._clean = np.ones(1, dtype=bool)
        self._envs_of_rows: th.Tensor | None = None
        self._losses: list[th.Tensor] = []

        for extractor in self._extractors:
            extractor._randomizer = self
        vars(model.policy)["predict"] = MethodType(predict, model.policy)
        if settings.per_env and isinstance(model, OnPolicyAlgorithm):
            vars(model.rollout_buffer)["_get_samples"] = self._get_samples

    def start_rollout(self) -> None:
        """Redraw, if it is time. On-policy, one draw serves a rollout and its update, so PPO's ratio starts at 1."""
        self.end_update()
        model, interval = self.model, self.settings.redraw_interval
        if interval is not None and self._drawn_at is not None and model.num_timesteps < self._drawn_at + interval:
            return
        self._drawn_at = model.num_timesteps
        clean_prob = self.settings.clean_prob_at(min(model.num_timesteps / max(model._total_timesteps, 1), 1.0))
        model.logger.record("train/clean_prob", clean_prob)
        n = model.n_envs if self.settings.per_env else 1
        self._random = draw_kernels(self._extractors[0], n, self._rng, model.device)
        self._clean = self._rng.random(n) < clean_prob
        self._applied = None if self._clean.all() else with_identity(self._extractors[0], self._random, self._clean)

    def start_update(self) -> None:
        self.updating = True

    def end_update(self) -> None:
        self.updating = False
        self._envs_of_rows = None
        if self._losses:
            self.model.logger.record("train/fm_loss", th.stack(self._losses).mean().item())
            self._losses.clear()

    def close(self) -> None:
        """Leave the model as it was found. Safe to call twice."""
        self.end_update()
        if _attached_to(self.model.policy) is self:
            for extractor in self._extractors:
                extractor._randomizer = None
            del vars(self.model.policy)["predict"]
            if isinstance(self.model, OnPolicyAlgorithm):
                vars(self.model.rollout_buffer).pop("_get_samples", None)

    def __call__(self, extractor: VisGenExtractor, observations: Observations) -> th.Tensor | None:
        if self._run != self.model.start_time:
            # An exception ended our run before we were closed, and a new one has begun without us.
            self.close()
            return None
        if self.paused:
            return extractor._encode(observations)
        with holding(extractor, self._for_batch(self._applied)):
            features = extractor._encode(observations)
        # Targets are in eval mode, though SB3's unshared critics re-enable gradients for them.
        if not (self.updating and self.settings.fm_coef and extractor.training and features.requires_grad):
            return features
        loss = self._feature_matching(extractor, observations, features)
        self._losses.append(loss.detach())
        return add_loss(features, self.settings.fm_coef * loss)

    def _feature_matching(self, extractor: VisGenExtractor, observations: Observations, features: th.Tensor) -> th.Tensor:
        """The FM loss, reusing the policy's ``features`` for one side. Extra passes update no running statistics."""
        clean = randomized = features
        with eval_mode(extractor):
            if self._applied is None:
                with holding(extractor, self._for_batch(self._random)):
                    randomized = extractor._encode(observations)
            else:
                with th.no_grad():
                    clean = extractor._encode(observations)
        return feature_matching_loss(randomized, clean, extractor._valid_rows(observations))

    def _for_batch(self, kernels: Kernels | None) -> Kernels | None:
        if kernels is None or self._envs_of_rows is None:
            return kernels
        return [kernel[self._envs_of_rows] for kernel in kernels]

    def _get_samples(self, batch_inds: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        """Stands in for the rollout buffer's method, to give each row of a minibatch the kernel of its env."""
        assert isinstance(self.model, OnPolicyAlgorithm)
        buffer = self.model.rollout_buffer
        samples = type(buffer)._get_samples(buffer, batch_inds, *args, **kwargs)
        envs = batch_inds // buffer.buffer_size
        # Recurrent buffers pad their minibatches.
        self._envs_of_rows = getattr(buffer, "pad_and_flatten", buffer.to_torch)(envs).long()
        return samples

    def _check_algorithm(self) -> None:
        model, settings = self.model, self.settings
        if isinstance(model, OffPolicyAlgorithm) and settings.redraw_interval is None:
            raise ValueError(
                f"{type(model).__name__} is off-policy, so its rollouts may be one step long. "
                "Set `redraw_interval`, the number of environment steps for which a kernel is kept."
            )
        if settings.fm_coef and is_trpo(model):
            raise ValueError(
                "The feature matching loss cannot be added to TRPO, which maximises its objective and backpropagates "
                "many times per step. Set `fm_coef=0` to train with the random layer alone."
            )
