"""Ask a robust agent how unfamiliar its observations are."""

from typing import Any

import numpy as np
import torch as th

from sb3_visgen.evaluation.playing import policy_of
from sb3_visgen.observations.entries import to_entries, to_tensors
from sb3_visgen.robust import WithFrontEnd
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.unfamiliarity import NO_FRONT_END


def unfamiliarity(robust: Any, observation: Any) -> np.ndarray:
    """
    Score how unlike the frames of training an observation is, so that a robot can stop. See ``docs/deployment.md``.

    A score above 1 means unfamiliar. About 1% of observations like those of training get one, and all that are blank or NaN.

    :param robust: What ``robustify`` returns with a front end, or a model that ``RobustTrainingCallback`` has given one
    :param observation: One or a batch, as the agent's ``predict`` or a call of it takes them
    :return: A score for each observation. For one that is in no batch, the array has no axis.
    """
    if isinstance(robust, WithFrontEnd):
        return _of_front_end(robust, to_entries(observation))
    policy = policy_of(robust)
    if not hasattr(policy, "obs_to_tensor") or (site := as_agent(policy).find_front_end()) is None:
        raise ValueError(NO_FRONT_END)
    tensors, is_batch = policy.obs_to_tensor(observation)
    scores = site.unfamiliarity(tensors).cpu().numpy()
    return scores if is_batch else scores.squeeze(0)


def _of_front_end(robust: WithFrontEnd, entries: dict[str, Any]) -> np.ndarray:
    """A function may not need every camera that was recorded."""
    front_end, batches = robust.front_end, {}
    repairs = {key: repair for key, repair in zip(front_end.image_keys, front_end.repairs, strict=True) if key in entries}
    if not repairs:
        raise ValueError(f"The front end takes {front_end.image_keys}, but the observation has {list(entries)}.")
    for key in repairs:
        images = entries[key] if isinstance(entries[key], th.Tensor) else np.array(entries[key])
        shape = robust.spec.images[key].space.shape
        if images.shape[-len(shape) :] != shape:
            raise ValueError(f"The front end takes {key!r} in the shape {shape}, but got {tuple(images.shape)}.")
        batches[key], batch_shape = images.reshape(-1, *shape), images.shape[: -len(shape)]
    scores = FrontEndSite(repairs).unfamiliarity(to_tensors(batches, next(front_end.parameters()).device))
    return scores.cpu().numpy().reshape(batch_shape)
