import io
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from sb3_visgen import RobustTrainingCallback, export_agent, robustify
from sb3_visgen.distillation.run_time import unfamiliarity
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.front_end import FrontEnd, FrontEndSite
from tests.support.models import ACTIONS, IMAGE, NoiseEnv
from tests.support.recordings import QUICK, Net, frames, with_front_end

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:numpy.core")


def site_of(**shapes):
    """Untrained networks, which change a frame by how far it is from dark grey."""
    space = spaces.Dict({key: spaces.Box(0, 255, shape, np.uint8) for key, shape in shapes.items()})
    front_end = FrontEnd(ObservationSpec.infer(space).color_images)
    return FrontEndSite(dict(zip(front_end.image_keys, front_end.repairs, strict=True)))


def scenes(n, shape=(3, 16, 16)):
    return (60 + 40 * th.rand(n, 1, 1, 1)) * th.rand(n, *shape)


def test_all_cameras_together_raise_one_false_alarm_in_a_hundred():
    th.manual_seed(0)
    site = site_of(left=(3, 16, 16), right=(3, 16, 16), wrist=(3, 16, 16))
    known, fresh = ({key: scenes(3000) for key in site.repairs} for _ in range(2))
    site.choose_unfamiliar_limits([known])
    assert 0.002 < (site.unfamiliarity(fresh) > 1).float().mean() < 0.015
    assert (site.unfamiliarity(fresh | {"wrist": 255 - fresh["wrist"]}) > 1).all()


def test_a_small_object_counts_though_it_hardly_moves_the_mean_change():
    site, shape = site_of(camera=(3, 64, 64)), (3, 64, 64)
    site.choose_unfamiliar_limits([{"camera": scenes(200, shape)}])
    clean, repair = 80 * th.rand(4, *shape), site.repairs["camera"]
    cluttered = clean.clone()
    cluttered[..., 20:24, 20:24] = 255
    assert (repair.change(cluttered)[:, 0] < repair.unfamiliar_limits[0]).all()
    assert (site.unfamiliarity({"camera": clean}) < 1).all() and (site.unfamiliarity({"camera": cluttered}) > 1).all()


def test_a_blur_counts_though_the_repair_changes_known_frames_more():
    site, stripes = site_of(camera=(3, 16, 16)), (th.arange(16) // 4 % 2 - 0.5).expand(8, 3, 16, 16)
    site.repairs["camera"].repaired = lambda colors: 0.5 + 0.2 * (colors - 0.5).sign() / 2
    sharp, faint = ({"camera": 255 * (0.5 + size * stripes)} for size in (0.4, 0.15))
    site.choose_unfamiliar_limits([sharp])
    assert (site.unfamiliarity(sharp) < 1).all() and (site.unfamiliarity(faint) > 1).all()


def test_blank_and_nan_are_unfamiliar_even_if_training_had_them_but_the_padding_of_a_stack_is_not():
    site, known = site_of(camera=(6, 16, 16)), scenes(100, (6, 16, 16))
    known[:10] = 0
    site.choose_unfamiliar_limits([{"camera": known}])
    stacks = 80 * th.rand(6, 6, 16, 16)
    stacks[0, :3], stacks[1, 3:], stacks[2, 3:], stacks[3, 0, 0, 0], stacks[4, 5, 0, 0] = 0, 0, 40, th.nan, th.inf
    assert (site.unfamiliarity({"camera": stacks}) > 1).tolist() == [False, True, True, True, True, False]


def test_a_scene_that_never_changes_is_familiar():
    site, still = site_of(camera=(3, 16, 16)), {"camera": scenes(1).repeat(8, 1, 1, 1)}
    site.choose_unfamiliar_limits([still])
    assert (site.unfamiliarity(still) < 0.995).all()


@pytest.mark.parametrize("algo", [PPO, SAC])
def test_an_sb3_model_keeps_its_threshold_and_takes_what_predict_takes(algo):
    options = {"buffer_size": 10} if algo is SAC else {}
    robust = robustify(algo("CnnPolicy", NoiseEnv(action_space=ACTIONS), **options), frames(), **QUICK)
    robust.save(file := io.BytesIO())
    loaded, batch = algo.load(file), np.concatenate([frames(3, seed=1), frames(1) // 255])
    scores = unfamiliarity(robust, batch)
    assert scores.shape == (4,) and scores[:3].max() < 1.2 < scores[3]
    np.testing.assert_array_equal(unfamiliarity(loaded.policy, batch), scores)
    single = unfamiliarity(loaded, batch[1].transpose(1, 2, 0))
    assert single.shape == () and single == pytest.approx(scores[1], rel=1e-4)


def test_the_callback_sets_a_threshold(monkeypatch):
    monkeypatch.setattr("sb3_visgen.robust.agreement.Agreement.verdicts", lambda self: {})
    model = PPO("CnnPolicy", NoiseEnv(), n_steps=16, batch_size=16).learn(16, RobustTrainingCallback(against="lighting"))
    assert unfamiliarity(model, model._last_obs) <= 1 < unfamiliarity(model, 0 * model._last_obs)


@pytest.mark.parametrize("agent", [Net(), lambda images: images.mean((2, 3))], ids=["module", "function"])
def test_other_agents_take_arrays_and_tensors(agent):
    robust, batch = robustify(agent, frames(), **QUICK), frames(3, seed=1)
    scores = unfamiliarity(robust, batch)
    assert scores.shape == (3,) and unfamiliarity(robust, 0 * batch[0]) > 1
    np.testing.assert_allclose(unfamiliarity(robust, th.tensor(batch).float()), scores)
    np.testing.assert_allclose(unfamiliarity(robust, batch[::-1]), scores[::-1], rtol=1e-4)
    with pytest.raises(ValueError, match=r"in the shape \(3, 36, 36\), but got \(3, 36, 36, 3\)"):
        unfamiliarity(robust, batch.transpose(0, 2, 3, 1))


def test_an_agent_that_has_no_threshold_is_told_so(tmp_path):
    released = PPO.load(Path(__file__).parents[1] / "fixtures" / "release_0_1" / "front_end.zip")
    plain = PPO("CnnPolicy", NoiseEnv())
    for agent, reason in [(released, "0.1.0"), (with_front_end(Net()), "not ended"), (plain, "has none"), (Net(), "has none")]:
        with pytest.raises(ValueError, match=reason):
            unfamiliarity(agent, getattr(agent, "observation_space", IMAGE).sample())
        with pytest.raises(ValueError, match=reason):
            export_agent(agent, tmp_path / "agent.pt", unfamiliarity=True)
