"""
Turn a network into the content of a file in each format, and open that as its users will.

All of it happens in memory. PyTorch's own writer aborts the process if the disk fills.
"""

import io
import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_visgen.export.network import AgentNetwork, Arrays
from sb3_visgen.patching import patch

# From named inputs to the outputs, in order
Runner = Callable[[Arrays], list[np.ndarray]]
Tensors = tuple[th.Tensor, ...]

_PRODUCER = "sb3_visgen"


class Exported(NamedTuple):
    content: bytes
    run: Runner


def _as_runner(module: Callable[..., Tensors]) -> Runner:
    return lambda inputs: [output.numpy() for output in module(*map(th.tensor, inputs.values()))]


def _free_batch(example: Tensors) -> tuple[tuple[dict, ...]]:
    batch = th.export.Dim("batch")
    return (tuple({0: batch} for _ in example),)


def _onnx(network: AgentNetwork, example: Tensors) -> Exported:
    import onnx
    import onnxruntime

    # Without torchvision, this logger warns about each of that package's operators, though no agent uses them.
    with patch(logging.getLogger("torch.onnx._internal.exporter._registration"), "disabled", True):
        program = th.onnx.export(
            th.export.export(network, example, dynamic_shapes=_free_batch(example)),
            input_names=network.input_names,
            output_names=network.output_names,
            dynamic_shapes=_free_batch(example),
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter declares a newer version, which older runtimes refuse, for its notes: stack traces with local paths.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.producer_name = _PRODUCER
    model.ClearField("producer_version")
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return Exported(content, lambda inputs: session.run(None, inputs))


def is_our_onnx(path: Path) -> bool:
    """Whether :func:`_onnx` has made this file."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER
    except DecodeError:
        return False


class _Unreadable(th.Tensor):
    """A tensor whose values Python may not read. Whatever is computed from one is one too."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("its Python code reads values that depend on the inputs, and the file would keep the example's")

    __bool__ = __int__ = __float__ = __index__ = __array__ = item = tolist = numpy = equal = allclose = _refuse


def _torchscript(network: AgentNetwork, example: Tensors) -> Exported:
    # Tracing keeps the branch that the example takes, and the check's inputs may never take another.
    network(*(tensor.as_subclass(_Unreadable) for tensor in example))
    file = io.BytesIO()
    # Freezing drops the weights that acting does not use.
    th.jit.save(th.jit.freeze(th.jit.trace(network, example, check_trace=False)), file)
    file.seek(0)
    return Exported(file.getvalue(), _as_runner(th.jit.load(file)))


def _exported_program(network: AgentNetwork, example: Tensors) -> Exported:
    file = io.BytesIO()
    th.export.save(th.export.export(network, example, dynamic_shapes=_free_batch(example)), file)
    file.seek(0)
    return Exported(file.getvalue(), _as_runner(th.export.load(file).module()))


_EXPORTERS = {".onnx": _onnx, ".pt": _torchscript, ".pt2": _exported_program}


def find_exporter(path: Path) -> Callable[[AgentNetwork, Tensors], Exported]:
    if (suffix := path.suffix.lower()) not in _EXPORTERS:
        raise ValueError(f"The name {path.name} must end in .onnx, .pt (TorchScript) or .pt2 (torch.export).")
    if suffix == ".onnx" and (missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]):
        raise ImportError(f'Exporting to ONNX needs {", ".join(missing)}: pip install ".[export]" in the repository.')
    return _EXPORTERS[suffix]
