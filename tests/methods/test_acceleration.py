"""Compilation, bfloat16 and CUDA graphs, as far as the CPU can test them. Those marked `cuda` need a GPU."""

import copy
import shutil
import zipfile
from contextlib import nullcontext

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from torch._dynamo.testing import CompileCounterWithBackend

from sb3_visgen import AccelerationCallback, CNSNExtractor, DrQ, DrQv2, NetRandPPO, VisGenExtractor, layers
from sb3_visgen.augmentations.spec import build
from sb3_visgen.common import random_streams
from sb3_visgen.common.model_files import read_model_data
from sb3_visgen.methods.kernels import RandomLayers
from tests.support.cnsn_formulas import OPTIONS, literal, make_layer, outputs_and_gradients
from tests.support.fake_cuda import HostWatcher, fake_cuda_graphs
from tests.support.models import BUILT_IN, IMAGE, NoiseEnv, SideEnv, extractor_kwargs, noise_envs, same_weights

cuda = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA device and --cuda")
SMALL = spaces.Box(0, 255, (6, 20, 20), np.uint8)
RANDOM_MODULES = {
    **{
        name: lambda name=name: build({name: BUILT_IN[name] | {"p": 0.5}}, 3, np.random.default_rng(0))[0] for name in BUILT_IN
    },
    "CNSN": lambda: layers.CNSN(6, p=0.5),
    "RandomConv": lambda: layers.RandomConv(clean_prob=0.3, mask=(0, 0, 2, 2)),
    "RandomDiagonal": lambda: th.nn.Sequential(th.nn.Flatten(), layers.RandomDiagonal(2400)),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    th.compiler.reset()
    th.manual_seed(0)


@pytest.fixture
def traced(monkeypatch):
    monkeypatch.setattr(random_streams, "_is_capturing", lambda device: True)


def n_distinct(outputs):
    return len({output.detach().numpy().tobytes() for output in outputs})


@pytest.mark.parametrize("name", RANDOM_MODULES)
@pytest.mark.slow
def test_one_whole_graph_serves_every_draw(name):
    backend, x = CompileCounterWithBackend("eager"), th.rand(8, 6, 20, 20)
    module = th.compile(RANDOM_MODULES[name](), backend=backend, fullgraph=True)
    assert n_distinct(module(x) for _ in range(20)) > 5 and backend.frame_count == 1


@pytest.mark.parametrize("name", RANDOM_MODULES)
def test_no_value_crosses_to_or_from_the_host_in_a_captured_pass(name, traced):
    module, counts = RANDOM_MODULES[name](), []
    module(th.rand(2, 6, 20, 20, requires_grad=True)).sum().backward()  # Overlays and gradients are set up once.
    for batch_size in (2, 16):
        x = th.rand(batch_size, 6, 20, 20, requires_grad=True)
        with HostWatcher() as watcher:
            module(x).sum().backward()
        counts.append(len(watcher.calls))
    assert counts[0] == counts[1], "Some Python runs once per sample."


@pytest.mark.parametrize("name", RANDOM_MODULES)
def test_bfloat16_stays_close(name):
    module, x = RANDOM_MODULES[name](), th.rand(8, 6, 20, 20)
    expected = copy.deepcopy(module)(x)
    with th.autocast("cpu", th.bfloat16):
        assert (module(x) - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("options", [*OPTIONS, {"p": 0.0}], ids=str)
def test_traced_cnsn_equals_the_formulas(options, traced):
    layer = make_layer(**options).double()
    reference = copy.deepcopy(layer)
    x, weights = th.randn(2, 8, 4, 13, 17, dtype=th.float64)
    results = []
    for function, owner in [(layer, layer), (lambda x: literal(x, reference), reference)]:
        th.manual_seed(1)
        results.append(outputs_and_gradients(function, owner, x + 3, weights))
    th.testing.assert_close(*results)


def test_traced_cnsn_keeps_its_precision_on_nearly_flat_maps(traced):
    layer, x = make_layer(), 3 * th.randn(8, 4, 1, 1) + 1e-3 * th.randn(8, 4, 13, 17)
    reference = copy.deepcopy(layer).double()
    th.manual_seed(1)
    actual = layer(x)
    th.manual_seed(1)
    expected = literal(x.double(), reference)
    assert (actual.std((2, 3)) / expected.std((2, 3)) - 1).abs().max() < 5e-3


@pytest.mark.skipif(shutil.which("g++") is None, reason="needs a C++ compiler")
@pytest.mark.slow
def test_the_kernels_that_the_compiler_writes_equal_the_formulas(traced):
    layer, (x, weights) = make_layer(), th.randn(2, 8, 4, 13, 17)
    reference, results = copy.deepcopy(layer), []
    compiled = th.compile(layer, fullgraph=True, options={"fallback_random": True})
    for function, owner in [(compiled, layer), (lambda x: literal(x, reference), reference)]:
        th.manual_seed(1)
        results.append(outputs_and_gradients(function, owner, x, weights))
    th.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_channels_last_maps_give_the_same_values_and_gradients():
    layer, (x, weights) = make_layer(), th.randn(2, 8, 4, 13, 17)
    twin = copy.deepcopy(layer)
    last = outputs_and_gradients(twin, twin, x.contiguous(memory_format=th.channels_last), weights)
    th.testing.assert_close(last, outputs_and_gradients(layer, layer, x, weights), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_whole_extractor_compiles_once_for_all_crops_layers_and_kernels():
    extractor = VisGenExtractor(SMALL, "drqv2", cnsn={"n_active": 2}, randomization=True, augmentation="shift")
    keys, backend, x = list(extractor.state_dict()), CompileCounterWithBackend("aot_eager"), th.rand(4, *SMALL.shape)
    extractor.compile(backend=backend, fullgraph=True)
    outputs, rng = [], np.random.default_rng(0)
    for seed in (0, 0, 1, 2):
        th.manual_seed(seed)  # The first two passes differ in their kernels alone.
        with (random := RandomLayers(extractor, "")).apply(random.draw(4, rng, x.device)):
            outputs.append(extractor(x))
        outputs[-1].square().sum().backward()
    assert n_distinct(outputs) == 4 and backend.frame_count == 1 and list(extractor.state_dict()) == keys
    assert all(
        parameter.grad.isfinite().all() and parameter.grad.any() for parameter in extractor.encoders[0].stages[0].parameters()
    )


def describe(model, path):
    model.save(path)
    weights = {key: (value.shape, value.dtype) for key, value in model.policy.state_dict().items()}
    return zipfile.ZipFile(path).namelist(), sorted(read_model_data(path)), read_model_data(path)["policy_kwargs"], weights


@pytest.mark.slow
@pytest.mark.usefixtures("any_cpu_has_bfloat16")
def test_training_stops_compiling_and_saves_what_it_would_without(tmp_path):
    def make():
        return NetRandPPO("CnnPolicy", noise_envs(), n_steps=4, batch_size=8, n_epochs=1, clean_prob=0, seed=0)

    backend, counts, model = CompileCounterWithBackend("eager"), [], make()
    callback = AccelerationCallback(compile=True, bfloat16=True, backend=backend)
    for steps in (24, 48):
        model.learn(steps, callback)
        counts.append(backend.frame_count)
    assert 0 < counts[0] == counts[1]
    assert describe(model, tmp_path / "fast.zip") == describe(make().learn(8), tmp_path / "plain.zip")
    model.predict(np.zeros((3, *IMAGE.shape)))
    assert backend.frame_count == counts[1]


@pytest.mark.parametrize("has_instructions", [True, False])
def test_ppo_learns_in_bfloat16_where_the_cpu_has_it(has_instructions, monkeypatch):
    monkeypatch.setattr("sb3_visgen.methods.acceleration.has_fast_bfloat16", lambda device: has_instructions)
    policy_kwargs, dtypes = extractor_kwargs(VisGenExtractor, features_dim=32), set()
    model = PPO("CnnPolicy", SideEnv(), n_steps=64, batch_size=32, n_epochs=2, policy_kwargs=policy_kwargs, seed=0)
    model.policy.features_extractor.encoders[0].head.register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    with nullcontext() if has_instructions else pytest.warns(UserWarning, match="stays in float32"):
        model.learn(640, AccelerationCallback(bfloat16=True))
    assert dtypes == {th.bfloat16 if has_instructions else th.float32}
    assert evaluate_policy(model, Monitor(SideEnv()), 20)[0] == 1


def test_bad_uses_are_named():
    with pytest.raises(ValueError, match="Set `compile`"):
        AccelerationCallback()
    with pytest.raises(ValueError, match="needs a VisGenExtractor"):
        PPO("CnnPolicy", NoiseEnv()).learn(1, AccelerationCallback(bfloat16=True))
    with pytest.raises(ValueError, match="second derivatives"):
        TRPO("CnnPolicy", NoiseEnv(), policy_kwargs=extractor_kwargs(CNSNExtractor)).learn(
            1, AccelerationCallback(compile=True)
        )
    with pytest.raises(ValueError, match="needs a CUDA device"):
        DrQv2("CnnPolicy", SideEnv(continuous=True), buffer_size=9, cuda_graph=True, device="cpu")


def pixel_learner(algo, device="cpu", extractor=None, **kwargs):
    extractor = {"backbone": "drqv2", "cnsn": {"n_active": 2}} if extractor is None else extractor
    kwargs |= {"policy_kwargs": {"net_arch": [8], "features_extractor_kwargs": extractor}, "strong_augmentation": "overlay"}
    kwargs |= {"initial_updates": 0} if algo is DrQ else {}
    env = NoiseEnv(spaces.Dict(image=SMALL, state=spaces.Box(-1, 1, (2,))), spaces.Box(-1, 1, (2,)))
    settings = dict(buffer_size=99, learning_starts=4, batch_size=4, train_freq=1, seed=0, device=device)
    return algo("MultiInputPolicy", env, lambda remaining: 1e-2 * remaining, **settings, **kwargs)


@pytest.mark.filterwarnings("ignore:Observations of shape")
@pytest.mark.parametrize("algo", [DrQ, DrQv2])
def test_replaying_the_captured_operations_equals_running_the_update(algo, traced, monkeypatch, tmp_path):
    graphs = fake_cuda_graphs(monkeypatch)
    expected, model = pixel_learner(algo).learn(20), pixel_learner(algo)
    model.cuda_graph = True
    model.learn(20)
    assert len(graphs) == model.policy_delay and all(graph.n_replays >= 5 for graph in graphs)
    th.testing.assert_close(model.policy.state_dict(), expected.policy.state_dict(), atol=1e-4, rtol=1e-3)
    assert (
        model.policy.critic_optimizer.state_dict()["param_groups"]
        == expected.policy.critic_optimizer.state_dict()["param_groups"]
    )
    assert describe(model, tmp_path / "graph.zip")[1] == describe(expected, tmp_path / "plain.zip")[1]
    assert same_weights(algo.load(tmp_path / "graph.zip").policy, model.policy)


def test_a_graph_refuses_what_it_would_freeze():
    model = pixel_learner(DrQv2, extractor={"randomization": True})
    model.cuda_graph = True
    with pytest.raises(ValueError, match="one kernel"):
        model.learn(1)


@cuda
@pytest.mark.parametrize("name", RANDOM_MODULES)
def test_cuda_passes_do_not_synchronise(name):
    module, x = RANDOM_MODULES[name]().cuda(), th.rand(8, 6, 20, 20, device="cuda", requires_grad=True)
    module(x)
    th.cuda.set_sync_debug_mode("error")
    try:
        gradients = [th.autograd.grad(module(x).sum(), x)[0] for _ in range(5)]
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert all(gradient.isfinite().all() for gradient in gradients)


@cuda
@pytest.mark.parametrize("algo", [DrQ, DrQv2])
def test_cuda_graph_learns(algo):
    policy_kwargs = {"net_arch": [64, 64], "features_extractor_kwargs": {"backbone": "drqv2", "cnsn": True}}
    settings = dict(learning_rate=3e-4, buffer_size=2000, learning_starts=100, batch_size=32, seed=0, cuda_graph=True)
    model = algo("CnnPolicy", SideEnv(continuous=True), policy_kwargs=policy_kwargs, device="cuda", **settings).learn(2000)
    assert evaluate_policy(model, Monitor(SideEnv(continuous=True)), 20)[0] > 0.7
