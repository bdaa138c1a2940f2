"""SB3's policies and algorithms as agents."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

from sb3_visgen.adapters.model_files import load_without_replay, model_bytes
from sb3_visgen.adapters.policies import action_bounds, adapt, outermost_extractors, uncompiled
from sb3_visgen.adapters.torch_weights import check_torch_weights
from sb3_visgen.distillation.bare_policies import accepted_arguments, insert_front_ends, keep_loadable
from sb3_visgen.distillation.front_ends import ExtractorSite, front_end_arguments, optimizers_of, take_weights
from sb3_visgen.extractors import FrontEndExtractor
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import patch
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.robust import Agent, Context, Outputs, register_agent
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.precision import computing_in
from sb3_visgen.robust.repair import REPAIR_VERSION

_RECURRENT_WINDOW = 16
_KNOWN_PACKAGES = ("stable_baselines3.", "sb3_contrib.", "sb3_visgen.")


def _to_channels_last(network: nn.Module, inputs: tuple[th.Tensor, ...]) -> th.Tensor:
    """In that memory format, ``NatureCNN``'s convolutions take up to a quarter less time."""
    return inputs[0].contiguous(memory_format=th.channels_last)


@register_agent(BasePolicy)
class PolicyAgent(Agent):
    """A policy that has no algorithm, as behaviour cloning gives."""

    def __init__(self, model: Any) -> None:
        check_torch_weights(model, "`robustify`")
        super().__init__(model)
        self.window = _RECURRENT_WINDOW if adapt(self.network).recurrent else 1
        self.squashes_actions = self.network.squash_output

    @property
    def network(self) -> Any:
        return self.model

    def outputs(self, observations: Any, context: Context) -> Outputs:
        return adapt(self.network).outputs(observations, context)

    def action_bounds(self) -> tuple[th.Tensor, th.Tensor] | None:
        space = self.network.action_space
        return action_bounds(space, th.zeros((), device=self.device)) if isinstance(space, spaces.Box) else None

    @contextmanager
    def in_precision(self, dtype: th.dtype) -> Iterator[None]:
        """Only the extractors change, as they do most of the work, and the heads decide between close values."""
        with computing_in(dtype, outermost_extractors(self.network), self.device), ExitStack() as stack:
            for module in self.network.modules():
                if type(module) is NatureCNN:  # Other networks may `view` their maps, which that format does not allow.
                    stack.enter_context(module.register_forward_pre_hook(_to_channels_last))
            yield

    def with_front_end(self, spec: ObservationSpec, align: bool, version: int = REPAIR_VERSION) -> Agent:
        """Each extractor gets one, so that the model stays of its class."""
        if arguments := front_end_arguments(self.network, spec, align, version):
            self._insert_front_ends(arguments)
        self.front_end = ExtractorSite(self.network)
        return self

    def find_front_end(self) -> FrontEndSite | None:
        extractors = outermost_extractors(self.network)
        has_one = extractors and all(isinstance(extractor, FrontEndExtractor) for extractor in extractors)
        return ExtractorSite(self.network) if has_one else None

    def _insert_front_ends(self, policy_kwargs: dict[str, Any]) -> None:
        insert_front_ends(self.model, policy_kwargs["features_extractor_kwargs"])

    def finish(self) -> None:
        """Bring target networks up to date, and drop optimizer moments, which belong to the old weights."""
        adapt(self.network).update_targets()
        for optimizer in optimizers_of(self.network):
            optimizer.state.clear()
        self.network.zero_grad()
        self.network.set_training_mode(False)
        if self.model is self.network:
            keep_loadable(self.model)


@register_agent(BaseAlgorithm)
class AlgorithmAgent(PolicyAgent):
    @property
    def network(self) -> Any:
        return self.model.policy

    def clone(self) -> Agent:
        """The copy shares the model's env. It is not compiled, as the weights of a compiled policy have other names."""
        model = self.model
        with patch(model, "policy", uncompiled(model.policy)):
            file = io.BytesIO(model_bytes(model))
        algo, replay = type(model), getattr(model, "replay_buffer", True)
        if isinstance(replay, HerReplayBuffer):
            # Its buffer is made from the env, which `load` would also seed.
            with patch(replay.env, "seed", lambda seed=None: []):
                return type(self)(algo.load(file, replay.env, device=model.device))
        copy = load_without_replay(algo, file, model.device) if replay is None else algo.load(file, device=model.device)
        if model.env is not None:
            copy.set_env(model.env)
        return type(self)(copy)

    def takes_front_end(self, spec: ObservationSpec) -> bool:
        """A user's class of policy may make its extractor itself, whatever it is told."""
        model, built = self.model, []
        if model.policy_class.__module__.startswith(_KNOWN_PACKAGES):
            return True

        def build(arguments: dict[str, Any]) -> None:
            built.append(model.policy_class(model.observation_space, model.action_space, model.lr_schedule, **arguments))

        with fork_global_rngs(0):
            accepted_arguments(build, model.policy_kwargs | front_end_arguments(self.network, spec, align=False))
        return bool(built) and PolicyAgent(built[0]).find_front_end() is not None

    def with_front_end(self, spec: ObservationSpec, align: bool, version: int = REPAIR_VERSION) -> Agent:
        if not self.takes_front_end(spec):
            raise ValueError(
                f"{type(self.network).__name__} makes its own extractor, so the model could not be loaded with a front end. "
                "Pass `model.policy` to `robustify` in its place, or `front_end=False`."
            )
        return super().with_front_end(spec, align, version)

    def _insert_front_ends(self, policy_kwargs: dict[str, Any]) -> None:
        """The policy is built anew, as ``load`` will build it."""
        model, before = self.model, self.network
        variables = {name: getattr(model, name) for name in model._get_torch_save_params()[1]}

        def rebuild(arguments: dict[str, Any]) -> None:
            model.policy_kwargs = arguments
            # So that no buffer is made, and the env that it shares with the original is not seeded
            with patch(model, "replay_buffer", True), patch(model, "env", None):
                model._setup_model()

        accepted_arguments(rebuild, model.policy_kwargs | policy_kwargs)
        for name, value in variables.items():
            getattr(model, name).data = value.data
        take_weights(self.network, before)


def sb3_model(agent: Agent) -> Any:
    """The agent's algorithm or policy, or None if it is not SB3's."""
    return agent.model if isinstance(agent, PolicyAgent) else None
