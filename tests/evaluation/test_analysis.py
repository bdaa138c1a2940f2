"""Each analysis, on a case whose answer is known."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, RecurrentPPO
from scipy.spatial.distance import cdist
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_visgen import DrQv2, RandomNetworkExtractor, evaluate_generalization
from sb3_visgen.evaluation import analysis
from sb3_visgen.experiments.evaluating.analyses import analyse
from tests.support.models import IMAGE, NoiseEnv, SideEnv, extractor_kwargs


class Halves(BaseFeaturesExtractor):
    """The brightness of the left and right halves, by way of a 6x6 map."""

    def __init__(self, space):
        super().__init__(space, 2)
        self.pool = nn.AvgPool2d(6)

    def forward(self, x):
        return th.stack([half.mean((1, 2, 3)) for half in self.pool(x).chunk(2, dim=3)], dim=1)


def side_model(weight):
    model = PPO("CnnPolicy", SideEnv(), policy_kwargs=dict(features_extractor_class=Halves, net_arch=[]))
    model.policy.action_net.weight.data = th.tensor(weight)
    return model


def test_grad_cam_finds_the_evidence():
    images = np.zeros((3, *IMAGE.shape), np.uint8)
    images[0, :, 6:12, 12:18] = images[1, :, 24:30, :12] = 255
    maps = analysis.grad_cam(side_model([[1.0, 0.0], [0.0, 0.0]]), images)
    assert maps[0, 1, 2] == 1 and maps[1, 4, :2].tolist() == [0.5, 0.5] and (maps[2] == 1 / 36).all()
    assert [analysis.map_entropy(one[None]) for one in maps] == pytest.approx([0, np.log(2), np.log(36)])
    assert analysis.map_entropy(maps) == pytest.approx(np.log(72) / 3)


def test_cycle_consistency():
    line = np.arange(10.0)[:, None]
    assert analysis.cycle_consistency(line, line + 0.2) == analysis.cycle_consistency(line, line + 0.2, line - 0.2) == 1
    # From far away everything comes back to the last step, which is within one step of two.
    assert analysis.cycle_consistency(line, line + 100) == 0.2
    # Through the first half, steps 0 to 5 return. Through the second, 4 to 9. Through both, in either order, 4 and 5.
    assert analysis.cycle_consistency(line, line[:5]) == analysis.cycle_consistency(line, line[5:]) == 0.6
    assert analysis.cycle_consistency(line, line[:5], line[5:]) == 0.2


def test_tsne_keeps_equal_looks_together_and_others_apart():
    states = np.random.default_rng(0).normal(size=(30, 8))
    points = analysis.tsne({"seen": states, "aligned": states + 0.01, "apart": states + 50})
    assert points["seen"].shape == (30, 2)
    assert (cdist(points["seen"], points["aligned"]).argmin(1) == np.arange(30)).mean() > 0.9
    assert cdist(points["seen"], points["apart"]).min() > cdist(points["seen"], points["aligned"]).max()


def test_replay_shows_the_same_states_and_drops_other_dynamics():
    model = PPO("CnnPolicy", "VisGen/Collect-v0", seed=0)
    looks = analysis.replay(model, "VisGen/Collect-v0", n_steps=60)
    goal = np.array([76, 178, 102])[:, None, None]
    masks = [(looks[split] == goal).all(1) for split in ("train", "moving_background")]
    assert masks[0].shape == (60, 48, 48) and masks[0].any() and np.array_equal(*masks)
    other = gym.wrappers.TransformReward(gym.make("VisGen/Collect-v0"), lambda reward: reward + 1)
    assert list(analysis.replay(model, {"train": gym.make("VisGen/Collect-v0"), "other": other})) == ["train"]


def test_a_state_that_comes_again_does_not_count_against_the_agent():
    env = SideEnv()  # It has two states.
    sources = {"train": env, "same": env}
    numbers, _ = analyse(PPO("CnnPolicy", env, seed=0), sources, sources, 1, seed=0, vec_normalize=None)
    assert numbers["cycle_2way"] == 1


def test_hidden_features_are_the_penultimate_layer():
    model, obs = PPO("CnnPolicy", NoiseEnv(), policy_kwargs={"net_arch": [7]}), IMAGE.sample()[None]
    expected = model.policy.mlp_extractor.forward_actor(model.policy.extract_features(th.tensor(obs)))
    np.testing.assert_allclose(analysis.hidden_features(model, obs), expected.detach())


def test_fgsm_flips_the_decision_exactly_past_its_margin():
    model = side_model([[1.0, 0.0], [0.0, 1.0]])
    grey = np.full(IMAGE.shape, 100, np.uint8)
    grey[..., :18] += 10
    attacked = analysis.FGSMPredictor(model, 0.01).perturb(grey)[0]
    np.testing.assert_allclose(attacked - grey, np.where(grey == 110, -2.55, 2.55), atol=1e-4)
    assert [analysis.FGSMPredictor(model, size / 255).predict(grey, deterministic=True)[0] for size in (4.9, 5.1)] == [0, 1]
    returns = [evaluate_generalization(analysis.FGSMPredictor(model, size), {"a": SideEnv}, 10)["a"].mean for size in (0, 1)]
    assert returns == [1, -1]


@pytest.mark.parametrize("algo", [DQN, QRDQN, SAC, TD3, RecurrentPPO, DrQv2])
def test_every_family_can_be_analysed(algo):
    env = NoiseEnv(action_space=spaces.Box(-1, 1, (2,)) if algo in (SAC, TD3, DrQv2) else None)
    model = algo("CnnLstmPolicy", env) if algo is RecurrentPPO else algo("CnnPolicy", env, buffer_size=4)
    obs = np.stack([IMAGE.sample()] * 2)
    maps = analysis.grad_cam(model, obs, min_size=3)
    assert maps.shape[1] >= 3 and maps.sum((1, 2)) == pytest.approx(1)
    assert len(analysis.hidden_features(model, obs)) == 2
    assert np.abs(analysis.FGSMPredictor(model).perturb(obs) - obs).max() == pytest.approx(2.55, abs=1e-3)
    assert evaluate_generalization(analysis.FGSMPredictor(model), {"a": env}, 1)["a"].lengths == [5]


def test_more_monte_carlo_samples_approach_the_expected_decision():
    """One factor from U(0.8, 1.2) falls below 0.92 three times in ten. The mean of many does not."""

    class OneStep(NoiseEnv):
        def reset(self, **kwargs):
            return np.ones(1, np.float32), {}

        def step(self, action):
            return np.ones(1, np.float32), float(action), True, False, {}

    env = OneStep(spaces.Box(0, 2, (1,)), spaces.Discrete(2))
    model = PPO("MlpPolicy", env, policy_kwargs=extractor_kwargs(RandomNetworkExtractor, mlp_arch=[]))
    model.policy.action_net.load_state_dict({"weight": th.tensor([[0.0], [1.0]]), "bias": th.tensor([0.92, 0.0])})
    curve = analysis.monte_carlo_curve(model, {"a": env}, [1, 100], n_eval_episodes=400)
    assert curve[1]["a"].mean == pytest.approx(0.7, abs=0.07) and curve[100]["a"].mean == 1
