"""Measure what Procgen's Starpilot pays a player who never looks at the picture."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_visgen.envs import make_vec_env

ENV_ID = "VisGen/Procgen-starpilot-v0"
BACK_AND_DOWN, BACK_AND_UP, FIRE = 0, 2, 9
# Each step draws one entry. The second list was the best of four on the training levels.
POLICIES = {"random": list(range(15)), "blind": [FIRE, FIRE, FIRE, BACK_AND_DOWN, BACK_AND_UP]}


class BlindPolicy:
    def __init__(self, actions: list[int], seed: int) -> None:
        self.actions, self.rng = actions, np.random.default_rng(seed)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        return self.rng.choice(self.actions, len(observation)), None


def mean_return(policy: str, split: str, seed: int, episodes: int) -> float:
    with closing(make_vec_env(ENV_ID, split, n_envs=20, seed=seed)) as env:
        returns, _ = evaluate_policy(BlindPolicy(POLICIES[policy], seed), env, episodes, return_episode_rewards=True)
    return round(float(np.mean(returns)), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=500, help="for each seed and split")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("blind_starpilot.csv"))
    args = parser.parse_args()
    cases = [(policy, split, seed, args.episodes) for policy in POLICIES for split in ("train", "test") for seed in args.seeds]
    table = pd.DataFrame(cases, columns=["policy", "split", "seed", "episodes"])
    table["return"] = [mean_return(*case) for case in cases]
    table.to_csv(args.output, index=False, lineterminator="\n")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
