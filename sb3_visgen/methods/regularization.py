"""Dropout and BatchNorm as CoinRun's authors train with them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_visgen.devices import to_device
from sb3_visgen.methods.attachment import AttachedCallback
from sb3_visgen.patching import patch
from sb3_visgen.randomness import named_rng


class RolloutRegularizationCallback(AttachedCallback):
    """
    Make an on-policy agent's dropout and BatchNorm act in its rollouts as in its updates, as in Cobbe et al. 2019.

    SB3 switches both off to collect, so the policy that it updates is not the one that acted. With this callback,
    one dropout mask serves all envs for a rollout and its update, and BatchNorm uses the statistics of each step's
    observations. Other callbacks and ``predict`` still see no dropout, and the running statistics.

    :param verbose: Verbosity level
    """

    def setup(self) -> None:
        model = self.model
        self._dropouts = [module for module in model.policy.modules() if isinstance(module, nn.Dropout)]
        self._norms = [module for module in model.policy.modules() if isinstance(module, nn.BatchNorm2d)]
        if not (isinstance(model, OnPolicyAlgorithm) and (self._dropouts or self._norms)):
            raise ValueError(f"{type(self).__name__} needs an on-policy agent whose extractor has `dropout` or `batch_norm`.")
        self._rng = named_rng("dropout", model.num_timesteps)
        self._masks: dict[tuple[nn.Module, th.Size], th.Tensor] = {}
        # A compiled policy would be compiled again for each mask.
        self._eager_drop, self._eager_normalize = th.compiler.disable(self._drop), th.compiler.disable(_normalize)

    def around_rollout(self, env: VecEnv) -> AbstractContextManager[VecEnv]:
        self._masks.clear()
        return nullcontext(env)

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in self._dropouts:
                stack.enter_context(patch(layer, "forward", partial(self._eager_drop, layer)))
            yield

    @contextmanager
    def while_collecting(self) -> Iterator[None]:
        with self.while_updating(), ExitStack() as stack:
            for layer in self._norms:
                stack.enter_context(patch(layer, "forward", partial(self._eager_normalize, layer)))
            yield

    def _drop(self, layer: nn.Dropout, x: th.Tensor) -> th.Tensor:
        if (key := (layer, x.shape[1:])) not in self._masks:
            kept = th.from_numpy(self._rng.random(tuple(x.shape[1:])) >= layer.p)
            self._masks[key] = to_device(kept / max(1 - layer.p, 1e-12), x.device)
        return x * self._masks[key].to(x.dtype)


def _normalize(layer: nn.BatchNorm2d, x: th.Tensor) -> th.Tensor:
    # SB3 values the last observation of an episode by itself, and that one takes the running statistics.
    with patch(layer, "training", len(x) > 1), patch(layer, "track_running_stats", False):
        return type(layer).forward(layer, x)
