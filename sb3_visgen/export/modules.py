"""Export an agent that is not SB3's: a module, or a front end before a function or an ONNX graph."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen.export.check import CheckedFile, check_file
from sb3_visgen.export.copying import policy_on_cpu
from sb3_visgen.export.formats import Exporter, onnx_file, onnx_model
from sb3_visgen.export.inputs import Input
from sb3_visgen.export.network import REPAIRED, Arrays, Network
from sb3_visgen.export.onnx_joining import put_before
from sb3_visgen.observations.entries import ONLY_KEY, space_entries, to_dtype, to_entries
from sb3_visgen.robust import WithFrontEnd
from sb3_visgen.robust.agent import leave_training_mode
from sb3_visgen.robust.functions import FunctionWithFrontEnd
from sb3_visgen.robust.modules import copy_for_acting
from sb3_visgen.robust.onnx_graph import OnnxGraph
from sb3_visgen.robust.results import as_tensor, leaves


class _SampledNetwork(Network):
    """:param boxes: The space of each input, by name"""

    def __init__(self, boxes: Mapping[str, Any], unfamiliarity: bool) -> None:
        super().__init__(unfamiliarity)
        self.boxes, self.input_names = dict(boxes), list(boxes)

    def sample(self, n: int, rng: np.random.Generator) -> Arrays:
        return {name: Input(box, False, None).sample(n, rng) for name, box in self.boxes.items()}


class _ModuleNetwork(_SampledNetwork):
    def __init__(self, module: nn.Module, space: spaces.Space, unfamiliarity: bool) -> None:
        super().__init__(space_entries(space), unfamiliarity)
        self.module, self._takes_dict = policy_on_cpu(module), isinstance(space, spaces.Dict)
        leave_training_mode(self)
        self._run_example()

    def _act(self, *tensors: th.Tensor) -> dict[str, th.Tensor]:
        return self.outputs_of(self.module, dict(zip(self.input_names, tensors, strict=True)))

    def outputs_of(self, module: nn.Module, inputs: Mapping[str, th.Tensor]) -> dict[str, th.Tensor]:
        """They keep the keys of a dict. Any others are numbered."""
        floats = {name: tensor.to(th.float32, copy=True) for name, tensor in inputs.items()}
        result = module(floats if self._takes_dict else floats[ONLY_KEY])
        outputs: dict[str, th.Tensor] = {}
        for key, part in result.items() if isinstance(result, Mapping) else [("output", result)]:
            name, tensors = f"output_{key}" if key in inputs else str(key), list(map(as_tensor, leaves(part)))
            outputs |= {name if len(tensors) == 1 else f"{name}_{index}": tensor for index, tensor in enumerate(tensors)}
        if not outputs:
            raise ValueError(f"it must return tensors or distributions, but gave a {type(result).__name__}")
        return outputs


class _RepairNetwork(_SampledNetwork):
    """
    A front end alone, whose images keep their types.

    :param repairs: The network of each image
    :param boxes: The space of each, in that order
    """

    def __init__(self, repairs: nn.ModuleList, boxes: Mapping[str, Any], unfamiliarity: bool) -> None:
        super().__init__(boxes, unfamiliarity)
        self.repairs = policy_on_cpu(repairs)
        self.eval()
        self._run_example()

    def _act(self, *tensors: th.Tensor) -> dict[str, th.Tensor]:
        outputs = {}
        for name, repair, images in zip(self.input_names, self.repairs, tensors, strict=True):
            repaired = repair(images.float())
            outputs[f"{REPAIRED}{name}"] = (repaired if images.is_floating_point() else repaired.round()).to(images.dtype)
        return outputs


def _space_of(example: Any) -> spaces.Space:
    """The check draws its inputs from the range of the example, or from 0 to 1 if that has only one value."""
    boxes: dict[str, spaces.Space] = {}
    for key, batch in to_entries(example).items():
        values = batch.detach().cpu().numpy() if isinstance(batch, th.Tensor) else np.asarray(batch)
        if not values.ndim or not values.size or values.dtype.kind not in "biuf":
            raise ValueError(f"`example` must be a batch of observations, as an array or a dict of them, but has {batch!r}.")
        low, high = (values.min(), values.max()) if values.min() < values.max() else (0, 1)
        boxes[key] = spaces.Box(float(low), float(high), values.shape[1:], values.dtype)
    return spaces.Dict(list(boxes.items())) if isinstance(example, dict) else boxes[ONLY_KEY]


def _export_module(module: nn.Module, space: spaces.Space, export: Exporter, unfamiliarity: bool) -> CheckedFile:
    network = _ModuleNetwork(module, space, unfamiliarity)
    # A call may change a module's state.
    live, device = copy_for_acting(module), next(module.parameters(), th.empty(0)).device

    def call(inputs: Arrays) -> Arrays:
        outputs = network.outputs_of(live, {name: th.tensor(array, device=device) for name, array in inputs.items()})
        return {name: output.cpu().numpy() for name, output in outputs.items()}

    return check_file(export(network), network, live, call)


def _export_front_end(model: FunctionWithFrontEnd, export: Exporter, unfamiliarity: bool) -> CheckedFile:
    boxes = {key: model.spec.images[key].space for key in model.front_end.image_keys}
    network = _RepairNetwork(model.front_end.repairs, boxes, unfamiliarity)

    def call(inputs: Arrays) -> Arrays:
        return {f"{REPAIRED}{key}": images for key, images in model.repaired(inputs).items()}

    return check_file(export(network), network, model, call)


def _export_graph(model: FunctionWithFrontEnd, unfamiliarity: bool) -> CheckedFile:
    """The file has the inputs and outputs of the original, and after them any score of unfamiliarity."""
    graph, boxes, takes_dict = model.agent, space_entries(model.spec.space), isinstance(model.spec.space, spaces.Dict)
    keys = graph.by_input({key: key for key in boxes} if takes_dict else ONLY_KEY)
    samples = _SampledNetwork({name: _with_dtype(boxes[key], graph.dtypes[name]) for name, key in keys.items()}, unfamiliarity)
    repairs = dict(zip(model.front_end.image_keys, model.front_end.repairs, strict=True))
    repaired = {name: repairs[key] for name, key in keys.items() if key in repairs}
    network = _RepairNetwork(nn.ModuleList(repaired.values()), {name: samples.boxes[name] for name in repaired}, unfamiliarity)

    def call(inputs: Arrays) -> Arrays:
        entries = {keys[name]: array for name, array in inputs.items()}
        return dict(zip(graph.output_names, model(entries if takes_dict else entries[ONLY_KEY]), strict=True))

    samples.output_names = [*graph.output_names, *network.output_names[len(repaired) :]]
    return check_file(onnx_file(put_before(onnx_model(network), graph.content)), samples, model, call, graph.batch_size)


def _with_dtype(space: Any, dtype: Any) -> Any:
    if not isinstance(space, spaces.Box) or space.dtype == dtype:
        return space
    return spaces.Box(to_dtype(space.low, dtype), to_dtype(space.high, dtype), dtype=dtype)


def module_export(
    model: nn.Module, path: Path, export: Exporter, example: Any, unfamiliarity: bool
) -> Callable[[], CheckedFile]:
    """Check the arguments, and return what does the work."""
    if isinstance(model, FunctionWithFrontEnd):
        if not isinstance(model.agent, OnnxGraph):
            return partial(_export_front_end, model, export, unfamiliarity)
        if path.suffix.lower() != ".onnx":
            raise ValueError(f"An agent that came as an ONNX file can only be exported to one, not to {path.name}.")
        return partial(_export_graph, model, unfamiliarity)
    if example is not None:
        return partial(_export_module, model, _space_of(example), export, unfamiliarity)
    if not isinstance(model, WithFrontEnd):
        raise ValueError("A plain module does not tell what it observes. Pass a batch of observations as `example`.")
    return partial(_export_module, model, model.spec.space, export, unfamiliarity)
