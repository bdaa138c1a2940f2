"""All that ``predict(deterministic=True)`` does, as one module of plain tensors."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.export.inputs import Input
from sb3_visgen.export.scores import recorded_scores
from sb3_visgen.export.unfamiliarity import act_and_score
from sb3_visgen.observations.entries import ONLY_KEY

Arrays = dict[str, np.ndarray]

# How the name of an output begins that is a repaired image
REPAIRED = "repaired_"
_OWN_NAMES = {"action", "scores", "action_masks", "hidden", "cell", "episode_start", "next_hidden", "next_cell"}


class Network(nn.Module):
    """
    Takes the tensors named by ``input_names``, and returns those named by ``output_names``. Each has the batch first.

    :param unfamiliarity: Whether that score is its last output
    """

    input_names: list[str]
    output_names: list[str]

    def __init__(self, unfamiliarity: bool) -> None:
        super().__init__()
        self.unfamiliarity = unfamiliarity

    def _outputs(self, *tensors: th.Tensor) -> dict[str, th.Tensor]:
        return act_and_score(self, self._act, *tensors) if self.unfamiliarity else self._act(*tensors)

    def _act(self, *tensors: th.Tensor) -> dict[str, th.Tensor]:
        raise NotImplementedError

    def sample(self, n: int, rng: np.random.Generator) -> Arrays:
        """A random batch of inputs."""
        raise NotImplementedError

    def _run_example(self) -> None:
        """The last step of a constructor."""
        # The exporters would take the size of a batch of one for fixed.
        self.example = tuple(map(th.tensor, self.sample(3, np.random.default_rng(1)).values()))
        self.output_names = list(self._outputs(*self.example))

    def forward(self, *tensors: th.Tensor) -> tuple[th.Tensor, ...]:
        return tuple(self._outputs(*tensors).values())


class AgentNetwork(Network):
    """
    It acts through the policy's own ``_predict``, and so follows whatever a subclass overrides on the way.

    :param policy: A copy, which it may change
    :param inputs: What prepares each entry of the observation
    """

    def __init__(self, policy: Any, inputs: dict[str, Input], unfamiliarity: bool) -> None:
        super().__init__(unfamiliarity)
        self.policy, self.inputs, self.keys = policy, nn.ModuleList(inputs.values()), list(inputs)
        adapter = adapt(policy)
        adapter.make_exportable()
        self.recurrent, self.masked = adapter.recurrent, adapter.masked
        space = policy.action_space
        self._action_shape = tuple(map(int, space.shape))
        if isinstance(space, spaces.Box):
            self.register_buffer("bounds", th.tensor(np.stack([space.low, space.high]), dtype=th.float32))
        # The number of choices in each part of the action
        self.sizes = [int(space.n)] if isinstance(space, spaces.Discrete) else list(map(int, getattr(space, "nvec", [])))
        self.eval()

        self.input_names = [f"{ONLY_KEY}_{key}" if key in _OWN_NAMES else key for key in inputs]
        if self.masked:
            self.input_names += ["action_masks"]
        if self.recurrent:
            self.input_names += ["hidden", "cell", "episode_start"]
        self._run_example()

    def _act(self, *tensors: th.Tensor) -> dict[str, th.Tensor]:
        policy, rest = self.policy, tensors[len(self.keys) :]
        entries = {key: prepare(x) for key, prepare, x in zip(self.keys, self.inputs, tensors, strict=False)}
        obs = entries if isinstance(policy.observation_space, spaces.Dict) else entries[ONLY_KEY]
        with recorded_scores(policy) as scores:
            if self.recurrent:
                hidden, cell, starts = rest
                state = hidden.transpose(0, 1), cell.transpose(0, 1)
                actions, state = policy._predict(obs, lstm_states=state, episode_starts=starts.float(), deterministic=True)
            elif self.masked:
                actions = policy._predict(obs, deterministic=True, action_masks=rest[0])
            else:
                actions = policy._predict(obs, deterministic=True)

        outputs = {"action": self._for_env(actions)}
        if scores:
            outputs["scores"] = scores[-1]
        if self.recurrent:
            outputs["next_hidden"], outputs["next_cell"] = (part.transpose(0, 1) for part in state)
        return outputs

    def _for_env(self, actions: th.Tensor) -> th.Tensor:
        actions = actions.reshape(-1, *self._action_shape)
        if isinstance(self.policy.action_space, spaces.MultiBinary):
            return actions.float()
        if not isinstance(self.policy.action_space, spaces.Box):
            return actions
        low, high = self.get_buffer("bounds").unbind()
        return low + 0.5 * (actions + 1) * (high - low) if self.policy.squash_output else actions.maximum(low).minimum(high)

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """For each row, by how much its scores must change for its action to change."""
        if not (self.sizes or self.masked):  # Binary actions. Under masks, each has a score for off and one for on.
            return np.abs(scores).min(1)
        parts = np.split(scores, np.cumsum(self.sizes)[:-1] if self.sizes else scores.shape[1] // 2, axis=1)
        return np.min([np.diff(np.sort(part), prepend=-np.inf)[:, -1] for part in parts], axis=0)

    def sample(self, n: int, rng: np.random.Generator) -> Arrays:
        arrays = [entry.sample(n, rng) for entry in self.inputs]  # type: ignore[operator]
        if self.masked:
            n_choices = sum(self.sizes) or 2 * spaces.flatdim(self.policy.action_space)
            arrays.append(rng.random((n, n_choices)) < 0.7)
        if self.recurrent:
            n_layers, _, size = self.policy.lstm_hidden_state_shape
            arrays += [*rng.uniform(-1, 1, (2, n, n_layers, size)).astype(np.float32), np.arange(n) % 3 == 1]
        return dict(zip(self.input_names, arrays, strict=True))
