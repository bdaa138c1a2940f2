"""
A pickle names the module of each class and function in it. This finds those that have moved.

Importing the package imports this module, so it needs only the standard library.
"""

import pickle
import pkgutil
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "sb3_visgen."

# From the name in a file to today's, both inside the package. A class whose attributes have changed goes to its stand-in.
MOVED = {
    # Version 0.1.0
    "augmentations.overlay._image_bank": "migrations.objects.REMOVED",
    "augmentations.spec.Compose": "augmentations.compose.Compose",
    "augmentations.spec.OneOf": "augmentations.compose.OneOf",
    "augmentations.spec._Skipped": "augmentations.base._Skipped",
    "augmentations.textures.read_textures": "migrations.objects.REMOVED",
    "common.images.ImageShape": "migrations.objects.OldImageShape",
    "common.random_streams.RandomStream": "migrations.objects.OldRandomStream",
    "extractors.alignment.FrameAlignment": "robust.alignment.FrameAlignment",
    "extractors.augmenter.ObservationAugmenter": "migrations.objects.OldObservationAugmenter",
    "extractors.augmenter._ImageAugmenter": "migrations.objects.OldImageAugmenter",
    "extractors.layout.ColorScale": "observations.scale.ColorScale",
    "extractors.layout.ImageLayout": "extractors.image_input.ImageInput",
    "extractors.stock.HeadlessLikeNatureCNN": "extractors.sb3_quirks.HeadlessLikeNatureCNN",
    "extractors.stock.keep_loading_strict": "extractors.sb3_quirks.keep_loading_strict",
    # Its first builds, whose modules began with an underscore
    "algorithms._drq_policies.DrQPolicy": "algorithms.drq_policies.DrQPolicy",
    "algorithms._drq_policies.DrQv2Policy": "algorithms.drq_policies.DrQv2Policy",
    "augmentations._color.ColorJitter": "augmentations.color.ColorJitter",
    "augmentations._color.Convolution": "augmentations.color.Convolution",
    "augmentations._color.Cutout": "augmentations.color.Cutout",
    "augmentations._color.Greyout": "augmentations.color.Greyout",
    "augmentations._color.Inversion": "augmentations.color.Inversion",
    "augmentations._color.Recolor": "augmentations.color.Recolor",
    "augmentations._geometric.Crop": "augmentations.geometric.Crop",
    "augmentations._geometric.Shift": "augmentations.geometric.Shift",
    "augmentations._overlay.Overlay": "augmentations.overlay.Overlay",
    "augmentations._overlay.ShiftedOverlay": "augmentations.overlay.ShiftedOverlay",
    "buffers._frame_array.FrameArray": "buffers.frame_array.FrameArray",
    "buffers._frame_store.FrameStore": "buffers.frame_store.FrameStore",
    "buffers._replay.FrameStackReplayBuffer": "buffers.replay.FrameStackReplayBuffer",
    "extractors._extractor.CNSNExtractor": "extractors.extractor.CNSNExtractor",
    "extractors._extractor.RandomNetworkExtractor": "extractors.extractor.RandomNetworkExtractor",
    "extractors._extractor.VisGenExtractor": "extractors.extractor.VisGenExtractor",
}


def resolve(name: str) -> Any:
    """Import what has that name inside the package today."""
    module, _, attribute = name.rpartition(".")
    return pkgutil.resolve_name(f"{_PREFIX}{module}:{attribute}")


def _new_name(module: str, name: str) -> str | None:
    return MOVED.get(f"{module.removeprefix(_PREFIX)}.{name}") if module.startswith(_PREFIX) else None


class Unpickler(pickle.Unpickler):
    """For the pickles that we open ourselves. It also finds names that have left a module which still exists."""

    def find_class(self, module: str, name: str) -> Any:
        new_name = _new_name(module, name)
        return super().find_class(module, name) if new_name is None else resolve(new_name)


class _GoneModule(ModuleType):
    """Has only the names that files need, and loads each when it is asked for."""

    def __getattr__(self, name: str) -> Any:
        new_name = _new_name(self.__name__, name)
        if new_name is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return resolve(new_name)


class _GoneModuleFinder(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.startswith(_PREFIX) and any(f"{_PREFIX}{name}".startswith(f"{fullname}.") for name in MOVED):
            return ModuleSpec(fullname, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _GoneModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It has no code."""


def register_gone_modules() -> None:
    """For the pickles that SB3 and torch open. The finder goes last, so it is asked only for modules that do not exist."""
    sys.meta_path.append(_GoneModuleFinder())
