"""Draw what an augmentation does to an agent's frames, and what a front end makes of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch as th
from PIL import Image
from typing_extensions import Unpack

from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.augmentations.base import as_frames
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.mixes import choose_mix
from sb3_visgen.checks import as_count
from sb3_visgen.distillation.shown_frames import shown_frames
from sb3_visgen.observations.entries import ONLY_KEY, take_rows, to_entries, to_tensors
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.observations.pictures import captioned_grid
from sb3_visgen.patching import eval_mode
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.robust import Batch
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.mix import Mix, front_end_mix

_N_VERSIONS, _CELLS_PER_ROW, _HEIGHT = 7, 6, 128

Row = list[tuple[str, np.ndarray]]


def _repeated(batch: Batch, n: int, device: th.device) -> tuple[Any, dict[str, th.Tensor]]:
    """The observations and masks of its first row, ``n`` times."""
    raw, masks = (to_tensors(take_rows(part, [0] * n), device) for part in (batch.observations, dict(batch.masks)))
    return raw, masks


def _pictures(shape: ImageSpec, images: th.Tensor, like: th.Tensor) -> np.ndarray:
    """The newest frame of each row, as RGB bytes. Where there is no black and white, the values of ``like`` give them."""
    frames, reference = (
        as_frames(shape.to_planes(x.float()), shape.frame_channels)[:, -1, : shape.n_colors or 1].nan_to_num(0, 0, 0)
        for x in (images, like)
    )
    low, high = shape.black_and_white() or (reference.min().item(), reference.max().item())
    frames = ((frames - low) / (high - low or 1)).clamp(0, 1)
    return (255 * frames).round().byte().expand(-1, 3, -1, -1).movedim(1, 3).cpu().numpy()


def _rows(mix: Mix, raw: Any, masks: dict[str, th.Tensor]) -> list[Row]:
    """One for each image."""
    rows, clean = [], to_entries(raw)
    changed, backgrounds = to_entries(mix.augmenter(raw, None, masks)), mix.labels(raw, (), masks)[1]
    for key, image, _ in mix.augmenter.by_image():
        frame = _pictures(image.shape, clean[key], clean[key])[0]
        about = f"{image.shape.kind}: only moves", np.full_like(frame, 255)
        if key in backgrounds:
            mask = 255 * (1 - backgrounds[key][0, -1].float().cpu().numpy())
            about = "black: background", np.tile(mask, (3, 1, 1)).transpose(1, 2, 0).astype(np.uint8)
        versions = [("augmented", version) for version in _pictures(image.shape, changed[key], clean[key])]
        rows.append([(key, frame), about, *versions])
    return rows


def preview_augmentation(
    env: Any,
    augmentation: AugmentationSpec = "auto",
    *,
    against: str | Sequence[str] | None = None,
    model: Any = None,
    vec_normalize: Normalization = None,
    n_frames: int = 4,
    seed: int = 0,
    **layout: Unpack[Layout],
) -> Image.Image:
    """
    Draw a grid with a row for each of several frames: the frame, what counts as its background, and augmented versions.

    :param env: An env, which is played with random actions, or recordings, as in ``robustify``
    :param augmentation: Any spec. By default, that of ``robustify``.
    :param against: As in ``robustify``, in place of a spec
    :param model: An agent whose frame stack and layout apply
    :param vec_normalize: As in ``robustify``
    :param n_frames: Number of frames
    :param seed: Seed of the episode and the augmentations
    :param layout: Options that describe the observation (see ``docs/observations.md``)
    :return: The picture, which shows in a notebook and has ``save``
    """
    if not choose_mix(against, augmentation):
        raise ValueError("There is no augmentation to show.")
    make_mix = partial(front_end_mix, against, augmentation, seed=seed, device=th.device("cpu"), may_crop=True)
    with fork_global_rngs(seed):
        mix, batches = shown_frames(
            env, model, make_mix, vec_normalize, check_layout(layout), as_count("n_frames", n_frames), seed
        )
        rows = [row for batch in batches for row in _rows(mix, *_repeated(batch, _N_VERSIONS, mix.device))]
    return captioned_grid(rows, _HEIGHT)


def _repair_pictures(site: FrontEndSite, mix: Mix, seen: Any) -> dict[str, list[np.ndarray]]:
    """For each image that has a front end, the pictures that it gets of a batch, and those that it gives."""
    inputs, pictures = site.inputs(seen), {}
    for key, repair in site.repairs.items():
        pair, image = th.cat([inputs[key], repair(inputs[key])]), replace(repair.shape, value_range=(repair.low, repair.high))
        if (terms := mix.spec.standardized.get(key)) is not None:
            pair, image = pair * pair.new_tensor(terms.std) + pair.new_tensor(terms.mean), mix.spec.images[key]
        pictures[key] = np.split(_pictures(image, pair, pair), 2)
    return pictures


def _before_and_after(site: FrontEndSite, mix: Mix, seen: Any, caption: str) -> dict[str, Row]:
    pictures = _repair_pictures(site, mix, seen).items()
    return {key: [(caption or key, before[0]), ("repaired", after[0])] for key, (before, after) in pictures}


@th.no_grad()
def preview_footage(site: FrontEndSite, mix: Mix, seen: Any, footage: Any, keys: Sequence[str]) -> Image.Image:
    """For each of a batch of footage and of those cameras: the seen frame closest to its repair, itself, and that repair."""
    known, filmed = (_repair_pictures(site, mix, mix.as_seen(to_tensors(batch, mix.device))) for batch in (seen, footage))
    rows = []
    for key in filter(filmed.__contains__, keys):
        cells, choices = [], known[key][0]
        for raw, repaired in zip(*filmed[key], strict=True):
            closest = choices[np.abs(choices.astype(np.int16) - repaired).sum((1, 2, 3)).argmin()]
            cells += [("seen" if key == ONLY_KEY else f"seen: {key}", closest), ("raw", raw), ("repaired", repaired)]
        rows += [cells[start : start + _CELLS_PER_ROW] for start in range(0, len(cells), _CELLS_PER_ROW)]
    return captioned_grid(rows, _HEIGHT)


def preview_repair(
    model: Any,
    env: Any,
    augmentation: AugmentationSpec = "auto",
    *,
    against: str | Sequence[str] | None = None,
    vec_normalize: Normalization = None,
    n_frames: int = 4,
    seed: int = 0,
) -> Image.Image:
    """
    Draw a grid with a row for each of several frames: the frame and its repair, then an augmented version and its repair.

    :param model: What ``robustify`` has returned, with a front end
    :param env: An env, which is played with random actions, or recordings, as in ``robustify``. They may be of a new place.
    :param augmentation: Any spec, or None for the frames alone. By default, that of ``robustify``.
    :param against: As in ``robustify``, in place of a spec
    :param vec_normalize: As in ``robustify``
    :param n_frames: Number of frames
    :param seed: Seed of the episode and the augmentations
    :return: The picture, which shows in a notebook and has ``save``
    """
    agent, spec = as_agent(model), choose_mix(against, augmentation)
    if (site := agent.find_front_end()) is None:
        raise ValueError("This agent has no front end, so it repairs nothing. Pass what `robustify` returns with one.")
    layout = {} if agent.known_spec is None else agent.known_spec.options()
    make_mix = partial(front_end_mix, against, augmentation, seed=seed, device=agent.device)
    with fork_global_rngs(seed), eval_mode(agent.network), th.no_grad():
        mix, batches = shown_frames(env, model, make_mix, vec_normalize, layout, as_count("n_frames", n_frames), seed)
        agent.connect(mix.spec)
        rows: list[Row] = []
        for batch in batches:
            raw, masks = _repeated(batch, 1, mix.device)
            clean = _before_and_after(site, mix, mix.as_seen(raw), "")
            changed = _before_and_after(site, mix, mix.changed(raw, masks, 1), "augmented") if spec else {}
            rows += [row + changed.get(key, []) for key, row in clean.items()]
    return captioned_grid(rows, _HEIGHT)
