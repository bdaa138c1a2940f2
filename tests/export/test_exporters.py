"""Our networks go through PyTorch's exporters by themselves, for those who follow SB3's recipes."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_visgen import CNSNExtractor, DrQ, DrQv2, VisGenExtractor
from sb3_visgen.extractors.growth import CNSNGrowth
from tests.support.models import FRAMES, extractor_kwargs, pixel_model


class Everything(th.nn.Module):
    """One export of all costs less than one of each."""

    def __init__(self):
        super().__init__()
        self.extractors = th.nn.ModuleList(
            [
                CNSNExtractor(FRAMES, features_dim=4, cnsn={"n_gates": 2}, randomization=True, batch_norm=True, dropout=0.1),
                VisGenExtractor(FRAMES, "impala_pooled", 4, spectral_norm=True),
            ]
        )
        self.frozen = VisGenExtractor(spaces.Box(0, 255, (6, 16, 16), np.uint8), "resnet18", 4, pretrained=False)
        kwargs = extractor_kwargs(CNSNExtractor, cnsn={"batch_norm": False})
        self.policies = th.nn.ModuleList(
            [pixel_model(DrQ).policy, pixel_model(DrQv2, augmentation={"crop": {"size": 20}}, policy_kwargs=kwargs).policy]
        )

        for module in self.modules():
            if isinstance(module, CNSNGrowth):
                module.running_strength.fill_(0.5)

    def forward(self, images):
        stack = th.cat([images[:, :, :16, :16], images[:, :, -16:, -16:]], dim=1)
        parts = [extractor(images / 255) for extractor in self.extractors] + [self.frozen(stack / 255)]
        return th.cat(parts + [policy(images, deterministic=True) for policy in self.policies], dim=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", ["trace", "onnx", "export"])
def test_with_a_free_batch_size(exporter, require, tmp_path):
    require("timm"), require("onnxscript")
    module, example, path = Everything().eval(), (255 * th.rand(2, *FRAMES.shape),), tmp_path / "model.onnx"

    def under_onnxruntime(images):
        return th.tensor(require("onnxruntime").InferenceSession(path).run(None, {"images": images.numpy()})[0])

    if exporter == "trace":
        th.jit.save(th.jit.trace(module, example, check_trace=False), file := io.BytesIO())
        exported = [th.jit.load(io.BytesIO(file.getvalue()))]
    elif exporter == "onnx":
        th.onnx.export(module, example, path, input_names=["images"], dynamic_axes={"images": {0: "batch"}}, dynamo=False)
        exported = [under_onnxruntime]
    else:
        program = th.export.export(module, example, dynamic_shapes=[{0: th.export.Dim("batch")}])
        th.onnx.export(program, f=path, dynamo=True, verbose=False)
        exported = [program.module(), under_onnxruntime]
    for run in exported:
        for images in (255 * th.rand(n, *FRAMES.shape) for n in (1, 5)):
            th.testing.assert_close(run(images), module(images), atol=1e-4, rtol=1e-3)
