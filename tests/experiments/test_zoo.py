"""The shipped configs, under rl-zoo."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
import torch as th
import yaml
from rl_zoo3.utils import get_class_by_name
from stable_baselines3 import PPO

from sb3_visgen.cli import main
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.training.configs import shipped_configs
from sb3_visgen.layers import CNSN, RandomConv
from tests.support.commands import CONFIGS, tiny_settings, write_config
from tests.support.models import run_python

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
ENTRY = "default:\n  policy: MlpPolicy\n  n_timesteps: 1\n  "


def distinct_entries():
    """Ids that alias one entry are the same object, and the first stands for them."""
    for name, entries in CONFIGS.items():
        for env_id in {id(entry): env_id for env_id, entry in reversed(entries.items())}.values():
            yield name, env_id


@pytest.fixture
def cheap_simulators(monkeypatch):
    """Keep each simulator that a test has made for the next one, as making it takes far longer than a few steps."""
    make = gym.make

    def cached(spec, **kwargs):
        key = (getattr(spec, "id", spec), repr(kwargs))
        if "Carla" in key[0]:
            return make(spec, **kwargs)
        if key not in _ENVS:
            _ENVS[key] = make(spec, **kwargs)
            _ENVS[key].close = lambda: None
        return _ENVS[key]

    monkeypatch.setattr(gym.envs.registration, "make", cached)


_ENVS = {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "env_id"), list(distinct_entries()))
def test_every_entry_trains(name, env_id, require, cheap_simulators, request, tmp_path, monkeypatch):
    entry = CONFIGS[name][env_id]
    env_kwargs = []
    if env_id == "default":
        env_id = "VisGen/Collect-v0" if name.startswith("dqn") else "VisGen/CollectContinuous-v0"
        env_kwargs = ["image_size:84"] if "crop" in entry.get("augmentation", "") else []
    require(env_id)
    if "Carla" in env_id:
        from tests.support.fake_carla import fake_server

        server = fake_server()
        address = server.__enter__().address
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        env_kwargs = [f"{key}:{value!r}" for key, value in address.items()]
    if "DMC" in env_id:
        env_kwargs = ["fast_render:True"]

    small = tiny_settings(name, entry)
    if "pieg" in name:
        monkeypatch.chdir(tmp_path)
        th.save(require("timm").create_model("resnet50", layers=(3, 4, 1, 1)).state_dict(), "resnet50_cnsn.pth")
        extractor = entry["policy_kwargs"]["features_extractor_kwargs"] | {"features_dim": 4}
        small.append(f"policy_kwargs:{dict(net_arch=[8], trunk_dim=4, features_extractor_kwargs=extractor)}")
    arguments = ["-conf", name, "--env", env_id, "-f", str(tmp_path)]
    arguments += [*["-n", "4", "--eval-freq", "-1", "--verbose", "0", "--seed", "0"]]
    arguments = ["train", *arguments, "-params", *small, *(["--env-kwargs", *env_kwargs] if env_kwargs else [])]
    if "Dynamics" in env_id and not name.endswith(("_baseline", "_netrand", "_nofm", "_l2")):
        with pytest.raises(SystemExit, match="image"):
            main(arguments)
        return
    main(arguments)
    (model,) = tmp_path.glob("*/*/*.zip")
    assert json.loads(zipfile.ZipFile(model).read("data"))["_n_updates"] > 0
    with pytest.raises(SystemExit, match=r"^0$"):  # What the run saved is still recognised as this config.
        main([*arguments, "--resume"])
    shutil.rmtree(model.parent)


def stock(script, *arguments):
    return run_python("-m", f"rl_zoo3.{script}", "--gym-packages", "sb3_visgen", "--algo", "ppo", *arguments)


@pytest.mark.parametrize(("method", "layer"), [("cnsn", CNSN), ("netrand", RandomConv)])
def test_jumper_trains_and_replays_under_the_stock_zoo(method, layer, require, tmp_path):
    require("VisGen/Procgen-jumper-v0")
    common = ["--env", "VisGen/Procgen-jumper-v0", "-f", tmp_path]
    small = [
        "-n",
        64,
        "--eval-freq",
        64,
        "--eval-episodes",
        1,
        "-params",
        "n_envs:4",
        "n_steps:8",
        "batch_size:16",
        "n_epochs:1",
    ]
    log = stock("train", *common, "-conf", shipped_configs()[f"ppo_{method}"], *small)
    assert "Eval num_timesteps=64" in log and ("fm_loss" in log) == (method == "netrand")
    assert "Episode Reward" in stock("enjoy", *common, "--no-render", "-n", 1001, "--env-kwargs", "split:'test'")
    run = tmp_path / "ppo" / "VisGen-Procgen-jumper-v0_1"
    assert any(isinstance(module, layer) for module in Agent.find(run).load().policy.modules())


def test_the_method_survives_the_stock_tuner(tmp_path):
    arguments = ["--env", "VisGen/Collect-v0", "-f", tmp_path, "-conf", shipped_configs()["ppo_netrand_cnsn"], "--seed", 1]
    tuning = ["-optimize", "--n-trials", 1, "--n-evaluations", 1, "--no-optim-plots", "--optimization-log-path", tmp_path]
    policy = "policy:\"sb3_visgen.policies.VisGenPolicy(cnsn={'p':25e-2}, randomization=True, features_dim=8)\""
    stock("train", *arguments, *tuning, "-n", 16, "--eval-episodes", 1, "-params", "n_envs:1", policy)
    extractor = PPO.load(tmp_path / "trial_0" / "best_model").policy.features_extractor
    assert extractor.encoders[0].stages[0].cnsn.cross_norm.p == 0.25 and extractor.encoders[0].random_layer is not None


def test_our_algorithms_tune_evaluate_and_replay_with_the_config_s_env_kwargs(tmp_path, capsys):
    config = tmp_path / "drqv2_mine.yml"
    entry = dict(policy="CnnPolicy", n_timesteps=24, learning_starts=20, batch_size=2, buffer_size=30, learning_rate="2e-3")
    config.write_text(yaml.dump({"default": entry | {"env_kwargs": {"continuous": True}, "policy_kwargs": {"net_arch": [8]}}}))
    common = ["--env", "VisGen/Collect-v0", "-f", str(tmp_path), "--env-kwargs", "image_size:24"]
    main(["train", "-conf", str(config), *common, "--eval-freq", "24", "--eval-episodes", "1"])
    main(["enjoy", "--algo", "drqv2", *common[:4], "--no-render", "-n", "31"])
    main(["train", "-conf", str(config), *common, "-optimize", "--n-trials", "1", "--no-optim-plots", "--eval-episodes", "1"])
    output = capsys.readouterr().out
    assert all(text in output for text in ("Eval num_timesteps=24", "Episode Reward", "Best trial"))


@pytest.mark.parametrize(
    "policy",
    [
        "CNSNPolicy(dropout=0.25, augmentation='torch.fliplr', optimizer_kwargs={'weight_decay':1.5e-4})",
        "VisGenPolicy(cnsn=True, dropout=25e-2, optimizer_kwargs={'weight_decay':15e-5})",
    ],
)
def test_a_policy_name_takes_decimals_and_the_old_spelling(policy, tmp_path):
    config = write_config(tmp_path / "ppo_mine.yml", policy=f"sb3_visgen.policies.{policy}")
    main(["train", "-conf", str(config), "--env", "VisGen/Collect-v0", "-f", str(tmp_path)])
    (path,) = tmp_path.glob("*/*/*.zip")
    script = "import sys, stable_baselines3 as sb3; p = sb3.PPO.load(sys.argv[1]).policy; print(p, p.optimizer)"
    described = run_python("-c", script, path)
    assert all(text in described for text in ("Dropout(p=0.25", "SelfNorm", "weight_decay: 0.00015"))


def test_sac_configs_run_under_the_stock_zoo(tmp_path):
    small = ["-n", 12, "--eval-freq", -1, "-params", "learning_starts:4", "batch_size:2", "buffer_size:20"]
    config = shipped_configs()["sac_netrand"]
    stock("train", "--algo", "sac", "--env", "VisGen/CollectContinuous-v0", "-f", tmp_path, "-conf", config, *small)
    model = Agent.find(tmp_path / "sac" / "VisGen-CollectContinuous-v0_1").load()
    assert model._n_updates > 0 and model.replay_buffer_class.__name__ == "FrameStackReplayBuffer"


@pytest.mark.parametrize("name", ["VisGenPolicy(True)", "VisGenPolicy(cnsn=print())", "VisGenPolicy(cnsn"])
def test_a_policy_name_holds_literals_only(name):
    with pytest.raises(ValueError, match="name=literal"):
        get_class_by_name(f"sb3_visgen.policies.{name}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must map env ids"),
        ("default:\npolicy: CnnPolicy", "indented"),
        ("default:\n\tpolicy: CnnPolicy", "line 2"),
        (f"{ENTRY}gamma: 0.9\n  gamma: 0.8", "`gamma` is set again on line 5"),
        (f"{ENTRY}n_epoch: 1", "Unknown setting `n_epoch` .* Did you mean `n_epochs`"),
        (f"{ENTRY}gamma: 0,99", "`gamma` .* must be a number, got '0,99'"),
        (f"{ENTRY}learning_rate: linear 3e-4", "`learning_rate` .* must be a number"),
        (f"{ENTRY}use_sde: flase", "true or false"),
        (f"{ENTRY}seed: 1", "Pass --seed"),
        (f"{ENTRY}policy_kwargs: {{net_arc: [4]}}", "Unknown setting .*net_arc"),
        (f"{ENTRY}policy_kwargs: dict(net_arch=[4]", "never closed"),
        (f"{ENTRY}policy_kwargs: {{activation_fn: ReLU}}", "needs the module of ReLU"),
        (f"{ENTRY}env_kwargs: {{sutton: true}}", "Unknown setting .*sutton"),
        (f"{ENTRY}callback: sb3_visgen.NetRandCallback", "NetRandCallback"),
        (f"{ENTRY}callback: [sb3_visgen.NetworkRandomizationCallback: {{fm_cof: 1}}]", "Unknown setting .*fm_cof"),
        ("default:\n  policy: MlpPolicy", "has no `n_timesteps`"),
    ],
)
def test_slips_in_a_config_are_named(text, message, tmp_path):
    (tmp_path / "ppo_mine.yml").write_text(text)
    with pytest.raises(SystemExit, match=message):
        main(["train", "-conf", str(tmp_path / "ppo_mine.yml"), "-f", str(tmp_path)])


def test_a_config_as_people_type_it_means_what_it_says(tmp_path):
    text = """
        default:
          policy: CnnPolicy
          n_timesteps: 1e1
          n_steps: 1.0e+1
          batch_size: "10"
          learning_rate: 2e-3
          target_kl: None
          policy_kwargs:
            features_extractor_class: sb3_visgen.CNSNExtractor
            activation_fn: nn.ELU
            optimizer_kwargs: {weight_decay: 1e-4}
    """
    (tmp_path / "ppo_mine.yml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    main(["train", "-conf", str(tmp_path / "ppo_mine.yml"), "--env", "VisGen/Collect-v0", "-f", str(tmp_path)])
    model = Agent.find(tmp_path / "ppo" / "VisGen-Collect-v0_1").load()
    settings = model.policy.optimizer.param_groups[0]
    assert (model.num_timesteps, model.target_kl, settings["lr"], settings["weight_decay"]) == (10, None, 2e-3, 1e-4)
    assert model.policy.activation_fn is th.nn.ELU and any(isinstance(module, CNSN) for module in model.policy.modules())


@pytest.mark.parametrize("algo", ["sac", "drqv2"])
def test_a_replay_buffer_that_cannot_fit_is_refused(algo, tmp_path):
    size = int(1.2 * psutil.virtual_memory().available / (48 * 48 * 3) / (2 if algo == "sac" else 1))
    (config := tmp_path / f"{algo}_big.yml").write_text(f"default: {{policy: CnnPolicy, n_timesteps: 1, buffer_size: {size}}}")
    with pytest.raises(SystemExit, match=r"\d ?Gi?B.* Lower `buffer_size`"):
        main(["train", "-conf", str(config), "--env", "VisGen/CollectContinuous-v0", "-f", str(tmp_path)])


def test_an_unknown_config_lists_the_shipped_ones():
    with pytest.raises(SystemExit, match="ppo_cnsn, "):
        main(["train", "-conf", "ppo_cnns"])


def test_the_wheel_trains_from_its_own_configs(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"sb3_visgen/py.typed", "sb3_visgen/evaluation/page.html"} <= set(wheel.namelist())
        wheel.extractall(tmp_path)
    arguments = ["-conf", "ppo_cnsn", "--env", "VisGen/Collect-v0", "-n", 1, "-params", "n_envs:4", "n_epochs:1"]
    assert str(tmp_path / "sb3_visgen" / "zoo_configs") in run_python("-m", "sb3_visgen", "train", *arguments, cwd=tmp_path)
