"""CNSN as its paper writes it."""

import torch as th

from sb3_visgen.layers import CNSN


def mean_std(x, eps):
    return x.mean((2, 3), keepdim=True), (x.var((2, 3), keepdim=True) + eps).sqrt()


def literal_cross_norm(x, box, partners):
    """Equations 1 and 3."""
    style = x[partners] if box is None else x[partners][:, :, box[0, 0] : box[0, 1], box[1, 0] : box[1, 1]]
    (mean, std), (style_mean, style_std) = mean_std(x, 1e-5), mean_std(style, 1e-5)
    return style_std * (x - mean) / std + style_mean


def literal_self_norm(x, layer):
    """Equation 2."""
    mean, std = mean_std(x, 1e-12)
    gates = []
    for gate in layer.gates:
        logits = gate.weight[0] * mean[..., 0, 0] + gate.weight[1] * std[..., 0, 0]
        gates.append((2 * logits.sigmoid() if gate.norm is None else gate.norm(logits).sigmoid())[..., None, None])
    return gates[0] * std * (x - mean) / std + gates[-1] * mean


def literal(x, layer):
    if layer.cross_norm is not None and (styles := layer.cross_norm._draw(x)):
        x = literal_cross_norm(x, styles.box, styles.partners) if styles.active is None or styles.active else x
    return x if layer.self_norm is None else literal_self_norm(x, layer.self_norm)


def make_layer(**kwargs):
    th.manual_seed(0)
    layer = CNSN(4, **kwargs)
    for parameter in layer.parameters():
        parameter.data.add_(0.3 * th.randn_like(parameter))
    return layer


def outputs_and_gradients(function, layer, x, weights):
    x = x.clone().requires_grad_()
    out = function(x)
    return [out, *th.autograd.grad((out * weights).sum(), [x, *layer.parameters()])]


OPTIONS = [{}, {"crop": False}, {"n_gates": 2}, {"batch_norm": False}, {"cross_norm": False}, {"self_norm": False}]
