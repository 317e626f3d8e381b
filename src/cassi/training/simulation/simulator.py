"""Assemble scenes, cameras and noise into training batches."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from cassi.data.records import Sample
from cassi.networks.ca_dun.network import MAX_BANDS, MAX_SPAN, MIN_BANDS
from cassi.networks.cuda_graphs import capture_graph
from cassi.optics import Camera, DoubleDisperser, SensorNoise, System
from cassi.optics.system import ROWS
from cassi.training.simulation import cameras, scenes
from cassi.training.simulation.distributions import sample_bernoulli
from cassi.training.simulation.geometry import Geometry, sample_geometry
from cassi.training.simulation.scene_pool import ScenePool

# Each level also varies what the previous ones do.
CameraVariation = Literal["none", "sensor", "mask", "geometry"]
CAMERA_VARIATIONS = get_args(CameraVariation)


class GeometryRange(NamedTuple):
    """Limits of random geometries, with multiples of the batch size and of the crop's width."""

    min_bands: int
    max_bands: int
    max_span: int
    batch_factor: float = 1
    width_factor: float = 1


# Batches are padded to their largest geometry, so large ones get separate, occasional batches.
COMMON_RANGE = GeometryRange(MIN_BANDS, 32, 128)
LARGE_RANGE = GeometryRange(33, MAX_BANDS, MAX_SPAN, batch_factor=0.375, width_factor=1.25)
LARGE_RANGE_INTERVAL_STEPS = 8


class BatchSimulator:
    """Generate batches on `pool`'s device. Batch i depends on `seed` and i alone.

    `system` covers the camera's whole mask. With random masks, that mask is one of the apertures.
    """

    def __init__(
        self,
        pool: ScenePool,
        camera: Camera,
        system: System,
        noise: SensorNoise,
        shape: tuple[int, int, int],
        augment_scenes: bool,
        variation: CameraVariation,
    ) -> None:
        self.pool, self.noise, self.variation = pool, noise, variation
        # Configured noise replaces the random noise.
        self.has_random_noise = noise == SensorNoise()
        self.device = pool.pixels.device
        self.batch_size, self.shape = shape[0], shape[1:]
        self.system = system.to(self.device)
        self.aperture = None if camera.mask is None else self.system.scene_mask[0, 0]
        self.sample_scenes = (
            scenes.sample_augmented_scenes if augment_scenes else scenes.sample_crops
        )
        shifts = [round(shift) for shift in camera.get_band_shifts(system.bands)]
        with self.device:
            self.geometry = Geometry(
                torch.full((self.batch_size,), camera.kind == DoubleDisperser.kind),
                torch.full((self.batch_size,), system.bands),
                torch.tensor([shifts] * self.batch_size),
                torch.linspace(0, 1, system.bands).expand(self.batch_size, -1),
                max(shifts),
            )
        self.generators: dict[GeometryRange, Callable[[], Sample]] = {}

    def generate_batch(self, seed: tuple[int, ...], index: int) -> Sample:
        """On a GPU, the batch's tensors are valid until the next call."""
        is_large = self.variation == "geometry" and (index + 1) % LARGE_RANGE_INTERVAL_STEPS == 0
        limits = LARGE_RANGE if is_large else COMMON_RANGE
        if limits not in self.generators:
            generate = partial(self._generate, limits)
            self.generators[limits] = (
                capture_graph(generate) if self.device.type == "cuda" else generate
            )
        rng = np.random.default_rng([*seed, index])
        torch.manual_seed(int(rng.integers(2**63)))
        batch = self.generators[limits]()
        # A new System, since one caches tensors derived from its mask.
        system = batch.system.with_mask(batch.system.sensor_mask)
        measurement = batch.measurement
        if not self.has_random_noise:
            measurement = self.noise(measurement.cpu(), rng).to(self.device)
        return Sample(f"batch {index}", measurement, system, batch.truth)

    def _generate(self, limits: GeometryRange) -> Sample:
        with self.device:
            if self.variation == "geometry":
                count = max(round(limits.batch_factor * self.batch_size), 1)
                shape = self.shape[0], round(limits.width_factor * self.shape[1])
                geometry = sample_geometry(count, *limits[:3])
                return Sample("", *self._simulate_random_cameras(geometry, shape))
            if self.variation == "mask":
                return self._simulate_random_masks()
            return self._simulate_given_camera()

    def _simulate_random_cameras(
        self, geometry: Geometry, shape: tuple[int, int]
    ) -> tuple[Tensor, System, Tensor]:
        cubes = self.sample_scenes(self.pool, geometry.band_positions, shape)
        return cameras.simulate_random_cameras(
            cubes, geometry, self.aperture, self.has_random_noise
        )

    def _simulate_random_masks(self) -> Sample:
        # Random cameras disperse along the columns.
        is_transposed = self.system.axis == ROWS
        shape = (self.shape[1], self.shape[0]) if is_transposed else self.shape
        measurement, system, truth = self._simulate_random_cameras(self.geometry, shape)
        tensors = measurement[..., : shape[1] + max(self.system.offsets)], system.scene_mask, truth
        measurement, mask, truth = (each.mT if is_transposed else each for each in tensors)
        return Sample("", measurement.contiguous(), self._build_system(mask), truth.contiguous())

    def _simulate_given_camera(self) -> Sample:
        truth = self.sample_scenes(self.pool, self.geometry.band_positions, self.shape)
        windows = self.system.scene_mask[0].unfold(1, self.shape[0], 1).unfold(2, self.shape[1], 1)
        top, left = (torch.randint(length, (self.batch_size,)) for length in windows.shape[1:3])
        system = self._build_system(windows[:, top, left].transpose(0, 1))
        measurement = system.forward(truth)
        if self.variation == "sensor" and self.has_random_noise:
            is_noisy = sample_bernoulli(cameras.NOISY_FRACTION, self.batch_size, 1, 1)
            has_faults = is_noisy & sample_bernoulli(0.5, self.batch_size, 1, 1)
            measurement = cameras.add_sensor_faults(measurement, is_noisy, has_faults)
        return Sample("", measurement, system, truth)

    def _build_system(self, scene_mask: Tensor) -> System:
        return System.from_scene_mask(scene_mask, self.system.offsets, self.system.axis)
