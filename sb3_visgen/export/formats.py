"""
Turn a network into the content of a file in each format, and open that as its users will.

All of it happens in memory. PyTorch's own writer aborts the process if the disk fills.
"""

import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_visgen.devices import rehearsing_capture
from sb3_visgen.export.network import Arrays, Network
from sb3_visgen.patching import patch
from sb3_visgen.robust.onnx_graph import require_onnx

# From named inputs to the outputs, in order
Runner = Callable[[Arrays], list[np.ndarray]]

_PRODUCER, _OPSET = "sb3_visgen", 18


class Exported(NamedTuple):
    content: bytes
    run: Runner


def _as_runner(module: Callable[..., tuple[th.Tensor, ...]]) -> Runner:
    return lambda inputs: [output.numpy() for output in module(*map(th.tensor, inputs.values()))]


def _free_batch(network: Network) -> tuple[tuple[dict, ...]]:
    batch = th.export.Dim("batch")
    return (tuple({0: batch} for _ in network.example),)


def _program(network: Network) -> th.export.ExportedProgram:
    return th.export.export(network, network.example, dynamic_shapes=_free_batch(network))


def _traced_onnx(network: Network) -> Any:
    """``torch.export`` cannot look into TorchScript, and the older exporter can."""
    import onnx

    names: dict[str, Any] = {"input_names": network.input_names, "output_names": network.output_names, "opset_version": _OPSET}
    axes = {name: {0: "batch"} for name in (*network.input_names, *network.output_names)}
    file: Any = io.BytesIO()
    th.onnx.export(_trace(network), network.example, file, **names, dynamic_axes=axes, dynamo=False)
    return onnx.load_model_from_string(file.getvalue())


def onnx_model(network: Network) -> Any:
    if any(isinstance(module, th.jit.ScriptModule) for module in network.modules()):
        return _traced_onnx(network)
    # Without torchvision, this logger warns about each of that package's operators, though no agent uses them.
    with patch(logging.getLogger("torch.onnx._internal.exporter._registration"), "disabled", True):
        program = th.onnx.export(
            _program(network),
            input_names=network.input_names,
            output_names=network.output_names,
            dynamic_shapes=_free_batch(network),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter declares a newer version, which older runtimes refuse, for its notes: stack traces with local paths.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    return model


def onnx_file(model: Any) -> Exported:
    import onnx
    import onnxruntime

    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.producer_name = _PRODUCER
    model.ClearField("producer_version")
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return Exported(content, lambda inputs: session.run(None, inputs))


def _onnx(network: Network) -> Exported:
    return onnx_file(onnx_model(network))


def is_our_onnx(path: Path) -> bool:
    """Whether :func:`onnx_file` has made this file."""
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


def _trace(network: Network) -> Any:
    # Tracing keeps the branch that the example takes, and the check's inputs may never take another.
    with rehearsing_capture():  # As in the file, a front end takes no shortcuts.
        network(*(tensor.as_subclass(_Unreadable) for tensor in network.example))
    return th.jit.trace(network, network.example, check_trace=False)


def _torchscript(network: Network) -> Exported:
    file = io.BytesIO()
    # Freezing drops the weights that acting does not use.
    th.jit.save(th.jit.freeze(_trace(network)), file)
    file.seek(0)
    return Exported(file.getvalue(), _as_runner(th.jit.load(file)))


def _exported_program(network: Network) -> Exported:
    file = io.BytesIO()
    th.export.save(_program(network), file)
    file.seek(0)
    return Exported(file.getvalue(), _as_runner(th.export.load(file).module()))


Exporter = Callable[[Network], Exported]
_EXPORTERS = {".onnx": _onnx, ".pt": _torchscript, ".pt2": _exported_program}


def find_exporter(path: Path) -> Exporter:
    if (suffix := path.suffix.lower()) not in _EXPORTERS:
        raise ValueError(f"The name {path.name} must end in .onnx, .pt (TorchScript) or .pt2 (torch.export).")
    if suffix == ".onnx":
        require_onnx("Exporting to ONNX", "onnxscript")
    return _EXPORTERS[suffix]
