import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, TD3
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_visgen import CNSNExtractor, NetworkRandomizationCallback, RandomNetworkExtractor, VisGenExtractor
from sb3_visgen.layers import CNSN
from tests.support.models import IMAGE, NoiseEnv, extractor_kwargs, noise_envs

LARGE = spaces.Box(0, 255, (3, 48, 48), np.uint8)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def test_default_trains_exactly_like_nature_cnn():
    stock, ours = (
        PPO("CnnPolicy", noise_envs(), n_steps=8, batch_size=8, n_epochs=2, seed=0, policy_kwargs=kwargs).learn(32)
        for kwargs in (None, extractor_kwargs(VisGenExtractor))
    )
    np.testing.assert_allclose(stock.policy.parameters_to_vector(), ours.policy.parameters_to_vector(), atol=1e-6)


@pytest.mark.parametrize("algo", [PPO, DQN, TD3, QRDQN, MaskablePPO, RecurrentPPO])
@pytest.mark.parametrize("extractor", [CNSNExtractor, RandomNetworkExtractor])
def test_one_changed_line_keeps_the_head(algo, extractor):
    env = NoiseEnv(action_space=spaces.Box(-1, 1, (1,)) if algo is TD3 else None)
    kwargs = {"buffer_size": 10} if algo in (DQN, TD3, QRDQN) else {"n_steps": 64}
    policy = "CnnLstmPolicy" if algo is RecurrentPPO else "CnnPolicy"
    ours = algo(policy, env, policy_kwargs=extractor_kwargs(extractor), **kwargs)
    assert ours.policy.net_arch == algo(policy, env, **kwargs).policy.net_arch


@pytest.mark.parametrize(
    ("backbone", "shape", "n_parameters", "n_norms"),
    [
        ("impala", (3, 64, 64), 97_600 + 2048 * 256 + 256, 3),
        ("drqv2", (9, 84, 84), 2624 + 3 * 9248 + 32 * 35 * 35 * 50 + 3 * 50, 4),
        ("drq", (9, 84, 84), 2624 + 10 * 9248 + 32 * 21 * 21 * 100 + 3 * 100, 11),
    ],
)
def test_backbones_have_the_published_sizes(backbone, shape, n_parameters, n_norms):
    assert sum(parameter.numel() for parameter in VisGenExtractor(pixels(*shape), backbone).parameters()) == n_parameters
    assert sum(isinstance(module, CNSN) for module in CNSNExtractor(pixels(*shape), backbone).modules()) == n_norms


@pytest.mark.parametrize(
    ("backbone", "options", "counts"),
    [("drq", {}, {5}), ("drqv2", {}, {4}), ("impala", {}, {0, 1, 2, 3}), ("impala", {"n_active": 2}, {2})],
)
def test_number_of_active_cross_norms(backbone, options, counts):
    th.manual_seed(0)
    extractor = CNSNExtractor(LARGE, backbone, cnsn={"self_norm": False, **options})
    passes = []
    for module in extractor.modules():
        if isinstance(module, CNSN):
            module.register_forward_hook(lambda _, inputs, out: passes[-1].append(out is not inputs[0]))
    for _ in range(40):
        passes.append([])
        extractor(th.rand(2, *LARGE.shape))
    assert {sum(active) for active in passes} == counts
    assert np.any(passes, axis=0).all()


@pytest.mark.parametrize(("placement", "order"), [("after", ["conv", "cnsn", "relu"]), ("before", ["cnsn", "conv", "relu"])])
def test_placement(placement, order):
    extractor = CNSNExtractor(IMAGE, cnsn={"placement": placement})
    assert [name for name, _ in extractor.encoders[0].stages[0].named_children()] == order
    assert extractor(th.rand(2, *IMAGE.shape)).shape == (2, 512)


@pytest.mark.parametrize(("position", "channels"), [(0, 3), (1, 16), (3, 32)])
def test_position_of_the_random_layer(position, channels):
    extractor = RandomNetworkExtractor(IMAGE, "impala", randomization={"position": position, "residual": True}, published=True)
    layer, x = extractor.encoders[0].random_layer, th.rand(2, *IMAGE.shape)
    clean = extractor(x)
    layer.weight = layer.sample()
    assert layer.channels == channels and not th.allclose(extractor(x), clean)
    assert extractor.state_dict().keys() == VisGenExtractor(IMAGE, "impala").state_dict().keys()


def test_padding_is_neither_a_style_nor_a_statistic():
    th.manual_seed(0)
    extractor = CNSNExtractor(LARGE, "drqv2", cnsn={"batch_norm": True, "crop": False}, published=True)
    twin = copy.deepcopy(extractor)
    # The real rows are alike, so it does not matter how they pair with each other.
    real = th.rand(1, *LARGE.shape).repeat(3, 1, 1, 1)
    padded = th.zeros(9, *LARGE.shape)
    padded[[1, 4, 5]] = real
    th.testing.assert_close(extractor(padded)[[1, 4, 5]], twin(real), atol=1e-3, rtol=0)
    th.testing.assert_close(list(extractor.buffers()), list(twin.buffers()))


@pytest.mark.parametrize(
    ("options", "moves"),
    [({"cross_norm": False, "batch_norm": False}, False), ({"cross_norm": False}, True), ({"batch_norm": False}, True)],
)
def test_which_parts_move_ppo_s_ratio(options, moves):
    kwargs = extractor_kwargs(CNSNExtractor, cnsn=options, published=True)
    model = PPO("CnnPolicy", noise_envs(), 0.0, n_steps=8, batch_size=8, clip_range=1e-3, policy_kwargs=kwargs, seed=0)
    model.policy.action_net.weight.data *= 300
    assert (model.learn(16).logger.name_to_value["train/clip_fraction"] > 0) == moves


def test_state_dict_keys_are_a_stored_format():
    gate = ["weight", *(f"norm.{name}" for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"))]
    stage = ["conv.weight", "conv.bias", *(f"cnsn.self_norm.gates.0.{name}" for name in gate)]
    expected = [f"stages.{index}.{name}" for index in range(3) for name in stage] + ["head.0.weight", "head.0.bias"]
    published = [f"encoders.0.{name}" for name in expected]
    assert list(CNSNExtractor(IMAGE, randomization=True, published=True).state_dict()) == published
    growth = ["cnsn_growth.running_strength", "randomization_growth.steps", "randomization_growth.strength"]
    assert list(CNSNExtractor(IMAGE, randomization=True).state_dict()) == published + growth


def test_methods_leave_the_global_generators_alone():
    extractor, x = CNSNExtractor(IMAGE, cnsn={"p": 1}), th.rand(4, *IMAGE.shape)
    before = th.get_rng_state(), np.random.get_state()[1].copy()
    extractor(x)
    assert th.equal(th.get_rng_state(), before[0]) and np.array_equal(np.random.get_state()[1], before[1])


FRAMES = np.random.default_rng(0).integers(256, size=(2, 3, 40, 44), dtype=np.uint8)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (pixels(3, 40, 44), FRAMES[0], FRAMES[0]),
        (pixels(40, 44, 3), FRAMES[0].transpose(1, 2, 0), FRAMES[0]),
        (pixels(40, 44), FRAMES[0, 0], FRAMES[0, :1]),
        (pixels(2, 3, 40, 44), FRAMES, np.concatenate(FRAMES)),
        (pixels(2, 40, 44, 3), FRAMES.transpose(0, 2, 3, 1), np.concatenate(FRAMES)),
        (spaces.Box(0, 1, (40, 44, 3)), FRAMES[0].transpose(1, 2, 0) / 255, FRAMES[0]),
        (spaces.Box(0, 255, (3, 40, 44)), FRAMES[0], FRAMES[0]),
        (spaces.Box(-np.inf, np.inf, (3, 40, 44)), FRAMES[0] / 255, FRAMES[0]),
    ],
)
def test_every_layout_gives_the_same_unit_range_image(space, observation, expected):
    layout = VisGenExtractor(space).encoders[0].input
    np.testing.assert_allclose(layout(preprocess_obs(th.tensor(observation[None]), space))[0], expected / 255, atol=1e-6)


CAMERAS = spaces.Dict(
    {"front.rgb": pixels(36, 40, 3), "type": pixels(36, 36), "joints": spaces.Box(-1, 1, (5,)), "gear": spaces.Discrete(3)}
)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("make_env", "options", "frames"),
    [
        (lambda: NoiseEnv(pixels(36, 50, 3)), {}, [3]),
        (lambda: NoiseEnv(pixels(36, 36, 1)), {}, [1]),
        (lambda: NoiseEnv(pixels(36, 36, 4)), {"frame_channels": 4}, [3]),
        (lambda: NoiseEnv(spaces.Box(0, 1, (36, 36, 3))), {}, [3]),
        (lambda: VecFrameStack(noise_envs(1), 4), {}, [3]),
        (lambda: VecFrameStack(noise_envs(1, observation_space=pixels(36, 36, 1)), 3), {"frame_channels": 1}, [1]),
        (lambda: gym.wrappers.FrameStackObservation(NoiseEnv(pixels(36, 36, 3)), 4), {}, [3]),
        (lambda: NoiseEnv(CAMERAS), {}, [3, 1]),
    ],
)
def test_observations_as_users_have_them(make_env, options, frames):
    env = make_env()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "CnnPolicy"
    kwargs = extractor_kwargs(CNSNExtractor, randomization=True, **options)
    model = PPO(policy, env, n_steps=8, batch_size=8, n_epochs=1, policy_kwargs=kwargs)
    model.learn(16, NetworkRandomizationCallback())
    assert [encoder.random_layer.channels for encoder in model.policy.features_extractor.encoders] == frames
    assert all(parameter.grad is not None and parameter.isfinite().all() for parameter in model.policy.parameters())
    assert env.action_space.contains(int(model.predict(env.observation_space.sample())[0]))


def test_four_channels_are_ambiguous_only_for_the_random_layer(recwarn):
    CNSNExtractor(pixels(4, 36, 36))
    assert not recwarn
    with pytest.warns(UserWarning, match="frame_channels"):
        assert RandomNetworkExtractor(pixels(4, 36, 36)).encoders[0].random_layer.channels == 1


@pytest.mark.parametrize(
    ("space", "kwargs", "message"),
    [
        (spaces.Box(0, 1, (40, 40, 40)), {}, "channels_first"),
        (pixels(3, 20, 20), {}, "at least 36x36"),
        (IMAGE, {"backbone": "resnet"}, "nature, impala"),
        (IMAGE, {"frame_channels": 2}, "frame_channels"),
        (IMAGE, {"cnsn": {"corp": False}}, "'corp'.*crop"),
        (IMAGE, {"cnsn": {"n_active": 4}}, "has 3 CrossNorm"),
        (IMAGE, {"cnsn": {"n_active": 1, "p": 0.5}}, "not both"),
        (IMAGE, {"cnsn": {"warmup": (0.1, 0.2)}}, "`warmup` must be an integer"),
        (IMAGE, {"cnsn": "yes"}, "True, False or a dict"),
        (IMAGE, {"randomization": {"position": 4}}, "position"),
        (CAMERAS, {"image_keys": ["front"]}, "front.rgb"),
        (spaces.Box(0, 1, (4,)), {"cnsn": True}, "image_keys"),
    ],
)
def test_messages_name_the_argument(space, kwargs, message):
    with pytest.raises(ValueError, match=message):
        VisGenExtractor(space, **kwargs)
