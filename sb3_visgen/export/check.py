"""Compare an exported file with the very agent that was passed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage
from torch import nn

from sb3_visgen.adapters.policies import uncompiled
from sb3_visgen.devices import without_cudnn
from sb3_visgen.evaluation.playing import policy_of
from sb3_visgen.export.formats import Exported
from sb3_visgen.export.network import REPAIRED, AgentNetwork, Arrays, Network
from sb3_visgen.export.scores import recorded_scores
from sb3_visgen.export.unfamiliarity import UNFAMILIARITY, act_and_score
from sb3_visgen.observations.entries import ONLY_KEY
from sb3_visgen.patching import eval_mode

# The example that was traced has another size.
_BATCH_SIZES = (1, 16)
# The share of an output's size, or of 1 if that is more, by which it may differ
_TOLERANCE = 1e-3
# All scores below this mean the same.
_RULED_OUT = -1e7


class CheckedFile(NamedTuple):
    """The content of a file, a batch of its inputs and of its outputs, and how far it is from the agent."""

    content: bytes
    inputs: Arrays
    outputs: Arrays
    difference: float


def predict(model: Any, statistics: VecNormalize | None, network: AgentNetwork, inputs: Arrays) -> Arrays:
    """What SB3's own wrappers and ``predict`` make of the network's inputs."""
    entries = {
        key: VecTransposeImage.transpose_image(array) if entry.transposed else array
        for key, entry, array in zip(network.keys, network.inputs, inputs.values(), strict=False)
    }
    obs: Any = entries if isinstance(model.observation_space, spaces.Dict) else entries[ONLY_KEY]
    kwargs: dict[str, Any] = {"action_masks": inputs["action_masks"]} if network.masked else {}
    if network.recurrent:
        kwargs = {"state": tuple(np.ascontiguousarray(inputs[name].swapaxes(0, 1)) for name in ("hidden", "cell"))}
        kwargs["episode_start"] = inputs["episode_start"]
    with eval_mode(policy_of(model)), recorded_scores(uncompiled(policy_of(model))) as scores:
        action, state = model.predict(statistics.normalize_obs(obs) if statistics else obs, deterministic=True, **kwargs)
    outputs = {"action": action}
    if scores and "scores" in network.output_names:
        outputs["scores"] = scores[-1].cpu().numpy()
    if network.recurrent and state is not None:
        outputs["next_hidden"], outputs["next_cell"] = (part.swapaxes(0, 1) for part in state)
    return outputs


def _excuse_rounding(actual: Arrays, expected: Arrays, network: AgentNetwork) -> None:
    """Make both sides agree on scores that rule an action out, and on the action wherever rounding may tip a tie."""
    for outputs in (actual, expected):
        outputs["scores"] = np.maximum(outputs["scores"], _RULED_OUT)
    is_allowed = expected["scores"] > _RULED_OUT
    rounding = np.abs(actual["scores"] - expected["scores"])[is_allowed].max(initial=0)
    tied = network.margins(expected["scores"]) <= 2 * rounding + 1e-6
    expected["action"][tied] = actual["action"][tied]


def check_file(
    file: Exported, network: Network, agent: nn.Module, call: Callable[[Arrays], Arrays], batch_size: int | None = None
) -> CheckedFile:
    """
    Compare all outputs for random inputs, and raise if they differ by more than rounding explains.

    :param call: Runs the live agent, and gives its outputs by name
    :param batch_size: The only one that the file takes, if it has one
    """
    rng, largest = np.random.default_rng(0), 0.0
    for n in _BATCH_SIZES if batch_size is None else (batch_size,) * 2:
        inputs = network.sample(n, rng)
        actual = dict(zip(network.output_names, file.run(inputs), strict=True))
        # A compiled part would be compiled again for each batch size, and cuDNN rounds by more than the tolerance.
        with th.compiler.set_stance("force_eager"), without_cudnn():
            expected: dict[str, Any] = act_and_score(agent, call, inputs) if network.unfamiliarity else call(inputs)
        if network.unfamiliarity:
            expected[UNFAMILIARITY] = expected[UNFAMILIARITY].cpu().numpy()
        for name, values in expected.items():
            if actual[name].shape != values.shape:
                raise ValueError(f"`{name}` has shape {actual[name].shape} for a batch of {n}, and should have {values.shape}")
        if isinstance(network, AgentNetwork) and "scores" in expected:
            _excuse_rounding(actual, expected, network)
        largest = max(largest, _difference(actual, expected))
    return CheckedFile(file.content, inputs, actual, largest)


def _difference(actual: Arrays, expected: Arrays) -> float:
    largest = 0.0
    for name, values in expected.items():
        if not np.isfinite(values).all():
            raise ValueError(f"the model's own `{name}` is not finite")
        difference = np.abs(actual[name].astype(float) - values)
        whole_steps = int(name.startswith(REPAIRED))  # A repaired pixel may be rounded either way.
        allowed = _TOLERANCE * np.maximum(np.abs(values), 1) if values.dtype.kind == "f" else whole_steps
        if not (difference <= allowed).all():
            raise ValueError(
                f"its `{name}` differs from the model's by {difference.max():.3g}. That happens if the policy draws "
                "random numbers in eval mode, branches on the batch size, or changes actions in a `predict` of its own"
            )
        largest = max(largest, float(difference.max(initial=0)))
    return largest
