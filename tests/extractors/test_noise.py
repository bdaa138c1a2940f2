"""When an extractor draws new noise, and when it repeats it."""

import copy
import io

import pytest
import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed
from torch.optim.swa_utils import update_bn

from sb3_visgen import CNSNExtractor, DrQv2, VisGenExtractor
from tests.support.models import IMAGE, extractor_kwargs, noise_envs, pixel_model, same_weights

ALWAYS = {"p": 1, "warmup": 0}
NOISY = [{"cnsn": ALWAYS}, {"dropout": 0.3}, {"augmentation": "recolor"}]


class OwnTRPO(TRPO):
    """Its update is none of TRPO's code, but compares passes in the same way."""

    def train(self):
        self.policy.set_training_mode(True)
        observations = next(self.rollout_buffer.get()).observations
        for grad in (False, True, False):
            with th.set_grad_enabled(grad):
                self.policy.get_distribution(observations)


@pytest.mark.parametrize("algo", [TRPO, OwnTRPO])
@pytest.mark.parametrize("options", [*NOISY, {"cnsn": {"p": 1, "warmup": 100}}], ids=str)
def test_the_passes_that_trpo_compares_share_their_noise(algo, options):
    kwargs = extractor_kwargs(VisGenExtractor, features_dim=8, **options)
    model = algo("CnnPolicy", noise_envs(), n_steps=4, batch_size=8, n_critic_updates=1, policy_kwargs=kwargs, seed=0)
    extractor, passes = model.policy.features_extractor, []

    def note(module, inputs, features):
        if module.training:
            passes.append(features.detach())

    extractor.register_forward_hook(note)
    model.learn(8)
    assert th.equal(passes[0], passes[1]) and all(parameter.isfinite().all() for parameter in model.policy.parameters())
    assert algo is TRPO or th.equal(passes[0], passes[2])


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("options", NOISY, ids=str)
def test_other_passes_over_one_batch_draw_anew(options, grad):
    extractor, x = VisGenExtractor(IMAGE, **options), th.rand(8, *IMAGE.shape)
    with th.set_grad_enabled(grad):
        assert not th.equal(extractor(x), extractor(x))


@pytest.mark.parametrize("options", [{"batch_norm": True}, {"cnsn": {"cross_norm": False, "warmup": 0}}], ids=str)
def test_batch_norm_recalibrates_without_gradient(options):
    extractor, x = VisGenExtractor(IMAGE, "impala", **options), 3 + th.rand(256, *IMAGE.shape)
    with th.no_grad():
        wanted, before = extractor.train()(x), extractor.eval()(x)
        update_bn([x, x], extractor)
        assert (extractor.eval()(x) - wanted).norm() < 0.05 * (before - wanted).norm()


def test_two_extractors_differ_and_a_seed_repeats_both():
    def outputs():
        return [extractor(x) for extractor in extractors]

    set_random_seed(0)
    extractors, x = [CNSNExtractor(IMAGE, cnsn=ALWAYS) for _ in range(2)], th.rand(8, *IMAGE.shape)
    extractors[1].load_state_dict(extractors[0].state_dict())
    first = outputs()
    assert not th.equal(*first)
    set_random_seed(1)
    assert not th.equal(outputs()[0], first[0])
    for _ in range(2):
        set_random_seed(0)
        th.testing.assert_close(outputs(), first, rtol=0, atol=0)
        th.rand(1)  # Any rollout draws. Seeding a generator that is still at its start changes nothing that could be noticed.
        outputs()


def test_torch_s_seed_alone_repeats_a_new_extractor():
    def output():
        th.manual_seed(5)
        return CNSNExtractor(IMAGE, cnsn=ALWAYS)(th.rand(8, *IMAGE.shape))

    assert th.equal(output(), output())


@pytest.mark.parametrize("algo", [PPO, DrQv2])
def test_set_random_seed_after_load_decides_the_run(algo):
    kwargs = extractor_kwargs(CNSNExtractor, backbone="drqv2", published=True)
    if algo is PPO:
        model = PPO("CnnPolicy", noise_envs(), n_steps=4, batch_size=8, n_epochs=1, policy_kwargs=kwargs)
    else:
        model = pixel_model(DrQv2, policy_kwargs=kwargs, strong_augmentation="recolor", seed=None)
    model.save(file := io.BytesIO())
    runs = []
    for earlier in (1, 2):
        set_random_seed(earlier)
        loaded = algo.load(file, model.env)
        loaded.set_random_seed(3)
        runs.append(loaded.learn(16).policy)
    assert same_weights(*runs)


def test_a_target_in_the_middle_of_an_update_is_not_perturbed():
    extractor, (x, later) = CNSNExtractor(IMAGE, cnsn=ALWAYS), th.rand(2, 4, *IMAGE.shape)
    extractor(x)
    twin = copy.deepcopy(extractor).eval()
    with th.no_grad():
        assert th.equal(extractor(later), twin(later)) and same_weights(extractor, twin)
        extractor.train()(later)
    assert not same_weights(extractor, twin)
