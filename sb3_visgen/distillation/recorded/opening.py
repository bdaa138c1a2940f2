"""From what a user has recorded to the episodes of an agent."""

from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from sb3_visgen.adapters.specs import before_standardization, model_spec
from sb3_visgen.adapters.statistics import require_stock_rule
from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.distillation.recorded.fitting import fit_episodes
from sb3_visgen.distillation.recorded.inference import infer_spec
from sb3_visgen.distillation.recorded.reading import read_recordings
from sb3_visgen.observations.entries import space_shapes, to_entries
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Agent
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.robust.recordings import N_EXAMINED

_DEFAULT_DECODED = 6000


def _standardized_shapes(statistics: VecNormalize | None) -> dict[str, tuple[int, ...]]:
    if statistics is None or not statistics.norm_obs:
        return {}
    return {key: moments.mean.shape for key, moments in to_entries(statistics.obs_rms).items()}


def _check_statistics(statistics: VecNormalize | None, space: Any) -> None:
    """They are those of the agent's entries, or of the frames that it stacks."""
    require_stock_rule(statistics, "which cannot be repeated for recorded observations.")
    shapes, wanted = _standardized_shapes(statistics), space_shapes(space)
    for key, shape in shapes.items():
        own = wanted.get(key) or ()
        if len(own) != len(shape) or any(side % part for side, part in zip(own, shape, strict=True)):
            raise ValueError(f"The VecNormalize statistics are for {shapes}, but the agent observes {wanted}.")


def own_spec(agent: Agent | None, statistics: VecNormalize | None, layout: Mapping[str, Any]) -> ObservationSpec | None:
    """What an agent observes before any ``VecNormalize``, if it knows."""
    if agent is None:
        return None
    if (model := sb3_model(agent)) is None:
        return agent.known_spec
    _check_statistics(statistics, model.observation_space)
    return before_standardization(model_spec(model, layout), statistics)


def open_episodes(
    frames: Any, agent: Agent | None, statistics: VecNormalize | None, layout: Mapping[str, Any], n_states: int | None
) -> tuple[Episodes, ObservationSpec]:
    """The recordings as a source gives them to that agent, and what they hold."""
    if statistics is not None and statistics.norm_obs and (agent is None or sb3_model(agent) is None):
        raise ValueError("`vec_normalize` is for SB3's agents. Record the observations in the units that this agent takes.")
    spec = own_spec(agent, statistics, layout)
    episodes, is_standardized = read_recordings(frames, spec, layout, n_states or _DEFAULT_DECODED)
    if not len(episodes):
        raise ValueError("The recordings hold no observations.")
    if spec is None:
        spec = infer_spec(episodes.spread(N_EXAMINED), layout)
    shapes = space_shapes(spec.space)
    stacked_last = [key for key, shape in _standardized_shapes(statistics).items() if shape != shapes[key]]
    return fit_episodes(episodes, spec, is_standardized, stacked_last), spec
