import pytest

from sb3_visgen import DrQv2, evaluate_generalization
from sb3_visgen.envs import make_vec_env

pytestmark = pytest.mark.slow
ID = "VisGen/CollectContinuous-v0"


def test_drqv2_learns_collect_from_pixels():
    """A blind policy scores 0, and the best one 1."""
    small = {"image_size": 32}
    model = DrQv2(
        "CnnPolicy",
        make_vec_env(ID, n_envs=4, seed=0, env_kwargs=small),
        buffer_size=10_000,
        learning_starts=1000,
        batch_size=32,
        learning_rate=5e-4,
        gamma=0.9,
        tau=0.05,
        train_freq=1,
        exploration_steps=4000,
        exploration_final_std=0.3,
        augmentation={"shift": {"pad": 1}},
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
    ).learn(6000)
    assert evaluate_generalization(model, ID, 50, env_kwargs=small)["train"].mean > 0.7
