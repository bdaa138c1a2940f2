import pytest
import torch as th
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from torch._dynamo.testing import CompileCounterWithBackend

from sb3_visgen import AccelerationCallback, CNSNExtractor, CrossNormWarmupCallback, DrQv2
from sb3_visgen.experiments.training.checkpoint import Checkpoint
from sb3_visgen.layers import CNSN
from tests.support.models import Probe, SideEnv, extractor_kwargs, noise_envs, pixel_model, same_weights

PHASE = "train/cross_norm_phase"
SETTINGS = {
    A2C: dict(n_steps=2),
    PPO: dict(n_steps=8, batch_size=16, n_epochs=2, learning_rate=1e-3),
    DQN: dict(buffer_size=64, learning_starts=8, batch_size=8, train_freq=1),
}


def make_model(algo=A2C, env=None, **cnsn):
    policy_kwargs = extractor_kwargs(CNSNExtractor, features_dim=16, published=True, cnsn={"batch_norm": False, **cnsn})
    if algo is DrQv2:
        return pixel_model(DrQv2, policy_kwargs=extractor_kwargs(CNSNExtractor, backbone="drqv2", published=True, cnsn=cnsn))
    return algo("CnnPolicy", env or noise_envs(), policy_kwargs=policy_kwargs, seed=0, **SETTINGS[algo])


def first_layer(model):
    return next(module for module in model.policy.modules() if isinstance(module, CNSN))


def watch(model):
    """Whether CrossNorm changed the first layer's output, in each training pass."""
    active = []

    def note(layer, inputs, output):
        if layer.training:
            active.append(not th.allclose(output, layer.self_norm(inputs[0]), atol=1e-5))

    first_layer(model).register_forward_hook(note)
    return active


@pytest.mark.parametrize("algo", [A2C, PPO, DQN, DrQv2])
@pytest.mark.filterwarnings("ignore:CrossNorm has had")
def test_it_spans_from_no_cross_norm_to_the_extractor_s_own(algo):
    waiting = make_model(algo, p=1.0).learn(32, CrossNormWarmupCallback())
    assert same_weights(waiting.policy, make_model(algo, p=0.0).learn(32).policy)
    full = make_model(algo, p=1.0).learn(32, CrossNormWarmupCallback(None))
    assert same_weights(full.policy, make_model(algo, p=1.0).learn(32).policy)
    assert not same_weights(waiting.policy, full.policy)


def test_the_phase_multiplies_the_probability():
    active = watch(model := make_model(p=0.8))
    model.learn(2400, CrossNormWarmupCallback((0.25, 0.75)))
    shares = th.tensor(active).float().view(4, -1).mean(1)
    assert shares.tolist() == pytest.approx([0, 0.2, 0.6, 0.8], abs=0.1) and shares[0] == 0


def test_it_scales_a_fixed_number_of_active_layers_too():
    active = watch(model := make_model(n_active=3))
    model.learn(80, CrossNormWarmupCallback((0.5, 0.55)))
    assert active == [False] * 10 + [True] * 10


def test_it_waits_for_the_return_and_warns_if_that_never_rises():
    with pytest.warns(UserWarning, match="little or no effect"):
        model = make_model(PPO, noise_envs(8), p=0.5).learn(800, CrossNormWarmupCallback())
    assert model.logger.name_to_value[PHASE] < 0.05
    active = watch(model := make_model(PPO, make_vec_env(SideEnv, 8), p=0.5))
    phases = []
    probe = Probe(on_rollout_end=lambda model: phases.append(model.logger.name_to_value[PHASE]))
    model.learn(1600, [CrossNormWarmupCallback(), probe])
    assert max(phases) > 0.5 and not any(active[:8]) and any(active)


def test_other_callbacks_and_the_trained_model_keep_their_probability():
    model, seen = make_model(p=0.7), []
    layer = first_layer(model).cross_norm
    model.learn(16, [CrossNormWarmupCallback((0.0, 1.0)), Probe(lambda _: seen.append(layer.p))])
    assert set(seen) == {layer.p} == {0.7}


@pytest.mark.filterwarnings("ignore:CrossNorm has had")
def test_a_resumed_run_goes_on_waiting(tmp_path):
    first, second, checkpoint = CrossNormWarmupCallback(), CrossNormWarmupCallback(), Checkpoint(tmp_path)
    checkpoint.save(make_model().learn(32, first), [first], {})
    checkpoint.restore(model := A2C.load(checkpoint.path, noise_envs()), [second])
    assert model.learn(32, second, reset_num_timesteps=False).logger.name_to_value[PHASE] == 0


@pytest.mark.slow
def test_a_rising_phase_does_not_compile_the_extractor_again():
    def n_graphs(*callbacks):
        th.compiler.reset()
        backend = CompileCounterWithBackend("eager")
        make_model().learn(24, [AccelerationCallback(compile=True, backend=backend), *callbacks])
        return backend.frame_count

    assert n_graphs(CrossNormWarmupCallback((0.0, 1.0))) == n_graphs() > 0


def test_it_needs_cross_norm_and_a_valid_warmup():
    with pytest.raises(ValueError, match="needs a policy with CrossNorm"):
        make_model(cross_norm=False).learn(4, CrossNormWarmupCallback())
    with pytest.raises(ValueError, match="`warmup` must be"):
        CrossNormWarmupCallback(0.5)
