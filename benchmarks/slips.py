"""
Make each slip in footage of every task and look, and note what find_slips names and what camera_offset estimates.

The seen frames come from a task's teacher where it has one, and the footage from random actions.
"""

import argparse
import io
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import gymnasium as gym
import numpy as np
import pandas as pd
import provenance
import torch as th
import torch.nn.functional as F
from front_ends import all_tasks, load_teacher
from tasks import TASKS

from sb3_visgen.augmentations.geometric import CameraMove, warp
from sb3_visgen.diagnosis.framing import ORIENTATIONS
from sb3_visgen.diagnosis.slips import find_slips
from sb3_visgen.envs.procgen.themed import reuse_servers
from sb3_visgen.observations.pictures import newest_frame
from sb3_visgen.robust.camera_offset import camera_offset

LOOKS = {
    "collect": ["color_hard", "moving_background"],
    "cartpole": ["color_hard", "video_easy", "video_hard"],
    "coinrun": ["test"],
    "room": ["wood", "brick"],
    "Lift": ["test"],
    "Procgen-starpilot": ["test"],
    "catch": ["color_hard", "moving_background"],
    "walker": ["color_hard", "video_easy", "video_hard"],
    "doom": ["marble", "brick"],
    "car": ["domain_randomize"],
    "Maze": ["test"],
    "Procgen-ninja": ["test"],
}
# The thresholds were chosen on these, in their seen look and in augmentations of it.
TUNED_ON = list(LOOKS)[:6]
# These have a second camera. Any other task's is the next task.
TWO_CAMERAS = ("cartpole", "walker")
# Right, down, clockwise degrees and zoom
OFFSET = (0.05, -0.04, 6.0, 1.07)


def make_env(name: str, split: str, data_dir: str | None) -> gym.Env:
    if (task := name.removesuffix("-second")) in TWO_CAMERAS:
        return TASKS[task](split, data_dir=data_dir, camera_id=int(task != name))
    if name in all_tasks(None):
        return all_tasks(None)[name].make_env(split)
    return TASKS[name](split) if name in TASKS else gym.make(f"VisGen/{name}-v0", split=split)


def play(env: gym.Env, n_frames: int, seed: int, agent: Any = None, longest: int = 10**6) -> np.ndarray:
    env.action_space.seed(seed)
    frames: list[np.ndarray] = []
    with env:
        while len(frames) < n_frames:
            observation = env.reset(seed=seed + len(frames))[0]
            for _ in range(longest):
                frames.append(np.array(newest_frame(observation, env.observation_space)))
                action = agent.predict(np.array(observation))[0] if agent else env.action_space.sample()
                observation, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated or len(frames) == n_frames:
                    break
    return np.stack(frames)


def recordings(name: str, folder: Path, data_dir: str | None) -> dict[str, th.Tensor]:
    """The seen frames, and footage of each look. They are recorded once, and kept in the folder."""
    path, make, tasks = folder / f"{name}.npz", partial(make_env, name, data_dir=data_dir), all_tasks(data_dir)
    if not path.is_file():
        teacher = load_teacher(name, tasks[name]) if name in tasks else None
        seen = play(make("train"), 384, 0, teacher, longest=128 if teacher else 48)[::3]
        looks = ["train", *LOOKS[name.removesuffix("-second")]]
        np.savez_compressed(path, seen=seen, **{look: play(make(look), 150, 1000) for look in looks})
    return {look: th.from_numpy(frames).permute(0, 3, 1, 2) / 255 for look, frames in np.load(path).items()}


class Case(NamedTuple):
    """
    :param kinds: Of the slips that it has
    :param remedy: That of a wrong orientation
    :param scales: How many times as wide and as tall another crop shows things
    """

    name: str
    kinds: list[str]
    seen: th.Tensor
    footage: th.Tensor
    remedy: str | None = None
    scales: tuple[float, float] | None = None


def resized(frames: th.Tensor, side: int) -> th.Tensor:
    return F.interpolate(frames, (side, side), mode="bilinear", antialias=True)


def middle(frames: th.Tensor, wide: float, tall: float) -> th.Tensor:
    side = frames.shape[2]
    top, left = round(side * (1 - tall) / 2), round(side * (1 - wide) / 2)
    return resized(frames[:, :, top : side - top, left : side - left], side)


def compressed(frames: th.Tensor) -> th.Tensor:
    """After H.264 at its default quality, with a key frame every second."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as video:
        stream: Any = video.add_stream("libx264", 30, options={"g": "30"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[2:]
        for frame in (255 * frames).round().byte().permute(0, 2, 3, 1).contiguous().numpy():
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        video.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue())) as video:
        decoded = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    return th.from_numpy(decoded).permute(0, 3, 1, 2) / 255


def cases(seen: th.Tensor, footage: th.Tensor) -> Iterator[Case]:
    right, down, turn, zoom = th.tensor(OFFSET).expand(len(footage), -1).T
    move = CameraMove(-turn.deg2rad(), zoom, th.stack([right, down], dim=1), th.zeros(len(footage), 2))
    yield Case("clean", [], seen, footage)
    yield Case("clean, camera off", [], seen, warp(footage, move))
    yield Case("clean, 30 compressed frames", [], seen, compressed(footage[60:90]))
    yield Case("red and blue", ["swapped red and blue"], seen, footage.flip(1))
    for way in ORIENTATIONS[1:]:
        turned = footage.rot90(-way.quarters, (2, 3))
        yield Case(way.name, ["orientation"], seen, turned.flip(3) if way.mirrored else turned, f"frame = {way.code}")
    yield Case("red and blue, half a turn", ["orientation", "swapped red and blue"], seen, footage.flip(1, 2, 3))
    # No env draws more than its own view, so for a wider view it is the seen frames that are cut.
    for name, scales in {"4:3 squeezed": (3 / 4, 1), "16:9 squeezed": (9 / 16, 1), "wider crop": (0.7, 0.7)}.items():
        yield Case(name, ["crop"], middle(seen, *scales), footage, scales=scales)
    yield Case("tighter crop", ["crop"], seen, middle(footage, 0.7, 0.7), scales=(1 / 0.7, 1 / 0.7))
    side = footage.shape[2]
    yield Case("black bars", ["black bars"], seen, resized(F.pad(footage, [side // 6, side // 6]), side))
    for name, last in {"frozen": 0, "frozen half way": len(footage) // 2}.items():
        yield Case(name, ["frozen feed"], seen, compressed(footage[th.arange(len(footage)).clamp(max=last)]))


def judged(case: Case, other: dict[str, tuple[th.Tensor, th.Tensor]]) -> dict[str, Any]:
    """``named``: all of its slips are. ``wrong``: how many others are. ``exact``: the remedy is the right one too."""
    cameras, start = {"camera": (case.seen, case.footage)} | other, time.process_time()
    seen, footage = ({key: frames[index] for key, frames in cameras.items()} for index in (0, 1))
    slips = find_slips(seen, footage, {key: frames.shape[2:] for key, frames in footage.items()})
    row: dict[str, Any] = {"cpu_seconds": round(time.process_time() - start, 2)}
    found = {slip.kind: slip for slip in slips}
    exact = named = set(case.kinds) <= set(found)
    if named and case.remedy:
        exact = found["orientation"].remedy == case.remedy
    if named and case.scales:
        exact = np.allclose([*map(float, re.findall(r"\d\.\d\d", found["crop"].finding))], case.scales, rtol=0.1)
    if case.name == "clean, camera off" and (offset := camera_offset(case.seen, case.footage)):
        row |= {
            f"{key}_error": round(value - true, 3) for (key, value), true in zip(offset._asdict().items(), OFFSET, strict=True)
        }
    wrong = len(set(found) - set(case.kinds))
    return {"case": case.name, "found": "; ".join(found), "named": named, "exact": exact, "wrong": wrong} | row


def measure(name: str, only: list[str] | None, folder: Path, data_dir: str | None) -> Iterator[dict[str, Any]]:
    partner = f"{name}-second" if name in TWO_CAMERAS else [*LOOKS, *LOOKS][list(LOOKS).index(name) + 1]
    own = recordings(name, folder, data_dir)
    seen, side = own.pop("seen"), own["train"].shape[2]
    second = {look: resized(frames, side) for look, frames in recordings(partner, folder, data_dir).items()}
    for look, footage in own.items():
        beside = second.get(look, [*second.values()][-1])
        runs = [(case, {}) for case in cases(seen, footage)]
        runs.append((Case("clean, two cameras", [], seen, footage), {"second": (second["seen"], beside)}))
        runs.append((Case("swapped cameras", ["swapped cameras"], seen, beside), {"second": (second["seen"], footage)}))
        for case, other in runs:
            if not only or case.name in only:
                yield {"task": name, "tuned_on": name in TUNED_ON, "look": look} | judged(case, other)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=LOOKS, default=LOOKS)
    parser.add_argument("--cases", nargs="+", help="As the results name them. By default, all")
    parser.add_argument("--frames", type=Path, default=Path("slip_frames"), help="Where recorded frames are kept")
    parser.add_argument("--data-dir", help="DMC-GB's data")
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/data/slips.csv"))
    args = parser.parse_args()
    th.set_num_threads(1)
    args.frames.mkdir(exist_ok=True)
    source = {"commit": provenance.commit(), "processor": provenance.processor()}
    rows = pd.DataFrame([row for name in args.tasks for row in measure(name, args.cases, args.frames, args.data_dir)])
    rows.assign(**source).to_csv(args.output, index=False, lineterminator="\n")
    print(rows.groupby(["case", rows.look != "train"], sort=False)[["named", "exact", "wrong"]].sum().unstack())


if __name__ == "__main__":
    with reuse_servers():
        main()
