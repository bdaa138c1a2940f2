"""Footage as an agent would observe it."""

from dataclasses import replace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from PIL import Image

from sb3_visgen.distillation.recorded.place import open_place
from sb3_visgen.observations.normalization import Standardization
from sb3_visgen.observations.spec import ObservationSpec
from tests.support.models import IMAGE
from tests.support.recordings import numbered, write_video

STEPS = np.arange(40)
# Red tells the time, and the left half is green.
FILM = np.zeros((40, 96, 128, 3), np.uint8)
FILM[..., 0], FILM[:, :, :64, 1] = 5 * STEPS[:, None, None], 200
JOINTS = spaces.Box(-99, 99, (2,))
ROBOT = spaces.Dict({"front": IMAGE, "wrist": IMAGE, "joints": JOINTS})


def opened(footage, space=IMAGE, layout=None, **options):
    """The place, and all its observations."""
    space.seed(0)
    samples = [space.sample() for _ in range(5)]
    is_dict = isinstance(space, spaces.Dict)
    seen = {key: np.stack([sample[key] for sample in samples]) for key in space} if is_dict else np.stack(samples)
    place = open_place(footage, ObservationSpec.infer(space, **layout or {}), seen, **options)
    return place, place.episodes.read(np.arange(len(place.episodes))), seen


def photos(folder):
    for index, frame in enumerate(FILM):
        Image.fromarray(frame).save(folder / f"frame{index}.png")
    return folder


def saved(path, *arrays, **named):
    (np.save if path.suffix == ".npy" else np.savez)(path, *arrays, **named)
    return path


def array_for_each_frame(folder):
    for index, frame in enumerate(FILM):
        np.save(folder / f"{index}.npy", frame.transpose(2, 0, 1))
    return folder


FORMS = {
    "array": lambda folder: FILM,
    "channels first": lambda folder: th.tensor(FILM).movedim(3, 1),
    "floats": lambda folder: FILM.astype(float),
    "rgba": lambda folder: np.concatenate([FILM, np.full_like(FILM[..., :1], 255)], 3),
    "list of frames": lambda folder: list(FILM),
    "pillow": lambda folder: list(map(Image.fromarray, FILM)),
    "two sizes": lambda folder: [FILM[:10], FILM[10:, ::2, ::2]],
    "video": lambda folder: str(write_video(folder / "a.mp4", FILM)),
    "video and array": lambda folder: [write_video(folder / "a.mp4", FILM[:20]), FILM[20:]],
    "video that seeks badly": lambda folder: write_video(folder / "a.mpg", FILM, "mpeg2video"),
    "folder": photos,
    "npy": lambda folder: saved(folder / "a.npy", FILM),
    "npy for each frame": array_for_each_frame,
    "npz": lambda folder: saved(folder / "a.npz", frames=FILM, times=STEPS, fps=25),
    "npz of episodes": lambda folder: saved(folder / "a.npz", FILM[:7], FILM[7:]),
    "data set": lambda folder: {"obs": FILM, "dones": STEPS == 9},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_observations(form, tmp_path):
    place, observations, _ = opened(FORMS[form](tmp_path))
    expected = np.stack([np.asarray(Image.fromarray(frame).resize((36, 36), Image.BILINEAR)) for frame in FILM])
    assert observations.dtype == np.uint8 and np.abs(observations - expected.transpose(0, 3, 1, 2).astype(int)).mean() < 2
    assert th.allclose(255 * place.frames["observation"], th.tensor(observations).float(), atol=0.51)
    assert place.sizes == {"observation": (96, 128)} and not (place.wrong_ranges or place.borrowed)


def test_fine_stripes_are_averaged():
    stripes = np.tile(np.array([0, 255], np.uint8), (3, 360, 180))
    assert np.abs(opened(stripes)[1] - 127.5).max() < 10


@pytest.mark.parametrize("shape", [(9, 36, 36), (36, 36, 9), (3, 3, 36, 36), (3, 36, 36, 3), (3, 36, 36), (3, 36, 36, 1)])
def test_frames_are_stacked_and_whole_stacks_are_kept(shape):
    space, layout = spaces.Box(0, 255, shape, np.uint8), {"frame_channels": 3 if np.prod(shape) > 4000 else 1}
    place, stacks, _ = opened(numbered(STEPS, (50, 60, 3)), space, layout)
    planes = ObservationSpec.infer(space, **layout).images["observation"].to_planes(th.tensor(stacks))
    assert planes[:, :: layout["frame_channels"], 0, 0].tolist() == [[step, step + 1, step + 2] for step in range(38)]
    assert len(place.frames["observation"]) == 40
    assert np.array_equal(opened(stacks[::-1], space, layout)[1], stacks[::-1])


def test_colour_and_grey_stand_for_each_other():
    grey = opened(FILM, spaces.Box(0, 1, (36, 36)))[1]
    assert grey.shape == (40, 36, 36) and grey[0, 0, 0] == pytest.approx(0.587 * 200 / 255, abs=1e-3)
    assert np.array_equal(opened(numbered(STEPS, (50, 60)))[1], numbered(STEPS))


def test_long_footage_is_thinned_out_in_runs():
    place, observations, _ = opened(numbered(range(256), (48, 48, 3)), n_states=96)
    assert place.episodes.lengths.tolist() == [32] * 3
    assert np.array_equal(observations, numbered(np.r_[:32, 128:160, 224:256]))
    assert np.array_equal(place.spread(32, 16), numbered(np.r_[:16, 240:256]))


def test_a_long_video_is_read_from_all_over(tmp_path):
    observations = opened(write_video(tmp_path / "a.mp4", numbered(range(256), (48, 48, 3))), n_states=64)[1]
    assert np.abs(observations[:, 0, 0, 0] - np.r_[:32, 224:256]).max() <= 6


def test_frames_may_be_skipped():
    assert np.array_equal(opened(numbered(STEPS), frame_skip=3)[1], numbered(STEPS[::3]))


def test_entries_are_matched_by_their_share_of_the_time(tmp_path):
    wrist = saved(tmp_path / "a.npy", numbered(range(120), (20, 20, 3)))
    place, batch, _ = opened({"front": FILM, "wrist": wrist, "joints": np.arange(40.0).reshape(20, 2), "time": STEPS}, ROBOT)
    assert np.array_equal(batch["wrist"], numbered(3 * STEPS + 1)) and np.array_equal(batch["joints"][:, 0], STEPS // 2 * 2)
    assert place.sizes == {"front": (96, 128), "wrist": (20, 20)} and not place.borrowed


def test_what_the_footage_lacks_is_borrowed():
    place, batch, seen = opened({"wrist": FILM}, ROBOT)
    assert place.borrowed == ["front", "joints"] and list(place.frames) == ["wrist"]
    assert all(np.array_equal(batch[key], seen[key][STEPS % 5]) for key in place.borrowed)

    place, batch, seen = opened(FILM, spaces.Box(0, 255, (4, 36, 36), np.uint8), {"frame_channels": 4})
    assert place.borrowed_depth == ["observation"] and np.array_equal(batch[:5, 3], seen[:, 3])
    assert np.array_equal(batch[:, :3], opened(FILM)[1])


def test_depth_is_not_blended_and_vectors_are_standardised():
    space = spaces.Dict({"rgb": IMAGE, "depth": spaces.Box(0, 9, (1, 36, 36)), "joints": JOINTS})
    spec = replace(ObservationSpec.infer(space), standardized={"joints": Standardization(np.ones(2), np.full(2, 2.0), 10)})
    footage = {"rgb": FILM, "depth": FILM[..., 1] / 40, "joints": np.full((40, 2), 7)}
    batch = open_place(footage, spec, opened(FILM, space)[2]).spread(4)
    assert set(batch["depth"].ravel()) == {0, 5} and (batch["joints"] == 3).all()


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ((0, 1), (0, 255)),
        ((-1, 1), (0, 255)),
        ((0, 65535), (0, 255)),
        ((0, 255), (0, 1)),
        ((0, 1), (-1, 1)),
        ((-1, 1), (0, 1)),
    ],
)
def test_another_range_is_noted_and_undone(given, wanted, tmp_path):
    space = spaces.Box(*wanted, (3, 36, 36), np.uint8 if wanted[1] == 255 else np.float32)
    right, expected, _ = opened(wanted[0] + FILM / 255 * (wanted[1] - wanted[0]), space)
    place, observations, _ = opened(given[0] + FILM / 255 * (given[1] - given[0]), space)
    assert place.wrong_ranges["observation"][1:] == (given, wanted) and not right.wrong_ranges
    assert np.abs(observations.astype(float) - expected).max() <= wanted[1] / 255
    filmed, observations, _ = opened(write_video(tmp_path / "a.mp4", FILM), space)
    assert not filmed.wrong_ranges and np.abs(observations.astype(float) - expected).mean() < wanted[1] / 50


@pytest.mark.parametrize(
    ("footage", "space", "message"),
    [
        (FILM, ROBOT, "say which of them"),
        ({"front": FILM, "wirst": FILM}, ROBOT, "has 'wirst', but the agent observes"),
        ({"joints": np.zeros((4, 2))}, ROBOT, "no frames of the agent's cameras"),
        ({"front": FILM, "joints": np.zeros((40, 3))}, ROBOT, "'joints' in the shape"),
        (FILM[0], IMAGE, "first axis must count the frames"),
        (np.zeros((4, 36, 36, 5)), IMAGE, "grey, RGB or RGBA"),
        (FILM[:0], IMAGE, "no frames"),
        ([], IMAGE, "no frames"),
        (FILM * np.nan, IMAGE, "NaN"),
        (None, IMAGE, "but got a NoneType"),
        (__file__, IMAGE, "Cannot read frames"),
        ("missing.mp4", IMAGE, "no file or folder missing.mp4"),
    ],
)
def test_bad_footage_is_refused(footage, space, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        opened(footage, space)
