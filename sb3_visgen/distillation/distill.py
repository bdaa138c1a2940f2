"""``robustify``: it puts an agent, a source of frames, a mix and a check into the trainer."""

import os
import time
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from typing_extensions import Unpack

from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.mixes import Against, promised_changes
from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.distillation.identity import digest_weights
from sb3_visgen.distillation.job_files import JobFiles
from sb3_visgen.distillation.monitor import monitoring
from sb3_visgen.distillation.outcome import describe_failure, report
from sb3_visgen.distillation.plan import MethodOptions, make_plan
from sb3_visgen.distillation.sources import SourceOptions, open_source
from sb3_visgen.distillation.teacher import TeacherObservation
from sb3_visgen.evaluation.playing import preserve_training_state
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.seen_sample import keep_seen, keep_tolerance, read_tolerance
from sb3_visgen.robust.trainer import Settings, Trainer, default_dtype
from sb3_visgen.storage.signals import exit_on_sigterm


def robustify(
    model: Any,
    env: Any,
    gradient_steps: int | None = None,
    *,
    footage: Any = None,
    against: Against | None = None,
    augmentation: AugmentationSpec = "auto",
    front_end: bool | None = None,
    time_budget: float | None = None,
    batch_size: int = 64,
    learning_rate: float = 1e-3,
    clean_share: float = 0.15,
    n_states: int | None = None,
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
    Return a copy of a trained agent that keeps working in a new room, light or clutter, and with a bumped camera.

    The original is the *teacher*, and is not changed. The copy has the same policy behind a *front end*, a small network that
    learns to repair changed frames and leaves familiar ones as they are. At the end, checks compare the two. If the copy is
    clearly worse, or if the run is stopped, the work is saved, and the exception or a message says where.

    :param model: An algorithm of SB3, sb3-contrib or this package, a bare SB3 policy, a ``torch.nn.Module``, an ONNX file
        or a function (see ``docs/any_agent.md``)
    :param env: The training env (plain, vectorised, an id, or a function that makes one), or recorded observations of it.
        Never give a test split.
    :param gradient_steps: Number of updates. By default 3,000 for a front end and 10,000 without one, or as many as
        ``time_budget`` allows.
    :param footage: Frames of the place where the agent is to work, as ``diagnose`` takes them. The front end is fitted to
        it. If the agent has one already, that goes on for 1,000 updates by default, unless it must learn to align.
    :param against: The changes to withstand, of ``color``, ``lighting``, ``background``, ``clutter``, ``noise``, ``bump``
        and ``camera``, or a dict of their strengths. The default, for which the word ``default`` stands, is all but
        ``camera``. It has ``bump`` only where a front end can move the frames back.
    :param augmentation: Your own mix in place of ``against`` (see ``sb3_visgen.augmentations``)
    :param front_end: False retrains the policy itself, as SECANT (https://arxiv.org/abs/2106.09678) does. That takes longer,
        but the copy of a stock model loads without this package. It is the default for a ``student``, and without colour.
    :param time_budget: Seconds for the whole call, with its checks
    :param batch_size: Size of a minibatch
    :param learning_rate: The highest rate, which then falls to 0
    :param clean_share: Share of each minibatch that is not augmented
    :param n_states: Most observations to keep in memory. By default 6,000 for a front end, and 20,000 without one.
    :param n_eval_episodes: Episodes of the check in an env, or 0 for no checks. By default, enough to see a 5% fall.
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
    started, teacher, has_own_student = time.monotonic(), as_agent(model), student is not None
    method = MethodOptions(against, augmentation, front_end, footage, has_own_student)
    dtype = default_dtype(teacher.device) if bfloat16 is None else th.bfloat16 if bfloat16 else th.float32
    settings = Settings(gradient_steps, time_budget, batch_size, learning_rate, clean_share, n_eval_episodes, dtype, seed)
    options = SourceOptions(n_states, n_envs, has_own_student, teacher_observation, vec_normalize, check_layout(layout), seed)
    with _undisturbed(teacher, seed):
        copy = _own_student(student, teacher) if has_own_student else teacher.clone()
    files = JobFiles(copy, save_path)

    with _undisturbed(teacher, seed), exit_on_sigterm(), files.locked(), ExitStack() as in_use:
        source, spec = in_use.enter_context(open_source(env, teacher, copy, options))
        plan = make_plan(teacher, copy, source, spec, method, settings, files.stored_parts())
        copy = plan.copy
        files.check_room(copy)
        trainer = Trainer(teacher, copy, source, plan.mix, plan.recipe, settings, started)
        files.begin(trainer, teacher, _identity(teacher, copy, source, options) | plan.identity, plan.defaults)
        monitor = monitoring(copy, source, trainer, callback, logger, tensorboard_log, files.write_checkpoint, progress_bar)
        listener = in_use.enter_context(monitor)
        with files.saved_if_stopped(source):
            trainer.train(listener)
            if copy.front_end is not None:
                keep_seen(copy.model, source, copy.window, seed)
            in_use.close()  # In here, as an env may fail to close.

        keep_tolerance(copy.model, (source.tolerance() or read_tolerance(teacher.model)) if plan.recipe.is_frozen else None)
        copy.finish()
        failure = describe_failure(trainer.verdict, trainer.agreements, promised_changes(against, augmentation))
        # A student may well fall short of a teacher that observes more, and the user has no better agent of its kind.
        files.finish(copy, None if has_own_student else failure)
    report(trainer.verdict, trainer.agreements, source, progress_bar)
    return copy.model


def _undisturbed(teacher: Agent, seed: int) -> AbstractContextManager[None]:
    return preserve_training_state(sb3_model(teacher) or teacher.network, seed)


def _own_student(model: Any, teacher: Agent) -> Agent:
    student = as_agent(model)
    if student.window > 1:
        raise ValueError("A recurrent student starts from its teacher's memory, so it must be its copy. Leave `student` out.")
    if sb3_model(student) and sb3_model(teacher) and model.action_space != teacher.model.action_space:
        raise ValueError(f"The teacher acts in {teacher.model.action_space}, but the student in {model.action_space}.")
    return student.clone()


def _identity(teacher: Agent, copy: Agent, source: FrameSource, options: SourceOptions) -> dict[str, Any]:
    """What a call must agree on to go on from a checkpoint, beside its plan."""
    with fork_global_rngs(options.seed):
        origin = source.origin()
    return origin | {
        "teacher": digest_weights(teacher.network),
        "seed": options.seed,
        "layout": getattr(sb3_model(copy), "observation_layout", options.layout),
        "teacher_observation": options.teacher_observation,
    }
