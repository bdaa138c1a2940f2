"""Agents other than SB3's algorithms."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticCnnPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticCnnPolicy, ActorCriticPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines3.dqn import CnnPolicy as DqnPolicy
from stable_baselines3.sac import CnnPolicy as SacPolicy
from torch import distributions, nn

from sb3_visgen import FrontEndExtractor, robustify
from sb3_visgen.distillation.predictors import predictor_of
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Context, WithFrontEnd
from sb3_visgen.robust.agent import as_agent
from tests.support.models import ACTIONS, IMAGE, NoiseEnv, same_weights
from tests.support.recordings import QUICK, FixedLayers, Greedy, Net, frames, write_onnx

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

FRAMES = frames()
IMAGES = th.tensor(FRAMES).float()
CHOICES = spaces.Discrete(3)
SMALL = dict(features_extractor_kwargs={"features_dim": 8})


def no_rate(progress):
    return 0.0


class FixedExtractor(ActorCriticPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, features_extractor_class=NatureCNN)


class OwnExtractor(ActorCriticPolicy):
    def make_features_extractor(self):
        return NatureCNN(self.observation_space, 8)


POLICIES = {
    "plain": lambda: ActorCriticCnnPolicy(IMAGE, CHOICES, no_rate, **SMALL),
    "two extractors": lambda: ActorCriticCnnPolicy(IMAGE, ACTIONS, no_rate, share_features_extractor=False, **SMALL),
    "fixed layers": lambda: FixedLayers(IMAGE, CHOICES, no_rate),
    "lstm": lambda: RecurrentActorCriticCnnPolicy(IMAGE, CHOICES, no_rate, lstm_hidden_size=4, **SMALL),
    "dqn": lambda: DqnPolicy(IMAGE, CHOICES, no_rate, **SMALL),
    "sac": lambda: SacPolicy(IMAGE, ACTIONS, no_rate, net_arch=[8], **SMALL),
}


def answers(model):
    agent = as_agent(model)
    agent.connect(ObservationSpec.infer(IMAGE))
    with th.no_grad():
        outputs = agent.outputs(IMAGES, Context())
    return next(answer for answer in (outputs.action, outputs.log_probs, outputs.q) if answer is not None)


@pytest.mark.parametrize("front_end", [True, False])
@pytest.mark.parametrize("from_env", [True, False])
@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.slow
def test_a_bare_policy(name, from_env, front_end, tmp_path):
    policy = POLICIES[name]()
    before = copy.deepcopy(policy)
    source = NoiseEnv(action_space=policy.action_space) if from_env else FRAMES
    robust = robustify(policy, source, front_end=front_end, save_path=tmp_path / "robust", **QUICK)
    assert type(robust) is type(policy) and same_weights(policy, before) and not same_weights(robust, policy)
    assert any(isinstance(module, FrontEndExtractor) for module in robust.modules()) == front_end
    robust.save(tmp_path / "again.pt")
    for file in ("robust.pt", "again.pt"):
        loaded = type(policy).load(tmp_path / file)
        assert same_weights(loaded, robust) and th.equal(answers(loaded), answers(robust))


def test_an_algorithm_whose_policy_fixes_its_layers(tmp_path):
    robust = robustify(PPO(FixedLayers, NoiseEnv()), FRAMES, front_end=True, save_path=tmp_path / "robust", **QUICK)
    assert isinstance(robust.policy.features_extractor, FrontEndExtractor)
    assert same_weights(PPO.load(tmp_path / "robust").policy, robust.policy)


@pytest.mark.parametrize("policy_class", [FixedExtractor, OwnExtractor])
def test_an_algorithm_that_cannot_be_loaded_with_a_front_end_gets_none_by_default(policy_class, tmp_path):
    model = PPO(policy_class, NoiseEnv())
    robustify(model, FRAMES, save_path=tmp_path / "robust", **QUICK)
    loaded = PPO.load(tmp_path / "robust").policy
    assert type(loaded.features_extractor) is NatureCNN and not same_weights(loaded, model.policy)


def test_a_policy_that_fixes_its_extractor(tmp_path):
    model = PPO(FixedExtractor, NoiseEnv())
    with pytest.raises(ValueError, match=r"Pass `model\.policy`"):
        robustify(model, FRAMES, front_end=True, **QUICK)
    robust = robustify(model.policy, FRAMES, front_end=True, save_path=tmp_path / "robust", **QUICK)
    assert th.equal(answers(ActorCriticPolicy.load(tmp_path / "robust.pt")), answers(robust))


class Stateful(Net):
    """It scales its input in place, and each call changes its state."""

    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("seen", th.zeros(()), persistent=False)
        self.register_buffer("offset", th.rand(3), persistent=False)

    def forward(self, images):
        self.calls += 1
        self.seen += 1
        return {"scores": self.head(self.policy(images.div_(255))) + self.offset, "calls": self.calls}


class Holder(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, images):
        return self.inner(images)


MODULES = {
    "training mode": Net,
    "frozen": lambda: Net().requires_grad_(False),
    "stateful": Stateful,
    "scripted": lambda: th.jit.script(Net()),
    "traced": lambda: th.jit.trace(Net().eval(), IMAGES[:2]),
    "scripted part": lambda: Holder(th.jit.script(Net())),
}


def state_of(module):
    tensors = [(tensor.tolist(), tensor.requires_grad, tensor.grad) for tensor in (*module.parameters(), *module.buffers())]
    return tensors, [part.training for part in module.modules()], getattr(module, "calls", None)


@pytest.mark.parametrize("front_end", [True, False])
@pytest.mark.parametrize(("name", "from_env"), [(name, False) for name in MODULES] + [("stateful", True), ("scripted", True)])
@pytest.mark.slow
def test_a_module(name, from_env, front_end, tmp_path):
    module = MODULES[name]()
    before = state_of(module)
    options = QUICK | {"front_end": front_end, "save_path": tmp_path / "robust"}
    robust = robustify(module, NoiseEnv() if from_env else FRAMES, **options)
    assert state_of(module) == before and isinstance(robust, WithFrontEnd) == front_end
    assert not any(part.training for part in robust.modules())
    inner = robust.agent if front_end else robust
    assert front_end or not same_weights(inner, module)
    assert all(th.equal(*pair) for pair in zip(inner.buffers(), module.buffers(), strict=True))
    assert [x.requires_grad for x in inner.parameters()] == [x.requires_grad for x in module.parameters()]
    assert th.equal(answers(th.load(tmp_path / "robust.pt", weights_only=False)), answers(robust))


@pytest.mark.parametrize("front_end", [True, False])
def test_a_module_of_torch_export(front_end, tmp_path):
    module = th.export.export(Net().eval(), (IMAGES[:2],), dynamic_shapes=({0: th.export.Dim("batch")},)).module()
    assert robustify(module, FRAMES, front_end=front_end, **QUICK)(IMAGES).shape == (24, 3)
    with pytest.raises(ValueError, match="cannot be saved"):
        robustify(module, FRAMES, front_end=front_end, save_path=tmp_path / "robust", **QUICK)


def test_a_part_that_is_frozen_stays_as_it_is():
    module = Net()
    module.policy.requires_grad_(False)
    robust = robustify(module, FRAMES, front_end=False, **QUICK)
    assert same_weights(robust.policy, module.policy) and not same_weights(robust.head, module.head)


def test_frozen_torchscript_takes_a_front_end_only():
    module = th.jit.freeze(th.jit.script(Net().eval()))
    assert robustify(module, FRAMES, front_end=True, **QUICK)(IMAGES).shape == (24, 3)
    with pytest.raises(ValueError, match="has no parameters"):
        robustify(module, FRAMES, front_end=False, **QUICK)


def test_a_module_of_a_dict_of_floats_with_channels_last():
    class Arm(Net):
        def forward(self, observations, gain=1.0):
            assert 0 <= observations["wrist"].min() <= observations["wrist"].max() <= 1
            return gain * (super().forward(255 * observations["wrist"].movedim(3, 1)) + observations["joints"])

    recordings = {"wrist": IMAGES.movedim(1, 3) / 255, "joints": th.randn(24, 3)}
    robust = robustify(Arm(), recordings, front_end=True, **QUICK)
    assert th.equal(robust(recordings, gain=2.0), 2 * robust(recordings))


def test_a_module_in_an_env_that_standardises_its_images():
    venv = VecNormalize(DummyVecEnv([NoiseEnv]))
    venv.obs_rms.mean, venv.obs_rms.var = venv.obs_rms.mean + 128, venv.obs_rms.var * 64**2
    robust = robustify(Net(), venv, **QUICK)
    assert robust.spec.images["observation"].color_range() == (-10, 10)


def squashed(scores):
    gaussian = distributions.TransformedDistribution(distributions.Normal(scores, 1), distributions.TanhTransform())
    return distributions.Independent(gaussian, 1)


@pytest.mark.parametrize(
    ("last_step", "expected", "has_gradient"),
    [
        (lambda scores: (scores, None), lambda scores: scores, True),
        (lambda scores: distributions.Categorical(logits=scores), lambda scores: scores.log_softmax(1), True),
        (squashed, th.tanh, True),
        (lambda scores: scores.argmax(1), lambda scores: scores.argmax(1, keepdim=True).float(), False),
        (lambda scores: scores.detach().numpy(), lambda scores: scores, False),
    ],
)
def test_what_a_module_returns(last_step, expected, has_gradient):
    net = Net().eval()
    agent = as_agent(module := Holder(lambda images: last_step(net(images))))
    agent.connect(ObservationSpec.infer(IMAGE))
    assert agent.has_gradient == has_gradient and th.allclose(answers(module), expected(net(IMAGES)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_a_function_is_called_as_the_recordings_are(dtype):
    recordings = {"camera": FRAMES.transpose(0, 2, 3, 1).astype(dtype), "gear": np.arange(24)}
    calls = set()

    def function(observations, offset=0):
        calls.add((observations["camera"].shape[-3:], observations["camera"].dtype.name, observations["gear"].dtype.name))
        return observations["camera"].mean((-3, -2, -1)) + observations["gear"] + offset

    robust = robustify(function, recordings, front_end=True, **QUICK)
    actions = robust(recordings)
    assert isinstance(actions, np.ndarray) and np.array_equal(robust(recordings, offset=1), actions + 1)
    assert robust({key: values[3] for key, values in recordings.items()}) == pytest.approx(actions[3], abs=0.01)
    assert calls == {((36, 36, 3), np.dtype(dtype).name, "int64")}


@pytest.mark.parametrize("batch_size", [None, 1, 5])
def test_an_onnx_file(batch_size, require, tmp_path):
    require("onnxruntime")
    net = Net()
    path = write_onnx(tmp_path / "agent.onnx", net, batch_size)
    assert th.allclose(answers(path), net(IMAGES), atol=1e-5)
    robust = robustify(str(path), FRAMES, front_end=True, save_path=tmp_path / "robust", **QUICK)
    path.unlink()
    (scores,) = th.load(tmp_path / "robust.pt", weights_only=False)(FRAMES)
    np.testing.assert_allclose(scores, net(robust.front_end(IMAGES).round()).detach(), atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("agent", [Greedy(), lambda images: [int(image.mean()) % 3 for image in images]])
def test_an_agent_without_a_gradient_plays_an_env_and_needs_a_front_end(agent):
    robust = robustify(agent, NoiseEnv(), front_end=True, **QUICK | {"n_eval_episodes": 2})
    assert set(np.array(robust(IMAGES if isinstance(agent, nn.Module) else FRAMES))) <= {0, 1, 2}
    with pytest.raises(ValueError, match="no gradient"):
        robustify(agent, FRAMES, front_end=False, **QUICK)


@pytest.mark.parametrize("agent", [Net(), lambda images: images.mean((2, 3))])
def test_a_second_call_trains_the_same_front_end_on(agent):
    first = robustify(agent, FRAMES, front_end=True, **QUICK)
    second = robustify(first, FRAMES.transpose(0, 2, 3, 1), front_end=True, learning_rate=0, seed=1, **QUICK)
    assert type(second) is type(first) and not isinstance(second.agent, WithFrontEnd)
    assert second.front_end is not first.front_end
    assert th.equal(next(first.front_end.parameters()), next(second.front_end.parameters()))


@pytest.mark.parametrize(
    ("space", "answer", "action"),
    [
        (spaces.Discrete(3, start=1), [0, 5, 1], 2),
        (spaces.Discrete(3), [2], 2),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 5, 0, 1], [1, 0]),
        (spaces.MultiDiscrete([2, 3]), [1, 2], [1, 2]),
        (spaces.MultiBinary(3), [-1, 0, 2], [0, 0, 1]),
        (ACTIONS, [-3, 1], [-2, 1]),
    ],
)
def test_how_an_answer_becomes_an_action(space, answer, action):
    agent = as_agent(Holder(lambda images: th.tensor([answer])))
    predictor = predictor_of(agent, DummyVecEnv([lambda: NoiseEnv(action_space=space)]))
    assert predictor.predict(FRAMES[:1], None, np.ones(1), True)[0].tolist() == [action]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Holder(lambda images: Net()(images.movedim(3, 1))), r"module fails on a batch of 5 .*\(5, 3, 36, 36\)"),
        (lambda image: 1, "must return a tensor, an array or a distribution, but gave a int"),
        (lambda image: np.zeros(2), r"a row for each of 5 observations, but is \(2,\)"),
        ("model.zip", "Only an ONNX agent is passed by its path"),
        (PPO, "Expected an SB3 algorithm"),
        (Net().state_dict(), "Expected an SB3 algorithm"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(agent, message):
    with pytest.raises(ValueError, match=message):
        robustify(agent, FRAMES, front_end=True, **QUICK)
