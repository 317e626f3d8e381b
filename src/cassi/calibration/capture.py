"""Preprocessing of a real capture: cropping, dark subtraction, self-calibration and validation."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cassi.calibration.block_model import BlockModel, build_block_model, sample_blocks
from cassi.calibration.correction import Correction, build_correction
from cassi.calibration.correlation import search_coarse_warp
from cassi.calibration.dispersion_check import validate_dispersion
from cassi.calibration.field import FULL_WINDOW, Window, crop_to_field
from cassi.calibration.fitting import estimate_parameters, is_mask_accurate
from cassi.calibration.hot_pixels import compute_excess, find_outliers
from cassi.calibration.mask_alignment import validate_mask_alignment
from cassi.calibration.mask_transform import PARAMETER_COUNT, transform_mask
from cassi.errors import InputError, check_choice, check_positive_number
from cassi.optics import Camera, System
from cassi.optics.arrays import format_shape

if TYPE_CHECKING:
    from cassi.calibration.bench import CameraCalibration

logger = logging.getLogger(__name__)

# Fewer blocks cannot support a significance test.
MIN_BLOCK_COUNT = 16
# The blocks on which a later frame of a sequence is checked.
CHECK_BLOCK_COUNT = 96


class Capture(NamedTuple):
    """A capture that is ready for a method.

    Attributes:
        measurement: `[1, rows, columns]`, cropped and corrected, in the frame's units.
        system: The system, with the corrected mask.
        saturated: A boolean image of the clipped pixels, with the shape of `measurement`.
        camera: The camera, with the cropped and corrected mask.
        correction: What self-calibration corrected, or `None` if it was disabled.
        geometry: One line that describes the system, the dispersion and the shapes.
        window: The index of `measurement` in the frame, after any rectification.
        frame_shape: The frame's shape before cropping.
        camera_calibration: The calibration that rectified the frame, if any.
    """

    measurement: Tensor
    system: System
    saturated: Tensor
    camera: Camera
    correction: Correction | None
    geometry: str
    window: Window
    frame_shape: tuple[int, ...]
    camera_calibration: "CameraCalibration | None" = None


def prepare_capture(
    frame: Tensor,
    camera: "Camera | CameraCalibration",
    dark: Tensor | None = None,
    saturation: float | None = None,
    check_mask: bool = True,
    self_calibration: bool = True,
) -> Capture:
    """Crop a frame, subtract its dark frame, and calibrate and validate the camera against it.

    Args:
        frame: The raw capture, float32 `[rows, columns]`, on the CPU.
        camera: The camera with its mask, or a calibration, which takes whole sensor frames.
        dark: A dark frame with the shape and units of `frame`. It replaces a calibration's.
        saturation: The raw level at which the sensor clips. By default it is detected.
        check_mask: Whether to refuse a mask or a dispersion that doesn't match the capture.
        self_calibration: Whether to correct the mask's shift, rotation, scale and blur, the
            black level and hot pixels, where the capture shows them to be significant.

    Returns:
        The corrected measurement and system, and a record of the corrections.

    Raises:
        InputError: If the shapes are inconsistent, the capture is black or a check fails.

    Examples:
        >>> from cassi.optics import SingleDisperser
        >>> camera = SingleDisperser(torch.rand(64, 128) < 0.5)
        >>> frame = camera.simulating(8, 64, 128).forward(torch.full((1, 8, 64, 128), 100.0))[0]
        >>> round(prepare_capture(frame + 16, camera).correction.black_level)
        16
    """
    check_choice("self_calibration", self_calibration, (True, False))
    frame_shape, calibration = tuple(frame.shape), None
    if not isinstance(camera, Camera):
        calibration, camera = camera, camera.camera
    frame, saturated = _preprocess_frame(frame, dark, saturation, calibration)
    window, camera = crop_to_field(frame, camera)
    frame, saturated = frame[window], saturated[window]
    sensor_shape = frame.shape[0], frame.shape[1]
    try:
        geometry = camera.describe_geometry(sensor_shape)
    except InputError:
        if check_mask:
            validate_mask_alignment(camera, frame)
        raise
    if window != FULL_WINDOW:
        rows, columns = window
        geometry += f", cropped to [{rows.start}:{rows.stop}, {columns.start}:{columns.stop}]"
    logger.info("Geometry: %s.", geometry)
    correction = None
    if check_mask or self_calibration:
        frame, camera, correction = _calibrate(
            frame, saturated, camera, check_mask, self_calibration
        )
    if correction is not None:
        logger.info("%s", correction.describe())
        saturated[*correction.hot_pixels.T] = False
    if saturated.any():
        logger.info("%d saturated pixels count as lower bounds.", saturated.sum())
    system = camera.build_capture_system(*sensor_shape)
    return Capture(
        frame[None].contiguous(),
        system,
        saturated[None],
        camera,
        correction,
        geometry,
        window,
        frame_shape,
        calibration,
    )


def apply_calibration(
    calibrated: Capture, frame: Tensor, dark: Tensor | None = None, saturation: float | None = None
) -> Capture:
    """Prepare a later frame of a sequence, with no new fit and no new system.

    Args:
        calibrated: The result of `prepare_capture` for an earlier frame.
        frame: The raw capture, with that frame's shape and exposure.
        dark: The dark frame that `prepare_capture` received.
        saturation: The raw level at which the sensor clips. By default it is detected.

    Returns:
        `calibrated`, with the measurement and the saturated pixels of `frame`.

    Raises:
        InputError: If the shapes are inconsistent or the capture is black.

    Examples:
        >>> from cassi.optics import SingleDisperser
        >>> camera = SingleDisperser(torch.rand(8, 8) < 0.5)
        >>> first = prepare_capture(torch.rand(8, 14), camera, check_mask=False)
        >>> apply_calibration(first, torch.rand(8, 14)).system is first.system
        True
    """
    if frame.shape != calibrated.frame_shape:
        raise InputError(
            f"The frame is {format_shape(frame.shape)} but the sequence was calibrated on "
            f"{format_shape(calibrated.frame_shape)}. Reconstruct it separately."
        )
    images = _preprocess_frame(frame, dark, saturation, calibrated.camera_calibration)
    frame, saturated = (image[calibrated.window] for image in images)
    if (correction := calibrated.correction) is not None:
        frame, pixels = frame - correction.black_level, correction.hot_pixels
        if len(pixels):
            saturated[*pixels.T] = False
            valid = (~saturated).index_put(tuple(pixels.T), torch.tensor(False))
            model, peak = _build_normalized_model(frame, valid, calibrated.camera)
            excess, _ = compute_excess(
                model, torch.zeros(PARAMETER_COUNT), pixels, calibrated.camera
            )
            frame[*pixels.T] -= peak * excess
    return calibrated._replace(measurement=frame[None].contiguous(), saturated=saturated[None])


def reuse_calibration(
    calibrated: Capture,
    frame: Tensor,
    dark: Tensor | None = None,
    saturation: float | None = None,
    check_mask: bool = True,
) -> Capture | None:
    """Like `apply_calibration`, but return None if a brief check finds that it doesn't fit."""
    try:
        capture = apply_calibration(calibrated, frame, dark, saturation)
        frame, camera = capture.measurement[0], capture.camera
        if check_mask:
            validate_mask_alignment(camera, frame)
    except InputError:
        return None
    if capture.correction is not None:
        outliers = find_outliers(frame)
        model, _ = _build_normalized_model(frame, ~(capture.saturated[0] | outliers), camera)
        model = sample_blocks(model).select(slice(CHECK_BLOCK_COUNT))
        if len(model.corners) >= MIN_BLOCK_COUNT:
            parameters = search_coarse_warp(frame, camera)
            if parameters.any() or not is_mask_accurate(model):
                parameters, _ = estimate_parameters(model, parameters)
            _, is_hot = compute_excess(model, parameters, outliers.nonzero(), camera)
            if parameters.any() or is_hot.any():
                return None
    return capture


def _calibrate(
    frame: Tensor, saturated: Tensor, camera: Camera, check_mask: bool, self_calibration: bool
) -> tuple[Tensor, Camera, Correction | None]:
    """Return the corrected frame and camera, after the checks."""
    outliers = find_outliers(frame)
    model, peak = _build_normalized_model(frame, ~(saturated | outliers), camera)
    model, parameters = sample_blocks(model), torch.zeros(PARAMETER_COUNT)
    has_enough_blocks = len(model.corners) >= MIN_BLOCK_COUNT
    correction = Correction() if self_calibration else None
    if self_calibration and has_enough_blocks:
        parameters, gain = estimate_parameters(model, search_coarse_warp(frame, camera))
        candidates = outliers.nonzero()
        excess, is_hot = compute_excess(model, parameters, candidates, camera)
        correction = build_correction(camera, model, parameters, gain, peak, candidates[is_hot])
        frame = frame - correction.black_level
        frame[*correction.hot_pixels.T] -= peak * excess[is_hot]
    if check_mask and has_enough_blocks:
        validate_dispersion(camera, model, parameters)
    del model  # It may reference a full-size copy of a per-band mask.
    corrected = transform_mask(camera, parameters, (frame.shape[0], frame.shape[1]))
    if check_mask:
        validate_mask_alignment(camera, frame, corrected)
    return frame, corrected, correction


def _build_normalized_model(
    frame: Tensor, valid: Tensor, camera: Camera
) -> tuple[BlockModel, float]:
    peak = float((frame * valid).abs().max()) or 1.0
    return build_block_model(frame / peak, valid, camera), peak


def _preprocess_frame(
    frame: Tensor,
    dark: Tensor | None,
    saturation: float | None,
    calibration: "CameraCalibration | None",
) -> tuple[Tensor, Tensor]:
    """Return the frame minus `dark` and its saturated pixels, both rectified by `calibration`."""
    if frame.ndim != 2:
        raise InputError(f"A measurement must be 2D, not {format_shape(frame.shape)}.")
    if dark is not None and dark.shape != frame.shape:
        raise InputError(
            f"The dark frame is {format_shape(dark.shape)} but the capture is "
            f"{format_shape(frame.shape)}. Use the same crop for both."
        )
    if saturation is not None:
        check_positive_number("saturation", saturation)
    if calibration is not None:
        if dark is not None and dark.shape == calibration.dark.shape:
            calibration = replace(calibration, dark=dark.numpy())
        frame, saturated = calibration.rectify(frame, saturation)
    else:
        saturated = _detect_saturated_pixels(frame) if saturation is None else frame >= saturation
        frame = frame if dark is None else frame - dark
    if frame.max() <= 0:
        has_dark = dark is not None or calibration is not None
        cause = " after dark subtraction. Check that the units are equal" * has_dark
        raise InputError(f"The capture has no light{cause}.")
    return frame, saturated


def _detect_saturated_pixels(frame: Tensor) -> Tensor:
    """Detect clipping as a histogram spike at the maximum value."""
    # NumPy sorts several times as fast as torch.
    levels, counts = map(torch.from_numpy, np.unique(frame.numpy(force=True), return_counts=True))
    is_clipped = len(levels) > 2 and counts[-1] > 2 * counts[-9:-1].float().mean()
    return frame == levels[-1] if is_clipped else torch.zeros_like(frame, dtype=torch.bool)
