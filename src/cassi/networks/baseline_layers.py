"""Layers that MST, DAUHST and LRDUN share, on features of `[batch, rows, columns, channels]`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cassi.networks.lade_dun.layers import (
    apply_depthwise,
    apply_gelu_inplace,
    apply_pointwise,
    standardise,
    to_channels_first,
    to_channels_last,
)
from cassi.optics import System
from cassi.optics.system import ROWS

LEVEL_COUNT = 3
DOWNSAMPLING_FACTOR = 2 ** (LEVEL_COUNT - 1)
# Floats in a 256-bit register. oneDNN is up to a third slower on other multiples of channels.
CPU_CHANNEL_ALIGNMENT = 8
# CPU inference computes hidden features in strips of rows, which stay in the cache and are too
# small for the allocator to map anew each time.
CPU_STRIP_ELEMENT_COUNT, MIN_STRIP_SIZE = 4_000_000, 16
# Peak inference memory per pixel and finest-level channel. 88 to 105 were measured at 512×512×28.
BYTES_PER_CHANNEL = 112
# The authors' constant for the reciprocal of the mask's mean transmission.
MEASUREMENT_GAIN = 2


def convert_to_features(cube: Tensor, system: System) -> Tensor:
    """A channels-last view with the dispersion along its columns, as in the authors' weights."""
    return to_channels_last(cube.mT if system.axis == ROWS else cube)


def convert_to_cube(features: Tensor, system: System) -> Tensor:
    """The inverse of `convert_to_features`."""
    cube = to_channels_first(features)
    return cube.mT if system.axis == ROWS else cube


def compute_initial_estimate(measurement: Tensor, system: System) -> Tensor:
    """The cube whose every band is its own window of the scaled measurement."""
    band_count = len(system.offsets)
    scaled = measurement * (MEASUREMENT_GAIN / band_count)
    return system.to_scene(scaled[:, None].expand(-1, band_count, -1, -1))


def roll_channels(features: Tensor, offsets: tuple[int, ...], column_count: int) -> Tensor:
    """Roll channel c left by `offsets[c]` columns, and keep the first `column_count`."""
    if not any(offsets):
        return features[:, :, :column_count]
    batch_size, row_count, period, width = features.shape
    index = _get_roll_index(offsets, column_count, period, features.device)
    # On a CPU, this is five times as fast as gather along the columns.
    rolled = features.reshape(batch_size * row_count, -1).index_select(1, index)
    return rolled.view(batch_size, row_count, column_count, width)


# Never evicted, since a CUDA graph may read the tensor.
@cache
def _get_roll_index(
    offsets: tuple[int, ...], column_count: int, period: int, device: torch.device
) -> Tensor:
    # Autograd cannot save a tensor that was cached in inference mode.
    with torch.inference_mode(False):
        columns = (torch.arange(column_count)[:, None] + torch.tensor(offsets)) % period
        return (columns * len(offsets) + torch.arange(len(offsets))).flatten().to(device)


def align_channels(weight: Tensor, dim: int = 0) -> Tensor:
    """On a CPU, append zeros along `dim` up to a multiple of `CPU_CHANNEL_ALIGNMENT`."""
    padding = -weight.shape[dim] % CPU_CHANNEL_ALIGNMENT
    if not (padding and weight.is_cpu):
        return weight
    return functional.pad(weight, (0, 0) * (weight.ndim - 1 - dim) + (0, padding))


class Projection(nn.Linear):
    """A 1×1 convolution, with an optional residual added to its output."""

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        return apply_pointwise(features, self.weight, self.bias, residual)


class Convolution(nn.Conv2d):
    """A convolution that divides the size by `stride`."""

    def __init__(
        self,
        input_width: int,
        output_width: int,
        kernel_size: int = 3,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
    ) -> None:
        padding = (kernel_size - 1) // 2
        super().__init__(
            input_width, output_width, kernel_size, stride, padding, groups=groups, bias=bias
        )

    def forward(self, features: Tensor) -> Tensor:
        weight = self.weight
        if self.groups == 1 and self.bias is None:
            weight = align_channels(weight)
        output = self._conv_forward(to_channels_first(features.contiguous()), weight, self.bias)
        return to_channels_last(output)[..., : self.out_channels]


def build_depthwise(width: int, kernel_size: int = 3, bias: bool = False) -> Convolution:
    return Convolution(width, width, kernel_size, groups=width, bias=bias)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm whose centering and affine map are folded into the next projection."""

    def forward(self, features: Tensor) -> Tensor:
        return standardise(features)

    def fold_into(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and bias that map this module's output to `weight` · LayerNorm(input)."""
        scaled = weight * self.weight
        return scaled - scaled.mean(1, keepdim=True), (weight * self.bias).sum(1)


class InstanceNorm(nn.GroupNorm):
    """Normalize each channel over its pixels. Interchangeable with `ChannelNorm`."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width)

    def forward(self, features: Tensor) -> Tensor:
        # functional.group_norm refuses the single pixel that a 4×4 scene is reduced to.
        planes = to_channels_first(features)
        return to_channels_last(torch.group_norm(planes, self.num_groups, self.weight, self.bias))

    def fold_into(self, weight: Tensor) -> tuple[Tensor, None]:
        return weight, None


class FeedForward(nn.Module):
    """The residual block: norm, 1×1, GELU, depthwise 3×3, GELU, 1×1."""

    def __init__(self, width: int, hidden_width: int, norm: ChannelNorm | InstanceNorm) -> None:
        super().__init__()
        self.norm = norm
        self.expansion = Projection(width, hidden_width, bias=False)
        self.depthwise = build_depthwise(hidden_width)
        self.reduction = Projection(hidden_width, width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        expansion = self.norm.fold_into(align_channels(self.expansion.weight))
        kernel = align_channels(self.depthwise.weight[:, 0])
        reduction = align_channels(align_channels(self.reduction.weight), 1)
        normalized = self.norm(features)
        _, row_count, column_count, width = features.shape

        def compute_strip(start: int, stop: int) -> Tensor:
            halo_start = max(start - 1, 0)
            hidden = apply_pointwise(normalized[:, halo_start : stop + 1], *expansion)
            hidden = apply_gelu_inplace(apply_depthwise(apply_gelu_inplace(hidden), kernel))
            output = apply_pointwise(hidden, reduction)
            return output[:, start - halo_start : stop - halo_start, :, :width]

        if torch.is_grad_enabled() or not features.is_cpu:
            return features + compute_strip(0, row_count)
        strip_size = max(CPU_STRIP_ELEMENT_COUNT // (column_count * len(kernel)), MIN_STRIP_SIZE)
        output = torch.empty_like(features)
        for start in range(0, row_count, strip_size):
            rows = slice(start, min(start + strip_size, row_count))
            torch.add(features[:, rows], compute_strip(rows.start, rows.stop), out=output[:, rows])
        return output


class Block(nn.Module):
    """A residual attention module, then a residual feed-forward module."""

    def __init__(self, attention: nn.Module, feed_forward: FeedForward) -> None:
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward

    def forward(self, features: Tensor, *context: object) -> Tensor:
        return self.feed_forward(self.attention(features, *context))


class UpsamplingFusion(nn.Module):
    """A transposed 2×2 convolution, then a 1×1 convolution of that and the skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.upsampling = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.fusion = Projection(2 * width, width, bias=False)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        # Both maps are linear, so their product replaces the concatenation and half of the fusion.
        upsampled_weight, skip_weight = self.fusion.weight.chunk(2, 1)
        weight = torch.einsum("om,imyx->yxoi", upsampled_weight, self.upsampling.weight)
        bias = upsampled_weight @ cast(Tensor, self.upsampling.bias)
        subpixels = apply_pointwise(features, weight.flatten(0, 2)).unflatten(-1, (2, 2, -1))
        output = apply_pointwise(skip, skip_weight, bias)
        output.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).add_(subpixels.transpose(2, 3))
        return output


class UNet(nn.Module):
    """Three levels, each with half the size and twice the channels of the one before."""

    def __init__(
        self, width: int, block_counts: Sequence[int], build_block: Callable[[int], Block]
    ) -> None:
        super().__init__()

        def build_level(level: int) -> nn.ModuleList:
            return nn.ModuleList(build_block(level) for _ in range(block_counts[level]))

        upper_levels = range(LEVEL_COUNT - 1)
        self.encoder = nn.ModuleList(build_level(level) for level in range(LEVEL_COUNT))
        self.downsampling = build_downsampling(width)
        self.upsampling = nn.ModuleList(UpsamplingFusion(width << level) for level in upper_levels)
        self.decoder = nn.ModuleList(build_level(level) for level in upper_levels)

    def forward(
        self, features: Tensor, contexts: Sequence[Sequence[object]] = ((),) * LEVEL_COUNT
    ) -> Tensor:
        """`contexts[level]` holds the extra arguments of that level's attention modules."""
        skips = []
        features = features.contiguous()
        for level, context in enumerate(contexts):
            if level:
                skips.append(features)
                features = self.downsampling[level - 1](features).contiguous()
            features = _apply_blocks(self.encoder[level], features, context)
        for level in reversed(range(LEVEL_COUNT - 1)):
            features = self.upsampling[level](features, skips.pop())
            features = _apply_blocks(self.decoder[level], features, contexts[level])
        return features


def build_downsampling(width: int) -> nn.ModuleList:
    """The strided convolutions between consecutive levels of a `UNet`."""
    return nn.ModuleList(
        Convolution(width << level, 2 * width << level, 4, 2) for level in range(LEVEL_COUNT - 1)
    )


def _apply_blocks(blocks: nn.Module, features: Tensor, context: Sequence[object]) -> Tensor:
    for block in blocks.children():
        features = block(features, *context)
    return features


def initialize_projections(*projections: nn.Linear | nn.Conv2d) -> None:
    """The transformer initialization that DAUHST's and LRDUN's attention modules use."""
    for projection in projections:
        nn.init.trunc_normal_(projection.weight, std=0.02)
        if projection.bias is not None:
            nn.init.zeros_(projection.bias)
