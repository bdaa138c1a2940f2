"""Each public entry point with a model on a GPU, where SB3 puts one by default. The other tests run on the CPU."""

import copy
import os

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import VecNormalize

import sb3_visgen as visgen
from sb3_visgen import DrQ, DrQv2, NetRandPPO, NetRandSAC, robustify
from sb3_visgen.augmentations.compose import build
from sb3_visgen.augmentations.mixes import CHANGES
from sb3_visgen.evaluation import analysis
from tests.distillation.test_footage import BUMPED, SEEN
from tests.support.cnsn_formulas import OPTIONS, literal, make_layer, outputs_and_gradients
from tests.support.models import (
    ACTIONS,
    BUILT_IN,
    IMAGE,
    NoiseEnv,
    Probe,
    extractor_kwargs,
    noise_envs,
    run_python,
    same_weights,
)

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA device and --cuda")
DEVICE = "cuda"
CONTINUOUS = (SAC, TD3, TQC, DrQ, DrQv2, NetRandSAC)
ALGORITHMS = [PPO, A2C, MaskablePPO, RecurrentPPO, DQN, QRDQN, SAC, TD3, TQC, DrQ, DrQv2]
QUICK = dict(batch_size=16, n_states=64, n_eval_episodes=2, progress_bar=False)


def make(algo, env=None, extractor=None, **kwargs):
    env = env or noise_envs(action_space=ACTIONS if algo in CONTINUOUS else None)
    policy = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Cnn"
    if algo in (*CONTINUOUS, DQN, QRDQN):
        kwargs |= dict(buffer_size=64, learning_starts=8, batch_size=8, train_freq=1)
    else:
        kwargs |= dict(n_steps=8) | ({} if algo is A2C else dict(batch_size=16))
    if algo is DrQ:  # Its own network needs larger images.
        kwargs["initial_updates"], extractor = 0, extractor or {"backbone": "drqv2"}
    if extractor is not None:
        kwargs["policy_kwargs"] = extractor_kwargs(visgen.VisGenExtractor, **extractor)
    return algo(policy + "Lstm" * (algo is RecurrentPPO) + "Policy", env, seed=0, device=DEVICE, **kwargs)


def assert_trains(model, callback=None):
    before = copy.deepcopy(model.policy.state_dict())
    after = model.learn(32, callback).policy.state_dict()
    assert all(value.isfinite().all() and value.device.type == DEVICE for value in after.values())
    assert any(not th.equal(before[key], after[key]) for key in before)


@pytest.mark.parametrize("algo", [PPO, DrQv2])
def test_soap_adam_trains(algo):
    assert_trains(make(algo, policy_kwargs={"optimizer_class": visgen.SoapAdam}))


@pytest.fixture
def exact_convolutions():
    with th.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"noise"}))  # Which comes from the device's own generator
def test_an_augmentation_gives_what_it_gives_on_the_cpu(name, exact_convolutions):
    x = th.rand(16, 6, 20, 20)
    ours, wanted = (
        build({name: BUILT_IN[name] | {"p": 0.7}}, 3, np.random.default_rng(0))[0].to(device)(x.to(device)).cpu()
        for device in (DEVICE, "cpu")
    )
    assert ((ours - wanted).abs() > 1e-3).float().mean() < 0.01  # Rounding may tip a pixel over a threshold.


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_cnsn_equals_its_formulas(options):
    layer = make_layer(**options).double().to(DEVICE)
    reference, (x, weights) = copy.deepcopy(layer), th.randn(2, 8, 4, 13, 17, dtype=th.float64, device=DEVICE)
    expected = outputs_and_gradients(lambda x: literal(x, reference), reference, x, weights)
    th.testing.assert_close(outputs_and_gradients(layer, layer, x, weights), expected)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_robust_training(algo):
    model = make(algo)
    assert_trains(model, visgen.RobustTrainingCallback(against=CHANGES, warmup=None, cross_norm=True))
    assert model.logger.name_to_value["train/robust_weight"] > 0


@pytest.mark.parametrize("front_end", [False, True])
@pytest.mark.parametrize("algo", [*ALGORITHMS, TRPO])
@pytest.mark.filterwarnings("ignore:The (check|seen return)")
def test_robustify(algo, front_end):
    model = make(algo)
    robust = robustify(model, model.env, 10, against=CHANGES, front_end=front_end, **QUICK)
    assert not same_weights(model.policy, robust.policy)
    assert_trains(robust)


def test_robustify_with_footage():
    model = make(PPO)
    robust = robustify(model, SEEN, 10, **QUICK | {"n_eval_episodes": 0})
    fitted = robustify(robust, SEEN, 10, footage=BUMPED, **QUICK | {"n_eval_episodes": 0})
    assert not same_weights(robust.policy, fitted.policy)
    assert_trains(fitted)


@pytest.mark.filterwarnings("ignore:The (check|seen return)")
def test_robustify_with_normalised_images_and_a_segmentation():
    space = spaces.Dict(image=IMAGE, joints=spaces.Box(-1, 1, (2,)), segmentation=spaces.Box(0, 3, (1, 36, 36), np.uint8))
    env = VecNormalize(noise_envs(observation_space=space), norm_obs_keys=["image", "joints"])
    model = make(PPO, env, {"backbone": "nature", "segmentation_keys": ["segmentation"]}).learn(16)
    robust = robustify(model, env, 10, augmentation=["camera", {"background": {"mask": "segmentation"}}], **QUICK)
    assert not same_weights(model.policy, robust.policy)


@pytest.mark.parametrize(
    ("algo", "extractor", "options"),
    [
        *((algo, {"backbone": "nature", "cnsn": True}, {}) for algo in (PPO, TRPO, RecurrentPPO, DQN, SAC, DrQ, DrQv2)),
        *((algo, {"backbone": "impala", "randomization": True}, {"warmup": None}) for algo in (NetRandPPO, NetRandSAC)),
        (DrQ, None, {"soda": {"batch_size": 8}, "augmentation": {"crop": {"size": 32}}}),
        (DrQv2, None, {"strong_augmentation": "shifted_overlay", "augment_actor": True}),
        (DrQv2, None, {"replay_buffer_kwargs": {"compress": True}}),
    ],
)
def test_the_papers_methods(algo, extractor, options):
    assert_trains(make(algo, extractor=extractor, **options))


@pytest.mark.parametrize(
    "callback",
    [
        visgen.ConsistencyCallback,
        visgen.NetworkRandomizationCallback,
        visgen.RolloutRegularizationCallback,
        lambda: visgen.EpisodeAugmentationCallback("cutout"),
        lambda: visgen.AccelerationCallback(bfloat16=True),
        lambda: visgen.GeneralizationEvalCallback({"train": NoiseEnv}, eval_freq=8, n_eval_episodes=1),
    ],
)
def test_the_other_callbacks(callback):
    randomization = callback is visgen.NetworkRandomizationCallback
    assert_trains(make(PPO, extractor={"backbone": "impala", "randomization": randomization, "dropout": 0.1}), callback())


@pytest.mark.parametrize(("algo", "options"), [(PPO, {}), (DrQv2, {"cuda_graph": True})])
def test_cross_norm_s_warmup(algo, options):
    model = make(algo, extractor={"backbone": "drqv2", "cnsn": True}, **options)
    assert_trains(model, visgen.CrossNormWarmupCallback((0.0, 1.0)))


def test_analyses_and_previews(exact_convolutions, tmp_path):
    model = make(NetRandPPO, extractor={"backbone": "impala", "randomization": True})
    model.save(tmp_path / "agent")
    images = np.stack([NoiseEnv().reset(seed=seed)[0] for seed in range(3)])
    for analyse in (analysis.grad_cam, analysis.hidden_features):
        wanted = analyse(NetRandPPO.load(tmp_path / "agent", device="cpu"), images)
        np.testing.assert_allclose(analyse(model, images), wanted, atol=1e-3)
    for predictor in (analysis.FGSMPredictor(model), visgen.MonteCarloPredictor(model, 3)):
        assert len(visgen.evaluate_generalization(predictor, {"train": NoiseEnv}, 2)["train"].returns) == 2
    assert visgen.preview_augmentation(NoiseEnv, model=model).height > IMAGE.shape[1]


def test_what_a_gpu_saved_opens_without_one(tmp_path):
    def crash(_):
        assert probe.n_calls < 5

    strong = visgen.augmentations.Background()
    make(DrQv2, extractor={"cnsn": True}, strong_augmentation=strong).learn(16).save(tmp_path / "drq")
    (model := make(PPO)).save(tmp_path / "ppo")
    robustify(model, NoiseEnv, 4, front_end=True, save_path=tmp_path / "front_end", **QUICK | {"n_eval_episodes": 0})
    with pytest.raises(AssertionError):
        robustify(model, NoiseEnv, 10, callback=(probe := Probe(crash)), save_path=tmp_path / "stopped", **QUICK)
    visgen.export_agent(model, tmp_path / "agent.pt2")
    script = f"""
import sys, torch
from stable_baselines3 import PPO
from sb3_visgen import DrQv2, robustify
from tests.support.models import ACTIONS, NoiseEnv, noise_envs
folder = sys.argv[1]
DrQv2.load(folder + "/drq", noise_envs(action_space=ACTIONS)).learn(16)
PPO.load(folder + "/front_end", noise_envs()).learn(16)
robustify(PPO.load(folder + "/ppo"), NoiseEnv, 10, save_path=folder + "/stopped", **{QUICK})
torch.export.load(folder + "/agent.pt2").module()(torch.zeros(2, 3, 36, 36, dtype=torch.uint8))
"""
    run_python("-c", script, tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (tmp_path / "stopped.zip").is_file()
