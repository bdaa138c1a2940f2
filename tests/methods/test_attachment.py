"""Whatever ends a run, the model is as stock afterwards."""

import copy
import io

import numpy as np
import pytest
import torch as th
from sb3_contrib import ARS
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from sb3_visgen import (
    AccelerationCallback,
    ConsistencyCallback,
    EpisodeAugmentationCallback,
    GeneralizationEvalCallback,
    NetworkRandomizationCallback,
    RobustTrainingCallback,
    VisGenExtractor,
)
from sb3_visgen.evaluation.analysis import hidden_features
from tests.support.models import ACTIONS, IMAGE, NoiseEnv, Probe, extractor_kwargs, noise_envs, same_weights

pytestmark = [
    pytest.mark.usefixtures("any_cpu_has_bfloat16"),
]
OBS = th.randint(256, (4, *IMAGE.shape), dtype=th.uint8)
SINGLE = {
    "randomization": lambda: [NetworkRandomizationCallback(clean_prob=0, warmup=None, redraw_interval=4)],
    "consistency": lambda: [ConsistencyCallback()],
    "episodes": lambda: [EpisodeAugmentationCallback({"inversion": {"p": 1}})],
    "acceleration": lambda: [AccelerationCallback(bfloat16=True)],
}
CALLBACKS = SINGLE | {"all": lambda: [callback for make in SINGLE.values() for callback in make()]}
SGD = extractor_kwargs(VisGenExtractor, features_dim=8) | {"optimizer_class": th.optim.SGD}


def make_model(name, algo=PPO):
    """A model for the callbacks of that name."""
    kwargs = dict(n_steps=4, n_epochs=1) if algo is PPO else dict(buffer_size=50, learning_starts=2)
    policy_kwargs = extractor_kwargs(VisGenExtractor, features_dim=8, randomization=name in ("randomization", "all"))
    return algo("CnnPolicy", noise_envs(action_space=ACTIONS), batch_size=8, policy_kwargs=policy_kwargs, seed=0, **kwargs)


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


class Interrupting(BaseCallback):
    _on_training_start = _on_step = interrupt


def run_until_interrupted(model, callbacks, place):
    with pytest.MonkeyPatch.context() as patches, pytest.raises(KeyboardInterrupt):
        if place == "env":
            patches.setattr(model.env.envs[1], "step", interrupt)
        elif place == "update":
            patches.setattr((model.policy if isinstance(model, PPO) else model.critic).optimizer, "step", interrupt)
        elif place == "log":
            patches.setattr(Logger, "dump", interrupt)
        model.learn(16, callbacks + {"callback": [Probe(interrupt)], "start": [Interrupting()]}.get(place, []))


def reloaded(model):
    model.save(file := io.BytesIO())
    return type(model).load(file, noise_envs(action_space=ACTIONS))


@pytest.mark.parametrize("place", ["env", "callback", "update", "log", "start"])
@pytest.mark.parametrize("name", CALLBACKS)
def test_an_interrupted_run_leaves_a_stock_model(name, place):
    model = make_model(name)
    env, attributes = model.env, set(vars(model))
    run_until_interrupted(model, CALLBACKS[name](), place)
    twin = reloaded(model)
    assert model.env is env and "train" not in vars(twin)
    model.policy.set_training_mode(False)
    twin.policy.set_training_mode(False)
    assert th.equal(model.policy.predict_values(OBS), twin.policy.predict_values(OBS))
    assert (hidden_features(model, OBS.numpy()) == hidden_features(twin, OBS.numpy())).all()
    for agent in (model, twin):
        agent.set_random_seed(1)
        agent.learn(16, SINGLE["randomization"]() if name in ("randomization", "all") else None)
    assert same_weights(model.policy, twin.policy)
    assert set(vars(model)) - attributes <= {"_logger", "learning_curve"} and "_get_samples" not in vars(model.rollout_buffer)


@pytest.mark.parametrize("place", ["env", "update"])
@pytest.mark.parametrize("name", ["randomization", "acceleration"])
def test_the_same_off_policy(name, place):
    model = make_model(name, SAC)
    run_until_interrupted(model, CALLBACKS[name](), place)
    twin = reloaded(model)
    for agent in (model, twin):
        agent.policy.set_training_mode(False)
    assert th.equal(model.actor(OBS, deterministic=True), twin.actor(OBS, deterministic=True)) and "train" not in vars(model)


@pytest.mark.parametrize("place", ["callback", "update"])
def test_a_run_goes_on_from_the_clean_observation(place):
    model = make_model("episodes")
    run_until_interrupted(model, CALLBACKS["episodes"](), place)
    assert (model._last_obs == model.env.buf_obs[None]).all()


def test_callbacks_can_be_used_again_after_an_interruption():
    model, callbacks = make_model("all"), CALLBACKS["all"]()
    run_until_interrupted(model, callbacks, "log")
    log = model.learn(8, callbacks).logger.name_to_value
    assert log["train/fm_loss"] > 0 and log["train/consistency_loss"] > 0


def test_other_callbacks_see_and_copy_a_stock_model():
    copies = []

    def look(model):
        copies.append(copy.deepcopy(model.policy))
        assert "train" not in vars(model) and th.equal(model.policy.predict_values(OBS), copies[-1].predict_values(OBS))
        assert copies[-1].features_extractor.encoders[0].random_layer.weight is None

    make_model("all").learn(8, [*CALLBACKS["all"](), Probe(look, look)])
    assert len(copies) == 5


def test_a_user_s_own_patch_is_used_and_kept():
    model, calls = make_model("randomization"), []
    model.train = own = lambda: calls.append(model.policy.features_extractor.kernels_are_drawn)
    model.learn(16, CALLBACKS["randomization"]())
    assert calls == [True, True] and model.train is own


def test_an_algorithm_without_updates_is_refused():
    with pytest.raises(ValueError, match="ARS"):
        ARS("MlpPolicy", "Pendulum-v1").learn(1, ConsistencyCallback())


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: ConsistencyCallback("inversion", coef=100),
        lambda: RobustTrainingCallback(warmup=(0, 0)),
        lambda: AccelerationCallback(bfloat16=True),
        lambda: GeneralizationEvalCallback({"train": NoiseEnv(action_space=ACTIONS)}, 2, 1),
    ],
    ids=["consistency", "robust", "acceleration", "evaluation"],
)
def test_a_compiled_policy_learns_as_a_plain_one(make):
    def weights(compiled):
        model = PPO(
            "CnnPolicy", noise_envs(action_space=ACTIONS), n_steps=4, batch_size=8, n_epochs=1, seed=0, policy_kwargs=SGD
        )
        if compiled:
            th.compiler.reset()
            model.policy = th.compile(model.policy, backend="eager")
        return model.learn(16, make()).policy.parameters_to_vector()

    np.testing.assert_allclose(weights(True), weights(False), atol=1e-7)
