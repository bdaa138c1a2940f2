"""Backbones from outside the package."""

import copy
import io

import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from torch import nn

from sb3_visgen import CNSNExtractor, DrQv2, NetRandPPO, VisGenExtractor
from sb3_visgen.layers import CNSN
from tests.support.models import IMAGE, SideEnv, extractor_kwargs, noise_envs, pixel_model


class Tiny(nn.Sequential):
    def __init__(self, in_channels, width=4):
        super().__init__(nn.Conv2d(in_channels, width, 4, 4), nn.ReLU(), nn.Conv2d(width, 2 * width, 3, 2), nn.ReLU())


@pytest.mark.parametrize("placement", ["after", "before"])
def test_cnsn_and_the_random_layer_sit_at_the_convolutions(placement):
    options = dict(backbone_kwargs={"width": 5}, cnsn={"placement": placement}, randomization={"position": 1})
    encoder = copy.deepcopy(VisGenExtractor(IMAGE, Tiny, **options).eval()).encoders[0]
    encoder.random_layer.weight = encoder.random_layer.sample()
    (first, _, second, _), x = encoder.stages[0], th.rand(2, *IMAGE.shape)
    steps = [first.forward, encoder.norms[0], encoder.random_layer, th.relu, second.forward, encoder.norms[1], th.relu]
    if placement == "before":
        steps[0:2], steps[4:6] = steps[1::-1], steps[5:3:-1]
    expected = x
    for step in steps:
        expected = step(expected)
    assert first.out_channels == 5 and th.equal(encoder(x), encoder.head(expected.flatten(1)))


def test_a_class_learns_and_reloads_by_its_dotted_path():
    kwargs = extractor_kwargs(CNSNExtractor, backbone=f"{__name__}.Tiny", features_dim=32)
    model = PPO("CnnPolicy", make_vec_env(SideEnv, 4, 0), 2e-3, 8, 32, 2, policy_kwargs=kwargs, seed=0).learn(1500)
    model.save(file := io.BytesIO())
    assert evaluate_policy(PPO.load(file), make_vec_env(SideEnv, 4, 1), 20)[0] == 1


def test_drq_takes_a_class():
    model = pixel_model(DrQv2, policy_kwargs=extractor_kwargs(CNSNExtractor, backbone=Tiny)).learn(16)
    assert model.policy.features_extractor.features_dim == 8 * 5 * 5 and model._n_updates


@pytest.mark.parametrize(
    "name", ["timm/resnet18", "mobilenetv3_small_050", "convnext_atto", "regnetx_002", "test_efficientnet"]
)
@pytest.mark.slow
def test_timm_s_networks_train_with_both_methods(name, require):
    require("timm")
    kwargs = extractor_kwargs(CNSNExtractor, backbone=name, pretrained=False, features_dim=8, randomization={"position": 1})
    env = noise_envs(observation_space=spaces.Box(0, 255, (6, 64, 64), "uint8"))
    model = NetRandPPO("CnnPolicy", env, n_steps=2, batch_size=4, n_epochs=1, published=True, policy_kwargs=kwargs).learn(4)
    norms = [module for module in model.policy.modules() if isinstance(module, CNSN)]
    assert len(norms) >= 4 and all(norm.self_norm.gates[0].norm.bias.grad.any() for norm in norms)
    assert model.logger.name_to_value["train/fm_loss"] > 0


def test_pretrained_weights_survive_ppo_s_initialisation_and_are_trained(require):
    reference = require("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
    kwargs = extractor_kwargs(VisGenExtractor, backbone="resnet18.a1_in1k", features_dim=8)
    model = PPO("CnnPolicy", noise_envs(), n_steps=2, batch_size=4, n_epochs=1, policy_kwargs=kwargs)
    backbone, x = model.policy.features_extractor.encoders[0].stages[0].eval(), th.rand(2, *IMAGE.shape)
    mean, std = th.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    th.testing.assert_close(backbone(x), reference.forward_features((x - mean) / std))
    model.learn(4).save(file := io.BytesIO())
    loaded = PPO.load(file)
    loaded.predict(IMAGE.sample())
    weight = loaded.policy.features_extractor.encoders[0].stages[0].network.conv1.weight
    assert th.equal(weight, backbone.network.conv1.weight) and 0 < (weight - reference.conv1.weight).abs().max() < 1e-2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": Tiny(3)}, "Unknown backbone"),
        ({"backbone_kwargs": {"width": 1}}, "takes no `backbone_kwargs`"),
        ({"backbone": nn.Identity, "cnsn": True}, "needs a Conv2d"),
        ({"backbone": Tiny, "randomization": {"position": 3}}, "0, 1, 2"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        VisGenExtractor(IMAGE, **options)
