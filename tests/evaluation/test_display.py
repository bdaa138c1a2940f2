"""`compare`, and the files and the notebook display of results."""

import csv
import pickle
import re

import av
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_visgen import evaluate_generalization
from sb3_visgen.evaluation import Comparison, GeneralizationResult, SplitResult, compare
from tests.support.models import NoiseEnv

NAME = "<b>$x^{$ & _co"


class Lamp(NoiseEnv):
    """Shows one colour, and pays the action times its brightness for each of three steps."""

    def __init__(self, red):
        images = {"depth": spaces.Box(0, np.inf, (20, 20)), "rgb": spaces.Box(0, 255, (20, 20, 3), np.uint8)}
        super().__init__(spaces.Dict(images), spaces.Discrete(9), length=3)
        self.red = red
        self.picture = {"depth": np.ones((20, 20), np.float32), "rgb": np.full((20, 20, 3), (red, 0, 90), np.uint8)}

    def reset(self, **kwargs):
        return self.picture, super().reset(**kwargs)[1]

    def step(self, action):
        return self.picture, action * self.red / 200, *super().step(action)[2:]


class Constant:
    def __init__(self, action):
        self.action = action

    def predict(self, observation, **kwargs):
        return np.full(len(observation["rgb"]), self.action), None


@pytest.fixture(scope="module")
def comparison():
    return compare({"before": Constant(4), NAME: Constant(2)}, {"train": Lamp(200), NAME: Lamp(100)}, 2)


def test_shares_are_of_the_first_agent_s_seen_return(comparison):
    assert [comparison.retained(agent, split) for agent in comparison for split in ("train", NAME)] == [1, 0.5, 0.5, 0.25]
    assert comparison[NAME].retained(NAME) == 0.5 and comparison.retained_interval(NAME, NAME) == (0.25, 0.25)
    header, _, seen, unseen, note = (re.split(r"  +", line) for line in str(comparison).splitlines())
    assert header == ["split", "before: return", "before: kept", f"{NAME}: return", f"{NAME}: kept"]
    assert seen == ["train", "12.0 [12.0, 12.0]", "100%", "6.00 [6.00, 6.00]", "50% [50%, 50%]"]
    assert unseen[-1] == "25% [25%, 25%]" and '"before" in "train"' in note[0]


def test_a_comparison_is_saved_as_json_and_csv(comparison, tmp_path):
    comparison.save(tmp_path / "c.json")
    comparison.save(tmp_path / "c.csv")
    assert Comparison.load(tmp_path / "c.json") == comparison == pickle.loads(pickle.dumps(comparison))
    rows = list(csv.DictReader((tmp_path / "c.csv").read_text().splitlines()))
    assert [(row["agent"], row["gap"], row["retained"]) for row in rows[1:3]] == [
        ("before", "6.0", "0.5"),
        (NAME, "6.0", "0.5"),
    ]
    with pytest.raises(ValueError, match=r"Comparison\.load"):
        GeneralizationResult.load(tmp_path / "c.json")


def test_bad_comparisons_are_named(comparison):
    with pytest.raises(ValueError, match="dict of names and agents"):
        compare([Constant(1)], Lamp(1))
    with pytest.raises(ValueError, match="agent in `vec_normalize` 'b'"):
        compare({"a": Constant(1)}, Lamp(1), vec_normalize={"b": "statistics.pkl"})
    with pytest.raises(ValueError, match="same splits"):
        Comparison({"a": comparison["before"], "b": GeneralizationResult({"train": comparison["before"]["train"]})})


def test_a_notebook_gets_a_table_with_frames_in_which_names_stay_text(comparison):
    for result in (comparison, comparison["before"]):
        html = result._repr_html_()
        assert html.count("<tr>") == 3 and html.count("data:image/png") == 2
        assert "<b>" not in html and "&lt;b&gt;" in html and "<html" not in html


def shows(frame, color):
    return (np.abs(np.asarray(frame, int) - color).max(-1) < 8).mean() > 0.1


@pytest.mark.slow
def test_the_suffix_chooses_a_page_a_chart_or_a_video(comparison, tmp_path):
    for name in ("r.html", "r.PNG", "r.mp4", "r.gif", "r.txt"):
        comparison.save(tmp_path / name)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.startswith("<!doctype html>") and "data:video/mp4" in page and not re.search(r'src="(?!data:)', page)
    assert (np.asarray(Image.open(tmp_path / "r.PNG").convert("RGB")) == (100, 0, 90)).all(-1).sum() > 400
    with av.open(str(tmp_path / "r.mp4")) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    for frame in (frames[0], np.asarray(Image.open(tmp_path / "r.gif").convert("RGB"))):
        left, right = np.array_split(frame, 2, axis=1)
        assert shows(left, (200, 0, 90)) and shows(right, (100, 0, 90)) and not shows(left, (100, 0, 90))
    assert len(frames) == 6 and Comparison.load(tmp_path / "r.txt") == comparison
    with pytest.warns(UserWarning, match="r.pdf will hold JSON"):
        comparison.save(tmp_path / "r.pdf")


@pytest.mark.slow
def test_results_without_frames_say_why_they_have_no_video(comparison, tmp_path):
    comparison["before"].save(tmp_path / "r.json")
    vector = PPO("MlpPolicy", "CartPole-v1")
    for result, reason in [
        (GeneralizationResult.load(tmp_path / "r.json"), "read from a file"),
        (evaluate_generalization(Constant(1), {"a": Lamp(1)}, 1, video_length=0), "`video_length` was 0"),
        (evaluate_generalization(vector, {"a": gym.make("CartPole-v1")}, 1), "no image"),
    ]:
        with pytest.raises(ValueError, match=reason):
            result.save(tmp_path / "r.mp4")
        result.save(tmp_path / "r.html")
        assert "<table" in (page := (tmp_path / "r.html").read_text(encoding="utf-8")) and "<video" not in page
    assert not (tmp_path / "r.mp4").exists()


def test_a_video_has_the_env_s_own_colours_and_the_length_that_was_asked_for(tmp_path):
    venv = VecNormalize(VecFrameStack(DummyVecEnv([lambda: Lamp(200)]), 2))
    result = evaluate_generalization(Constant(1), {"a": venv}, 1, video_length=8)
    result.save(tmp_path / "r.mp4")
    with av.open(str(tmp_path / "r.mp4")) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == 8 and shows(frames[-1], (200, 0, 90)) and result["a"].returns == [3]
    assert result._clips["a"].scores[:4] == ["return 1", "return 2", "return 3, mean 3", "return 1, mean 3"]


def test_a_video_counts_the_episodes_that_were_won():
    class EverySecond(Lamp):
        n_steps = 0

        def step(self, action):
            self.n_steps += 1
            return *super().step(action)[:4], {"is_success": self.n_steps % 6 == 3}

    result = evaluate_generalization(Constant(0), {"a": EverySecond(200)}, 3)
    assert result._clips["a"].scores[2::3] == [f"return 0, won {tally}" for tally in ("1 of 1", "1 of 2", "2 of 3")]


def test_a_page_has_a_column_for_each_agent_and_charts_success(tmp_path):
    def page_of(successes):
        splits = {"train": SplitResult([1.0, 2.0], [1, 1]), "night": SplitResult([0.0, 1.0], [1, 1], successes)}
        comparison = Comparison({f"agent {index}": GeneralizationResult(splits) for index in range(5)})
        comparison.save(tmp_path / "c.html")
        comparison.save(tmp_path / "c.png")
        tables = (tmp_path / "c.html").read_text(encoding="utf-8").split("<table")[1:]
        return [table.count("<th ") for table in tables], Image.open(tmp_path / "c.png").width

    (columns, width), (columns_with_success, width_with_success) = page_of(None), page_of([True, False])
    assert (columns, columns_with_success) == ([6, 6], [6, 6, 6]) and width < width_with_success < 1366
