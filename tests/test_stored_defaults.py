"""Work that was begun under other defaults goes on by the same call or command, and finished work stays finished."""

import csv
import json
import lzma
import pickle
import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_visgen import FrontEndExtractor, robustify
from sb3_visgen.augmentations.mixes import mix_against
from sb3_visgen.cli import main
from sb3_visgen.distillation.checkpoint import stored_parts
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.migrations.robustify_checkpoints import upgrade_checkpoint
from sb3_visgen.storage.settings import stable_repr
from tests.support.models import Probe

pytestmark = pytest.mark.filterwarnings("ignore:numpy.core", "ignore:RobustTrainingCallback has had little")
DEFAULTS = Path(__file__).parent / "fixtures" / "defaults_0_1"
FORMATS = {number: DEFAULTS.with_name(f"robustify_v{number}") for number in range(3, 10)}
FRONT_END_CALL = dict(front_end=True, augmentation="inversion", n_states=40)
ENV = "VisGen/Collect-v0"


class StillEnv(gym.Env):
    """Thousands of its states compress to nearly nothing."""

    observation_space = spaces.Box(0, 255, (3, 16, 16), np.uint8)
    action_space = spaces.Discrete(2)
    image = np.arange(768).reshape(3, 16, 16).astype(np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.image, {}

    def step(self, action):
        return self.image, 0.0, False, True, {}


class Watcher(Probe):
    """Notes the weights with which a run starts and the number of each update, and stops it after ``last``."""

    def __init__(self, last=None):
        super().__init__()
        self.last, self.updates = last, []

    def _on_training_start(self):
        self.first_weights = self.model.policy.parameters_to_vector()

    def _on_step(self):
        self.updates.append(self.locals["n_updates"])
        if self.updates[-1] == self.last:
            raise KeyboardInterrupt
        return True


def robustify_still(folder, callback, **kwargs):
    """The call that was stopped after 8 of its 10 updates to write each ``.partial.xz`` file."""
    env = make_vec_env(StillEnv, 20)
    teacher = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}, device="cpu")
    teacher.policy.load_from_vector((np.arange(len(teacher.policy.parameters_to_vector())) % 7 - 3) / 64)
    options = dict(batch_size=4, n_eval_episodes=0, bfloat16=False, progress_bar=False)
    return robustify(teacher, env, 10, save_path=folder / "robustify", callback=callback, **options, **kwargs)


def unpack(file, folder):
    (folder / "robustify.partial").write_bytes(lzma.decompress(file.read_bytes()))


def write_checkpoint_fixture(folder):
    """Write what ``robustify_v9`` holds, in today's format. Rounded weights keep it small."""

    def round_and_stop(variables, _):
        if variables["n_updates"] < 8:
            return True
        policy = variables["self"].policy
        for weights in policy.parameters():
            weights.data = (weights.data * 64).round() / 64
        np.savez_compressed(folder / "expected.npz", front_end=policy.parameters_to_vector())
        raise KeyboardInterrupt

    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        with pytest.raises(KeyboardInterrupt):
            robustify_still(Path(work), round_and_stop, **FRONT_END_CALL)
        (folder / "front_end.partial.xz").write_bytes(lzma.compress(Path(work, "robustify.partial").read_bytes()))


@pytest.mark.parametrize(
    ("folder", "name", "call"),
    [
        (DEFAULTS, "plain", {}),
        (DEFAULTS, "front_end", {"front_end": True}),
        *((folder, "front_end", FRONT_END_CALL) for folder in FORMATS.values()),
    ],
    ids=["defaults", "defaults with a front end", *(f"format {number}" for number in FORMATS)],
)
def test_the_call_that_wrote_a_checkpoint_goes_on_from_it_even_if_stopped_again(folder, name, call, tmp_path):
    unpack(folder / f"{name}.partial.xz", tmp_path)
    with pytest.raises(KeyboardInterrupt):
        robustify_still(tmp_path, first := Watcher(last=9), **call)
    np.testing.assert_array_equal(first.first_weights, np.load(folder / "expected.npz")[name])
    assert pickle.loads((tmp_path / "robustify.partial").read_bytes())["format"] == 9

    robust = robustify_still(tmp_path, second := Watcher(), **call)
    assert (first.updates, second.updates) == ([9], [10]) and [file.name for file in tmp_path.iterdir()] == ["robustify.zip"]
    assert isinstance(robust.policy.features_extractor, FrontEndExtractor) == (name == "front_end")


def test_a_users_own_layers_are_not_taken_for_parts_of_a_stored_front_end(tmp_path):
    content = pickle.loads(lzma.decompress((DEFAULTS / "front_end.partial.xz").read_bytes()))
    content["policy"] |= {f"features_extractor.wrapped.{name}.weight": None for name in ("contrast", "alignment")}
    (tmp_path / "robustify.partial").write_bytes(pickle.dumps(content))
    assert stored_parts(tmp_path / "robustify.zip") == (True, False, 1)


def test_the_fixture_s_writer_makes_a_checkpoint_that_resumes(tmp_path):
    write_checkpoint_fixture(tmp_path)
    unpack(tmp_path / "front_end.partial.xz", tmp_path)
    robustify_still(tmp_path, watcher := Watcher(), **FRONT_END_CALL)
    np.testing.assert_array_equal(watcher.first_weights, np.load(tmp_path / "expected.npz")["front_end"])
    assert watcher.updates == [9, 10]


@pytest.mark.parametrize("change", [{"against": "color"}, {"n_states": 500}, {"front_end": False}])
def test_an_old_default_agrees_with_no_other_setting(change, tmp_path):
    unpack(DEFAULTS / "front_end.partial.xz", tmp_path)
    with pytest.raises(ValueError, match=f"another {next(iter(change)).replace('against', 'augmentation')} "):
        robustify_still(tmp_path, None, **{"front_end": True} | change)


def test_a_run_of_the_first_release_had_no_footage(tmp_path):
    unpack(DEFAULTS / "front_end.partial.xz", tmp_path)
    with pytest.raises(ValueError, match=r"footage \(not set\)"):
        robustify_still(tmp_path, None, footage=np.stack([StillEnv.image] * 20), n_states=20_000)


@pytest.mark.parametrize("bump", [0, 1])
def test_a_stopped_run_goes_on_with_or_without_an_alignment_as_it_began(bump, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        robustify_still(tmp_path, Watcher(last=3), against={"default": 1, "bump": bump}, n_states=40)
    robust = robustify_still(tmp_path, watcher := Watcher(), n_states=40)
    assert watcher.updates[0] == 4 and (robust.policy.features_extractor.front_ends[0].alignment is not None) == bump


def test_the_old_defaults_may_be_spelled_out(tmp_path):
    unpack(DEFAULTS / "plain.partial.xz", tmp_path)
    call = dict(against=["color", "lighting", "background"], n_states=20_000, front_end=False)
    robustify_still(tmp_path, watcher := Watcher(), **call)
    assert watcher.updates == [9, 10]


def test_each_old_value_of_against_gives_the_mix_that_checkpoints_have_recorded():
    recorded = json.loads((DEFAULTS / "mixes.json").read_text())
    assert len(recorded) == 6 and {kinds: stable_repr(mix_against(kinds.split())) for kinds in recorded} == recorded


def test_every_extractor_gets_the_front_end_that_an_old_run_was_training():
    identity = {"front_end": "True"}
    weights = {f"{owner}.front_ends.0.place": th.rand(2) for owner in ("actor", "critic")} | {"critic.bias": th.rand(2)}
    content = {"format": 2, "identity": identity, "policy": dict(weights), "state": {}}
    upgraded = upgrade_checkpoint(content, identity, {}, None)["policy"]
    assert upgraded["critic.front_ends.0.place"] is weights["actor.front_ends.0.place"]
    assert upgraded["critic.bias"] is weights["critic.bias"] and not upgraded["critic.front_ends.0.familiar_change"].any()


def stored_runs(folder, callback):
    """A copy of the runs, and their config with the shipped one's ``callback``, with its own (None), or with another."""
    shutil.copytree(DEFAULTS, folder, dirs_exist_ok=True)
    config = folder / "ppo_robust_tiny.yml"
    if callback == "shipped":
        callback = yaml.safe_load((Path(__file__).parents[1] / "zoo_configs" / "ppo_robust.yml").read_text())[ENV]["callback"]
    if callback is not None:
        config.write_text(yaml.dump({"default": yaml.safe_load(config.read_text())["default"] | {"callback": callback}}))
    return config


def sweep(config):
    options = ["--episodes", "2", "--no-analyses", "--eval-args=--no-video", "-f", str(config.with_name("runs"))]
    main(["sweep", "--methods", f"{config}+robustify", "--envs", ENV, "--seeds", "0", *options])


def resume(config, log_folder):
    options = ["--seed", "0", "--eval-freq", "-1", "--resume", "-f", str(log_folder)]
    main(["train", "--algo", "ppo", "-conf", str(config), "--env", ENV, *options])


@pytest.mark.parametrize("callback", ["shipped", None])
def test_a_sweep_with_the_old_defaults_is_finished_and_reports_what_it_did(callback, tmp_path, capsys):
    config = stored_runs(tmp_path, callback)
    for _ in range(2):  # The second finds the manifest that the first has written.
        sweep(config)
        assert "1 are finished already" in capsys.readouterr().out
    main(["report", str(tmp_path / "runs"), "--no-eval"])
    tables = [(folder / "runs" / "report.csv").read_text().splitlines() for folder in (DEFAULTS, tmp_path)]
    then, now = (list(csv.DictReader(table)) for table in tables)
    assert {row["method"] for row in then} == {"ppo_robust_tiny", "ppo_robust_tiny+robustify"}
    assert [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then


def test_a_stopped_run_of_a_robust_config_resumes_and_then_is_finished(tmp_path, capsys):
    config = stored_runs(tmp_path, "shipped")
    resume(config, tmp_path / "stopped")
    assert "from step 64" in capsys.readouterr().out
    (run,) = tmp_path.glob("stopped/ppo/*_1")
    model = Agent.find(run).load("cpu")
    assert model.num_timesteps == 192 and not isinstance(model.policy.features_extractor, FrontEndExtractor)
    with pytest.raises(SystemExit, match="0"):
        resume(config, tmp_path / "stopped")
    assert "is finished already" in capsys.readouterr().out


def test_a_robust_config_that_means_something_else_is_refused(tmp_path):
    config = stored_runs(tmp_path, [{"sb3_visgen.RobustTrainingCallback": {"front_end": False, "against": ["color"]}}])
    with pytest.raises(SystemExit, match="other settings: another callback"):
        resume(config, tmp_path / "stopped")
    with pytest.raises(SystemExit, match="other settings: another config"):
        sweep(config)
