import numpy as np
import pytest
import torch as th
from PIL import Image

from sb3_visgen.augmentations import Background, Overlay, pictures, textures


@pytest.fixture
def ramp(tmp_path):
    """A folder with one photo, which gets brighter from left to right."""
    Image.fromarray(np.tile(np.arange(0, 256, 2, dtype=np.uint8), (128, 1))).save(tmp_path / "ramp.png")
    return tmp_path


def replaced(folder, height, width):
    """A stack of two black frames, after its background has been replaced."""
    background = Background(folder, rng=np.random.default_rng(0))
    return background(th.zeros(2, 6, height, width))


def test_large_frames_get_the_small_ones_textures_enlarged(ramp, monkeypatch):
    small, sides, read = replaced(ramp, 72, 96), [], pictures._cached_bank
    monkeypatch.setattr(pictures, "_cached_bank", lambda *args: sides.append(args[3]) or read(*args))
    large = replaced(ramp, 360, 480)
    assert max(sides) == 144 and small.std() > 0.05
    th.testing.assert_close(th.nn.functional.avg_pool2d(large, 5), small, atol=0.005, rtol=0)


@pytest.mark.parametrize("kind", [Overlay, Background])
def test_a_missing_folder_is_found_when_training_is_prepared(kind, tmp_path):
    augmentation = kind(tmp_path / "absent")
    with pytest.raises((ValueError, FileNotFoundError), match="absent"):
        augmentation.prepare()


def repetition(image):
    """The share of a picture's edges that its strongest wave makes up, of those with at least four crests."""
    grey = np.asarray(image, float).mean(2)
    crests = np.hypot(*np.meshgrid(*[np.fft.fftfreq(len(grey), 1 / len(grey))] * 2))
    power = (crests * np.abs(np.fft.fft2(grey * np.outer(*[np.hanning(len(grey))] * 2))))[crests >= 4] ** 2
    return power.max() / power.sum()


def test_some_of_the_generated_backgrounds_repeat_a_pattern():
    rng, painters = np.random.default_rng(0), pictures._COLLECTIONS["backgrounds"][1]
    scores = {paint: np.median([repetition(paint(rng)) for _ in range(15)]) for paint in painters}
    del scores[textures.clouds]  # They are made of waves.
    assert scores.pop(textures.tiles) > 1.5 * max(scores.values())
