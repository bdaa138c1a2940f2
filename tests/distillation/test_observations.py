"""Robustify with the observations, wrappers and policies of real projects."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_visgen import DrQv2, VisGenExtractor, preview_augmentation, robustify
from sb3_visgen.adapters.statistics import kept_statistics
from sb3_visgen.augmentations import Augmentation
from sb3_visgen.evaluation.playing import open_matching_env
from tests.support.models import ACTIONS, IMAGE, NoiseEnv, SideEnv, extractor_kwargs, same_weights
from tests.support.observations import StillEnv, scene

QUICK = dict(gradient_steps=2, batch_size=4, n_states=8, n_eval_episodes=0, progress_bar=False, bfloat16=False)
OFF_POLICY = dict(buffer_size=50, learning_starts=8, batch_size=4)
SMALL = extractor_kwargs(VisGenExtractor, backbone="drqv2", features_dim=4) | {"net_arch": [4]}
DEPTH = spaces.Box(0, np.inf, (1, 36, 36))


def agent(env, algo=A2C, **kwargs):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    return algo(policy, env, seed=0, **{"policy_kwargs": dict(SMALL)} | kwargs)


@pytest.mark.parametrize("seed", range(35))
def test_augmentations_get_the_colours_and_nothing_else(seed):
    case, seen, losses = scene(seed), [], []

    class Recorder(Augmentation):
        def transform(self, x, draws):
            seen.append(x)
            return x

    env = StillEnv(case.space, case.whole(case.observation))
    model, colors = agent(env), next(iter(case.frames.values()))
    options = QUICK | dict(augmentation=Recorder(), learning_rate=0, clean_share=0, front_end=False)
    case.layout["channels_first"] = not case.axes.endswith("C")  # As the env has them, whatever SB3 then does
    robustify(model, env, callback=lambda variables, _: not losses.append(variables["loss"]), **options, **case.layout)
    np.testing.assert_allclose(seen := th.cat(seen), np.broadcast_to(colors, seen.shape), atol=1e-5)
    assert max(losses) < 1e-5, "The student must see what its teacher saw."
    if case.needs_range:
        with pytest.raises(ValueError, match="`value_range`"):
            robustify(model, env, **options, **case.layout | {"value_range": None})


@pytest.mark.parametrize("seed", range(0, 35, 3))
@pytest.mark.slow
def test_a_front_end_and_a_preview_take_any_observation(seed):
    case = scene(seed)
    env, (camera, *others) = StillEnv(case.space, case.whole(case.observation)), case.frames
    robust = robustify(agent(env), env, front_end=True, against=["color", "camera", "background"], **QUICK, **case.layout)
    (repair,) = robust.policy.features_extractor.front_ends
    assert (repair.shape.key, repair.n_colors) == (camera, case.frames[camera].shape[1])
    tensors, given = robust.policy.obs_to_tensor(env.observation)[0], []
    robust.policy.features_extractor.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    robust.policy.predict_values(tensors)
    newest = repair.colors(given[0][camera] if camera == "camera" else given[0])[:, -1]
    np.testing.assert_allclose(newest[0], case.frames[camera][-1], atol=1e-5)

    sheet = np.asarray(preview_augmentation(env, against="color", model=robust, n_frames=1))
    assert len(sheet) // 128 == 1 + len(others)


@pytest.mark.slow
def test_a_stock_agent_is_described_once(tmp_path):
    space = spaces.Dict(image=IMAGE, lidar=spaces.Box(-np.inf, np.inf, (36, 36)))
    model = agent(NoiseEnv(space), policy_kwargs={"net_arch": [], "features_extractor_kwargs": {"cnn_output_dim": 4}})
    with pytest.raises(ValueError, match=r"'lidar'.*`depth_keys`"):
        robustify(model, NoiseEnv(space), **QUICK)
    robustify(model, NoiseEnv(space), depth_keys=["lidar"], save_path=tmp_path / "copy", **QUICK)
    again = robustify(A2C.load(tmp_path / "copy"), NoiseEnv(space), **QUICK)
    assert again.observation_layout == {"depth_keys": ["lidar"]} and not hasattr(model, "observation_layout")


@pytest.mark.parametrize("algo", [PPO, DQN, SAC])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused_if_they_reach_the_outputs(algo, value):
    space = spaces.Dict(image=IMAGE, depth=DEPTH)
    observation = space.sample()
    observation["depth"][0, :2] = value
    env, options = StillEnv(space, observation, ACTIONS if algo is SAC else None), {} if algo is PPO else OFF_POLICY
    with pytest.raises(ValueError, match="NaN or infinity in 'depth'"):
        robustify(agent(env, algo, policy_kwargs=None, **options), env, **QUICK)
    with pytest.raises(ValueError, match=r"'depth'"):
        robustify(agent(env, algo, policy_kwargs=None, **options), env, **QUICK | {"n_eval_episodes": 1})
    robust = robustify(agent(env, algo, **options), env, against="camera", **QUICK | {"n_eval_episodes": 2})
    assert np.isfinite(robust.policy.parameters_to_vector()).all()


@pytest.mark.parametrize("n_eval_episodes", [0, 1])
def test_an_env_in_other_units_than_the_teacher_s_is_refused(n_eval_episodes):
    model = agent(NoiseEnv(spaces.Box(0, 255, IMAGE.shape))).learn(5)
    with pytest.raises(ValueError, match=r"from 0 to 255, but the env gives float32 from 0 to 1"):
        robustify(model, NoiseEnv(spaces.Box(0, 1, IMAGE.shape)), **QUICK | {"n_eval_episodes": n_eval_episodes})


class GoalEnv(NoiseEnv):
    def __init__(self):
        super().__init__(spaces.Dict(observation=IMAGE, achieved_goal=ACTIONS, desired_goal=ACTIONS), ACTIONS)

    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired, axis=-1)


@pytest.mark.parametrize(("algo", "front_end"), [(SAC, False), (SAC, True), (DrQv2, True)])
def test_a_her_agent_s_copy_goes_on_learning_with_her(algo, front_end):
    model = agent(GoalEnv(), algo, replay_buffer_class=HerReplayBuffer, n_steps=1, **OFF_POLICY).learn(10)
    robust = robustify(model, GoalEnv, front_end=front_end, **QUICK)
    assert not any(model.env._seeds), "The original's env would start its episodes again."
    assert isinstance(robust.replay_buffer, HerReplayBuffer) and robust.replay_buffer.size() == 0
    assert robust.learn(10)._n_updates > model._n_updates and model.replay_buffer.size() == 10


@pytest.mark.slow
def test_a_compiled_policy_gives_the_same_copy():
    model = agent(SideEnv())
    plain = robustify(model, SideEnv(), **QUICK)
    model.policy = compiled = th.compile(model.policy, backend="eager")
    assert same_weights(robustify(model, SideEnv(), **QUICK).policy, plain.policy) and model.policy is compiled


@pytest.mark.parametrize("given_as", ["argument", "env"])
def test_the_copy_of_a_loaded_agent_keeps_its_statistics_until_it_learns(given_as, tmp_path):
    space = spaces.Dict(image=IMAGE, joints=spaces.Box(100, 200, (2,)))
    venv = VecNormalize(DummyVecEnv([lambda: NoiseEnv(space)]), norm_obs_keys=["joints"])
    agent(venv, DQN, **OFF_POLICY).learn(10).save(tmp_path / "model")
    options = {"env": NoiseEnv(space), "vec_normalize": venv} if given_as == "argument" else {"env": venv}
    robust = robustify(DQN.load(tmp_path / "model"), save_path=tmp_path / "copy", **options, **QUICK)
    env = StillEnv(space, space.sample())
    moments = venv.obs_rms["joints"]
    for model in (robust, DQN.load(tmp_path / "copy")):
        with open_matching_env(env, model) as matched:
            expected = (env.observation["joints"] - moments.mean) / np.sqrt(moments.var)
            np.testing.assert_allclose(matched.reset()["joints"][0], expected, atol=1e-4)
    assert kept_statistics(DQN.load(tmp_path / "copy", venv).learn(10)) is None


def test_a_rule_of_one_s_own_is_refused_only_where_it_would_have_to_be_repeated():
    class Centred(VecNormalize):
        def _normalize_obs(self, obs, obs_rms):
            return obs - obs_rms.mean

    space = spaces.Dict(image=IMAGE, joints=spaces.Box(-1, 1, (3,)))
    joints, all_entries = (Centred(DummyVecEnv([lambda: NoiseEnv(space)]), norm_obs_keys=keys) for keys in (["joints"], None))
    model = agent(joints).learn(10)
    assert robustify(model, joints, **QUICK).distilled_on
    with pytest.raises(ValueError, match=r"Centred normalises .* recorded observations"):
        robustify(model, {key: np.stack([box.sample() for _ in range(20)]) for key, box in space.items()}, **QUICK)
    with pytest.raises(ValueError, match=r"Centred normalises .* back into pixels"):
        robustify(agent(all_entries).learn(10), all_entries, **QUICK)


def test_under_vec_normalize_a_front_end_does_not_clip_float_images():
    venv = VecNormalize(DummyVecEnv([lambda: NoiseEnv(spaces.Box(0, 1, IMAGE.shape))]), clip_obs=5)
    (repair,) = robustify(agent(venv).learn(10), venv, front_end=True, **QUICK).policy.features_extractor.front_ends
    assert repair(th.full((1, *IMAGE.shape), -2.0)).min() < -1
