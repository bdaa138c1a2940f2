"""Draw what an augmentation does to an environment's frames."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from PIL import Image
from stable_baselines3.common.utils import obs_as_tensor

from sb3_visgen.augmentations.mixes import choose_mix
from sb3_visgen.augmentations.spec import AugmentationSpec
from sb3_visgen.common.checks import as_count
from sb3_visgen.common.observations import map_entries, take_rows, to_entries
from sb3_visgen.common.pictures import captioned_grid
from sb3_visgen.distillation.dagger import stack_masks
from sb3_visgen.distillation.teacher import current_infos
from sb3_visgen.distillation.views import Views
from sb3_visgen.evaluation.matching import Normalization
from sb3_visgen.evaluation.playing import EnvSource, open_matching_env, preserve_training_state

_N_VERSIONS, _STEPS_BETWEEN = 7, 15


def _rows(views: Views, raw: Any, masks: dict[str, th.Tensor]) -> list[list[tuple[str, np.ndarray]]]:
    """One for each camera."""
    augmenter, rows = views.augmenter, []
    raw, masks = (map_entries(lambda x: x[[0] * _N_VERSIONS].to(views.device), part) for part in (raw, masks))
    changed, backgrounds = to_entries(augmenter(raw, None, masks)), augmenter.labels(raw, None, masks)[1]
    for key, background in backgrounds.items():
        mask = np.tile(255 * (1 - background[0, -1].cpu().numpy()), (3, 1, 1)).transpose(1, 2, 0).astype(np.uint8)
        versions = [("augmented", frame) for frame in augmenter.pictures(key, changed[key])]
        rows.append([(key, augmenter.pictures(key, to_entries(raw)[key])[0]), ("black: background", mask), *versions])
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
    :return: The picture, which shows in a notebook and has ``save``
    """
    spec, source = choose_mix(against, augmentation), partial(gym.make, env) if isinstance(env, str) else env
    if not spec:
        raise ValueError("There is no augmentation to show.")
    with preserve_training_state(model, seed), open_matching_env(source, model, vec_normalize) as venv:
        views, actions, rows = Views(venv, model, spec, seed, may_crop=True), copy.deepcopy(venv.action_space), []
        actions.seed(seed)
        venv.seed(seed)
        venv.reset()
        for _ in range(as_count("n_frames", n_frames)):
            for _ in range(_STEPS_BETWEEN):
                with views.unclipped():
                    obs, _, dones, infos = venv.step(np.array([actions.sample() for _ in range(venv.num_envs)]))
            masks = stack_masks(views.augmenter.masks_from_info, {}, partial(current_infos, venv, dones, infos), dones)
            rows += _rows(views, obs_as_tensor(take_rows(views.to_raw(obs), [0]), views.device), masks)
    return captioned_grid(rows, height=128)
