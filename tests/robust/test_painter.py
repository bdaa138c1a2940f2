import pytest
import torch as th
import torch.nn.functional as F

from sb3_visgen.robust.painter import EdgePainter, Painter, _gather, _spread


def test_gathering_is_torch_s_unshuffle_with_the_colours_last_and_spreading_undoes_it():
    x = th.rand(2, 3, 6, 8)
    wanted = F.pixel_unshuffle(x, 2).unflatten(1, (3, 4)).transpose(1, 2).flatten(1, 2)
    assert th.equal(_gather(x), wanted) and th.equal(_spread(_gather(x)), x)


@pytest.mark.parametrize("shape", [(1, 3, 5), (3, 84, 84), (3, 37, 50), (3, 101, 210)])
@pytest.mark.parametrize("shown", ["own", "scenery"])
def test_its_gates_give_each_pixel_of_the_frame_or_of_the_scenery_at_any_size(shape, shown):
    painter, frames, known = EdgePainter(*shape), th.rand(2, *shape), th.rand(5, *shape)
    painter.learn_scenery(known)
    with th.no_grad():
        for head, bias in zip(painter.heads, [-9, 9 if shown == "scenery" else -9, 0, 0], strict=True):
            head.weight.zero_()
            head.bias.fill_(bias)
        wanted = frames if shown == "own" else known.sort(0).values[2].expand_as(frames)
        th.testing.assert_close(painter(frames), wanted)


def test_it_keeps_the_scenery_with_which_it_has_learned():
    painter = Painter(3, 8, 8)
    for shade in (0.25, 0.75):
        painter.learn_scenery(th.full((3, 3, 8, 8), shade))
    assert (painter.scenery == 0.25).all()


def test_a_far_corner_bears_on_a_pixel_and_large_frames_need_few_more_weights():
    th.manual_seed(0)
    painter, frames = Painter(3, 224, 224), th.rand(1, 3, 224, 224, requires_grad=True)
    painter(frames)[0, :, 0, 0].sum().backward()
    assert frames.grad[0, :, -8:, -8:].any()
    assert sum(weights.numel() for weights in painter.parameters()) < 700_000
