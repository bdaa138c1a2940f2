import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.policies import BasePolicy

from sb3_visgen import RobustTrainingCallback, evaluate_generalization, export_agent, robustify
from sb3_visgen.evaluation import analysis
from tests.support.models import IMAGE, NoiseEnv


class ForeignPolicy(BasePolicy):
    """As SBX's, it is a PyTorch module that keeps its weights elsewhere."""

    def __init__(self, observation_space, action_space, *args, **kwargs):
        super().__init__(observation_space, action_space)

    def predict(self, observation, *args, **kwargs):
        return np.zeros(len(observation), int), None

    _predict = predict


def test_an_agent_of_another_framework_is_evaluated_and_else_refused(tmp_path):
    model = PPO(ForeignPolicy, NoiseEnv())
    assert evaluate_generalization(model, {"train": NoiseEnv()}, 2)["train"].lengths == [5, 5]
    for call in (
        lambda: model.learn(1, RobustTrainingCallback()),
        lambda: robustify(model, NoiseEnv()),
        lambda: export_agent(model, tmp_path / "agent.pt"),
        lambda: analysis.hidden_features(model, IMAGE.sample()),
        lambda: analysis.grad_cam(model, IMAGE.sample()),
    ):
        with pytest.raises(ValueError, match="has no PyTorch weights"):
            call()
