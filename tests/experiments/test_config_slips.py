"""A config as people type it trains the same run as a clean one, or is refused with the cause."""

import gymnasium as gym
import pytest

from sb3_visgen.experiments.runs.agents import Agent
from tests.support.commands import COLLECT, run

pytestmark = pytest.mark.slow
ENTRY = "{policy: MlpPolicy, n_timesteps: 4, n_steps: 4, batch_size: 4, n_epochs: 1, %s}"


def train(folder, text, *arguments, env="CartPole-v1", encoding="utf-8"):
    (folder / "ppo_mine.yml").write_text(text, encoding=encoding)
    run("train", "-conf", folder / "ppo_mine.yml", "--env", env, "-f", folder, "--eval-freq", -1, *arguments)
    (path,) = (folder / "ppo").iterdir()
    return Agent.find(path)


def entry(settings):
    return "default: " + ENTRY % settings


@pytest.mark.parametrize("key", ["cartpole-v1", "CARTPOLE-V1", "' CartPole-v1 '"])
def test_a_miscased_env_id_is_that_env_s_entry(key, tmp_path):
    assert train(tmp_path, f"{entry('gamma: 0.5')}\n{key}: {ENTRY % 'gamma: 0.7'}").load().gamma == 0.7


@pytest.mark.parametrize("key", ["Collect-v0", "VisGen/Collect", "visgen-collect-v0", "VisGen/Colect-v0"])
def test_an_id_that_is_nearly_right_is_refused(key, tmp_path):
    with pytest.raises(SystemExit, match=f"one for the unknown {key}"):
        train(tmp_path, f"{entry('env_kwargs: {image_size: 24}')}\n{key}: {ENTRY % ''}", env=COLLECT)


@pytest.mark.parametrize("text", ["false", "False", "FALSE", "no", "off", "0"])
def test_a_quoted_false_is_false(text, tmp_path):
    settings = f"env_kwargs: {{continuous: '{text}', image_size: '24'}}, normalize: '{text}', normalize_advantage: '{text}'"
    agent = train(tmp_path, entry(settings), env=COLLECT)
    model = agent.load()
    assert isinstance(model.action_space, gym.spaces.Discrete) and model.observation_space.shape == (3, 24, 24)
    assert agent.statistics is None and model.normalize_advantage is False


def test_a_quoted_false_is_false_at_any_depth_but_text_stays_text(tmp_path):
    def make(mode: str = "on", **kwargs):
        return gym.make("CartPole-v1")

    gym.register("Worded-v0", make)
    settings = "policy_kwargs: {ortho_init: 'false'}, env_kwargs: {mode: 'false', other: 'false'}"
    agent = train(tmp_path, entry(settings), env="Worded-v0")
    assert agent.load().policy.ortho_init is False and agent.env_kwargs == {"mode": "false", "other": False}


def test_a_quoted_number_is_a_number_at_any_depth(tmp_path):
    settings = "policy_kwargs: {net_arch: ['3']}, normalize: {clip_reward: '2.5'}, "
    config = train(tmp_path, entry(settings + "env_wrapper: [gymnasium.wrappers.TimeLimit: {max_episode_steps: '2'}]")).config
    assert config["policy_kwargs"] == {"net_arch": [3]} and config["normalize"] == {"clip_reward": 2.5}
    assert config["env_wrapper"] == [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("gamma: ", "`gamma` .* has no value"),
        ("learning_rate: ''", "`learning_rate` .* has no value"),
        ("n_envs: ", "`n_envs` .* has no value"),
        ("normalize_advantage: ", "`normalize_advantage` .* has no value"),
        ("policy_kwargs: {activation_fn: }", "`policy_kwargs.activation_fn` has no value"),
        ("env_wrapper: [gymnasium.wrappers.TimeLimit: ]", "`env_wrapper.gymnasium.wrappers.TimeLimit` has no value"),
        ("env_kwargs: {sutton_barto_reward: maybe}", "`sutton_barto_reward` .* must be true or false"),
        ("gamma: [0.9]", "`gamma` .* must be a number"),
        ("env_kwargs: 3", "`env_kwargs` .* must map"),
    ],
)
def test_an_empty_or_meaningless_value_is_named(settings, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        train(tmp_path, entry(settings))


def test_an_optional_value_may_be_empty(tmp_path):
    keys = "target_kl policy_kwargs env_kwargs monitor_kwargs callback env_wrapper vec_env_wrapper normalize frame_stack"
    assert train(tmp_path, entry(", ".join(f"{key}: " for key in keys.split()))).load().num_timesteps == 4


def test_a_no_break_space_is_named(tmp_path):
    with pytest.raises(SystemExit, match="no-break spaces"):
        train(tmp_path, "default:\n  policy:\xa0MlpPolicy\n  n_timesteps: 4")


def test_a_config_saved_as_utf_16(tmp_path):
    assert train(tmp_path, entry("gamma: 0.5"), encoding="utf-16").load().gamma == 0.5


def test_a_linear_schedule_may_end_above_zero(tmp_path):
    model = train(tmp_path, entry("learning_rate: lin_5e-4_0.0003, clip_range: lin_0.2")).load()
    assert [model.lr_schedule(left) for left in (1, 0.25, 0)] == pytest.approx([5e-4, 3.5e-4, 3e-4])
    assert model.clip_range(0.5) == pytest.approx(0.1)


def test_the_zoo_s_flags_take_text_without_quotes(tmp_path, capsys):
    flags = ["--env-kwargs", "split:color_easy", "-params", "learning_rate:lin_0.5", "--env-kwargs", "image_size:24"]
    agent = train(tmp_path, entry(""), *flags, "-params", "clip_range:'lin_0.4'", env=COLLECT)
    assert agent.env_kwargs == {"split": "color_easy", "image_size": 24}
    assert (agent.load().lr_schedule(0.5), agent.load().clip_range(0.5)) == (0.25, 0.2)
    run("enjoy", "--algo", "ppo", "--env", COLLECT, "-f", tmp_path, "--no-render", "-n", 200, "--env-kwargs", "split:train")
    assert "Episode Reward" in capsys.readouterr().out
