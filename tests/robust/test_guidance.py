import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.guidance import Guidance
from sb3_visgen.robust.loss import ImitationLoss, mean_root
from sb3_visgen.robust.outputs import Context

SPEC = ObservationSpec.infer(spaces.Box(0, 255, (3, 8, 8), np.uint8), image_keys=["observation"])


def guidance_of(module, clean):
    agent = as_agent(module).with_front_end(SPEC, align=False)
    loss = ImitationLoss(as_agent(module).outputs(clean, Context()), None, False)
    return agent, Guidance(agent, loss, th.float32, clean, Context())


def test_a_sample_with_a_large_error_teaches_no_more_than_one_with_a_small_one():
    errors = th.tensor([0.1, 10.0], requires_grad=True)
    mean_root(errors.square(), 1e-6).backward()
    th.testing.assert_close(errors.grad, th.tensor([0.5, 0.5]), atol=1e-3, rtol=0)


def test_the_features_guide_where_the_action_says_nothing_and_only_at_pixels_that_the_policy_reads():
    th.manual_seed(0)
    module, clean = nn.Sequential(nn.Conv2d(3, 4, 1, 2), nn.Flatten(), nn.Linear(64, 2)), 255 * th.rand(16, 3, 8, 8)
    nn.init.zeros_(module[2].weight)
    agent, guidance = guidance_of(module, clean)
    repaired = (clean + 20).requires_grad_()
    loss = guidance(clean, Context(), {"observation": repaired})
    loss.backward()

    features, wanted = module[:2](repaired), module[:2](clean)
    errors = (features - wanted).square().mean(1) / (wanted.var(0, correction=0).mean() + 0.01 * wanted.square().mean())
    th.testing.assert_close(loss, 0.3 * (errors + 1e-3).sqrt().mean() + 0.06 * 0.1)
    assert repaired.grad[:, :, ::2, ::2].all() and not repaired.grad[:, :, 1::2].any()
    assert all(weights.grad is None and weights.requires_grad for weights in agent.network.parameters())


def test_a_policy_with_no_linear_layer_guides_by_its_actions():
    th.manual_seed(0)
    clean = 255 * th.rand(16, 3, 8, 8)
    _, guidance = guidance_of(nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten()), clean)
    losses = [guidance(clean, Context(), {"observation": clean + error}) for error in (0, 30, 90)]
    assert losses[0] < losses[1] < losses[2]
