"""Monte Carlo inference (section 3.2 of the Network Randomization paper)."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.methods.kernels import Kernels, RandomLayers
from sb3_visgen.observations.entries import count_rows, map_entries
from sb3_visgen.patching import eval_mode
from sb3_visgen.randomness import fork_global_rngs, named_rng

State = tuple[np.ndarray, ...]


class MonteCarloPredictor:
    """
    Act by the average of a policy over random kernels. It has SB3's ``predict``, so ``evaluate_policy`` takes it.

    Discrete policies average action probabilities, and DQN-like ones average Q-values. Continuous policies average
    their deterministic actions, or sample from the mixture. A recurrent policy keeps a hidden state per kernel,
    and keeps its kernels until ``predict`` is next called without a state.

    It can be used in the middle of training: the run's kernel, modes and random generators stay as they were.

    Paper: https://arxiv.org/abs/1910.05396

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
        self._layers = RandomLayers(self.policy, type(self).__name__)
        self._rng = named_rng("monte_carlo") if seed is None else np.random.default_rng(seed)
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
        policy, adapter, n = self.policy, adapt(self.policy), self.n_samples
        if state is None or self._kernels is None:
            kernels = self._layers.draw(n, self._rng, policy.device)
            self._kernels = self._layers.with_identity(kernels, self._rng.random(n) < self.clean_prob)
        obs, vectorized = policy.obs_to_tensor(observation)
        n_envs = count_rows(obs)
        obs = map_entries(lambda value: value.repeat_interleave(n, dim=0), obs)
        # States have SB3's shape (layers, envs, size), with the kernels side by side in the last axis.
        states = None if state is None else tuple(part.reshape(len(part), n_envs * n, -1) for part in state)
        starts = None if episode_start is None else np.repeat(episode_start, n)
        masks = None if action_masks is None else np.atleast_2d(action_masks).repeat(n, axis=0)
        with (
            th.no_grad(),
            eval_mode(policy),
            fork_global_rngs(int(self._rng.integers(2**62))),
            self._layers.apply(self._kernels),
        ):
            decision = adapter.decide(obs, deterministic, states, starts, masks)
        if adapter.recurrent:
            state = tuple(part.reshape(len(part), n_envs, -1).cpu().numpy() for part in decision.state)

        if not (deterministic or adapter.greedy):
            # Choosing a kernel and sampling from its policy is sampling from the averaged probabilities.
            actions = decision.actions[n * np.arange(n_envs) + self._rng.integers(n, size=n_envs)]
        elif decision.votes:
            choices = [votes.unflatten(0, (-1, n)).mean(1).argmax(1) for votes in decision.votes]
            actions = th.stack(choices, dim=1).to(decision.actions.dtype)
        else:
            actions = decision.actions.unflatten(0, (-1, n)).mean(1)
        result = actions.cpu().numpy().reshape(-1, *policy.action_space.shape)
        if isinstance(policy.action_space, spaces.Box):
            space = policy.action_space
            result = policy.unscale_action(result) if policy.squash_output else result.clip(space.low, space.high)
        return (result if vectorized else result.squeeze(axis=0)), state
