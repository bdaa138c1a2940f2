"""Augmentations from outside the package, and their combinations."""

import io
import warnings

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_visgen import ConsistencyCallback, DrQv2, EpisodeAugmentationCallback, VisGenExtractor, robustify
from sb3_visgen.augmentations import Augmentation, Compose, OneOf, Recolor, Transform
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.observations.spec import ObservationSpec
from tests.support.models import IMAGE, NoiseEnv, extractor_kwargs, noise_envs, pixel_model, run_python, same_weights

pytestmark = pytest.mark.filterwarnings("ignore:SB3 pickles")
STACK = spaces.Box(0, 1, (9, 20, 20))
SOURCE = """
import torch as th
from sb3_visgen.augmentations import Augmentation

calls = []

def darken(images, factor=0.5):
    calls.append(1)
    return factor * images

class Tint(th.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = th.nn.Parameter(th.ones(3, 1, 1))

    def forward(self, images):
        return darken(self.gain * images)

class Darken(Augmentation):
    def transform(self, x, draws):
        return darken(x)

class Always(Darken):
    def evaluate(self, images):
        return darken(images)
"""
FORMS = {
    "function": lambda module: module.darken,
    "module": lambda module: module.Tint(),
    "subclass": lambda module: module.Darken,
    "instance": lambda module: module.Darken(p=0.9),
    "path": lambda module: {f"{module.__name__}.darken": {"factor": 0.1}},
    "nested": lambda module: [Recolor(), {"one_of": [module.darken, [module.Darken(), "cutout"]]}],
    "wrapped": lambda module: OneOf([Transform(module.Tint()), module.darken]),
}


def ppo(**options):
    kwargs = extractor_kwargs(VisGenExtractor, features_dim=8, **options)
    return PPO("CnnPolicy", noise_envs(), n_steps=4, batch_size=8, n_epochs=1, policy_kwargs=kwargs, seed=0)


USES = {
    "extractor": lambda spec: ppo(augmentation=spec).learn(8),
    "episodes": lambda spec: ppo().learn(8, EpisodeAugmentationCallback(spec)),
    "consistency": lambda spec: ppo().learn(8, ConsistencyCallback(spec)),
    "weak": lambda spec: pixel_model(DrQv2, augmentation=spec).learn(14),
    "strong": lambda spec: pixel_model(DrQv2, strong_augmentation=spec).learn(14),
    "soda": lambda spec: pixel_model(DrQv2, soda={"augmentation": spec, "batch_size": 4}).learn(14),
    "robustify": lambda spec: robustify(ppo(), NoiseEnv(), 1, augmentation=spec, n_states=9, n_eval_episodes=0),
}


def augment(spec, images, space=STACK):
    return ObservationAugmenter(ObservationSpec.infer(space), spec, np.random.default_rng(0))(images)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_works_everywhere(form, use, user_module):
    module = user_module(SOURCE)
    model = USES[use](FORMS[form](module))
    assert module.calls and not any("gain" in key.split(".") for key in model.policy.state_dict())


def test_an_instance_trains_as_its_name_does_and_is_left_alone():
    instance = Recolor(0.3, p=0.5)
    state = instance.rng.bit_generator.state
    first, second = (USES["extractor"](spec).policy for spec in (instance, {"recolor": {"strength": 0.3, "p": 0.5}}))
    assert same_weights(first, second) and instance.rng.bit_generator.state == state


def test_a_subclass_and_the_augmentations_inside_it_follow_the_seed_and_the_frames():
    class Twice(Augmentation):
        def __init__(self):
            super().__init__()
            self.inner = Recolor()

        def transform(self, x, draws):
            return self.inner(self.inner(x.flatten(1, 2))).view_as(x)

    grey, x = spaces.Box(0, 1, (2, 20, 20)), th.rand(4, 2, 20, 20)
    first, second = (augment(Twice(), x, grey) for _ in range(2))
    assert th.equal(first, second) and not th.equal(first, x)


@pytest.mark.filterwarnings("ignore:Cannot import")
@pytest.mark.parametrize("use", ["extractor", "episodes", "consistency", "weak", "strong", "robustify"])
def test_a_path_that_cannot_be_imported_stops_training_before_any_step(use, monkeypatch):
    monkeypatch.setattr(NoiseEnv, "step", lambda *_: pytest.fail("The env was stepped."))
    with pytest.raises(ImportError, match=r"no_such_package\.Fog is needed for training"):
        USES[use]("no_such_package.Fog")


@pytest.mark.parametrize("library", ["torchvision", "kornia", "numpy"])
def test_a_foreign_transform_changes_frames_alike_and_samples_differently(library, require):
    if library == "numpy":
        transform = lambda x: x.mul_(th.tensor(np.random.rand(len(x), 1, 1, 1), dtype=x.dtype))  # noqa: E731
    else:
        name = {"torchvision": "torchvision.transforms.v2", "kornia": "kornia.augmentation"}[library]
        transform = require(name).ColorJitter(0.5, 0.5, 0.5, 0.2)
    x = th.rand(1, 3, 20, 20).repeat(6, 3, 1, 1)
    augmenter = ObservationAugmenter(ObservationSpec.infer(STACK), transform, np.random.default_rng(0))
    before, states = x.clone(), (th.get_rng_state(), np.random.get_state()[1].copy())
    out = augmenter(x)
    assert th.equal(out[:, :3], out[:, 6:]) and len(out.unique(dim=0)) == 6 and not th.equal(out, augmenter(x))
    assert th.equal(x, before) and th.equal(th.get_rng_state(), states[0]) and (np.random.get_state()[1] == states[1]).all()


def test_a_function_s_change_lasts_an_episode():
    augmenter = ObservationAugmenter(
        ObservationSpec.infer(STACK), lambda x: x * th.rand(len(x), 1, 1, 1), np.random.default_rng(0), repeatable=True
    )
    x, draws = th.ones(4, *STACK.shape), augmenter.augmentations[0].sample(4)
    assert th.equal(augmenter(x, [draws])[2:3], augmenter(x[2:3], [draws[2:3]]))


def test_one_of_chooses_by_weight_and_compose_keeps_the_order():
    x, add, halve = th.zeros(2000, 3, 2, 2), (lambda x: x + 0.5), (lambda x: x / 2)
    out = OneOf([[add, halve], [halve, add], add], [3, 1, 0], p=0.5)(x)[:, 0, 0, 0]
    assert [(out == value).float().mean() for value in (0, 0.25, 0.5)] == pytest.approx([0.5, 0.375, 0.125], abs=0.04)
    assert Compose([add, halve]).eval()(x) is x
    assert VisGenExtractor(spaces.Box(0, 1, (3, 48, 48)), augmentation=[[{"crop": {"size": 40}}]])(th.rand(2, 3, 48, 48)).any()


def test_observe_sees_the_clean_training_images_only():
    seen = []

    class Watcher(Augmentation):
        def observe(self, images):
            seen.append(images)

        def transform(self, x, draws):
            return x

    augmenter = ObservationAugmenter(
        ObservationSpec.infer(IMAGE), [{"inversion": {"p": 1}}, {"one_of": [Watcher()]}], np.random.default_rng(0)
    )
    x = th.randint(256, (2, *IMAGE.shape))
    augmenter(x), augmenter.eval()(x)
    th.testing.assert_close(seen, [x / 255])


LOAD = """
import sys, numpy as np, pytest, stable_baselines3, sb3_visgen
from tests.support.models import NoiseEnv
for path in sys.argv[1:]:
    algo = stable_baselines3.PPO if "extractor" in path else sb3_visgen.DrQv2
    model = algo.load(path)
    model.save(path)
    np.save(path, model.predict(np.full(model.observation_space.shape, 99), deterministic=True)[0])
    with pytest.raises(ImportError, match="needed for training"):
        algo.load(path, NoiseEnv(model.observation_space, model.action_space)).learn(8)
"""


@pytest.mark.slow
def test_a_model_loads_and_acts_without_the_user_s_code_and_trains_with_it_again(user_module, tmp_path):
    module = user_module(SOURCE)
    cases = [("extractor", form) for form in ("instance", "path", "wrapped")] + [("weak", form) for form in FORMS]
    cases += [("strong", "function"), ("soda", "module")]
    models = {tmp_path / f"{use}-{form}.zip": USES[use](FORMS[form](module)) for use, form in cases}
    for path, model in models.items():
        model.save(path)
    run_python("-c", LOAD, *models)
    for path, model in models.items():
        expected = model.predict(np.full(model.observation_space.shape, 99), deterministic=True)[0]
        np.testing.assert_allclose(np.load(f"{path}.npy"), expected, atol=1e-6)
        module.calls.clear()
        type(model).load(path, model.env).learn(16)
        assert module.calls


def test_what_would_not_load_elsewhere_says_so(user_module, monkeypatch):
    module = user_module(SOURCE)
    with pytest.warns(UserWarning, match="Transform"):
        VisGenExtractor(IMAGE, augmentation=["shift", module.darken])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "SB3 pickles")
        ppo(augmentation=module.Always()).save(file := io.BytesIO())
    monkeypatch.delattr(module, "Always")
    with pytest.raises(ImportError, match="acts through the augmentation Always"):
        PPO.load(file)


@pytest.mark.filterwarnings("ignore:Cannot import")
@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (lambda x: x[..., 1:], "input's shape"),
        (lambda x: x.numpy(), "got ndarray"),
        ("torch.no_such_function", "no_such_function"),
        ({"one_of": []}, "needs some"),
        ({"one_of": {"augmentations": ["shift"], "weights": [1, 2]}}, "a weight for each"),
        (3, "Unknown augmentation 3"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises((ValueError, ImportError), match=message):
        augment(spec, th.rand(2, *STACK.shape))
