"""What counts as an episode and as its score: Atari's lives and clipping, outer time limits, and endless tasks."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv, FireResetEnv, MaxAndSkipEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor

from sb3_visgen import evaluate_generalization
from sb3_visgen.envs import VisualShift
from tests.support.models import NoiseEnv
from tests.support.pools import PoolVecEnv, PoolWrapper


class Still:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.zeros(len(observation), int), None


class Game(NoiseEnv):
    """Three lives of 20 frames, at 10 points a frame."""

    ale = property(lambda self: self)

    def __init__(self):
        super().__init__(spaces.Box(0, 255, (16, 16, 3), np.uint8))
        self.seeds = []

    def lives(self):
        return 3 - self.steps // 20

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "LEFT"]

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return super().step(action)[0], 10.0, self.steps >= 60, False, {"lives": self.lives()}


def atari(env):
    return ClipRewardEnv(FireResetEnv(EpisodicLifeEnv(MaxAndSkipEnv(env, 2))))


def played(env, n_episodes=3, **kwargs):
    result = evaluate_generalization(Still(), {"train": env}, n_episodes, seed=0, **kwargs)["train"]
    return result.returns, result.lengths


GAMES = {
    "no Monitor": lambda: atari(Game()),
    "Monitor inside": lambda: atari(Monitor(Game())),
    "Monitor outside": lambda: Monitor(atari(Game())),
    "shifted": lambda: VisualShift(atari(Game()), "color"),
    "Gymnasium's clipping": lambda: gym.wrappers.ClipReward(Game(), -1, 1),
    "VecEnv": lambda: VecFrameStack(DummyVecEnv([lambda: atari(Game())] * 2), 4),
    "VecMonitor": lambda: VecMonitor(DummyVecEnv([lambda: atari(Game())] * 2)),
    "shifted VecEnv": lambda: VisualShift(DummyVecEnv([lambda: atari(Game())] * 2), "blur"),
}


@pytest.mark.parametrize("setup", GAMES)
def test_an_atari_episode_is_a_whole_game_with_its_points(setup):
    assert played(GAMES[setup]()) == ([600] * 3, [60] * 3)


@pytest.mark.parametrize("inner", [Monitor, lambda env: env])
@pytest.mark.parametrize("n_envs", [1, 2])
def test_lost_lives_use_up_no_seeds(inner, n_envs):
    games = []

    def make():
        games.append(Game())
        return atari(inner(games[-1]))

    played(make, 4, n_envs=n_envs)
    assert [game.seeds for game in games] == [list(range(env, 4 + n_envs, n_envs)) for env in range(n_envs)]


@pytest.mark.parametrize("vectorised", [False, True])
def test_a_game_that_was_left_half_way_begins_anew_and_the_wrappers_stay(vectorised):
    env = atari(game := Game())
    env.reset()
    env.step(0)
    before = str(env)
    assert played(DummyVecEnv([lambda: env]) if vectorised else env, 1) == ([600], [60])
    assert game.seeds[:2] == [None, 0] and str(env) == before


@pytest.mark.slow
def test_other_processes_report_through_their_monitor_or_else_get_a_warning():
    def in_process(make):
        return lambda: SubprocVecEnv([make], start_method="fork")

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert played(in_process(GAMES["Monitor inside"])) == ([600] * 3, [60] * 3)
        assert played(in_process(lambda: gym.wrappers.TimeLimit(Monitor(Game()), 7))) == ([70] * 3, [7] * 3)
    for setup in ("no Monitor", "Monitor outside"):
        with pytest.warns(UserWarning, match="single lives.*Monitor"):
            result = evaluate_generalization(Still(), {"train": in_process(GAMES[setup])}, 1)
        assert "train (lives or clipped rewards)" in str(result)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(render_mode|cannot be seeded)")
def test_envpool_s_clipping_is_undone_and_its_single_lives_get_a_warning(require):
    envpool = require("envpool")

    class Pool:
        def __init__(self, **kwargs):
            self.pool = envpool.make("SpaceInvaders-v5", "gymnasium", num_envs=1, seed=0, noop_max=1, **kwargs)
            self.num_envs, self.observation_space, self.action_space = 1, self.pool.observation_space, self.pool.action_space

        def reset(self):
            return self.pool.reset()[0]

        def step(self, actions):
            observations, rewards, terminated, truncated, info = self.pool.step(np.ones(1, int))
            infos = [{key: value[0] for key, value in info.items() if isinstance(value, np.ndarray)}]
            self.points += info["reward"][0]
            return self.reset() if terminated[0] else observations, rewards, terminated | truncated, infos

        points = 0

    pool = Pool(reward_clip=True)
    assert played(VecMonitor(PoolWrapper(pool)), 1, step_limit=3000)[0] == [pool.points] and pool.points > 100
    with pytest.warns(UserWarning, match="episodic_life=False"):
        played(PoolVecEnv(Pool(episodic_life=True)), 1, step_limit=3000)


def test_episodes_that_a_wrapper_outside_the_monitor_ends_count_in_the_monitor_s_units():
    env = gym.wrappers.TimeLimit(gym.wrappers.TransformReward(Monitor(NoiseEnv(length=50)), lambda reward: 0), 7)
    assert played(env) == (pytest.approx(played(NoiseEnv(length=7))[0], abs=1e-5), [7] * 3)


def test_an_endless_episode_is_refused_unless_the_env_has_a_longer_limit():
    endless = partial(NoiseEnv, spaces.Box(0, 1, (1,)), length=np.inf)
    with pytest.raises(ValueError, match=r"not ended after 50 steps.*TimeLimit"):
        played(endless, step_limit=50)
    assert played(gym.wrappers.TimeLimit(endless(), 80), 1, step_limit=50)[1] == [80]
    assert played(NoiseEnv(length=50), 1, step_limit=50)[1] == [50]


def test_a_nan_reward_is_refused():
    with pytest.raises(ValueError, match="reward that is NaN"):
        played(gym.wrappers.TransformReward(NoiseEnv(), lambda reward: np.nan))
