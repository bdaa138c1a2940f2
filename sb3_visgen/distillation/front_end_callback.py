"""Give a model a front end when its ``learn`` ends."""

import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.adapters.specs import acting_spec
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.mixes import Against, choose_mix, promised_changes
from sb3_visgen.distillation.agents import AlgorithmAgent
from sb3_visgen.distillation.front_ends import ExtractorSite, move_front_ends
from sb3_visgen.distillation.monitor import Monitor
from sb3_visgen.distillation.outcome import describe_failure
from sb3_visgen.distillation.raw_pixels import RawPixels
from sb3_visgen.distillation.run_frames import RunFrames
from sb3_visgen.evaluation.playing import preserve_training_state
from sb3_visgen.methods.attachment import AttachedCallback
from sb3_visgen.observations.entries import to_tensors
from sb3_visgen.patching import patch
from sb3_visgen.robust import Agent, Batch, FrameSource
from sb3_visgen.robust.mix import Mix, front_end_mix
from sb3_visgen.robust.schedule import choose_recipe
from sb3_visgen.robust.seen_sample import keep_seen
from sb3_visgen.robust.trainer import Settings, Trainer, default_dtype

# A front end gets an update for so many steps of the run, up to its usual number.
_STEPS_PER_UPDATE = 4
# It is trained again once the model has this many times the steps, for at least this share of its usual updates.
_GROWTH, _REFRESH_SHARE = 2, 0.25
# In between, it only learns which frames are familiar, from so many.
_N_BATCHES, _BATCH_SIZE = 4, 32


class _AsRaw(FrameSource):
    """Undoes what ``VecNormalize`` has done to the images of another source."""

    def __init__(self, source: FrameSource, pixels: RawPixels) -> None:
        self._source, self._pixels = source, pixels

    def sample(self, n: int, window: int) -> Batch:
        return Batch(self._pixels.raw(self._source.sample(n, window).observations))


class FrontEndCallback(AttachedCallback):
    """
    ``RobustTrainingCallback`` with its default method. While the model learns, any front end that it has is bypassed.

    The model's ``front_end_record`` counts its steps, those at the front end's last training, and that one's updates.
    """

    def __init__(self, against: Against | None, augmentation: AugmentationSpec, layout: dict[str, Any], verbose: int) -> None:
        super().__init__(verbose)
        choose_mix(against, augmentation)  # It checks them.
        self.against, self.augmentation, self.layout = against, augmentation, layout
        self._promised = promised_changes(against, augmentation)
        self._frames: RunFrames | None = None

    def setup(self) -> None:
        mix = self._mix()  # Now, so that a wrong option is met before the work
        mix.require_repairable()
        agent = AlgorithmAgent(self.model)
        if not agent.takes_front_end(mix.spec):
            raise ValueError("This policy makes its own extractor, so it takes no front end. Set `front_end=False`.")
        if mix.augmenter.masks_from_info:
            raise ValueError("The segmentation must be a part of the observation. Only `robustify` can read it from `info`.")
        RawPixels(self.training_env, mix.spec)  # Only for its check, as the statistics move while the model learns
        self._site = agent.find_front_end()
        self._record = vars(self.model).setdefault("front_end_record", {"steps": 0, "trained_at": 0, "updates": 0})
        self._frames = RunFrames(self.model.observation_space)

    @contextmanager
    def around_rollout(self, env: VecEnv) -> Iterator[VecEnv]:
        with self._given_up_if_stopped():
            yield env

    def while_collecting(self) -> AbstractContextManager[None]:
        """A front end that this callback has never trained is a part of the agent."""
        return self._site.bypassed() if self._site is not None and self._record["updates"] else nullcontext()

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        with self._given_up_if_stopped(), self.while_collecting():
            yield

    @contextmanager
    def _given_up_if_stopped(self) -> Iterator[None]:
        """rl-zoo ends a callback after an exception too, when saving the model must not wait."""
        try:
            yield
        except BaseException:
            self._frames = None
            raise

    def _on_step(self) -> bool:
        super()._on_step()
        assert self._frames is not None
        self._frames.add(self.locals["new_obs"])
        self._record["steps"] += self.training_env.num_envs
        return True

    def _on_training_end(self) -> None:
        super()._on_training_end()
        frames, self._frames = self._frames, None
        if frames is None or not frames.filled:
            return
        with preserve_training_state(self.model, self.model.seed or 0):
            mix = self._mix()
            source = _AsRaw(frames, RawPixels(self.training_env, mix.spec))
            if self._record["steps"] >= _GROWTH * self._record["trained_at"]:
                try:
                    self._train(source, mix)
                    return
                except Exception as error:  # The script has yet to save the model, so nothing may stop it here.
                    warnings.warn(f"The model has learned, but has got no new front end. {error}", stacklevel=1)
            if self._record["updates"]:  # The agent may have reached places that its front end would paint over.
                batches = (to_tensors(source.sample(_BATCH_SIZE, 1).observations, mix.device) for _ in range(_N_BATCHES))
                ExtractorSite(self.model.policy).take_as_familiar([mix.as_seen(batch) for batch in batches])

    def _mix(self) -> Mix:
        spec, device = acting_spec(self.model, self.training_env, self.layout), self.model.device
        seed, dtype = self.model.seed or 0, default_dtype(device)
        return front_end_mix(self.against, self.augmentation, spec, seed=seed, device=device, dtype=dtype)

    def _train(self, source: FrameSource, mix: Mix) -> None:
        record, teacher = self._record, AlgorithmAgent(self.model)
        with patch(self.model, "replay_buffer", None), patch(self.model, "env", None):
            student: Agent = teacher.clone().with_front_end(mix.spec, mix.can_align)
        teacher.window = student.window = 1  # The states are not in order, so a recurrent policy sees each with no memory.
        recipe = choose_recipe(front_end=True, frozen=True, align=mix.can_align, has_gradient=True)
        wanted = max(recipe.n_updates - record["updates"], int(_REFRESH_SHARE * recipe.n_updates))
        n_updates = max(min(wanted, record["steps"] // _STEPS_PER_UPDATE), 1)
        settings = Settings(n_updates, dtype=default_dtype(student.device), seed=self.model.seed or 0)
        trainer = Trainer(teacher, student, source, mix, recipe, settings, time.monotonic())
        with self.while_collecting(), closing(Monitor(Logger(None, []), None, lambda: None, self.verbose > 0)) as monitor:
            trainer.train(monitor)
        if failure := describe_failure(None, trainer.agreements, self._promised):
            raise ValueError(f"Try `robustify` on the model. {failure}")
        move_front_ends(student.model, self.model)
        keep_seen(self.model, source, AlgorithmAgent(self.model).window, settings.seed)
        record.update(trained_at=record["steps"], updates=record["updates"] + n_updates)
