import copy
import logging
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from sb3_visgen import CNSNExtractor, DrQ, DrQv2, MonteCarloPredictor, robustify
from sb3_visgen.cli import main
from sb3_visgen.export import export_agent
from sb3_visgen.policies import NetRandPolicy
from tests.support.models import ACTIONS, NoiseEnv, extractor_kwargs, noise_envs
from tests.test_stored_files import V1

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:numpy.core")]
CAMERA = spaces.Box(0, 255, (16, 20, 3), np.uint8)
VECTOR = spaces.Box(100, 104, (3,))
ROBOT = spaces.Dict(camera=CAMERA, joints=VECTOR, action=spaces.Discrete(3))
SMALL = extractor_kwargs(CNSNExtractor, backbone="drqv2", features_dim=8, published=True)


@pytest.fixture
def run(require):
    """Run a file on named inputs, as a user would."""

    def run(path, inputs):
        if path.suffix == ".onnx":
            return require("onnxruntime").InferenceSession(path).run(None, inputs)
        module = th.jit.load(path) if path.suffix == ".pt" else th.export.load(path).module()
        return [output.detach().numpy() for output in module(*map(th.tensor, inputs.values()))]

    return run


@pytest.fixture(params=[".onnx", ".pt", ".pt2"])
def path(request, require, tmp_path):
    if request.param == ".onnx":
        require("onnxscript")
    return tmp_path / f"agent{request.param}"


def decisive(model):
    """An untrained policy does nearly the same whatever it sees."""
    model.policy.action_net.weight.data *= 300
    return model


def test_a_recurrent_agent_plays_as_it_does_inside_its_wrappers(path, run):
    env = VecNormalize(noise_envs(5, observation_space=ROBOT, action_space=ACTIONS, length=2), norm_obs_keys=["joints"])
    kwargs = SMALL | {"lstm_hidden_size": 8, "n_lstm_layers": 2}
    model = decisive(
        RecurrentPPO("MultiInputLstmPolicy", env, n_steps=4, batch_size=20, n_epochs=1, policy_kwargs=kwargs, seed=0).learn(20)
    )
    env.training = False
    result = export_agent(model, path)
    assert result.inputs["camera"] == (CAMERA.shape, "uint8") and "(batch, 16, 20, 3)" in str(result)

    obs, state, starts, seen = model.env.reset(), None, np.ones(5, bool), []
    hidden = cell = np.zeros((5, 2, 8), np.float32)
    for _ in range(3):
        raw = env.get_original_obs()
        inputs = dict(observation_action=raw.pop("action"), **raw, hidden=hidden, cell=cell, episode_start=starts)
        action, hidden, cell = run(path, {name: inputs[name] for name in result.inputs})
        expected, state = model.predict(obs, state, starts, deterministic=True)
        np.testing.assert_allclose(action, expected, atol=1e-4)
        obs, _, starts, _ = model.env.step(action)
        seen.append(action)
    assert np.std(seen) > 0.05


def test_a_robust_copy_with_a_front_end(run, tmp_path):
    env, path = NoiseEnv(CAMERA, ACTIONS), tmp_path / "agent.pt"
    model = DrQv2(
        "CnnPolicy", env, buffer_size=8, augmentation={"crop": {"size": 16}}, policy_kwargs=SMALL | {"net_arch": [8]}
    )
    quick = dict(gradient_steps=2, batch_size=4, n_states=8, n_eval_episodes=1, progress_bar=False)
    with pytest.warns(UserWarning, match="check was too small"):
        robust = robustify(model, env, front_end=True, **quick)
    export_agent(robust, path)
    obs = CAMERA.sample()[None]
    np.testing.assert_allclose(run(path, {"observation": obs})[0], robust.predict(obs, deterministic=True)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("algo", "actions", "kwargs"),
    [
        (PPO, spaces.Discrete(4), {}),
        (PPO, spaces.MultiDiscrete([2, 3]), {"policy_kwargs": {"share_features_extractor": False}}),
        (PPO, spaces.MultiBinary(3), {}),
        (PPO, spaces.Box(-0.1, 0.2, (2, 2)), {}),
        (PPO, ACTIONS, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (QRDQN, spaces.Discrete(4), {"buffer_size": 8}),
        (SAC, ACTIONS, {"buffer_size": 8}),
        (TD3, ACTIONS, {"buffer_size": 8}),
    ],
)
def test_each_kind_of_action(algo, actions, kwargs, run, tmp_path):
    model = algo("MlpPolicy", NoiseEnv(spaces.Box(-np.inf, np.inf, (3,)), actions), seed=0, **kwargs)
    export_agent(decisive(model) if algo is PPO else model, tmp_path / "agent.pt")
    obs = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    action, expected = run(tmp_path / "agent.pt", {"observation": obs})[0], model.predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(action, expected, atol=1e-5, strict=True)
    assert len(np.unique(action)) > 1


@pytest.mark.parametrize(("actions", "n_masks"), [(spaces.MultiDiscrete([2, 3]), 5), (spaces.MultiBinary(3), 6)])
def test_masks(actions, n_masks, run, path):
    model = decisive(MaskablePPO("MlpPolicy", NoiseEnv(VECTOR, actions), seed=0))
    export_agent(model, path)
    obs, masks = np.stack([VECTOR.sample()] * 20), np.random.default_rng(0).random((20, n_masks)) < 0.6
    action = run(path, {"observation": obs, "action_masks": masks})[0]
    np.testing.assert_array_equal(action, model.predict(obs, deterministic=True, action_masks=masks)[0])
    assert len(np.unique(action, axis=0)) > 1


def test_normalised_stacks_of_images_come_as_bytes(run, tmp_path):
    stack = VecFrameStack(noise_envs(observation_space=CAMERA, action_space=ACTIONS), 2)
    env = VecNormalize(VecTransposeImage(stack))
    model = DrQ("CnnPolicy", env, buffer_size=8, policy_kwargs=SMALL | {"net_arch": [8]})
    model.learn(2)
    obs = stack.reset()
    expected = model.predict(env.normalize_obs(obs.transpose(0, 3, 1, 2)), deterministic=True)[0]
    model.save(tmp_path / "model")
    env.save(tmp_path / "statistics.pkl")
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        export_agent(DrQ.load(tmp_path / "model"), tmp_path / "agent.pt")
    for agent, options in [
        (model, {}),
        (DrQ.load(tmp_path / "model"), {"vec_normalize": tmp_path / "statistics.pkl", "channels_last": True}),
    ]:
        assert export_agent(agent, tmp_path / "agent.pt", **options).inputs == {"observation": ((16, 20, 6), "uint8")}
        np.testing.assert_allclose(run(tmp_path / "agent.pt", {"observation": obs})[0], expected, atol=1e-4)


def test_a_rule_of_one_s_own_is_not_exported_as_the_stock_one(tmp_path):
    class Centred(VecNormalize):
        def _normalize_obs(self, obs, obs_rms):
            return obs - obs_rms.mean

    model = decisive(PPO("MlpPolicy", Centred(noise_envs(observation_space=VECTOR, action_space=ACTIONS))))
    with pytest.raises(ValueError, match="Centred normalises observations in its own way"):
        export_agent(model, tmp_path / "agent.pt")
    assert export_agent(model, tmp_path / "agent.pt", vec_normalize="none").difference < 1e-4


def test_a_sensor_that_hardly_varies_keeps_its_precision(tmp_path):
    env = VecNormalize(noise_envs(observation_space=VECTOR, action_space=ACTIONS))
    env.obs_rms.mean[:], env.obs_rms.var[:] = 100.1, 1e-10
    assert export_agent(decisive(PPO("MlpPolicy", env)), tmp_path / "agent.pt").difference < 1e-4


def test_the_model_and_the_random_generators_stay_as_they_were(tmp_path):
    model = PPO("MlpPolicy", NoiseEnv(VECTOR, ACTIONS), n_steps=8, batch_size=8, seed=0).learn(8)
    model.policy = compiled = th.compile(model.policy, backend="eager")
    weights, state = copy.deepcopy(model.policy.state_dict()), th.get_rng_state()
    export_agent(model, tmp_path / "agent.pt")
    assert th.equal(th.get_rng_state(), state) and model.policy is compiled and compiled._orig_mod.training
    th.testing.assert_close(model.policy.state_dict(), weights)


class Noisy(FlattenExtractor):
    def forward(self, observations):
        return th.randn_like(observations)


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations - 102 if len(observations) == 3 else 102 - observations


def test_a_file_that_acts_otherwise_is_not_kept(path):
    path.write_text("an earlier export")
    for extractor in (Branching, Noisy) if path.suffix == ".pt" else (Branching,):
        model = decisive(PPO("MlpPolicy", NoiseEnv(VECTOR), policy_kwargs=extractor_kwargs(extractor)))
        with pytest.raises(ValueError, match=r"PPO cannot be exported.*(differs from the model's|batch)"):
            export_agent(model, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["an earlier export"]


class RarelyBranching(FlattenExtractor):
    def forward(self, observations):
        return -observations if (observations == 100).all() else observations


def test_torchscript_does_not_freeze_a_branch_that_random_inputs_never_take(tmp_path):
    model = PPO("MlpPolicy", NoiseEnv(VECTOR), policy_kwargs=extractor_kwargs(RarelyBranching))
    with pytest.raises(ValueError, match="reads values that depend on the inputs"):
        export_agent(model, tmp_path / "agent.pt")


class Adjusted(ActorCriticPolicy):
    """Centres its observations, rules out the first action, and favours the last."""

    def extract_features(self, obs, features_extractor=None):
        return super().extract_features(obs - 102, features_extractor)

    def get_distribution(self, obs):
        return self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(self.extract_features(obs)))

    def _get_action_dist_from_latent(self, latent_pi):
        return self.action_dist.proba_distribution(self.action_net(latent_pi) + th.tensor([-th.inf, 0, 0.5]))


def test_a_subclass_is_exported_with_all_that_it_overrides(path, run):
    model = decisive(PPO(Adjusted, NoiseEnv(VECTOR), seed=0))
    export_agent(model, path)
    obs = np.random.default_rng(0).uniform(100, 104, (20, 3)).astype(np.float32)
    action, scores = run(path, {"observation": obs})
    np.testing.assert_array_equal(action, model.predict(obs, deterministic=True)[0])
    assert set(action) == {1, 2}
    th.testing.assert_close(th.tensor(scores).softmax(1), model.policy.get_distribution(th.tensor(obs)).distribution.probs)


def swap_activation(policy):
    policy.q_net.q_net[1] = th.nn.Tanh()


def add_hook(policy):
    policy.q_net.q_net.register_forward_hook(lambda module, inputs, values: -values)


def compile_a_part(policy):
    policy.q_net.q_net = th.compile(policy.q_net.q_net, backend="eager")


@pytest.mark.parametrize("change", [swap_activation, add_hook, compile_a_part])
def test_what_a_saved_model_would_forget_is_exported(change, run, tmp_path):
    model = DQN("MlpPolicy", NoiseEnv(VECTOR), buffer_size=8, seed=0)
    change(model.policy)
    export_agent(model, tmp_path / "agent.pt")
    obs = np.stack([VECTOR.low, VECTOR.high])
    with th.no_grad():
        th.testing.assert_close(th.tensor(run(tmp_path / "agent.pt", {"observation": obs})[1]), model.q_net(th.tensor(obs)))


def test_the_check_asks_the_model_itself(tmp_path):
    class Cautious(PPO):
        def predict(self, *args, **kwargs):
            action, state = super().predict(*args, **kwargs)
            return action / 2, state

    with pytest.raises(ValueError, match="`action` differs from the model's"):
        export_agent(decisive(Cautious("MlpPolicy", NoiseEnv(VECTOR, ACTIONS), seed=0)), tmp_path / "agent.pt")


def test_a_full_disk_gives_an_error_and_keeps_the_earlier_file(path, require):
    resource = require("resource")
    model = PPO("MlpPolicy", NoiseEnv(VECTOR), policy_kwargs={"net_arch": [800, 800]})
    path.write_text("an earlier export")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"Cannot write the .* MB of .*{path.name}"):
            export_agent(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in path.parent.iterdir()] == ["an earlier export"]


def test_killed_exports_leave_no_drafts(tmp_path, monkeypatch):
    (tmp_path / ".agent.0123abcd.draft.pt").write_text("what a SIGKILL has left")
    monkeypatch.setattr(Path, "replace", lambda *args: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        export_agent(PPO("MlpPolicy", NoiseEnv(VECTOR)), tmp_path / "agent.pt")
    assert not list(tmp_path.iterdir())


def test_refusals(tmp_path):
    model = PPO(NetRandPolicy, NoiseEnv(VECTOR), policy_kwargs={"mc_samples": 2})
    with pytest.raises(ValueError, match=r"\.onnx, \.pt"):
        export_agent(model, tmp_path / "agent.zip")
    with pytest.raises(ValueError, match="not a MonteCarloPredictor"):
        export_agent(MonteCarloPredictor(model), tmp_path / "agent.pt")
    with pytest.raises(ValueError, match=r"Monte Carlo.*drop_monte_carlo"):
        export_agent(model, tmp_path / "agent.pt")
    export_agent(model, tmp_path / "agent.pt", drop_monte_carlo=True)
    assert model.policy._predictor.n_samples == 2

    model = PPO("MlpPolicy", VecFrameStack(VecNormalize(noise_envs(observation_space=VECTOR)), 2)).learn(0)
    with pytest.raises(ValueError, match="stacked after VecNormalize"):
        export_agent(model, tmp_path / "agent.pt")
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        export_agent(PPO.load(tmp_path / "model"), tmp_path / "agent.pt")


def test_onnx_does_not_complain_that_torchvision_is_missing(require, tmp_path, monkeypatch, caplog):
    require("onnxscript")
    monkeypatch.setitem(sys.modules, "torchvision", None)
    monkeypatch.setattr(logging.getLogger("torch.onnx"), "handlers", [caplog.handler])
    export_agent(PPO("MlpPolicy", noise_envs(observation_space=VECTOR)), tmp_path / "agent.onnx")
    assert "torchvision" not in caplog.text


def test_the_command_writes_plain_onnx_and_replaces_only_its_own_by_default(require, tmp_path):
    onnx, _ = require("onnx"), require("onnxscript")
    PPO("MlpPolicy", NoiseEnv(VECTOR)).save(tmp_path / "agent")
    command, path = ["export", str(tmp_path / "agent.zip")], tmp_path / "agent.onnx"
    path.write_text("a file of the user's")
    with pytest.raises(SystemExit, match="name it as --output"):
        main(command)
    assert path.read_text() == "a file of the user's"
    main([*command, "--output", str(path)])
    main(command)
    file = onnx.load(path)
    onnx.checker.check_model(file)
    assert file.ir_version == 8 and b"sb3_visgen/export" not in path.read_bytes()


def test_the_command_exports_a_run(run, require, tmp_path, capsys):
    require("onnxscript")
    (folder,) = V1.glob("runs/*/*/seed0/ppo/*_1_robust")
    main(["export", str(folder), "-o", str(tmp_path / "agent.onnx"), "--channels-last"])
    assert "observation" in capsys.readouterr().out
    expected = np.load(V1 / "expected.npz")
    (action,) = run(tmp_path / "agent.onnx", {"observation": expected["images"].transpose(0, 2, 3, 1)})
    np.testing.assert_allclose(action, expected["robust"][:, :-1], atol=1e-5)
