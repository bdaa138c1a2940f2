"""Small agents that are not SB3's, and recordings whose frames tell where they come from."""

import av
import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_visgen.adapters.statistics import find_statistics
from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.distillation.recorded.opening import open_episodes
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.agent import as_agent
from tests.support.models import IMAGE

QUICK = dict(gradient_steps=4, batch_size=8, n_states=40, n_eval_episodes=0, progress_bar=False)


def frames(n=24, shape=(3, 36, 36), seed=0):
    return np.random.default_rng(seed).integers(256, size=(n, *shape), dtype=np.uint8)


def numbered(numbers, shape=(3, 36, 36)):
    """Frames of one grey each."""
    return np.stack([np.full(shape, number, np.uint8) for number in numbers])


def read_all(recordings, model=None, vec_normalize=None, n_states=1000, **layout):
    """All observations as the model would be trained on them, the lengths of their episodes, and their spec."""
    agent = None if model is None else as_agent(model)
    statistics = find_statistics(agent and sb3_model(agent), vec_normalize)
    episodes, spec = open_episodes(recordings, agent, statistics, layout, n_states)
    return episodes.read(np.arange(len(episodes))), episodes.lengths.tolist(), spec


def with_front_end(model, space=IMAGE, align=False):
    """An untrained one, which changes each frame a lot. An SB3 model is changed in place."""
    agent, spec = as_agent(model), ObservationSpec.infer(space)
    agent.connect(spec)
    agent = agent.with_front_end(spec, align)
    agent.finish()
    return agent.model


def write_video(path, pictures, codec="mpeg4"):
    path.parent.mkdir(exist_ok=True, parents=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, width=pictures.shape[2], height=pictures.shape[1])
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return path


class Net(nn.Module):
    """Scores three actions from images of (3, 36, 36) and 0 to 255."""

    def __init__(self, n_outputs=3):
        super().__init__()
        self.policy = nn.Sequential(nn.Conv2d(3, 4, 6, 6), nn.ReLU(), nn.Flatten())
        self.head = nn.Sequential(nn.BatchNorm1d(144), nn.Dropout(0.5), nn.Linear(144, n_outputs))

    def forward(self, images):
        return self.head(self.policy(images / 255))


class Greedy(Net):
    def forward(self, images):
        return super().forward(images).argmax(1)


class FixedLayers(ActorCriticPolicy):
    """As imitation's ``FeedForward32Policy``."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, net_arch=[32, 32])


def write_onnx(path, module=None, batch_size=None, opset=17):
    """Its input is named ``pixels``."""
    axes = None if batch_size else {"pixels": {0: "batch"}, "scores": {0: "batch"}}
    example = (th.zeros(batch_size or 2, 3, 36, 36),)
    options = dict(input_names=["pixels"], output_names=["scores"], dynamic_axes=axes, opset_version=opset, dynamo=False)
    th.onnx.export((module or Net()).eval(), example, path, **options)
    return path
