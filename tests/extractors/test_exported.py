"""What comes before the backbone is exported with a free batch size."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_visgen import FrontEndExtractor
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.extractors.image_input import ImageInput
from sb3_visgen.observations.spec import ObservationSpec

SPACE = spaces.Dict(
    rgbd=spaces.Box(0, np.inf, (2, 18, 44, 4)),
    grey=spaces.Box(-1, 1, (18, 44)),
    depth=spaces.Box(0, np.inf, (18, 44, 1)),
    ids=spaces.Box(0, 9, (18, 44), np.int32),
)
LAYOUT = {"value_range": {"rgbd": (0, 2)}}


class Planes(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 1)
        spec = [{"crop": {"size": 16, "n_views": 2}}, "shift", {"background": {"mask": "ids"}}, "greyout"]
        self.augmenter = ObservationAugmenter(
            ObservationSpec.infer(space, **LAYOUT), spec, np.random.default_rng(0), may_crop=True
        )
        shapes = ObservationSpec.infer(self.augmenter.output_space, **LAYOUT).images
        self.layouts = th.nn.ModuleDict({key: ImageInput(shape) for key, shape in shapes.items()})

    def forward(self, observations):
        return th.cat([self.layouts[key](x).flatten(1) for key, x in self.augmenter(observations).items()], dim=1)


class Features(th.nn.Module):
    def __init__(self, align):
        super().__init__()
        self.extractor = FrontEndExtractor(SPACE, Planes, observation_layout=LAYOUT, align_frames=align)
        for front_end in self.extractor.front_ends if align else ():
            for look in front_end.alignment.looks:
                th.nn.init.normal_(look[-1].weight, std=0.05)  # Untrained, it would move nothing.

    def forward(self, first, second, third, fourth):
        return self.extractor(dict(zip(SPACE, (first, second, third, fourth), strict=True)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", ["trace", "export", "onnx", "onnx_dynamo"])
# Resampling noise magnifies the rounding error of a pose. 1e-3 is a quarter of one grey level.
@pytest.mark.parametrize(("align", "atol"), [(False, 1e-5), (True, 1e-3)])
def test_the_front_end_the_augmenter_and_the_layout_export(align, atol, exporter, require, tmp_path):
    th.manual_seed(0)
    module, inputs = Features(align).eval(), [th.rand(5, *entry.shape) for entry in SPACE.values()]
    inputs[list(SPACE).index("depth")][:, 9] = th.inf
    examples, free = tuple(x[:2].clone() for x in inputs), [{0: th.export.Dim.DYNAMIC}] * len(inputs)
    if exporter == "trace":
        th.jit.save(th.jit.trace(module, examples), file := io.BytesIO())
        output = th.jit.load(io.BytesIO(file.getvalue()))(*inputs)
    elif exporter == "export":
        output = th.export.export(module, examples, dynamic_shapes=free).module()(*inputs)
    else:
        options = {"dynamic_axes": {key: {0: "batch"} for key in SPACE}, "dynamo": False}
        if exporter == "onnx_dynamo":
            require("onnxscript")
            options = {"dynamic_shapes": free, "dynamo": True}
        th.onnx.export(module, examples, tmp_path / "model.onnx", input_names=list(SPACE), **options)
        session = require("onnxruntime").InferenceSession(tmp_path / "model.onnx")
        output = session.run(None, {key: x.numpy() for key, x in zip(SPACE, inputs, strict=True)})[0]
    th.testing.assert_close(th.as_tensor(output), module(*inputs), atol=atol, rtol=1e-3)
