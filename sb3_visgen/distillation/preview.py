"""Draw what an augmentation does to an environment's frames."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from PIL import Image
from typing_extensions import Unpack

from sb3_visgen.adapters.specs import acting_spec
from sb3_visgen.augmentations.base import as_frames
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.mixes import choose_mix
from sb3_visgen.checks import as_count
from sb3_visgen.distillation.masks import stack_masks
from sb3_visgen.distillation.raw_pixels import RawPixels
from sb3_visgen.distillation.teacher import current_infos
from sb3_visgen.evaluation.matching import Normalization
from sb3_visgen.evaluation.playing import EnvSource, open_matching_env, preserve_training_state
from sb3_visgen.observations.entries import take_rows, to_entries, to_tensors
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.options import Layout
from sb3_visgen.observations.pictures import captioned_grid
from sb3_visgen.robust.mix import Mix

_N_VERSIONS, _STEPS_BETWEEN = 7, 15


def _pictures(shape: ImageSpec, images: th.Tensor, like: th.Tensor) -> np.ndarray:
    """The newest frame of each row, as RGB bytes. Where there is no black and white, the values of ``like`` give them."""
    frames, reference = (
        as_frames(shape.to_planes(x.float()), shape.frame_channels)[:, -1, : shape.n_colors or 1].nan_to_num(0, 0, 0)
        for x in (images, like)
    )
    low, high = shape.black_and_white() or (reference.min().item(), reference.max().item())
    frames = ((frames - low) / (high - low or 1)).clamp(0, 1)
    return (255 * frames).round().byte().expand(-1, 3, -1, -1).movedim(1, 3).cpu().numpy()


def _rows(mix: Mix, raw: Any, masks: dict[str, th.Tensor]) -> list[list[tuple[str, np.ndarray]]]:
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
    env: EnvSource | str,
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

    :param env: As in ``robustify``. It is played with random actions.
    :param augmentation: Any spec. By default, that of ``robustify``.
    :param against: As in ``robustify``, in place of a spec
    :param model: An agent whose frame stack and layout apply
    :param vec_normalize: As in ``robustify``
    :param n_frames: Number of frames
    :param seed: Seed of the episode and the augmentations
    :param layout: Options that describe the observation (see ``docs/observations.md``)
    :return: The picture, which shows in a notebook and has ``save``
    """
    spec, source = choose_mix(against, augmentation), partial(gym.make, env) if isinstance(env, str) else env
    if not spec:
        raise ValueError("There is no augmentation to show.")
    with preserve_training_state(model, seed), open_matching_env(source, model, vec_normalize) as venv:
        observed = acting_spec(model, venv, layout)
        mix, pixels = Mix(observed, spec, seed, th.device("cpu"), may_crop=True), RawPixels(venv, observed)
        actions, rows = copy.deepcopy(venv.action_space), []
        actions.seed(seed)
        venv.seed(seed)
        venv.reset()
        for _ in range(as_count("n_frames", n_frames)):
            for _ in range(_STEPS_BETWEEN):
                with pixels.unclipped():
                    obs, _, dones, infos = venv.step(np.array([actions.sample() for _ in range(venv.num_envs)]))
            masks = stack_masks(mix.augmenter.masks_from_info, {}, partial(current_infos, venv, dones, infos), dones)
            raw, masks = (to_tensors(take_rows(part, [0] * _N_VERSIONS), mix.device) for part in (pixels.raw(obs), masks))
            rows += _rows(mix, raw, masks)
    return captioned_grid(rows, height=128)
