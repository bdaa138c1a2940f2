"""Modules, functions and ONNX files play as SB3's models do."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_visgen import compare, evaluate_generalization
from tests.support.models import NoiseEnv
from tests.support.recordings import Net, with_front_end, write_onnx

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Paid(NoiseEnv):
    def __init__(self, **kwargs):
        super().__init__(action_space=spaces.Discrete(3), length=4, **kwargs)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


class ByHand:
    def __init__(self, module):
        self.module = module

    @th.no_grad()
    def predict(self, observation, **kwargs):
        return self.module(th.tensor(observation).float()).argmax(1).numpy(), None


@pytest.fixture
def net():
    """Its action depends on the frame."""
    th.manual_seed(0)
    net = Net().eval()
    net.head[0].running_mean = net.policy(th.rand(64, 3, 36, 36)).mean(0).detach()
    net.head[2].weight.data *= 100
    return net


def test_each_kind_of_agent_scores_as_with_a_predict_of_its_own(net, require, tmp_path):
    require("onnxruntime")
    robust = with_front_end(net)
    agents = {
        "expected": ByHand(net),
        "module": net,
        "function": lambda images: net(th.tensor(images).float()).detach().numpy(),
        "file": write_onnx(tmp_path / "agent.onnx", net),
        "expected of robust": ByHand(robust),
        "robust": robust,
    }
    returns = [result["train"].returns for result in compare(agents, {"train": Paid}, 6).values()]
    assert np.std(returns[0]) > 0 and returns[:4] == [returns[0]] * 4 and returns[0] != returns[4] == returns[5]


def test_a_robust_module_gets_the_shift_grid(net):
    result = evaluate_generalization(with_front_end(net), Paid, 1)
    assert len(result) == 22 and len({split.mean for split in result.values()}) > 1


def test_what_cannot_play_is_named_before_any_episode(net):
    with pytest.raises(ValueError, match="its algorithm's `load`"):
        compare({"module": net, "file": "model.zip"}, {"train": lambda: pytest.fail("An env was made.")})
    small = Paid(observation_space=spaces.Box(0, 255, (3, 20, 20), np.uint8))
    for agent, message in [(net, "module fails on a batch"), (with_front_end(net), "front end takes")]:
        with pytest.raises(ValueError, match=message):
            evaluate_generalization(agent, {"train": small})
