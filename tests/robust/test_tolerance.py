"""An agent's own curve of return against harm: its fit, its measurement in an env, and where it stays."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_visgen import diagnose, drop_seen_frames, robustify
from sb3_visgen.distillation import env_frames
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.seen_sample import keep_tolerance, read_tolerance
from sb3_visgen.robust.tolerance import Tolerance, fit_tolerance
from tests.distillation.test_front_end import MODELS
from tests.robust.test_seen_sample import AGENTS
from tests.support.models import IMAGE, NoiseEnv, SideEnv, noise_envs
from tests.support.recordings import QUICK, frames

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

PLAYED = QUICK | {"n_states": 120}


def episodes(tolerance, n, seen=50.0, offset=0.0):
    """As many again have no harm."""
    harms = np.r_[np.zeros(n), np.linspace(0.05, 3, n)]
    noise = np.random.default_rng(0).normal(0, 0.03, 2 * n)
    return list(zip(harms, seen * (tolerance.share(harms) + noise) + offset, strict=True))


@pytest.mark.parametrize(("severity", "floor"), [(0.3, 0.0), (4.0, 0.0), (2.0, 0.6)])
def test_many_episodes_give_the_true_curve_and_few_stay_nearer_the_usual_one(severity, floor):
    truth, harms = Tolerance(severity, floor), np.array([0.1, 0.5, 2])
    many, few = (fit_tolerance(episodes(truth, n)) for n in (500, 2))
    np.testing.assert_allclose(many.share(harms), truth.share(harms), atol=0.03)
    assert abs(np.log(few.severity)) < abs(np.log(many.severity))
    assert many.uncertainty < few.uncertainty < Tolerance().uncertainty


def test_negative_returns_count_from_the_worst_episode():
    fitted = fit_tolerance(episodes(Tolerance(4.0), 200, seen=1000, offset=-1200))
    assert 3 < fitted.severity < 5 and fitted.floor < 0.15


@pytest.mark.parametrize(
    "played",
    [[], [(0, 1), (0, 2)], [(1, 1), (2, 0)], [(0, 5), (1, 5)], [(0, 0), (1, 0)], [(0, -3), (1, -1)], [(0, 1), (1, np.nan)]],
)
def test_episodes_that_show_nothing_give_none(played):
    assert fit_tolerance(played) is None


class Seer(nn.Module):
    """Solves ``SideEnv`` by the brightness of one side, so a change of the look misleads it."""

    def forward(self, images):
        return (images[..., 18:].mean((1, 2, 3)) / 70 - 1).clamp(-1, 1)[:, None]


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(env_frames, "_MIN_TRIAL_STATES", 100)


def test_the_second_half_of_the_play_shows_what_the_task_forgives():
    rewards = []
    exact = TransformReward(SideEnv(continuous=True), lambda reward: rewards.append(reward) or float(reward > 0.95))
    lenient = TransformReward(SideEnv(continuous=True), lambda reward: float(reward > -0.2))
    strict, forgiving = (robustify(Seer(), env, **PLAYED) for env in (exact, lenient))
    assert min(rewards[:61]) == 1 and min(rewards[61:]) < 0
    assert len(np.unique(as_agent(strict).seen, axis=0)) == 2  # The stored frames are the env's own.
    assert read_tolerance(strict).severity > 1 > read_tolerance(forgiving).severity

    footage = as_agent(strict).seen // 2 + 100
    first, second = (diagnose(robust, footage, verbose=False) for robust in (strict, forgiving))
    assert first.symptoms == second.symptoms and first.original_kept < second.original_kept
    assert read_tolerance(robustify(strict, SideEnv(continuous=True), **PLAYED)) == first.tolerance
    assert read_tolerance(robustify(strict, frames(40), **QUICK)) == first.tolerance
    assert read_tolerance(robustify(strict, frames(40), front_end=False, **QUICK)) is None


def standardising():
    venv = VecNormalize(noise_envs(1, observation_space=spaces.Box(0, 1, (3, 36, 36))))
    return PPO("CnnPolicy", venv, policy_kwargs={"normalize_images": False})


OTHERS = {
    "masked": lambda: MaskablePPO("CnnPolicy", NoiseEnv()),
    "depth": lambda: PPO("MultiInputPolicy", NoiseEnv(spaces.Dict(rgb=IMAGE, depth=spaces.Box(0, 9, (1, 36, 36))))),
    "standardised": standardising,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["dict", "lstm", "dqn", "sac", "rad", *OTHERS])
@pytest.mark.slow
def test_any_model_plays_in_trial_looks(name):
    model = (MODELS | OTHERS)[name]()
    env = (
        model.env
        if name == "standardised"
        else noise_envs(2, observation_space=model.observation_space, action_space=model.action_space)
    )
    assert read_tolerance(robustify(model, env, **PLAYED)).severity != 1


def test_a_stopped_run_keeps_its_episodes(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr("sb3_visgen.distillation.distill.keep_seen", stop)
        robustify(Seer(), SideEnv(continuous=True), save_path=tmp_path / "robust", **PLAYED)
    monkeypatch.setattr(env_frames, "TrialLooks", None)  # No episode is played again.
    robustify(Seer(), SideEnv(continuous=True), save_path=tmp_path / "robust", **PLAYED)
    assert read_tolerance(th.load(tmp_path / "robust.pt", weights_only=False)).uncertainty < Tolerance().uncertainty


@pytest.mark.parametrize("kind", ["algorithm", "policy", "module"])
def test_it_is_saved_with_the_copy_and_outlasts_its_frames(kind, tmp_path):
    make, load = AGENTS[kind]
    robust, tolerance = robustify(make(tmp_path), frames(40), **QUICK), Tolerance(2.5, 0.25, 0.125)
    assert read_tolerance(robust) is None
    keep_tolerance(robust, tolerance)
    robustify(robust, frames(40), save_path=tmp_path / "robust", **QUICK)
    drop_seen_frames(loaded := load(next(tmp_path.glob("robust.*"))))
    assert read_tolerance(loaded) == read_tolerance(as_agent(loaded).clone().model) == tolerance
