"""The tasks of the Network Randomization paper."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.solvable import lift_expert, maze_expert
from sb3_visgen.envs import make_vec_env

pytestmark = pytest.mark.slow
SMALL, LARGE, MAZE, LIFT = (f"VisGen/{name}-v0" for name in ("CoinRun-Small", "CoinRun-Large", "Maze", "Lift"))


def test_blind_policies_fail_coinrun_small(require):
    require(SMALL)
    venv, rng = make_vec_env(SMALL, n_envs=16, seed=0), np.random.default_rng(0)
    for actions in ([7], [8], [7, 8], [7, 7, 7, 8], [7, 8, 4]):  # Right, right with a jump, and nothing
        venv.reset()
        successes = []
        for _ in range(250):
            _, _, dones, infos = venv.step(rng.choice(actions, 16))
            successes += [infos[index]["is_success"] for index in np.flatnonzero(dones)]
        assert sum(successes) <= 0.25 * len(successes)
    venv.close()


def test_coinrun_small_changes_only_the_background_and_by_episode(require):
    require(SMALL)
    with gym.make(SMALL) as seen, gym.make(SMALL, split="test") as unseen:
        frames = [seen.reset(seed=0)[0], unseen.reset(seed=1)[0], unseen.reset()[0]]
        assert np.array_equal(seen.reset()[0], frames[0])
        assert len({frame.tobytes() for frame in frames}) == 3
        assert all(np.array_equal(frame[40:], frames[0][40:]) for frame in frames)  # The ground


def test_repeating_a_few_actions_equals_taking_them_one_by_one(require):
    require(SMALL)
    offered, rng, outcomes = [4, 7, 8], np.random.default_rng(0), set()
    venv = make_vec_env(SMALL, n_envs=4, seed=0, env_kwargs={"level": 202, "actions": offered, "action_repeat": 4})
    singles = [gym.make(SMALL, level=202) for _ in range(4)]
    assert venv.action_space.n == 3 and np.array_equal(venv.reset(), [env.reset()[0] for env in singles])
    for actions in rng.integers(3, size=(400, 4)):
        for env, action, frame, reward, done, info in zip(singles, actions, *venv.step(actions), strict=True):
            for _ in range(4):
                expected, gain, terminated, truncated, _ = env.step(offered[action])
                if terminated or truncated:
                    outcomes.add(info["is_success"])
                    env.reset()
                    break
            assert (reward, done) == (gain, terminated or truncated)
            assert np.array_equal(info.get("terminal_observation", frame), expected)
    assert outcomes == {True, False}
    for env in (venv, *singles):
        env.close()
    with pytest.raises(ValueError, match="from 0 to 14"):
        gym.make(SMALL, actions=[15])


def test_velocity_boxes_are_where_the_configs_mask_them(require):
    require(SMALL)
    with gym.make(SMALL) as boxes, gym.make(SMALL, paint_vel_info=False) as plain:
        rows, columns = (boxes.reset(seed=0)[0] != plain.reset(seed=0)[0]).any(-1).nonzero()
        assert (rows.min(), columns.min(), rows.max() + 1, columns.max() + 1) == (0, 0, 13, 26)
        assert boxes.step(7)[0][0, 0, 0] > boxes.reset()[0][0, 0, 0]


def test_coinrun_large_shares_no_level_and_no_theme(require):
    require(LARGE)
    found = {}
    for split in ("train", "test"):
        venv = make_vec_env(LARGE, split, n_envs=200, seed=0)
        frames = venv.reset()
        found[split] = {info["level_seed"] for info in venv.reset_infos}, {frame[48:].tobytes() for frame in frames}
        venv.close()
    assert max(found["train"][0]) < 500 <= min(found["test"][0]) and 1400 < max(found["test"][0]) < 1500
    assert not found["train"][1] & found["test"][1]


@pytest.mark.parametrize(("env_id", "sizes"), [(MAZE, (1, 16, 36)), (LIFT, (1, 25, 5))])
def test_numbers_of_looks(require, env_id, sizes):
    require(env_id)
    looks = []
    for split in ("train", "domain_randomization", "test"):
        with gym.make(env_id, split=split, image_size=16) as env:
            env = env.unwrapped
            found = set()
            for seed in range(300 if env_id == MAZE else 0):
                env.reset(seed=seed)
                found.add(tuple(env.look.items()))
            looks.append(found or {tuple(enumerate(look)) for look in env.looks})
    assert tuple(map(len, looks)) == sizes and looks[0] < looks[1]
    assert not {part for look in looks[1] for part in look} & {part for look in looks[2] for part in look}


@pytest.mark.parametrize("split", ["train", "test"])
def test_maze_is_solvable_and_lasts_90_seconds(require, split):
    require(MAZE)
    with gym.make(MAZE, split=split, image_size=16) as env:
        env.reset(seed=0)
        maze, rewards, saw_goal = env.unwrapped, [], False
        for step in range(1, 1351):
            before = maze.position
            frame, reward, terminated, truncated, _ = env.step(maze_expert(maze, step))
            assert not terminated and truncated == (step == 1350) and not maze.walls[tuple(maze.position.astype(int))]
            assert (np.linalg.norm(maze.position - before) > 1) == (reward == 10)
            saw_goal |= np.linalg.norm(maze.position - maze.goal) < 0.8 and frame[9, 8, 0] > 2 * int(frame[9, 8, 1])
            rewards.append(reward)
    assert sum(rewards) >= 150 and saw_goal


@pytest.mark.parametrize("size", [7, 9, 31])
def test_maze_has_the_size_asked_for_and_starts_away_from_its_goal(require, size):
    require(MAZE)
    for layout in range(3):
        with gym.make(MAZE, size=size, layout=layout, image_size=16) as env:
            maze = env.unwrapped
            assert maze.walls.shape == (size, size)
            for seed in range(10):
                env.reset(seed=seed)
                assert np.linalg.norm(maze.position - maze.goal) >= 1 and not maze.walls[tuple(maze.position.astype(int))]


@pytest.mark.parametrize("size", [5, 10, 33])
def test_maze_refuses_other_sizes(size):
    with pytest.raises(ValueError, match=f"odd number of cells from 7 to 31, but it is {size}"):
        gym.make(MAZE, size=size)


@pytest.mark.parametrize("split", ["train", "test"])
def test_lift_is_solvable_and_lasts_250_steps(require, split):
    require(LIFT)
    with gym.make(LIFT, split=split, image_size=16) as env:
        env.reset(seed=0)
        steps = [env.step(lift_expert(env.unwrapped, step)) for step in range(250)]
    assert [step[3] for step in steps] == [False] * 249 + [True]
    assert steps[10][1] < 0.01 and not steps[10][4]["is_success"]
    assert steps[-1][1] > 0.9 and steps[-1][4]["is_success"]


def test_cartpole_ranges():
    train, test = (gym.make("VisGen/CartPole-Dynamics-v0", split=split).unwrapped for split in ("train", "test"))
    stock = gym.make("CartPole-v1").unwrapped
    assert np.array_equal(train.reset(seed=0)[0], stock.reset(seed=0)[0]) and np.array_equal(
        train.step(1)[0], stock.step(1)[0]
    )
    draws = []
    for seed in range(300):
        test.reset(seed=seed)
        draws.append((test.force_mag, test.length, test.masspole))
        assert test.total_mass == 1 + test.masspole and test.polemass_length == test.masspole * test.length
    for values, edges in zip(np.transpose(draws), [(1, 5, 15, 20), (0.05, 0.25, 0.75, 1), (0.01, 0.05, 0.5, 1)], strict=True):
        assert set(np.digitize(values, edges)) == {1, 3}


@pytest.mark.parametrize(("split", "masses"), [("train", {1, 2, 3, 4, 5}), ("test", {6, 7, 8})])
def test_hopper_masses(require, split, masses):
    require("VisGen/Hopper-Dynamics-v0")
    env, found = gym.make("VisGen/Hopper-Dynamics-v0", split=split), set()
    for seed in range(50):
        env.reset(seed=seed)
        found.add(env.unwrapped._env.model.body("torso").mass.item())
    assert found == masses
