"""One camera's network: a backbone with the layers of the chosen methods in place."""

from collections import OrderedDict
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.backbones.convnets import find_backbone
from sb3_visgen.backbones.pretrained import FrozenResNet
from sb3_visgen.backbones.regularizers import regularize
from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.devices import is_exported
from sb3_visgen.extractors.image_input import ImageInput
from sb3_visgen.extractors.options import EncoderOptions, RandomizationOptions
from sb3_visgen.layers import CNSN, RandomConv
from sb3_visgen.migrations.objects import upgrade_encoder
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.patching import eval_mode, patch
from sb3_visgen.randomness import uniform


class _FlattenChannelsLast(th.autograd.Function):
    """``flatten(1)``, whose own gradient would have the other memory format and slow the layers before it."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor) -> th.Tensor:
        ctx.shape = x.shape
        return x.clone(memory_format=th.contiguous_format).flatten(1)

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> th.Tensor:
        return grad.reshape(ctx.shape).contiguous(memory_format=th.channels_last)


class ImageEncoder(nn.Module):
    """Input transform, backbone and head for one image."""

    def __init__(self, image: ImageSpec, options: EncoderOptions, rng: np.random.Generator) -> None:
        super().__init__()
        self._backbone = spec = find_backbone(options.backbone, options.backbone_kwargs, options.pretrained)
        if min(image.height, image.width) < spec.min_size:
            raise ValueError(
                f"The {options.backbone} backbone needs images of at least {spec.min_size}x{spec.min_size} pixels, got "
                f"{image.height}x{image.width}. Enlarge them, or set `backbone='impala'`."
            )
        self.input = ImageInput(image)
        self._cnsn = options.cnsn
        self._rng = rng
        shapes = self._build_stages(options)
        self._norms = [module for module in self.modules() if isinstance(module, CNSN)]

        self._n_active = None
        if self._cnsn is not None and self._cnsn.p is None:
            n_active = self._cnsn.n_active
            self._n_active = spec.n_active if n_active is None else as_count("n_active", n_active, minimum=0)
            if (self._n_active or 0) > len(self._norms):
                raise ValueError(f"`n_active={n_active}`, but {options.backbone} has {len(self._norms)} CrossNorm layers.")

        self.features_dim = n_flat = shapes[-1][0] if spec.pooled else int(np.prod(shapes[-1]))
        self.head: nn.Module = nn.Identity()
        if options.project or not (spec.stages or spec.network):
            self.features_dim = options.features_dim or spec.features_dim
            self.head = spec.head(n_flat, self.features_dim)

        self.random_layer = None
        self._position = 0
        if options.randomization is not None:
            self._position = options.randomization.position
            # The last shape of a network from elsewhere is that of its output, which is no stage.
            n_positions = len(shapes) - 1 if spec.network else len(shapes)
            check_choice("randomization position", self._position, range(n_positions))
            self.random_layer = self._random_conv(options.randomization, shapes[self._position][0])

    def forward(self, images: th.Tensor, valid: th.Tensor | None = None, strength: th.Tensor | None = None) -> th.Tensor:
        """``valid`` marks the rows that are not padding, and ``strength`` is that of CNSN."""
        selected: Any = [True] * len(self._norms)
        if self.training and self._n_active is not None:
            selected = uniform(self._rng, (len(self._norms),), images.device).argsort() < self._n_active
        for index, norm in enumerate(self._norms):
            norm._selected, norm._valid, norm._strength = selected[index], valid, strength

        x = self._randomize(self.input(images), 0)
        channels_last = self._backbone.channels_last and not is_exported()
        if channels_last:
            x = x.contiguous(memory_format=th.channels_last)
        if self._backbone.offset:
            x = x - self._backbone.offset
        for position, stage in enumerate(self.stages, start=1):
            x = stage(x) if self._backbone.network else self._randomize(stage(x), position)
        if self._backbone.pooled:
            return self.head(x.mean((2, 3)))
        return self.head(_FlattenChannelsLast.apply(x) if channels_last else x.flatten(1))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_encoder(state))

    def _build_stages(self, options: EncoderOptions) -> list[tuple[int, ...]]:
        """Create ``self.stages``, and return the shapes of the input and of each stage's output."""
        image = self.input.shape
        shape = (image.channels, image.height, image.width)
        if self._backbone.network is not None:
            return [shape, *self._adopt(self._backbone.network(shape[0]), shape, options)]
        if self._backbone.stages is None:
            if options.dropout or options.batch_norm or options.spectral_norm:
                raise ValueError(f"The {options.backbone} backbone is frozen, so it takes no regulariser.")
            resnet = FrozenResNet(options.backbone, options.pretrained)
            output = resnet.output_shape(*shape)
            norm = {} if self._cnsn is None else {"cnsn": self._norm(output[0])}
            self.stages = nn.ModuleList([nn.Sequential(OrderedDict(frozen=resnet, **norm))])
            return [shape, output]

        self.stages = nn.ModuleList(self._backbone.stages(shape[0], self._conv_block))
        regularize(self.stages, options.dropout, options.batch_norm, options.spectral_norm)
        maps = [th.zeros(1, *shape)]
        with th.no_grad(), eval_mode(self.stages):
            for stage in self.stages:
                maps.append(stage(maps[-1]))
        return [tuple(x.shape[1:]) for x in maps]

    def _adopt(self, network: nn.Module, shape: tuple[int, ...], options: EncoderOptions) -> list[tuple[int, ...]]:
        """Hook our layers onto the stages of a network from elsewhere, and return their shapes and then the network's."""
        convs = [name for name, module in network.named_modules() if isinstance(module, nn.Conv2d)]
        self.stages = nn.ModuleList([network])
        regularize(self.stages, options.dropout, options.batch_norm, options.spectral_norm)
        stages = [network.get_submodule(name) for name in getattr(network, "stage_names", convs)]
        seen: dict[nn.Module, tuple[th.Size, th.Size]] = {}

        def note(stage: nn.Module, inputs: Any, maps: th.Tensor) -> None:
            seen[stage] = inputs[0].shape[1:], maps.shape[1:]

        with ExitStack() as stack, th.no_grad(), eval_mode(network), patch(network, "load_pretrained", lambda: None):
            for stage in stages:
                stack.enter_context(stage.register_forward_hook(note))
            output = network(th.zeros(1, *shape))
        if self._cnsn is not None and not seen:
            raise ValueError(f"CNSN needs a Conv2d in {options.backbone}, or its `stage_names`.")
        before = self._cnsn is not None and self._cnsn.placement == "before"
        self.norms = nn.ModuleList()
        for input_size, output_size in seen.values():
            channels = input_size[0] if before else output_size[0]
            self.norms.append(self._norm(channels) if self._cnsn else nn.Identity())
        for index, stage in enumerate(seen):
            stage.register_forward_hook(partial(self._after_stage, index, before))
            if before:
                stage.register_forward_pre_hook(partial(self._before_stage, index))
        stage_shapes = [tuple(output_size) for _, output_size in seen.values()]
        return [*stage_shapes, tuple(output.shape[1:])]

    def _before_stage(self, index: int, stage: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.norms[index](inputs[0]), *inputs[1:]

    def _after_stage(self, index: int, normalized: bool, stage: nn.Module, inputs: Any, maps: th.Tensor) -> th.Tensor:
        return self._randomize(maps if normalized else self.norms[index](maps), index + 1)

    def _randomize(self, x: th.Tensor, position: int) -> th.Tensor:
        return self.random_layer(x) if self.random_layer is not None and position == self._position else x

    def _conv_block(self, conv: nn.Conv2d) -> OrderedDict[str, nn.Module]:
        if self._cnsn is None:
            return OrderedDict(conv=conv)
        if self._cnsn.placement == "before":
            return OrderedDict(cnsn=self._norm(conv.in_channels), conv=conv)
        return OrderedDict(conv=conv, cnsn=self._norm(conv.out_channels))

    def _norm(self, channels: int) -> CNSN:
        options = self._cnsn
        assert options is not None
        default_p = self._backbone.cross_norm_p if options.n_active is None else 1.0
        return CNSN(
            channels,
            p=default_p if options.p is None else options.p,
            crop=options.crop,
            n_gates=options.n_gates,
            batch_norm=options.batch_norm,
            cross_norm=options.cross_norm,
            self_norm=options.self_norm,
            rng=self._rng,
        )

    def _random_conv(self, options: RandomizationOptions, channels: int) -> RandomConv:
        depth = 0
        if options.position == 0:
            image = self.input.shape
            image.warn_if_ambiguous()
            channels = image.frame_channels
            depth = channels - 3 if image.n_colors == 3 else 0
        elif options.mask is not None:
            raise ValueError("`mask` is a region of the input image, so it needs `position=0`.")
        # Always clean by itself: it acts only while it holds a kernel.
        return RandomConv(
            channels - depth,
            options.kernel_size,
            clean_prob=1.0,
            mask=options.mask,
            residual=options.residual is not False,
            kernel_fans=options.kernel_fans,
            gain=options.gain,
            kept_channels=depth,
            rng=self._rng,
        )
