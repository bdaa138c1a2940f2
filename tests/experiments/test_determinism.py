"""The same seed gives the same weights, for every method that has a config."""

import pytest
import torch as th

from sb3_visgen import NetRandPPO, NetRandSAC, robustify
from sb3_visgen.cli import main
from sb3_visgen.experiments.runs.agents import Agent
from tests.support.commands import COLLECT, CONFIGS, tiny_settings
from tests.support.models import same_weights

pytestmark = pytest.mark.slow
ENV = "VisGen/CollectContinuous-v0"


def check(train):
    first = train(0)
    th.rand(1)  # Whatever ran before must not matter.
    assert same_weights(first.policy, train(0).policy)
    return first


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", [name for name, entries in CONFIGS.items() if "default" in entries and name != "drqv2_pieg_cnsn"]
)
def test_configs(name, require, tmp_path):
    env = COLLECT if name.startswith("dqn") else ENV
    entry = CONFIGS[name].get(env, CONFIGS[name]["default"])
    settings, folders = tiny_settings(name, entry), iter("ab")
    if "pieg" in name:
        require("timm")
        extractor = {"backbone": "resnet18", "pretrained": False, "features_dim": 4}
        settings.append(f"policy_kwargs:{dict(net_arch=[8], features_extractor_kwargs=extractor)}")

    def train(seed):
        folder = tmp_path / next(folders)
        options = ["-f", str(folder), "-n", "8", "--eval-freq", "-1", "--verbose", "0", "--seed", str(seed)]
        main(["train", "-conf", name, "--env", env, *options, "-params", *settings])
        (path,) = folder.glob("*/*/*.zip")
        model = Agent.find(path).load()
        path.unlink()
        return model

    assert check(train)._n_updates > 0


@pytest.mark.parametrize(
    ("algo", "options"),
    [(NetRandPPO, dict(n_steps=4)), (NetRandSAC, dict(buffer_size=9, learning_starts=4, redraw_interval=2))],
)
def test_our_algorithms_and_robustify(algo, options):
    def train(seed):
        model = algo("CnnPolicy", ENV, batch_size=4, seed=seed, warmup=None, **options).learn(8)
        return robustify(model, ENV, 2, n_states=20, n_eval_episodes=0, batch_size=4, seed=seed, progress_bar=False)

    assert not same_weights(check(train).policy, train(1).policy)
