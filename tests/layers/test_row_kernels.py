import pytest
import torch as th
import torch.nn.functional as F

from sb3_visgen.layers.row_kernels import convolve_rows


@pytest.mark.parametrize(("shape", "side"), [((5, 2, 3, 9, 12), 3), ((3, 1, 4, 7, 7), 5), ((21, 3, 3, 66, 66), 3)])
def test_each_row_gets_the_convolution_of_its_own_kernel(shape, side):
    th.manual_seed(0)
    x, kernels = th.randn(shape, dtype=th.float64), th.randn(shape[0], shape[2], shape[2], side, side, dtype=th.float64)
    th.testing.assert_close(convolve_rows(x, kernels), th.stack(list(map(F.conv2d, x, kernels))))
