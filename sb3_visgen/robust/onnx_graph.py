"""An ONNX file as an agent."""

import os
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from sb3_visgen.observations.entries import count_rows, take_rows, to_dtype
from sb3_visgen.robust.agent import register_agent
from sb3_visgen.robust.functions import FunctionAgent


def require_onnx(purpose: str, *packages: str) -> None:
    if missing := [name for name in ("onnx", "onnxruntime", *packages) if not find_spec(name)]:
        raise ImportError(f'{purpose} needs {", ".join(missing)}: pip install ".[export]" in the repository.')


class OnnxGraph:
    """
    Call it with a batch: an array if the graph has one input, or a dict of them by name. It returns the list of its outputs.

    :param content: The graph with all its weights, as a file holds it
    """

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    def read(cls, path: Path) -> "OnnxGraph":
        require_onnx("An ONNX agent")
        import onnx

        try:
            graph = cls(onnx.load(path, format="protobuf").SerializeToString())
            graph._session.get_inputs()
        except Exception as error:  # The two libraries raise many types, and few name the file.
            raise OSError(f"Cannot read {path}: {error}") from error
        return graph

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content,)

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Threads that spin between its calls would take the cores from the front end.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])

    @cached_property
    def dtypes(self) -> dict[str, np.dtype]:
        """Of each input, by name."""
        import onnx

        names = {entry.name: entry.type.removeprefix("tensor(").removesuffix(")") for entry in self._session.get_inputs()}
        return {
            key: onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper())) for key, name in names.items()
        }

    @property
    def output_names(self) -> list[str]:
        return [output.name for output in self._session.get_outputs()]

    @property
    def batch_size(self) -> int | None:
        """The only one that the graph takes, if it has fixed one."""
        sizes = [size for entry in self._session.get_inputs() for size in entry.shape[:1]]
        return next((size for size in sizes if isinstance(size, int)), None)

    def by_input(self, entries: Any) -> dict[str, Any]:
        """What stands for each input of the graph, of an observation or of a dict with the same keys."""
        if not isinstance(entries, dict):
            entries = dict.fromkeys(list(self.dtypes)[:1], entries)
        if missing := [name for name in self.dtypes if name not in entries]:
            raise ValueError(f"the graph has the inputs {list(self.dtypes)}, and the frames have no key for {missing}")
        return {name: entries[name] for name in self.dtypes}

    def __call__(self, observations: Any) -> list[np.ndarray]:
        inputs = {name: to_dtype(np.asarray(x), self.dtypes[name]) for name, x in self.by_input(observations).items()}
        n_rows, size = count_rows(inputs), self.batch_size
        if size in (None, n_rows):
            return self._session.run(None, inputs)
        assert size is not None
        # The last part is filled up with its last row.
        parts = [np.arange(start, start + size).clip(max=n_rows - 1).tolist() for start in range(0, n_rows, size)]
        results = [self._session.run(None, take_rows(inputs, rows)) for rows in parts]
        return [np.concatenate(list(map(np.atleast_1d, outputs)))[:n_rows] for outputs in zip(*results, strict=True)]


@register_agent(str)
@register_agent(PurePath)
class OnnxAgent(FunctionAgent):
    def __init__(self, model: str | os.PathLike) -> None:
        path = Path(model).expanduser()
        if path.suffix.lower() != ".onnx":
            raise ValueError(
                f"Only an ONNX agent is passed by its path, and {path} is none. Load a model file with its algorithm's "
                "`load`, and a module with `torch.load` or `torch.jit.load`."
            )
        super().__init__(OnnxGraph.read(path))
