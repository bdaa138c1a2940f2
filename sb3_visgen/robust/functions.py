"""A function of NumPy arrays as an agent. It has no gradient."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.observations.entries import count_rows, from_entries, space_entries, to_dtype, to_entries, to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.agent import Agent, register_agent, seen_spec
from sb3_visgen.robust.front_end import WithFrontEnd
from sb3_visgen.robust.outputs import Context, Outputs
from sb3_visgen.robust.probe import probe_gradient
from sb3_visgen.robust.results import read_result


class FunctionWithFrontEnd(WithFrontEnd):
    """Takes arrays, and hands the function arrays of the same shapes and types."""

    def forward(self, observations: Any, *args: Any, **kwargs: Any) -> Any:
        return self.agent(self.repaired(observations), *args, **kwargs)

    @th.no_grad()
    def repaired(self, observations: Any) -> Any:
        """The observations as the function gets them."""
        entries, device = to_entries(observations), next(self.front_end.parameters()).device
        for key, repair in zip(self.front_end.image_keys, self.front_end.repairs, strict=True):
            if key in entries:  # The function may not need every camera that was recorded.
                images = np.asarray(entries[key])
                repaired = repair(to_tensors(self._as_batch(key, images), device).float())
                entries[key] = to_dtype(repaired.cpu().numpy(), images.dtype).reshape(images.shape)
        return from_entries(entries, observations)

    def _as_batch(self, key: str, images: np.ndarray) -> np.ndarray:
        """A function may also take single observations."""
        shape = self.spec.images[key].space.shape
        if images.shape[-len(shape) :] != shape:
            raise ValueError(f"The front end takes {key!r} in the shape {shape}, but got {images.shape}.")
        return images.reshape(-1, *shape).copy()  # Torch takes no array that is flipped or read-only.


@register_agent(object)
class FunctionAgent(Agent):
    """The first array that the function returns for a batch is its action, or the scores of its discrete actions."""

    has_gradient = False
    wrapper_class = FunctionWithFrontEnd

    def __init__(self, model: Any) -> None:
        if not callable(model) or isinstance(model, type):
            raise ValueError(
                "Expected an SB3 algorithm or policy, a torch.nn.Module, a function or the path of an ONNX file, but got a "
                f"{type(model).__name__}. For another kind of agent, see docs/extending.md."
            )
        super().__init__(model)
        self._network = nn.Module()
        self._dtypes: dict[str, Any] = {}

    def outputs(self, observations: Any, context: Context) -> Outputs:
        entries = to_entries(observations)
        arrays = {key: to_dtype(entry.detach().float().cpu().numpy(), self._dtypes[key]) for key, entry in entries.items()}
        return read_result(self.model(from_entries(arrays, observations)), count_rows(observations), self.device)

    @property
    def network(self) -> nn.Module:
        return self._network

    def connect(self, spec: ObservationSpec) -> None:
        self._dtypes = {key: entry.dtype for key, entry in space_entries(seen_spec(spec).space).items()}
        probe_gradient(self, spec, "agent")

    def clone(self) -> Agent:
        """Training cannot change a function, so it is shared."""
        return FunctionAgent(self.model)
