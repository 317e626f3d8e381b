"""What all methods share: `method(measurement, system) -> cube`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from cassi.checkpoints.metadata import DEFAULT_BRIGHTNESS
from cassi.data.records import Sample
from cassi.errors import check_positive_number
from cassi.memory import check_memory_available
from cassi.optics import Camera, System
from cassi.optics.system import Window
from cassi.solvers.estimate import Estimate, get_final_cube
from cassi.solvers.noise_level import NoiseModel, estimate_variance, fit_noise_model
from cassi.solvers.solver_checkpoint import SolverCheckpoint

Noise = float | Literal["auto"]

# Measured, from reading a scene to scoring it.
BYTES_PER_VOXEL = 64


def split_batch(
    measurement: Tensor, system: System, batch_size: int
) -> Iterator[tuple[Tensor, System]]:
    """Yield at most `batch_size` measurements at a time, with their system."""
    if len(system.sensor_mask) not in (1, len(measurement)):
        raise ValueError(f"Expected 1 or {len(measurement)} masks, not {len(system.sensor_mask)}.")
    for start in range(0, len(measurement), batch_size):
        window, is_shared = slice(start, start + batch_size), len(system.sensor_mask) == 1
        part = system if is_shared else system.with_mask(system.sensor_mask[window])
        yield measurement[window], part


class Method(nn.Module):
    """A reconstruction method. Subclasses implement `solve`, for cubes with a peak near 1.

    Attributes:
        label: The name in tables.
        version: Raise it when the output changes, so that no resumed run mixes two versions.
        brightness: The level to which the bright regions of a real capture are scaled.
        refits_band_gains: Whether a real capture's cube is corrected for narrow-band light.
        band_equalization: The power of each band's mean transmission that is moved from a real
            capture's mask into its cube. At 1, the prior applies to the detected light.

    Examples:
        >>> from cassi.optics import DoubleDisperser
        >>> class BackProjection(Method):
        ...     def solve(self, measurement, system):
        ...         yield Estimate(system.back_project(measurement), progress=1.0)
        >>> BackProjection()(torch.ones(1, 8, 9), DoubleDisperser().simulating(4, 8, 9)).shape
        torch.Size([1, 4, 8, 9])
    """

    label: str
    version: int = 1
    brightness: float = DEFAULT_BRIGHTNESS
    refits_band_gains: bool = False
    band_equalization: float = 0.0
    # Whether networks run in bfloat16. The physics never does.
    amp: bool = False

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)
        self.solver_checkpoint: SolverCheckpoint | None = None

    @property
    def device(self) -> torch.device:
        """The device that the method was moved to."""
        return self.get_buffer("_device_marker").device

    def solve(self, measurement: Tensor, system: System) -> Iterator[Estimate]:
        """Reconstruct a batch of one.

        Args:
            measurement: `[1, sensor rows, sensor columns]`.
            system: The operator that produced it.

        Yields:
            Estimates of the `[1, bands, rows, columns]` cube. The last is the result.
        """
        raise NotImplementedError

    @torch.no_grad()
    def forward(self, measurement: Tensor, system: System) -> Tensor:
        """Reconstruct each measurement of a batch.

        Args:
            measurement: `[batch, sensor rows, sensor columns]`.
            system: The operator that produced it.

        Returns:
            `[batch, bands, rows, columns]`.
        """
        parts = split_batch(measurement, system, 1)
        return torch.cat([get_final_cube(self.solve(*part)) for part in parts])

    def check_camera_compatibility(self, camera: Camera, band_count: int) -> None:
        """Raise `InputError` for a camera that a network in this method doesn't support."""
        for method in self.list_methods()[1:]:
            method.check_camera_compatibility(camera, band_count)

    def check_wavelengths(self, wavelengths: np.ndarray | None) -> None:
        """Raise `InputError` for wavelengths that a network in this method was not trained on."""
        for method in self.list_methods()[1:]:
            method.check_wavelengths(wavelengths)

    def bytes_per_pixel(self, band_count: int) -> float:
        """This method's peak memory for each scene pixel."""
        return BYTES_PER_VOXEL * band_count

    def estimate_peak_bytes(self, band_count: int) -> float:
        """The largest `bytes_per_pixel` of this method and those inside it."""
        return max(method.bytes_per_pixel(band_count) for method in self.list_methods())

    def check_memory_available(self, system: System, process_count: int = 1) -> None:
        """Raise `InputError` if the scene would not fit in memory."""
        hint = "crop the scene and its mask, or use a machine with more memory"
        peak = self.estimate_peak_bytes(system.bands)
        check_memory_available(
            self.label, system.scene_shape, peak, self.device, hint, process_count
        )

    def network_precision(self) -> torch.autocast:
        """The context in which a subclass runs its network."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.amp)

    def use_amp(self, enabled: bool) -> None:
        """Run networks in bfloat16, or in float32."""
        for method in self.list_methods():
            method.amp = enabled

    def use_solver_checkpoint(self, checkpoint: SolverCheckpoint | None) -> None:
        """Set where a long solve saves its state."""
        for method in self.list_methods():
            method.solver_checkpoint = checkpoint

    def list_methods(self) -> list["Method"]:
        """Return this method, then those inside it."""
        return [module for module in self.modules() if isinstance(module, Method)]

    def estimates(self, sample: Sample) -> Iterator[Estimate]:
        """Call `solve` with only the sample's measurement and system."""
        return self.solve(sample.measurement, sample.system)


class Solver(Method):
    """A method that fits the measurement as closely as its noise allows.

    `noise` is "auto", or the standard deviation as a fraction of the measurement's peak: 0 fits y
    exactly.
    """

    def __init__(self, noise: Noise) -> None:
        super().__init__()
        if noise != "auto":
            check_positive_number("model.noise, unless it is auto,", noise, allow_zero=True)
        self.noise = noise
        # The noise estimate needs it, and the first solve's time must not include the import.
        import_module("scipy.optimize")
        self.noise_model: NoiseModel | None = None
        self.peak_variance: float | None = None

    @contextmanager
    def share_noise_model(
        self, measurement: Tensor, system: System, strips: Sequence[Window]
    ) -> Iterator[None]:
        """Within the context, solve each tile of `measurement` with the whole capture's noise."""
        if self.noise == "auto":
            self.noise_model = fit_noise_model(measurement, system, strips)
        else:
            self.noise_model = NoiseModel(read=(self.noise * float(measurement.max())) ** 2)
        self.peak_variance = float(self.noise_model.compute_variance(measurement).max())
        try:
            yield
        finally:
            self.noise_model = self.peak_variance = None

    def compute_variance(self, measurement: Tensor, system: System) -> Tensor:
        if self.noise_model is not None:
            return self.noise_model.compute_variance(measurement)
        if self.noise == "auto":
            return estimate_variance(measurement, system)
        return (self.noise * measurement.max()).square().expand_as(measurement)
