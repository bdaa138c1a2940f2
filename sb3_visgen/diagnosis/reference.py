"""What footage is compared with: the observations that an agent knows."""

from collections.abc import Mapping
from typing import Any

from sb3_visgen.adapters.statistics import Normalization, find_statistics
from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.distillation.recorded.opening import own_spec
from sb3_visgen.distillation.sources import SourceOptions, open_source
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Agent
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.seen_sample import gather_seen

# An env is played, or videos are decoded, for so many observations.
_N_STATES = 2000


def open_reference(
    agent: Agent, site: FrontEndSite, frames: Any, vec_normalize: Normalization, layout: Mapping[str, Any], seed: int
) -> tuple[Any, ObservationSpec]:
    """
    A batch of seen observations, and what they hold.

    :param frames: An env or recordings, or None for the sample that the agent carries
    """
    # The front end knows the frames of a stack, which a model that has lost its env may not.
    if "frame_channels" not in getattr(agent.model, "observation_layout", {}):
        layout = {"frame_channels": {key: repair.frame_channels for key, repair in site.repairs.items()}, **layout}
    if frames is not None:
        copy, options = agent.clone(), SourceOptions(_N_STATES, None, False, None, vec_normalize, dict(layout), seed)
        with open_source(frames, agent, copy, options) as (source, spec):
            return gather_seen(source, copy, Mix(spec, None, seed, agent.device), _N_STATES, seed), spec
    known = own_spec(agent, find_statistics(sb3_model(agent), vec_normalize), layout)
    if (seen := agent.seen) is None or known is None:
        raise ValueError(
            "This agent carries no frames of its training, as it is from an earlier version or they have been dropped. Pass "
            "its training env or recordings of it as `seen` (in a command, --env or --seen)."
        )
    return seen, known
