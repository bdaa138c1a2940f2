"""Choose what plays an env for an agent."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.evaluation.predictors import AgentPredictor
from sb3_visgen.robust import Agent


def predictor_of(agent: Agent, venv: VecEnv) -> Any:
    """What has SB3's ``predict`` for an agent in an env."""
    return sb3_model(agent) or AgentPredictor(agent, venv)
