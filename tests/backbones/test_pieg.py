import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_visgen import DrQv2, VisGenExtractor
from tests.support.models import extractor_kwargs, noise_envs, pixel_model

pytestmark = pytest.mark.filterwarnings("ignore:Observations of shape")
STACK = spaces.Box(0, 255, (9, 36, 36), np.uint8)


@pytest.fixture(autouse=True)
def timm(require):
    return require("timm")


def trunk(policy):
    return policy.features_extractor.encoders[0].stages[0].frozen.resnet


def pieg(**options):
    kwargs = {"features_extractor_kwargs": dict(backbone="resnet18", features_dim=16) | options}
    return pixel_model(DrQv2, STACK, kwargs, strong_augmentation="overlay")


def test_real_weights_stay_frozen_and_the_agent_loads_offline(timm, tmp_path, monkeypatch):
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True)
    model = pieg(cnsn=True).learn(20)
    assert all(th.equal(value, reference.get_parameter(name)) for name, value in trunk(model.policy).named_parameters())
    assert not th.equal(trunk(model.policy).bn1.running_mean, reference.bn1.running_mean)  # BatchNorm trains in updates.
    model.save(tmp_path / "model")

    create_model = timm.create_model

    def offline(name, pretrained=False, **kwargs):
        assert not pretrained
        return create_model(name, **kwargs)

    monkeypatch.setattr(timm, "create_model", offline)
    obs = STACK.sample()
    assert np.array_equal(
        DrQv2.load(tmp_path / "model").predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0]
    )


def test_features_are_the_last_frames_and_their_differences():
    frozen = VisGenExtractor(STACK, "resnet18", pretrained=False).encoders[0].stages[0].frozen.eval()
    x = th.rand(2, *STACK.shape)
    first, second, third = (frozen.resnet(frame) for frame in x.chunk(3, dim=1))
    th.testing.assert_close(frozen(x), th.cat([second, third, second - first, third - second], dim=1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_local_checkpoint_survives_ppo_s_initialisation(wrapped, require, tmp_path):
    weights = require("torchvision").models.resnet50().state_dict()
    checkpoint = {**weights, "layer1.0.cnsn.selfnorm.g_fc.weight": th.ones(3)}
    if wrapped:
        checkpoint = {"epoch": 90, "state_dict": {f"module.{key}": value for key, value in checkpoint.items()}}
    th.save(checkpoint, tmp_path / "cnsn.pth")
    kwargs = extractor_kwargs(VisGenExtractor, backbone="resnet50", pretrained=str(tmp_path / "cnsn.pth"), features_dim=8)
    model = PPO("CnnPolicy", noise_envs(), n_steps=2, batch_size=4, n_epochs=1, policy_kwargs=kwargs).learn(4)
    assert all(th.equal(value, weights[name]) for name, value in trunk(model.policy).named_parameters())
    model.save(tmp_path / "model")
    (tmp_path / "cnsn.pth").unlink()
    PPO.load(tmp_path / "model").predict(model.observation_space.sample())


def test_bad_checkpoints_are_named(tmp_path):
    th.save({"conv1.weight": th.zeros(1)}, tmp_path / "other.pth")
    (tmp_path / "text.pth").write_text("no tensors")
    for name in ("absent.pth", "other.pth", "text.pth"):
        with pytest.raises((ValueError, FileNotFoundError), match=name):
            pieg(pretrained=tmp_path / name)
