"""The grey-level feature similarity index (Zhang, Zhang, Mou and Zhang, 2011)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

_WAVELENGTHS = (6, 12, 24, 48)  # Of the log-Gabor filters, in pixels.
_ORIENTATION_COUNT = 4
_RADIAL_SIGMA = math.log(0.55)
_ANGULAR_SIGMA = math.pi / _ORIENTATION_COUNT / 1.2
# The mean of a unit Rayleigh distribution plus two deviations, with Kovesi's empirical 1.7.
_NOISE_MARGIN = (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
# These three are on the 0-255 scale.
_CONGRUENCY_CONSTANT = 0.85
_GRADIENT_CONSTANT = 160.0
_AMPLITUDE_EPSILON = 1e-6
# Avoids float32 overflow in the squares of a diverged estimate.
_MAX_VALUE = 1e6


def compute_fsim(cube: Tensor, reference: Tensor, valid: Tensor | None = None) -> Tensor:
    """The mean over the bands of one pair of `[bands, rows, columns]` cubes.

    Pixels outside `valid` have zero weight, but the filters read them: the caller must fill them.
    """
    factor = max(1, int(min(cube.shape[1:]) / 256 + 0.5))
    congruency = _PhaseCongruency(cube.shape[1] // factor, cube.shape[2] // factor, cube.device)
    coverage = None if valid is None else avg_pool2d(valid[None].float(), factor)[0]
    if coverage is not None and not coverage.any():
        # All valid pixels are in the remainder that pooling drops.
        coverage = None
    scores = []
    for pair in zip(cube, reference, strict=True):
        band, reference_band = (_downsample_band(image, factor) for image in pair)
        features, reference_features = (congruency(x, coverage) for x in (band, reference_band))
        similarity = _compute_similarity(features, reference_features, _CONGRUENCY_CONSTANT)
        similarity *= _compute_similarity(
            _compute_gradient_magnitude(band),
            _compute_gradient_magnitude(reference_band),
            _GRADIENT_CONSTANT,
        )
        # The small constant weights all pixels equally where neither band has a feature.
        weights = torch.maximum(features, reference_features).double() + 1e-12
        if coverage is not None:
            weights *= coverage
        scores.append((similarity * weights).sum() / weights.sum())
    return torch.stack(scores).mean()


def _downsample_band(band: Tensor, factor: int) -> Tensor:
    bounded = band.float().clamp(-_MAX_VALUE, _MAX_VALUE)
    return 255 * (avg_pool2d(bounded[None], factor)[0] if factor > 1 else bounded)


def _compute_similarity(first: Tensor, second: Tensor, constant: float) -> Tensor:
    return (2 * first * second + constant) / (first.square() + second.square() + constant)


def _compute_gradient_magnitude(image: Tensor) -> Tensor:
    """The magnitude under Scharr's operator, with zeros outside the image."""
    padded = pad(image, [1] * 4)
    vertical, horizontal = padded[2:] - padded[:-2], (padded[:, 2:] - padded[:, :-2]).T
    vertical, horizontal = (
        (3 * (d[:, :-2] + d[:, 2:]) + 10 * d[:, 1:-1]) / 16 for d in (vertical, horizontal)
    )
    return _compute_length(vertical, horizontal.T)


def _compute_length(first: Tensor, second: Tensor) -> Tensor:
    """Several times as fast as `torch.hypot`, whose overflow `_MAX_VALUE` rules out."""
    return first.square().addcmul_(second, second).sqrt_()


def _compute_frequencies(length: int, device: torch.device) -> Tensor:
    # Kovesi's grid reaches 0.5 for odd lengths too.
    stretch = length / (length - 1) if length % 2 and length > 1 else 1
    return torch.fft.fftfreq(length, device=device, dtype=torch.float32) * stretch


def _compute_median(values: Tensor) -> Tensor:
    """Return the lower median, as `Tensor.median` does. On a CPU, NumPy's selection is faster."""
    if not values.is_cpu:
        return values.median()
    index = (values.numel() - 1) // 2
    return torch.tensor(np.partition(values.numpy(), index, axis=None)[index])


class _PhaseCongruency:
    """Kovesi's measure, from 0 to 1, with its filters built once for an image size."""

    def __init__(self, row_count: int, column_count: int, device: torch.device) -> None:
        vertical, horizontal = (
            _compute_frequencies(row_count, device)[:, None],
            _compute_frequencies(column_count, device),
        )
        radius, angle = torch.hypot(vertical, horizontal), torch.atan2(-horizontal, vertical)
        low_pass = 1 / (1 + (radius / 0.45) ** 30)
        log_ratios = torch.stack([(radius * wavelength).log() for wavelength in _WAVELENGTHS])
        radial = low_pass * torch.exp(-0.5 * (log_ratios / _RADIAL_SIGMA).square())

        self.filter_banks: list[tuple[Tensor, Tensor]] = []
        for index in range(_ORIENTATION_COUNT):
            angle_difference = (
                angle - index * math.pi / _ORIENTATION_COUNT + math.pi
            ) % math.tau - math.pi
            filters = radial * torch.exp(-0.5 * (angle_difference / _ANGULAR_SIGMA).square())
            # Denormal products are slow, and values below 1e-12 are negligible.
            filters = torch.where(filters > 1e-12, filters, 0)
            # From the finest scale's median power to the noise power of all scales together.
            summed_power = torch.fft.ifft2(filters.sum(0), norm="ortho").real.square().sum()
            finest_power = filters[0].square().sum().clamp(min=1e-12)
            self.filter_banks.append(
                (filters.to(torch.complex64), summed_power / finest_power / math.log(2))
            )

    def __call__(self, image: Tensor, coverage: Tensor | None) -> Tensor:
        # The filters ignore a constant, and removing one leaves a flat image exactly zero.
        spectrum = torch.fft.fft2(image - image[0, 0], norm="forward")
        energy, amplitude = torch.zeros_like(image), torch.zeros_like(image)
        even, odd, power = image.new_empty(3, len(_WAVELENGTHS), *image.shape)
        for filters, noise_gain in self.filter_banks:
            responses = torch.fft.ifft2(spectrum * filters, norm="forward")
            even.copy_(responses.real)
            odd.copy_(responses.imag)
            torch.mul(even, even, out=power).addcmul_(odd, odd)
            even_sum, odd_sum = even.sum(0), odd.sum(0)
            length = _compute_length(even_sum, odd_sum)
            off_phase = even.mul_(odd_sum).addcmul_(odd, even_sum, value=-1).abs_().sum(0)
            finest_power = power[0] if coverage is None else power[0][coverage > 0]
            threshold = _NOISE_MARGIN * (_compute_median(finest_power) * noise_gain).sqrt()
            energy += (length - off_phase / (length + _AMPLITUDE_EPSILON) - threshold).clamp_(min=0)
            amplitude += power.sqrt_().sum(0)
        return energy / (amplitude + _AMPLITUDE_EPSILON)
