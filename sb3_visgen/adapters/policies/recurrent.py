"""RecurrentPPO."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
import torch.nn.functional as F
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from torch import nn

from sb3_visgen.adapters.policies.actor_critics import ActorCriticAdapter, logits_of
from sb3_visgen.adapters.policies.base import Decision
from sb3_visgen.devices import without_cudnn
from sb3_visgen.observations.entries import count_rows
from sb3_visgen.robust.outputs import Context, Outputs

State = tuple[th.Tensor, th.Tensor]


class RecurrentAdapter(ActorCriticAdapter):
    """Its memory is the hidden state and the cell of the actor and of the critic, as (rows, 4, layers, size)."""

    recurrent = True

    def _scores(self, result: Any) -> th.Tensor:
        distribution, _ = result
        return logits_of(distribution)

    def decide(
        self, obs: Any, deterministic: bool = True, state: Any = None, starts: Any = None, masks: Any = None
    ) -> Decision:
        n_layers, _, size = self.policy.lstm_hidden_state_shape
        if state is None:
            state = np.zeros((2, n_layers, count_rows(obs), size))
        if starts is None:
            starts = np.zeros(count_rows(obs))
        hidden, cell, starts = (th.tensor(part, dtype=th.float32, device=self.policy.device) for part in (*state, starts))
        with without_cudnn() if th.is_grad_enabled() else nullcontext():  # cuDNN differentiates no LSTM in eval mode.
            distribution, state = self.policy.get_distribution(obs, (hidden, cell), starts)
        return self._decision(distribution, deterministic)._replace(state=state)

    def outputs(self, obs: Any, context: Context) -> Outputs:
        policy = self.policy
        features, critic = self._features(obs)
        n_layers, _, size = policy.lstm_hidden_state_shape
        starts = features.new_zeros(len(features)) if context.starts is None else context.starts
        memory = features.new_zeros(len(features), 4, n_layers, size) if context.memory is None else context.memory
        states = [state.contiguous() for state in memory[:: context.window].movedim(0, 2)]
        actor, actor_after = policy._process_sequence(features, tuple(states[:2]), starts, policy.lstm_actor)
        critic_after = actor_after
        if policy.lstm_critic is not None:
            critic, critic_after = policy._process_sequence(critic, tuple(states[2:]), starts, policy.lstm_critic)
        elif policy.shared_lstm:
            critic = actor.detach()
        else:
            critic = policy.critic(critic)
        outputs = self._outputs(actor, critic, context)
        return replace(
            outputs,
            # Each window starts from the teacher's memory, which stays meaningful only while the features agree.
            estimates={**outputs.estimates, "features": features},
            context=Context(starts, memory, window=context.window),
            next_memory=th.stack([*actor_after, *critic_after]).movedim(2, 0),
        )

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Outputs:
        if batch is None or extractor is not self.policy.pi_features_extractor:
            return Outputs()
        n_sequences = len(features) // self.sequence_length(batch)
        states = tuple(state[:, :n_sequences].contiguous() for state in batch.lstm_states.pi)
        starts = batch.episode_starts[: len(features)]
        latent, _ = self.policy._process_sequence(features, states, starts, self.policy.lstm_actor)
        return Outputs(distributions=self._allowed(latent, batch))

    def sequence_length(self, batch: Any) -> int:
        return len(batch.episode_starts) // batch.lstm_states.pi[0].shape[1]

    def real_rows(self, batch: Any, n_rows: int) -> th.Tensor:
        return batch.mask[:n_rows] > 0

    def make_exportable(self) -> None:
        if self.policy._process_sequence is RecurrentActorCriticPolicy._process_sequence:
            self.policy._process_sequence = _lstm_step


def _lstm_step(features: th.Tensor, state: State, starts: th.Tensor, lstm: nn.LSTM) -> tuple[th.Tensor, State]:
    """
    RecurrentPPO's ``_process_sequence`` for one step, without its branch on ``starts``.

    The equations are those of ``nn.LSTM``, to whose state several versions of PyTorch's ONNX exporter give a wrong shape.
    """
    keep = 1 - starts[:, None]
    hiddens, cells = [], []
    for layer in range(lstm.num_layers):
        gates = F.linear(features, getattr(lstm, f"weight_ih_l{layer}"), getattr(lstm, f"bias_ih_l{layer}", None))
        hidden = keep * state[0][layer]
        gates = gates + F.linear(hidden, getattr(lstm, f"weight_hh_l{layer}"), getattr(lstm, f"bias_hh_l{layer}", None))
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * keep * state[1][layer] + input_gate.sigmoid() * candidate.tanh()
        features = output_gate.sigmoid() * cell.tanh()
        hiddens.append(features)
        cells.append(cell)
    return features, (th.stack(hiddens), th.stack(cells))
