"""
Make the stock PPO pixel agents that benchmarks/front_ends.py starts from.

Learning these tasks from pixels takes a day on a CPU, so the agent is cloned, on clean frames only, from an expert that
reads the simulator's state: SAC on DMC, and a script on the rest.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from arm import ShortLift, grasp_the_block
from dots import Dots, dodge_the_decoys
from maze_walk import follow_the_open_way, short_maze
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tasks import TASKS, policy_name

from sb3_visgen.devices import has_fast_bfloat16
from sb3_visgen.observations.entries import map_entries, take_rows, to_entries
from sb3_visgen.optimizers.soap import Soap

Expert = Callable[[gym.Env, dict[str, Any]], np.ndarray]

ENVS = TASKS | {"lift": ShortLift, "dots": Dots, "maze": short_maze}
SAC_RUNS: dict[str, tuple[int, dict[str, Any]]] = {
    "cartpole": (20_000, dict(batch_size=128, n_steps=2)),
    "walker": (50_000, dict(batch_size=256, tau=0.01, n_steps=2, ent_coef="auto_0.1")),
}
# Rounds of DAgger, and updates in each
CLONE_RUNS = {"cartpole": (8, 750), "walker": (16, 1000), "car": (8, 750), "lift": (6, 1000)}
CLONE_RUNS |= {"dots": (20, 400), "maze": (12, 500)}
FRAMES_PER_ROUND = 3000
# Where a clone is not SB3's default network
NETWORKS: dict[str, dict[str, Any]] = {
    "lift": dict(features_extractor_kwargs=dict(cnn_output_dim=128), net_arch=[128, 128]),
    "dots": dict(features_extractor_kwargs=dict(features_dim=256), net_arch=[128]),
    "maze": dict(features_extractor_kwargs=dict(features_dim=256)),
}


def follow_the_road(env: gym.Env, info: dict[str, Any]) -> np.ndarray:
    """Steer at a point of the centre line ahead, and slow down for bends."""
    game: Any = env.unwrapped
    hull, track = game.car.hull, np.array(game.track)[:, 2:]
    nearest, speed = np.linalg.norm(track - hull.position, axis=1).argmin(), np.linalg.norm(hull.linearVelocity)
    near, far = (np.arctan2(*hull.GetLocalPoint(tuple(track[(nearest + n) % len(track)]))) for n in (4, 8))
    wanted_speed = 75 - 30 * min(abs(far) / 0.6, 1)
    pedal = np.clip((wanted_speed - speed) / 20, -0.7, 0.6 * max(1 - 3 * abs(near), 0.15))
    return np.array([np.clip(0.7 * near, -1, 1), pedal])


SCRIPTS: dict[str, Expert] = {
    "car": follow_the_road,
    "lift": grasp_the_block,
    "dots": dodge_the_decoys,
    "maze": follow_the_open_way,
}


def state_expert(task: str, folder: Path, seed: int) -> Expert:
    path = folder / f"{task}_state.zip"
    if not path.is_file():
        env, (steps, settings) = TASKS[task](from_pixels=False), SAC_RUNS[task]
        fused = {"optimizer_kwargs": {"fused": True}}
        model = SAC("MlpPolicy", env, 1e-3, gamma=0.98, learning_starts=2000, policy_kwargs=fused, seed=seed, **settings)
        model.learn(steps).save(path)
    expert = SAC.load(path)
    return lambda env, info: expert.predict(info["state"], deterministic=True)[0]


def clone_settings(task: str) -> dict[str, Any]:
    return dict(n_steps=64, policy_kwargs=dict(log_std_init=-1.5, **NETWORKS.get(task, {})))


def clone(task: str, folder: Path, seed: int) -> PPO:
    """DAgger: the expert acts in the first round and the clone in the others, with noise. The expert labels."""
    expert = SCRIPTS.get(task) or state_expert(task, folder, seed)
    env, rng, (n_rounds, n_updates) = ENVS[task](), np.random.default_rng(seed), CLONE_RUNS[task]
    model = PPO(policy_name(env.observation_space), env, seed=seed, device="cpu", **clone_settings(task))
    policy, n_frames = model.policy, n_rounds * FRAMES_PER_ROUND
    soap, optimizer = Soap(policy.parameters()), th.optim.Adam(policy.parameters(), fused=True)
    schedule = th.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=n_rounds * n_updates, pct_start=0.1)
    obs, info = env.reset(seed=seed)
    frames = map_entries(partial(_empty_rows, n_frames), policy.obs_to_tensor(obs)[0])
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    labels = th.empty(n_frames, *env.action_space.shape, dtype=th.long if is_discrete else th.float)
    loss_of = th.nn.CrossEntropyLoss() if is_discrete else th.nn.SmoothL1Loss(beta=0.2)
    for start in range(0, n_frames, FRAMES_PER_ROUND):
        for row in range(start, end := start + FRAMES_PER_ROUND):
            for key, value in to_entries(policy.obs_to_tensor(obs)[0]).items():
                to_entries(frames)[key][row] = value[0]
            labels[row] = th.tensor(expert(env, info))
            action = model.predict(obs, deterministic=True)[0] if start else labels[row].numpy()
            noise = 0.0 if task == "car" and row // 500 % 3 else 0.15  # With noise, the car never reaches its full speed.
            obs, _, terminated, truncated, info = env.step(_disturb(action, env.action_space, noise, rng))
            if terminated or truncated:
                obs, info = env.reset()
        for rows in th.randint(end, (n_updates, 64)):
            with th.autocast("cpu", th.bfloat16, enabled=has_fast_bfloat16(model.device)):
                features = policy.extract_features(take_rows(frames, rows))
            loss = loss_of(policy.action_net(policy.mlp_extractor.forward_actor(features.float())), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            soap.step(0.6 * optimizer.param_groups[0]["lr"])  # Smaller steps than robustify's, for precise control
            optimizer.step()
            schedule.step()
    return model


def _disturb(action: np.ndarray, space: gym.Space, noise: float, rng: np.random.Generator) -> Any:
    """:param noise: The share of random actions if they are discrete, and otherwise a standard deviation"""
    if isinstance(space, gym.spaces.Discrete):
        return rng.integers(space.n) if rng.random() < noise else action
    return (action + rng.normal(0, noise, action.shape)).clip(-1, 1)


def _empty_rows(count: int, like: th.Tensor) -> th.Tensor:
    layout = th.channels_last if like.ndim == 4 else th.contiguous_format
    return th.empty(count, *like.shape[1:], dtype=like.dtype, memory_format=layout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=CLONE_RUNS, default=CLONE_RUNS)
    parser.add_argument("-f", "--folder", type=Path, default=Path("teachers"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    th.set_num_threads(1)
    for task in args.tasks:
        model = clone(task, args.folder, args.seed)
        model.save(args.folder / f"{task}.zip")
        print(f"{task}: {evaluate_policy(model, make_vec_env(ENVS[task], seed=1), 10)[0]:.4g} over 10 episodes", flush=True)


if __name__ == "__main__":
    main()
