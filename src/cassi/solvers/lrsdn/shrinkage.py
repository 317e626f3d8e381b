"""A local low-rank prior: in a small block, spectra vary along few directions."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from math import cbrt, isqrt

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from cassi.errors import check_integer, check_positive_number
from cassi.optics import System
from cassi.solvers.data_consistency import apply_data_consistency
from cassi.solvers.estimate import Estimate, should_report_progress
from cassi.solvers.subspace import (
    apply_spectral_matrix,
    build_cosine_basis,
    compute_basis_correction,
    compute_principal_basis,
)

# Iterations between updates of the spectral basis.
BASIS_INTERVAL = 10
AVERAGED_FRACTION = 0.3
BLOCK_SIZES = (4, 8)
# Iteration counts and threshold divisors stop increasing at this multiplexing_factor.
MAX_MULTIPLEXING_FACTOR = 32
# The weight of the separable (component × frequency) variance estimate.
VARIANCE_POOLING_WEIGHT = 0.55
# Keeps the gain on shadows finite.
SHADOW_GAIN_OFFSET = 0.15
# The weight of the noise-normalised data term relative to the prior.
DATA_WEIGHT = 1.5
# The minimum threshold, as a fraction of the noise deviation after data consistency.
NOISE_THRESHOLD = 0.6
# With multiplexing, basis updates diverge at thresholds below this multiple of the noise.
REFIT_MARGIN = 1.5
# cuSOLVER's workspace grows with the batch size, and it rejects very large batches.
MAX_GPU_EIGH_BATCH_SIZE = 8192


@dataclass(frozen=True)
class LowRankShrinkage:
    """Alternate `shrink_blocks` in a spectral subspace with data consistency, with momentum.

    The threshold decreases geometrically. It is `brightness_weight` times higher for the first
    component, which contains most of the error after data consistency.
    """

    iterations: int = 120
    rank: int = 8
    first_threshold: float = 0.05
    last_threshold: float = 0.007
    momentum: float = 0.9
    sharpness: float = 1.5
    brightness_weight: float = 1.8

    config_key = "model.shrinkage"

    def __post_init__(self) -> None:
        for key, value in asdict(self).items():
            (check_integer if key in ("iterations", "rank") else check_positive_number)(
                f"{self.config_key}.{key}", value
            )

    def get_iteration_count(self, system: System) -> int:
        """Return the iteration count, which increases with `system.multiplexing_factor`."""
        return round(self.iterations * _clamp_multiplexing_factor(system) ** 0.35)

    def get_threshold_divisor(self, system: System) -> float:
        """Return the divisor of every threshold, including the minimum that noise sets."""
        return 1.0

    def refine(
        self,
        cube: Tensor,
        measurement: Tensor,
        system: System,
        variance: Tensor,
        rng: np.random.Generator,
    ) -> Iterator[Estimate]:
        iterations, divisor = self.get_iteration_count(system), self.get_threshold_divisor(system)
        noise = float((variance.mean() / system.gram_diagonal.mean().clamp(min=1e-12)).sqrt())
        thresholds = np.geomspace(self.first_threshold, self.last_threshold, iterations) / divisor
        noise_threshold = NOISE_THRESHOLD * noise / divisor
        min_refit_threshold = REFIT_MARGIN * noise * (1 - 1 / system.multiplexing_factor)
        first_averaged = int((1 - AVERAGED_FRACTION) * iterations)
        dct_bases = {size: build_block_dct_basis(size, cube) for size in BLOCK_SIZES}
        previous, average = cube, cube
        for i, threshold in enumerate(np.hypot(thresholds, noise_threshold).tolist()):
            if i % BASIS_INTERVAL == 0:
                basis, _ = compute_principal_basis(cube, self.rank)
            scales = torch.full_like(basis[0], threshold)
            scales[0] *= self.brightness_weight
            extrapolated = apply_spectral_matrix(
                (basis / scales).T, previous.lerp(cube, 1 + self.momentum)
            )
            block_size = BLOCK_SIZES[i % len(BLOCK_SIZES)]
            offset = rng.integers(block_size, size=2).tolist()
            # With multiplexing, dark regions contain crosstalk and need the full shrinkage.
            gain = _compute_shadow_gain(extrapolated[:, :1] * scales[0]) ** (
                1 / system.multiplexing_factor
            )
            shrunk = shrink_blocks(
                extrapolated.mul_(gain), dct_bases[block_size], offset, self.sharpness
            ).div_(gain)
            previous, cube = cube, apply_spectral_matrix(basis * scales, shrunk)
            if (i + 1) % BASIS_INTERVAL == 0 and thresholds[i] > min_refit_threshold:
                residual = measurement - system.forward(cube)
                correction = compute_basis_correction(shrunk * threshold, residual, system)
                # Correcting both iterates excludes the correction from the momentum term.
                previous, cube = previous + correction, cube.add_(correction)
            cube = apply_data_consistency(
                cube.clamp_(min=0), measurement, system, variance / (DATA_WEIGHT * threshold**2)
            )
            average = (
                cube if i <= first_averaged else average.lerp(cube, 1 / (i - first_averaged + 1))
            )
            if should_report_progress(i, iterations):
                yield Estimate(average, (i + 1) / iterations)


@dataclass(frozen=True)
class DemultiplexingShrinkage(LowRankShrinkage):
    """Shrinkage that separates the scene pixels multiplexed onto one sensor pixel.

    It uses more momentum, and runs `iterations` × (multiplexing_factor − 1) iterations.
    """

    iterations: int = 25
    rank: int = 6
    first_threshold: float = 0.12
    last_threshold: float = 0.03
    momentum: float = 0.96
    sharpness: float = 1.3
    brightness_weight: float = 1.2

    config_key = "model.untangle"

    def get_iteration_count(self, system: System) -> int:
        return self.iterations * (_clamp_multiplexing_factor(system) - 1)


@dataclass(frozen=True)
class RefiningShrinkage(LowRankShrinkage):
    """Shrinkage of a trained network's estimate. Low thresholds keep the network's fine detail."""

    iterations: int = 100
    first_threshold: float = 0.02
    last_threshold: float = 0.005
    momentum: float = 0.92

    config_key = "model.refinement"

    def get_threshold_divisor(self, system: System) -> float:
        """With multiplexing, data consistency restores less of the detail that is removed."""
        return cbrt(_clamp_multiplexing_factor(system))


def _clamp_multiplexing_factor(system: System) -> int:
    return min(system.multiplexing_factor, MAX_MULTIPLEXING_FACTOR)


def _compute_shadow_gain(brightness: Tensor) -> Tensor:
    """Return a square-root gain that keeps adjacent spectra from leaking into dark regions."""
    local_mean = (
        avg_pool2d(brightness, 3, 1, 1, count_include_pad=False)
        .clamp_(min=0)
        .add_(SHADOW_GAIN_OFFSET)
    )
    return (local_mean.mean() / local_mean).sqrt_()


def build_block_dct_basis(block_size: int, template: Tensor) -> Tensor:
    """Return the 2D DCT basis without its constant term, so that a block's mean is preserved."""
    cosines = build_cosine_basis(block_size, block_size).to(template).contiguous()
    return torch.kron(cosines, cosines)[:, 1:]


def shrink_blocks(
    image: Tensor, dct_basis: Tensor, offset: Sequence[int], sharpness: float
) -> Tensor:
    """Wiener shrinkage at a threshold of 1, in each block's own spectral PCA and spatial DCT."""
    block_size = isqrt(len(dct_basis))
    row_count, column_count = image.shape[2:]
    top, left = offset
    padded = pad(
        image,
        (left, -(column_count + left) % block_size, top, -(row_count + top) % block_size),
        "replicate",
    )
    blocks = rearrange(padded, "1 k (r a) (c b) -> (r c) k (a b)", a=block_size, b=block_size)
    detail = blocks @ dct_basis
    energies, directions = _compute_batched_eigh(detail @ detail.mT)
    coefficients = directions.mT @ detail
    power = coefficients.square()
    frequency_power = power.sum(1, keepdim=True)
    energy_fractions = energies.clamp(min=0)[..., None] / (
        frequency_power.sum(2, keepdim=True) + 1e-12
    )
    power.mul_(1 - VARIANCE_POOLING_WEIGHT).addcmul_(
        energy_fractions, frequency_power, value=VARIANCE_POOLING_WEIGHT
    )
    removed = coefficients.div_(power.add_(1e-12).pow_(sharpness).add_(1))
    blocks = blocks - (directions @ removed) @ dct_basis.T
    shrunk = rearrange(
        blocks, "(r c) k (a b) -> 1 k (r a) (c b)", a=block_size, r=padded.shape[2] // block_size
    )
    return shrunk[..., top : top + row_count, left : left + column_count]


def _compute_batched_eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """On a CPU, torch decomposes a batch on one thread, so split it across threads."""
    if matrices.is_cpu:
        thread_count = torch.get_num_threads()
        with ThreadPoolExecutor(thread_count) as pool:
            results = list(pool.map(torch.linalg.eigh, matrices.chunk(thread_count)))
    else:
        results = [torch.linalg.eigh(chunk) for chunk in matrices.split(MAX_GPU_EIGH_BATCH_SIZE)]
    values, vectors = zip(*results, strict=True)
    return torch.cat(values), torch.cat(vectors)
