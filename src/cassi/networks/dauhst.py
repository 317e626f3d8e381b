"""DAUHST (Cai et al., NeurIPS 2022): degradation-aware unfolding of half-shuffle transformers."""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from cassi.errors import InputError, check_integer, check_list
from cassi.networks.baseline_layers import (
    BYTES_PER_CHANNEL,
    DOWNSAMPLING_FACTOR,
    LEVEL_COUNT,
    Block,
    ChannelNorm,
    Convolution,
    FeedForward,
    Projection,
    UNet,
    compute_initial_estimate,
    convert_to_cube,
    convert_to_features,
    initialize_projections,
    roll_channels,
)
from cassi.networks.lade_dun.layers import apply_pointwise, disable_autocast, pad_to_multiple
from cassi.optics import System

__all__ = ["Dauhst"]

WINDOW_SIZE = 8
SIZE_MULTIPLE = WINDOW_SIZE * DOWNSAMPLING_FACTOR
FEED_FORWARD_EXPANSION = 4
ESTIMATOR_WIDTH = 64
MIN_HYPERPARAMETER = 1e-6


def _build_position_bias(head_count: int, *token_shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(head_count, *token_shape, *token_shape)))


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Attention on `[batch, tokens, heads, channels]`, with a bias of `[heads, tokens, tokens]`."""
    query, key, value = (tokens.transpose(1, 2) for tokens in (query, key, value))
    if not torch.is_grad_enabled():
        # The fused CPU kernel refuses a bias with requires_grad, even where no graph is recorded.
        bias = bias.detach()
    return functional.scaled_dot_product_attention(query, key, value, bias[None]).transpose(1, 2)


class WindowAttention(nn.Module):
    """Residual self-attention within each window, with one head."""

    def __init__(self, width: int, head_count: int = 1) -> None:
        super().__init__()
        self.norm = ChannelNorm(width)
        self.query_key_value = Projection(width, 3 * width, bias=False)
        self.output = Projection(width, width)
        self.local_bias = _build_position_bias(head_count, WINDOW_SIZE**2)
        initialize_projections(self.query_key_value, self.output)

    def forward(self, features: Tensor) -> Tensor:
        grid = features.unflatten(2, (-1, WINDOW_SIZE)).unflatten(1, (-1, WINDOW_SIZE))
        windows = rearrange(self.norm(features).reshape_as(grid), "b h y w x c -> b (h w) (y x) c")
        output = self._transform_windows(windows, grid.shape[1])
        output = rearrange(output, "b (h w) (y x) c -> b h y w x c", h=grid.shape[1], y=WINDOW_SIZE)
        return (grid + output).reshape_as(features)

    def _transform_windows(self, windows: Tensor, window_row_count: int) -> Tensor:
        # With one head, the key projection folds into the query's and the value's into the
        # output's. The key's bias adds a constant to each row of logits, which softmax removes.
        weights, biases = self.norm.fold_into(self.query_key_value.weight)
        (query, key, value), (query_bias, _, value_bias) = weights.chunk(3), biases.chunk(3)
        queries = apply_pointwise(windows, key.T @ query, query_bias @ key)
        queries, tokens = (part.flatten(0, 1)[:, :, None] for part in (queries, windows))
        attended = _attend(queries, tokens, tokens, self.local_bias).reshape_as(windows)
        output_bias = functional.linear(value_bias, self.output.weight, self.output.bias)
        return apply_pointwise(attended, self.output.weight @ value, output_bias)


class HalfShuffleAttention(WindowAttention):
    """Residual self-attention: half of the heads within each window, and half across windows."""

    def __init__(self, width: int, head_count: int, window_grid: Sequence[int]) -> None:
        super().__init__(width, head_count // 2)
        self.non_local_bias = _build_position_bias(head_count // 2, *window_grid)

    def _transform_windows(self, windows: Tensor, window_row_count: int) -> Tensor:
        tokens = apply_pointwise(windows, *self.norm.fold_into(self.query_key_value.weight))
        local, non_local = tokens.unflatten(-1, (3, 2, len(self.local_bias), -1)).unbind(-3)
        query, key, value = local.flatten(0, 1).unbind(2)
        local = _attend(query, key, value, self.local_bias).unflatten(0, windows.shape[:2])
        non_local = self._attend_across_windows(non_local.unflatten(1, (window_row_count, -1)))
        return self.output(torch.cat([local, non_local.flatten(1, 2)], -2).flatten(-2))

    def _attend_across_windows(self, tokens: Tensor) -> Tensor:
        """Attention along dimensions 1 and 2, in regions no larger than the position bias."""
        for dim in (1, 2):
            region_count = math.ceil(tokens.shape[dim] / self.non_local_bias.shape[dim])
            if region_count > 1:
                regions = tokens.tensor_split(region_count, dim)
                return torch.cat([self._attend_across_windows(region) for region in regions], dim)
        batch_size, row_count, column_count = tokens.shape[:3]
        bias = self.non_local_bias[:, :row_count, :column_count, :row_count, :column_count]
        query, key, value = rearrange(tokens, "b h w p t n c -> t (b p) (h w) n c")
        heads = _attend(query, key, value, bias.flatten(3).flatten(1, 2))
        return rearrange(heads, "(b p) (h w) n c -> b h w p n c", b=batch_size, h=row_count)


class Denoiser(nn.Module):
    """The half-shuffle transformer of one stage, conditioned on a noise level."""

    def __init__(self, band_count: int, width: int, attention_shape: Sequence[int]) -> None:
        super().__init__()

        def build_block(level: int) -> Block:
            level_width = width << level
            window_grid = [size // (WINDOW_SIZE << level) for size in attention_shape]
            hidden_width = FEED_FORWARD_EXPANSION * level_width
            return Block(
                HalfShuffleAttention(level_width, 1 << level, window_grid)
                if level
                else WindowAttention(level_width),
                FeedForward(level_width, hidden_width, ChannelNorm(level_width)),
            )

        self.embedding = Convolution(band_count + 1, width)
        self.unet = UNet(width, [1] * LEVEL_COUNT, build_block)
        self.output = Convolution(width, band_count)

    def forward(self, estimate: Tensor, noise_level: Tensor) -> Tensor:
        _, row_count, column_count, _ = estimate.shape
        noise_map = noise_level.view(-1, 1, 1, 1).expand(-1, row_count, column_count, 1)
        features = pad_to_multiple(torch.cat([estimate, noise_map], -1), SIZE_MULTIPLE)
        correction = self.output(self.unet(self.embedding(features)))
        return estimate + correction[:, :row_count, :column_count]


def _sum_strided_taps(features: Tensor, dim: int) -> Tensor:
    """Along `dim`, the sum of the inputs to each tap of a padded 3-tap filter of stride 2."""
    lines = features.movedim(dim, 0)
    return torch.stack([taps.sum(0) for taps in (lines[1:-1:2], lines[::2], lines[1::2])], dim)


class HyperparameterEstimator(nn.Module):
    """Estimate each stage's damping α and noise level β, as `[2, stages, batch]`."""

    def __init__(self, band_count: int, stage_count: int) -> None:
        super().__init__()
        self.embedding = Projection(band_count, ESTIMATOR_WIDTH)
        self.downsampling = Convolution(ESTIMATOR_WIDTH, ESTIMATOR_WIDTH, stride=2, bias=True)
        self.mlp = nn.Sequential(
            nn.Linear(ESTIMATOR_WIDTH, ESTIMATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(ESTIMATOR_WIDTH, ESTIMATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(ESTIMATOR_WIDTH, 2 * stage_count),
            nn.Softplus(),
        )

    def forward(self, estimate: Tensor) -> Tensor:
        features = self.embedding(estimate).relu_()
        # Only the mean of the strided convolution is used, so pooling can precede it.
        output_count = math.prod(math.ceil(size / 2) for size in features.shape[1:3])
        taps = _sum_strided_taps(_sum_strided_taps(features, 1), 2) / output_count
        weight = self.downsampling.weight.permute(0, 2, 3, 1).flatten(1)
        pooled = functional.linear(taps.flatten(1), weight, self.downsampling.bias)
        return (self.mlp(pooled) + MIN_HYPERPARAMETER).T.unflatten(0, (2, -1))


class Dauhst(nn.Module):
    """The degradation-aware unfolding half-shuffle transformer.

    Args:
        band_count: Bands of the cube.
        stages: Unfolding stages. The paper has 2, 3, 5 and 9.
        width: Channels at the finest level of each denoiser. `None` is `band_count`.
        attention_shape: The sensor region that non-local attention spans, in pixels across and
            along the dispersion, each a multiple of 32. It sizes the learned position bias.
            A larger sensor is divided into regions.

    Raises:
        InputError: If an argument is out of range.

    Examples:
        >>> system = System.from_scene_mask(torch.rand(1, 3, 6, 7), (0, 2, 4))
        >>> Dauhst(band_count=3, stages=2)(torch.rand(1, 6, 11), system).shape
        torch.Size([1, 3, 6, 7])
    """

    supports_cuda_graphs = True

    def __init__(
        self,
        band_count: int,
        stages: int = 3,
        width: int | None = None,
        attention_shape: Sequence[int] = (256, 320),
    ) -> None:
        super().__init__()
        width = band_count if width is None else width
        for name, value in {"band_count": band_count, "stages": stages, "width": width}.items():
            check_integer(name, value)
        sizes = check_list("attention_shape", attention_shape)
        if len(sizes) != 2 or any(type(n) is not int or n < 1 or n % SIZE_MULTIPLE for n in sizes):
            raise InputError(
                f"attention_shape must be two positive multiples of {SIZE_MULTIPLE}, not {sizes}."
            )
        self.width = width
        self.initialization = Projection(2 * band_count, band_count)
        self.estimator = HyperparameterEstimator(band_count, stages)
        self.denoisers = nn.ModuleList(
            Denoiser(band_count, width, attention_shape) for _ in range(stages)
        )

    def bytes_per_pixel(self, band_count: int) -> int:
        """The peak memory of inference for each scene pixel."""
        return BYTES_PER_CHANNEL * self.width

    def forward(self, measurement: Tensor, system: System) -> Tensor:
        """Reconstruct a batch.

        Args:
            measurement: `[batch, sensor rows, sensor columns]`, of a scene with values in [0, 1].
            system: The operator that made the measurement.

        Returns:
            The cubes, `[batch, bands, rows, columns]`.
        """
        planes = system.to_sensor(compute_initial_estimate(measurement, system))
        inputs = [planes, system.sensor_mask.expand_as(planes)]
        with disable_autocast(measurement):
            estimate = self.initialization(convert_to_features(torch.cat(inputs, 1), system))
            dampings, noise_levels = self.estimator(estimate)
        # The denoisers see the sensor's full width, with the scene in the leading columns.
        estimate = roll_channels(estimate, tuple(system.offsets), estimate.shape[2])
        row_count, column_count = system.scene_shape
        scene = (..., slice(row_count), slice(column_count))
        stages = zip(self.denoisers, dampings, noise_levels, strict=True)
        for denoiser, damping, noise_level in stages:
            cube = convert_to_cube(estimate, system).contiguous()[scene]
            step = system.back_project(measurement - system.forward(cube), damping[:, None, None])
            estimate = estimate.clone()
            convert_to_cube(estimate, system)[scene].add_(step)
            estimate = denoiser(estimate, noise_level)
        return convert_to_cube(estimate, system)[scene].contiguous()
