"""CNSN starts as no change at all, and grows into the published method."""

import copy
import io

import pytest
import torch as th
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from torch._dynamo.testing import CompileCounterWithBackend

from sb3_visgen import CNSNExtractor, CNSNStrengthCallback, DrQ, DrQv2, VisGenExtractor, devices
from sb3_visgen.randomness import named_rng
from tests.support.cnsn_formulas import literal_self_norm, make_layer, mean_std
from tests.support.fake_cuda import FakeGraph
from tests.support.models import ACTIONS, IMAGE, Probe, extractor_kwargs, noise_envs, pixel_model, same_weights


def make_model(warmup=16):
    kwargs = extractor_kwargs(CNSNExtractor, features_dim=8, cnsn={"warmup": warmup})
    return PPO("CnnPolicy", noise_envs(), n_steps=8, batch_size=8, n_epochs=2, policy_kwargs=kwargs, seed=0)


def outputs_and_gradient(extractor, x):
    extractor._stream.rng.bit_generator.state = named_rng("extractor").bit_generator.state
    features = extractor.encode(x)
    return features, th.autograd.grad(features.square().sum(), extractor.encoders[0].stages[0].conv.weight)[0]


@pytest.mark.parametrize("training", [False, True])
def test_it_spans_from_the_plain_network_to_the_published_one(training):
    growing = CNSNExtractor(IMAGE, cnsn={"p": 1, "warmup": 1}).double().train(training)
    plain, published = VisGenExtractor(IMAGE), CNSNExtractor(IMAGE, cnsn={"p": 1}, published=True)
    x = th.rand(4, *IMAGE.shape, dtype=th.float64)
    for other in (plain, published):
        other.double().train(training).load_state_dict(growing.state_dict(), strict=False)
        th.testing.assert_close(outputs_and_gradient(growing, x), outputs_and_gradient(other, x))
        assert growing.cnsn_strength == other.cnsn_strength
        growing.cnsn_growth.count_pass()
    assert not th.allclose(plain.encode(x), published.encode(x), atol=1e-2)


@pytest.mark.parametrize(("strength", "mean_share"), [(0.002, 0.25), (0.4, 0.5), (0.7, 0.7)])
def test_a_partial_strength_equals_its_formula(strength, mean_share):
    layer, x = make_layer(crop=False).double(), th.randn(6, 4, 5, 5, dtype=th.float64)
    twin = copy.deepcopy(layer)
    layer._strength = th.tensor(strength, dtype=th.float64)
    partners = twin.cross_norm._draw(x).partners
    mean, std = mean_std(x, 1e-5)
    crossed = (x - mean) / std * std ** (1 - strength) * std[partners] ** strength + mean.lerp(mean[partners], mean_share)
    th.testing.assert_close(layer(x), (1 - strength) * crossed + strength * literal_self_norm(crossed, twin.self_norm))


def test_only_the_passes_that_train_it_count():
    extractor, x = CNSNExtractor(IMAGE, cnsn={"warmup": 2}), th.rand(4, *IMAGE.shape)
    extractor(x)
    with th.no_grad():
        extractor.train()(x)
    extractor.eval()(x)
    extractor.train().requires_grad_(False)(x)
    assert extractor.cnsn_strength == pytest.approx(0.5)


def test_the_count_survives_saving_and_further_calls_of_learn():
    model = make_model().learn(16)
    assert model.policy.features_extractor.cnsn_strength == 0.25
    model.save(file := io.BytesIO())
    loaded = PPO.load(file, model.env)
    assert same_weights(loaded.policy, model.policy)
    assert loaded.learn(16).learn(16).policy.features_extractor.cnsn_strength == 0.75
    assert loaded.learn(128).policy.features_extractor.cnsn_strength == 1


@pytest.mark.parametrize("algo", [DQN, SAC, DrQ])
def test_a_target_network_has_the_strength_of_its_source(algo):
    kwargs = extractor_kwargs(CNSNExtractor, cnsn={"warmup": 1000})
    if algo is DrQ:
        policy = pixel_model(DrQ, policy_kwargs=kwargs).learn(18).policy
        networks = policy.features_extractor, policy.target_extractor
    else:
        env = noise_envs(1, action_space=ACTIONS if algo is SAC else None)
        settings = dict(buffer_size=50, learning_starts=4, batch_size=4, train_freq=1, target_update_interval=1)
        policy = algo("CnnPolicy", env, policy_kwargs=kwargs, **settings).learn(10).policy
        names = ("q_net", "q_net_target") if algo is DQN else ("critic", "critic_target")
        networks = [getattr(policy, name).features_extractor for name in names]
    source, target = (network.cnsn_strength for network in networks)
    assert target > 0 and target == pytest.approx(source - 0.001 * (algo is DQN))  # DQN copies before its update.


def test_a_captured_pass_goes_on_growing(monkeypatch):
    monkeypatch.setattr(devices, "_is_capturing", lambda device: True)
    extractor, x = CNSNExtractor(IMAGE, cnsn={"cross_norm": False, "warmup": 4}), th.rand(4, *IMAGE.shape)
    twin = copy.deepcopy(extractor)
    with FakeGraph() as graph:
        features = extractor(x)
    for _ in range(8):
        graph.replay()
        th.testing.assert_close(features, twin(x))
    assert extractor.cnsn_strength == 1


@pytest.mark.slow
def test_it_grows_in_one_compiled_graph():
    th.compiler.reset()
    extractor, backend = CNSNExtractor(IMAGE, cnsn={"warmup": 6}), CompileCounterWithBackend("aot_eager")
    extractor.compile(backend=backend, fullgraph=True)
    for _ in range(3):
        extractor(th.rand(4, *IMAGE.shape)).sum().backward()
    assert backend.frame_count == 1 and extractor.cnsn_strength == pytest.approx(0.5)


def test_the_callback_logs_the_strength():
    logged = []
    probe = Probe(on_rollout_end=lambda model: logged.append(model.logger.name_to_value["train/cnsn_strength"]))
    make_model().learn(32, [CNSNStrengthCallback(), probe])
    assert logged == pytest.approx([0, 0.25])
    with pytest.raises(ValueError, match="needs a policy with a CNSNExtractor"):
        pixel_model(DrQv2).learn(1, CNSNStrengthCallback())


@pytest.mark.slow
def test_the_bare_line_learns_collect_in_a_run_that_is_too_short_for_the_published_method():
    settings = dict(n_steps=16, batch_size=128, n_epochs=3, learning_rate=5e-4, gamma=0.8, ent_coef=0.04, seed=0)
    env = make_vec_env("VisGen/Collect-v0", 32, seed=0)
    model = PPO("CnnPolicy", env, policy_kwargs=dict(features_extractor_class=CNSNExtractor), **settings).learn(12_000)
    assert evaluate_policy(model, env, 64)[0] > 0.85
