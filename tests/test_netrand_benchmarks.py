"""The tasks of the Network Randomization paper."""

from collections import deque

import gymnasium as gym
import numpy as np
import pytest

from sb3_visgen.envs import make_vec_env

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


def maze_expert(maze):
    """Turn to the next cell of a shortest path, and go."""
    goal, start = tuple(maze.goal.astype(int)), tuple(maze.position.astype(int))
    towards, frontier = {goal: goal}, deque([goal])
    while start not in towards:
        x, y = cell = frontier.popleft()
        for neighbour in [(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)]:
            if not maze.walls[neighbour] and neighbour not in towards:
                towards[neighbour] = cell
                frontier.append(neighbour)
    dx, dy = np.array(towards[start]) + 0.5 - maze.position
    error = (np.arctan2(dy, dx) - maze.heading + np.pi) % (2 * np.pi) - np.pi
    return 0 if abs(error) < 0.1 else (4 if abs(error) > 0.4 else 6) + int(error < 0)


@pytest.mark.parametrize("split", ["train", "test"])
def test_maze_is_solvable_and_lasts_90_seconds(require, split):
    require(MAZE)
    with gym.make(MAZE, split=split, image_size=16) as env:
        env.reset(seed=0)
        maze, rewards, saw_goal = env.unwrapped, [], False
        for step in range(1, 1351):
            before = maze.position
            frame, reward, terminated, truncated, _ = env.step(maze_expert(maze))
            assert not terminated and truncated == (step == 1350) and not maze.walls[tuple(maze.position.astype(int))]
            assert (np.linalg.norm(maze.position - before) > 1) == (reward == 10)
            saw_goal |= np.linalg.norm(maze.position - maze.goal) < 0.8 and frame[9, 8, 0] > 2 * int(frame[9, 8, 1])
            rewards.append(reward)
    assert sum(rewards) >= 150 and saw_goal


def lift_expert(lift, step):
    """Move the open hand over the block, lower it, close it, and raise it."""
    import mujoco

    physics = lift.physics
    site = physics.model.ptr.site("jaco_arm/jaco_hand/pinchsite").id
    target = lift.block_position + np.array([0, 0, 0.0 if 50 <= step < 110 else 0.1])
    position, rotation = np.zeros((2, 3, physics.model.nv))
    mujoco.mj_jacSite(physics.model.ptr, physics.data.ptr, position, rotation, site)
    tilt = np.cross(physics.data.site_xmat[site].reshape(3, 3)[:, 2], (0, 0, -1))
    wanted = np.concatenate([4 * (target - physics.data.site_xpos[site]), 2 * tilt])
    joints = np.linalg.lstsq(np.vstack([position, rotation])[:, :6], wanted, rcond=1e-2)[0] / lift._action_scale[:6]
    return np.concatenate([joints / max(np.abs(joints).max(), 1), [-0.5 if step < 90 else 0.5] * 3])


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
