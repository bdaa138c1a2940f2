import numpy as np
import pytest
from gymnasium import spaces

from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.robust.recordings import Recordings

SPACE = spaces.Box(0, np.inf, ())


def recordings(lengths, offset=0):
    """Each observation is its own place."""
    return Recordings(Episodes(lambda places: places + offset, np.array(lengths)), SPACE)


def test_windows_are_successive_steps_of_one_episode():
    source = recordings([7, 2, 30, 5, 9, 11])
    for draw in (source.sample, source.held_out):
        windows = draw(500, 4).observations.reshape(500, 4)
        starts = source.episodes.start_of(windows)
        assert (starts == starts[:, :1]).all()
        assert (np.diff(windows[starts[:, 0] != 7]) == 1).all()
        assert (windows[starts[:, 0] == 7] == [7, 8, 8, 8]).all()


@pytest.mark.parametrize("lengths", [[10] * 30, [20, 20], [5, 40, 7, 12]])
def test_whole_episodes_are_held_out(lengths):
    source = recordings(lengths)
    training, held = source.sample(20_000, 1).observations, source.held_out(5000, 1).observations
    assert set(source.episodes.start_of(training)).isdisjoint(source.episodes.start_of(held))
    assert {*training, *held} == set(range(sum(lengths)))
    assert 0.1 * sum(lengths) <= len(set(held)) == source.n_held_out <= len(set(training))


def test_without_episodes_the_last_stretch_is_held_out():
    source = recordings([100])
    assert set(source.held_out(2000, 3).observations) == set(range(90, 100))
    assert set(source.sample(5000, 3).observations) == set(range(90))


def test_a_tiny_episode_is_not_all_that_is_held_out():
    assert recordings([500, 1]).n_held_out == 51


def test_its_origin_tells_recordings_apart():
    origins = [source.origin() for source in (recordings([50]), recordings([50], offset=1), recordings([25, 25]))]
    assert origins[0] == recordings([50]).origin() and len({str(origin) for origin in origins}) == 3


def test_joined_episodes_are_read_in_any_order():
    parts = [Episodes(lambda places, k=k: {"x": places + 100 * k}, np.array([3, 2])) for k in range(3)]
    assert Episodes.join(parts).read(np.array([14, 0, 5, 4, 10, 0]))["x"].tolist() == [204, 0, 100, 4, 200, 0]
