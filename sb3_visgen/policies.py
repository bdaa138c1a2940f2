"""
Policies that default to ``VisGenExtractor``, for rl-zoo configs.

The zoo's ``-optimize`` replaces ``policy_kwargs``, and with them the extractor, but keeps ``policy``. So these
classes take the extractor's arguments, and their own, in their name::

    policy: sb3_visgen.policies.VisGenPolicy(backbone='impala', cnsn={'p':0.5})

The arguments are Python literals. The unmodified zoo splits the name at its last dot, so there 0.5 is ``5e-1``.
"""

import ast
import copy
import inspect
import re
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar

from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.sac.policies import SACPolicy

from sb3_visgen.checks import as_count
from sb3_visgen.extractors import VisGenExtractor
from sb3_visgen.methods import MonteCarloPredictor

__all__ = ["CNSNPolicy", "NetRandPolicy", "VisGenLstmPolicy", "VisGenPolicy", "VisGenSACPolicy"]

_EXTRACTOR_ARGUMENTS = inspect.signature(VisGenExtractor).parameters


class _WithExtractor(BasePolicy):
    _named_kwargs: ClassVar[dict[str, Any]] = {}

    def __init__(self, *args: Any, features_extractor_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        named = {key: value for key, value in self._named_kwargs.items() if key in _EXTRACTOR_ARGUMENTS}
        defaults = {key: copy.deepcopy(value) for key, value in self._named_kwargs.items() if key not in named}
        kwargs = {"features_extractor_class": VisGenExtractor, **defaults, **kwargs}
        super().__init__(*args, features_extractor_kwargs={**named, **(features_extractor_kwargs or {})}, **kwargs)


class _WithMonteCarlo(BasePolicy):
    def __init__(self, *args: Any, mc_samples: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.mc_samples = as_count("mc_samples", mc_samples, minimum=0)
        self._predictor = MonteCarloPredictor(self, mc_samples) if mc_samples else None

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return (super().predict if self._predictor is None else self._predictor.predict)(*args, **kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "mc_samples": self.mc_samples}


class VisGenPolicy(_WithExtractor, _WithMonteCarlo, ActorCriticPolicy):
    """
    SB3's ``ActorCriticPolicy`` with a :class:`VisGenExtractor`, for PPO, A2C and TRPO. It takes any observation space.

    :param mc_samples: If not 0, ``predict`` averages over this many random kernels, in the zoo's ``enjoy`` too
    """


class VisGenLstmPolicy(_WithExtractor, _WithMonteCarlo, RecurrentActorCriticPolicy):
    """sb3-contrib's recurrent policy with a :class:`VisGenExtractor`. It takes the arguments of :class:`VisGenPolicy`."""


class VisGenSACPolicy(_WithExtractor, SACPolicy):
    """SB3's ``SACPolicy`` with a :class:`VisGenExtractor`. It takes any observation space."""


class CNSNPolicy(VisGenPolicy):
    """:class:`VisGenPolicy` with CrossNorm and SelfNorm."""

    _named_kwargs: ClassVar[dict[str, Any]] = {"cnsn": True}


class NetRandPolicy(VisGenPolicy):
    """:class:`VisGenPolicy` with a random layer, for ``NetworkRandomizationCallback``."""

    _named_kwargs: ClassVar[dict[str, Any]] = {"randomization": True}


def without_decimal_points(name: str) -> str:
    """Respell a policy's arguments with no dot, at which both the zoo and pickle would split its name."""

    def respell(match: re.Match) -> str:
        if match[1]:
            return match[1].replace(".", r"\x2e")
        _, digits, exponent = Decimal(match[0]).as_tuple()
        return f"{''.join(map(str, digits))}e{exponent}"

    base, parenthesis, arguments = name.partition("(")
    return base + parenthesis + re.sub(r"""('[^']*'|"[^"]*")|(\d+\.\d*|\.\d+)(e[-+]?\d+)?""", respell, arguments)


@cache
def __getattr__(name: str) -> type[BasePolicy]:
    if name != without_decimal_points(name):
        return __getattr__(without_decimal_points(name))
    base, parenthesis, _ = name.partition("(")
    if not parenthesis or base not in __all__:
        raise AttributeError(f"{__name__} has no policy {name!r}. Choose from: {', '.join(__all__)}.")
    try:
        call = ast.parse(name, mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        raise ValueError(f"Cannot read the policy {name!r}. Its arguments must be `name=literal` pairs.") from None
    # Saved models refer to the class by this name, and so come back here when they load.
    return type(globals()[base])(
        name, (globals()[base],), {"_named_kwargs": globals()[base]._named_kwargs | kwargs, "__module__": __name__}
    )
