"""A network that tells how the camera has turned, moved or zoomed, so that a frame can be put back in its place."""

from typing import Any

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.augmentations.base import change_rows
from sb3_visgen.augmentations.geometric import pixel_places
from sb3_visgen.devices import is_exported
from sb3_visgen.robust.edges import Edges

# Each look samples a square of so many pixels.
_SIDE = 32
# How far each look reaches from the centre, and how large its corrections are. In training, a moved frame has an
# invented border that would give its movement away, so the first look keeps to a disc that the border seldom enters.
_REACH, _STEP = (0.7, 0.9, 0.9), (1.0, 0.3, 0.3)
# A smaller move is never undone. It is in half sides, and about a pixel of 64.
_LEAST_MOVE = 0.03
# The edges then vary about as much as the colours do.
_EDGE_SCALE = 0.25


def apply_pose(pose: th.Tensor, places: th.Tensor) -> th.Tensor:
    """
    Where the moved frame shows what belongs at ``places``.

    :param pose: As (batch, 4): the cosine and sine of the roll, each times the zoom, and the shift in x and y
    """
    (cos, sin, right, down), (x, y) = pose[:, :, None, None].unbind(1), places.unbind(1)
    return th.stack([cos * x - sin * y + right, sin * x + cos * y + down], dim=1)


def _chain(pose: th.Tensor, correction: th.Tensor) -> th.Tensor:
    """The pose that applies ``correction``, and then ``pose``."""
    (cos, sin, right, down), (a, b, x, y) = pose.unbind(1), correction.unbind(1)
    return th.stack([cos * a - sin * b, sin * a + cos * b, cos * x - sin * y + right, sin * x + cos * y + down], dim=1)


def _estimator(n_planes: int) -> nn.Sequential:
    """With plain ReLUs and no normalisation, most units of the later looks die early in training."""
    layers: list[nn.Module] = [nn.Conv2d(n_planes, 16, 4, 2, 1), nn.Conv2d(16, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, 2, 1)]
    layers.append(nn.Sequential(nn.Flatten(), nn.Linear(32 * (_SIDE // 8) ** 2, 128), nn.LayerNorm(128)))
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.LeakyReLU(0.1))), nn.Linear(128, 4))


class FrameAlignment(nn.Module):
    """
    Takes three looks at a frame. Each sees it as the earlier ones have aligned it, and estimates what is left.

    :param sees_edges: Whether they get the frame's fine edges beside its colours. Those stay in place in a new look.
    """

    places: th.Tensor
    extent: th.Tensor
    windows: th.Tensor
    outlines: th.Tensor
    unmoved: th.Tensor
    least_move: th.Tensor

    def __init__(self, n_colors: int, height: int, width: int, sees_edges: bool = True) -> None:
        super().__init__()
        self._pooling = max(round(min(height, width) / 40), 1)
        extent, square = th.tensor([width, height]).view(1, 2, 1, 1) / min(height, width), pixel_places(_SIDE, _SIDE)
        disc = (square.norm(dim=1, keepdim=True) < 1).float()
        constants = {
            "places": pixel_places(height, width),
            "extent": extent,
            "windows": th.stack([square * reach * (extent if index else 1) for index, reach in enumerate(_REACH)]),
            "outlines": th.stack([disc, *[th.ones_like(disc)] * (len(_REACH) - 1)]),
            "unmoved": th.tensor([[1.0, 0.0, 0.0, 0.0]]),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        self.register_buffer("least_move", th.tensor(_LEAST_MOVE))
        self.contrast = Edges(height, width) if sees_edges else None
        self.looks = nn.ModuleList(_estimator(n_colors + sees_edges) for _ in _REACH)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Untrained, it moves nothing."""
        for layer in self.looks.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.reset_parameters()
            if isinstance(layer, nn.Linear) and layer.out_features == 4:
                nn.init.zeros_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, colors: th.Tensor) -> list[th.Tensor]:
        """The pose after each look, of frames in [0, 1] as (batch, colours, height, width)."""
        planes = colors.float()
        if self.contrast is not None:
            planes = th.cat([planes, _EDGE_SCALE * self.contrast(planes)[:, :1]], dim=1)
        small = F.avg_pool2d(planes, self._pooling)
        pose, poses = self.unmoved.expand(colors.shape[0], -1), []
        for index, look in enumerate(self.looks):
            grid = apply_pose(pose, self.windows[index]) / self.extent
            seen = (grid.abs().amax(1, keepdim=True) < 1) * self.outlines[index]
            view = F.grid_sample(small, grid.permute(0, 2, 3, 1), padding_mode="zeros", align_corners=False)
            view = (view - (view * seen).sum((2, 3), keepdim=True) / (seen.sum((2, 3), keepdim=True) + 1)) * seen
            view = view / (view.square().mean((1, 2, 3), keepdim=True) + 1e-4).sqrt()
            change = look(view.contiguous(memory_format=th.channels_last)).float() * _STEP[index]
            poses.append(_chain(pose, self.unmoved + th.cat([change[:, :2], 0.3 * change[:, 2:]], dim=1)))
            pose = poses[-1].detach()
        return poses

    def size_of(self, pose: th.Tensor) -> th.Tensor:
        """How far each pose moves a frame, in half sides, as (batch, 1)."""
        change = pose - self.unmoved
        return (change[:, 2:].square().sum(1, keepdim=True) + change[:, :2].square().sum(1, keepdim=True) / 2).sqrt()

    def allow_for(self, error: th.Tensor) -> None:
        """From now on, an estimate of a smaller size than this counts as no move."""
        self.least_move.copy_(error.clamp(min=_LEAST_MOVE))

    def settled(self, pose: th.Tensor) -> th.Tensor:
        """No move in place of one that is about as small as its own error, since moving a frame blurs it."""
        return th.where(self.size_of(pose) < self.least_move, self.unmoved, pose)

    def undo(self, planes: th.Tensor, pose: th.Tensor, mode: str = "bilinear") -> th.Tensor:
        """Move all channels back. What the moved camera did not see becomes 0."""

        def move(planes: th.Tensor, pose: th.Tensor) -> th.Tensor:
            grid = (apply_pose(pose, self.places) / self.extent).permute(0, 2, 3, 1)
            return F.grid_sample(planes, grid, mode, "zeros", align_corners=False)

        planes = planes.float()
        if is_exported() or not planes.is_cpu:
            return move(planes, pose)
        return change_rows((pose != self.unmoved).any(1), move, (planes, pose), planes)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.setdefault(f"{prefix}least_move", th.tensor(_LEAST_MOVE))  # Version 0.1.0 did not store it.
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state["_buffers"].setdefault("least_move", state["_buffers"]["unmoved"].new_tensor(_LEAST_MOVE))
        state["_modules"].setdefault("contrast", None)
        super().__setstate__(state)
