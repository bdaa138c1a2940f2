"""The kinds of gradient step: the policy imitates the teacher, and a front end aligns and repairs frames."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch as th
import torch.nn.functional as F
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

from sb3_visgen.adapters.policies import adapt, outermost_extractors
from sb3_visgen.augmentations.spec import keep_geometry
from sb3_visgen.distillation.dagger import Dataset
from sb3_visgen.distillation.loss import DistillationLoss
from sb3_visgen.distillation.views import Views
from sb3_visgen.observations.entries import count_rows, to_entries
from sb3_visgen.patching import eval_mode, patch
from sb3_visgen.robust.alignment import apply_pose


def _to_channels_last(network: nn.Module, inputs: tuple[th.Tensor, ...]) -> th.Tensor:
    """In that memory format, ``NatureCNN``'s convolutions take up to a quarter less time."""
    return inputs[0].contiguous(memory_format=th.channels_last)


class Updates:
    """Each step leaves its gradients in the student's policy, and returns its loss."""

    def __init__(self, policy: Any, dataset: Dataset, views: Views, batch_size: int, dtype: th.dtype) -> None:
        self._policy, self._dataset, self._views, self._dtype = policy, dataset, views, dtype
        self._n_windows = max(batch_size // dataset.window, 1)
        self._extractors = outermost_extractors(policy)
        # Other networks may `view` their maps, which only the default memory format allows.
        self._stock_networks = [module for module in policy.modules() if type(module) is NatureCNN]
        # DrQ's own augmenter comes before its extractor, and may crop.
        self._own = getattr(policy, "augmenter", None)
        self._crops = {key: keep_geometry(image.steps) for key, image, _ in self._own.by_image()} if self._own else {}
        self._loss = DistillationLoss(dataset.sample(max(256 // dataset.window, 1), policy.device).labels, policy)

    def imitate(self, clean_share: float) -> th.Tensor:
        policy, window = self._policy, self._dataset.window
        raw, masks, labels = self._dataset.sample(self._n_windows, policy.device)
        n_changed = self._n_windows - int(clean_share * self._n_windows + th.rand(()))
        obs = self._views.augmented(raw, masks, n_changed, window)
        context = labels | ({"memory": labels["memory"][::window]} if "memory" in labels else {})
        # Eval mode, as normalisation layers must act as they will afterwards. cuDNN differentiates no LSTM in it.
        for module in policy.modules():
            module.training = isinstance(module, nn.LSTM)
        with ExitStack() as stack:
            for extractor in self._extractors:
                stack.enter_context(patch(extractor, "forward", partial(self._in_fast_dtype, extractor.forward)))
            for module in self._stock_networks:
                stack.enter_context(module.register_forward_pre_hook(_to_channels_last))
            loss = self._loss(adapt(policy).outputs(obs, context), labels)
        loss.backward()
        return loss.detach()

    def align(self, clean_share: float) -> th.Tensor:
        """Train each look of the first extractor's alignment to say where the pixels of the newest frames have gone."""
        policy, augmenter, extractor = self._policy, self._views.augmenter, self._extractors[0]
        raw, masks, draws = self._sample_for_front_end()
        changed, origins = self._as_extracted(augmenter(raw, draws, masks)), self._views.labels.origins(draws, policy.device)
        loss = th.zeros((), device=policy.device)
        for key, front_end in zip(extractor.image_keys, extractor.front_ends, strict=True):
            if key in origins:
                origin, places = self._cropped(key, origins[key]), front_end.alignment.places
                origin, places = (x[:, :, 1::4, 1::4] for x in (origin / (min(places.shape[2:]) / 2), places))
                for pose in front_end.alignment(front_end.newest(changed[key])):
                    error = (apply_pose(pose, origin.nan_to_num()) - places).square().sum(1)
                    loss = loss + ((error + 1e-4).sqrt() * origin[:, 0].isfinite()).mean()
        loss.backward()
        return loss.detach()

    def repair(self, clean_share: float) -> th.Tensor:
        """Train the first extractor's front end, on the newest frames. Objects count as much as the background."""
        policy, augmenter, extractor = self._policy, self._views.augmenter, self._extractors[0]
        raw, masks, draws = self._sample_for_front_end()
        wanted, backgrounds = self._views.labels(raw, draws, masks)
        is_clean = (th.rand(count_rows(raw), 1, 1, 1) < clean_share / 2).to(policy.device)
        changed, wanted = self._as_extracted(augmenter(raw, draws, masks)), self._as_extracted(wanted)
        loss = th.zeros((), device=policy.device)
        for key, front_end in zip(extractor.image_keys, extractor.front_ends, strict=True):
            if key not in backgrounds:  # The teacher came with this front end, for an image that has no colour.
                continue
            source, target = (front_end.newest(obs[key]) for obs in (changed, wanted))
            source, objects = th.where(is_clean, target, source), self._cropped(key, 1 - backgrounds[key][:, -1].float())
            if front_end.alignment is not None:
                with th.no_grad():
                    pose = front_end.alignment(source)[-1]
                planes, n = th.cat([source, target, objects, th.ones_like(objects)], dim=1), front_end.n_colors
                source, target, objects, seen = front_end.alignment.undo(planes, pose).split([n, n, 1, 1], dim=1)
                # It learns to paint in the scenery that the moved camera does not see.
                target = target + (1 - seen) * front_end.newest(self._as_extracted(raw)[key])
            repaired = self._in_fast_dtype(front_end.repair, source)
            weights = 1 + objects / objects.mean().clamp(min=0.05)
            loss = loss + (weights * F.smooth_l1_loss(repaired, target, reduction="none", beta=0.2)).mean()
        loss.backward()
        return loss.detach()

    def share_front_end(self) -> None:
        for extractor in self._extractors[1:]:
            extractor.front_ends.load_state_dict(self._extractors[0].front_ends.state_dict())

    def _sample_for_front_end(self) -> tuple[Any, Any, list[th.Tensor]]:
        """Half a batch of observations, their masks, and each augmentation's draws for them."""
        raw, masks, _ = self._dataset.sample(max(self._n_windows // 2, 1), self._policy.device)
        return raw, masks, [step.sample(count_rows(raw)) for step in self._views.augmenter.augmentations]

    def _cropped(self, key: str, planes: th.Tensor) -> th.Tensor:
        for step in self._crops.get(key, ()):
            planes = step.evaluate(planes)
        return planes

    def _as_extracted(self, raw: Any) -> dict[str, th.Tensor]:
        """What the extractor gets when the policy acts."""
        obs = self._views.normalized(raw)
        if self._own is not None:
            with eval_mode(self._own):
                obs = self._own(obs)
        return to_entries(preprocess_obs(obs, self._policy.observation_space, self._policy.normalize_images))

    def _in_fast_dtype(self, network: Callable[[Any], th.Tensor], x: Any) -> th.Tensor:
        with th.autocast(self._policy.device.type, th.bfloat16, enabled=self._dtype == th.bfloat16):
            return network(x).float()
