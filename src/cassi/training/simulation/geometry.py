"""Random band counts, dispersions and spectral ranges."""

from typing import NamedTuple

import torch
from torch import Tensor

from cassi.training.simulation.distributions import sample_bernoulli, sample_uniform

DOUBLE_DISPERSER_FRACTION = 0.5
# The fraction of cameras with a benchmark's geometry, and its (band count, step) for each system.
BENCHMARK_FRACTION = 0.5
SINGLE_DISPERSER_BENCHMARK, DOUBLE_DISPERSER_BENCHMARK = (28, 2), (31, 1)
MAX_STEP = 4


class Geometry(NamedTuple):
    """One camera for each sample. Bands from its `band_counts` on are padding."""

    is_double: Tensor  # [count]
    band_counts: Tensor  # [count]
    shifts: Tensor  # [count, bands], in pixels, at most `max_span`
    band_positions: Tensor  # [count, bands], from 0 to 1 over the scenes' spectral range
    max_span: int

    @property
    def is_valid(self) -> Tensor:
        return torch.arange(self.shifts.shape[1]) < self.band_counts[:, None]


def sample_geometry(count: int, min_bands: int, max_bands: int, max_span: int) -> Geometry:
    is_double = sample_bernoulli(DOUBLE_DISPERSER_FRACTION, count, 1)
    benchmarks = zip(DOUBLE_DISPERSER_BENCHMARK, SINGLE_DISPERSER_BENCHMARK, strict=True)
    benchmark_bands, benchmark_step = (torch.where(is_double, *pair) for pair in benchmarks)
    is_benchmark = sample_bernoulli(BENCHMARK_FRACTION, count, 1)
    is_benchmark &= (min_bands <= benchmark_bands) & (benchmark_bands <= max_bands)
    # Large band counts are the harder problem, so they are drawn more often.
    band_counts = max_bands - ((max_bands - min_bands + 1) * torch.rand(count, 1) ** 1.4).long()
    band_counts = torch.where(is_benchmark, benchmark_bands, band_counts)
    band, interval_count = torch.arange(max_bands), (band_counts - 1).clamp(min=1)
    fraction = band / interval_count

    max_step = (max_span / interval_count).clamp(max=MAX_STEP)
    step = (1 + torch.rand(count, 1) ** 1.3 * max_step.floor()).floor().minimum(max_step)
    step = torch.where(is_benchmark, benchmark_step.minimum(max_step), step)
    curve = fraction + sample_uniform(-0.6, 0.6, count, 1) * fraction * (1 - fraction)
    uneven = curve * interval_count * (0.7 + (max_step - 0.7) * torch.rand(count, 1) ** 1.3)
    is_uneven = sample_bernoulli(0.25, count, 1) & ~is_benchmark
    shifts = torch.where(is_uneven, uneven, band * step).round().long() * (band < band_counts)

    # The whole spectral range, or a part of it with a prism's uneven spacing.
    is_full_range = sample_bernoulli(torch.where(is_double, 0.7, 0.2), count, 1)
    first, last = sample_uniform(0.07, 0.27, count, 1), sample_uniform(0.73, 0.93, count, 1)
    curvature = sample_uniform(-0.1, 0.9, count, 1).clamp(0, 0.55)
    part = first.lerp(last, fraction + curvature * fraction * (fraction - 1))
    positions = torch.where(is_full_range, fraction, part).clamp(0, 1)
    shifts = shifts.clamp(0, max_span)
    return Geometry(is_double[:, 0], band_counts[:, 0], shifts, positions, max_span)
