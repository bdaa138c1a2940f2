"""Diagnose an agent on disk."""

from functools import partial
from pathlib import Path
from typing import Any

from sb3_visgen.diagnosis import Diagnosis, diagnose
from sb3_visgen.evaluation.sources import default_n_envs
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.robust.seen_sample import read_seen


def diagnose_agent(
    agent: Agent,
    footage: Any,
    device: str,
    seen: list[Path] | None,
    env: str | None,
    env_kwargs: dict[str, Any],
    **options: Any,
) -> Diagnosis:
    """
    :param seen: Recordings in place of the sample that the agent carries
    :param env: Or an env. A run that carries no sample has its own played.
    :param options: For ``diagnose``
    """
    model = agent.load(device)
    frames: Any = seen
    if env or env_kwargs or agent.wrappers or (not seen and agent.env_id and read_seen(model) is None):
        env_id, env_kwargs = agent.choose_env(env, env_kwargs)
        frames = partial(agent.make_env, model, env_id, env_kwargs, default_n_envs(env_id, 10))
    return diagnose(model, footage, seen=frames, vec_normalize=agent.load_statistics(), **options, **agent.layout)
