"""LRDUN (Huang, Guo and He, CVPR 2026): unfolding on a spectral basis and its coefficients."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from cassi.errors import check_integer
from cassi.networks.baseline_layers import (
    BYTES_PER_CHANNEL,
    DOWNSAMPLING_FACTOR,
    LEVEL_COUNT,
    Block,
    ChannelNorm,
    Convolution,
    FeedForward,
    InstanceNorm,
    Projection,
    UNet,
    build_depthwise,
    compute_initial_estimate,
    convert_to_cube,
    convert_to_features,
    initialize_projections,
)
from cassi.networks.lade_dun.layers import (
    apply_depthwise,
    apply_gelu_inplace,
    apply_pointwise,
    disable_autocast,
    pad_to_multiple,
)
from cassi.optics import System

__all__ = ["Lrdun"]

BLOCKS_PER_LEVEL = 2
MODULATION_KERNEL_SIZE = 11
FEED_FORWARD_EXPANSION = 2.66
INITIAL_STEP_SIZE = 1e-4
# oneDNN's large depthwise kernels are up to twice as slow on more channels than this at a time.
CPU_FILTER_WIDTH = 16


class ConvolutionalModulation(nn.Module):
    """Residual attention whose weights are a large depthwise convolution of the features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = ChannelNorm(width)
        self.gate = Projection(width, width, bias=False)
        self.depthwise = build_depthwise(width, MODULATION_KERNEL_SIZE)
        self.value = Projection(width, width, bias=False)
        self.output = Projection(width, width)
        initialize_projections(self.gate, self.depthwise, self.value, self.output)

    def forward(self, features: Tensor) -> Tensor:
        normalized = self.norm(features)
        gate = self._filter(apply_pointwise(normalized, *self.norm.fold_into(self.gate.weight)))
        values = apply_pointwise(normalized, *self.norm.fold_into(self.value.weight))
        return self.output(values.mul_(gate), features)

    def _filter(self, gate: Tensor) -> Tensor:
        if not gate.is_cpu or gate.shape[-1] <= CPU_FILTER_WIDTH:
            return self.depthwise(gate)
        kernels = self.depthwise.weight[:, 0].split(CPU_FILTER_WIDTH)
        return torch.cat(list(map(apply_depthwise, gate.split(CPU_FILTER_WIDTH, -1), kernels)), -1)


class CoefficientPrior(nn.Module):
    """The proximal network of the coefficient images."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def build_block(level: int) -> Block:
            level_width = width << level
            hidden_width = int(FEED_FORWARD_EXPANSION * level_width)
            feed_forward = FeedForward(level_width, hidden_width, InstanceNorm(level_width))
            return Block(ConvolutionalModulation(level_width), feed_forward)

        self.embedding = Convolution(width, width)
        self.unet = UNet(width, [BLOCKS_PER_LEVEL] * LEVEL_COUNT, build_block)
        self.output = Convolution(width, width)

    def forward(self, coefficients: Tensor) -> Tensor:
        _, row_count, column_count, _ = coefficients.shape
        features = self.embedding(pad_to_multiple(coefficients, DOWNSAMPLING_FACTOR))
        return coefficients + self.output(self.unet(features))[:, :row_count, :column_count]


def _build_basis_prior(band_count: int, width: int) -> nn.Sequential:
    """The residual branch of the basis's proximal network, which filters along the bands."""
    return nn.Sequential(
        nn.LayerNorm(band_count),
        nn.Conv1d(width, 2 * width, 3, padding=1, bias=False),
        nn.GELU(),
        nn.Conv1d(2 * width, 2 * width, 5, padding=2, groups=2 * width, bias=False),
        nn.GELU(),
        nn.Conv1d(2 * width, width, 3, padding=1, bias=False),
    )


def _orthonormalize(basis: Tensor, count: int) -> Tensor:
    """Orthonormalize the first `count` spectra of `[batch, spectra, bands]`."""
    return torch.cat([torch.linalg.qr(basis[:, :count].mT).Q.mT, basis[:, count:]], 1)


class Lrdun(nn.Module):
    """The low-rank deep unfolding network.

    The cube is the product of a spectral basis and coefficient images. Each stage takes a gradient
    step and a learned proximal step on the basis, then on the coefficients.

    Args:
        band_count: Bands of the cube.
        stages: Unfolding stages. The paper has 3, 6 and 9.
        width: Spectra and coefficient images that pass between stages, at least `rank`.
        rank: How many of them form the cube, limited to `band_count`. The rest are features.
        reference_pixel_count: The basis's gradient is a sum over pixels. It is rescaled to this
            many, so that a step size learned on crops suits a scene of any size. 0 leaves
            the sum unscaled, as in the authors' code.

    Raises:
        InputError: If an argument is out of range.

    Examples:
        >>> system = System.from_scene_mask(torch.rand(1, 3, 6, 7), (0, 2, 4))
        >>> Lrdun(band_count=3, stages=1)(torch.rand(1, 6, 11), system).shape
        torch.Size([1, 3, 6, 7])
    """

    supports_cuda_graphs = True

    def __init__(
        self,
        band_count: int,
        stages: int = 3,
        width: int = 16,
        rank: int = 11,
        reference_pixel_count: int = 256 * 256,
    ) -> None:
        super().__init__()
        for name, value in {"band_count": band_count, "stages": stages, "rank": rank}.items():
            check_integer(name, value)
        self.rank = min(rank, band_count)
        check_integer("width", width, minimum=self.rank)
        check_integer("reference_pixel_count", reference_pixel_count, minimum=0)
        self.width, self.reference_pixel_count = width, reference_pixel_count
        self.initialization = Projection(band_count + 1, band_count)
        self.initial_basis = nn.Sequential(
            nn.Linear(band_count, band_count), nn.GELU(), nn.Linear(band_count, width * band_count)
        )
        self.initial_filter = build_depthwise(band_count, bias=True)
        self.initial_coefficients = Projection(band_count, width)
        self.basis_step_sizes = nn.Parameter(torch.full((stages,), INITIAL_STEP_SIZE))
        self.coefficient_step_sizes = nn.Parameter(torch.full((stages,), INITIAL_STEP_SIZE))
        self.basis_priors = nn.ModuleList(
            _build_basis_prior(band_count, width) for _ in range(stages)
        )
        self.coefficient_priors = nn.ModuleList(CoefficientPrior(width) for _ in range(stages))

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
        # QR has no half-precision kernel, and the data steps subtract nearly equal values.
        with disable_autocast(measurement):
            basis, coefficients = self._initialize_factors(measurement, system)
        pixel_count = math.prod(system.scene_shape)
        pixel_weight = (self.reference_pixel_count or pixel_count) / pixel_count
        for stage, coefficient_prior in enumerate(self.coefficient_priors):
            with disable_autocast(measurement):
                # The spectra and images past `rank` have no part in the cube, and no gradient.
                padding = (0, 0, 0, basis.shape[1] - self.rank)
                gradient = self._compute_gradient(basis, coefficients, measurement, system)
                step = coefficients[..., : self.rank].flatten(1, 2).mT @ gradient * pixel_weight
                basis = basis - self.basis_step_sizes[stage] * functional.pad(step, padding)
                basis = _orthonormalize(basis + self.basis_priors[stage](basis), self.rank)

                gradient = self._compute_gradient(basis, coefficients, measurement, system)
                weights = functional.pad(basis[:, : self.rank], padding)
                weights = -self.coefficient_step_sizes[stage] * weights
                coefficients = coefficients + (gradient @ weights.mT).reshape_as(coefficients)
            coefficients = coefficient_prior(coefficients)
        with disable_autocast(measurement):
            return self._compose_cube(basis, coefficients, system).contiguous()

    def _initialize_factors(self, measurement: Tensor, system: System) -> tuple[Tensor, Tensor]:
        """The basis, `[batch, width, bands]`, and the channels-last coefficient images."""
        estimate = compute_initial_estimate(measurement, system)
        mask = system.scene_mask.mean(1, keepdim=True).expand(len(estimate), -1, -1, -1)
        features = self.initialization(convert_to_features(torch.cat([estimate, mask], 1), system))
        band_count = features.shape[-1]
        basis = self.initial_basis(features.mean((1, 2))).unflatten(1, (-1, band_count))
        coefficients = self.initial_coefficients(apply_gelu_inplace(self.initial_filter(features)))
        return _orthonormalize(basis, band_count), coefficients

    def _compose_cube(self, basis: Tensor, coefficients: Tensor, system: System) -> Tensor:
        planes = basis[:, : self.rank].mT @ coefficients[..., : self.rank].flatten(1, 2).mT
        return convert_to_cube(planes.mT.unflatten(1, coefficients.shape[1:3]), system)

    def _compute_gradient(
        self, basis: Tensor, coefficients: Tensor, measurement: Tensor, system: System
    ) -> Tensor:
        """Φᵀ(Φx − y) for the cube x of these factors, as `[batch, pixels, bands]`."""
        residual = system.forward(self._compose_cube(basis, coefficients, system)) - measurement
        return convert_to_features(system.adjoint(residual), system).flatten(1, 2)
