"""Convolve each row of a batch with a kernel of its own."""

import torch as th

# Patches are made for a few rows at a time: as many as stay in a CPU's cache, or as a small GPU has room for.
_CPU_CHUNK_BYTES, _GPU_CHUNK_BYTES = 1 << 22, 1 << 28


def convolve_rows(padded: th.Tensor, kernels: th.Tensor) -> th.Tensor:
    """
    A product of matrices for each row. On the CPU, that is up to twice as fast as a convolution with a group for each row.

    :param padded: (batch, frames, channels, height, width), with the border that the kernels take off
    :param kernels: (batch, channels, channels, side, side)
    """
    bytes_per_row = padded.shape[1:].numel() * padded.element_size() * kernels.shape[-1] ** 2
    n_rows = max((_CPU_CHUNK_BYTES if padded.is_cpu else _GPU_CHUNK_BYTES) // bytes_per_row, 1)
    if len(padded) <= n_rows:
        return _multiply(padded, kernels)
    return th.cat([_multiply(*chunk) for chunk in zip(padded.split(n_rows), kernels.split(n_rows), strict=True)])


def _multiply(padded: th.Tensor, kernels: th.Tensor) -> th.Tensor:
    side = kernels.shape[-1]
    # (batch, frames, channels, side, side, height, width)
    patches = padded.unfold(3, side, 1).unfold(4, side, 1).permute(0, 1, 2, 5, 6, 3, 4)
    products = kernels.flatten(2)[:, None] @ patches.flatten(2, 4).flatten(3)
    return products.unflatten(3, patches.shape[5:])
