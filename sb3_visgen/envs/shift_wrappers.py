"""The wrappers that ``VisualShift`` puts around a plain env and around a ``VecEnv``."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_visgen.envs.effects import ShiftFunction
from sb3_visgen.envs.shifter import ShiftedEpisode, Shifter
from sb3_visgen.observations.entries import from_entries, take_rows, to_entries


class ShiftedEnv(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A plain env under a shift. The arguments are those of ``VisualShift``."""

    def __init__(self, env: gym.Env, shift: str | ShiftFunction, **options: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, shift=shift, **options)
        gym.Wrapper.__init__(self, env)
        self._shifter = Shifter(env, shift, **options)
        self._rng = self._shifter.generator(None)
        self.shift = shift
        self.strength = self._shifter.strength
        self.visual_shift = self._shifter.name

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = self._shifter.generator(seed)
        self._episode = ShiftedEpisode(self._shifter, self._rng)
        return self._episode(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._episode(observation, info), reward, terminated, truncated, info


class ShiftedVecEnv(VecEnvWrapper):
    """Gives what a :class:`ShiftedEnv` around each of its envs would."""

    def __init__(self, venv: VecEnv, shifter: Shifter) -> None:
        super().__init__(venv)
        normalize = unwrap_vec_normalize(venv)
        if normalize and normalize.norm_obs and not shifter.images.keys().isdisjoint(to_entries(normalize.obs_rms)):
            raise ValueError(
                f"Cannot reach the frames beneath {type(venv).__name__}, and VecNormalize has changed their colours. "
                "Shift the env before you wrap it in VecNormalize."
            )
        self._shifter = shifter
        self._seeds = list(getattr(venv.unwrapped, "_seeds", self._seeds))  # Those of `make_vec_env(seed=...)`
        self._rngs = [shifter.generator(None) for _ in range(self.num_envs)]
        self._episodes: dict[int, ShiftedEpisode] = {}

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self._seeds = [None if seed is None else seed + env for env in range(self.num_envs)]
        return self.venv.seed(seed)

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == "visual_shift" or self.venv.has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "visual_shift":
            return [self._shifter.name for _ in self._get_indices(indices)]
        return self.venv.get_attr(attr_name, indices)

    def reset(self) -> VecEnvObs:
        for env, seed in enumerate(self._seeds):
            if seed is not None:
                self._rngs[env] = self._shifter.generator(seed)
        self._reset_seeds()
        return self._shifted(self.venv.reset(), np.ones(self.num_envs, dtype=bool), [{}] * self.num_envs)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        infos = list(infos)
        for env in np.flatnonzero(dones).tolist():
            if (last := infos[env].get("terminal_observation")) is not None:
                infos[env] = infos[env] | {"terminal_observation": self._episodes[env](last, infos[env])}
        return self._shifted(observations, dones, infos), rewards, dones, infos

    def _shifted(self, observations: Any, starts: np.ndarray, infos: list[dict[str, Any]]) -> Any:
        entries = {key: np.array(value) for key, value in to_entries(observations).items()}
        for env, info in enumerate(infos):
            if starts[env]:
                self._episodes[env] = ShiftedEpisode(self._shifter, self._rngs[env])
                info = getattr(self.unwrapped, "reset_infos", infos)[env]
            for key, value in to_entries(self._episodes[env](take_rows(observations, env), info)).items():
                entries[key][env] = value
        return from_entries(entries, observations)
