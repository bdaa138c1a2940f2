"""One camera's network: a backbone with the layers of the chosen methods in place."""

from collections import OrderedDict

import numpy as np
import torch as th
from torch import nn

from sb3_visgen._backbones import BACKBONES
from sb3_visgen._checks import as_count, check_choice
from sb3_visgen.extractors._layout import ImageLayout
from sb3_visgen.extractors._options import CNSNOptions, RandomizationOptions
from sb3_visgen.layers import CNSN, RandomConv


class ImageEncoder(nn.Module):
    """Input transform, backbone and head for one image. See ``VisGenExtractor`` for the arguments."""

    def __init__(
        self,
        layout: ImageLayout,
        backbone: str,
        features_dim: int | None,
        cnsn: CNSNOptions | None,
        randomization: RandomizationOptions | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self._backbone = spec = BACKBONES[backbone]
        if min(layout.shape.height, layout.shape.width) < spec.min_size:
            raise ValueError(
                f"The {backbone} backbone needs images of at least {spec.min_size}x{spec.min_size} pixels, got "
                f"{layout.shape.height}x{layout.shape.width}. Enlarge them, or set `backbone='impala'`."
            )
        self.layout = layout
        self._cnsn = cnsn
        self._rng = rng
        self.stages = nn.ModuleList(spec.stages(layout.shape.channels, self._conv_block))
        self._norms = [module for module in self.modules() if isinstance(module, CNSN)]

        self._n_active = None
        if cnsn is not None and cnsn.p is None:
            self._n_active = spec.n_active if cnsn.n_active is None else as_count("n_active", cnsn.n_active, minimum=0)
            if (self._n_active or 0) > len(self._norms):
                raise ValueError(f"`n_active={cnsn.n_active}`, but {backbone} has {len(self._norms)} CrossNorm layers.")

        maps = [th.zeros(1, layout.shape.channels, layout.shape.height, layout.shape.width)]
        with th.no_grad():
            for stage in self.stages.eval():
                maps.append(stage(maps[-1]))
        self.stages.train()

        self.features_dim = spec.features_dim if features_dim is None else features_dim
        self.head = spec.head(maps[-1].numel(), self.features_dim)

        self.random_layer = None
        self._position = 0
        if randomization is not None:
            check_choice("randomization position", randomization.position, range(len(maps)))
            self._position = randomization.position
            self.random_layer = self._random_conv(randomization, maps[self._position].shape[1])

    def forward(self, images: th.Tensor, valid: th.Tensor | None = None) -> th.Tensor:
        selected = range(len(self._norms))
        if self.training and self._n_active is not None:
            selected = self._rng.permutation(len(self._norms))[: self._n_active].tolist()
        for index, norm in enumerate(self._norms):
            norm._selected, norm._valid = index in selected, valid

        x = self._randomize(self.layout(images), 0)
        if self._backbone.offset:
            x = x - self._backbone.offset
        for position, stage in enumerate(self.stages, start=1):
            x = self._randomize(stage(x), position)
        return self.head(x.flatten(1))

    def _randomize(self, x: th.Tensor, position: int) -> th.Tensor:
        return self.random_layer(x) if self.random_layer is not None and position == self._position else x

    def _conv_block(self, conv: nn.Conv2d) -> OrderedDict[str, nn.Module]:
        options = self._cnsn
        if options is None:
            return OrderedDict(conv=conv)
        default_p = self._backbone.cross_norm_p if options.n_active is None else 1.0
        before = options.placement == "before"
        norm = CNSN(
            conv.in_channels if before else conv.out_channels,
            p=default_p if options.p is None else options.p,
            crop=options.crop,
            n_gates=options.n_gates,
            batch_norm=options.batch_norm,
            cross_norm=options.cross_norm,
            self_norm=options.self_norm,
            rng=self._rng,
        )
        return OrderedDict(cnsn=norm, conv=conv) if before else OrderedDict(conv=conv, cnsn=norm)

    def _random_conv(self, options: RandomizationOptions, channels: int) -> RandomConv:
        depth = 0
        if options.position == 0:
            channels = self.layout.shape.frame_channels()
            depth = int(channels == 4)
        elif options.mask is not None:
            raise ValueError("`mask` is a region of the input image, so it needs `position=0`.")
        # Always clean by itself: it acts only while it holds a kernel.
        return RandomConv(
            channels - depth,
            options.kernel_size,
            clean_prob=1.0,
            mask=options.mask,
            residual=options.residual,
            kernel_fans=options.kernel_fans,
            kept_channels=depth,
            rng=self._rng,
        )
