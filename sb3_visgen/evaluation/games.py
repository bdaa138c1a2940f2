"""
Tell which rows of a ``VecEnv`` are agents of one game.

Their episodes are not independent, so together they count as one episode.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_visgen.envs.vec_layers import innermost
from sb3_visgen.evaluation.episodes import Episode

# The rows of each game
Games = list[list[int]]


def declared_games(venv: VecEnv) -> Games:
    """Those that SuperSuit has put side by side, or else one for each row."""
    pool = innermost(venv)
    if hasattr(pool, "vec_envs"):
        starts = list(itertools.accumulate((game.num_envs for game in pool.vec_envs), initial=0))
    elif hasattr(pool, "idx_starts"):  # Its games are in other processes, and those of one process count as one.
        starts = list(pool.idx_starts)
    elif hasattr(pool, "par_env"):
        starts = [0, venv.num_envs]
    else:
        starts = list(range(venv.num_envs + 1))
    return [list(range(start, end)) for start, end in itertools.pairwise(starts)]


def join_twins(venv: VecEnv, games: Games, episodes: Sequence[Sequence[Episode]]) -> Games:
    """
    Join the games of a pool whose first episodes have ended at the same step, with the same score or its negative.

    Round scores, such as counts of points, often agree by chance, and so prove nothing.
    """
    if isinstance(innermost(venv), DummyVecEnv | SubprocVecEnv):
        return games
    joined: dict[object, list[int]] = {}
    for rows in games:
        first = episodes[rows[0]][0] if episodes[rows[0]] else None
        if first is None or np.isclose(first.score, round(first.score, 2), rtol=1e-6, atol=1e-5):
            joined[rows[0]] = rows
        else:
            joined.setdefault((first.length, abs(first.score)), []).extend(rows)
    return list(joined.values())


def game_episode(agents: Sequence[Episode]) -> Episode:
    """Its score is the mean of theirs, and it is a success if it is one for all that say."""
    successes = [agent.success for agent in agents if agent.success is not None]
    score = sum(agent.score for agent in agents) / len(agents)
    return Episode(score, max(agent.length for agent in agents), all(successes) if successes else None)
