"""Policies that version 0.1.0 pickled whole, and the names that any stored pickle needs."""

import io
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_visgen import DrQv2, NetRandPPO, VisGenExtractor
from sb3_visgen.augmentations import Background
from sb3_visgen.augmentations.base import Unavailable
from sb3_visgen.migrations import names
from tests.support.models import noise_envs, run_python

pytestmark = pytest.mark.filterwarnings("ignore:numpy.core")  # They were written with NumPy 1, which cannot read NumPy 2's.
FIXTURES = Path(__file__).parent / "fixtures"
POLICIES = FIXTURES / "policies_0_1"
WHOLE = ["cnsn", "netrand", "augmented", "masked", "aligned_front_end", "drqv2"]
LOAD_IN_A_NEW_PROCESS = """
import io, lzma, sys, torch
policy = torch.load(io.BytesIO(lzma.open(sys.argv[1]).read()), weights_only=False)
print(policy.predict(policy.observation_space.sample())[0].shape)
"""


def unpacked(name):
    return io.BytesIO(lzma.decompress((POLICIES / f"{name}.xz").read_bytes()))


def whole_policy(name):
    return th.load(unpacked(f"{name}.pt"), weights_only=False)


def inputs(space):
    """Two observations that cover the space's range."""
    if isinstance(space, spaces.Dict):
        return {key: inputs(entry) for key, entry in space.items()}
    share = (np.arange(2 * space.low.size) * 37 % 101 / 100).reshape(2, *space.shape)
    return (space.low + share * (space.high - space.low)).astype(space.dtype)


def assert_acts_as(policy, name):
    observations = inputs(policy.observation_space)
    actions, tensor = policy.predict(observations, deterministic=True)[0], policy.obs_to_tensor(observations)[0]
    with th.no_grad():
        values = policy.critic(policy.encode(tensor), th.tensor(actions)) if name == "drqv2" else policy.predict_values(tensor)
    np.testing.assert_allclose(np.hstack([actions, values.numpy()]), np.load(POLICIES / "expected.npz")[name], atol=1e-5)


def model_like(policy, name):
    """A model of today with the same arguments."""
    env = noise_envs(observation_space=policy.observation_space, action_space=policy.action_space)
    if name == "drqv2":
        options = dict(buffer_size=32, learning_starts=12, batch_size=4, train_freq=1)
        return DrQv2("CnnPolicy", env, policy_kwargs={"net_arch": [8]}, device="cpu", **options)
    arguments = {name: getattr(policy, name) for name in ("features_extractor_class", "features_extractor_kwargs", "net_arch")}
    algo = NetRandPPO if name == "netrand" else PPO
    return algo(type(policy), env, n_steps=4, batch_size=8, n_epochs=1, policy_kwargs=arguments, device="cpu")


def augmentations_of(policy):
    return [part for step in policy.features_extractor.augmenter.augmentations for part in step.modules()]


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_policy_acts_as_it_did_and_goes_on_learning(name):
    assert_acts_as(policy := whole_policy(name), name)
    th.save(policy, file := io.BytesIO())
    assert b"sb3_visgen.migrations" not in file.getvalue()
    assert_acts_as(th.load(io.BytesIO(file.getvalue()), weights_only=False), name)

    model, before = model_like(policy, name), policy.parameters_to_vector()
    model.policy = policy
    model.learn(16)
    after = policy.parameters_to_vector()
    assert np.isfinite(after).all() and not np.array_equal(after, before)


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_policy_has_every_attribute_of_a_new_one(name):
    """If this fails, a class has gained an attribute, and needs a migration for it."""
    policy = whole_policy(name)
    new_modules = dict(model_like(policy, name).policy.named_modules())
    for path, module in policy.named_modules():
        new = new_modules[path]
        assert type(module) is type(new)
        attributes = [*vars(new), *new._buffers, *new._parameters, *new._modules]
        assert [attribute for attribute in attributes if not hasattr(module, attribute)] == [], path


def test_a_whole_policy_loads_before_the_package_is_imported():
    assert run_python("-c", LOAD_IN_A_NEW_PROCESS, POLICIES / "masked.pt.xz").split()[-1] == "(2,)"


def test_a_whole_policy_keeps_its_methods_at_full_strength():
    assert whole_policy("cnsn").features_extractor.cnsn_strength == 1
    assert whole_policy("netrand").features_extractor.randomization_growth is None
    assert whole_policy("aligned_front_end").features_extractor.front_ends[0].familiar_change is None


def test_a_background_keeps_what_it_has_seen():
    parts = augmentations_of(whole_policy("augmented"))
    assert not any(isinstance(part, Unavailable) for part in parts)
    (scenery,) = (part._scenery for part in parts if isinstance(part, Background))
    assert scenery._n_observed == 8 and scenery._usual.shape == (1, 1, 1, 20, 20) and scenery._agreement.any()


def test_a_background_with_a_mask_replaces_only_what_the_mask_says():
    augmenter = whole_policy("masked").features_extractor.augmenter.train()
    observations = {key: th.rand(2, *entry.shape) for key, entry in augmenter.output_space.items()}
    observations["seg"] = (th.arange(20) >= 10).float().expand(2, 1, 20, 20)
    draws = augmenter.sample(2)
    for step, step_draws in zip(augmenter.augmentations, draws, strict=True):
        step.p = float(isinstance(step, Background))
        step_draws[:, 0] = 0.5
    is_same = th.isclose(augmenter(observations, draws)["rgb"], observations["rgb"])
    assert is_same[..., 10:].all() and is_same[..., :10].float().mean() < 0.05


def test_a_file_of_policy_save_acts_as_it_did():
    assert_acts_as(ActorCriticCnnPolicy.load(unpacked("augmented.policy"), device="cpu"), "augmented")


def test_a_model_whose_extractor_was_defined_in_a_script_acts_as_it_did():
    policy = PPO.load(unpacked("own_extractor.zip"), device="cpu").policy
    assert type(policy.features_extractor).__bases__ == (VisGenExtractor,)
    assert_acts_as(policy, "own_extractor")


def test_arguments_with_underscored_names_make_a_model_that_learns():
    arguments = pickle.loads((FIXTURES / "arguments_v1" / "policy_kwargs.pkl").read_bytes())
    env = noise_envs(observation_space=spaces.Box(0, 255, (3, 20, 20), np.uint8))
    model = PPO("CnnPolicy", env, n_steps=4, batch_size=8, n_epochs=1, policy_kwargs=arguments, device="cpu")
    before = model.policy.parameters_to_vector()
    assert len(augmentations_of(model.policy)) == 10
    assert not np.array_equal(model.learn(8).policy.parameters_to_vector(), before)


def unpickle(path):
    """Open a fixture as far as it holds pickles."""
    content = path.read_bytes()
    if path.suffix == ".xz":
        path, content = path.with_suffix(""), lzma.decompress(content)
    if path.suffix == ".zip":
        load_from_zip_file(io.BytesIO(content), device="cpu")
    elif path.suffix in (".pt", ".policy"):
        th.load(io.BytesIO(content), weights_only=False)
    elif path.suffix in (".pkl", ".partial"):
        pickle.loads(content)


@pytest.mark.filterwarnings("error:Could not deserialize")
def test_every_moved_name_is_needed_by_a_fixture(monkeypatch):
    needed = set()

    class Recording(dict):
        def get(self, name):
            needed.add(name)
            return super().get(name)

    monkeypatch.setattr(names, "MOVED", Recording(names.MOVED))
    for path in FIXTURES.rglob("*.*"):
        if path.is_file():
            unpickle(path)
    assert names.MOVED.keys() - needed == set()
