"""What every environment id promises. CARLA's turn is in test_carla.py."""

import os
from functools import partial
from importlib.machinery import ModuleSpec

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_visgen.cli import main
from sb3_visgen.envs import make_vec_env, requirements, splits
from sb3_visgen.envs.registry import BENCHMARKS
from tests.support.env_checks import check_env, pixels, rollout
from tests.support.models import run_python

pytestmark = pytest.mark.slow
IDS = [env_id for env_id in BENCHMARKS if "Carla" not in env_id]
FAMILIES = [
    f"VisGen/{name}-v0"
    for name in [
        "Catch",
        "Collect",
        "DMC-walker-walk",
        "Procgen-jumper",
        "CoinRun-Small",
        "CoinRun-Large",
        "Maze",
        "Lift",
        "CartPole-Dynamics",
        "Hopper-Dynamics",
    ]
]
# The 51 DMC tasks share their splits' code, so each takes one split in turn. `--every-split` checks all 663.
CASES = [
    pytest.param(env_id, split, marks=[pytest.mark.every_split] if "DMC" in env_id and (index + turn) % 13 else [])
    for index, env_id in enumerate(IDS)
    for turn, split in enumerate(splits(env_id))
]


def small(env_id):
    return dict(image_size=36, fast_render=True) if "DMC" in env_id else {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("env_id", "split"), CASES)
def test_checkers(require, env_id, split):
    require(env_id)
    check_env(partial(gym.make, env_id, split=split, **small(env_id)))


@pytest.mark.parametrize("env_id", FAMILIES)
def test_a_subprocess_plays_the_same_episode(require, env_id):
    require(env_id)
    split = splits(env_id)[-1]
    venv = make_vec_env(env_id, split, seed=3, env_kwargs=small(env_id), vec_env_cls=SubprocVecEnv)
    with gym.make(env_id, split=split, **small(env_id)) as env:
        action = env.action_space.sample()
        env.reset(seed=3)
        venv.reset()
        assert np.array_equal(pixels([env.step(action)[0]])[0], pixels([venv.step(np.array([action]))[0]])[0, 0])
    venv.close()
    assert venv.processes[0].exitcode == 0


@pytest.mark.parametrize(
    ("name", "steps", "unseen"),
    [
        ("Collect", 200, None),
        ("DMC-walker-walk", 10, None),
        ("CoinRun-Small", 200, None),
        ("CoinRun-Large", 1500, ["test_themes"]),
        ("Maze", 50, None),
        ("Lift", 10, None),
    ],
)
def test_visual_splits_change_pixels_but_not_rewards(require, name, steps, unseen):
    env_id = f"VisGen/{name}-v0"
    require(env_id)
    with gym.make(env_id, **small(env_id)) as seen:
        frames, rewards = rollout(seen, 1, steps)
        for split in unseen or splits(env_id)[1:]:
            with gym.make(env_id, split=split, **small(env_id)) as env:
                other_frames, other_rewards = rollout(env, 1, steps)
            assert other_rewards == rewards
            assert (pixels(frames) != pixels(other_frames)).mean() > 0.05
        assert np.array_equal(pixels(rollout(seen, 1, steps)[0]), pixels(frames))


def test_importing_loads_no_simulator():
    loaded = run_python("-c", "import sb3_visgen, sys; print(*sys.modules)").split()
    assert not {"envpool", "procgen", "mujoco", "dm_control", "carla", "labmaze", "av", "skimage", "rl_zoo3"} & set(loaded)


def test_headless_with_no_variable_set_and_dm_control_imported_first(require):
    require("VisGen/Maze-v0")
    script = "import dm_control.mujoco, gymnasium; print(gymnasium.make('sb3_visgen:VisGen/Maze-v0').reset()[0].std())"
    environment = {key: value for key, value in os.environ.items() if "GL" not in key and "DISPLAY" not in key}
    assert float(run_python("-c", script, env=environment)) > 5


def test_an_optimizer_can_be_made_after_rendering(require):
    require("VisGen/Maze-v0")
    script = "import stable_baselines3 as sb3; print(sb3.A2C('CnnPolicy', 'sb3_visgen:VisGen/Maze-v0').learn(5).num_timesteps)"
    assert int(run_python("-c", script)) == 5


AFTER_OTHER_RENDERING = """
import os
os.environ["MUJOCO_GL"] = "egl"
import gymnasium, mujoco
with mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 16, 16) as renderer:
    renderer.render()
    with gymnasium.make("sb3_visgen:VisGen/Hopper-Dynamics-v0", render_mode="rgb_array"):
        import triton
        print(renderer.render().shape)
"""


@pytest.mark.slow
def test_an_env_can_be_made_after_another_library_has_started_opengl(require):
    require("VisGen/Maze-v0"), require("triton")
    assert run_python("-c", AFTER_OTHER_RENDERING).strip() == "(16, 16, 3)"


@pytest.mark.parametrize("bundled", [False, True])
def test_the_system_needs_qt_only_if_envpool_brings_none(bundled, tmp_path, monkeypatch):
    (tmp_path / "envpool.libs").mkdir()
    (tmp_path / "envpool.libs" / ("libQt6Gui-4e4eb355.so.6" if bundled else "libEGL-48f73270.so.1")).touch()
    monkeypatch.setattr(requirements, "find_spec", lambda name: ModuleSpec(name, None, origin=f"{tmp_path}/{name}/x.py"))
    monkeypatch.setattr(requirements, "BACKEND", "envpool")
    assert requirements._procgen_needs_qt() != bundled


@pytest.mark.parametrize("env_id", [*FAMILIES, "VisGen/Carla-Highway-v0"])
def test_an_unknown_split_lists_the_valid_ones(env_id):
    for make in (gym.make, make_vec_env):
        with pytest.raises(ValueError, match=", ".join(splits(env_id))):
            make(env_id, split="unseen")


def test_an_unknown_task_lists_the_valid_ones():
    with pytest.raises(ValueError, match="VisGen/DMC-walker-walk-v0"):
        splits("VisGen/DMC-walker-wlak-v0")
    with pytest.raises(ValueError, match="stand, walk, run"):
        gym.make("VisGen/DMC-walker-walk-v0", task="fly")


def test_what_is_missing_comes_with_its_remedy(monkeypatch, capsys):
    monkeypatch.setattr(requirements, "find_spec", lambda name: None)
    monkeypatch.setattr(requirements, "has_library", lambda name: False)
    monkeypatch.setattr(requirements.sys, "platform", "linux")
    for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    main(["envs"])
    listing = capsys.readouterr().out
    assert all(env_id in listing for env_id in BENCHMARKS)
    assert all(text in listing for text in ('".[dmc]"', '".[procgen]"', '".[carla]"', "install libegl1", "CarlaUE4.sh"))
    monkeypatch.setenv("MUJOCO_GL", "glfw")
    with pytest.raises(ImportError, match=r"MUJOCO_GL=glfw.*MUJOCO_GL=egl"):
        gym.make("VisGen/Maze-v0")


def test_contact_sheet(tmp_path):
    main(["envs", "collect", "--sheet", str(tmp_path / "new" / "sheet.png")])
    sheet = np.asarray(Image.open(tmp_path / "new" / "sheet.png"))
    assert sheet.shape[1] > 5 * 168 and (sheet == (76, 178, 102)).all(-1).any()
