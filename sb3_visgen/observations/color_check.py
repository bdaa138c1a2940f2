"""Notice images whose values do not agree with their space."""

import numpy as np
import torch as th

from sb3_visgen.observations.image import ImageSpec, ValueRange, is_byte_image

# Noise may carry colours past black or white. Only other units carry them this far, as a share of the range.
_OVERSHOOT = 0.9


class ColorCheck:
    """Call it with each batch of one image. It raises if the colours would all become black or white."""

    def __init__(self, image: ImageSpec, value_range: ValueRange) -> None:
        self._image, self._value_range = image, value_range
        self._has_been_bright = False

    def __call__(self, images: th.Tensor) -> None:
        image = self._image
        planes = image.to_planes(images.detach().float())
        colors = planes if image.is_all_color else planes[:, image.is_color().flatten()]
        low, high = (end.item() for end in colors.aminmax())
        if np.isnan(low):
            raise ValueError(f"The colours of {image.key!r} hold NaN. SB3's VecCheckNan finds the step that gives it.")
        black, white = self._value_range
        slack = _OVERSHOOT * (white - black)
        if not min(black - slack, 0) <= low <= high <= white + slack:  # RecurrentPPO pads with 0.
            fix = "Keep the policy's `normalize_images` on" if is_byte_image(image.space) else "Set `value_range`"
            raise ValueError(
                f"The colours of {image.key!r} should lie between {black:g} and {white:g}, but go from {low:g} to {high:g}. "
                f"{fix}, or make the env's values agree with its space."
            )
        self._has_been_bright |= high > 1
        is_dim = white == 255 and image.value_range is None and not self._has_been_bright
        if is_dim and not th.equal(colors, colors.round()):
            raise ValueError(
                f"{image.key!r} is declared up to 255, but its colours lie between 0 and 1. "
                "Set `value_range` to (0, 1) if 1 is white, and else to (0, 255)."
            )
