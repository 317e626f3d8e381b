"""Self-calibration and the dispersion check, on captures with known faults."""

import json

import numpy as np
import pytest
import torch
from scipy.ndimage import affine_transform, gaussian_filter

from cassi.calibration import apply_calibration, prepare_capture, reuse_calibration
from cassi.data.synthetic import generate_scene
from cassi.errors import InputError
from cassi.optics import DoubleDisperser, SensorNoise, SingleDisperser

BAND_COUNT, SIZE = 10, 128
RNG = np.random.default_rng(0)
BINARY_MASK = (RNG.random((SIZE, SIZE)) < 0.5).astype(np.float32)
MASK = gaussian_filter(BINARY_MASK, 0.6)
SLIDING_MASK = gaussian_filter((RNG.random((SIZE + 9, SIZE)) < 0.5).astype(np.float32), 0.6)
BAND_MASKS = gaussian_filter((RNG.random((BAND_COUNT, SIZE, SIZE)) < 0.5) * 1.0, (0, 0.6, 0.6))
# The offset leaves no dark region.
SCENE = 0.3 + generate_scene(3, np.linspace(450, 650, BAND_COUNT), SIZE, SIZE)
NARROW_BAND_SCENE = SCENE * (np.arange(BAND_COUNT) == 3)[:, None, None]
CAMERAS = {
    "sd": (SingleDisperser, MASK, {}),
    "sd_rows_reversed": (SingleDisperser, MASK, {"axis": "rows", "step": -1}),
    "sd_fractional": (SingleDisperser, MASK, {"step": 1.7}),
    "sd_per_band": (SingleDisperser, BAND_MASKS, {"step": 1}),
    "dd_circular": (DoubleDisperser, MASK, {"axis": "columns", "step": -2, "bands": BAND_COUNT}),
    "dd_sliding": (DoubleDisperser, SLIDING_MASK, {}),
    "dd_per_band": (DoubleDisperser, BAND_MASKS, {}),
}


def simulate_frame(camera, scene=SCENE, shot_bits=None):
    cube = torch.tensor(scene, dtype=torch.float32)[None]
    frame = camera.simulating(*scene.shape).simulate_measurement(cube)
    return SensorNoise(shot_bits=shot_bits)(frame, np.random.default_rng(1))[0]


def warp_mask(mask, shift, degrees=0.0, scale=1.0, sigma=0.0):
    """Magnify, rotate clockwise and shift with SciPy's splines, then blur."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cosine, -sine], [sine, cosine]]) / scale
    center = (np.array(mask.shape[-2:]) - 1) / 2
    planes = [
        affine_transform(plane, matrix, center - matrix @ (center + shift), mode="nearest")
        for plane in mask.reshape(-1, *mask.shape[-2:])
    ]
    return gaussian_filter(np.stack(planes), (0, sigma, sigma)).reshape(mask.shape)


def compute_model_error(system, frame, scene=SCENE):
    predicted = system.simulate_measurement(torch.tensor(scene, dtype=torch.float32)[None])[0]
    return float((predicted - frame)[12:-12, 12:-12].norm())


@pytest.mark.parametrize(("scene", "shot_bits"), [(SCENE, None), (NARROW_BAND_SCENE, 12)])
@pytest.mark.parametrize("name", CAMERAS)
def test_correct_capture_is_unchanged(name, scene, shot_bits):
    kind, mask, options = CAMERAS[name]
    camera = kind(mask, **options)
    frame = simulate_frame(camera, scene, shot_bits)
    capture = prepare_capture(frame, camera)
    assert capture.correction.describe() == "Self-calibration found nothing to correct."
    assert torch.equal(capture.measurement[0], frame)
    assert capture.camera is camera


@pytest.mark.parametrize("name", CAMERAS)
def test_drift_black_level_and_hot_pixels_are_recovered(name):
    kind, mask, options = CAMERAS[name]
    camera = kind(mask, **options)
    clean = simulate_frame(kind(warp_mask(mask, (0.4, -0.5), 0.4, 1.008, 0.6), **options))
    frame, hot_pixels = clean + 0.3, torch.tensor([[5, 90], [60, 61], [100, 20]])
    frame[*hot_pixels.T] += clean.max()
    capture = prepare_capture(frame, camera)
    correction = capture.correction
    assert correction.shift == pytest.approx((0.4, -0.5), abs=0.12)
    assert correction.rotation_degrees == pytest.approx(0.4, abs=0.06)
    assert correction.scale == pytest.approx((1.008, 1.008), abs=0.003)
    assert correction.blur_sigma == pytest.approx((0.6, 0.6), abs=0.15)
    assert correction.black_level == pytest.approx(0.3, abs=0.02 * float(clean.max()))
    assert torch.equal(correction.hot_pixels, hot_pixels)
    assert (capture.measurement[0] - clean).abs().max() < 0.1 * clean.max()
    uncorrected_error = compute_model_error(camera.build_capture_system(*frame.shape), clean)
    assert compute_model_error(capture.system, clean) < 0.2 * uncorrected_error
    assert correction.displacement_after.norm() < 0.3 * correction.displacement_before.norm()
    assert json.loads(json.dumps(correction.to_dict()))["hot_pixel_count"] == 3


@pytest.mark.parametrize("kind", [SingleDisperser, DoubleDisperser])
@pytest.mark.parametrize("shift", [(6, 0), (0, -5), (-3.5, 9)])
def test_shift_of_several_pixels_is_corrected(kind, shift):
    frame = simulate_frame(kind(warp_mask(MASK, shift)), shot_bits=12)
    capture = prepare_capture(frame, kind(MASK, bands=BAND_COUNT))
    assert capture.correction.shift == pytest.approx(shift, abs=0.15)


def test_narrow_band_scene_is_calibrated():
    frame = simulate_frame(SingleDisperser(warp_mask(MASK, (0.6, 0))), NARROW_BAND_SCENE, 12)
    correction = prepare_capture(frame, SingleDisperser(MASK)).correction
    assert correction.shift == pytest.approx((0.6, 0), abs=0.06)


def test_chromatic_blur_is_recovered():
    masks = np.stack([gaussian_filter(MASK, sigma) for sigma in np.linspace(1.1, 0.5, BAND_COUNT)])
    frame = simulate_frame(SingleDisperser(masks))
    capture = prepare_capture(frame, SingleDisperser(MASK))
    assert capture.correction.chromatic_blur_sigma == pytest.approx((1.1, 0.5), abs=0.15)
    uniform = SingleDisperser(gaussian_filter(MASK, 0.8)).build_capture_system(*frame.shape)
    assert compute_model_error(capture.system, frame) < 0.4 * compute_model_error(uniform, frame)


def test_point_source_is_not_a_hot_pixel():
    scene = 0.01 * SCENE
    scene[:, 20:120:13, 20:120:41] = 1
    camera = SingleDisperser(BINARY_MASK, step=3)
    assert prepare_capture(simulate_frame(camera, scene), camera).correction.is_identity


def test_disabled_self_calibration_changes_nothing():
    camera, frame = (
        SingleDisperser(MASK),
        simulate_frame(SingleDisperser(warp_mask(MASK, (0.3, 0)))),
    )
    capture = prepare_capture(frame + 1, camera, self_calibration=False)
    assert (capture.correction, capture.camera) == (None, camera)
    assert torch.equal(capture.measurement[0], frame + 1)


def test_calibration_applies_to_later_frames():
    drifted = SingleDisperser(warp_mask(MASK, (0.3, 0)), axis="rows")
    first, second = (simulate_frame(drifted, scene) for scene in (SCENE, SCENE[:, ::-1].copy()))
    offset = torch.full_like(first, 0.5)
    offset[40, 70] = 9
    calibrated = prepare_capture(first + offset, SingleDisperser(MASK, axis="rows"))
    capture = apply_calibration(calibrated, second + offset)
    assert capture.system is calibrated.system
    assert (capture.measurement[0] - second).abs().max() < 0.03 * second.max()
    with pytest.raises(InputError, match="was calibrated on"):
        apply_calibration(calibrated, second[1:])


@pytest.mark.parametrize(
    ("kind", "actual", "given", "message"),
    [
        (SingleDisperser, {"step": 1}, {"step": 2}, r"system.step=1 \(9 bands\)"),
        (SingleDisperser, {"step": -2}, {"step": -1}, r"system.step=-2 \(9 bands\)"),
        (DoubleDisperser, {"step": 2}, {"step": 1, "bands": 9}, "system.step=2"),
        (
            SingleDisperser,
            {"offsets": [0, 1, 2, 3, 5, 7, 10, 14, 19]},
            {"offsets": [0, -1, -2, -3, -5, -7, -10, -14, -19]},
            "negated system.offsets",
        ),
    ],
)
def test_incorrect_dispersion_is_refused(kind, actual, given, message):
    frame = simulate_frame(kind(BINARY_MASK, **actual), SCENE[:9], shot_bits=12)
    with pytest.raises(InputError, match=message):
        prepare_capture(frame, kind(BINARY_MASK, **given))


@pytest.mark.parametrize("size", [64, 96])
def test_incorrect_step_is_refused_on_a_small_capture(size):
    mask, scene = (
        BINARY_MASK[:size, :size],
        generate_scene(3, np.linspace(450, 650, 29), size, size),
    )
    with pytest.raises(InputError, match=r"system.step=1 \(29 bands\)"):
        prepare_capture(simulate_frame(SingleDisperser(mask, 1), scene), SingleDisperser(mask, 2))


def test_shift_and_black_level_do_not_hide_an_incorrect_step():
    scene = (SCENE[:1] - 0.3) * np.linspace(0.2, 1, 24)[:, None, None] ** 2
    frame = simulate_frame(DoubleDisperser(BINARY_MASK, step=2), scene)
    with pytest.raises(InputError, match="system.step=2"):
        prepare_capture(frame, DoubleDisperser(BINARY_MASK, bands=24))


@pytest.mark.parametrize("self_calibration", [True, False])
def test_blurred_continuous_spectrum_is_not_refused(self_calibration):
    camera = SingleDisperser(gaussian_filter(BINARY_MASK, 0.8), step=0.5)
    frame = simulate_frame(camera, SCENE.repeat(4, 0)[:37], shot_bits=12)
    capture = prepare_capture(
        frame, SingleDisperser(BINARY_MASK), self_calibration=self_calibration
    )
    assert capture.geometry == (
        "sd_cassi, step 2 along the columns: 128×146 measurement, 10 bands of 128×128"
    )


@pytest.mark.parametrize("axis", ["rows", "columns"])
@pytest.mark.parametrize(
    ("step", "mask_left", "bands"), [(2, 40, None), (-2, 58, None), (2, 49, BAND_COUNT)]
)
def test_whole_sensor_frames_are_cropped(axis, step, mask_left, bands):
    expected = simulate_frame(SingleDisperser(BINARY_MASK, step=step))
    frame, mask_frame = torch.full((2, 160, 220), 0.25)
    frame[10:138, 40:186] += expected
    mask_frame[10:138, mask_left : mask_left + SIZE] += torch.tensor(BINARY_MASK)
    orient = torch.t if axis == "rows" else torch.clone
    camera = SingleDisperser(orient(mask_frame), step=step, axis=axis, bands=bands)
    capture = prepare_capture(orient(frame), camera)
    torch.testing.assert_close(orient(capture.measurement[0]), expected, atol=0.02, rtol=0)
    np.testing.assert_array_equal(orient(capture.camera.mask), BINARY_MASK)
    assert capture.system.bands == BAND_COUNT
    if bands:
        with pytest.raises(InputError, match="Set system.bands"):
            prepare_capture(orient(frame), SingleDisperser(orient(mask_frame), axis=axis))


@pytest.mark.parametrize("name", ["sd", "dd_per_band"])
@pytest.mark.parametrize(
    ("drift", "is_reused"),
    [
        ({"shift": (0, 0)}, True),
        ({"shift": (0.3, 0)}, False),
        ({"shift": (2, 0)}, False),
        ({"shift": (0, 0), "degrees": 0.4}, False),
        ({"shift": (0, 0), "sigma": 0.7}, False),
    ],
)
def test_calibration_is_reused_only_without_further_drift(name, drift, is_reused):
    kind, mask, options = CAMERAS[name]
    camera = kind(mask, **options)
    first = prepare_capture(simulate_frame(camera), camera)
    later = simulate_frame(kind(warp_mask(mask, **drift), **options), SCENE[::-1].copy(), 12)
    assert (reuse_calibration(first, later, check_mask=False) is not None) == is_reused
