"""``diagnose`` as a whole: what it hands to the measures, and what it makes of their results."""

import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_visgen import diagnose, drop_seen_frames, robustify
from sb3_visgen.diagnosis import Slip, diagnosing
from sb3_visgen.diagnosis.verdict import range_slip
from sb3_visgen.distillation.recorded.resizing import WrongRange
from sb3_visgen.robust.prognosis import Estimate, Prognosis
from sb3_visgen.robust.symptoms import find_symptoms
from tests.support.models import IMAGE, NoiseEnv, noise_envs
from tests.support.recordings import QUICK, Net, frames, write_video

SMALL = dict(n_steps=8, batch_size=8, policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}})
SEEN, FOOTAGE = frames(200), frames(40, seed=1)
FLIPPED = Slip("orientation", "observation", "It is <b>flipped</b>.", "frame = frame[::-1]")
ROBOT = spaces.Dict({"front": IMAGE, "wrist": IMAGE, "joints": spaces.Box(0, 100, (2,))})


@pytest.fixture(scope="module")
def robust():
    return robustify(Net(), SEEN, **QUICK)


@pytest.fixture
def measured(monkeypatch):
    """Sets what the measures find, and returns a dict that gets the arguments of the symptoms."""

    def set_findings(kept=(0.95, 0.8, 1.0), doubts=(), risks=(), slips=()):
        calls = {}

        def recorded(agent, spec, seen, footage, offsets):
            calls.update(agent=agent, spec=spec, seen=seen, footage=footage)
            return find_symptoms(agent, spec, seen, footage, offsets)

        def prognose(symptoms, tolerance):
            return Prognosis(Estimate(0.2, 0.1, 0.3), Estimate(*kept), list(doubts), risks)

        monkeypatch.setattr(diagnosing, "find_symptoms", recorded)
        monkeypatch.setattr(diagnosing, "prognose", prognose)
        monkeypatch.setattr(diagnosing, "find_slips", lambda *_: list(slips))
        return calls

    return set_findings


@pytest.mark.parametrize(
    ("findings", "footage", "verdict", "words"),
    [
        ({"kept": (0.85, 0.7, 1.0)}, FOOTAGE, "fine", "try the agent"),
        ({"kept": (0.84, 0.8, 0.9)}, FOOTAGE, "degraded", "robustify(robust, seen, footage=...)"),
        ({"kept": (0.9, 0.69, 1.0)}, FOOTAGE, "degraded", "as little as 69%"),
        ({"kept": (0.9, 0.3, 1.0), "risks": ("The block is faint.",)}, FOOTAGE, "degraded", "The block is faint."),
        ({"kept": (0.49, 0.3, 0.7)}, FOOTAGE, "will fail", "about 49%"),
        ({"doubts": ["Nothing moves."]}, FOOTAGE, "cannot tell", "Nothing moves."),
        ({}, FOOTAGE[:19], "cannot tell", "too short"),
        ({"slips": [FLIPPED]}, FOOTAGE, "degraded", "Remedy: frame = frame[::-1]"),
        ({}, FOOTAGE / 255, "will fail", "Remedy: frame = frame * 255"),
    ],
)
def test_the_verdict(findings, footage, verdict, words, robust, measured, capsys):
    measured(**findings)
    result = diagnose(robust, footage)
    printed = capsys.readouterr().out
    assert result.verdict == verdict and words in printed and "simulated footage" in printed
    assert printed.startswith(f"Mend this first: {result.slips[0].kind}" if result.slips else f"Verdict: {verdict}")
    assert (result.kept, *result.kept_range) == findings.get("kept", (0.95, 0.8, 1.0))
    assert (result.original_kept, *result.original_kept_range) == (0.2, 0.1, 0.3)


@pytest.mark.parametrize(("given", "wanted"), [((0, 255), (0, 1)), ((-1, 1), (0, 255)), ((0, 1), (-1, 1)), ((2, 4), (1, 9))])
def test_the_remedy_for_a_range_gives_the_wanted_one(given, wanted):
    names = {"frame": np.array(given)}
    exec(range_slip("camera", WrongRange(given, given, wanted)).remedy, names)
    assert names["frame"] == pytest.approx(wanted)


def test_it_is_repeatable_and_disturbs_nothing(robust, capsys):
    def state():
        weights = [value.numpy() for value in robust.state_dict().values()]
        return pickle.dumps((random.getstate(), np.random.get_state(), th.get_rng_state().numpy(), weights))

    before, first = state(), diagnose(robust, FOOTAGE, verbose=False)
    assert state() == before and not capsys.readouterr().out
    th.rand(1), np.random.rand()
    assert diagnose(robust, FOOTAGE, verbose=False) == first


def test_the_share_of_unfamiliar_frames(robust, measured):
    measured()
    assert diagnose(robust, SEEN[180:]).unfamiliar == 0
    assert diagnose(robust, np.concatenate([SEEN[180:], np.zeros_like(SEEN[:60])])).unfamiliar == 0.75


def test_the_page(robust, measured, tmp_path):
    measured(slips=[FLIPPED])
    with pytest.raises(ValueError, match=r"must end in \.html"):
        diagnose(robust, FOOTAGE, save_path=tmp_path / "lab.mp4")
    result = diagnose(robust, FOOTAGE, save_path=tmp_path / "new" / "lab.html")
    for html in ((tmp_path / "new" / "lab.html").read_text(), result._repr_html_()):
        assert "It is &lt;b&gt;flipped" in html and "95% [80%, 100%]" in html and "data:image/png" in html
        assert "http" not in html.split("base64")[0]


def test_a_saved_model_with_a_stack_statistics_and_a_camera_that_was_not_filmed(measured, tmp_path):
    env = VecNormalize(VecFrameStack(noise_envs(observation_space=ROBOT), 2, "first"), norm_obs_keys=["joints"])
    robustify(
        PPO("MultiInputPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(16), env, save_path=tmp_path / "a", **QUICK
    )
    calls, video = measured(), write_video(tmp_path / "wrist.mp4", frames(30, (48, 64, 3)))
    result = diagnose(PPO.load(tmp_path / "a"), {"wrist": video, "joints": np.full((90, 2), 50)})
    assert result.verdict == "cannot tell" and "no footage of 'front'" in str(result) and list(result.camera) == ["wrist"]
    assert calls["footage"]["wrist"].shape == (29, 6, 36, 36) and np.abs(calls["footage"]["joints"]).max() < 1


def test_an_agent_with_a_memory_gets_runs(measured):
    robust, calls = robustify(RecurrentPPO("CnnLstmPolicy", NoiseEnv(), **SMALL), SEEN, **QUICK), measured()
    diagnose(robust, FOOTAGE)
    assert np.array_equal(calls["footage"], FOOTAGE[:32]) and len(calls["seen"]) == 256


@pytest.mark.parametrize("seen", [SEEN, NoiseEnv], ids=["recordings", "env"])
def test_an_agent_without_its_frames_needs_seen_ones(seen, measured):
    robust, calls = robustify(PPO("CnnPolicy", NoiseEnv(), **SMALL), SEEN, **QUICK), measured()
    drop_seen_frames(robust)
    with pytest.raises(ValueError, match="as `seen`"):
        diagnose(robust, FOOTAGE)
    diagnose(robust, FOOTAGE, seen=seen)
    assert calls["seen"].shape == (128, 3, 36, 36) and len(robust.distilled_on) == 1


@pytest.mark.filterwarnings("ignore:numpy.core")
@pytest.mark.parametrize("name", ["front_end", "aligned_front_end"])
def test_an_agent_of_the_last_release(name):
    robust = PPO.load(Path(__file__).parents[1] / "fixtures" / "release_0_1" / name)
    seen = frames(200, robust.observation_space.shape)
    assert diagnose(robust, np.concatenate([seen[180:], np.zeros_like(seen[:20])]), seen=seen).unfamiliar == 0.5


def test_an_agent_without_a_front_end_is_refused():
    with pytest.raises(ValueError, match="needs a front end"):
        diagnose(Net(), FOOTAGE)
