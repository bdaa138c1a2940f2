"""Write a network in each format, and open the file as its users will."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch as th

from sb3_visgen.common.temporary import patch
from sb3_visgen.export.network import AgentNetwork, Arrays

# From named inputs to the outputs, in order
Runner = Callable[[Arrays], list[np.ndarray]]


def as_runner(module: Callable[..., tuple[th.Tensor, ...]]) -> Runner:
    return lambda inputs: [output.numpy() for output in module(*map(th.tensor, inputs.values()))]


def _free_batch(example: tuple[th.Tensor, ...]) -> tuple[tuple[dict, ...]]:
    batch = th.export.Dim("batch")
    return (tuple({0: batch} for _ in example),)


def _onnx(network: AgentNetwork, example: tuple[th.Tensor, ...], path: Path) -> Runner:
    import onnxruntime

    program = th.export.export(network, example, dynamic_shapes=_free_batch(example))
    # Without torchvision, this logger warns about each of that package's operators, though no agent uses them.
    with patch(logging.getLogger("torch.onnx._internal.exporter._registration"), "disabled", True):
        th.onnx.export(
            program,
            f=path,
            input_names=network.input_names,
            output_names=network.output_names,
            dynamic_shapes=_free_batch(example),
            opset_version=18,
            dynamo=True,
            external_data=False,
            verbose=False,
        )
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def _torchscript(network: AgentNetwork, example: tuple[th.Tensor, ...], path: Path) -> Runner:
    # Freezing drops the weights that acting does not use.
    th.jit.save(th.jit.freeze(th.jit.trace(network, example, check_trace=False)), path)
    return as_runner(th.jit.load(path))


def _exported_program(network: AgentNetwork, example: tuple[th.Tensor, ...], path: Path) -> Runner:
    th.export.save(th.export.export(network, example, dynamic_shapes=_free_batch(example)), path)
    return as_runner(th.export.load(path).module())


_WRITERS = {".onnx": _onnx, ".pt": _torchscript, ".pt2": _exported_program}


def find_writer(path: Path) -> Callable[[AgentNetwork, tuple[th.Tensor, ...], Path], Runner]:
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise ValueError(f"The name {path.name} must end in .onnx, .pt (TorchScript) or .pt2 (torch.export).")
    if suffix == ".onnx" and (missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]):
        raise ImportError(f'Exporting to ONNX needs {", ".join(missing)}: pip install ".[export]" in the repository.')
    return _WRITERS[suffix]
