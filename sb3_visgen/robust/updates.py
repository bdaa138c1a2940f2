"""The kinds of gradient step: the policy imitates the teacher, and a front end aligns and repairs frames."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.devices import to_device
from sb3_visgen.observations.entries import count_rows, to_tensors
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.alignment import apply_pose
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.loss import ImitationLoss
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.outputs import Context, Outputs
from sb3_visgen.robust.sources import Batch, FrameSource

# The observations from which the loss takes its scales
_N_USUAL = 256
# The policy's share in a front end's loss. With more, it paints what suits the policy in place of what is there.
_POLICY_WEIGHT = 0.02


class Updates:
    """
    Each kind of step draws a batch, and returns its loss.

    :param dtype: The precision in which the networks compute
    """

    def __init__(
        self, teacher: Agent, student: Agent, source: FrameSource, mix: Mix, batch_size: int, dtype: th.dtype
    ) -> None:
        self._teacher, self._student, self._source, self._mix, self._dtype = teacher, student, source, mix, dtype
        self._device, self._window = student.device, student.window
        self._n_windows = max(batch_size // self._window, 1)
        usual = self._labels(self._sample(mix.fewer_if_large(_N_USUAL // self._window)))
        self._loss = ImitationLoss(usual, student.action_bounds(), student.squashes_actions)

    def imitate(self, clean_share: float) -> th.Tensor:
        batch = self._sample(self._n_windows)
        labels = self._labels(batch)
        n_changed = self._n_windows - int(clean_share * self._n_windows + th.rand(()))
        observations = self._mix.changed(batch.observations, batch.masks, n_changed, self._window)
        self._set_modes()
        with self._student.in_precision(self._dtype):
            return self._loss(labels, self._student.outputs(observations, labels.context))

    def align(self, clean_share: float) -> th.Tensor:
        """Train each look of the alignment to say where the pixels of the newest frames have gone."""
        raw, masks, _ = self._sample(self._n_front_end_windows)
        draws = self._mix.augmenter.sample(count_rows(raw))
        changed = self._front_end_inputs(self._mix.augmenter(raw, draws, masks))
        origins = self._mix.labels.origins(draws, self._device)
        loss = th.zeros((), device=self._device)
        for key, repair in self._site.repairs.items():
            if key not in origins or repair.alignment is None:
                continue
            places = repair.alignment.places
            origin = self._site.cropped(key, origins[key]) / (min(places.shape[2:]) / 2)
            origin, places = origin[:, :, 1::4, 1::4], places[:, :, 1::4, 1::4]
            for pose in repair.alignment(repair.colors(changed[key])[:, -1]):
                error = (apply_pose(pose, origin.nan_to_num()) - places).square().sum(1)
                loss = loss + ((error + 1e-4).sqrt() * origin[:, 0].isfinite()).mean()
        return loss

    def repair(self, clean_share: float) -> th.Tensor:
        """Train the front end to restore the pixels of the newest frames."""
        batch = self._sample(self._n_front_end_windows)
        draws = self._mix.draws_for_repair(count_rows(batch.observations))
        return self._restore(batch, draws, clean_share, 1, slice(-1, None))[0]

    def guide(self, clean_share: float) -> th.Tensor:
        """Train it on whole stacks, also so that the frozen policy acts on them as it does on the clean ones."""
        n_frames = max(repair.shape.n_frames for repair in self._site.repairs.values())
        n_windows = max(self._n_front_end_windows // n_frames, 2)
        batch = self._sample(n_windows)
        with self._teacher.in_precision(self._dtype):
            labels = self._labels(batch)
        draws = self._mix.draws_for_repair(n_windows, self._window)
        pixel_loss, repaired = self._restore(batch, draws, clean_share, self._window, slice(None))
        with self._showing(repaired), self._student.in_precision(self._dtype):
            outputs = self._student.outputs(self._mix.as_seen(batch.observations), labels.context)
        return pixel_loss + _POLICY_WEIGHT * self._loss.disagreement(labels, outputs).mean()

    def _restore(
        self, batch: Batch, draws: list[th.Tensor], clean_share: float, window: int, frames: slice
    ) -> tuple[th.Tensor, dict[str, th.Tensor]]:
        """The error in some frames of each stack, where objects count as much as the background, and the repaired images."""
        raw, masks, _ = batch
        wanted, backgrounds = self._mix.labels(raw, draws, masks)
        is_clean = (th.rand(count_rows(raw) // window, 1, 1, 1, 1) < clean_share / 2).repeat_interleave(window, 0)
        changed = self._front_end_inputs(self._mix.augmenter(raw, draws, masks))
        wanted = self._front_end_inputs(wanted)
        loss, images = th.zeros((), device=self._device), {}
        for key, repair in self._site.repairs.items():
            if key not in backgrounds:  # The teacher came with this front end, for an image that has no colour.
                continue
            target = repair.colors(wanted[key])[:, frames]
            source = th.where(to_device(is_clean, self._device), target, repair.colors(changed[key])[:, frames])
            objects = self._site.cropped(key, 1 - backgrounds[key][:, frames, 0].float())[:, :, None]
            with th.no_grad():
                pose = repair.pose(source)
            if pose is not None:
                source, target, objects = (repair.moved_back(x, pose) for x in (source, target, objects))
                unseen = 1 - repair.moved_back(th.ones_like(objects), pose)
                # It learns to paint in the scenery that the moved camera does not see.
                target = target + unseen * repair.colors(self._front_end_inputs(raw)[key])[:, frames]
            with th.autocast(self._device.type, th.bfloat16, enabled=self._dtype == th.bfloat16):
                colors = repair.repair(source).float()
            weights = 1 + objects / objects.mean().clamp(min=0.05)
            loss = loss + (weights * F.smooth_l1_loss(colors, target, reduction="none", beta=0.2)).mean()
            if frames == slice(None):
                images[key] = repair.with_colors(changed[key], colors.clamp(0, 1), pose)
        return loss, images

    @contextmanager
    def _showing(self, images: dict[str, th.Tensor]) -> Iterator[None]:
        """In this block, the front end gives those images, and the policy behind it gets no gradient."""
        self._set_modes()
        with self._site.showing(images), ExitStack() as stack:
            for weights in self._student.network.parameters():
                stack.callback(weights.requires_grad_, weights.requires_grad)
                weights.requires_grad_(False)
            yield

    def _set_modes(self) -> None:
        """Eval mode, as normalisation layers must act as they will afterwards. cuDNN differentiates no LSTM in it."""
        for module in self._student.network.modules():
            module.training = isinstance(module, nn.LSTM)

    @property
    def _site(self) -> FrontEndSite:
        assert self._student.front_end is not None
        return self._student.front_end

    @property
    def _n_front_end_windows(self) -> int:
        return self._mix.fewer_if_large(self._n_windows // 2)

    def _sample(self, n_windows: int) -> Batch:
        observations, masks, labels = self._source.sample(n_windows, self._window)
        return Batch(to_tensors(observations, self._device), to_tensors(dict(masks), self._device), labels)

    def _labels(self, batch: Batch) -> Outputs:
        if batch.labels is not None:
            return batch.labels
        with th.no_grad():
            return self._teacher.outputs(self._mix.as_seen(batch.observations), Context(window=self._window))

    def _front_end_inputs(self, raw: Any) -> dict[str, th.Tensor]:
        return self._site.inputs(self._mix.as_seen(raw))
