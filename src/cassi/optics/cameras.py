"""Camera descriptions: a mask and a dispersion, from which a `System` is built."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cassi.allocator import release_freed_memory
from cassi.errors import InputError, check_choice, check_integer
from cassi.memory import GB, get_memory_limit_bytes
from cassi.optics.arrays import format_shape, to_finite_tensor
from cassi.optics.system import COLUMNS, ROWS, System

AXES = {"rows": ROWS, "columns": COLUMNS}
Shape = tuple[int, int]

# Calibrated transmissions can exceed 1 slightly. A mask with a higher peak is in counts.
MAX_TRANSMISSION = 1.5
MAX_BAND_COUNT = 4096
MAX_SHIFT_PIXELS = 16384
# Querying the memory limit is too slow for the small systems of each training step.
MIN_CHECKED_BYTES = 0.1 * GB


@dataclass(frozen=True, eq=False)
class Camera(ABC):
    """A mask and a dispersion: the base of `SingleDisperser` and `DoubleDisperser`.

    Args:
        mask: `[rows, columns]` or `[bands, rows, columns]`, in any unit. `None` selects a fixed
            random mask, for simulation only.
        step: The shift between consecutive bands in pixels. It may be negative or fractional.
        offsets: Each band's shift in pixels, which overrides `step`.
        axis: The dispersion axis, `"rows"` or `"columns"`.
        bands: The band count, required only if it cannot be inferred from the shapes.

    Raises:
        InputError: If a parameter is invalid, or a shift exceeds 16384 pixels.

    Examples:
        >>> from cassi.optics import SingleDisperser
        >>> SingleDisperser(step=-1.5).get_band_shifts(3)
        (3, 1.5, 0)
    """

    kind: ClassVar[str]
    mask: Tensor | ArrayLike | None = None
    step: float = 1
    offsets: Sequence[float] | None = None
    axis: str = "columns"
    bands: int | None = None

    def __post_init__(self) -> None:
        check_choice("system.axis", self.axis, AXES)
        if self.bands is not None:
            check_integer("system.bands", self.bands)
        limits = f"of pixels between -{MAX_SHIFT_PIXELS} and {MAX_SHIFT_PIXELS}"
        if not _is_valid_shift(self.step):
            raise InputError(
                f"system.step must be a number {limits}, not {self.step!r}. "
                "For a non-uniform dispersion, set system.offsets."
            )
        if self.offsets is not None and not (
            isinstance(self.offsets, Sequence) and set(map(_is_valid_shift, self.offsets)) == {True}
        ):
            raise InputError(
                f"system.offsets must list one number {limits} per band, such as [0,2,4.5]."
            )
        if self.mask is not None:
            mask = to_finite_tensor(self.mask, "The mask")
            if mask.ndim not in (2, 3):
                raise InputError(
                    f"The mask must be 2D or have one plane per band: {format_shape(mask.shape)}."
                )
            if mask.max() <= 0:
                raise InputError("The mask transmits no light: it has no positive value.")
            object.__setattr__(self, "mask", mask)

    @property
    def known_band_count(self) -> int | None:
        """The band count that `bands`, `offsets` or a per-band mask specifies, if any."""
        counts = {
            "system.bands": self.bands,
            "system.offsets": None if self.offsets is None else len(self.offsets),
            "the mask": len(self.planes) if self.has_band_planes else None,
        }
        specified = {source: count for source, count in counts.items() if count is not None}
        if len(set(specified.values())) > 1:
            details = ", ".join(f"{source} has {count}" for source, count in specified.items())
            raise InputError(f"The band counts disagree: {details}.")
        return next(iter(specified.values()), None)

    @property
    def planes(self) -> Tensor:
        """The mask as `[bands or 1, rows, columns]`."""
        if not isinstance(self.mask, Tensor):
            raise InputError("A real measurement requires its mask. Set system.mask=FILE.")
        return self.mask.reshape(-1, *self.mask.shape[-2:])

    @property
    def has_band_planes(self) -> bool:
        """Whether the mask has one plane per band."""
        return self.mask is not None and len(self.planes) > 1

    def get_band_shifts(self, bands: int) -> tuple[float, ...]:
        """Compute each band's shift relative to the minimum shift.

        Args:
            bands: The band count.

        Returns:
            Shifts in pixels. Integral values have type `int`.

        Raises:
            InputError: If `bands` contradicts the camera, exceeds 4096 or spans over 16384 pixels.
        """
        if self.known_band_count not in (None, bands):
            raise InputError(
                f"The system has {self.known_band_count} bands but the scene has {bands}. "
                "Use a mask and offsets for that count, or resample the scene with "
                "dataset.wavelengths."
            )
        if bands > MAX_BAND_COUNT:
            raise InputError(
                f"{bands} bands exceed the limit of {MAX_BAND_COUNT}. "
                "Check system.bands and system.step."
            )
        shifts = self.offsets or [self.step * band for band in range(bands)]
        minimum = min(shifts)
        relative = [round(float(shift - minimum), 6) for shift in shifts]
        if max(relative) > MAX_SHIFT_PIXELS:
            raise InputError(
                f"{bands} bands span {max(relative):g} pixels, above the limit of "
                f"{MAX_SHIFT_PIXELS}. Check system.step and system.offsets."
            )
        return tuple(int(shift) if shift.is_integer() else shift for shift in relative)

    def simulating(self, bands: int, rows: int, columns: int) -> System:
        """Build the system that images a scene of the given shape.

        Args:
            bands: The scene's band count.
            rows: The scene's row count.
            columns: The scene's column count.

        Returns:
            A system. A mask whose peak exceeds 1.5 is divided by that peak.

        Raises:
            InputError: If the mask doesn't fit the scene, or the system exceeds the memory limit.
        """
        camera = self if self.mask is not None else self._with_random_mask((rows, columns))
        sensor_shape = camera._get_sensor_shape(bands, (rows, columns))
        system = camera._build_system(bands, (rows, columns), sensor_shape)
        peak = system.sensor_mask.max()
        return system.with_mask(system.sensor_mask / peak) if peak > MAX_TRANSMISSION else system

    def build_capture_system(self, rows: int, columns: int) -> System:
        """Build the system that produced a measurement of the given shape.

        Args:
            rows: The measurement's row count.
            columns: The measurement's column count.

        Returns:
            A system in the mask's units.

        Raises:
            InputError: If the mask is missing or doesn't fit the measurement.
        """
        return self._build_system(*self.infer_cube_shape((rows, columns)), (rows, columns))

    def infer_cube_shape(self, sensor_shape: Shape) -> tuple[int, Shape]:
        """Infer the shape of a measurement's cube without building a system.

        Args:
            sensor_shape: The measurement's row count and column count.

        Returns:
            The band count, and the scene's row count and column count.

        Raises:
            InputError: If the mask is missing or doesn't fit the measurement.
        """
        band_count = self.known_band_count or self._infer_band_count(sensor_shape)
        scene_shape = self._infer_scene_shape(band_count, sensor_shape)
        self._check_mask_shape(band_count, scene_shape)
        return band_count, scene_shape

    def get_scene_shape(self, bands: int, likely: Shape | None = None) -> Shape:
        """Return the scene shape that the mask covers.

        Args:
            bands: The band count.
            likely: The shape to prefer if the mask could be in scene or sensor coordinates.

        Returns:
            The row count and column count.
        """
        return self._mask_shape

    def compute_responses(self, spectra: Tensor, sensor_shape: Shape) -> Tensor:
        """Compute the measurements of spatially uniform scenes without building a system.

        Args:
            spectra: `[count, bands]`.
            sensor_shape: The measurement's row count and column count.

        Returns:
            `[count, sensor rows, sensor columns]`.
        """
        responses = torch.zeros(len(spectra), *sensor_shape)
        band_masks = self._iterate_band_masks(*self.infer_cube_shape(sensor_shape), sensor_shape)
        for weights, (offset, plane) in zip(spectra.T, band_masks, strict=True):
            window = responses.narrow(self._dim, offset, plane.shape[self._dim])
            window.addcmul_(weights[:, None, None], plane)
        return responses

    def describe_geometry(self, sensor_shape: Shape) -> str:
        """Describe the geometry that applies to a measurement.

        Args:
            sensor_shape: The measurement's row count and column count.

        Returns:
            One line with the system, the dispersion and the shapes.
        """
        band_count, scene_shape = self.infer_cube_shape(sensor_shape)
        shifts = self.get_band_shifts(band_count)
        dispersion = (
            f"offsets {shifts[0]:g} to {shifts[-1]:g}" if self.offsets else f"step {self.step:g}"
        )
        return (
            f"{self.kind}, {dispersion} along the {self.axis}: {format_shape(sensor_shape)} "
            f"measurement, {band_count} bands of {format_shape(scene_shape)}"
        )

    @property
    def _dim(self) -> int:
        return AXES[self.axis]

    @property
    def _mask_shape(self) -> Shape:
        return self.planes.shape[ROWS], self.planes.shape[COLUMNS]

    def _extend_shape(self, shape: Shape, length: int) -> Shape:
        rows, columns = shape
        return (rows + length, columns) if self.axis == "rows" else (rows, columns + length)

    def _get_extended_shapes(self, shape: Shape, band_count: int, sign: int = 1) -> list[Shape]:
        """Extend `shape` by the maximum shift: rounded to nearest, then down, then up."""
        span = max(self.get_band_shifts(band_count))
        return [self._extend_shape(shape, sign * f(span)) for f in (round, math.floor, math.ceil)]

    def _with_random_mask(self, shape: Shape) -> Self:
        # A constant seed keeps results comparable across runs with different seeds.
        uniform = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        return replace(self, mask=uniform < 0.5 if uniform.min() < 0.5 else torch.ones(shape))

    def _count_bands_between(self, shape: Shape, extended: Shape, sensor_shape: Shape) -> int:
        """Return the band count whose dispersion extends `shape` to `extended`."""
        span = extended[self._dim] - shape[self._dim]
        inputs = (
            f"mask ({format_shape(self._mask_shape)}) and "
            f"measurement ({format_shape(sensor_shape)})"
        )
        if shape == extended:
            raise InputError(
                f"Cannot infer the band count: the {inputs} have the same shape. Set system.bands."
            )
        if span < 0 or self._extend_shape(shape, span) != extended:
            raise InputError(
                f"The {inputs} don't fit {self.kind} dispersing along the {self.axis}. "
                "Check system, system.axis and that both files have the same crop."
            )
        step_count = round(min(span / abs(self.step), MAX_BAND_COUNT)) if self.step else 0
        if step_count < MAX_BAND_COUNT and abs(step_count * abs(self.step) - span) >= 1:
            raise InputError(
                f"The {inputs} differ by {span} {self.axis}, which is not a multiple of "
                f"system.step={self.step}. Correct system.step, or set system.offsets."
            )
        return step_count + 1

    def _check_mask_shape(self, band_count: int, scene_shape: Shape) -> None:
        if self._mask_shape != scene_shape and not (
            self._accepts_extended_mask
            and self._mask_shape in self._get_extended_shapes(scene_shape, band_count)
        ):
            raise InputError(
                f"The {format_shape(self.planes.squeeze(0).shape)} mask doesn't fit a "
                f"{format_shape((band_count, *scene_shape))} scene dispersed over "
                f"{max(self.get_band_shifts(band_count))} {self.axis}. Use a "
                f"{format_shape(scene_shape)} mask, or check system.step, system.bands and "
                "dataset.crop."
            )

    def _build_system(self, band_count: int, scene_shape: Shape, sensor_shape: Shape) -> System:
        self._check_mask_shape(band_count, scene_shape)
        offsets, remainders = self._split_shifts(band_count, scene_shape, sensor_shape)
        if self.has_band_planes and self._mask_shape == sensor_shape:
            return System(self.planes[None], offsets, self._dim, remainders)
        byte_count = 4 * band_count * math.prod(sensor_shape)
        if byte_count > MIN_CHECKED_BYTES:
            release_freed_memory()
            if byte_count > get_memory_limit_bytes(self.planes.device):
                raise InputError(
                    f"{band_count} bands on a {format_shape(sensor_shape)} sensor need "
                    f"{byte_count / GB:.1f} GB for the mask alone. Check system.step and "
                    "system.offsets, or crop the scene."
                )
        sensor_mask = self.planes.new_zeros(1, band_count, *sensor_shape)
        band_masks = self._iterate_band_masks(band_count, scene_shape, sensor_shape)
        for target, (offset, plane) in zip(sensor_mask[0], band_masks, strict=True):
            target.narrow(self._dim, offset, scene_shape[self._dim]).copy_(plane)
        return System(sensor_mask, offsets, self._dim, remainders)

    @property
    @abstractmethod
    def _accepts_extended_mask(self) -> bool: ...

    @abstractmethod
    def _split_shifts(
        self, band_count: int, scene_shape: Shape, sensor_shape: Shape
    ) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """Return `System.offsets` and `System.subpixel_shifts`."""

    @abstractmethod
    def _iterate_band_masks(
        self, band_count: int, scene_shape: Shape, sensor_shape: Shape
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield each band's sensor offset and its effective mask in scene coordinates."""

    @abstractmethod
    def _get_sensor_shape(self, band_count: int, scene_shape: Shape) -> Shape: ...

    @abstractmethod
    def _infer_scene_shape(self, band_count: int, sensor_shape: Shape) -> Shape: ...

    @abstractmethod
    def _infer_band_count(self, sensor_shape: Shape) -> int: ...


def _is_valid_shift(value: object) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) <= MAX_SHIFT_PIXELS)  # type: ignore[arg-type]
