"""Monte Carlo inference (section 3.2 of the Network Randomization paper)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_visgen._checks import as_count, as_number
from sb3_visgen._modes import eval_mode
from sb3_visgen._observations import count_rows, map_entries
from sb3_visgen._sb3 import is_recurrent, q_values, torch_distributions
from sb3_visgen.extractors._extractor import Observations, VisGenExtractor
from sb3_visgen.layers._rng import seeded_rng
from sb3_visgen.randomization._kernels import Kernels, draw_kernels, holding, randomized_extractors, with_identity

State = tuple[np.ndarray, ...]


class MonteCarloPredictor:
    """
    Act by the average of a policy over random kernels. It has SB3's ``predict``, so ``evaluate_policy`` takes it.

    Discrete policies average action probabilities, and DQN-like ones average Q-values. Continuous policies average
    their deterministic actions, or sample from the mixture. A recurrent policy keeps a hidden state per kernel,
    and keeps its kernels until ``predict`` is next called without a state.

    It can be used in the middle of training: the run's kernel, modes and random generators stay as they were.

    :param model: An algorithm or policy with a ``RandomNetworkExtractor``
    :param n_samples: Number of kernels
    :param clean_prob: Probability that each kernel is the identity
    :param seed: Seed for kernels and sampled actions. By default it follows the model's seed.
    """

    def __init__(
        self, model: BaseAlgorithm | BasePolicy, n_samples: int = 10, clean_prob: float = 0.0, seed: int | None = None
    ) -> None:
        self.model = model
        self.policy: Any = model.policy if isinstance(model, BaseAlgorithm) else model
        self.n_samples = as_count("n_samples", n_samples)
        self.clean_prob = as_number("clean_prob", clean_prob, high=1.0)
        self._extractors = randomized_extractors(self.policy, type(self).__name__)
        self._rng = seeded_rng(2) if seed is None else np.random.default_rng(seed)
        self._kernels: Kernels | None = None

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, State | None]:
        """
        Get an action for one observation or a batch, as ``BaseAlgorithm.predict`` does.

        :param observation: The observation
        :param state: The state that the last call returned, for recurrent policies
        :param episode_start: Which envs begin an episode, for recurrent policies
        :param deterministic: Take the most likely (or mean) action instead of sampling
        :param action_masks: The allowed actions, for MaskablePPO
        :return: The action and the next state
        """
        policy = self.policy
        if state is None or self._kernels is None:
            kernels = draw_kernels(self._extractors[0], self.n_samples, self._rng, policy.device)
            self._kernels = with_identity(self._extractors[0], kernels, self._rng.random(self.n_samples) < self.clean_prob)
        obs, vectorized = policy.obs_to_tensor(observation)
        obs = map_entries(self._repeat, obs)

        with self._randomized():
            if is_recurrent(policy):
                distribution, state = self._recurrent_distribution(obs, state, episode_start)
                actions = self._combine(distribution, deterministic)
            elif action_masks is not None:
                masks = np.atleast_2d(action_masks).repeat(self.n_samples, axis=0)
                actions = self._combine(policy.get_distribution(obs, masks), deterministic)
            elif hasattr(policy, "get_distribution"):
                actions = self._combine(policy.get_distribution(obs), deterministic)
            elif (values := q_values(policy, obs)) is not None:
                actions = self._mean(values).argmax(1)
            else:
                actions = (self._mean if deterministic else self._pick)(policy._predict(obs, deterministic))

        result = actions.cpu().numpy().reshape(-1, *policy.action_space.shape)
        if isinstance(policy.action_space, spaces.Box):
            space = policy.action_space
            result = policy.unscale_action(result) if policy.squash_output else result.clip(space.low, space.high)
        return (result if vectorized else result.squeeze(axis=0)), state

    @contextmanager
    def _randomized(self) -> Iterator[None]:
        def encode(extractor: VisGenExtractor, observations: Observations) -> th.Tensor:
            with holding(extractor, self._kernels):
                return extractor._encode(observations)

        device = self.policy.device
        previous = [extractor._randomizer for extractor in self._extractors]
        with th.no_grad(), eval_mode(self.policy), th.random.fork_rng([device] if device.type == "cuda" else []):
            generator = th.cuda.default_generators[device.index] if device.type == "cuda" else th.default_generator
            generator.manual_seed(int(self._rng.integers(2**62)))
            try:
                for extractor in self._extractors:
                    extractor._randomizer = encode
                yield
            finally:
                for extractor, randomizer in zip(self._extractors, previous, strict=True):
                    extractor._randomizer = randomizer

    def _recurrent_distribution(self, obs: Any, state: State | None, episode_start: np.ndarray | None) -> tuple[Any, State]:
        """States have SB3's shape (layers, envs, size), with the kernels side by side in the last axis."""
        policy = self.policy
        n_layers, _, size = policy.lstm_hidden_state_shape
        n_envs = count_rows(obs) // self.n_samples
        if state is None:
            state = (np.zeros((n_layers, n_envs, self.n_samples * size)),) * 2
        starts = np.zeros(n_envs) if episode_start is None else np.reshape(episode_start, n_envs)
        hidden, cell, starts_ = (th.tensor(part, dtype=th.float32, device=policy.device) for part in (*state, starts))
        states = (hidden.reshape(n_layers, -1, size), cell.reshape(n_layers, -1, size))
        distribution, states = policy.get_distribution(obs, states, self._repeat(starts_))
        return distribution, tuple(part.reshape(n_layers, n_envs, -1).cpu().numpy() for part in states)

    def _combine(self, distribution: Any, deterministic: bool) -> th.Tensor:
        space = self.policy.action_space
        if not deterministic:
            # Choosing a kernel and sampling from its policy is sampling from the averaged probabilities.
            return self._pick(distribution.sample())
        if isinstance(space, spaces.Box):
            return self._mean(distribution.mode())
        probs = [self._mean(cast(Any, part).probs) for part in torch_distributions(distribution)]
        return (
            probs[0].round() if isinstance(space, spaces.MultiBinary) else th.stack([part.argmax(1) for part in probs], dim=1)
        )

    def _repeat(self, x: th.Tensor) -> th.Tensor:
        return x.repeat_interleave(self.n_samples, dim=0)

    def _mean(self, x: th.Tensor) -> th.Tensor:
        return x.unflatten(0, (-1, self.n_samples)).mean(1)

    def _pick(self, x: th.Tensor) -> th.Tensor:
        first_rows = np.arange(0, len(x), self.n_samples)
        return x[first_rows + self._rng.integers(self.n_samples, size=len(first_rows))]
