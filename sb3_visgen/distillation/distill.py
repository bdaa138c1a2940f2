"""SECANT-style distillation (Fan et al. 2021) for trained SB3 agents."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv
from typing_extensions import Unpack

from sb3_visgen.adapters.model_files import Model, model_bytes, with_zip_suffix
from sb3_visgen.adapters.policies import adapt
from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.adapters.torch_weights import check_torch_weights
from sb3_visgen.augmentations.mixes import choose_mix
from sb3_visgen.augmentations.spec import AugmentationSpec
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.devices import has_fast_bfloat16
from sb3_visgen.distillation.callbacks import following
from sb3_visgen.distillation.checkpoint import Checkpoint
from sb3_visgen.distillation.copies import add_front_end, copy_model, ready_to_train_on, record_env
from sb3_visgen.distillation.dagger import Collector, Dataset
from sb3_visgen.distillation.identity import describe_origin
from sb3_visgen.distillation.outcome import check_place, reject, report, save_copy
from sb3_visgen.distillation.run import Run, Settings
from sb3_visgen.distillation.seen_check import SeenCheck
from sb3_visgen.distillation.teacher import TeacherObservation, TeacherView, match_teacher
from sb3_visgen.distillation.views import Views
from sb3_visgen.evaluation import SplitResult, evaluate_generalization
from sb3_visgen.evaluation.matching import Normalization
from sb3_visgen.evaluation.playing import EnvSource, open_matching_env, preserve_training_state
from sb3_visgen.evaluation.sources import default_n_envs
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.patching import patch
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.storage.files import sole_writer
from sb3_visgen.storage.signals import exit_on_sigterm

_DEFAULT_STEPS = 10_000
_RECURRENT_WINDOW = 16


def _play(model: BaseAlgorithm, venv: VecEnv, n_episodes: int, seed: int) -> SplitResult:
    return evaluate_generalization(model, {"train": venv}, n_episodes, seed=seed, video_length=0)["train"]


def _default_bfloat16(device: th.device) -> bool:
    """A GPU waits for Python in updates this small, so the casts would only slow it."""
    return device.type == "cpu" and has_fast_bfloat16(device)


def _check_agents(model: BaseAlgorithm, student: Any, teacher_observation: TeacherObservation | None) -> None:
    for agent in [model] if student is None else [model, student]:
        if not isinstance(agent, BaseAlgorithm):
            raise ValueError(
                f"`robustify` needs an SB3 algorithm, such as PPO, but got a {type(agent).__name__}. "
                "Load a file with its algorithm's `load`, and a bare policy's weights into an algorithm's `policy`."
            )
        check_torch_weights(agent, "`robustify`")
    if student is None and teacher_observation is not None:
        raise ValueError("With `teacher_observation`, pass a `student` that observes what the env gives.")
    if student is not None and adapt(student.policy).recurrent:
        raise ValueError("A recurrent student starts from its teacher's memory, so it must be its copy. Leave `student` out.")
    if student is not None and student.action_space != model.action_space:
        raise ValueError(f"The teacher acts in {model.action_space}, but the student in {student.action_space}.")


def robustify(
    model: Model,
    env: EnvSource | str,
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
) -> Model:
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
    started = time.monotonic()
    _check_agents(model, student, teacher_observation)
    gradient_steps = _DEFAULT_STEPS if gradient_steps is None and time_budget is None else gradient_steps
    settings = Settings(
        None if gradient_steps is None else as_count("gradient_steps", gradient_steps),
        None if time_budget is None else as_number("time_budget", time_budget, low=1.0),
        as_count("batch_size", batch_size),
        as_number("learning_rate", learning_rate),
        as_number("clean_share", clean_share, high=1.0),
        front_end,
        _default_bfloat16((student or model).device) if bfloat16 is None else bfloat16,
        as_count("seed", seed, minimum=0),
        None if n_eval_episodes is None else as_count("n_eval_episodes", n_eval_episodes, minimum=0),
    )
    as_count("n_states", n_states)
    spec = choose_mix(against, augmentation)
    if front_end and not spec:
        raise ValueError("A front end learns to undo augmentations, so it needs some.")
    n_envs = as_count("n_envs", (default_n_envs(env, 10) if isinstance(env, str) else 1) if n_envs is None else n_envs)
    source = partial(gym.make, env) if isinstance(env, str) else env
    path = None if save_path is None else with_zip_suffix(Path(save_path))

    with preserve_training_state(model, seed):
        copy = copy_model(student or model)
    if given := check_layout(layout):
        vars(copy)["observation_layout"] = getattr(copy, "observation_layout", {}) | given
    statistics = vec_normalize if teacher_observation is None else None
    with preserve_training_state(model, seed), exit_on_sigterm(), ExitStack() as stack:
        if path is not None:
            stack.enter_context(sole_writer(path))
        playing = stack.enter_context(ExitStack())
        venv = playing.enter_context(open_matching_env(source, copy, statistics, n_envs))
        view = None if teacher_observation is None else TeacherView(venv, model, teacher_observation)
        teacher_env = venv if student is None else match_teacher(view or venv, model, vec_normalize)
        views = Views(
            venv, copy, model_spec(copy, env=venv).options(), spec, seed, th.bfloat16 if settings.bfloat16 else th.float32
        )
        if front_end:
            with fork_global_rngs(seed):
                add_front_end(copy, views.front_end_layout(), views.can_align)
        if path is not None:
            check_place(path, len(model_bytes(copy)))
        record_env(copy, venv)
        if logger is None:
            stack.callback((logger := configure_logger(0, tensorboard_log, "robustify")).close)
        stack.enter_context(patch(copy, "_logger", logger))
        callbacks = playing.enter_context(following(callback, copy, venv, gradient_steps or _DEFAULT_STEPS))

        window = _RECURRENT_WINDOW if adapt(copy.policy).recurrent else 1
        collector = Collector(model, copy, teacher_env, view, views, Dataset(views.space, n_states, venv.num_envs, window))
        check = SeenCheck(partial(_play, model, teacher_env), partial(_play, copy, venv), n_eval_episodes)
        with fork_global_rngs(seed):
            identity = describe_origin(model, teacher_env, source, seed)
        identity |= {"augmentation": spec, "front_end": front_end, "n_states": n_states, "seed": seed}
        identity |= {"layout": getattr(copy, "observation_layout", {}), "teacher_observation": teacher_observation}
        checkpoint = Checkpoint(path, identity)
        run = Run(collector, None if n_eval_episodes == 0 else check, settings, checkpoint)
        run.prepare()
        with run.saved_if_stopped():
            run.train(callbacks, started, progress_bar)
            playing.close()  # In here, as an env may fail to close.

        ready_to_train_on(copy)
        verdict = run.verdict
        # A student may well fall short of a teacher that observes more, and the user has no better agent of its kind.
        if verdict is not None and verdict.failed and student is None:
            rejection = reject(copy, path, verdict)
            checkpoint.remove()
            raise rejection
        if path is not None:
            save_copy(copy, path)
        checkpoint.remove()
    if verdict is not None:
        report(verdict, collector.has_scored_below(verdict.teacher), progress_bar)
    return copy
