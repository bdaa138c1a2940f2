"""Model files that SB3's `load` alone would not open, or would not play rightly."""

import base64
import json
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.runs.gym_files import loading_without_gym
from tests.support.commands import run
from tests.support.models import ACTIONS, NoiseEnv, noise_envs, same_weights

SPACE = spaces.Box(0, 1, (3, 16, 16))
AGENT = ["agent.zip", "--env", f"{__name__}:make_env"]
EVAL = ["eval", *AGENT, "--episodes", 1, "--strengths", 1, "--no-video"]
ROBUSTIFY = ["robustify", *AGENT, "--gradient-steps", 1, "--n-states", 4, "--n-eval-episodes", 0, "--against", "lighting"]


def make_env():
    return NoiseEnv(SPACE, ACTIONS)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    venv = VecNormalize(noise_envs(observation_space=SPACE, action_space=ACTIONS))
    model = PPO("MlpPolicy", venv, n_steps=4, batch_size=8, policy_kwargs={"net_arch": []}, seed=0).learn(8)
    model.save("agent")
    venv.save("statistics.pkl")
    return model


def change_data(change):
    with zipfile.ZipFile("agent.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(data := json.loads(members["data"]))
    with zipfile.ZipFile("agent.zip", "w") as archive:
        for name, content in (members | {"data": json.dumps(data)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize("command", [EVAL, ROBUSTIFY])
def test_lost_statistics_are_refused_unless_the_user_says_that_none_are_needed(command):
    with pytest.raises(SystemExit, match="--vec-normalize"):
        run(*command)
    assert not list(Path().rglob("*robust.zip")) + list(Path().rglob("*.json"))
    run(*command, "--vec-normalize", "none")


def test_files_of_sb3_1_need_no_gym(model, monkeypatch):
    class Box:
        """With the attributes that gym 0.21 pickled."""

        __module__, __qualname__ = "gym.spaces.box", "Box"

        def __init__(self, space):
            names = "dtype", "_shape", "low", "high", "bounded_below", "bounded_above"
            vars(self).update({name: getattr(space, name) for name in names}, _np_random=np.random.RandomState(0))

    def use_gym(data):
        for name in ("observation_space", "action_space"):
            data[name] = {":type:": str(Box), ":serialized:": base64.b64encode(pickle.dumps(Box(vars(model)[name]))).decode()}

    with monkeypatch.context() as old:
        for name in ("gym", "gym.spaces", "gym.spaces.box"):
            old.setitem(sys.modules, name, types.SimpleNamespace(Box=Box))
        change_data(use_gym)
        old.setattr(model.env, "observation_space", Box(SPACE))
        model.env.save("statistics.pkl")

    run(*EVAL, "--vec-normalize", "statistics.pkl")
    assert GeneralizationResult.load("agent_eval/generalization.json")["train"].lengths == [5]
    run(*ROBUSTIFY, "--vec-normalize", "statistics.pkl", "--learning-rate", 0)
    robust, observation = PPO.load("agent_robust"), model._last_obs[0]
    assert robust.action_space == ACTIONS and robust.action_space.sample() in ACTIONS
    np.testing.assert_allclose(*(agent.predict(observation, deterministic=True)[0] for agent in (robust, model)))
    with loading_without_gym():  # As the zoo's `enjoy` and `train -i` load
        statistics = VecNormalize.load("statistics.pkl", noise_envs(observation_space=SPACE, action_space=ACTIONS))
        assert same_weights(PPO.load("agent.zip", statistics).policy, model.policy)
    assert np.array_equal(statistics.obs_rms.mean, model.env.obs_rms.mean)


def test_an_agent_of_sbx_is_named():
    change_data(lambda data: data["policy_class"].update(__module__="sbx.ppo.policies"))
    with pytest.raises(SystemExit, match="an agent of SBX"):
        run(*EVAL)
