import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_visgen.optimizers.soap import Soap


def test_steps_are_adams_in_the_eigenbasis_of_the_gradients():
    rng = np.random.default_rng(0)
    expected, gradients = rng.normal(size=16), rng.normal(size=(60, 4, 4)) @ rng.normal(size=(4, 4))
    weight = nn.Parameter(th.tensor(expected).view(4, 1, 2, 2))
    soap, scale = Soap([weight]), np.sqrt(np.mean(expected**2))
    momentum, variance, basis = np.zeros(16), np.zeros(16), np.eye(16)
    for t, gradient in enumerate(gradients, 1):
        weight.grad = th.tensor(gradient).view_as(weight)
        soap.step(1e-3)
        if t in (1, 26, 51):
            left = sum(0.99 ** (t - k) * g @ g.T for k, g in enumerate(gradients[:t], 1))
            right = sum(0.99 ** (t - k) * g.T @ g for k, g in enumerate(gradients[:t], 1))
            covariance, basis = basis @ np.diag(variance) @ basis.T, np.kron(np.linalg.svd(left)[0], np.linalg.svd(right)[0])
            variance = np.diag(basis.T @ covariance @ basis)
        momentum = 0.9 * momentum + 0.1 * gradient.ravel()
        variance = 0.99 * variance + 0.01 * (basis.T @ gradient.ravel()) ** 2
        spread = np.sqrt(variance / (1 - 0.99**t))
        step = basis @ (basis.T @ momentum / (1 - 0.9**t) / (spread + 0.01 * spread.mean()))
        expected = expected - 0.05 * scale * min(t / 20, 1) * step
        np.testing.assert_allclose(weight.detach().flatten(), expected, atol=1e-8)


def fit(conv, images, wanted, step):
    for index in range(200):
        conv.zero_grad()
        loss = (conv(images) - wanted).square().mean()
        loss.backward()
        step(1 - index / 200)
    return loss.item()


def test_learns_faint_detail_that_adam_misses():
    th.manual_seed(0)
    detail = th.randn(256, 3, 4, 4)
    images, wanted = th.randn(256, 1, 1, 1) + 0.03 * detail, 0.03 * nn.Conv2d(3, 8, 4, bias=False)(detail).detach()

    def adams_loss(rate):
        optimizer = th.optim.Adam((conv := nn.Conv2d(3, 8, 4, bias=False)).parameters())
        return fit(conv, images, wanted, lambda share: (optimizer.param_groups[0].update(lr=rate * share), optimizer.step()))

    soap = Soap((conv := nn.Conv2d(3, 8, 4, bias=False)).parameters())
    assert fit(conv, images, wanted, lambda share: soap.step(1e-3 * share)) < 0.2 * min(map(adams_loss, (1e-3, 4e-3)))


def test_weights_stay_in_directions_that_the_images_never_take():
    th.manual_seed(0)
    conv, grey = nn.Conv2d(2, 8, 3, bias=False), th.randn(64, 1, 5, 5).repeat(1, 2, 1, 1)
    before, soap = conv.weight.detach().clone(), Soap(conv.parameters())
    fit(conv, grey, th.randn(64, 8, 3, 3), lambda share: soap.step(1e-3 * share))
    change = conv.weight.detach() - before
    assert (change[:, 0] - change[:, 1]).norm() < 0.01 * change.norm()


@pytest.mark.parametrize("shape", [(4, 3, 3, 3), (4, 80, 3, 3), (700, 700, 1, 1)])
def test_only_convolutions_with_a_gradient_move_even_from_zero(shape):
    moving, stuck, frozen = (nn.Parameter(th.zeros(shape).to(memory_format=th.channels_last)) for _ in range(3))
    bias = nn.Parameter(th.zeros(4))
    moving.grad, stuck.grad, bias.grad = (gradient := th.randn(shape)).clone(), th.zeros(shape), th.ones(4)
    Soap([moving, stuck, frozen, bias]).step(1e-3)
    assert (moving * gradient).sum() < 0 and moving.grad is None
    assert not stuck.any() and not frozen.any() and not bias.any() and bias.grad is not None
