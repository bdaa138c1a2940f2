import copy

import numpy as np
import pytest
import torch as th
import torch.nn.functional as F

from sb3_visgen.layers import CNSN, CrossNorm, SelfNorm
from sb3_visgen.layers.cnsn import draw_box
from tests.support.cnsn_formulas import (
    OPTIONS,
    literal,
    literal_cross_norm,
    literal_self_norm,
    make_layer,
    outputs_and_gradients,
)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("dtype", "spread", "tolerance"), [(th.float64, 1.0, 1e-11), (th.float32, 1.0, 3e-5), (th.float32, 1e-3, 2e-3)]
)
@pytest.mark.parametrize("in_chunks", [False, True])
def test_values_and_gradients_equal_the_formulas(options, dtype, spread, tolerance, in_chunks, monkeypatch):
    layer = make_layer(**options).to(dtype)
    reference = copy.deepcopy(layer).double()
    x = (3 * th.randn(8, 4, 1, 1) + spread * th.randn(8, 4, 13, 17)).to(dtype)
    if in_chunks:  # As a large batch is: channels-last, and here in chunks of 3, 3 and 2 rows
        monkeypatch.setattr("sb3_visgen.layers.restyle._CHUNK_BYTES", x[:3].nbytes)
        x = x.contiguous(memory_format=th.channels_last)
    weights = th.randn_like(x)
    actual = outputs_and_gradients(layer, layer, x, weights)
    expected = outputs_and_gradients(lambda x: literal(x, reference), reference, x.double(), weights.double())
    for got, want in zip(actual, expected, strict=True):
        # The floor is for the gate's weights, whose gradient BatchNorm cancels to almost nothing on flat maps.
        assert (got - want).norm() <= tolerance * max(want.norm(), 0.1)
    for (name, got), want in zip(layer.named_buffers(), reference.buffers(), strict=True):
        if "running" in name:
            th.testing.assert_close(got.double(), want, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_second_derivative_equals_the_formulas(options, monkeypatch):
    monkeypatch.setattr("sb3_visgen.layers.restyle._CHUNK_BYTES", 4000)
    layer = make_layer(**options).double()
    reference = copy.deepcopy(layer)
    x, direction = th.randn(2, 6, 4, 7, 7, dtype=th.float64)
    products = [
        th.autograd.functional.vhp(lambda x, function=function: function(x).sin().sum(), x, direction)[1]
        for function in (layer, lambda x: literal(x, reference))
    ]
    th.testing.assert_close(*products)


def test_a_flat_map_beside_others_has_the_formulas_gradient():
    layer = make_layer()
    reference = copy.deepcopy(layer).double()
    x, weights = th.randn(2, 8, 4, 39, 39)
    x[:4] = th.randn(4, 4, 1, 1)
    got = outputs_and_gradients(layer, layer, x, weights)[1]
    want = outputs_and_gradients(lambda x: literal(x, reference), reference, x.double(), weights.double())[1]
    assert (got - want).norm() < 1e-4 * want.norm()


def test_layers_work_alone():
    x = th.randn(8, 4, 9, 9)
    cross_norm, self_norm = CrossNorm(), SelfNorm(4)
    twin = copy.deepcopy(cross_norm)
    for _ in range(5):
        th.testing.assert_close(cross_norm(x), literal_cross_norm(x, *twin._draw(x)[:2]))
    assert cross_norm.eval()(x) is x
    th.testing.assert_close(self_norm(x), literal_self_norm(x, self_norm))
    th.testing.assert_close(self_norm.eval()(x), literal_self_norm(x, self_norm))


def test_uncropped_cross_norm_permutes_the_statistics():
    x = th.randn(16, 1, 9, 9) + th.arange(16.0).view(-1, 1, 1, 1)
    before, after = x.mean((1, 2, 3)), CrossNorm(crop=False)(x).mean((1, 2, 3))
    assert not th.allclose(before, after)
    th.testing.assert_close(before.sort().values, after.sort().values)


def test_probability():
    layer, x = CrossNorm(p=0.3, rng=np.random.default_rng(0)), th.randn(2, 1, 4, 4)
    assert np.mean([layer(x) is not x for _ in range(1000)]) == pytest.approx(0.3, abs=0.05)


def test_boxes_cover_a_tenth_and_vary():
    rng = np.random.default_rng(0)
    shares = np.array([draw_box(20, 30, rng, th.device("cpu")).diff().prod().item() / 600 for _ in range(500)])
    assert 0.1 < shares.min() < 0.15 and 0.7 < shares.max() <= 1


@pytest.mark.parametrize("shape", [(4, 4, 1, 1), (4, 4, 2, 2), (4, 4, 1, 9), (1, 4, 6, 6)])
@pytest.mark.parametrize("fill", [th.zeros, th.ones, th.randn])
def test_flat_tiny_and_single_maps_have_finite_gradients(shape, fill):
    layer, x = make_layer(), fill(shape)
    assert all(tensor.isfinite().all() for tensor in outputs_and_gradients(layer, layer, x, th.randn(shape)))


def test_a_batch_of_one_leaves_running_statistics():
    layer = SelfNorm(4)
    layer(th.randn(1, 4, 5, 5))
    assert not layer.gates[0].norm.running_mean.any()


def test_plain_gate_starts_as_the_identity():
    x = th.randn(3, 4, 5, 5)
    th.testing.assert_close(SelfNorm(4, batch_norm=False)(x), x)


def test_autocast():
    layer, x, kernel = make_layer(), th.randn(8, 4, 12, 12), th.randn(4, 4, 3, 3, requires_grad=True)
    expected = copy.deepcopy(layer)(F.conv2d(x, kernel))
    with th.autocast("cpu", th.bfloat16):
        out = layer(F.conv2d(x, kernel))
    out.square().sum().backward()
    assert out.dtype == th.bfloat16 and kernel.grad.isfinite().all()
    assert (out - expected).norm() < 0.03 * expected.norm()


def test_the_incoming_gradient_is_not_overwritten():
    x, grad = th.randn(4, 4, 6, 6, requires_grad=True), th.randn(4, 4, 6, 6)
    before = grad.clone()
    make_layer()(x).backward(grad)
    assert th.equal(grad, before)


def test_bad_input():
    with pytest.raises(ValueError, match="`p` must be a number in"):
        CrossNorm(p=2)
    with pytest.raises(ValueError, match="built for 4 channels, but got 3"):
        SelfNorm(4)(th.randn(2, 3, 5, 5))
    with pytest.raises(ValueError, match="batch, channels, height, width"):
        CNSN(4)(th.randn(2, 4))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_acting_without_a_gradient_gives_the_same_values(options):
    layer, x = make_layer(**options).eval(), th.randn(2, 4, 13, 17)
    expected = layer(x)
    with th.no_grad():
        assert th.equal(layer(x), expected)
