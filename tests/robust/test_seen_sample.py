"""The observations that stay with a robust agent."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticCnnPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticCnnPolicy

from sb3_visgen import RobustTrainingCallback, drop_seen_frames, export_agent, robustify
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.robust.recordings import Recordings
from sb3_visgen.robust.seen_sample import keep_seen, read_seen
from tests.support.models import IMAGE, NoiseEnv, SideEnv
from tests.support.recordings import QUICK, Net, frames, numbered, write_onnx

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SMALL = dict(features_extractor_kwargs={"features_dim": 8})
FRAMES = numbered(range(200))


def load_whole(path):
    return th.load(path, weights_only=False)


AGENTS = {
    "algorithm": (lambda folder: PPO("CnnPolicy", NoiseEnv(), policy_kwargs=SMALL), PPO.load),
    "policy": (
        lambda folder: ActorCriticCnnPolicy(IMAGE, spaces.Discrete(3), lambda _: 0, **SMALL),
        ActorCriticCnnPolicy.load,
    ),
    "module": (lambda folder: Net(), load_whole),
    "onnx": (lambda folder: write_onnx(folder / "net.onnx"), load_whole),
    "function": (lambda folder: lambda images: images.mean((2, 3)), load_whole),
}


@pytest.mark.parametrize("kind", AGENTS)
def test_held_out_observations_are_saved_with_the_copy_until_they_are_dropped(kind, tmp_path):
    make, load = AGENTS[kind]
    original = make(tmp_path)
    robust = robustify(original, FRAMES, save_path=tmp_path / "robust", **QUICK)
    seen = as_agent(robust).seen
    assert seen.shape == (128, 3, 36, 36) and seen.dtype == np.uint8 and set(seen.ravel()) == set(range(180, 200))
    assert as_agent(original).seen is None and not hasattr(IMAGE, "seen_sample")
    loaded = load(next(tmp_path.glob("robust.*")))
    assert np.array_equal(as_agent(loaded).seen, seen) and np.array_equal(as_agent(loaded).clone().seen, seen)
    drop_seen_frames(loaded)
    assert as_agent(loaded).seen is None and as_agent(loaded).clone().seen is None


def test_an_agent_with_a_memory_keeps_runs():
    policy = RecurrentActorCriticCnnPolicy(IMAGE, spaces.Discrete(3), lambda _: 0, lstm_hidden_size=4, **SMALL)
    runs = as_agent(robustify(policy, FRAMES, **QUICK)).seen[:, 0, 0, 0].reshape(-1, 16)
    assert len(runs) == 16 and (np.diff(runs) == 1).all()


def test_the_callback_keeps_frames_of_the_run():
    model = PPO("CnnPolicy", SideEnv(), n_steps=16, batch_size=16, n_epochs=1, policy_kwargs=SMALL, seed=0)
    seen = as_agent(model.learn(16, RobustTrainingCallback())).seen
    assert seen.shape == (128, 3, 36, 36) and len(np.unique(seen, axis=0)) == 2


def test_fewer_large_observations_are_kept_under_any_keys():
    columns = {"file": frames(400, (3, 100, 100)), "arm/keys": np.arange(400.0)}
    source = Recordings(Episodes(lambda places: {key: x[places] for key, x in columns.items()}, np.array([400])), IMAGE)
    keep_seen(model := Net(), source, 1, 0)
    seen = read_seen(model)
    assert 1_400_000 < len(model.seen_sample) <= 1_500_000 and list(seen) == list(columns)
    assert np.array_equal(seen["file"], columns["file"][seen["arm/keys"].astype(int)])


@pytest.mark.parametrize("suffix", [".onnx", ".pt", ".pt2"])
@pytest.mark.slow
def test_an_exported_file_has_none(suffix, tmp_path):
    robust = robustify(Net(), frames(1000), **QUICK)
    with_sample, n_bytes = export_agent(robust, tmp_path / f"a{suffix}").path.stat().st_size, len(robust.seen_sample)
    drop_seen_frames(robust)
    assert abs(export_agent(robust, tmp_path / f"b{suffix}").path.stat().st_size - with_sample) < n_bytes / 20
