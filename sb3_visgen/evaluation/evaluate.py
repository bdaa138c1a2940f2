"""Returns on seen and unseen splits."""

import math
from collections.abc import Mapping
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from typing_extensions import Unpack

from sb3_visgen.adapters.specs import acting_spec, inherited_layout
from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.checks import as_count
from sb3_visgen.envs.vec_layers import attribute
from sb3_visgen.evaluation.clips import Clip
from sb3_visgen.evaluation.episodes import Scoreboard, keep_score
from sb3_visgen.evaluation.games import Games, declared_games, game_episode, join_twins
from sb3_visgen.evaluation.matching import unwrap_model
from sb3_visgen.evaluation.playing import open_matching_env, play, policy_of, preserve_training_state
from sb3_visgen.evaluation.predictors import AgentPredictor, as_player
from sb3_visgen.evaluation.results import GeneralizationResult, SplitResult
from sb3_visgen.evaluation.sources import Envs, default_n_envs, env_sources
from sb3_visgen.observations.options import Layout
from sb3_visgen.robust import Agent

# Atari's half hour, if the agent acts at every frame
STEP_LIMIT = 108_000
VIDEO_LENGTH = 125


def describe_env(venv: VecEnv) -> dict[str, Any]:
    """What tells one split from another: the env's id or class, its ``split``, and any ``VisualShift``."""
    inner = venv.get_attr("unwrapped", 0)[0] if isinstance(venv.unwrapped, DummyVecEnv) else None
    found = {name: venv.get_attr(name, 0)[0] for name in ("split", "visual_shift") if venv.has_attr(name)}
    name = getattr(attribute(venv, "spec"), "id", None) or type(inner or venv.unwrapped).__name__
    return {"env": name} | {key: str(value) for key, value in found.items()}


def _was_distilled_on(model: PolicyPredictor, venv: VecEnv) -> bool:
    envs_met = getattr(unwrap_model(model), "distilled_on", [])
    if not envs_met:
        return False
    identity = describe_env(venv)
    # An id or a class alone does not tell one look from another.
    return len(identity) > 1 and identity in envs_met


def _owing_rows(board: Scoreboard, games: Games, n_episodes: int) -> list[int]:
    """Each game owes a fixed number of episodes. Taking the first to finish would favour short ones."""
    owed = [len(range(index, n_episodes, len(games))) for index in range(len(games))]
    return [row for rows, count in zip(games, owed, strict=True) for row in rows if len(board.episodes[row]) < count]


def _run_episodes(
    model: PolicyPredictor,
    board: Scoreboard,
    n_episodes: int,
    seed: int,
    deterministic: bool,
    step_limit: int,
    clip: Clip,
    min_steps: int,
) -> SplitResult:
    games = declared_games(board)
    step_limit = max(step_limit, attribute(board, "_max_episode_steps") or 0)
    for n_steps, _ in enumerate(play(model, board, seed, deterministic), 1):
        clip.add_score(board)
        if not _owing_rows(board, games, n_episodes):
            games = join_twins(board, games, board.episodes)
        owing = _owing_rows(board, games, n_episodes)
        if not owing and (n_steps >= min_steps or not clip.frames):
            break
        if owing and board.steps[owing].max() >= step_limit:
            raise ValueError(
                f"An episode has not ended after {step_limit:,} steps. If the task has no end, give it one with "
                "gymnasium.wrappers.TimeLimit, which may also be longer than that."
            )
    return _split_result(board, games, n_episodes)


def _split_result(board: Scoreboard, games: Games, n_episodes: int) -> SplitResult:
    episodes = []
    for number in range(n_episodes):
        turn, game = divmod(number, len(games))
        episodes.append(game_episode([board.episodes[row][turn] for row in games[game]]))
    returns, lengths, successes = map(list, zip(*episodes, strict=True))
    if not all(map(math.isfinite, returns)):
        raise ValueError("The env has given a reward that is NaN or infinite, so there is no return to report.")
    wins = None if all(success is None for success in successes) else list(map(bool, successes))
    return SplitResult(returns, lengths, wins, attribute(board, "data_source"))


def _predictor(model: Any, venv: VecEnv, layout: Mapping[str, Any]) -> Any:
    if not isinstance(model, Agent):
        return model
    model.connect(acting_spec(None, venv, layout))
    return AgentPredictor(model, venv)


def evaluate_generalization(
    model: Any,
    envs: Envs,
    n_eval_episodes: int = 30,
    deterministic: bool = True,
    seed: int = 1_000_000,
    n_envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_normalize: Normalization = None,
    *,
    video_length: int | None = None,
    step_limit: int = STEP_LIMIT,
    **layout: Unpack[Layout],
) -> GeneralizationResult:
    """
    Play a model on seen and unseen splits.

    Frame stacking, transposition and ``VecNormalize`` statistics are carried over from training. Returns are in the
    env's own units, and an Atari episode is a whole game. Global random generators and the policy's mode are left
    as they were.

    :param model: Anything with SB3's ``predict``, such as an algorithm, a policy or a ``MonteCarloPredictor``. Or any
        other agent that ``robustify`` takes or returns: a module, a function or the path of an ONNX file.
    :param envs: The splits to play. The id of one of this package's benchmarks gives all its splits. Any other id, or one
        env, gives that env and the shifted versions of it that ``shifted_envs`` makes. A dict ``{name: env}`` gives those that
        you name, and the seen one is ``train``, or else the first. Each env may be plain, vectorised, or a function that
        makes one.
    :param n_eval_episodes: Episodes per split. A game of several agents is one episode, with the mean of their returns.
    :param deterministic: Whether to take the most likely actions
    :param seed: Episode ``k`` of each split has ``seed + k``. A ``VecEnv`` is seeded once.
    :param n_envs: Copies of an id, or of a function's plain env, to play at once. It does not change the episodes.
    :param env_kwargs: Further arguments for an id
    :param vec_normalize: Statistics, or the path of saved ones, for a model that has no training env. ``"none"`` says
        that its observations were not normalised.
    :param video_length: Steps of each split to keep for pictures and videos, or 0 for none. If the episodes are shorter,
        it plays on. By default it keeps up to 125 of the steps that it plays anyway.
    :param step_limit: An episode that has not ended after this many steps is an error, unless its ``TimeLimit`` is longer
    :param layout: The options that describe the env's observation, as in ``VisGenExtractor``, for the shifts and the videos
    :return: The episodes of each split, which print as a table
    """
    as_count("n_eval_episodes", n_eval_episodes)
    as_count("seed", seed, minimum=0)
    as_count("step_limit", step_limit)
    min_steps = as_count("video_length", video_length or 0, minimum=0)
    player = as_player(model)
    if isinstance(player, Agent):  # It gets observations as the env gives them, so there is no model to match.
        model, policy, known = None, player.network, player.known_spec
    else:
        policy, known = policy_of(model), None
    if isinstance(policy, th.nn.Module) and any(weights.isnan().any() for weights in policy.parameters()):
        raise ValueError("The model has NaN among its weights, so its training has diverged. Evaluate an earlier checkpoint.")
    described = ({} if known is None else known.options()) | inherited_layout(unwrap_model(model), layout)
    if n_envs is None:
        n_envs = default_n_envs(envs, n_eval_episodes) if isinstance(envs, str) else 1
    with preserve_training_state(model, seed):
        sources = env_sources(envs, env_kwargs, described)
    settings: dict[str, Any] = {"deterministic": deterministic, "seed": seed}
    splits, clips = {}, {}
    for name, source in sources.items():
        clips[name] = clip = Clip(VIDEO_LENGTH if video_length is None else video_length, described)
        with (
            preserve_training_state(model, seed),
            open_matching_env(source, model, vec_normalize, as_count("n_envs", n_envs), clip.watch) as venv,
            keep_score(venv) as board,
        ):
            predictor = _predictor(player, venv, described)
            splits[name] = _run_episodes(predictor, board, n_eval_episodes, seed, deterministic, step_limit, clip, min_steps)
            if board.has_partial_scores:
                settings.setdefault("partial_scores", []).append(name)
            if _was_distilled_on(model, venv):
                settings.setdefault("distilled_on", []).append(name)
    result = GeneralizationResult(splits, settings)
    result._clips = clips
    return result
