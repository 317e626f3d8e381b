"""MST (Cai et al., CVPR 2022): a U-Net of mask-guided spectral-wise transformers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cassi.errors import check_choice, check_integer
from cassi.networks.baseline_layers import (
    BYTES_PER_CHANNEL,
    DOWNSAMPLING_FACTOR,
    Block,
    ChannelNorm,
    Convolution,
    FeedForward,
    Projection,
    UNet,
    build_depthwise,
    build_downsampling,
    compute_initial_estimate,
    convert_to_cube,
    convert_to_features,
    roll_channels,
)
from cassi.networks.lade_dun.layers import (
    apply_gelu_inplace,
    apply_pointwise_per_sample,
    disable_autocast,
    pad_to_multiple,
)
from cassi.optics import System

__all__ = ["Mst"]

# Blocks at each level of the U-Net, from the finest.
BLOCK_COUNTS = {"s": (2, 2, 2), "m": (2, 4, 4), "l": (4, 7, 5)}
FEED_FORWARD_EXPANSION = 4
LEAKY_RELU_SLOPE = 0.1
MIN_SQUARED_NORM = 1e-24


class MaskAttention(nn.Module):
    """Map mask features in sensor coordinates to weights of the values in scene coordinates."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = Projection(width, width)
        self.gate = nn.Sequential(Projection(width, width), build_depthwise(width, 5, bias=True))

    def forward(self, mask: Tensor, offsets: tuple[int, ...], column_count: int) -> Tensor:
        embedded = self.embedding(mask)
        gated = torch.addcmul(embedded, embedded, self.gate(embedded).sigmoid_())
        return roll_channels(gated, offsets, column_count)


class SpectralAttention(nn.Module):
    """Residual self-attention whose tokens are whole channels."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.query = Projection(width, width, bias=False)
        self.key = Projection(width, width, bias=False)
        self.value = Projection(width, width, bias=False)
        self.logit_scale = nn.Parameter(torch.ones(head_count, 1, 1))
        self.output = Projection(width, width)
        self.position = nn.ModuleList(build_depthwise(width) for _ in range(2))
        self.mask_attention = MaskAttention(width)

    def forward(self, features: Tensor, mask: Tensor, offsets: tuple[int, ...]) -> Tensor:
        values = self.value(features)
        position = self.position[1](apply_gelu_inplace(self.position[0](values)))
        weighted = values * self.mask_attention(mask, offsets, features.shape[2])
        output = apply_pointwise_per_sample(
            weighted, self._compute_mixing_matrix(features), features
        )
        return output.add_(position).add_(self.output.bias)

    def _compute_mixing_matrix(self, features: Tensor) -> Tensor:
        """The output projection times the attention matrix, `[batch, width, width]`."""
        head_shape = (len(self.logit_scale), -1)
        with disable_autocast(features):
            # Inner products of queries and keys follow from the Gram matrix of the features.
            pixels = features.flatten(1, 2).to(self.query.weight.dtype)
            gram = (pixels.mT @ pixels)[:, None]
            query = self.query.weight.unflatten(0, head_shape)
            key = self.key.weight.unflatten(0, head_shape)
            key_gram = key @ gram
            key_scale, query_scale = (
                product.sum(-1, keepdim=True).clamp(min=MIN_SQUARED_NORM).rsqrt()
                for product in (key_gram * key, query @ gram * query)
            )
            cosines = key_gram @ query.mT * key_scale * query_scale.mT
            attention = (cosines * self.logit_scale).softmax(-1)
            output_weight = self.output.weight.unflatten(1, head_shape)
            return torch.einsum("ohi,bhij->bohj", output_weight, attention).flatten(2)


class Mst(nn.Module):
    """The mask-guided spectral-wise transformer. Its width is the band count.

    Args:
        band_count: Bands of the cube.
        variant: The size: `s`, `m` or `l`.

    Raises:
        InputError: If an argument is out of range.

    Examples:
        >>> system = System.from_scene_mask(torch.rand(1, 3, 6, 7), (0, 2, 4))
        >>> Mst(band_count=3, variant="s")(torch.rand(1, 6, 11), system).shape
        torch.Size([1, 3, 6, 7])
    """

    supports_cuda_graphs = True

    def __init__(self, band_count: int, variant: str = "l") -> None:
        super().__init__()
        check_integer("band_count", band_count)
        check_choice("variant", variant, BLOCK_COUNTS)

        def build_block(level: int) -> Block:
            width = band_count << level
            feed_forward = FeedForward(width, FEED_FORWARD_EXPANSION * width, ChannelNorm(width))
            return Block(SpectralAttention(width, 1 << level), feed_forward)

        self.embedding = Convolution(band_count, band_count)
        self.mask_downsampling = build_downsampling(band_count)
        self.unet = UNet(band_count, BLOCK_COUNTS[variant], build_block)
        self.output = Convolution(band_count, band_count)

    def bytes_per_pixel(self, band_count: int) -> int:
        """The peak memory of inference for each scene pixel."""
        return BYTES_PER_CHANNEL * band_count

    def forward(self, measurement: Tensor, system: System) -> Tensor:
        """Reconstruct a batch.

        Args:
            measurement: `[batch, sensor rows, sensor columns]`, of a scene with values in [0, 1].
            system: The operator that made the measurement.

        Returns:
            The cubes, `[batch, bands, rows, columns]`.
        """
        estimate = convert_to_features(compute_initial_estimate(measurement, system), system)
        _, row_count, column_count, _ = estimate.shape
        features = self.embedding(pad_to_multiple(estimate, DOWNSAMPLING_FACTOR))
        features = functional.leaky_relu(features, LEAKY_RELU_SLOPE)
        features = self.unet(features, self._compute_mask_pyramid(system, row_count, column_count))
        correction = self.output(features)[:, :row_count, :column_count]
        return convert_to_cube(estimate + correction, system).contiguous()

    def _compute_mask_pyramid(
        self, system: System, row_count: int, column_count: int
    ) -> list[tuple[Tensor, tuple[int, ...]]]:
        """For each level, the mask features and the offset of each of their channels."""
        padding = (
            0,
            0,
            0,
            -column_count % DOWNSAMPLING_FACTOR,
            0,
            -row_count % DOWNSAMPLING_FACTOR,
        )
        mask = functional.pad(convert_to_features(system.sensor_mask, system), padding).contiguous()
        offsets = tuple(system.offsets)
        pyramid = [(mask, offsets)]
        for downsampling in self.mask_downsampling:
            mask = downsampling(mask).contiguous()
            offsets = tuple(offset // 2 for offset in offsets for _ in range(2))
            pyramid.append((mask, offsets))
        return pyramid
