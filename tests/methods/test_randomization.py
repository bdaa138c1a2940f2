import copy
import io

import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import EvalCallback, EveryNTimesteps
from stable_baselines3.common.logger import configure

from sb3_visgen import (
    MonteCarloPredictor,
    NetRandPPO,
    NetRandSAC,
    NetworkRandomizationCallback,
    RandomNetworkExtractor,
    VisGenExtractor,
)
from sb3_visgen.layers import RandomConv
from tests.support.models import IMAGE, Probe, extractor_kwargs, noise_envs, same_weights

BOX = spaces.Box(-1, 1, (2,))
OBS = np.random.default_rng(0).integers(256, size=(4, *IMAGE.shape), dtype=np.uint8)
ALWAYS = dict(clean_prob=0.0, warmup=None)


def make_model(algo=PPO, policy_kwargs=None, n_envs=2, **kwargs):
    policy_kwargs = {**extractor_kwargs(RandomNetworkExtractor, features_dim=16), **(policy_kwargs or {})}
    if issubclass(algo, (SAC, TD3, DQN)):
        kwargs = dict(buffer_size=64, learning_starts=4, batch_size=4) | kwargs
    else:
        kwargs = dict(n_steps=8) | ({} if algo is A2C else dict(batch_size=8)) | kwargs
    env = noise_envs(n_envs, action_space=BOX if issubclass(algo, (SAC, TD3)) else None)
    return algo("CnnLstmPolicy" if algo is RecurrentPPO else "CnnPolicy", env, policy_kwargs=policy_kwargs, seed=0, **kwargs)


def applied_kernels(model):
    """Log the kernel of every forward pass of every random layer."""
    log = []
    for name, module in model.policy.named_modules():
        if isinstance(module, RandomConv):
            module.register_forward_hook(lambda layer, *_, name=name: log.append((name, layer.weight)))
    return log


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("mixin", [False, True])
def test_gradient_equals_that_of_an_explicit_loss(clean, mixin):
    """One clipped SGD step of PPO, against stock PPO's formula with the FM term written out."""
    settings = dict(fm_coef=30.0, clean_prob=float(clean), warmup=None, per_env=False)
    kwargs = dict(batch_size=16, n_epochs=1, learning_rate=1.0, policy_kwargs={"optimizer_class": th.optim.SGD})
    model = make_model(NetRandPPO, **kwargs, **settings) if mixin else make_model(PPO, **kwargs)
    reference, log = copy.deepcopy(model.policy), applied_kernels(model)
    model.learn(16, None if mixin else NetworkRandomizationCallback(**settings))
    kernels = [kernel[0] for _, kernel in log if kernel is not None]

    batch = next(model.rollout_buffer.get())
    images = batch.observations / 255
    clean_features = reference.features_extractor.encode(images)
    random_features = reference.features_extractor.encode(F.conv2d(images, kernels[0], padding=1))
    features = clean_features if clean else random_features
    log_prob = reference.action_net(features).log_softmax(1).gather(1, batch.actions.long())[:, 0]
    advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
    fm_loss = F.mse_loss(random_features, clean_features.detach())
    value_loss = F.mse_loss(reference.value_net(features)[:, 0], batch.returns)
    (-(advantages * (log_prob - batch.old_log_prob).exp()).mean() + 0.5 * value_loss + 30.0 * fm_loss).backward()
    assert th.nn.utils.clip_grad_norm_(reference.parameters(), 0.5) > 0.5

    for trained, initial in zip(model.policy.parameters(), reference.parameters(), strict=True):
        th.testing.assert_close(initial - trained, initial.grad, atol=1e-6, rtol=1e-3)
    assert model.logger.name_to_value["train/fm_loss"] == pytest.approx(fm_loss.item(), rel=1e-4)


def fm_of_one_batch(batch, **settings):
    """An extractor, a callback that has drawn four kernels, and the gradient that FM alone gives the extractor."""
    model, callback = make_model(SAC, n_envs=4).learn(0), NetworkRandomizationCallback(1.0, redraw_interval=1, **settings)
    callback.init_callback(model)
    callback.setup()
    callback.redraw()
    extractor = model.actor.features_extractor.train()
    with callback.while_updating():
        gradient = th.autograd.grad(0 * extractor(batch).sum(), list(extractor.parameters()))
    return extractor, callback, gradient


def fm_rows(extractor, callback, batch, normalize=False):
    kernels = callback._random[0]
    changed = extractor.encode(th.stack([F.conv2d(image, kernels[row % 4], padding=1) for row, image in enumerate(batch)]))
    clean = extractor.encode(batch).detach()
    return 2 - 2 * F.cosine_similarity(changed, clean) if normalize else ((changed - clean) ** 2).mean(1)


@pytest.mark.parametrize("normalize", [False, True])
def test_clean_and_randomized_envs_both_get_fm(normalize):
    batch = th.rand(6, *IMAGE.shape)
    extractor, callback, gradient = fm_of_one_batch(batch, clean_prob=0.5, fm_normalize=normalize)
    assert 0 < callback._clean.sum() < 4
    loss = fm_rows(extractor, callback, batch, normalize).mean()
    assert callback.logger.name_to_value["train/fm_loss"] == pytest.approx(loss.item(), rel=1e-3)
    th.testing.assert_close(gradient, th.autograd.grad(loss, list(extractor.parameters())), atol=1e-5, rtol=1e-3)


def test_fm_on_a_share_is_the_mean_of_that_many_rows():
    batch = th.rand(6, *IMAGE.shape)
    extractor, callback, _ = fm_of_one_batch(batch, clean_prob=0.5, fm_share=1 / 3)
    means = th.combinations(fm_rows(extractor, callback, batch).detach()).mean(1)
    assert (means / callback.logger.name_to_value["train/fm_loss"] - 1).abs().min() < 1e-4


@pytest.mark.parametrize("algo", [PPO, RecurrentPPO])
def test_a_time_out_is_valued_under_the_kernel_of_its_env(algo):
    model, callback = make_model(algo, n_envs=3), NetworkRandomizationCallback(fm_coef=0.0, **ALWAYS)
    model.env.envs[0].unwrapped.length = 100
    passes = []
    layer = model.policy.features_extractor.encoders[0].random_layer
    layer.register_forward_hook(lambda layer, inputs, _: passes.append((len(inputs[0]), layer.weight)))
    model.learn(24, [callback, Probe(on_rollout_end=lambda _: passes.append(None))])
    passes = passes[: passes.index(None)]
    assert th.equal(th.cat([kernel for n_rows, kernel in passes if n_rows == 1]), callback._random[0][1:])
    assert th.equal(passes[-1][1], callback._random[0])


@pytest.mark.slow
@pytest.mark.parametrize("algo", [PPO, NetRandPPO, NetRandSAC])
def test_a_compiled_policy_learns_the_same(algo):
    def train(compiled):
        th.compiler.reset()
        model = make_model(algo, **({} if algo is PPO else {"clean_prob": 0.5, "warmup": None}))
        policy = model.policy
        if compiled:
            model.policy = th.compile(policy, backend="eager")
        model.learn(32, NetworkRandomizationCallback(clean_prob=0.5, warmup=None) if algo is PPO else None)
        return policy.state_dict()

    th.testing.assert_close(train(True), train(False))


@pytest.mark.parametrize("frame_channels", [4, 5])
def test_only_the_colours_of_a_frame_are_randomized(frame_channels):
    extractor = RandomNetworkExtractor(spaces.Box(0, 1, (2, frame_channels, 16, 16)), "drqv2", frame_channels=frame_channels)
    layer, images = extractor.encoders[0].random_layer, th.rand(1, 2 * frame_channels, 16, 16)
    layer.weight = layer.sample()
    assert (layer(images) != images).flatten(2).any(2).tolist() == [2 * ([True] * 3 + [False] * (frame_channels - 3))]


def test_critic_gets_fm_once_and_its_target_never():
    model = make_model(SAC)
    model.learn(4)
    callback = NetworkRandomizationCallback(fm_coef=5.0, per_env=False, redraw_interval=1, **ALWAYS)
    callback.init_callback(model)
    callback.setup()
    callback.redraw()
    model.policy.set_training_mode(True)
    obs, actions = th.tensor(OBS), th.zeros(4, 2, requires_grad=True)
    critic = copy.deepcopy(model.critic)
    with callback.while_updating():
        with th.no_grad():
            model.critic_target(obs, actions)
        assert not callback._losses
        q_values = model.critic(obs, actions)[0]
    actual = th.autograd.grad(q_values.sum(), [actions, *model.critic.features_extractor.parameters()])

    randomized = critic.features_extractor.encode(F.conv2d(obs / 255, callback._random[0][0], padding=1))
    q_values = critic.qf0(th.cat([randomized, actions], dim=1))
    loss = q_values.sum() + 5.0 * F.mse_loss(randomized, critic.features_extractor.encode(obs / 255).detach())
    th.testing.assert_close(actual, th.autograd.grad(loss, [actions, *critic.features_extractor.parameters()]))


def test_padding_is_not_an_fm_term():
    model, callback = make_model(RecurrentPPO).learn(0), NetworkRandomizationCallback(per_env=False, **ALWAYS)
    callback.init_callback(model)
    callback.setup()
    callback.redraw()
    model.policy.set_training_mode(True)
    losses = []
    for batch in (OBS, np.concatenate([OBS, 0 * OBS])):
        with callback.while_updating():
            model.policy.extract_features(th.tensor(batch))
        losses.append(model.logger.name_to_value["train/fm_loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4) and losses[0] > 0


def test_fm_does_not_update_running_statistics():
    kwargs = extractor_kwargs(RandomNetworkExtractor, cnsn={"batch_norm": True})
    models = [
        make_model(PPO, kwargs, learning_rate=0.0).learn(16, NetworkRandomizationCallback(fm_coef, **ALWAYS))
        for fm_coef in (0.0, 1.0)
    ]
    assert same_weights(*(model.policy for model in models))


@pytest.mark.parametrize("algo", [PPO, RecurrentPPO])
@pytest.mark.parametrize("per_env", [False, True])
def test_the_ratio_starts_at_one(algo, per_env):
    model = make_model(algo, n_envs=4, learning_rate=0.0, n_epochs=1, clip_range=1e-4)
    model.policy.action_net.weight.data *= 300  # An untrained policy is uniform whatever it sees.
    log = applied_kernels(model)
    model.learn(64, NetworkRandomizationCallback(clean_prob=0.3 * per_env, warmup=None, per_env=per_env))
    assert model.logger.name_to_value["train/clip_fraction"] == 0
    assert max(len(kernels.unique(dim=0)) for _, kernels in log if kernels is not None) > per_env


def test_one_kernel_per_rollout_and_update():
    model = make_model()
    log = applied_kernels(model)
    model.learn(48, NetworkRandomizationCallback(fm_coef=0.0, per_env=False, **ALWAYS))
    sums = [kernel.sum().item() for _, kernel in log]
    assert len(set(sums)) == 3 and np.count_nonzero(np.diff(sums)) == 2


@pytest.mark.parametrize(("algo", "copies"), [(SAC, 3), (TD3, 4), (DQN, 2)])
def test_off_policy_copies_share_a_kernel_for_the_interval(algo, copies):
    model = make_model(algo, train_freq=1, **({"exploration_fraction": 1e-9} if algo is DQN else {}))
    log = applied_kernels(model)
    model.learn(24, NetworkRandomizationCallback(fm_coef=0.0, per_env=False, redraw_interval=8, **ALWAYS))
    sums = [kernel.sum().item() for _, kernel in log]  # Collection is randomized too, or a kernel would be None.
    assert len({name for name, _ in log}) == copies
    assert len(set(sums)) == 3 and np.count_nonzero(np.diff(sums)) == 2


def test_clean_probability_and_its_schedules():
    model, clean = make_model(n_envs=16, n_steps=2, batch_size=32, n_epochs=1), []
    callback = NetworkRandomizationCallback(clean_prob=0.25, warmup=(0.2, 0.4), per_env=True)
    model.learn(32 * 30, [callback, Probe(on_rollout_end=lambda model: clean.append(callback._clean.mean()))])
    assert min(clean[:7]) == 1 and np.mean(clean[12:]) == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (dict(clean_prob=0.2, warmup=(0.25, 0.75)), [1, 1, 0.6, 0.2]),
        (dict(clean_prob=lambda remaining: remaining, warmup=None), [1, 0.75, 0.5, 0.25]),
    ],
)
def test_the_clean_probability_of_each_rollout(settings, expected):
    logged = []
    probe = Probe(on_rollout_end=lambda model: logged.append(model.logger.name_to_value["train/clean_prob"]))
    make_model(A2C).learn(64, [NetworkRandomizationCallback(**settings), probe])
    assert logged == pytest.approx(expected)


@pytest.mark.parametrize("algo", [PPO, SAC])
@pytest.mark.parametrize("first", [False, True])
def test_evaluation_is_clean_and_leaves_training_as_it_was(algo, first):
    def train(*others):
        callback = NetworkRandomizationCallback(redraw_interval=8, **ALWAYS)
        return make_model(algo).learn(32, [*others, callback] if first else [callback, *others])

    def evaluate(model):
        clean = copy.deepcopy(model.policy).predict(OBS, deterministic=True)[0]
        log = applied_kernels(model)
        assert np.array_equal(model.predict(OBS, deterministic=True)[0], clean)
        assert [kernel for _, kernel in log] == [None]
        MonteCarloPredictor(model).predict(OBS)

    assert same_weights(train().policy, train(Probe(evaluate, evaluate)).policy)


@pytest.mark.parametrize("algo", [PPO, SAC, NetRandPPO, NetRandSAC])
def test_a_checkpoint_taken_mid_run_is_clean_and_no_larger(algo, tmp_path):
    mixin, saved = algo in (NetRandPPO, NetRandSAC), {}

    def save(model):
        if model.num_timesteps == 20:
            model.save(tmp_path / "mid.zip")
            saved["policy"] = copy.deepcopy(model.policy.state_dict())

    model = make_model(algo, tensorboard_log=str(tmp_path), **(ALWAYS if mixin else {}))
    model.learn(32, [Probe(save), *([] if mixin else [NetworkRandomizationCallback(redraw_interval=8, **ALWAYS)])])
    model.save(tmp_path / "end.zip")
    assert (tmp_path / "mid.zip").stat().st_size < 1.01 * (tmp_path / "end.zip").stat().st_size

    loaded = algo.load(tmp_path / "mid.zip")
    log = applied_kernels(loaded)
    loaded.predict(OBS)
    assert [kernel for _, kernel in log] == [None]
    th.testing.assert_close(loaded.policy.state_dict(), saved["policy"])


@pytest.mark.parametrize(("mixin", "stock"), [(NetRandPPO, PPO), (NetRandSAC, SAC)])
def test_mixin_equals_the_callback_and_saves_its_settings(mixin, stock):
    settings = dict(fm_coef=0.5, clean_prob=0.3, warmup=None, per_env=True, redraw_interval=6, fm_normalize=True, fm_share=0.5)
    model = make_model(mixin, **settings).learn(32)
    assert same_weights(model.policy, make_model(stock).learn(32, NetworkRandomizationCallback(**settings)).policy)

    file = io.BytesIO()
    model.save(file)
    loaded = mixin.load(file, model.env)
    assert {name: getattr(loaded, name) for name in settings} == settings
    loaded.learn(16)
    assert loaded.logger.name_to_value["train/fm_loss"] > 0


def test_mixin_loads_with_the_policy_kwargs_that_it_was_given():
    NetRandPPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}).save(file := io.BytesIO())
    assert NetRandPPO.load(file, policy_kwargs={"net_arch": [4]}).policy.net_arch == [4]
    with pytest.raises(ValueError, match="do not equal"):
        NetRandPPO.load(file, policy_kwargs={"net_arch": [8]})


def test_mixin_defaults_to_the_random_extractor():
    model = NetRandPPO("MlpPolicy", "CartPole-v1", n_steps=64, **ALWAYS).learn(64)
    assert isinstance(model.policy.features_extractor, RandomNetworkExtractor)
    assert model.logger.name_to_value["train/fm_loss"] > 0


def test_fm_loss_reaches_the_log(tmp_path):
    model = make_model()
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(32, NetworkRandomizationCallback(fm_coef="2e-3", warmup=None))
    assert "train/fm_loss" in (tmp_path / "progress.csv").read_text()


@pytest.mark.parametrize("algo", [PPO, TRPO, DQN, SAC])
def test_a_forgotten_callback_is_refused_before_any_weight_changes(algo):
    model = make_model(algo)
    with pytest.raises(ValueError, match="NetworkRandomizationCallback"):
        model.learn(16)
    assert same_weights(model.policy, make_model(algo).policy)


def test_the_mixin_randomizes_an_update_outside_learn():
    model = make_model(NetRandSAC, **ALWAYS).learn(8)
    log = applied_kernels(model)
    model.train(1, 4)
    assert any(kernel is not None for _, kernel in log) and model.logger.name_to_value["train/fm_loss"] > 0


@pytest.mark.parametrize(
    ("make", "callback", "message"),
    [
        (lambda: make_model(PPO, extractor_kwargs(VisGenExtractor)), lambda c: c, "RandomNetworkExtractor"),
        (make_model, lambda c: EveryNTimesteps(1, c), "nested in EveryNTimesteps"),
        (make_model, lambda c: EvalCallback(noise_envs(1), c, eval_freq=1, verbose=0), "nested in EvalCallback"),
        (make_model, lambda c: [c, NetworkRandomizationCallback()], "twice"),
        (lambda: make_model(NetRandPPO), lambda c: c, "twice"),
        (lambda: make_model(TRPO), lambda c: c, "TRPO.*fm_coef=0"),
    ],
)
def test_a_misplaced_callback_is_refused(make, callback, message):
    with pytest.raises(ValueError, match=message):
        make().learn(16, callback(NetworkRandomizationCallback()))


@pytest.mark.parametrize(
    "kwargs",
    [{"fm_coef": -1}, {"fm_share": 0}, {"clean_prob": 1.5}, {"warmup": 0.3}, {"warmup": (0.5, 0.2)}, {"redraw_interval": 0}],
)
def test_bad_settings_are_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        NetworkRandomizationCallback(**kwargs)
