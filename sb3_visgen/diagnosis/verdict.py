"""From the measures to a verdict, with its reasons."""

from collections.abc import Sequence

from sb3_visgen.diagnosis.slips import Slip
from sb3_visgen.distillation.recorded.place import Place
from sb3_visgen.distillation.recorded.resizing import WrongRange
from sb3_visgen.robust.prognosis import Prognosis

FINE, DEGRADED, WILL_FAIL, CANNOT_TELL = "fine", "degraded", "will fail", "cannot tell"
# What a fine agent keeps by the estimate, and at the low end of its range. One that keeps less than the third fails.
_FINE_SHARE, _FINE_LOW, _FAILING_SHARE = 0.85, 0.7, 0.5
_MIN_OBSERVATIONS = 20
# No front end makes up for these slips, and the estimates do not show them.
_VALUE_RANGE, _FROZEN = "value range", "frozen feed"


def range_slip(key: str, wrong: WrongRange) -> Slip:
    (low, high), (black, white), (own_black, own_white) = wrong
    scale = (own_white - own_black) / (white - black)
    start = f"(frame {'-' if black > 0 else '+'} {abs(black):g})" if black else "frame"
    end = f" {'+' if own_black > 0 else '-'} {abs(own_black):g}" if own_black else ""
    finding = (
        f"The colours go from {round(low, 2):g} to {round(high, 2):g}, but the agent takes them from {own_black:g} to "
        f"{own_white:g}. All else here is about the footage on that scale."
    )
    return Slip(_VALUE_RANGE, key, finding, f"frame = {start} {f'* {scale:g}' if scale >= 1 else f'/ {1 / scale:g}'}{end}")


def judge(prognosis: Prognosis, slips: Sequence[Slip], place: Place, unfilmed: Sequence[str]) -> tuple[str, list[str]]:
    """:param unfilmed: The agent's cameras of which there is no footage"""
    kept, doubts = prognosis.robust, list(prognosis.doubts)
    if (n := len(place.episodes)) < _MIN_OBSERVATIONS:
        doubts.append(f"The footage is too short: at least {_MIN_OBSERVATIONS} observations are needed, and it gives {n}.")
    if doubts:
        return CANNOT_TELL, doubts
    if any(slip.kind in (_VALUE_RANGE, _FROZEN) for slip in slips):
        return WILL_FAIL, ["The agent cannot act on frames as they are in this footage."]
    estimate = f"The robust agent should keep about {kept.value:.0%} of its seen return here"
    if kept.value < _FINE_SHARE:
        return WILL_FAIL if kept.value < _FAILING_SHARE else DEGRADED, [f"{estimate}.", *prognosis.risks]
    if kept.low < _FINE_LOW:
        return DEGRADED, [f"{estimate}, but it may keep as little as {kept.low:.0%}.", *prognosis.risks]
    if slips:
        return DEGRADED, [f"{estimate}, but the estimate cannot be relied on while there is a slip."]
    if unfilmed:
        return CANNOT_TELL, [f"What was filmed looks fine, but there is no footage of {', '.join(map(repr, unfilmed))}."]
    return FINE, [f"{estimate}."]
