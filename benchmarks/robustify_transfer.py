"""Get a pixel agent cheaply on a task that robustify was not tuned on, and measure it before and after."""

import argparse
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO, SAC

from sb3_visgen import evaluate_generalization, robustify
from sb3_visgen.envs import make_vec_env

CARTPOLE, COINRUN = "VisGen/DMC-cartpole-swingup-v0", "VisGen/CoinRun-Small-v0"
PIXELS = {"image_size": 64, "fast_render": True}


def cartpole_agent(seed: int) -> PPO:
    """Train SAC on states, and distil it into a pixel policy with no colour augmentation."""
    states = gym.make(CARTPOLE, from_pixels=False)
    teacher = SAC("MlpPolicy", states, learning_rate=1e-3, batch_size=128, policy_kwargs={"net_arch": [128, 128]}, seed=seed)
    teacher.learn(12_000)
    pixels = gym.make(CARTPOLE, **PIXELS)
    student = PPO("CnnPolicy", pixels, policy_kwargs={"log_std_init": -2}, seed=seed)
    settings = {"augmentation": {"shift": {"pad": 1}}, "n_states": 10_000, "n_eval_episodes": 5, "seed": seed}
    return robustify(teacher, pixels, 4000, student=student, teacher_observation="state", **settings)


def coinrun_agent(seed: int) -> PPO:
    """PPO on NatureCNN. Uniform actions almost never reach the coin, so it first imitates lucky runs of a blind policy."""
    env, rng = make_vec_env(COINRUN, n_envs=32, seed=seed), np.random.default_rng(seed)
    episodes: list[list[tuple[np.ndarray, int]]] = [[] for _ in range(env.num_envs)]
    lucky, obs = [], env.reset()
    for actions in rng.choice([7, 8, 4], size=(5000, env.num_envs), p=[0.4, 0.3, 0.3]):  # Right, with a jump, and nothing
        for episode, frame, action in zip(episodes, obs, actions, strict=True):
            episode.append((frame.transpose(2, 0, 1).copy(), action))
        obs, rewards, dones, _ = env.step(actions)
        for index in np.flatnonzero(dones):
            lucky += episodes[index] if rewards[index] else []
            episodes[index] = []

    model = PPO("CnnPolicy", env, n_steps=64, batch_size=256, n_epochs=3, learning_rate=2e-4, ent_coef=0.003, seed=seed)
    frames, actions = (th.tensor(np.array(column)) for column in zip(*lucky, strict=True))
    for rows in th.randint(len(frames), (3000, 64)):
        model.policy.optimizer.zero_grad()
        (-model.policy.evaluate_actions(frames[rows], actions[rows])[1].mean()).backward()
        model.policy.optimizer.step()
    return model.learn(100_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["cartpole", "coinrun"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=Path("logs"), help="keeps the plain agent and the results")
    args = parser.parse_args()
    th.set_num_threads(1)
    cartpole = args.task == "cartpole"
    env_id, env_kwargs, episodes = (CARTPOLE, PIXELS, 10) if cartpole else (COINRUN, {}, 150)

    path = args.folder / f"{args.task}_{args.seed}.zip"
    if not path.is_file():
        (cartpole_agent if cartpole else coinrun_agent)(args.seed).save(path)
    plain = PPO.load(path)
    # On one fixed level, deterministic actions would make every episode of a background the same.
    evaluate = partial(
        evaluate_generalization, envs=env_id, n_eval_episodes=episodes, deterministic=cartpole, env_kwargs=env_kwargs
    )
    print(before := evaluate(plain), flush=True)
    start = time.perf_counter()
    robust = robustify(plain, make_vec_env(env_id, n_envs=1 if cartpole else 10, env_kwargs=env_kwargs), 6000, seed=args.seed)
    print(f"robustify took {time.perf_counter() - start:.0f} s")
    print(after := evaluate(robust))
    before.save(args.folder / f"{args.task}_{args.seed}_before.json")
    after.save(args.folder / f"{args.task}_{args.seed}_after.json")


if __name__ == "__main__":
    main()
