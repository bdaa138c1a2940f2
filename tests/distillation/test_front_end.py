import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env

from sb3_visgen import CNSNExtractor, DrQ, DrQv2, FrontEndExtractor, evaluate_generalization, robustify
from sb3_visgen.envs import VisualShift
from sb3_visgen.policies import CNSNPolicy
from sb3_visgen.robust.agreement import Agreement
from sb3_visgen.robust.seen_check import Verdict
from tests.support.models import ACTIONS, IMAGE, NoiseEnv, SideEnv, pixel_model, same_weights

QUICK = dict(front_end=True, batch_size=16, n_states=40, n_eval_episodes=0, progress_bar=False)
OFF_POLICY = dict(buffer_size=50, learning_starts=4, batch_size=4)
CAMERAS = spaces.Dict(
    rgb=spaces.Box(0, 1, (37, 42, 3)), grey=spaces.Box(0, 255, (2, 36, 36), np.uint8), gear=spaces.Discrete(3)
)
MODELS = {
    "ppo": lambda: PPO("CnnPolicy", NoiseEnv(), n_steps=8, batch_size=8),
    "named": lambda: PPO(CNSNPolicy, NoiseEnv(), n_steps=8, batch_size=8),
    "dict": lambda: PPO("MultiInputPolicy", NoiseEnv(CAMERAS), n_steps=8, batch_size=8),
    "trpo": lambda: TRPO("CnnPolicy", NoiseEnv(), n_steps=8, batch_size=8, n_critic_updates=1),
    "lstm": lambda: RecurrentPPO("CnnLstmPolicy", NoiseEnv(), n_steps=8, batch_size=8, n_epochs=1),
    "dqn": lambda: DQN("CnnPolicy", NoiseEnv(), **OFF_POLICY),
    "sac": lambda: SAC("CnnPolicy", NoiseEnv(action_space=ACTIONS), **OFF_POLICY).learn(8),
    "td3": lambda: TD3("CnnPolicy", NoiseEnv(action_space=ACTIONS), **OFF_POLICY),
    "drq": lambda: pixel_model(DrQ, policy_kwargs={"features_extractor_class": CNSNExtractor}),
    "rad": lambda: pixel_model(DrQv2, augmentation={"crop": {"size": 22}}),
}


def front_ends(model):
    return [module.front_ends for module in model.policy.modules() if isinstance(module, FrontEndExtractor)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "against"),
    [(name, None) for name in MODELS] + [(name, ["color", "background", "camera"]) for name in ("dict", "trpo", "sac", "rad")],
)
@pytest.mark.slow
def test_its_agent_starts_from_the_teacher_saves_loads_and_trains_on(name, against):
    model = MODELS[name]()
    env = NoiseEnv(model.observation_space, model.action_space)
    robust = robustify(model, env, 2, against=against, learning_rate=0, **QUICK)
    weights = {
        key.replace(".wrapped.", "."): value for key, value in robust.policy.state_dict().items() if "front_ends" not in key
    }
    for key, value in model.policy.state_dict().items():
        assert "target" in key or th.equal(weights[key], value), key
    assert len(weights) == len(model.policy.state_dict()) and getattr(robust, "log_ent_coef", 0) == getattr(
        model, "log_ent_coef", 0
    )

    robust.save(file := io.BytesIO())
    loaded, obs = type(model).load(file, model.env), model.observation_space.sample()
    assert np.array_equal(*(agent.predict(obs, deterministic=True)[0] for agent in (robust, loaded)))
    assert not same_weights(loaded.learn(16).policy, robust.policy)
    for front_end in front_ends(loaded):
        th.testing.assert_close(front_end.state_dict(), front_ends(robust)[0].state_dict())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_it_exports_with_a_free_batch_size(require, tmp_path):
    policy = robustify(MODELS["ppo"](), NoiseEnv(), 2, **QUICK).policy
    actor, x = th.nn.Sequential(policy.features_extractor, policy.action_net), th.rand(5, *IMAGE.shape)
    th.onnx.export(actor, (x[:2],), tmp_path / "actor.onnx", input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False)
    outputs = [require("onnxruntime").InferenceSession(tmp_path / "actor.onnx").run(None, {"x": x.numpy()})[0]]
    outputs += [
        th.jit.trace(actor, x[:2])(x),
        th.export.export(actor, (x[:2],), dynamic_shapes=[{0: th.export.Dim.AUTO}]).module()(x),
    ]
    for output in outputs:
        th.testing.assert_close(th.as_tensor(output), actor(x), atol=1e-5, rtol=1e-3)


class RoadEnv(SideEnv):
    """Say on which side the road is. It and the grass are both large surfaces, and there is nothing else."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.image = np.zeros(IMAGE.shape, np.uint8) + np.array([100, 200, 100], np.uint8)[:, None, None]
        left = 18 * self.side + self.np_random.integers(7)
        self.image[:, :, left : left + 12] = 100
        return self.image, {}


@pytest.mark.slow
@pytest.mark.parametrize("front_end", [False, True])
def test_an_agent_that_needs_a_large_surface_is_not_blinded(front_end):
    model = PPO("CnnPolicy", make_vec_env(RoadEnv, 4, 0), n_steps=16, n_epochs=4, seed=0).learn(768)
    robust = robustify(model, RoadEnv(), 400, **QUICK | dict(front_end=front_end, n_states=200, batch_size=32))
    envs = {"train": RoadEnv(), "color": VisualShift(RoadEnv(), "color", 0.5)}
    before, after = (evaluate_generalization(agent, envs, 100) for agent in (model, robust))
    assert before["train"].mean == after["train"].mean == 1 and after["color"].mean > 0.8


class ColorCueEnv(SideEnv):
    """Two squares of one shape, of which the red one marks the side to name."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.image = np.full(IMAGE.shape, 90, np.uint8)
        for side in (0, 1):
            top, color = self.np_random.integers(28), (220, 40, 40) if side == self.side else (40, 200, 60)
            self.image[:, top : top + 8, 4 + 20 * side : 12 + 20 * side] = np.array(color)[:, None, None]
        return self.image, {}


@pytest.mark.slow
def test_by_default_the_policy_stays_and_familiar_frames_pass_even_if_colour_is_the_cue(capsys):
    model = PPO("CnnPolicy", make_vec_env(ColorCueEnv, 8, 0), n_steps=16, n_epochs=4, seed=0).learn(1536)
    robust = robustify(model, ColorCueEnv, 500, n_states=500, n_eval_episodes=50)
    assert same_weights(robust.policy.features_extractor.wrapped, model.policy.features_extractor)
    assert "Agreement with the teacher" in capsys.readouterr().out

    frames = th.tensor(np.stack([ColorCueEnv().reset(seed=seed)[0] for seed in range(100)]))
    values = [agent.policy.predict_values(frames) for agent in (model, robust)]
    assert (values[0] == values[1]).float().mean() >= 0.97
    envs = {"train": ColorCueEnv()} | {shift: VisualShift(ColorCueEnv(), shift, 0.6) for shift in ("color", "overlay", "blur")}
    before, after = (evaluate_generalization(agent, envs, 100, video_length=0) for agent in (model, robust))
    assert before["train"].mean == 1 and all(after[name].mean >= before[name].mean - 0.04 for name in envs)


def test_a_copy_that_is_behind_under_a_mild_change_is_an_error_unless_the_user_has_left_that_out(tmp_path, monkeypatch):
    verdicts = {"unchanged": Verdict(1, 0.8, 0.01, 99), "blur": Verdict(0.9, 0.4, 0.01, 99), "noise": Verdict(0.9, 0.7, 0, 99)}
    monkeypatch.setattr(Agreement, "verdicts", lambda self: verdicts)
    options = QUICK | dict(n_eval_episodes=2, save_path=tmp_path / "copy")
    with pytest.raises(ValueError, match=r"images: blur \(agreement fell from 90% to 40%\)\. .*copy_rejected1"):
        robustify(MODELS["ppo"](), NoiseEnv(), 2, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["copy_rejected1.zip"]
    with pytest.warns(UserWarning, match="worse than its teacher on these images: blur"):
        robustify(MODELS["ppo"](), NoiseEnv(), 2, against="color", **options)
