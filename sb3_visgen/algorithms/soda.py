"""SODA's auxiliary task (Hansen and Wang 2021)."""

import copy
from dataclasses import dataclass
from typing import Any

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.algorithms.drq_policies import PixelPolicy
from sb3_visgen.algorithms.targets import update_target
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.extractors.extractor import without_noise


@dataclass(frozen=True)
class SodaOptions:
    augmentation: Any = "overlay"
    batch_size: int = 256
    interval: int = 2
    learning_rate: float = 3e-4
    tau: float = 0.005
    own_projection: bool = False


def _mlp(n_in: int, size: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_in, size), nn.BatchNorm1d(size), nn.ReLU(), nn.Linear(size, size))


class Soda(nn.Module):
    """Trains the encoder to predict, from an augmented view, what its moving average makes of a clean one."""

    # The algorithm sets it.
    augmenter: ObservationAugmenter

    def __init__(self, policy: PixelPolicy, options: SodaOptions) -> None:
        super().__init__()
        self.options = options
        self.batch_size = as_count("soda batch_size", options.batch_size, minimum=2)
        self.interval = as_count("soda interval", options.interval)
        self.tau = as_number("soda tau", options.tau, high=1.0)
        size = policy.trunk_dim
        self.projector = _mlp(policy.features_extractor.features_dim if options.own_projection else size, size)
        self.predictor = _mlp(size, size)
        for mlp in (self.projector, self.predictor):
            mlp.apply(policy.init_weights)
        online = self._online(policy)
        self.average = copy.deepcopy(online)
        parameters = [*online.parameters(), *self.predictor.parameters()]
        self.optimizer = th.optim.Adam(parameters, lr=as_number("soda learning_rate", options.learning_rate))

    def update(self, policy: PixelPolicy, observations: Any) -> th.Tensor:
        """Take one gradient step, and return its loss."""
        features = policy.encode(self.augmenter(policy.augmenter(observations)))
        prediction = self.predictor(self.projector(self._trunk(policy)(features)))
        extractor, trunk, projector = self.average
        with th.no_grad(), without_noise(extractor):
            target = projector(trunk(policy.extract_features(policy.augmenter(observations), extractor)))  # type: ignore[arg-type]
        loss = F.mse_loss(F.normalize(prediction, dim=1), F.normalize(target, dim=1))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        update_target(self._online(policy), self.average, self.tau)
        return loss.detach()

    def _online(self, policy: PixelPolicy) -> nn.ModuleList:
        return nn.ModuleList([policy.features_extractor, self._trunk(policy), self.projector])

    def _trunk(self, policy: PixelPolicy) -> nn.Module:
        return nn.Identity() if self.options.own_projection else policy.critic.trunk
