"""The kinds of gradient step: the policy imitates the teacher, and a front end aligns and repairs frames."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.devices import to_device
from sb3_visgen.observations.entries import count_rows, take_rows, to_tensors
from sb3_visgen.patching import frozen
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.alignment import apply_pose
from sb3_visgen.robust.examples import Example, make_examples
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.guidance import Guidance
from sb3_visgen.robust.jumble import jumbled
from sb3_visgen.robust.loss import ImitationLoss, mean_root
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.outputs import Context, Outputs, from_columns, to_columns
from sb3_visgen.robust.sources import Batch, FrameSource

# The observations from which the losses take their scales, and a front end its scenery
_N_USUAL = 256
# Examples are made for so many batches at once, and last for so many updates, as making them costs much.
_BATCHES_AT_ONCE, _UPDATES_PER_LESSON = 4, 8
# The sharpener has few weights, but their gradient makes an update a third slower. So it learns in one of so many.
_UPDATES_PER_SHARPENING = 4
# A mean squared error of the pixels below this hardly matters.
_PIXEL_FLOOR = 2e-5


class _Lesson(NamedTuple):
    """Clean observations as the agent sees them, the context in which it does, and the examples that were made of them."""

    clean: Any
    context: Context
    examples: dict[str, Example]

    def rows(self, index: th.Tensor) -> "_Lesson":
        columns = {name: column[index] for name, column in to_columns(Outputs(context=self.context)).items()}
        examples = {key: Example(*(x[index] for x in example)) for key, example in self.examples.items()}
        context = from_columns(columns, self.context.window).context
        return _Lesson(take_rows(self.clean, index), context, examples)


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
        self._usual = self._sample(mix.fewer_if_large(_N_USUAL // self._window))
        self._loss = ImitationLoss(self._labels(self._usual), student.action_bounds(), student.squashes_actions)
        self._n_lesson_updates = 0
        if student.front_end is not None:
            mix.learn_scenery(self._usual.observations)
            student.front_end.learn_scenery(mix.as_seen(self._usual.observations))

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
        draws = self._mix.draws_for_alignment(count_rows(raw))
        changed = self._site.inputs(self._mix.as_seen(self._mix.augmenter(raw, draws, masks)))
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
        """Train the front end to restore the pixels of one frame of each stack."""
        loss = th.zeros((), device=self._device)
        for key, example in self._draw(self._n_front_end_windows, clean_share).examples.items():
            frame = self._n_lesson_updates % example.given.shape[1]
            loss = loss + self._restore(key, Example(*(x[:, frame, None] for x in example)))[0]
        return loss

    def guide(self, clean_share: float) -> th.Tensor:
        """Train it on whole stacks, also so that the frozen policy sees in them what it sees in the clean ones."""
        lesson = self._draw(self._n_stacks, clean_share)
        # The policy costs most if the frames are large, so it then gets only some of them.
        guided = lesson.rows(th.arange(self._mix.fewer_if_large(self._n_stacks) * self._window, device=self._device))
        loss, images, clean = th.zeros((), device=self._device), {}, self._site.inputs(guided.clean)
        for key, example in lesson.examples.items():
            pixel_loss, colors = self._restore(key, example)
            loss = loss + pixel_loss
            images[key] = self._site.repairs[key].with_colors(clean[key], F.hardtanh(colors[: len(clean[key])], 0, 1))
        self._set_modes()
        return loss + self._guidance(guided.clean, guided.context, images)

    def _draw(self, n_windows: int, clean_share: float) -> _Lesson:
        """Some windows of the present lesson, or of a new one."""
        n_made = _BATCHES_AT_ONCE * self._n_stacks
        if self._n_lesson_updates % _UPDATES_PER_LESSON == 0:
            self._lesson = self._make_lesson(n_made, clean_share / 2)
        self._n_lesson_updates += 1
        rows = th.randperm(n_made)[:n_windows, None] * self._window + th.arange(self._window)
        return self._lesson.rows(to_device(rows.flatten(), self._device))

    def _make_lesson(self, n_windows: int, clean_share: float) -> _Lesson:
        mix, window, jumbles = self._mix, self._window, not self._source.shows_best_play
        raw, masks, _ = batch = self._sample(n_windows)
        draws = mix.draws_for_repair(n_windows, window)
        if jumbles:
            raw = jumbled(raw, mix.augmenter, draws, window)
        with mix.keeping_scenery() if jumbles else nullcontext():
            examples = make_examples(self._site, mix, raw, masks, draws, window, clean_share, self._dtype)
        return _Lesson(mix.as_seen(raw), self._context(batch), examples)

    def _restore(self, key: str, example: Example) -> tuple[th.Tensor, th.Tensor]:
        """The loss of the repaired colours, and those."""
        repair = self._site.repairs[key]
        rests = self._n_lesson_updates % _UPDATES_PER_SHARPENING != 1
        with (
            frozen(repair.sharpener.parameters() if rests else ()),
            th.autocast(self._device.type, th.bfloat16, enabled=self._dtype == th.bfloat16),
        ):
            colors = repair.repair(example.given).float()
        squares = example.weights * F.mse_loss(colors, example.wanted, reduction="none")
        return mean_root(squares.mean((2, 3, 4)), _PIXEL_FLOOR), colors

    @cached_property
    def _guidance(self) -> Guidance:
        usual = self._mix.as_seen(self._usual.observations)
        return Guidance(self._student, self._loss, self._dtype, usual, self._context(self._usual))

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

    @property
    def _n_stacks(self) -> int:
        """As many windows as have the frames of a batch."""
        n_frames = max(repair.shape.n_frames for repair in self._site.repairs.values())
        return max(self._n_front_end_windows // n_frames, 2)

    def _sample(self, n_windows: int) -> Batch:
        observations, masks, labels = self._source.sample(n_windows, self._window)
        return Batch(to_tensors(observations, self._device), to_tensors(dict(masks), self._device), labels)

    def _context(self, batch: Batch) -> Context:
        return Context(window=self._window) if batch.labels is None else batch.labels.context

    def _labels(self, batch: Batch) -> Outputs:
        if batch.labels is not None:
            return batch.labels
        with th.no_grad():
            return self._teacher.outputs(self._mix.as_seen(batch.observations), self._context(batch))
