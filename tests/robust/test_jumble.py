import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.jumble import jumbled, move_blocks
from sb3_visgen.robust.mix import Mix

CPU = th.device("cpu")


@pytest.mark.parametrize(("height", "width", "reach"), [(17, 30, 2), (64, 64, 2), (200, 224, 6)])
def test_pixels_come_from_close_by_and_alike_in_each_run(height, width, reach):
    th.manual_seed(0)
    places = th.stack(th.meshgrid(th.arange(height), th.arange(width), indexing="ij")).expand(12, -1, -1, -1)
    moves = move_blocks(places, th.zeros(12, 1, height, width, dtype=th.bool), window=3) - places
    runs = moves.view(4, 3, 2, height, width)
    assert (runs == runs[:, :1]).all() and not th.equal(runs[0], runs[1])
    assert moves.abs().max() == reach
    assert moves.any(1).float().mean() == pytest.approx(0.38, abs=0.08)


@pytest.mark.parametrize(("white", "dtype"), [(255, np.uint8), (1, np.float32)])
def test_a_gauge_that_never_moved_grows_and_shrinks_and_a_ball_stays_whole(white, dtype):
    th.manual_seed(0)
    frames = np.zeros((300, 3, 32, 32), dtype)
    frames[:, 0, 28:, 10] = white
    for index, frame in enumerate(frames):
        frame[1, 5:8, index * 7 % 29 :][:, :3] = white
    mix = Mix(ObservationSpec.infer(spaces.Box(0, white, (3, 32, 32), dtype)), "blur", 0, CPU)
    result = jumbled(th.tensor(frames), mix.augmenter, mix.draws_for_repair(300), window=1).numpy()
    assert result[:, 0, 26, 10].any() and not result[:, 0, 28, 10].all()
    assert result.dtype == dtype and np.array_equal(result[:, 1], frames[:, 1])


def test_only_colour_images_that_keep_their_background_are_jumbled():
    th.manual_seed(0)
    camera = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    space = spaces.Dict(front=camera, wrist=camera, depth=spaces.Box(0, 1, (1, 32, 32)), joints=spaces.Box(0, 1, (3,)))
    mix = Mix(ObservationSpec.infer(space), [{"background": {"p": 0.5}}, "blur"], 0, CPU)
    raw = {key: th.tensor(np.stack([entry.sample() for _ in range(400)])) for key, entry in space.items()}
    raw["front"], raw["wrist"] = raw["front"] // 8, raw["wrist"] // 8  # Nothing stands out as an object.
    draws = mix.draws_for_repair(200, repeat=2)
    result = jumbled(raw, mix.augmenter, draws, window=2)
    assert th.equal(result["depth"], raw["depth"]) and th.equal(result["joints"], raw["joints"])
    for key, _, (background, _) in mix.augmenter.by_image(draws):
        if key != "depth":
            is_jumbled, is_replaced = (result[key] != raw[key]).flatten(1).any(1), background[:, 0] < 0.5
            assert not is_jumbled[is_replaced].any()
            assert is_jumbled[~is_replaced].float().mean() == pytest.approx(0.8, abs=0.1)
