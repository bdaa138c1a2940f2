"""Keep what an agent saw while it was evaluated, and show it for every split side by side."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_visgen.adapters.specs import env_spec
from sb3_visgen.envs.vec_layers import attribute, frames_wrapped
from sb3_visgen.evaluation.episodes import Scoreboard
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.pictures import captioned_grid, main_image, picture

_HEIGHT = 168
_COLUMNS = 6
_MAX_FPS = 30


class _Tap(VecEnvWrapper):
    def __init__(self, venv: VecEnv, see: Callable[[Any], None]) -> None:
        super().__init__(venv)
        self._see = see

    def reset(self) -> VecEnvObs:
        self._see(observations := self.venv.reset())
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self._see(result[0])
        return result


class Clip:
    """The first ``length`` frames of one split's first env, each with the score after the action on it."""

    def __init__(self, length: int, layout: Mapping[str, Any]) -> None:
        self.frames: list[np.ndarray] = []
        self.scores: list[str] = []
        self.fps = 15
        self.why_empty = "`video_length` was 0" if not length else "the observation has no image"
        self._length, self._layout = length, layout

    def watch(self, venv: VecEnv) -> AbstractContextManager[VecEnv]:
        """The same env, from which this clip fills."""
        if not self._length:
            return nullcontext(venv)
        metadata = attribute(venv, "metadata") or {}
        self.fps = int(np.clip(metadata.get("render_fps") or self.fps, 1, _MAX_FPS))
        try:
            image = main_image(env_spec(venv, self._layout).images)
        except ValueError as error:  # The returns do not depend on it.
            image, self.why_empty = None, f"of this: {error}".rstrip(".")
        if image is None:
            return nullcontext(venv)
        return frames_wrapped(venv, partial(_Tap, see=partial(self._add_frame, image)))

    def _add_frame(self, image: ImageSpec, observations: Any) -> None:
        if len(self.frames) < self._length:
            frame = Image.fromarray(picture(observations, image))
            frame.thumbnail((4 * _HEIGHT, _HEIGHT))
            self.frames.append(np.asarray(frame))

    def add_score(self, board: Scoreboard) -> None:
        """A reward at an episode's end would show for one frame only, so the episodes that have ended are counted too."""
        if len(self.scores) < len(self.frames):
            ended = board.episodes[0]
            score = f"return {board.score(0) if board.steps[0] else ended[-1].score:.4g}"
            if any(episode.success is not None for episode in ended):
                score += f", won {sum(bool(episode.success) for episode in ended)} of {len(ended)}"
            elif ended:
                score += f", mean {np.mean([episode.score for episode in ended]):.4g}"
            self.scores.append(score)


# The clip of each split, for each agent. One agent alone has the empty name.
Clips = Mapping[str, Mapping[str, Clip]]


def sheet(clips: Clips, step: int | None = None) -> Image.Image:
    """One moment of all clips, with the agents beneath one another. Without a step, the first, with no scores."""
    splits = list(dict.fromkeys(split for by_split in clips.values() for split, clip in by_split.items() if clip.frames))
    rows = []
    for start in range(0, len(splits), _COLUMNS):
        for agent, by_split in clips.items():
            rows.append([_cell(agent, split, by_split[split], step) for split in splits[start : start + _COLUMNS]])
    return captioned_grid(rows, _HEIGHT)


def _cell(agent: str, split: str, clip: Clip, step: int | None) -> tuple[str, np.ndarray]:
    """A clip that is shorter than the others begins again."""
    if not clip.frames:
        return "", np.full((1, 1, 3), 255, np.uint8)
    index = (step or 0) % len(clip.scores)
    lines = [agent, str(split), "" if step is None else clip.scores[index]]
    return "\n".join(filter(None, lines)), clip.frames[index]


def write_video(clips: Clips, path: Path) -> None:
    """As a GIF if the path ends so, and else as H.264."""
    every = [clip for by_split in clips.values() for clip in by_split.values()]
    pictures = (sheet(clips, step) for step in range(max(len(clip.scores) for clip in every)))
    if path.suffix.lower() == ".gif":
        next(pictures).save(path, save_all=True, append_images=pictures, duration=1000 / every[0].fps, loop=0)
    else:
        _encode(pictures, every[0].fps, path)


def _encode(pictures: Iterator[Image.Image], fps: int, path: Path) -> None:
    import av

    with av.open(str(path), "w", format="mp4") as container:
        stream: Any = container.add_stream("libx264", rate=fps)
        for image in pictures:
            image = image.crop((0, 0, image.width // 2 * 2, image.height // 2 * 2))  # H.264 needs even sides.
            if not stream.codec_context.is_open:
                stream.codec_context.width, stream.codec_context.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
