"""Objects that version 0.1.0 pickled, as the parts of a whole policy or among a model's arguments, get today's attributes."""

import io
from typing import Any

from sb3_visgen.migrations.names import Unpickler, resolve
from sb3_visgen.observations.color_check import ColorCheck
from sb3_visgen.observations.image import ImageSpec

State = dict[str, Any]

# In the place of a function that is gone. The attribute that held it is dropped.
REMOVED = object()


class _StandIn:
    """Is unpickled in the place of a class that has moved and changed, and turns into an instance of its ``successor``."""

    successor: str

    def __setstate__(self, state: State) -> None:
        vars(self).update(self.upgrade(state))
        self.__class__ = resolve(self.successor)

    def upgrade(self, state: State) -> State:
        raise NotImplementedError


class OldImageShape(_StandIn):
    successor = "observations.image.ImageSpec"

    def upgrade(self, state: State) -> State:
        options = {name: state[name] for name in ("space", "channels_first", "kind", "value_range", "key")}
        return vars(ImageSpec.infer(frame_channels=state["_frame_channels"], **options))


class OldRandomStream(_StandIn):
    successor = "randomness.RandomStream"

    def upgrade(self, state: State) -> State:
        del state["_number"]
        return state


class OldObservationAugmenter(_StandIn):
    successor = "augmentations.augmenter.ObservationAugmenter"

    def upgrade(self, state: State) -> State:
        return state | {"_blocking": ()}


class OldImageAugmenter(_StandIn):
    successor = "augmentations.augmenter._ImageAugmenter"

    def upgrade(self, state: State) -> State:
        image, scale, reads_mask = state["shape"], state["scale"], bool(state.pop("_readers"))
        if scale is None:
            return state
        if reads_mask:  # The steps counted the mask as one more channel of each frame.
            for part in resolve("augmentations.base.parts_of")(state["steps"]):
                part.frame_channels = image.frame_channels
        return state | {"_check_colors": ColorCheck(image, (scale.black, scale.white))}


def load_augmentation(pickled: bytes) -> tuple[Any, State]:
    """The class and the state in an augmentation's own pickle, of any version."""
    kind, state = Unpickler(io.BytesIO(pickled)).load()
    state = {name: value for name, value in state.items() if value is not REMOVED}
    if "_usual" in state and issubclass(kind, resolve("augmentations.background.Background")):
        state["_scenery"] = _scenery(state.pop("_usual"), state.pop("_agreement"), state.pop("_n_observed"))
    return kind, state


def _scenery(usual: Any, agreement: Any, n_observed: int) -> Any:
    """A ``Background`` kept these statistics itself."""
    scenery = object.__new__(resolve("augmentations.scenery.Scenery"))
    vars(scenery).update(_usual=usual.clone(), _agreement=agreement.clone(), _n_observed=usual.new_tensor(n_observed))
    scenery._tolerance = usual.new_tensor(0.01)
    return scenery


def upgrade_extractor(state: State) -> State:
    """With no growth, its methods stay at the full strength at which they were trained."""
    if "published" in state:
        return state
    state.pop("_reference", None)
    return state | {"published": False, "cnsn_growth": None, "randomization_growth": None}


def upgrade_encoder(state: State) -> State:
    modules = {"input" if name == "layout" else name: module for name, module in state["_modules"].items()}
    return state | {"_modules": modules}
