"""The agent in every split, side by side."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import av
import numpy as np

from sb3_visgen.common.files import atomic_write
from sb3_visgen.common.pictures import captioned_grid, newest_frame
from sb3_visgen.evaluation.matching import Normalization
from sb3_visgen.evaluation.playing import EnvSource, open_matching_env, play, preserve_training_state

_N_STEPS = 125
_COLUMNS = 6


def record(
    predictor: Any, sources: Mapping[str, EnvSource], path: Path, deterministic: bool, seed: int, vec_normalize: Normalization
) -> list[Path]:
    """Write a video of what the agent sees, with each episode's return so far, and one frame of it as a picture."""
    clips: list[list[tuple[str, Any]]] = []
    for name, source in sources.items():
        clips.append([])
        total = 0.0
        with preserve_training_state(predictor, seed), open_matching_env(source, predictor, vec_normalize) as venv:
            fps = min(venv.get_attr("metadata", 0)[0].get("render_fps") or 15, 30)
            for step in itertools.islice(play(predictor, venv, seed, deterministic), _N_STEPS):
                total += step.rewards[0]
                clips[-1].append((f"{name}\nreturn {total:.4g}", newest_frame(step.observations, venv.observation_space)))
                total *= not step.dones[0]

    def picture(cells: Any) -> Any:
        return captioned_grid([cells[start : start + _COLUMNS] for start in range(0, len(cells), _COLUMNS)])

    with atomic_write(path) as draft, av.open(str(draft), "w") as container:
        stream: Any = container.add_stream("libx264", rate=int(fps))
        for cells in zip(*clips, strict=True):
            frame = np.asarray(picture(cells))
            frame = frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2]  # H.264 needs even sides.
            if not stream.codec_context.is_open:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())
    with atomic_write(path.with_suffix(".png")) as draft:
        picture([(name, clip[0][1]) for name, clip in zip(sources, clips, strict=True)]).save(draft)
    return [path, path.with_suffix(".png")]
