"""The augmentations that teach an agent to withstand each kind of change."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.decoys import Decoys
from sb3_visgen.augmentations.disguises import Camouflage, Dye, Repaint, RepaintOne
from sb3_visgen.augmentations.materials import Retexture
from sb3_visgen.augmentations.optics import ColorBleed, MotionBlur, Tone
from sb3_visgen.checks import as_number, check_choice

# Kinds of change, each alone or as ``kind=strength``, or a dict of strengths by kind
Against = str | Sequence[str] | Mapping[str, float]

CHANGES = ("color", "lighting", "background", "clutter", "noise", "bump", "camera")
DEFAULT_CHANGES = CHANGES[:-1]
_DEFAULT = "default"
_MAX_STRENGTH = 1.3
# Under half, so that an alignment which cannot tell finds no move
_BUMPED_SHARE = 0.45

# What the check of a copy tries, whatever it was trained against
MILD_CHANGES: dict[str, AugmentationSpec] = {
    "color": {"recolor": {"strength": 0.15}},
    "lighting": {"lighting": {"strength": 0.5}},
    "background": "background",
    "clutter": "clutter",
    "blur": {"blur": {"strength": 0.8}},
    "noise": {"noise": {"strength": 0.5}},
    "camera": {"camera": {"rotation": 4, "shift": 0.04, "zoom": 0.04, "perspective": 0.03}},
}


def strengths_of(against: Against, aligns: bool = False) -> dict[str, float]:
    """
    The strength of each kind that is asked for. A kind that is named overrides ``default``, in whatever order.

    :param aligns: Whether a front end can move the frames back. If not, ``default`` has no bump, which would hide where
        things are.
    """
    if isinstance(against, Mapping):
        items: list[Any] = list(against.items())
    else:
        words = [against] if isinstance(against, str) else against
        items = [str(word).split("=", 1) if "=" in str(word) else (word, 1.0) for word in words]
    strengths = {}
    for kind, strength in items:
        check_choice("change in `against`", kind, (*CHANGES, _DEFAULT))
        strengths[kind] = as_number(f"against[{kind!r}]", strength, high=_MAX_STRENGTH)
    share = strengths.pop(_DEFAULT, 0.0)
    strengths = {kind: share for kind in DEFAULT_CHANGES if aligns or kind != "bump"} | strengths
    # A checkpoint records the mix as text, in which the usual strength must leave whole numbers whole.
    return {kind: 1 if strength == 1 else strength for kind, strength in strengths.items() if strength}


def promised_changes(against: Against | None, augmentation: AugmentationSpec) -> set[str]:
    """Those of ``MILD_CHANGES`` under which a copy must not be behind: all, unless the user has chosen the changes."""
    if against is None:
        return set(MILD_CHANGES) if _is_auto(augmentation) else set()
    kinds = set(strengths_of(against))
    return kinds | {mild for kind, mild in [("noise", "blur"), ("bump", "camera")] if kind in kinds}


def _is_auto(augmentation: AugmentationSpec) -> bool:
    return isinstance(augmentation, str) and augmentation == "auto"


def _step(name: str | type, strength: float, usual: float = 1.0, **options: Any) -> Any:
    """An augmentation at a multiple of its ``usual`` strength, which goes without saying."""
    if strength != 1:
        options["strength"] = usual * strength
    return {name: options} if options else name


def _camera_moves(strength: float) -> list[Any]:
    """A turn, a shift, or both. The angle falls fastest with the strength, as a camera that is bumped hardly turns."""
    turn, shift, zoom = 95 * strength**2, 0.2 * strength, 0.05 * strength
    slight_turn, slight = 5 * strength, 0.03 * strength
    return [
        {"camera": {"rotation": turn, "shift": slight, "zoom": slight, "perspective": 0}},
        {"camera": {"rotation": slight_turn, "shift": shift}},
        {"camera": {"rotation": turn, "shift": shift, "zoom": zoom}},
    ]


def _bump(strength: float, degrees: int = 6, **options: Any) -> Any:
    """What a camera that is off by a few centimetres and degrees does to the picture of a table."""
    limits = {"rotation": degrees, "shift": 0.16, "zoom": 0.08, "perspective": 0.04}
    return {"camera": {name: strength * limit for name, limit in limits.items()} | options}


def _flaws(strength: float) -> list[Any]:
    return [_step(name, strength) for name in ("blur", "noise", "jpeg")]


def _one_of(*steps: Any, **options: Any) -> Any:
    return {"one_of": {"augmentations": list(steps), **options}}


def _moved_camera(camera: float, background: float, replace: str | type) -> Any:
    if not background:
        return _one_of(*_camera_moves(camera), p=0.7)
    # Only the background tells how far the camera has turned, so it goes only with a small bump.
    bumped = [{"camera": {"p": 0.2}}, {replace: {"p": 0.85 * background}}]
    return {"one_of": [{"one_of": _camera_moves(camera)}, bumped]}


def _lookalikes(color: float, clutter: float) -> Any:
    """A thing in a new colour, or copies of it in new colours. With both, nothing would tell which is the real one."""
    shares = [(_step(Dye, color), 1 / 6), (_step(RepaintOne, color), 1 / 12)] if color else []
    shares += [(Decoys, clutter / 4)] if clutter else []
    weights = [share for _, share in shares]
    return _one_of(*(step for step, _ in shares), weights=weights, p=sum(weights))


def _all_strengths(against: Against) -> list[float]:
    """In the order of ``CHANGES``, with 0 for a kind that is not asked for."""
    strengths = strengths_of(against)
    return [strengths.get(kind, 0.0) for kind in CHANGES]


def mix_against(against: Against) -> list[Any]:
    """The spec that gives a sample several of the changes. Surfaces are found before any colour changes."""
    color, lighting, background, clutter, noise, bump, camera = _all_strengths(against)
    background = min(background, 1)
    steps = [
        (bump and not camera, _bump(bump, p=_BUMPED_SHARE)),
        (camera, _moved_camera(camera, background, "background")),
        (background and not camera, {"background": {"p": 0.7 * background}}),
        (clutter, _step("clutter", clutter, p=0.3)),
        (color, _step("recolor", color, usual=0.5, p=0.75)),
        (lighting, _step("lighting", lighting, p=0.3)),
        (noise, _one_of(*_flaws(noise), p=0.4)),
    ]
    return [step for is_wanted, step in steps if is_wanted]


def repair_mix_against(against: Against) -> list[Any]:
    """As :func:`mix_against`, with the harder and more varied changes that were chosen for a front end."""
    color, lighting, background, clutter, noise, bump, camera = _all_strengths(against)
    background = min(background, 1)
    repaint = _step(Repaint, min(color, 1))
    tone, streak, (blur, grain, jpeg) = _step(Tone, lighting), _step(MotionBlur, noise), _flaws(noise)
    lights = [_step("lighting", lighting), tone, [_step("lighting", 0.6 * lighting), tone]]
    flaws = [blur, streak, grain, jpeg, [ColorBleed, jpeg], [{"one_of": [blur, streak]}, _step("noise", 0.3 * noise)]]
    steps = [
        (bump and not camera, _bump(bump, degrees=12, p=_BUMPED_SHARE)),
        (color or clutter, _lookalikes(min(color, 1), min(clutter, 1))),
        (camera, _moved_camera(camera, background, Camouflage)),
        (background and not camera, _one_of(Camouflage, Retexture, weights=[5, 3], p=0.85 * background)),
        (clutter, _step("clutter", clutter, p=0.3)),
        (color, _one_of(_step("recolor", color, usual=0.5), repaint, weights=[0.65, 0.35], p=0.75)),
        (lighting, _one_of(*lights, weights=[2, 1, 1], p=0.35)),
        (noise, _one_of(*flaws, weights=[3, 2, 2, 1, 1, 2], p=0.4)),
    ]
    return [step for is_wanted, step in steps if is_wanted]


def light_mix_against(against: Against) -> list[Any]:
    """The spec that gives most samples only one of the changes. It costs less, and teaches more in few gradient steps."""
    if not strengths_of(against):
        raise ValueError(f"`against` needs at least one of {', '.join(CHANGES)}.")
    color, lighting, background, clutter, noise, bump, camera = _all_strengths(against)
    recolor = _step("recolor", color, usual=0.5)
    # Whether each is wanted, the step, and its weight
    choices = [
        (color, recolor, 5),
        (color >= 1, "mixed_convolution", 1),
        (background, "background", 2 * background),
        (background and color, ["background", recolor], background),
        (lighting, _step("lighting", lighting), 1),
        (camera, {"one_of": _camera_moves(camera)}, 5),
        (bump and not camera, _bump(bump), 2),
        (noise, {"one_of": _flaws(noise)}, 2),
        (clutter, _step("clutter", clutter), 1),
    ]
    steps, weights = zip(*((step, weight) for is_wanted, step, weight in choices if is_wanted), strict=True)
    return [{"one_of": {"augmentations": steps, "weights": weights}}]


def choose_mix(
    against: Against | None,
    augmentation: AugmentationSpec,
    mix: Callable[[Against], list[Any]] = mix_against,
    aligns: bool = False,
) -> AugmentationSpec:
    """From the two arguments of those names. For ``aligns``, see :func:`strengths_of`."""
    if _is_auto(augmentation):
        return mix(strengths_of(_DEFAULT if against is None else against, aligns))
    if against is not None:
        raise ValueError("Pass either `against` or `augmentation`, not both.")
    return augmentation
