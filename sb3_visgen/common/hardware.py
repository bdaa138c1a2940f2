"""What the processor can do."""

import torch as th


def has_fast_bfloat16(device: th.device) -> bool:
    """Whether this is a CPU with instructions for it. On others, a convolution in bfloat16 can take ten times as long."""
    return device.type == "cpu" and (th.cpu._is_avx512_bf16_supported() or th.cpu._is_amx_tile_supported())
