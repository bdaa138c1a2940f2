"""List the benchmarks, and picture their splits."""

import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_visgen.envs.registry import BENCHMARKS, find
from sb3_visgen.observations.pictures import captioned_grid, newest_frame

_SHEET_COLUMNS = 5
_ONE_OF_EACH = ("/Collect-v0", "/DMC-walker-walk", "/Procgen-jumper", "/CoinRun", "/Maze", "/Lift")


def _matching(patterns: Sequence[str]) -> list[str]:
    ids = []
    for pattern in patterns:
        matches = [env_id for env_id in BENCHMARKS if pattern.lower() in env_id.lower()]
        if not matches:
            find(pattern)  # It raises, and names the nearest id.
        ids += matches
    return list(dict.fromkeys(ids))


def print_list(patterns: Sequence[str]) -> None:
    """Print the ids that contain one of the patterns, or else all, with their splits and what they still need."""
    for _, group in itertools.groupby(_matching(patterns or [""]), key=lambda env_id: BENCHMARKS[env_id].env_class):
        names = list(group)
        benchmark = BENCHMARKS[names[0]]
        print(textwrap.fill("  ".join(names), 110, break_on_hyphens=False))
        print(f"    splits: {', '.join(benchmark.splits)}")
        problems = [f"missing {problem}" for problem in benchmark.requirements.missing()]
        if benchmark.requirements.server:
            problems.append(f"needs {benchmark.requirements.server}")
        for line in problems or ["ready"]:
            print(f"    {line}")
        print()


def _sheet_row(env_id: str, seed: int, env_kwargs: dict[str, Any]) -> list[tuple[str, np.ndarray]]:
    """One frame of each split, then further episodes of the last split until the row is full."""
    splits = BENCHMARKS[env_id].splits
    row: list[tuple[str, np.ndarray]] = []
    for split in splits:
        n_episodes = max(_SHEET_COLUMNS - len(row), 1) if split == splits[-1] else 1
        with gym.make(env_id, split=split, **env_kwargs) as env:
            for episode in range(n_episodes):
                frame = newest_frame(env.reset(seed=seed + episode)[0], env.observation_space)
                if frame is None:
                    return []
                row.append((f"{env_id.removeprefix('VisGen/')}\n{split}", frame))
    return row


def save_sheet(patterns: Sequence[str], path: Path, seed: int, env_kwargs: dict[str, Any]) -> None:
    """Picture the ids that contain one of the patterns, or else one of each family."""
    rows = []
    for env_id in _matching(patterns or _ONE_OF_EACH):
        needs = BENCHMARKS[env_id].requirements
        if needs.missing() or (needs.server and "port" not in env_kwargs):
            hint = " (name its server with --env-kwargs port:...)" if needs.server else ""
            print(f"Not pictured: {env_id}{hint}")
            continue
        row = _sheet_row(env_id, seed, env_kwargs)
        rows += [row[start : start + _SHEET_COLUMNS] for start in range(0, len(row), _SHEET_COLUMNS)]
    if not rows:
        raise ValueError("None of these environments has a picture to show.")
    path.parent.mkdir(parents=True, exist_ok=True)
    captioned_grid(rows).save(path)
