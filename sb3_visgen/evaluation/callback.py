"""Evaluation during training."""

from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_visgen.checks import as_count
from sb3_visgen.envs.vec_layers import complete
from sb3_visgen.evaluation.evaluate import evaluate_generalization
from sb3_visgen.evaluation.results import GeneralizationResult
from sb3_visgen.evaluation.sources import Envs, env_sources, is_benchmark
from sb3_visgen.methods import MonteCarloPredictor


def _cores(env: Any) -> set[int]:
    """The identities of the innermost envs."""
    env = complete(env) if isinstance(env, VecEnv) else env
    core = getattr(env, "unwrapped", env)
    return {id(inner.unwrapped) for inner in core.envs} if isinstance(core, DummyVecEnv) else {id(core)}


class GeneralizationEvalCallback(BaseCallback):
    """
    Run ``evaluate_generalization`` during training, which it does not change.

    It logs ``eval/<split>/mean_reward``, and ``success_rate``, ``gap`` and ``retained`` where they are defined.
    ``results`` holds each result by step.

    :param envs: As in ``evaluate_generalization``
    :param eval_freq: Evaluate every this many calls. As in SB3's ``EvalCallback``, a call is one step of all envs.
    :param n_eval_episodes: Episodes per split
    :param mc_samples: If not 0, act by Monte Carlo inference with this many kernels
    :param verbose: 1 prints each table
    :param kwargs: Further arguments of ``evaluate_generalization``. No frames are kept unless you set ``video_length``.
    """

    def __init__(
        self,
        envs: Envs,
        eval_freq: int = 10_000,
        n_eval_episodes: int = 10,
        mc_samples: int = 0,
        verbose: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(verbose)
        if isinstance(envs, Mapping) or (isinstance(envs, str) and is_benchmark(envs)):
            env_sources(envs, kwargs.get("env_kwargs"))  # It refuses bad arguments.
        self.envs = envs
        self.eval_freq = as_count("eval_freq", eval_freq)
        self.n_eval_episodes = as_count("n_eval_episodes", n_eval_episodes)
        self.mc_samples = as_count("mc_samples", mc_samples, minimum=0)
        self.kwargs: dict[str, Any] = {"video_length": 0} | kwargs
        self.results: dict[int, GeneralizationResult] = {}

    def _init_callback(self) -> None:
        for name, source in (self.envs if isinstance(self.envs, Mapping) else {"train": self.envs}).items():
            if _cores(source) & _cores(self.training_env):
                raise ValueError(f"The env {name!r} is the training env, whose episodes it would cut short. Pass a new one.")
        self._predictor = MonteCarloPredictor(self.model, self.mc_samples) if self.mc_samples else self.model

    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq:
            return True
        result = evaluate_generalization(self._predictor, self.envs, self.n_eval_episodes, **self.kwargs)
        self.results[self.num_timesteps] = result
        for name, split in result.items():
            values = {"mean_reward": split.mean, "success_rate": split.success_rate}
            if name != result.seen:
                values |= {"gap": result.gap(name), "retained": result.retained(name)}
            for key, value in values.items():
                if value is not None:
                    self.logger.record(f"eval/{name}/{key}", value)
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
        if self.verbose:
            print(result)
        return True
