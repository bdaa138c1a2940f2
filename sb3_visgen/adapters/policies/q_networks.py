"""DQN and QR-DQN."""

from typing import Any

import torch as th
from torch import nn

from sb3_visgen.adapters.policies.base import Decision, PolicyAdapter, ScoreSource
from sb3_visgen.robust.outputs import Context, Outputs


class QNetworkAdapter(PolicyAdapter):
    greedy = True
    targets = (("q_net_target", "q_net"),)

    @property
    def score_source(self) -> ScoreSource:
        return ScoreSource(self.policy.q_net, "forward", lambda values: values)

    def decide(self, obs: Any, *args: Any, **kwargs: Any) -> Decision:
        values = self.outputs(obs, Context()).q
        assert values is not None
        return Decision(values.argmax(1), values.log_softmax(1).amax(1), [values])

    def outputs(self, obs: Any, context: Context) -> Outputs:
        return Outputs(q=self.policy.q_net(obs))

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Outputs:
        return Outputs(q=self.policy.q_net.q_net(features))


class QuantileNetworkAdapter(QNetworkAdapter):
    targets = (("quantile_net_target", "quantile_net"),)

    @property
    def score_source(self) -> ScoreSource:
        return ScoreSource(self.policy.quantile_net, "forward", lambda quantiles: quantiles.mean(1))

    def outputs(self, obs: Any, context: Context) -> Outputs:
        quantiles = self.policy.quantile_net(obs)
        return Outputs(q=quantiles.mean(1), estimates={"quantiles": quantiles})

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Outputs:
        quantiles = self.policy.quantile_net.quantile_net(features).unflatten(1, (self.policy.n_quantiles, -1))
        return Outputs(q=quantiles.mean(1))
