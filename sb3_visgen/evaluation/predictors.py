"""Let any agent play an env."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.observations.entries import to_tensors
from sb3_visgen.patching import eval_mode
from sb3_visgen.robust import Agent, Context
from sb3_visgen.robust.agent import as_agent


class AgentPredictor:
    """SB3's ``predict``, from an agent's outputs."""

    def __init__(self, agent: Agent, venv: VecEnv) -> None:
        if not isinstance(venv.action_space, spaces.Discrete | spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(f"Cannot tell how this agent acts in {venv.action_space}. Pass recordings in place of the env.")
        self._agent = agent
        self._space: Any = venv.action_space

    @th.no_grad()
    def predict(self, observation: Any, state: Any, episode_start: np.ndarray, deterministic: bool) -> tuple[np.ndarray, Any]:
        device = self._agent.device
        context = Context(th.tensor(episode_start, dtype=th.float32, device=device), state)
        with eval_mode(self._agent.network):
            outputs = self._agent.outputs(to_tensors(observation, device), context)
        answer = next(answer for answer in (outputs.action, outputs.log_probs, outputs.q) if answer is not None)
        if outputs.log_probs is not None and not deterministic:  # With Gumbel noise, the largest is a sample.
            answer = answer - th.empty_like(answer).exponential_().log()
        return self._as_actions(answer.cpu().numpy()), outputs.next_memory

    def _as_actions(self, answer: np.ndarray) -> np.ndarray:
        space, width = self._space, answer.shape[1]
        if isinstance(space, spaces.Box) and width == spaces.flatdim(space):
            return answer.reshape(-1, *space.shape).clip(space.low, space.high)
        if isinstance(space, spaces.MultiBinary) and width == spaces.flatdim(space):  # Logits, or the bits themselves
            return (answer > 0).astype(space.dtype).reshape(-1, *space.shape)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            if width == sizes.sum():
                choices = [scores.argmax(1) for scores in np.split(answer, sizes.cumsum()[:-1], axis=1)]
                return np.stack(choices, axis=1).reshape(-1, *space.shape or ()) + space.start
            if width == len(sizes):
                return answer.round().astype(int).reshape(-1, *space.shape or ())
        raise ValueError(f"The agent gives {width} numbers for each observation, which are no action of {space}.")


def as_player(model: Any) -> Any:
    """The model itself if it has SB3's ``predict``, and else its :class:`Agent`. It raises for what is neither."""
    return model if hasattr(model, "predict") or isinstance(model, Agent) else as_agent(model)
