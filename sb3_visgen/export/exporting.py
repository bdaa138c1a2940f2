"""The function that exports an agent."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import nn
from torch.distributions import Distribution

from sb3_visgen.adapters.policies import uncompiled
from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.adapters.torch_weights import check_torch_weights
from sb3_visgen.evaluation.playing import policy_of
from sb3_visgen.export.check import CheckedFile, check_file, predict
from sb3_visgen.export.copying import policy_on_cpu
from sb3_visgen.export.formats import Exporter, find_exporter
from sb3_visgen.export.inputs import make_inputs, observation_statistics
from sb3_visgen.export.modules import module_export
from sb3_visgen.export.network import AgentNetwork, Arrays
from sb3_visgen.export.unfamiliarity import repairs_in
from sb3_visgen.patching import patch
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.robust.unfamiliarity import require_limits
from sb3_visgen.storage.files import atomic_write, check_writable, discard_drafts
from sb3_visgen.storage.signals import exit_on_sigterm

Signature = dict[str, tuple[tuple[int, ...], str]]


@dataclass(frozen=True)
class ExportResult:
    """
    :param path: The file
    :param inputs: The shape of one row, and the type, of each input, in order
    :param outputs: The same for each output
    :param difference: The largest difference from the agent that the check found
    """

    path: Path
    inputs: Signature
    outputs: Signature
    difference: float

    def __str__(self) -> str:
        lines = [f"Saved {self.path}. It differs from the agent by at most {self.difference:.1e} on random inputs."]
        width = max(map(len, [*self.inputs, *self.outputs]))
        for title, signature in (("Inputs:", self.inputs), ("Outputs:", self.outputs)):
            lines.append(title)
            for name, (shape, dtype) in signature.items():
                lines.append(f"  {name:{width}}  {dtype:7}  ({', '.join(map(str, ['batch', *shape]))})")
        return "\n".join(lines)


def _signature(arrays: Arrays) -> Signature:
    return {name: (array.shape[1:], array.dtype.name) for name, array in arrays.items()}


def _write(content: bytes, path: Path) -> None:
    discard_drafts(path)  # Those of an export that was killed while it wrote
    try:
        with exit_on_sigterm(), atomic_write(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise OSError(f"Cannot write the {len(content) / 1e6:,.1f} MB of {path}: {error}") from error


@contextmanager
def _exporting() -> Iterator[None]:
    """Distributions would branch on their arguments. The exporters warn of what might be wrong, which the check settles."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        with th.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        Distribution.set_default_validate_args(before)


def export_agent(
    model: Any,
    path: str | os.PathLike,
    *,
    vec_normalize: Normalization = None,
    channels_last: bool | None = None,
    drop_monte_carlo: bool = False,
    example: Any = None,
    unfamiliarity: bool = False,
) -> ExportResult:
    """
    Write a file that does what ``model.predict(deterministic=True)`` does, for any batch size, without SB3 or this package.

    It takes observations as the env gives them, and returns actions that the env can take. The file is run on random inputs
    before it is kept, and an agent that it does not match is refused. See ``docs/export.md``.

    :param model: Any algorithm of SB3, sb3-contrib or this package, or its policy. Or a ``torch.nn.Module``, or anything
        else that ``robustify`` returns, whose file does what a call of it does.
    :param path: The file, whose suffix sets the format: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2`` (``torch.export``)
    :param vec_normalize: The ``VecNormalize`` of training, its file, or ``"none"``. By default, that of the
        model's env.
    :param channels_last: Whether images of bytes come as (height, width, channels). By default, they come as the model's
        env gives them, or as in ``model.observation_space`` if it has no env.
    :param drop_monte_carlo: Export a policy that has ``mc_samples`` as if it had none, so that it acts on clean images
    :param example: For a module that has no front end, a batch of observations: an array or a tensor, or a dict of them
    :param unfamiliarity: For an agent with a front end, add a last output of that name: a score that is above 1 for an
        observation unlike those of training
    :return: The file's inputs and outputs, which print as a table
    """
    is_sb3 = isinstance(model, BaseAlgorithm | BasePolicy)
    if is_sb3:
        check_torch_weights(model, "Exporting")
    elif not isinstance(model, nn.Module):
        raise ValueError(f"Only an algorithm, a policy or a torch.nn.Module can be exported, not a {type(model).__name__}.")
    path = Path(path).expanduser()
    export = find_exporter(path)
    if is_sb3 and example is not None:
        raise ValueError("`example` is for a module. SB3's agents know what they observe.")
    if not is_sb3 and (vec_normalize is not None or channels_last or drop_monte_carlo):
        raise ValueError("`vec_normalize`, `channels_last` and `drop_monte_carlo` are for SB3's agents.")
    if unfamiliarity:
        require_limits(repairs_in(policy_of(model) if is_sb3 else model))
    check_writable(path)
    if is_sb3:
        make = _sb3_export(model, export, vec_normalize, channels_last, drop_monte_carlo, unfamiliarity)
    else:
        make = module_export(model, path, export, example, unfamiliarity)
    with fork_global_rngs(0), _exporting():
        try:
            content, inputs, outputs, difference = make()
        except Exception as error:  # The exporters raise many types.
            raise ValueError(f"This {type(model).__name__} cannot be exported to {path.name}: {error}") from error
    _write(content, path)
    return ExportResult(path, _signature(inputs), _signature(outputs), difference)


def _sb3_export(
    model: Any,
    export: Exporter,
    vec_normalize: Normalization,
    channels_last: bool | None,
    drop_monte_carlo: bool,
    unfamiliarity: bool,
) -> Callable[[], CheckedFile]:
    """Check the arguments, and return what does the work."""
    policy = uncompiled(policy_of(model))
    if getattr(policy, "mc_samples", 0) and not drop_monte_carlo:
        raise ValueError(
            "This policy acts by Monte Carlo inference, which is random and cannot be exported. To export an agent that acts "
            "on clean images, and may score less, pass `drop_monte_carlo=True` (in a command, --drop-monte-carlo)."
        )
    statistics = observation_statistics(model, vec_normalize)
    inputs = make_inputs(model, statistics, channels_last)

    def make() -> CheckedFile:
        with patch(policy, "_predictor", None) if drop_monte_carlo else nullcontext():
            network = AgentNetwork(policy_on_cpu(policy), inputs, unfamiliarity)
            return check_file(export(network), network, policy_of(model), partial(predict, model, statistics, network))

    return make
