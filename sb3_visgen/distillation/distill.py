"""``robustify``: it puts an agent, a source of frames, a mix and a check into the trainer."""

import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from typing_extensions import Unpack

from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.augmentations.mixes import choose_mix
from sb3_visgen.augmentations.spec import AugmentationSpec
from sb3_visgen.devices import has_fast_bfloat16
from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.distillation.identity import digest_weights
from sb3_visgen.distillation.job_files import JobFiles
from sb3_visgen.distillation.monitor import monitoring
from sb3_visgen.distillation.outcome import report
from sb3_visgen.distillation.sources import SourceOptions, open_source
from sb3_visgen.distillation.teacher import TeacherObservation
from sb3_visgen.evaluation.playing import preserve_training_state
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.trainer import Settings, Trainer
from sb3_visgen.storage.signals import exit_on_sigterm


def robustify(
    model: Any,
    env: Any,
    gradient_steps: int | None = None,
    *,
    against: str | Sequence[str] | None = None,
    augmentation: AugmentationSpec = "auto",
    front_end: bool = False,
    time_budget: float | None = None,
    batch_size: int = 64,
    learning_rate: float = 1e-3,
    clean_share: float = 0.15,
    n_states: int = 20_000,
    n_eval_episodes: int | None = None,
    n_envs: int | None = None,
    student: Any = None,
    teacher_observation: TeacherObservation | None = None,
    vec_normalize: Normalization = None,
    bfloat16: bool | None = None,
    save_path: str | os.PathLike | None = None,
    callback: MaybeCallback = None,
    logger: Logger | None = None,
    tensorboard_log: str | None = None,
    seed: int = 0,
    progress_bar: bool = True,
    **layout: Unpack[Layout],
) -> Any:
    """
    Return a copy of a trained agent that keeps working when colours, lighting or the background change.

    The original is the *teacher*. The copy learns to act on changed images as the teacher does on clean ones.
    The copy has the same class and architecture, so it needs this package only if the original does. Its value
    function or critics are distilled too, so it can go on learning. The original is not changed. Rewards serve only to
    compare the two in the training env. While the copy is behind, it trains on with more clean samples. If it ends far
    worse, or if the run is stopped, the work is saved, and the exception or a message says where.

    Paper: https://arxiv.org/abs/2106.09678

    :param model: The teacher: PPO, A2C, TRPO, MaskablePPO, RecurrentPPO, SAC, TD3, DDPG, TQC, CrossQ, DQN, QRDQN or ours
    :param env: The training env: plain, vectorised, an id, or a function that makes one. Never give a test split.
    :param gradient_steps: Number of updates. By default 10,000, or as many as ``time_budget`` allows.
        A copy that is behind then trains on a little.
    :param against: The changes to withstand: ``color``, ``lighting``, ``background``, ``camera``, ``noise``.
        By default, the first three.
    :param augmentation: Your own mix in place of ``against`` (see ``sb3_visgen.augmentations``)
    :param front_end: Put a network that repairs each frame before the policy, and aligns it if the camera moves.
        The copy then needs this package.
    :param time_budget: Seconds for the whole call, with its checks
    :param batch_size: Size of a minibatch
    :param learning_rate: The highest rate, which then falls to 0
    :param clean_share: Share of each minibatch that is not augmented
    :param n_states: Most environment steps to keep. Their frames stay in memory.
    :param n_eval_episodes: Episodes of each check, or 0 for none. By default, enough to see a fall of 5%, within limits.
    :param n_envs: Copies of an id, or of a function's plain env, to play at once
    :param student: Another model, whose copy is trained and returned in place of the teacher's
    :param teacher_observation: What the teacher observes if the student observes something else: a key of the env's
        ``info``, or a function of one observation and its ``info``
    :param vec_normalize: The teacher's statistics, or their path, if it has no training env
    :param bfloat16: Train in that precision. By default, on a CPU that has instructions for it.
    :param save_path: Save the copy there, replacing only an earlier one. A stopped call goes on from a checkpoint beside it.
    :param callback: SB3's callbacks, called after each update with the copy as their model. False stops the run.
    :param logger: An SB3 logger for the losses and checks
    :param tensorboard_log: Or a folder for TensorBoard
    :param seed: Seed of episodes, minibatches and augmentations
    :param progress_bar: Show progress and the two returns
    :param layout: Options that describe the copy's observation, such as ``depth_keys`` (see ``docs/observations.md``).
        By default, those that the model has. The copy keeps them in ``observation_layout``.
    :return: The robust copy
    """
    started, teacher = time.monotonic(), as_agent(model)
    changes = choose_mix(against, augmentation)
    dtype = _precision(bfloat16, teacher.device)
    settings = Settings(gradient_steps, time_budget, batch_size, learning_rate, clean_share, n_eval_episodes, dtype, seed)
    options = SourceOptions(
        n_states, n_envs, student is not None, teacher_observation, vec_normalize, check_layout(layout), seed
    )
    with _undisturbed(teacher, seed):
        copy = teacher.clone() if student is None else _own_student(student, teacher)
    files = JobFiles(copy, save_path)

    with _undisturbed(teacher, seed), exit_on_sigterm(), files.locked(), ExitStack() as in_use:
        source, spec = in_use.enter_context(open_source(env, teacher, copy, options))
        mix = Mix(spec, changes, seed, copy.device, dtype=dtype, repeatable=copy.window > 1)
        if front_end:
            copy = _with_front_end(copy, mix, seed)
        else:
            copy.check_trainable()
        files.check_room(copy)
        monitor = in_use.enter_context(
            monitoring(copy, source, settings, callback, logger, tensorboard_log, files.write_checkpoint, progress_bar)
        )
        check = None if n_eval_episodes == 0 else source.seen_check(n_eval_episodes)
        trainer = Trainer(teacher, copy, source, mix, check, settings, started)
        files.begin(trainer, teacher, _identity(teacher, copy, source, options, changes, front_end))
        with files.saved_if_stopped(source):
            trainer.train(monitor)
            in_use.close()  # In here, as an env may fail to close.

        copy.finish()
        verdict = trainer.verdict
        # A student may well fall short of a teacher that observes more, and the user has no better agent of its kind.
        files.finish(copy, failure=verdict if verdict and verdict.failed and student is None else None)
    if verdict is not None:
        report(verdict, source.has_scored_below(verdict.teacher), progress_bar)
    return copy.model


def _precision(bfloat16: bool | None, device: th.device) -> th.dtype:
    if bfloat16 is None:  # A GPU waits for Python in updates this small, so the casts would only slow it.
        bfloat16 = device.type == "cpu" and has_fast_bfloat16(device)
    return th.bfloat16 if bfloat16 else th.float32


def _undisturbed(teacher: Agent, seed: int) -> AbstractContextManager[None]:
    return preserve_training_state(sb3_model(teacher) or teacher.network, seed)


def _own_student(model: Any, teacher: Agent) -> Agent:
    student = as_agent(model)
    if student.window > 1:
        raise ValueError("A recurrent student starts from its teacher's memory, so it must be its copy. Leave `student` out.")
    if sb3_model(student) and sb3_model(teacher) and model.action_space != teacher.model.action_space:
        raise ValueError(f"The teacher acts in {teacher.model.action_space}, but the student in {model.action_space}.")
    return student.clone()


def _with_front_end(copy: Agent, mix: Mix, seed: int) -> Agent:
    if not mix.augmenter.augmentations:
        raise ValueError("A front end learns to undo augmentations, so it needs some.")
    if not mix.spec.color_images:
        raise ValueError(f"A front end repairs colour, and there is none in {mix.spec.space}.")
    with fork_global_rngs(seed):
        return copy.with_front_end(mix.spec, mix.can_align)


def _identity(
    teacher: Agent, copy: Agent, source: FrameSource, options: SourceOptions, changes: AugmentationSpec, front_end: bool
) -> dict[str, Any]:
    """What a call must agree on to go on from a checkpoint."""
    with fork_global_rngs(options.seed):
        origin = source.origin()
    return origin | {
        "teacher": digest_weights(teacher.network),
        "augmentation": changes,
        "front_end": front_end,
        "seed": options.seed,
        "layout": getattr(sb3_model(copy), "observation_layout", options.layout),
        "teacher_observation": options.teacher_observation,
    }
