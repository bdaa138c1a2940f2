"""SECANT-style distillation (Fan et al. 2021) for trained SB3 agents."""

import io
import itertools
import math
import warnings
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from tqdm.auto import trange

from sb3_visgen.augmentations.spec import AugmentationSpec
from sb3_visgen.common.checks import as_count, as_number
from sb3_visgen.common.model_files import Model, load_without_replay, model_bytes
from sb3_visgen.common.policy_adapter import adapt
from sb3_visgen.common.tables import with_interval
from sb3_visgen.distillation.dagger import Collector, Dataset
from sb3_visgen.distillation.loss import DistillationLoss
from sb3_visgen.distillation.teacher import TeacherObservation, TeacherView
from sb3_visgen.evaluation import GeneralizationResult, evaluate_generalization
from sb3_visgen.evaluation.evaluate import default_n_envs
from sb3_visgen.evaluation.matching import Normalization, match_training
from sb3_visgen.evaluation.playing import EnvSource, open_matching_env, play, preserve_training_state
from sb3_visgen.extractors.augmenter import ObservationAugmenter

DEFAULT_AUGMENTATION: AugmentationSpec = ("recolor", {"overlay": {"p": 0.5}})
_RECURRENT_WINDOW = 16
# The teacher collects this share of the states, before any update.
_TEACHER_SHARE = 0.3
_KEPT_ENOUGH = 0.9
# Each network that follows another, under the name that its policy gives it.
_TARGETS = {"critic_target": "critic", "actor_target": "actor", "q_net_target": "q_net"}
_TARGETS |= {"quantile_net_target": "quantile_net", "target_extractor": "features_extractor"}


class _Budget(NamedTuple):
    gradient_steps: int
    batch_size: int
    learning_rate: float
    n_states: int


def _copy(model: Model) -> Model:
    file = io.BytesIO(model_bytes(model))
    has_no_replay = getattr(model, "replay_buffer", True) is None
    copy = (partial(load_without_replay, type(model)) if has_no_replay else type(model).load)(file, device=model.device)
    if model.env is not None:
        copy.set_env(model.env)
    return copy


def _distil(collector: Collector, student: Any, venv: VecEnv, budget: _Budget, seed: int, progress_bar: bool) -> None:
    policy, dataset, augmenter = student.policy, collector.dataset, collector.augmenter
    steps = play(collector, venv, seed, deterministic=False)
    n_first = max(int(_TEACHER_SHARE * dataset.capacity), dataset.window)
    list(itertools.islice(steps, n_first))
    collector.student_acts = True

    loss_of = DistillationLoss(dataset.sample(256, policy.device)[1], policy)
    optimizer = th.optim.Adam(policy.parameters(), budget.learning_rate, fused=True)
    progress = trange(budget.gradient_steps, desc="robustify", disable=not progress_bar, mininterval=1.0)
    for step in progress:
        done = (step + 1) / budget.gradient_steps
        while dataset.size < min(n_first + 1.25 * done * (dataset.capacity - n_first), dataset.capacity):
            next(steps)
        # A short warm-up spares the teacher's weights Adam's first, full-size steps.
        optimizer.param_groups[0]["lr"] = budget.learning_rate * min(20 * done, 1) * (1 + math.cos(math.pi * done)) / 2

        obs, labels = dataset.sample(budget.batch_size, policy.device)
        n_windows = max(budget.batch_size // dataset.window, 1)
        draws = [
            augmentation.sample(n_windows).repeat_interleave(dataset.window, 0) for augmentation in augmenter.augmentations
        ]
        context = labels | ({"memory": labels["memory"][:: dataset.window]} if "memory" in labels else {})
        # Eval mode, as normalisation layers must act as they will afterwards. cuDNN differentiates no LSTM in it.
        for module in policy.modules():
            module.training = isinstance(module, nn.LSTM)
        loss = loss_of(adapt(policy).outputs(augmenter(obs, draws), context), labels)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 5.0, error_if_nonfinite=True)
        optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    policy.zero_grad()


def _ready_to_train_on(student: BaseAlgorithm) -> None:
    """Bring target networks up to date, and drop optimizer moments, which belong to the old weights."""
    policy = student.policy
    for target, source in _TARGETS.items():
        if getattr(policy, target, None) is not None:
            getattr(policy, target).load_state_dict(getattr(policy, source).state_dict())
    for module in policy.modules():
        for value in vars(module).values():
            if isinstance(value, th.optim.Optimizer):
                value.state.clear()
    policy.set_training_mode(False)


def _compare(result: GeneralizationResult, show: bool) -> None:
    before, after = result["before"], result["after"]
    summary = f"from {with_interval(before.mean, before.interval)} to {with_interval(after.mean, after.interval)}"
    if show:
        print(f"The seen return went {summary}.")
    if result.gap("after") > (1 - _KEPT_ENOUGH) * abs(before.mean):
        warnings.warn(
            f"The seen return fell {summary}. If colour is a cue in this task, pass an `augmentation` that keeps it, "
            "such as `['color_jitter', {'overlay': {'p': 0.5}}]`. Otherwise raise `gradient_steps`.",
            stacklevel=3,
        )


def robustify(
    model: Model,
    env: EnvSource | str,
    gradient_steps: int = 10_000,
    *,
    augmentation: AugmentationSpec = DEFAULT_AUGMENTATION,
    batch_size: int = 64,
    learning_rate: float = 1e-3,
    n_states: int = 20_000,
    n_eval_episodes: int = 20,
    student: Any = None,
    teacher_observation: TeacherObservation | None = None,
    vec_normalize: Normalization = None,
    seed: int = 0,
    progress_bar: bool = True,
) -> Model:
    """
    Return a copy of a trained agent that acts on strongly augmented images as the original does on clean ones.

    The copy has the same class and architecture, so it needs this package only if the original does. Its value
    function or critics are distilled too, so it can go on learning. The original is not changed. Rewards serve
    only to compare the seen return before and after, with a warning if it falls by over a tenth.

    Paper: https://arxiv.org/abs/2106.09678

    :param model: The teacher: PPO, A2C, TRPO, MaskablePPO, RecurrentPPO, SAC, TD3, DDPG, TQC, CrossQ, DQN, QRDQN or ours
    :param env: The training env: plain, vectorised, an id, or a function that makes one. Never give a test split.
    :param gradient_steps: Number of updates
    :param augmentation: See ``sb3_visgen.augmentations``
    :param batch_size: Size of a minibatch
    :param learning_rate: Adam's highest rate, which then falls to 0
    :param n_states: Environment steps to collect, all of which are kept in memory
    :param n_eval_episodes: Episodes of each of the two checks, or 0 for none
    :param student: Another model, whose copy is trained and returned in place of the teacher's
    :param teacher_observation: What the teacher observes if the student observes something else: a key of the env's
        ``info``, or a function of one observation and its ``info``
    :param vec_normalize: The teacher's statistics, or their path, if it has no training env
    :param seed: Seed of episodes, minibatches and augmentations
    :param progress_bar: Show progress and the two returns
    :return: The robust copy
    """
    budget = _Budget(
        as_count("gradient_steps", gradient_steps),
        as_count("batch_size", batch_size),
        as_number("learning_rate", learning_rate),
        as_count("n_states", n_states),
    )
    as_count("n_eval_episodes", n_eval_episodes, minimum=0)
    if student is None and teacher_observation is not None:
        raise ValueError("With `teacher_observation`, pass a `student` that observes what the env gives.")
    if student is not None and adapt(student.policy).recurrent:
        raise ValueError("A recurrent student starts from its teacher's memory, so it must be its copy. Leave `student` out.")
    if student is not None and student.action_space != model.action_space:
        raise ValueError(f"The teacher acts in {model.action_space}, but the student in {student.action_space}.")
    n_envs = default_n_envs(env, 10) if isinstance(env, str) else 1
    source = partial(gym.make, env) if isinstance(env, str) else env

    with preserve_training_state(model, seed):
        copy = _copy(student or model)
    policy = copy.policy
    rng, layout, recurrent = np.random.default_rng(seed), policy.features_extractor_kwargs, adapt(policy).recurrent
    augmenter = ObservationAugmenter(copy.observation_space, augmentation, rng, layout=layout, repeatable=recurrent)
    augmenter.to(copy.device).prepare()
    statistics = vec_normalize if teacher_observation is None else None
    with preserve_training_state(model, seed), open_matching_env(source, copy, statistics, n_envs) as venv:
        view = None if teacher_observation is None else TeacherView(venv, model, teacher_observation)
        teacher_env = venv if view is None else match_training(view, model, vec_normalize)
        results = {}
        if n_eval_episodes:
            results["before"] = evaluate_generalization(model, {"train": teacher_env}, n_eval_episodes)["train"]

        window = _RECURRENT_WINDOW if recurrent else 1
        dataset = Dataset(max(n_states // venv.num_envs, window), window)
        collector = Collector(model, copy, dataset, augmenter, lambda obs: obs if view is None else view.student_obs)
        _distil(collector, copy, teacher_env, budget, seed, progress_bar)
        _ready_to_train_on(copy)

        if n_eval_episodes:
            results["after"] = evaluate_generalization(copy, {"train": venv}, n_eval_episodes)["train"]
            _compare(GeneralizationResult(results), progress_bar)
    return copy
