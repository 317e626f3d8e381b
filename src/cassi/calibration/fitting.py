"""Fitting the mask transform and the black level, with significance tests on held-out blocks."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from cassi.calibration.block_model import BLOCK_ROWS, BlockModel, compute_z_score
from cassi.calibration.mask_transform import (
    ALONG_BLUR,
    ALONG_SCALE,
    ALONG_SHIFT,
    BLACK_LEVEL,
    BLUR_SLOPE,
    CROSS_BLUR,
    PARAMETER_COUNT,
)

# Blur widens the basin of convergence. MAX_BLUR is σ = 1.75 pixels.
INITIAL_BLUR, MAX_BLUR = 0.3, 0.85
MAX_ITERATIONS, REFIT_ITERATIONS, CHROMATIC_ITERATIONS = 8, 4, 3
MAX_UPDATE = torch.tensor([0.7, 0.7, 0.7, 0.7, 0.7, 0.25, 0.25, 0.25, 1])
TOLERANCE = torch.tensor([0.02, 0.06, 0.02, 0.02, 0.1, 0.02, 0.03, 0.03, 2e-4])
# The noise of the darkest local mean, relative to the capture's peak.
BLACK_LEVEL_MARGIN = 0.005
COMPARISON_BLOCK_COUNT = 64
# A gain is a decrease in the mean log variance of held-out blocks.
MIN_TOTAL_GAIN, MIN_TOTAL_Z_SCORE = 0.03, 3.0
MIN_STEP_GAIN = MIN_TOTAL_GAIN / 3
# A displacement along the dispersion resembles a change of spectrum, so each of its parameters
# needs a gain of its own.
MIN_ALONG_GAIN, MIN_ALONG_Z_SCORE = 0.02, 2.0
MIN_CHROMATIC_GAIN, MIN_CHROMATIC_Z_SCORE = 0.01, 2.5
# Any parameter must exceed this many standard errors, and TOLERANCE.
MIN_PARAMETER_Z_SCORE = 3.0


def estimate_parameters(model: BlockModel, coarse_warp: Tensor) -> tuple[Tensor, float]:
    """Return the significant parameters, the others being 0, and the gain on held-out blocks."""
    training, held_out = _split_blocks(model)
    is_free = torch.ones(PARAMETER_COUNT, dtype=torch.bool)
    initial = _select_initial_parameters(training, coarse_warp)
    parameters, _ = _minimize_loss(training, initial, is_free, MAX_ITERATIONS)
    parameters = _reduce_along_displacement(held_out, parameters)
    is_free[[ALONG_SHIFT, ALONG_SCALE]] = False
    identity = torch.zeros(PARAMETER_COUNT)
    gains = held_out.evaluate(identity).losses - held_out.evaluate(parameters).losses
    if not _is_significant(gains, MIN_TOTAL_GAIN, MIN_TOTAL_Z_SCORE):
        return identity, 0.0
    parameters, errors = _minimize_loss(model, parameters, is_free, REFIT_ITERATIONS)
    is_significant = parameters.abs() > torch.maximum(MIN_PARAMETER_Z_SCORE * errors, TOLERANCE)
    parameters = parameters.where(is_significant, 0)
    if parameters[CROSS_BLUR] and model.chromatic_mixing is not None:
        parameters = _fit_chromatic_blur(training, held_out, parameters)
    return parameters, float(gains.mean()) if is_significant.any() else 0.0


def is_mask_accurate(model: BlockModel) -> bool:
    """Whether one Gauss-Newton step from no correction fails to improve the held-out blocks.

    It costs a fraction of `estimate_parameters`, but misses displacements of several pixels.
    """
    training, held_out = _split_blocks(model)
    identity = torch.zeros(PARAMETER_COUNT)
    stepped, _ = _minimize_loss(training, identity, torch.ones(PARAMETER_COUNT).bool(), 1)
    gains = held_out.evaluate(identity).losses - held_out.evaluate(stepped).losses
    return float(gains.mean()) < MIN_STEP_GAIN


def _split_blocks(model: BlockModel) -> tuple[BlockModel, BlockModel]:
    """Return the training blocks and the held-out blocks."""
    return model.select(slice(0, None, 2)), model.select(slice(1, None, 2))


def _fit_chromatic_blur(training: BlockModel, held_out: BlockModel, parameters: Tensor) -> Tensor:
    """Let the blur vary with the band, if the held-out blocks confirm it."""
    is_free = torch.zeros(PARAMETER_COUNT, dtype=torch.bool)
    is_free[[CROSS_BLUR, ALONG_BLUR, BLUR_SLOPE]] = True
    initial = parameters.index_fill(0, torch.tensor(BLUR_SLOPE), 1e-3)
    candidate, errors = _minimize_loss(training, initial, is_free, 1)
    if candidate[BLUR_SLOPE].abs() < MIN_PARAMETER_Z_SCORE * errors[BLUR_SLOPE]:
        return parameters
    losses = held_out.evaluate(parameters).losses
    # Once the blur is chromatic, the sharpest bands also determine the shift along the dispersion.
    for index, min_gain in ((BLUR_SLOPE, MIN_CHROMATIC_GAIN), (ALONG_SHIFT, 0.0)):
        is_free[index] = True
        candidate, _ = _minimize_loss(training, candidate, is_free, CHROMATIC_ITERATIONS)
        candidate_losses = held_out.evaluate(candidate).losses
        is_subpixel = abs(candidate[ALONG_SHIFT] - parameters[ALONG_SHIFT]) < 1
        if not (
            is_subpixel
            and _is_significant(losses - candidate_losses, min_gain, MIN_CHROMATIC_Z_SCORE)
        ):
            break
        parameters, losses = candidate, candidate_losses
    return parameters


def _reduce_along_displacement(model: BlockModel, parameters: Tensor) -> Tensor:
    """Choose the smallest displacement along the dispersion that fits as well as `parameters`."""
    # The ridge would favor moving a spectral line to the end of the range.
    model = replace(model, spectral_ridge=0.0)
    losses, reduced = model.evaluate(parameters).losses, parameters.clone()
    shift = float(parameters[ALONG_SHIFT])
    smaller_shifts = [shift - math.copysign(i, shift) for i in range(int(abs(shift)), 0, -1)]
    for index, values in {ALONG_SCALE: [0.0], ALONG_SHIFT: [0.0, *smaller_shifts]}.items():
        for value in values:
            candidate = parameters.index_fill(0, torch.tensor(index), value)
            gains = model.evaluate(candidate).losses - losses
            if not _is_significant(gains, MIN_ALONG_GAIN, MIN_ALONG_Z_SCORE):
                reduced[index] = value
                break
    return reduced


def _is_significant(gains: Tensor, min_gain: float, min_z_score: float) -> bool:
    return float(gains.mean()) > min_gain and compute_z_score(gains) > min_z_score


def _select_initial_parameters(model: BlockModel, coarse_warp: Tensor) -> Tensor:
    """Choose between no warp and `coarse_warp`, whose shift along the dispersion is imprecise."""
    candidates = [torch.zeros(PARAMETER_COUNT)]
    if coarse_warp.any():
        shifts = {0, *(int(coarse_warp[ALONG_SHIFT]) + error for error in range(-2, 3))}
        index = torch.tensor(ALONG_SHIFT)
        candidates += [coarse_warp.index_fill(0, index, shift) for shift in sorted(shifts, key=abs)]
    for candidate in candidates:
        candidate[[CROSS_BLUR, ALONG_BLUR]] = INITIAL_BLUR
    best, *alternatives = candidates
    model = replace(model.select(slice(COMPARISON_BLOCK_COUNT)), spectral_ridge=0.0)
    losses = model.evaluate(best).losses
    for candidate in alternatives:
        candidate_losses = model.evaluate(candidate).losses
        if compute_z_score(losses - candidate_losses) > 2:
            best, losses = candidate, candidate_losses
    return best


def _minimize_loss(
    model: BlockModel, parameters: Tensor, is_free: Tensor, max_iterations: int
) -> tuple[Tensor, Tensor]:
    """Run bounded, reweighted Gauss-Newton. Return the parameters and their standard errors."""
    lower, upper = torch.full((2, PARAMETER_COUNT), torch.inf) * torch.tensor([[-1], [1]])
    lower[[CROSS_BLUR, ALONG_BLUR]], upper[[CROSS_BLUR, ALONG_BLUR]] = 0, MAX_BLUR
    darkest_mean = avg_pool2d(model.frame[None], BLOCK_ROWS).min()
    upper[BLACK_LEVEL] = (darkest_mean + BLACK_LEVEL_MARGIN).clamp(min=0)
    # Only over-subtraction of a dark frame makes the black level negative.
    lower[BLACK_LEVEL] = (darkest_mean - BLACK_LEVEL_MARGIN).clamp(max=0)
    for _ in range(max_iterations):
        hessians, gradients = model.compute_normal_equations(parameters)
        hessian, gradient = hessians.sum(0), gradients.sum(0)
        is_active = is_free & torch.where(gradient < 0, parameters > lower, parameters < upper)
        hessian = hessian * (is_active & is_active[:, None]) + torch.eye(PARAMETER_COUNT)
        update = torch.linalg.solve(hessian, gradient * is_active).float()
        parameters = (parameters + update.clamp(-MAX_UPDATE, MAX_UPDATE)).clamp(lower, upper)
        if (update.abs() < TOLERANCE).all():
            break
    # The sandwich estimator, since scene texture correlates the residuals within a block.
    scores = (gradients - hessians @ update.double()) * is_active
    return parameters, torch.linalg.solve(hessian, scores.T).norm(dim=1).float()
