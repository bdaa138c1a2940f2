"""``sb3-visgen envs``."""

import argparse
import itertools
import textwrap
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_visgen.cli.arguments import add_env_kwargs
from sb3_visgen.envs.registry import BENCHMARKS, find
from sb3_visgen.observations.pictures import captioned_grid, newest_frame

_SHEET_COLUMNS = 5
_ONE_OF_EACH = ("/Collect-v0", "/DMC-walker-walk", "/Procgen-jumper", "/CoinRun", "/Maze", "/Lift")


def _matching(patterns: list[str] | tuple[str, ...]) -> list[str]:
    ids = []
    for pattern in patterns:
        matches = [env_id for env_id in BENCHMARKS if pattern.lower() in env_id.lower()]
        if not matches:
            find(pattern)
        ids += matches
    return list(dict.fromkeys(ids))


def _print_list(ids: list[str]) -> None:
    for _, group in itertools.groupby(ids, key=lambda env_id: BENCHMARKS[env_id].env_class):
        names = list(group)
        benchmark = BENCHMARKS[names[0]]
        print(textwrap.fill("  ".join(names), 110, break_on_hyphens=False))
        print(f"    splits: {', '.join(benchmark.splits)}")
        problems = [f"missing {problem}" for problem in benchmark.requirements.missing()]
        if benchmark.requirements.server:
            problems.append(f"needs {benchmark.requirements.server}")
        print("".join(f"    {line}\n" for line in problems or ["ready"]))


def _sheet_row(env_id: str, seed: int, env_kwargs: dict[str, Any]) -> list[tuple[str, np.ndarray]]:
    """One frame of each split, then further episodes of the last split until the row is full."""
    splits = BENCHMARKS[env_id].splits
    row: list[tuple[str, np.ndarray]] = []
    for split in splits:
        with gym.make(env_id, split=split, **env_kwargs) as env:
            for episode in range(max(_SHEET_COLUMNS - len(row), 1) if split == splits[-1] else 1):
                frame = newest_frame(env.reset(seed=seed + episode)[0], env.observation_space)
                if frame is None:
                    return []
                row.append((f"{env_id.removeprefix('VisGen/')}\n{split}", frame))
    return row


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-visgen envs", description="List environments, their splits and their needs.")
    parser.add_argument("patterns", nargs="*", help="only ids that contain one of these")
    parser.add_argument("--sheet", type=Path, metavar="PNG", help="save a picture of each split (default: one id per family)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the pictured episodes")
    add_env_kwargs(parser)
    args = parser.parse_args(argv)
    _print_list(_matching(args.patterns or [""]))
    if args.sheet:
        rows = []
        for env_id in _matching(args.patterns or _ONE_OF_EACH):
            needs = BENCHMARKS[env_id].requirements
            if needs.missing() or (needs.server and "port" not in args.env_kwargs):
                print(f"Not pictured: {env_id}" + (" (name its server with --env-kwargs port:...)" if needs.server else ""))
            elif row := _sheet_row(env_id, args.seed, args.env_kwargs):
                rows += [row[start : start + _SHEET_COLUMNS] for start in range(0, len(row), _SHEET_COLUMNS)]
        if not rows:
            raise ValueError("None of these environments has a picture to show.")
        args.sheet.parent.mkdir(parents=True, exist_ok=True)
        captioned_grid(rows).save(args.sheet)
        print(f"Saved {args.sheet}")
