"""SB3's callbacks inside robustify."""

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env

from sb3_visgen import GeneralizationEvalCallback, RobustTrainingCallback, robustify
from tests.support.models import SideEnv

QUICK = dict(front_end=False, augmentation="inversion", batch_size=4, n_states=8, n_eval_episodes=0, progress_bar=False)


def agent():
    return PPO("MlpPolicy", make_vec_env(SideEnv, 2), n_steps=4, batch_size=8, policy_kwargs={"net_arch": []}, seed=0)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_each_update_counts_as_a_step_of_the_envs(is_loaded, tmp_path):
    teacher = agent().learn(8, callbacks.CheckpointCallback(2, tmp_path))
    if is_loaded:  # It then has no env.
        teacher = PPO.load(tmp_path / "rl_model_8_steps")
    theirs = {file: file.read_bytes() for file in tmp_path.glob("*.zip")}
    evaluation = callbacks.EvalCallback(make_vec_env(SideEnv), eval_freq=3, log_path=tmp_path, verbose=0)
    ours, bar = GeneralizationEvalCallback({"train": SideEnv()}, 3, 1), callbacks.ProgressBarCallback()
    given = [callbacks.CheckpointCallback(2, tmp_path), evaluation, ours, bar, callbacks.LogEveryNTimesteps(4)]
    robust = robustify(teacher, SideEnv, 6, callback=given, n_envs=2, **QUICK)

    assert sorted(PPO.load(file).num_timesteps for file in tmp_path.glob("*.zip")) == [4, 8, 12, 16, 20]
    assert all(file.read_bytes() == content for file, content in theirs.items())
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == list(ours.results) == [14, 20]
    assert bar.pbar.n == bar.pbar.total == 12
    assert robust.num_timesteps == 8 and robust.env is teacher.env


@pytest.mark.parametrize(
    "callback",
    [callbacks.StopTrainingOnMaxEpisodes(3), RobustTrainingCallback(), callbacks.EveryNTimesteps(1, RobustTrainingCallback())],
)
def test_a_callback_that_needs_rollouts_is_refused(callback):
    with pytest.raises(ValueError, match="works on the rollouts of `learn`"):
        robustify(agent(), SideEnv(), 2, callback=[callback], **QUICK)


def test_a_callback_that_reads_a_rollout_s_variable_is_told_what_there_is():
    with pytest.raises(KeyError, match=r"get no 'infos', but only .*loss"):
        robustify(agent(), SideEnv(), 2, callback=lambda variables, _: variables["infos"], **QUICK)
