"""Intervals claim what the episodes show: pairs count as pairs, and the agents of one game as one episode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.vec_env import VecMonitor

from sb3_visgen import evaluate_generalization
from sb3_visgen.envs import shifted_envs
from sb3_visgen.evaluation import Comparison, GeneralizationResult, SplitResult
from sb3_visgen.evaluation.statistics import bootstrap_interval, interquartile_mean
from sb3_visgen.experiments.report.runs import EvaluatedRun
from sb3_visgen.experiments.report.tables import success_table
from tests.evaluation.test_episodes import Still
from tests.support.models import NoiseEnv
from tests.support.pools import Pool, PoolWrapper

pytestmark = pytest.mark.filterwarnings("ignore:.*render_mode")


def result_of(**returns):
    return GeneralizationResult({name: SplitResult(list(values), [1] * len(values)) for name, values in returns.items()})


def test_paired_episodes_get_the_interval_of_their_differences():
    rng = np.random.default_rng(0)
    seen = rng.normal(10, 3, 400)
    unseen = seen - rng.normal(1, 0.3, 400)
    result = result_of(train=seen, same=seen, unseen=unseen)
    assert result.gap_interval("same") == (0, 0) and result.retained_interval("same") == (1, 1)
    assert result.gap_interval("unseen") == pytest.approx(stats.ttest_rel(seen, unseen).confidence_interval(), abs=0.003)
    share = unseen.mean() / seen.mean()
    by_delta_method = stats.norm.interval(0.95, share, stats.sem(unseen - share * seen) / seen.mean())
    comparison = Comparison({"before": result_of(train=seen), "after": result_of(train=unseen)})
    for interval in (result.retained_interval("unseen"), comparison.retained_interval("after", "train")):
        assert interval == pytest.approx(by_delta_method, abs=0.0005)


def test_splits_of_other_sizes_are_not_paired():
    rng = np.random.default_rng(0)
    seen, unseen = rng.normal(10, 1, 400), rng.normal(4, 2, 300)
    expected = stats.ttest_ind(seen, unseen, equal_var=False).confidence_interval()
    assert result_of(train=seen, unseen=unseen).gap_interval("unseen") == pytest.approx(expected, abs=0.03)


def test_a_comparison_shows_the_interval_of_success():
    result = GeneralizationResult({"train": SplitResult([0.0] * 20, [1] * 20, [True] * 20)})
    assert f"100% [{20 / (20 + 1.96**2):.0%}, 100%]" in str(Comparison({"agent": result}))


def test_a_report_of_three_runs_has_student_s_interval():
    splits = [SplitResult([0.0] * 100, [1] * 100, [True] * wins + [False] * (100 - wins)) for wins in (70, 80, 90)]
    runs = [EvaluatedRun(None, None, GeneralizationResult({"train": split})) for split in splits]
    low = 0.8 - 4.303 * 0.1 / 3**0.5  # From a table of t with two degrees of freedom
    assert success_table("env", {"ppo": runs}).rows == [["ppo", f"80% [{low:.0%}, 100%]"]]


@pytest.mark.parametrize(
    "interval",
    [
        lambda a, b: bootstrap_interval([a, b], interquartile_mean),
        lambda a, b: result_of(train=a + 1, unseen=b - 1).gap_interval("unseen"),
    ],
)
@pytest.mark.slow
def test_intervals_of_three_values_cover_the_truth(interval):
    experiments = np.random.default_rng(0).normal([[-1], [1]], size=(200, 2, 3))  # By symmetry, the true value is 0.
    intervals = np.array([interval(*samples) for samples in experiments])
    assert 0.9 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.99


class Games(gym.vector.VectorEnv):
    """Games of one step side by side, as SuperSuit has them. ``pay`` draws the rewards of one game's agents."""

    observation_space, action_space = spaces.Box(0, 255, (16, 16, 3), np.uint8), spaces.Discrete(2)

    def __init__(self, n_games, n_agents, pay, declared=False):
        self.num_envs, self.n_games, self.pay, self.paid = n_games * n_agents, n_games, pay, []
        if declared:
            self.vec_envs = [Games(1, n_agents, pay) for _ in range(n_games)]

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((self.num_envs, *self.observation_space.shape), np.uint8)

    def step(self, actions):
        games = [self.pay(self.np_random) for _ in range(self.n_games)]
        self.paid += [np.mean(rewards) for rewards in games]
        return self.reset(), np.concatenate(games), np.ones(self.num_envs, bool), [{} for _ in actions]


@pytest.mark.parametrize(
    ("n_agents", "pay", "declared"),
    [
        (3, lambda rng: rng.integers(100, size=3), True),
        (3, lambda rng: [rng.normal()] * 3, False),
        (2, lambda rng: rng.normal() * np.array([1, -1]), False),
        (1, lambda rng: [rng.integers(2)], False),
    ],
)
def test_each_game_counts_once(n_agents, pay, declared):
    pool = Games(4, n_agents, pay, declared)
    result = evaluate_generalization(Still(), {"train": PoolWrapper(pool)}, 10)
    assert result["train"].returns == pytest.approx(pool.paid[:10]) and len(pool.paid) == 12


def test_a_gymnasium_pool_is_seeded_though_its_adapter_has_no_seed(recwarn):
    venv = VecMonitor(PoolWrapper(Games(2, 1, lambda rng: [rng.normal()])))
    result = evaluate_generalization(Still(), shifted_envs(venv, ["color"], [0]), 6)
    assert result["train"].returns == result["color_0"].returns and result["train"].std > 0
    assert not [warning for warning in recwarn if "seeded" in str(warning.message)]


def test_a_pool_that_cannot_be_seeded_says_so():
    with pytest.warns(UserWarning, match="cannot be seeded .*no attribute 'seed'"):
        evaluate_generalization(Still(), {"train": PoolWrapper(Pool(NoiseEnv))}, 2)
