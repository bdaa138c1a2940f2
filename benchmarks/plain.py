"""What ``speed.py`` compares with: the methods in plain PyTorch, written straight from their descriptions."""

import copy

import numpy as np
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


def mean_std(x: th.Tensor, eps: float) -> tuple[th.Tensor, th.Tensor]:
    return x.mean((2, 3), keepdim=True), (x.var((2, 3), keepdim=True) + eps).sqrt()


class CNSN(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Conv1d(channels, channels, 2, groups=channels, bias=False)
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x: th.Tensor) -> th.Tensor:
        if self.training:
            side = x.shape[2]
            style = x[:, :, :0]
            while style[0, 0].numel() <= 0.1 * side**2:
                half, (row, column) = int(side * np.random.rand() ** 0.5) // 2, np.random.randint(side, size=2)
                style = x[:, :, max(row - half, 0) : row + half, max(column - half, 0) : column + half]
            (mean, std), (style_mean, style_std) = mean_std(x, 1e-5), mean_std(style, 1e-5)
            partners = th.randperm(len(x), device=x.device)
            x = (x - mean) / std * style_std[partners] + style_mean[partners]
        statistics = th.cat(mean_std(x, 1e-12), dim=2)[..., 0]
        return x * self.norm(self.linear(statistics)).sigmoid()[..., None]


class Encoder(nn.Sequential):
    """DrQ-v2's, for three RGB frames in [0, 1]."""

    def __init__(self, cnsn: bool = False) -> None:
        super().__init__()
        for channels, stride in [(9, 2), (32, 1), (32, 1), (32, 1)]:
            self.extend([nn.Conv2d(channels, 32, 3, stride), *([CNSN(32)] if cnsn else []), nn.ReLU(inplace=True)])

    def forward(self, images: th.Tensor) -> th.Tensor:
        return super().forward(images - 0.5).flatten(1)


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(*(layer for _ in range(2) for layer in (nn.ReLU(), nn.Conv2d(channels, channels, 3, padding=1))))

    def forward(self, x: th.Tensor) -> th.Tensor:
        return x + super().forward(x)


class Impala(BaseFeaturesExtractor):
    """For 64x64 RGB images."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, features_dim=256)
        self.layers = nn.Sequential()
        for n_in, n in [(3, 16), (16, 32), (32, 32)]:
            self.layers.extend([nn.Conv2d(n_in, n, 3, padding=1), nn.MaxPool2d(3, 2, 1), Residual(n), Residual(n)])
        self.layers.extend([nn.ReLU(), nn.Flatten(), nn.Linear(32 * 8 * 8, 256), nn.ReLU()])

    def forward(self, images: th.Tensor) -> th.Tensor:
        return self.layers(images)


def trunk() -> nn.Module:
    return nn.Sequential(nn.Linear(32 * 35 * 35, 50), nn.LayerNorm(50), nn.Tanh())


def head(n_in: int, n_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_in, 1024), nn.ReLU(True), nn.Linear(1024, 1024), nn.ReLU(True), nn.Linear(1024, n_out))


class Critic(nn.Module):
    def __init__(self, n_actions: int) -> None:
        super().__init__()
        self.trunk, self.first, self.second = trunk(), head(50 + n_actions, 1), head(50 + n_actions, 1)

    def forward(self, features: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        x = th.cat([self.trunk(features), actions], dim=1)
        return self.first(x), self.second(x)


class DrQv2:
    """The update alone, on 9x84x84 observations from SB3's n-step buffer."""

    def __init__(self, replay: NStepReplayBuffer, cnsn: bool = False) -> None:
        self.replay = replay
        self.encoder = Encoder(cnsn).to(replay.device)
        self.actor = nn.Sequential(trunk(), head(50, replay.action_dim), nn.Tanh()).to(replay.device)
        self.critic = Critic(replay.action_dim).to(replay.device)
        self.target = copy.deepcopy(self.critic)
        self.critic_optimizer = th.optim.Adam([*self.encoder.parameters(), *self.critic.parameters()], 1e-4)
        self.actor_optimizer = th.optim.Adam(self.actor.parameters(), 1e-4)

    def encode(self, observations: th.Tensor) -> th.Tensor:
        padded = F.pad(observations.float(), [4] * 4, mode="replicate")
        corners = np.random.randint(9, size=(len(padded), 2))
        crops = [image[:, top : top + 84, left : left + 84] for image, (top, left) in zip(padded, corners, strict=True)]
        return self.encoder(th.stack(crops) / 255)

    def act(self, features: th.Tensor) -> th.Tensor:
        mean = self.actor(features)
        actions = mean + (0.5 * th.randn_like(mean)).clamp(-0.3, 0.3)
        return actions + (actions.clamp(-1, 1) - actions).detach()

    def update(self, batch_size: int) -> None:
        batch = self.replay.sample(batch_size)
        with th.no_grad():
            self.encoder.eval()
            following = self.encode(batch.next_observations)
            self.encoder.train()
            values = th.minimum(*self.target(following, self.act(following)))
            targets = batch.rewards + (1 - batch.dones) * batch.discounts * values
        features = self.encode(batch.observations)
        self.critic_optimizer.zero_grad()
        sum(F.mse_loss(q, targets) for q in self.critic(features, batch.actions)).backward()
        self.critic_optimizer.step()

        features = features.detach()
        self.actor_optimizer.zero_grad()
        (-th.minimum(*self.critic(features, self.act(features))).mean()).backward()
        self.actor_optimizer.step()
        with th.no_grad():
            for target, source in zip(self.target.parameters(), self.critic.parameters(), strict=True):
                target.lerp_(source, 0.01)
