"""Export an agent on disk."""

from pathlib import Path
from typing import Any

from sb3_visgen.distillation.recorded.reading import read_recordings
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.export import export_agent
from sb3_visgen.export.formats import find_exporter, is_our_onnx
from sb3_visgen.robust.recordings import N_EXAMINED


def export_stored_agent(agent: Agent, output: Path | None, example: Path | None = None, **options: Any) -> str:
    """
    Return the description of the export.

    :param output: Without one, the file goes beside the model, where it replaces only an earlier export.
    :param example: Recordings of what a plain module observes
    :param options: For ``export_agent``
    """
    path = output or agent.base_path.with_suffix(".onnx")
    if path.exists() and agent.model_path.exists() and path.samefile(agent.model_path):
        raise ValueError(f"{path} is the model itself. Choose another --output.")
    find_exporter(path)  # It says what is missing.
    if output is None and path.exists() and not is_our_onnx(path):
        raise FileExistsError(f"{path} exists, and is not known to be an earlier export. To replace it, name it as --output.")
    if example is not None:
        options["example"] = read_recordings(example, None, {}, N_EXAMINED).episodes.spread(N_EXAMINED)
    return str(export_agent(agent.load("cpu"), path, vec_normalize=agent.load_statistics(), **options))
