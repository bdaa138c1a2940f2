"""Tell where an episode ends and what it scored. In Atari that is a whole game, with its unclipped points."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_visgen.envs.vec_layers import attribute
from sb3_visgen.patching import patch

# While this attribute of `EpisodicLifeEnv` and its many copies is False, their `reset` goes on with the game.
GAME_OVER = "was_real_done"
_ATARI_WRAPPERS = (EpisodicLifeEnv, ClipRewardEnv)
# EnvPool's Atari games tell the truth in these keys of `info`.
_POOL_KEYS = {"elapsed_step", "lives", "reward", "terminated"}
_OTHER_PROCESSES = (
    "These returns may be the clipped rewards of single lives, not the scores of games, as the Atari wrappers are in "
    "other processes. Put a Monitor inside them and use no VecMonitor, as `make_atari_env` does, or use a DummyVecEnv."
)


class Episode(NamedTuple):
    score: float
    length: int
    success: Any


class _Ledger(gym.Wrapper):
    """Begins a new list of rewards at each reset that comes down to it, which a lost life's does not."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.entries: list[float] = []
        self.ended = True

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec  # Outer wrappers cache theirs, and would list this one for good.

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.entries, self.ended = [], False
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.entries.append(float(reward))
        self.ended = terminated or truncated
        return observation, reward, terminated, truncated, info


class SeedEachEpisode(gym.Wrapper):
    """After a seeded reset, each later episode takes the next seed, ``stride`` further on. A lost life takes none."""

    def __init__(self, env: gym.Env, stride: int) -> None:
        super().__init__(env)
        self._stride = stride
        self._seed: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        ledger = unwrap_wrapper(self.env, _Ledger)
        if seed is None and isinstance(ledger, _Ledger) and not ledger.ended:
            entries, result = ledger.entries, self.env.reset()
            if ledger.entries is entries:
                return result
        if ledger is not None and self.has_wrapper_attr(GAME_OVER):
            self.set_wrapper_attr(GAME_OVER, True)
        if seed is not None:
            self._seed = seed
        elif self._seed is not None:
            self._seed += self._stride
        return self.env.reset(seed=self._seed, **({} if options is None else {"options": options}))


def _wrappers(env: gym.Env) -> list[gym.Wrapper]:
    """Outermost first."""
    return [env, *_wrappers(env.env)] if isinstance(env, gym.Wrapper) else []


def _scoring_wrapper(env: gym.Env, vec_monitor: bool) -> gym.Wrapper | None:
    """The wrapper that receives the true rewards, if that is not left to a ``VecMonitor`` or to the outermost one."""
    wrappers = _wrappers(env)
    is_atari = hasattr(env.unwrapped, "ale") or any(isinstance(wrapper, _ATARI_WRAPPERS) for wrapper in wrappers)
    if not is_atari:
        return None if vec_monitor else next((wrapper for wrapper in wrappers if isinstance(wrapper, Monitor)), None)
    found = None
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, gym.RewardWrapper) or GAME_OVER in vars(wrapper):
            break
        if isinstance(wrapper, Monitor):
            found = wrapper
    return found or (wrappers[-1] if wrappers else None)


class Scoreboard(VecEnvWrapper):
    """
    Keeps each env's finished ``episodes``, and the number of ``steps`` of its running one.

    :param ledgers: One for each env. Where it is None, the score is that which ``info`` reports, or else the sum of rewards.
    """

    def __init__(self, venv: VecEnv, ledgers: list[_Ledger | None]) -> None:
        super().__init__(venv)
        self._ledgers = ledgers
        # Whether the game is out of reach, so that scores are those of lives, or sums of clipped rewards
        self.has_partial_scores = False
        has_vec_monitor, has_monitor = is_vecenv_wrapped(venv, VecMonitor), venv.env_is_wrapped(Monitor)[0]
        self._monitored = has_vec_monitor or has_monitor
        self._hidden_lives = None in ledgers and venv.env_is_wrapped(EpisodicLifeEnv)[0]
        has_own_monitor = has_monitor and not has_vec_monitor
        if None in ledgers and not has_own_monitor and any(venv.env_is_wrapped(kind)[0] for kind in _ATARI_WRAPPERS):
            self._note_partial_scores(_OTHER_PROCESSES)

    def reset(self) -> VecEnvObs:
        observations = self.venv.reset()
        self.episodes: list[list[Episode]] = [[] for _ in range(self.num_envs)]
        self.steps = np.zeros(self.num_envs, int)
        self._sums = np.zeros(self.num_envs)
        self._lives = np.zeros(self.num_envs, int)
        self._entries = [ledger.entries if ledger else None for ledger in self._ledgers]
        return observations

    def score(self, env: int) -> float:
        """That of the running episode so far."""
        entries = self._entries[env]
        return float(self._sums[env]) if entries is None else round(sum(entries), 6)  # As a Monitor rounds

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.steps += 1
        for env, info in enumerate(infos):
            pooled = info.keys() >= _POOL_KEYS
            self._sums[env] += info["reward"] if pooled else rewards[env]
            if dones[env] and (outcome := self._outcome(env, info, pooled)):
                self.episodes[env].append(Episode(*outcome, info.get("is_success")))
                self.steps[env] = self._sums[env] = 0
                if (ledger := self._ledgers[env]) is not None:
                    self._entries[env] = ledger.entries
            self._lives[env] = info.get("lives", 0) if pooled or self._hidden_lives else 0
        return observations, rewards, dones, infos

    def _outcome(self, env: int, info: dict[str, Any], pooled: bool) -> tuple[float, int] | None:
        """The score and length of what has just ended, or None if that was only a life."""
        ledger, entries = self._ledgers[env], self._entries[env]
        if ledger is not None and entries is not None:
            return None if ledger.entries is entries else (self.score(env), len(entries))
        # A Monitor says nothing at a lost life, nor if a wrapper outside it ends the episode. Only then does it begin anew.
        if self._monitored and "episode" not in info and attribute(self, "rewards", env) != []:
            return None
        if pooled and not info["terminated"] and info["lives"] < self._lives[env]:
            # The pool's `reset` begins a new game, so the other lives are never played.
            self._note_partial_scores("These returns are of single lives. Evaluate in a pool with `episodic_life=False`.")
        if self._monitored and "episode" in info and not pooled:
            if self._hidden_lives and 0 < info.get("lives", 0) < self._lives[env]:
                self._note_partial_scores(_OTHER_PROCESSES)
            return float(info["episode"]["r"]), int(info["episode"]["l"])
        return self.score(env), int(self.steps[env])

    def _note_partial_scores(self, message: str) -> None:
        self.has_partial_scores = True
        warnings.warn(message, stacklevel=1)


@contextmanager
def keep_score(venv: VecEnv) -> Iterator[Scoreboard]:
    """Envs in this process get a ledger among their wrappers for the length of the block."""
    ledgers: list[_Ledger | None] = [None] * venv.num_envs
    local_envs = venv.unwrapped.envs if isinstance(venv.unwrapped, DummyVecEnv) else []
    with ExitStack() as stack:
        for index, env in enumerate(local_envs):
            if (wrapper := _scoring_wrapper(env, is_vecenv_wrapped(venv, VecMonitor))) is not None:
                ledgers[index] = _Ledger(wrapper.env)
                stack.enter_context(patch(wrapper, "env", ledgers[index]))
            # Gymnasium's wrapper would begin a new game after each life.
            if (preprocessing := unwrap_wrapper(env, gym.wrappers.AtariPreprocessing)) is not None:
                stack.enter_context(patch(preprocessing, "terminal_on_life_loss", False))
        yield Scoreboard(venv, ledgers)
