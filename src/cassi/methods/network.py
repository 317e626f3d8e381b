"""Inference with any trained network."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cassi.checkpoints.metadata import CheckpointMetadata
from cassi.data.wavelengths import check_wavelengths_match
from cassi.errors import InputError
from cassi.methods.base import Method, split_batch
from cassi.methods.tv import TV
from cassi.networks.cuda_graphs import RepeatedCallGraph
from cassi.optics import Camera, System
from cassi.solvers.estimate import Estimate

# A fraction of the trained range. 400 to 700 nm passes for 450 to 650 nm.
WAVELENGTH_TOLERANCE = 0.3
# Bounds the memory of a batch, and of the activations that its CUDA graph keeps.
GPU_BATCH_PIXELS = 2**19


def is_camera_agnostic(network: nn.Module) -> bool:
    """Whether `network` declares its own limits, in place of its training camera."""
    return hasattr(network, "check_camera_compatibility")


class NetworkMethod(Method):
    """Run a module whose `forward(measurement, system)` returns a cube or a list of estimates.

    If the network defines `check_camera_compatibility(camera, band_count)`, that replaces the
    comparison with the training camera. It may also define `bytes_per_pixel(band_count)`.

    Args:
        network: The trained module. It is set to evaluation mode.
        metadata: Its name, training camera and intensity scale.
        seed: The seed of any noise that the network samples.
        built_in: Whether the label says that the weights are the package's.

    Examples:
        >>> from cassi.networks.ca_dun import CaDun
        >>> metadata = CheckpointMetadata("sd_cassi", "columns", [0, 2, 4, 6], model_name="mine")
        >>> NetworkMethod(CaDun(widths=(8, 8)), metadata).label
        'mine'
    """

    supports_operation_count = True

    def __init__(
        self,
        network: nn.Module,
        metadata: CheckpointMetadata,
        seed: int = 0,
        built_in: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.metadata, self.seed = network.eval(), metadata, seed
        self.brightness = metadata.brightness
        self.refits_band_gains = getattr(network, "refits_band_gains", False)
        self.band_equalization = getattr(network, "band_equalization", 0.0)
        self.graph = RepeatedCallGraph()
        self.start = None if metadata.start is None else TV(**metadata.start)
        config = metadata.network_config
        details = [
            "built-in weights" * built_in,
            f"{stages} stage{'s' * (stages > 1)}" if (stages := config.get("stages")) else "",
            str(config.get("variant") or "").upper(),
            f"from {self.start.label}" if self.start else "",
        ]
        suffix = ", ".join(filter(None, details))
        self.label = f"{metadata.model_name} ({suffix})" if suffix else metadata.model_name

    def check_camera_compatibility(self, camera: Camera, band_count: int) -> None:
        default = self.metadata.check_camera_compatibility
        getattr(self.network, "check_camera_compatibility", default)(camera, band_count)

    def check_wavelengths(self, wavelengths: np.ndarray | None) -> None:
        expected = self.metadata.wavelengths
        if expected and self.trained_band_count:
            # A reversed dispersion reverses the capture's wavelengths, not the spectral range.
            check_wavelengths_match(
                sorted(expected),
                None if wavelengths is None else np.sort(wavelengths),
                "the checkpoint",
                "the scene",
                "Use model=ca_dun, or train a network for these wavelengths.",
                WAVELENGTH_TOLERANCE * (max(expected) - min(expected)),
            )

    def bytes_per_pixel(self, band_count: int) -> float:
        estimate_bytes = getattr(self.network, "bytes_per_pixel", lambda _: 0)
        return super().bytes_per_pixel(band_count) + estimate_bytes(band_count)

    @property
    def trained_band_count(self) -> int | None:
        """The band count that the network requires, or None if it is camera-agnostic."""
        return None if is_camera_agnostic(self.network) else len(self.metadata.shifts)

    @property
    def supports_cuda_graphs(self) -> bool:
        """Whether the network's kernels depend only on the shapes of its inputs."""
        return getattr(self.network, "supports_cuda_graphs", False)

    def get_fixed_inputs(self) -> dict[str, Tensor]:
        """Keyword arguments of the network that replace its random numbers in inference."""
        return {}

    def count_parameters(self) -> int:
        """Count the parameters that inference uses."""
        return sum(parameter.numel() for parameter in self.network.parameters())

    def solve(self, measurement: Tensor, system: System) -> Iterator[Estimate]:
        with self._seed_generators(measurement):
            cube = self.compute_estimates(measurement, system, **self.get_fixed_inputs())[-1]
        yield Estimate(cube, 1.0)

    @torch.no_grad()
    def forward(self, measurement: Tensor, system: System) -> Tensor:
        """Like `Method.forward`. A GPU solves small scenes in batches, and replays CUDA graphs."""
        batch_size = GPU_BATCH_PIXELS // math.prod(system.scene_shape)
        if not (measurement.is_cuda and batch_size):
            return super().forward(measurement, system)
        with self._seed_generators(measurement):
            parts = split_batch(measurement, system, batch_size)
            return torch.cat([self._solve_batch(*part) for part in parts])

    def _solve_batch(self, measurement: Tensor, system: System) -> Tensor:
        def compute_cubes(measurement: Tensor, mask: Tensor, **options: Tensor) -> Tensor:
            return self.compute_estimates(measurement, system.with_mask(mask), **options)[-1]

        inputs = {"measurement": measurement, "mask": system.sensor_mask}
        for name, value in self.get_fixed_inputs().items():
            inputs[name] = value.to(measurement.device).expand(len(measurement), *value.shape[1:])
        if self.start is not None:
            # It reads values on the host, which a graph can't.
            inputs["start"] = self.start(measurement, system)
        if not self.supports_cuda_graphs:
            return compute_cubes(**inputs)
        # A graph reads the weights at their addresses, which `to` changes.
        addresses = tuple(each.data_ptr() for each in chain(self.parameters(), self.buffers()))
        key = system.offsets, system.axis, self.amp, self.network.training, addresses
        return self.graph(compute_cubes, key, **inputs)

    @contextmanager
    def _seed_generators(self, measurement: Tensor) -> Iterator[None]:
        with torch.random.fork_rng([measurement.device] if measurement.is_cuda else []):
            torch.manual_seed(self.seed)
            yield

    def run_network(self, measurement: Tensor, system: System, **options: Tensor) -> Any:
        """Return the network's own output for a batch, from its start and in its precision."""
        if self.start is not None and "start" not in options:
            options["start"] = self.start(measurement, system)
        with self.network_precision():
            return self.network(measurement, system, **options)

    def compute_estimates(
        self, measurement: Tensor, system: System, **options: Tensor
    ) -> list[Tensor]:
        """Return the network's float32 estimates for a batch; the last is the result."""
        estimates = self._list_estimates(self.run_network(measurement, system, **options))
        expected = (len(measurement), system.bands, *system.scene_shape)
        if estimates[-1].shape != expected:
            raise InputError(
                f"{self.label} returned shape {tuple(estimates[-1].shape)}, but "
                f"[batch, bands, rows, columns] is {expected}. Check its forward method."
            )
        return [estimate.float() for estimate in estimates]

    def _list_estimates(self, output: Any) -> list[Tensor]:
        return [output] if isinstance(output, Tensor) else list(output)
