"""Random coded apertures, optical errors and sensor faults."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cassi.optics.variable_geometry import VariableGeometrySystem
from cassi.training.simulation.distributions import (
    sample_bernoulli,
    sample_log_uniform,
    sample_sign,
    sample_smooth_noise,
    sample_uniform,
)
from cassi.training.simulation.geometry import Geometry

# Fractions of the samples. Imperfect cameras are among the noisy ones.
NOISY_FRACTION, IMPERFECT_FRACTION = 0.48, 0.28
COLOR_CODED_FRACTION = 0.06
# Of the ideal and of the imperfect cameras. A white reference puts the sensitivity into the mask.
SENSITIVITY_FRACTIONS = 0.08, 0.45
BLUR_RADIUS = 3
MAX_MARGIN = 16


def simulate_random_cameras(
    cubes: Tensor, geometry: Geometry, measured_aperture: Tensor | None, add_noise: bool = True
) -> tuple[Tensor, VariableGeometrySystem, Tensor]:
    """Return the measurements, the systems that a method is given, and the visible part of `cubes`.

    An imperfect camera blurs the coded image and smears each band over one dispersion step. Its
    given mask either includes both effects, or is a sharper image with a sub-pixel shift.
    """
    count, band_count, row_count, column_count = cubes.shape
    shape, max_span = (row_count, column_count), geometry.max_span
    regime = torch.rand(count, 1)
    is_noisy, is_imperfect = regime < NOISY_FRACTION, regime < IMPERFECT_FRACTION
    offsets = geometry.shifts * ~geometry.is_double[:, None]
    interval_count = (geometry.band_counts[:, None] - 1).clamp(min=1)

    canvas = row_count + max_span, column_count + max_span
    aperture = _sample_apertures(geometry.is_double, is_imperfect, canvas, measured_aperture)
    is_calibrated = sample_bernoulli(0.6, count, 1)
    blur = sample_uniform(0.15, 0.9, count, 1)
    smear = offsets.amax(1, keepdim=True) / interval_count / 12**0.5
    sigmas = torch.cat([blur, torch.hypot(blur, smear)], 1)
    calibrated_sigmas = sigmas * (1 + 0.06 * torch.randn(count, 2))
    given_sigmas = torch.where(
        is_calibrated, calibrated_sigmas, blur * sample_uniform(0.3, 1.1, count, 1)
    )
    shift_deviation = torch.where(is_calibrated, 0.05, 0.2) * is_imperfect
    given_aperture = blur_images(aperture, given_sigmas, shift_deviation * torch.randn(count, 2))
    given_aperture = torch.where(is_imperfect[..., None], given_aperture, aperture)

    is_visible = _sample_field(count, shape) & geometry.is_valid[..., None, None]
    band_gains = _sample_band_gains(geometry, is_imperfect)[..., None, None] * is_visible
    window = torch.arange(count)[:, None], *_sample_aperture_shifts(geometry)

    def build_system(plane: Tensor) -> VariableGeometrySystem:
        mask = plane.unfold(1, row_count, 1).unfold(2, column_count, 1)[window] * band_gains
        return VariableGeometrySystem.from_samples(mask, offsets, geometry.band_counts, max_span)

    # A tilted dispersion moves each band across the rows, to first order.
    tilt = (
        shift_deviation * torch.randn(count, 1) * (torch.arange(band_count) / interval_count - 0.5)
    )
    true_system = build_system(aperture)
    coded = true_system.scene_mask * cubes
    coded = torch.addcmul(coded, coded.roll(1, 2) - coded.roll(-1, 2), tilt[..., None, None])
    image = true_system.to_sensor(coded).sum(1)
    blurred = blur_images(image, sigmas, torch.zeros_like(sigmas))
    image = torch.where(is_imperfect[..., None], blurred, image)
    if add_noise:
        image = add_sensor_faults(image, is_noisy[..., None], is_imperfect[..., None])
    return image, build_system(given_aperture), cubes * is_visible


def blur_images(images: Tensor, sigmas: Tensor, shifts: Tensor) -> Tensor:
    """A Gaussian blur and a shift. `sigmas` and `shifts` are `[count, 2]` pixels, rows first."""
    tap_count = 2 * BLUR_RADIUS + 1
    # Each tap integrates the Gaussian over its pixel, at four points.
    nodes = (torch.arange(4 * tap_count) - 1.5) / 4 - BLUR_RADIUS
    logits = -0.5 * ((nodes - shifts[..., None]) / (sigmas[..., None] + 0.01)) ** 2
    kernels = logits.softmax(2).unflatten(2, (tap_count, 4)).sum(3)
    images = pad(images[None], (BLUR_RADIUS,) * 4, "replicate")[0]
    for axis in range(2):
        images = (images.unfold(axis + 1, tap_count, 1) * kernels[:, axis, None, None]).sum(3)
    return images


def add_sensor_faults(image: Tensor, is_noisy: Tensor, is_imperfect: Tensor) -> Tensor:
    """Shot and read noise; and if `is_imperfect`, a black level, hot pixels and saturation."""
    size = len(image), 1, 1
    peak = image.amax((1, 2), keepdim=True)
    shot_noise = sample_log_uniform(0.004, 0.045, *size) * sample_bernoulli(0.85, *size)
    read_noise = sample_log_uniform(0.0002, 0.015, *size) * peak
    deviation = (shot_noise**2 * peak * image.relu() + read_noise**2).sqrt()
    noisy = image + is_noisy * deviation * torch.randn_like(image)
    black_level = sample_uniform(-0.03, 0.02, *size).relu()
    is_hot = torch.rand_like(image) < sample_uniform(-0.004, 0.002, *size)
    faulty = noisy + peak * (black_level + is_hot * torch.rand_like(image))
    return torch.where(is_imperfect, faulty.minimum(peak * sample_uniform(0.75, 2.5, *size)), noisy)


def _sample_apertures(
    is_double: Tensor, is_imperfect: Tensor, shape: tuple[int, int], measured: Tensor | None
) -> Tensor:
    """`[count, rows, columns]`: random cells of 1 to 3 pixels, or windows of `measured`."""
    count = len(is_double)
    size = count, 1, 1
    rows, columns = torch.arange(shape[0])[:, None], torch.arange(shape[1])
    # Optics that blur can't resolve single pixels, so their masks have larger cells more often.
    draw = torch.rand(size) / torch.where(is_imperfect[..., None], 0.6, 0.22)
    cell_size = 1 + (draw < 1).long() + (draw < 0.18).long()
    density = torch.where(sample_bernoulli(0.7, *size), 0.5, sample_uniform(0.2, 0.7, *size))
    cells = (torch.rand(count, *shape) < density).float()
    aperture = cells[torch.arange(count).view(size), rows // cell_size, columns // cell_size]
    sigmas = sample_uniform(0.3, 0.9, count, 1).expand(-1, 2)
    is_blurred = sample_bernoulli(0.2, *size) & ~is_imperfect[..., None]
    aperture = torch.where(is_blurred, blur_images(aperture, sigmas, 0 * sigmas), aperture)
    if measured is not None:
        rows, columns = (
            (torch.randint(length, size) + sample_sign(*size) * index) % length
            for index, length in zip((rows, columns), measured.shape, strict=True)
        )
        is_measured = sample_bernoulli(torch.where(is_double, 0.12, 0.45).view(size), *size)
        aperture = torch.where(is_measured, measured[rows, columns], aperture)
    leakage = sample_uniform(-0.5, 0.15, *size).relu()
    vignetting = sample_smooth_noise(count, shape, 128) * sample_uniform(-0.5, 0.2, *size).relu()
    return (aperture * (1 - leakage) + leakage) * vignetting.exp()


def _sample_aperture_shifts(geometry: Geometry) -> tuple[Tensor, Tensor]:
    """The first row and column of each band's window on the aperture.

    A double disperser moves the window with the band; a color-coded mask is independent in each.
    """
    count, max_span = len(geometry.shifts), geometry.max_span
    shifts = geometry.shifts * geometry.is_double[:, None]
    shifts = torch.where(sample_bernoulli(0.5, count, 1), shifts, max_span - shifts)
    is_along_rows = sample_bernoulli(0.5, count, 1)
    is_color_coded = sample_bernoulli(COLOR_CODED_FRACTION, count, 1)
    row_shifts, column_shifts = (
        torch.where(is_color_coded, torch.randint_like(shifts, max_span + 1), shifts * is_axis)
        for is_axis in (is_along_rows, ~is_along_rows)
    )
    return row_shifts, column_shifts


def _sample_band_gains(geometry: Geometry, is_imperfect: Tensor) -> Tensor:
    """`[count, bands]`: 1, or a smooth spectral sensitivity that the mask includes."""
    count, band_count = geometry.shifts.shape
    interval_counts = (geometry.band_counts[:, None] - 1).clamp(min=1)
    centered = (2 * torch.arange(band_count) / interval_counts - 1).clamp(max=1)
    # Incandescent lamps, silicon and prisms all favor long wavelengths.
    slope = 0.3 + 0.55 * torch.randn(count, 1)
    logarithm = slope * centered - sample_uniform(-0.7, 1, count, 1).relu() * centered**2
    probability = torch.where(is_imperfect, SENSITIVITY_FRACTIONS[1], SENSITIVITY_FRACTIONS[0])
    return ((logarithm - logarithm.amax(1, True)) * sample_bernoulli(probability, count, 1)).exp()


def _sample_field(count: int, shape: tuple[int, int]) -> Tensor:
    """`[count, 1, rows, columns]`: False in margins without light, like a network's padding."""
    size = count, 1, 1, 1
    margins = torch.randint(-MAX_MARGIN, MAX_MARGIN, (4, *size)) * sample_bernoulli(0.25, *size)
    margins = margins.clamp(max=min(shape) // 4)
    rows, columns = torch.arange(shape[0])[:, None], torch.arange(shape[1])
    is_inside = (margins[0] <= rows) & (rows < shape[0] - margins[1])
    return is_inside & (margins[2] <= columns) & (columns < shape[1] - margins[3])
