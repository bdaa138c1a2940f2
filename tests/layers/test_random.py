import numpy as np
import pytest
import torch as th
import torch.nn.functional as F

from sb3_visgen.layers import RandomConv, RandomDiagonal


def held(layer, n=1):
    layer.weight = layer.sample(n)
    return layer


@pytest.mark.parametrize(
    ("options", "std"),
    [({}, (2 / 54) ** 0.5), ({"kernel_fans": False}, (2 / 6) ** 0.5), ({"kernel_size": 5}, (2 / 150) ** 0.5)],
)
def test_xavier_deviation(options, std):
    weights = RandomConv(rng=np.random.default_rng(0), **options).sample(500)
    assert weights.std().item() == pytest.approx(std, rel=0.02)
    assert abs(weights.mean()) < 0.01


@pytest.mark.parametrize("n_kernels", [1, 2, 4])
def test_frames_share_a_kernel_and_never_mix(n_kernels):
    layer, x = held(RandomConv(), n_kernels), th.rand(4, 9, 8, 10)
    out = layer(x)
    for row in range(4):
        for frame in (slice(0, 3), slice(3, 6), slice(6, 9)):
            th.testing.assert_close(out[row, frame], F.conv2d(x[row, frame], layer.weight[row % n_kernels], padding=1))


def test_mask_and_depth_stay_clean():
    x = th.rand(2, 8, 10, 10)
    changed = held(RandomConv(mask=(1, 2, 3, 4), kept_channels=1))(x) != x
    expected = th.ones_like(changed)
    expected[:, [3, 7]] = False
    expected[:, :, 1:4, 2:6] = False
    assert th.equal(changed, expected)


def test_residual():
    x = th.rand(2, 3, 6, 6)
    plain, residual = (held(RandomConv(residual=flag, rng=np.random.default_rng(0))) for flag in (False, True))
    th.testing.assert_close(residual(x), x + plain(x))


@pytest.mark.parametrize(("layer", "x"), [(RandomConv(), th.rand(1, 3, 4, 4)), (RandomDiagonal(3), th.rand(1, 3))])
def test_alone_it_draws_in_training_only_and_stores_nothing(layer, x):
    layer.rng = np.random.default_rng(0)
    assert np.mean([layer(x) is x for _ in range(1000)]) == pytest.approx(0.1, abs=0.03)
    assert layer.eval()(x) is x
    assert not th.equal(held(layer)(x), x)
    assert not layer.state_dict()


def test_diagonal():
    factors = held(RandomDiagonal(2000))(th.full((2, 2000), -2.0)) / -2
    assert th.equal(factors[0], factors[1])
    assert 0.8 <= factors.min() < 0.81 and 1.19 < factors.max() <= 1.2


@pytest.mark.parametrize(
    ("options", "message"), [({"kernel_size": 4}, "odd"), ({"mask": (1, 2)}, "top, left"), ({"clean_prob": 2}, "clean_prob")]
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        RandomConv(**options)
