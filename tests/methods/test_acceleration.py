"""Compilation, bfloat16 and CUDA graphs, as far as the CPU can test them. Those marked `cuda` need a GPU."""

import copy
import shutil
import zipfile
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from torch._dynamo.testing import CompileCounterWithBackend

from sb3_visgen import (
    AccelerationCallback,
    CNSNExtractor,
    DrQ,
    DrQv2,
    NetRandPPO,
    VisGenExtractor,
    devices,
    export_agent,
    layers,
)
from sb3_visgen.adapters.model_files import read_model_data
from sb3_visgen.adapters.policies import adapt
from sb3_visgen.algorithms.graph_rules import modules_of, runs_unknown_code
from sb3_visgen.augmentations import Background
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import build
from sb3_visgen.devices import has_fast_bfloat16
from sb3_visgen.methods.kernels import RandomLayers
from sb3_visgen.observations.spec import ObservationSpec
from tests.support.cnsn_formulas import OPTIONS, literal, make_layer, outputs_and_gradients
from tests.support.fake_cuda import FakeGraph, HostWatcher, fake_cuda_graphs
from tests.support.models import BUILT_IN, IMAGE, NoiseEnv, Probe, SideEnv, extractor_kwargs, noise_envs, same_weights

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
    monkeypatch.setattr(devices, "_is_capturing", lambda device: True)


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
@pytest.mark.parametrize("compiled", [False, True])
def test_traced_cnsn_equals_the_formulas(options, compiled, traced, monkeypatch):
    monkeypatch.setattr(th.compiler, "is_compiling", lambda: compiled)
    layer = make_layer(**options).double()
    reference = copy.deepcopy(layer)
    x, weights = th.randn(2, 8, 4, 13, 17, dtype=th.float64)
    results = []
    for function, owner in [(layer, layer), (lambda x: literal(x, reference), reference)]:
        th.manual_seed(1)
        results.append(outputs_and_gradients(function, owner, x + 3, weights))
    th.testing.assert_close(*results)


@pytest.mark.parametrize("compiled", [False, True])
def test_traced_cnsn_keeps_its_precision_on_nearly_flat_maps(compiled, traced, monkeypatch):
    monkeypatch.setattr(th.compiler, "is_compiling", lambda: compiled)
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


@pytest.mark.parametrize("where", ["strong_augmentation", "augmentation"])
def test_a_graph_refuses_a_function_as_an_augmentation_before_any_step(where):
    model = DrQv2("CnnPolicy", SideEnv(continuous=True), buffer_size=9, **{where: [{"one_of": [lambda x: 1 - x]}]})
    model.cuda_graph = True
    with pytest.raises(ValueError, match="augmentation that is a function"):
        model.learn(1)
    assert model.num_timesteps == 0


@pytest.mark.filterwarnings("ignore:Observations of shape")
@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "gamma", 0.1),
        lambda model: setattr(model._strong_augmenter.augmentations[0], "alpha", 0.9),
        lambda model: model.policy.critic_optimizer.param_groups[0].update(weight_decay=0.5),
    ],
)
def test_a_graph_follows_a_setting_that_changes_during_a_run(change, traced, monkeypatch):
    graphs, models = fake_cuda_graphs(monkeypatch), []
    for cuda_graph in (False, True):
        model = pixel_learner(DrQv2)
        model.cuda_graph = cuda_graph
        models.append(model.learn(20, Probe(lambda _, model=model: model.num_timesteps == 12 and change(model))))
    assert len(graphs) == 2 and all(graph.n_replays > 1 for graph in graphs)
    th.testing.assert_close(*(model.policy.state_dict() for model in models), atol=1e-4, rtol=1e-3)


class UsersLayer(th.nn.ReLU):
    pass


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.policy.actor.head.append(UsersLayer()),
        lambda model: model.policy.features_extractor.register_forward_hook(print),
        lambda model: next(model.policy.critic.parameters()).register_hook(print),
        lambda model: setattr(model.policy.critic, "forward", print),
        lambda model: setattr(model, "__class__", type("UsersDrQ", (DrQv2,), {"__module__": "user"})),
    ],
)
def test_by_default_only_our_own_code_is_recorded(change):
    model = pixel_learner(DrQv2)
    assert not runs_unknown_code(model, modules_of(model.policy, model._strong_augmenter))
    change(model)
    assert runs_unknown_code(model, modules_of(model.policy))


@pytest.mark.parametrize("how", ["captured", "compiled"])
def test_a_background_learns_its_scenery_in_traced_passes(how):
    # The upper half never changes, and has no large surface.
    images = th.cat([th.rand(1, 3, 10, 20).expand(16, -1, -1, -1), th.rand(16, 3, 10, 20)], dim=2)
    space, spec = spaces.Box(0, 1, (3, 20, 20)), {"background": {"min_share": 0.9, "max_images": 2}}
    augmenter = ObservationAugmenter(ObservationSpec.infer(space), spec, np.random.default_rng(0))
    if how == "compiled":
        run = partial(th.compile(augmenter, backend="eager", fullgraph=True), images)
    else:
        augmenter(images)
        with devices.rehearsing_capture(), FakeGraph() as graph:
            augmenter(images)
        run = graph.replay
    for _ in range(64):
        run()
    found = augmenter.augmentations[0].find(images, th.zeros(16, 1 + Background.n_draws))[:, 0, 0]
    assert found[:, :10].all() and found[:, 10:].mean() < 0.05


@pytest.mark.parametrize(("capability", "is_fast"), [((7, 5), False), ((8, 0), True)])
def test_bfloat16_is_trusted_only_on_cards_that_have_it(capability, is_fast, monkeypatch):
    monkeypatch.setattr(th.cuda, "get_device_capability", lambda device: capability)
    assert has_fast_bfloat16(th.device("cuda")) == is_fast


def test_deciding_and_exporting_work_once_the_newer_precision_setting_is_used(tmp_path):
    model = RecurrentPPO("CnnLstmPolicy", NoiseEnv(), n_steps=8, batch_size=8)
    policy = model.policy
    before, th.backends.cudnn.conv.fp32_precision = th.backends.cudnn.conv.fp32_precision, "ieee"
    try:
        assert adapt(policy).decide(th.zeros(2, *IMAGE.shape)).confidence.requires_grad and th.backends.cudnn.enabled
        assert export_agent(model, tmp_path / "agent.pt").path.is_file()
    finally:
        th.backends.cudnn.conv.fp32_precision = before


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
    settings = dict(learning_rate=3e-4, buffer_size=2000, learning_starts=100, batch_size=32, seed=0)
    model = algo("CnnPolicy", SideEnv(continuous=True), policy_kwargs=policy_kwargs, device="cuda", **settings).learn(2000)
    assert model._graphed._graphs and evaluate_policy(model, Monitor(SideEnv(continuous=True)), 20)[0] > 0.7


@cuda
@pytest.mark.filterwarnings("ignore:Observations of shape")
@pytest.mark.parametrize("algo", [DrQ, DrQv2])
def test_a_cuda_graph_makes_the_updates_that_python_would(algo, traced):
    with th.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        expected, model = (pixel_learner(algo, "cuda", cuda_graph=choice).learn(20) for choice in (False, None))
    assert len(model._graphed._graphs) == model.policy_delay
    th.testing.assert_close(model.policy.state_dict(), expected.policy.state_dict(), atol=1e-3, rtol=1e-2)


@cuda
@pytest.mark.filterwarnings("ignore:Observations of shape")
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_cuda_graph_records_each_augmentation(name):
    settings = dict(buffer_size=99, learning_starts=4, batch_size=4, train_freq=1, policy_kwargs={"net_arch": [8]})
    env = NoiseEnv(SMALL, spaces.Box(-1, 1, (2,)))
    model = DrQv2("CnnPolicy", env, augmentation={name: BUILT_IN[name] | {"p": 0.1}}, device="cuda", **settings).learn(12)
    assert model._graphed._graphs
