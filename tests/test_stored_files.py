"""Files that earlier versions wrote, and files with parts missing."""

import csv
import io
import json
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.save_util import load_from_pkl

from sb3_visgen import (
    CNSNExtractor,
    DrQ,
    DrQv2,
    NetRandPPO,
    NetRandSAC,
    NetworkRandomizationCallback,
    VisGenExtractor,
    robustify,
)
from sb3_visgen.backbones.convnets import BACKBONES
from sb3_visgen.cli import main
from sb3_visgen.distillation.dataset import Dataset
from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.training.checkpoint import Checkpoint
from tests.support.models import NoiseEnv, Probe, extractor_kwargs, noise_envs

pytestmark = pytest.mark.filterwarnings("ignore:numpy.core")  # They were written with NumPy 1, which cannot read NumPy 2's.
V1 = Path(__file__).parent / "fixtures" / "v1"
PARTIAL = V1.with_name("robustify_v1")
RELEASE = V1.with_name("release_0_1")
MODELS = {"ppo_cnsn": PPO, "netrand_ppo": NetRandPPO, "netrand_sac": NetRandSAC, "drq_soda": DrQ, "drqv2": DrQv2}
ENV = "VisGen/CollectContinuous-v0"


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(V1 / "expected.npz"))


def outputs(model, images):
    """Actions, and the values or Q-values that go with them."""
    actions = model.predict(images, deterministic=True)[0]
    policy, tensor = model.policy, th.tensor(images)
    with th.no_grad():
        if isinstance(model, PPO):
            values = policy.predict_values(tensor)
        elif isinstance(model, NetRandSAC):
            values = th.cat(policy.critic(tensor, th.tensor(actions)), dim=1)
        else:
            values = policy.critic(policy.encode(tensor), th.tensor(actions))
    return np.hstack([actions, values.numpy()])


def layer_shapes(backbone):
    frozen = backbone.startswith("resnet")
    options = {"pretrained": False} if frozen else {"batch_norm": True, "spectral_norm": True, "dropout": 0.1}
    space = spaces.Dict(image=spaces.Box(0, 255, (3, 44, 44), np.uint8), state=spaces.Box(-1, 1, (2,)))
    extractors = [
        VisGenExtractor(space, backbone, 4, cnsn={"n_gates": 2}, published=True, **options),
        VisGenExtractor(space, backbone, 4, pretrained=False),
    ]
    return [{key: list(value.shape) for key, value in extractor.state_dict().items()} for extractor in extractors]


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_acts_as_it_did(name, expected):
    path = V1 / "models" / f"{name}.zip"
    for model in (MODELS[name].load(path, device="cpu"), Agent.find(path).load("cpu")):
        assert type(model) is MODELS[name]
        np.testing.assert_allclose(outputs(model, expected["images"]), expected[name], atol=1e-5)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_weights_keep_their_names(backbone, require):
    if backbone.startswith("resnet"):
        require("timm")
    assert layer_shapes(backbone) == json.loads((V1 / "layers.json").read_text())[backbone]


def test_a_stored_replay_buffer_holds_what_it_did(expected):
    buffer = load_from_pkl(V1 / "replay_buffer.pkl")
    samples = buffer._get_samples(np.arange(buffer.size()))
    for name, values in samples._asdict().items():
        np.testing.assert_array_equal(values.cpu(), expected[f"replay_{name}"])


def test_a_stored_sweep_is_finished_and_reports_what_it_did(expected, tmp_path, capsys):
    shutil.copytree(V1 / "runs", tmp_path / "runs")
    for folder, name in [("*_1", "run"), ("*_1_robust", "robust")]:
        (run,) = tmp_path.glob(f"runs/*/*/seed0/ppo/{folder}")
        np.testing.assert_allclose(outputs(Agent.find(run).load("cpu"), expected["images"]), expected[name], atol=1e-5)
        assert (
            GeneralizationResult.load(run / "generalization.json")["color_hard"].returns
            == expected[f"{name}_returns"].tolist()
        )
    main(["sweep", "--methods", f"{V1}/ppo_tiny.yml+robustify", "--envs", ENV, "--seeds", "0", "-f", str(tmp_path / "runs")])
    assert "1 are finished already" in capsys.readouterr().out
    main(["report", str(tmp_path / "runs"), "--no-eval"])
    assert "2-way cycle" in (tmp_path / "runs" / "report.md").read_text().replace("\\", "")
    then, now = (list(csv.DictReader((folder / "runs" / "report.csv").read_text().splitlines())) for folder in (V1, tmp_path))
    assert len(then) == 8 and [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then


def test_a_stored_checkpoint_resumes(expected, tmp_path, capsys):
    shutil.copytree(V1 / "stopped", tmp_path, dirs_exist_ok=True)
    (checkpoint,) = tmp_path.rglob("checkpoint.zip")
    np.testing.assert_allclose(
        outputs(DrQv2.load(checkpoint, device="cpu"), expected["images"]), expected["stopped"], atol=1e-5
    )
    config = tmp_path / "drqv2_tiny.yml"
    main(
        [
            "train",
            "-conf",
            str(config),
            "--env",
            ENV,
            "-f",
            str(tmp_path),
            "--eval-freq",
            "-1",
            "--resume",
            "--save-replay-buffer",
        ]
    )
    assert "from step 11" in capsys.readouterr().out and Agent.find(checkpoint.parent).load().num_timesteps == 20
    assert load_from_pkl(checkpoint.parent / "replay_buffer.pkl").size() == 20


def robustify_tiny(folder, env, **kwargs):
    """The call that was stopped after 6 of its 10 updates to write a ``.partial`` file."""
    teacher = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}, device="cpu")
    teacher.policy.load_from_vector((np.arange(len(teacher.policy.parameters_to_vector())) % 7 - 3) / 64)
    options = dict(batch_size=4, n_states=10, n_eval_episodes=0, bfloat16=False, progress_bar=False)
    return robustify(teacher, env, 10, save_path=folder / "robustify", **options, **kwargs)


def test_a_stored_distillation_resumes(tmp_path):
    shutil.copy(PARTIAL / "robustify.partial", tmp_path)
    expected, updates, states = np.load(PARTIAL / "robustify.npz"), [], []

    class Watcher(Probe):
        def _on_training_start(self):
            np.testing.assert_array_equal(self.model.policy.parameters_to_vector(), expected["weights"])

    class Recorder(Dataset):
        def sample(self, n_windows, device):
            states.append(self.stores["observation"].get(self.tables[0]["observation"][: len(expected["states"]), 0].numpy()))
            return super().sample(n_windows, device)

    watcher = Watcher(lambda _: updates.append(watcher.locals["n_updates"]))
    with mock.patch("sb3_visgen.distillation.env_frames.Dataset", Recorder):
        env = NoiseEnv(spaces.Box(0, 255, (2, 16, 16), np.uint8), spaces.Discrete(2))
        robust = robustify_tiny(tmp_path, env, augmentation="inversion", callback=watcher)
    assert updates == [7, 8, 9, 10] and [path.name for path in tmp_path.iterdir()] == ["robustify.zip"]
    assert np.array_equal(states[0], expected["states"])
    assert not np.array_equal(robust.policy.parameters_to_vector(), expected["weights"])


@pytest.mark.parametrize("name", ["cnsn", "netrand", "augmented", "soap", "front_end", "aligned_front_end"])
def test_a_model_of_the_first_release_acts_as_it_did_and_goes_on_learning(name):
    expected, algo = np.load(RELEASE / "expected.npz"), NetRandPPO if name == "netrand" else PPO
    model = algo.load(RELEASE / f"{name}.zip", device="cpu")
    side = model.observation_space.shape[-1]
    np.testing.assert_allclose(outputs(model, expected["images"][..., :side, :side]), expected[name], atol=1e-5)

    env = noise_envs(observation_space=model.observation_space, action_space=model.action_space)
    learner = algo.load(RELEASE / f"{name}.zip", env, device="cpu", n_steps=4, batch_size=8, n_epochs=1).learn(8)
    weights = learner.policy.parameters_to_vector()
    assert np.isfinite(weights).all() and not np.array_equal(weights, model.policy.parameters_to_vector())


def test_cnsn_of_the_first_release_goes_on_as_the_published_method():
    def trained_on(**changes):
        env = noise_envs(action_space=spaces.Box(-1, 1, (2,)))
        return PPO.load(RELEASE / "cnsn.zip", env, device="cpu", custom_objects=changes).learn(16)

    published = extractor_kwargs(CNSNExtractor, published=True) | {"optimizer_class": th.optim.SGD}
    model, expected = trained_on(), trained_on(policy_kwargs=published)
    np.testing.assert_allclose(model.policy.parameters_to_vector(), expected.policy.parameters_to_vector(), atol=1e-5)
    model.save(file := io.BytesIO())
    assert PPO.load(file).policy.features_extractor.cnsn_strength == 1


@pytest.mark.parametrize("algo", [NetRandPPO, PPO])
def test_a_random_layer_of_the_first_release_goes_on_at_full_strength_and_never_grows(algo):
    file, env = RELEASE / "netrand.zip", noise_envs(action_space=spaces.Box(-1, 1, (2,)))
    for _ in range(2):
        model = algo.load(file, env, device="cpu")
        model.learn(16, NetworkRandomizationCallback() if algo is PPO else None, log_interval=None)
        log = model.logger.name_to_value
        assert log["train/randomization_strength"] == 1 and log["train/clean_prob"] == 0.1
        assert model.policy.features_extractor.randomization_growth.share() == 0
        model.save(file := io.BytesIO())


def test_a_stored_checkpoint_keeps_its_learning_curve():
    checkpoint, callback = Checkpoint(RELEASE), NetworkRandomizationCallback(warmup="auto")
    env = noise_envs(observation_space=spaces.Box(0, 255, (3, 4, 4), np.uint8), action_space=spaces.Box(-1, 1, (2,)))
    checkpoint.restore(model := A2C.load(checkpoint.path, env, device="cpu"), [callback])
    model.learn(20, callback, log_interval=None, reset_num_timesteps=False)
    assert len(model.learning_curve["returns"]) == 24 and model.logger.name_to_value["train/clean_prob"] > 0.9


def test_a_stored_distillation_with_a_front_end_resumes(tmp_path):
    shutil.copy(RELEASE / "front_end_run.partial", tmp_path / "robustify.partial")
    expected, updates = np.load(RELEASE / "expected.npz")["partial"], []

    class Watcher(Probe):
        def _on_training_start(self):
            np.testing.assert_array_equal(self.model.policy.parameters_to_vector()[::97], expected)

    watcher = Watcher(lambda _: updates.append(watcher.locals["n_updates"]))
    env = NoiseEnv(spaces.Box(0, 255, (3, 16, 16), np.uint8), spaces.Box(-1, 1, (2,)))
    robustify_tiny(tmp_path, env, front_end=True, callback=watcher)
    assert updates == [7, 8, 9, 10]


def rewritten(source, change):
    """A copy of a model file, after ``change`` has had its members."""
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("part", ["conv.weight", "bias"])
def test_missing_weights_are_an_error(name, part):
    def drop(members):
        weights = th.load(io.BytesIO(members["policy.pth"]))
        th.save({key: value for key, value in weights.items() if not key.endswith(part)}, file := io.BytesIO())
        members["policy.pth"] = file.getvalue()

    with pytest.raises(RuntimeError, match=f"(?s)Missing key.*{part}"):
        MODELS[name].load(rewritten(V1 / "models" / f"{name}.zip", drop))


@pytest.mark.parametrize(
    ("name", "member", "message"),
    [
        ("drqv2", "policy.pth", "do not fit"),
        ("drq_soda", "pytorch_variables.pth", "log_ent_coef"),
        ("netrand_sac", "pytorch_variables.pth", "log_ent_coef"),
    ],
)
def test_missing_members_are_an_error(name, member, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        MODELS[name].load(rewritten(V1 / "models" / f"{name}.zip", lambda members: members.pop(member)))


def test_weights_may_be_left_out_on_purpose():
    plain, cnsn = (
        PPO("CnnPolicy", NoiseEnv(), policy_kwargs=extractor_kwargs(kind)) for kind in (VisGenExtractor, CNSNExtractor)
    )
    cnsn.set_parameters({"policy": plain.policy.state_dict()}, exact_match=False)
    assert th.equal(cnsn.policy.action_net.weight, plain.policy.action_net.weight)
    assert cnsn.policy.features_extractor.cnsn_strength == 0
