import copy

import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from PIL import Image
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_visgen import (
    AccelerationCallback,
    CNSNExtractor,
    DrQ,
    DrQv2,
    MonteCarloPredictor,
    NetworkRandomizationCallback,
    RandomNetworkExtractor,
)
from tests.support.models import ACTIONS, FRAMES, NoiseEnv, extractor_kwargs, pixel_model, same_weights

BOTH = pytest.mark.parametrize("algo", [DrQ, DrQv2])


def filled(algo, **kwargs):
    """A model that has not updated yet, and a batch. Its targets differ from its critics."""
    model = pixel_model(algo, **kwargs).learn(12)
    model.policy.set_training_mode(True)
    for name, parameter in model.policy.named_parameters():
        if "target" in name:
            parameter.data.mul_(1.1)
    return model, model.replay_buffer.sample(8)


def moved_by(model, optimizer, batch):
    """The parts of the policy that one update changes through ``optimizer`` alone."""
    before = copy.deepcopy(model.policy.state_dict())
    for other in (model.policy.actor_optimizer, model.policy.critic_optimizer):
        other.param_groups[0]["lr"] = 1e-3 * (other is optimizer)
    model.tau = model.encoder_tau = 0.0
    model._update(batch)
    return {key.split(".")[0] for key, value in model.policy.state_dict().items() if not th.equal(value, before[key])}


@BOTH
def test_which_loss_moves_which_weights(algo):
    model, batch = filled(algo, strong_augmentation="convolution", augment_actor=True)
    policy = model.policy
    assert moved_by(model, policy.critic_optimizer, batch) == {"features_extractor", "critic"}
    assert moved_by(model, policy.actor_optimizer, batch) == {"actor"}

    policy.zero_grad()
    features = policy.encode(batch.observations)
    model._update_actor(features, features)
    assert {name.split(".")[0] for name, parameter in policy.named_parameters() if parameter.grad is not None} == {"actor"}


@pytest.mark.parametrize("own_projection", [False, True])
def test_soda_moves_the_encoder_and_its_own_networks_only(own_projection):
    model, batch = filled(DrQ, soda={"own_projection": own_projection})
    before = copy.deepcopy(model.policy)
    model.policy.soda.update(model.policy, batch.observations)
    old = dict(before.named_parameters())
    moved = {
        ".".join(name.split(".")[:2]) for name, value in model.policy.named_parameters() if not th.equal(value, old[name])
    }
    assert moved - {"critic.trunk"} == {"features_extractor.encoders", "soda.projector", "soda.predictor", "soda.average"}
    assert ("critic.trunk" in moved) != own_projection
    average, online = model.policy.soda.average[2][0].weight, model.policy.soda.projector[0].weight
    th.testing.assert_close(average, 0.995 * before.soda.average[2][0].weight + 0.005 * online)


def test_sodas_published_loss_equals_the_formula():
    model, batch = filled(DrQ, augmentation=None, soda={"own_projection": True, "augmentation": {"inversion": {"p": 1}}})
    old, images = copy.deepcopy(model.policy), batch.observations / 255
    prediction = old.soda.predictor(old.soda.projector(old.features_extractor(1 - images)))
    target = old.soda.average[2](old.soda.average[0](images))
    expected = (2 - 2 * F.cosine_similarity(prediction, target)).mean() / 100
    th.testing.assert_close(model.policy.soda.update(model.policy, batch.observations), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("svea", [False, True])
def test_drqv2_critic_loss_equals_the_formula(svea):
    strong = {"inversion": {"p": 1}} if svea else None
    model, batch = filled(DrQv2, augmentation=None, strong_augmentation=strong, gamma=0.5)
    old = copy.deepcopy(model.policy)
    th.manual_seed(1)
    loss = model._update(batch)["critic_loss"]

    th.manual_seed(1)
    next_features = old.features_extractor(batch.next_observations / 255)
    noise = (old.actor.noise_std * th.randn(8, 2)).clamp(-0.3, 0.3)
    next_actions = (old.actor.head(old.actor.trunk(next_features)).tanh() + noise).clamp(-1, 1)
    target = (
        batch.rewards + batch.discounts * (1 - batch.dones) * old.critic_target(next_features, next_actions).min(1, True)[0]
    )
    views = [batch.observations / 255, 1 - batch.observations / 255][: 1 + svea]
    q_values = [q for view in views for q in old.critic(old.features_extractor(view), batch.actions).split(1, dim=1)]
    th.testing.assert_close(loss, sum(F.mse_loss(q, target) for q in q_values) / len(views))
    assert set(batch.discounts.flatten().tolist()) <= {0.5, 0.25, 0.125} and batch.discounts.min() == 0.125


def test_drq_losses_and_targets_equal_the_formulas():
    model, batch = filled(DrQ, augmentation=None)
    old, new = copy.deepcopy(model.policy), model.policy
    th.manual_seed(1)
    losses = model._update(batch)

    def sample(features):
        mean, log_std = old.actor.head(old.actor.trunk(features)).chunk(2, dim=1)
        normal = th.distributions.Normal(mean, (-10 + 0.5 * 12 * (log_std.tanh() + 1)).exp())
        draw = normal.rsample()
        return draw.tanh(), (normal.log_prob(draw) - (1 - draw.tanh() ** 2 + 1e-6).log()).sum(1, keepdim=True)

    th.manual_seed(1)
    next_obs, features = batch.next_observations / 255, old.features_extractor(batch.observations / 255)
    actions, log_prob = sample(old.features_extractor(next_obs))
    value = old.critic_target(old.target_extractor(next_obs), actions).min(1, True)[0] - 0.1 * log_prob
    target = batch.rewards + 0.99 * (1 - batch.dones) * value
    critic_loss = sum(F.mse_loss(q, target) for q in old.critic(features, batch.actions).split(1, dim=1))
    actions, log_prob = sample(features)
    actor_loss = (0.1 * log_prob - new.critic(features, actions).min(1, True)[0]).mean()
    expected = dict(critic_loss=critic_loss, actor_loss=actor_loss, ent_coef_loss=0.1 * (2 - log_prob).mean())
    th.testing.assert_close({key: losses[key] for key in expected}, expected, atol=1e-4, rtol=1e-4)

    for source, target, tau in [
        ("critic.heads", "critic_target.heads", 0.01),
        ("critic.trunk", "critic_target.trunk", 0.05),
        ("features_extractor", "target_extractor", 0.05),
    ]:
        online, was, now = (
            next(net.get_submodule(name).parameters()) for net, name in [(new, source), (old, target), (new, target)]
        )
        th.testing.assert_close(now, (1 - tau) * was + tau * online)


@BOTH
@pytest.mark.parametrize("augment_actor", [False, True])
def test_targets_never_see_strong_augmentation_and_the_actor_only_in_sada(algo, augment_actor):
    def inputs_under(strong):
        kwargs = extractor_kwargs(CNSNExtractor, cnsn={"p": 1}, published=True)
        model, batch = filled(algo, strong_augmentation=strong, augment_actor=augment_actor, policy_kwargs=kwargs)
        seen = {"critic_target": [], "actor": [], "critic": []}
        for name, log in seen.items():
            getattr(model.policy, name).trunk.register_forward_pre_hook(lambda _, inputs, log=log: log.append(inputs[0]))
        model._update(batch)
        return seen

    first, second = inputs_under("convolution"), inputs_under("overlay")
    same = {name: list(map(th.equal, first[name], second[name])) for name in first}
    # The critic sees the weak view, the strong one, and then judges the actor's actions.
    assert same == {"critic_target": [True], "actor": [True, not augment_actor], "critic": [True, False, True]}


def test_observation_and_next_observation_are_shifted_independently():
    model, batch = filled(DrQv2)
    seen = []
    model.policy.features_extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model._update(batch._replace(next_observations=batch.observations))
    assert len(seen) == 2 and not th.equal(*seen)


@pytest.mark.parametrize("augmentation", ["shift", {"crop": {"size": 36}}])
def test_the_next_observation_may_stay_unshifted(augmentation):
    model, batch = filled(DrQv2, augmentation=augmentation, augment_next=False)
    seen = []
    model.policy.features_extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model._update(batch._replace(next_observations=batch.observations))
    still = batch.observations if augmentation == "shift" else batch.observations[..., 4:-4, 4:-4]
    assert [th.equal(images, still / 255) for images in seen] == [True, False]


@pytest.mark.parametrize("told", ["extractor", "attribute"])
def test_depth_moves_with_its_image_and_keeps_its_values(told):
    space = spaces.Dict(image=spaces.Box(0, 1, (3, 20, 20)), z=spaces.Box(0, 1, (1, 20, 20)))
    layout, invert = {"depth_keys": ["z"]}, {"inversion": {"p": 1}}
    kwargs = {"features_extractor_kwargs": layout} if told == "extractor" else {}
    model = pixel_model(DrQv2, space, kwargs, strong_augmentation=invert, soda={"augmentation": invert})
    if told == "attribute":
        model.observation_layout = layout
    batch, seen = model.learn(12).replay_buffer.sample(8), []
    batch.observations["z"].copy_(batch.observations["image"][:, :1])
    model.policy.set_training_mode(True)
    model.policy.features_extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model._update(batch)
    model.policy.soda.update(model.policy, batch.observations)
    _, weak, strong, soda = seen
    assert th.equal(weak["z"], weak["image"][:, :1]) and not th.equal(weak["z"], batch.observations["z"])
    for view in (strong, soda):
        th.testing.assert_close(view["z"], 1 - view["image"][:, :1])


@pytest.mark.parametrize("depth", [spaces.Box(0, 65535, (20, 20), np.uint16), spaces.Box(0, np.inf, (20, 20, 1))])
def test_it_trains_on_raw_depth(depth):
    space = spaces.Dict(rgb=spaces.Box(0, 255, (3, 20, 20), np.uint8), depth=depth)
    model = pixel_model(DrQv2, space, strong_augmentation="convolution", replay_buffer_kwargs={"compress": True})
    assert np.isfinite(model.learn(14).logger.name_to_value["train/critic_loss"]) and model._n_updates == 1


class GoalEnv(NoiseEnv):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 100.0 * (achieved_goal == desired_goal).all(-1)


@BOTH
@pytest.mark.slow
def test_hindsight_replay(algo, tmp_path):
    env = GoalEnv(spaces.Dict(observation=FRAMES, achieved_goal=ACTIONS, desired_goal=spaces.Box(5, 6, (2,))), ACTIONS)
    settings = dict(buffer_size=32, learning_starts=10, batch_size=8, n_steps=1, policy_kwargs={"net_arch": [8]}, seed=0)
    settings |= {"initial_updates": 0} if algo is DrQ else {}
    model = algo("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, **settings).learn(12)
    assert model._n_updates > 0 and model.replay_buffer.sample(64).rewards.max() == 100
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    assert ACTIONS.contains(algo.load(tmp_path / "model").predict(env.reset()[0])[0])
    loaded = algo.load(tmp_path / "model", env)
    with pytest.warns(UserWarning, match="truncated"):
        loaded.load_replay_buffer(tmp_path / "replay")
    assert loaded.learn(2, reset_num_timesteps=False)._n_updates > model._n_updates


@pytest.mark.slow
@pytest.mark.usefixtures("any_cpu_has_bfloat16")
def test_a_compiled_policy_learns_the_same():
    def train(compiled):
        model = pixel_model(DrQv2, soda={"batch_size": 4}, policy_kwargs=extractor_kwargs(RandomNetworkExtractor))
        policy = model.policy
        if compiled:
            model.policy = th.compile(policy, backend="eager")
        model.observation_layout = {"frame_channels": 3}
        model.learn(16, [NetworkRandomizationCallback(warmup=None, redraw_interval=4), AccelerationCallback(bfloat16=True)])
        return policy

    assert same_weights(train(True), train(False))


def test_set_parameters_raises_what_sb3_does():
    model = pixel_model(DrQv2)
    with pytest.raises(ValueError, match="unknown"):
        model.set_parameters(model.get_parameters() | {"unknown": {}})


def test_rad_acts_on_the_central_crop():
    model = pixel_model(DrQv2, augmentation={"crop": {"size": 36}}).learn(16)
    obs = FRAMES.sample()
    framed = np.pad(obs[:, 4:-4, 4:-4], [(0, 0), (4, 4), (4, 4)])
    assert np.array_equal(model.predict(obs, deterministic=True)[0], model.predict(framed, deterministic=True)[0])


def test_schedules():
    model = pixel_model(DrQv2, exploration_steps=40, train_freq=2).learn(20)
    assert model._n_updates == 2 and model.policy.actor.noise_std.item() == pytest.approx(0.55)
    model = pixel_model(DrQ, initial_updates=6).learn(18)
    assert model._n_updates == 8
    assert {state["step"].item() for state in model.policy.actor_optimizer.state.values()} == {4}


def test_drq_starts_with_centre_taps():
    weight = pixel_model(DrQ).policy.features_extractor.encoders[0].stages[1].conv.weight
    assert weight.count_nonzero() == 32 * 32
    th.testing.assert_close(weight[:, :, 1, 1] @ weight[:, :, 1, 1].T, 2 * th.eye(32), atol=1e-4, rtol=0)


VARIANTS = {
    "plain": {},
    "cnsn": dict(policy_kwargs=extractor_kwargs(CNSNExtractor)),
    "svea": dict(strong_augmentation="overlay"),
    "soda": dict(soda={"batch_size": 4}, policy_kwargs=extractor_kwargs(CNSNExtractor)),
    "regularised": dict(policy_kwargs=dict(features_extractor_kwargs=dict(dropout=0.1, batch_norm=True, spectral_norm=True))),
    "dict": dict(space=spaces.Dict(left=FRAMES, right=spaces.Box(0, 255, (1, 44, 50), np.uint8), joints=ACTIONS)),
    "stock parts": dict(policy_kwargs=dict(features_extractor_class=NatureCNN), replay_buffer_class=ReplayBuffer, n_steps=1),
}


@BOTH
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_seeding_saving_and_training_on(algo, variant, tmp_path):
    model = pixel_model(algo, **VARIANTS[variant]).learn(20, log_interval=None)
    assert same_weights(model.policy, pixel_model(algo, **VARIANTS[variant]).learn(20).policy)
    assert {"train/critic_loss", "train/actor_loss"} <= model.logger.name_to_value.keys()
    model.save(tmp_path / "model")
    loaded = algo.load(tmp_path / "model")
    th.testing.assert_close(
        *({name: state.get("state", state) for name, state in m.get_parameters().items()} for m in (model, loaded))
    )
    obs = model.observation_space.sample()
    action = loaded.predict(obs, deterministic=True)[0]
    assert ACTIONS.contains(action) and np.array_equal(action, model.predict(obs, deterministic=True)[0])
    assert loaded.replay_buffer is None
    loaded.set_env(model.env)
    assert not same_weights(loaded.learn(16).policy, model.policy)


@BOTH
def test_the_policy_saves_alone(algo, tmp_path):
    policy = pixel_model(algo).policy
    policy.save(tmp_path / "policy")
    assert same_weights(type(policy).load(tmp_path / "policy"), policy)


def test_the_policy_of_a_soda_agent_saves_alone(tmp_path):
    policy = pixel_model(DrQv2, soda=True).policy
    policy.save(tmp_path / "policy")
    del policy.soda
    assert same_weights(type(policy).load(tmp_path / "policy"), policy)


@BOTH
def test_network_randomization(algo):
    def train(fm_coef):
        model = pixel_model(algo, policy_kwargs=extractor_kwargs(RandomNetworkExtractor))
        return model.learn(20, NetworkRandomizationCallback(fm_coef, warmup=None, redraw_interval=4))

    model = train(1.0)
    assert model.logger.name_to_value["train/fm_loss"] > 0 and not same_weights(model.policy, train(0.0).policy)
    assert ACTIONS.contains(MonteCarloPredictor(model).predict(FRAMES.sample())[0])


def test_an_overlay_folder_is_needed_to_train_but_not_to_load(tmp_path):
    model = pixel_model(DrQv2, strong_augmentation={"overlay": {"folder": tmp_path / "places"}})
    model.save(tmp_path / "model")
    DrQv2.load(tmp_path / "model").predict(FRAMES.sample())
    with pytest.raises(FileNotFoundError, match="places"):
        model.learn(2)
    (tmp_path / "places" / "a").mkdir(parents=True)
    Image.new("RGB", (40, 30)).save(tmp_path / "places" / "a" / "1.jpg")
    assert model.learn(14)._n_updates == 1


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"augment_actor": True}, "strong_augmentation"),
        ({"strong_augmentation": {"crop": {"size": 20}}}, "keep the image's size"),
        ({"soda": {"tua": 1}}, "tau"),
        ({"replay_buffer_class": ReplayBuffer}, "n_steps=1"),
        ({"space": ACTIONS}, "need an image"),
    ],
)
def test_bad_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        pixel_model(DrQv2, **kwargs)
