"""What it means for two agents, or for one agent on two images, to act alike."""

import torch as th
import torch.nn.functional as F
from torch.distributions import kl_divergence

from sb3_visgen.robust.outputs import Outputs

_ESTIMATE_WEIGHT = 0.25
_ACTION_WEIGHT = 4.0
# A part of the action that hardly moves gets this share of the widest part's scale, so that it does not drown the others.
_MIN_SCALE_SHARE = 0.1


def disagreement(
    wanted: Outputs, actual: Outputs, action_scale: th.Tensor | None = None, usual_q: th.Tensor | None = None
) -> th.Tensor:
    """
    For each row, how far an agent is from acting as wanted: the KL divergence of the policies, or a distance of the actions.

    :param action_scale: The unit of each part of a continuous action. Errors of over half a unit then count only linearly.
    :param usual_q: Action values whose gaps are typical. By default, the wanted ones.
    """
    if wanted.distributions is not None and actual.distributions is not None:
        parts = [kl_divergence(p, q) for p, q in zip(wanted.distributions, actual.distributions, strict=True)]
        rows = th.cat([part.reshape(len(part), -1) for part in parts], dim=1).sum(1)
        return rows.nan_to_num(th.nan, posinf=0.0)  # torch gives infinity where a probability underflows.
    if wanted.action is not None and actual.action is not None:
        if action_scale is None:
            return (actual.action - wanted.action).square().sum(1)
        errors = F.smooth_l1_loss(actual.action / action_scale, wanted.action / action_scale, reduction="none", beta=0.5)
        return _ACTION_WEIGHT * errors.mean(1)
    usual_q = wanted.q if usual_q is None else usual_q
    return F.kl_div(_log_probs(actual, usual_q), _log_probs(wanted, usual_q), reduction="none", log_target=True).sum(1)


def action_distance(wanted: Outputs, actual: Outputs) -> th.Tensor:
    """For each row, a distance that grows only linearly, so that a few wild actions do not decide its mean."""
    if wanted.action is not None and actual.action is not None:
        return (actual.action - wanted.action).abs().sum(1)
    return (_log_probs(actual, wanted.q).exp() - _log_probs(wanted, wanted.q).exp()).abs().sum(1)


def mean_root(squares: th.Tensor, floor: float) -> th.Tensor:
    """
    A loss from each sample's squared error, under which all samples teach about equally.

    With the squares themselves, those that nothing could repair would drown the rest, and every result would be blurred.
    """
    return (squares + floor).sqrt().mean()


def _log_probs(outputs: Outputs, usual_q: th.Tensor | None) -> th.Tensor:
    """Action values count as a sharp policy, since values that are close still decide the action."""
    if outputs.log_probs is not None:
        return outputs.log_probs
    if outputs.q is None:
        raise ValueError("Both agents must give the same kind of output: `action`, or one of `log_probs` and `q`.")
    usual_q = outputs.q.detach() if usual_q is None else usual_q
    temperature = (usual_q.amax(1) - usual_q.mean(1)).mean().clamp(min=1e-8) / 4
    return (outputs.q / temperature).log_softmax(1)


class ImitationLoss:
    """
    The :func:`disagreement` with a teacher, and the error of whatever both estimate, each on the teacher's own scale.

    :param usual: A sample of the teacher's outputs
    :param action_bounds: The middle and half the width of the range of continuous actions, if that is known
    :param squashed: Whether the student cannot leave that range
    """

    def __init__(self, usual: Outputs, action_bounds: tuple[th.Tensor, th.Tensor] | None, squashed: bool) -> None:
        self._usual_q = usual.q
        self._scales = {name: (x.var() + 0.1 * x.mean().square()).clamp(min=1e-8) for name, x in _estimates(usual).items()}
        self._action_scale: th.Tensor | None = None
        self._reach: tuple[th.Tensor, th.Tensor] | None = None
        if usual.action is not None:
            middle, half_width = action_bounds or (th.zeros_like(usual.action[0]), th.full_like(usual.action[0], th.inf))
            self._action_scale = _action_scale(usual.action, half_width)
            if squashed:
                self._reach = middle - half_width, middle + half_width

    def __call__(self, wanted: Outputs, actual: Outputs) -> th.Tensor:
        loss = self.disagreement(wanted, actual).mean()
        targets = _estimates(wanted)
        for name, estimate in _estimates(actual).items():
            if name in targets and estimate.shape == targets[name].shape:
                loss = loss + _ESTIMATE_WEIGHT * F.mse_loss(estimate, targets[name]) / self._scales[name]
        return loss

    def disagreement(self, wanted: Outputs, actual: Outputs) -> th.Tensor:
        if wanted.action is not None and self._reach is not None:
            wanted = Outputs(action=wanted.action.clamp(*self._reach))
        return disagreement(wanted, actual, self._action_scale, self._usual_q)


def _estimates(outputs: Outputs) -> dict[str, th.Tensor]:
    """Action values are estimates too."""
    return ({} if outputs.q is None else {"q": outputs.q}) | dict(outputs.estimates)


def _action_scale(actions: th.Tensor, half_width: th.Tensor) -> th.Tensor:
    """For each part, half the range that the teacher uses. The bounds only cap it, as they may be far wider than that."""
    scale = th.minimum((actions.amax(0) - actions.amin(0)) / 2, half_width)
    scale = th.minimum(scale.clamp(min=max(_MIN_SCALE_SHARE * scale.max().item(), 1e-4)), half_width)
    return scale.where(half_width > 0, th.inf)  # Between equal bounds, no error matters.
