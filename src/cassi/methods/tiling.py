"""Solve a large capture in overlapping tiles.

A tile is a strip along the dispersion, so no light crosses its borders and Φ stays exact.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor

from cassi.allocator import release_freed_memory
from cassi.memory import OVERHEAD_BYTES, check_memory_available, get_memory_limit_bytes
from cassi.methods.base import Method
from cassi.optics import System
from cassi.optics.system import COLUMNS, ROWS, Window
from cassi.solvers.estimate import Estimate, get_final_cube

# Larger captures are tiled even if they fit in memory, in tiles of the second size.
MAX_UNTILED_PIXELS, TILE_PIXELS = 1_100_000, 480_000
# In lines. Tiles start at multiples of the alignment, so that a network's strides match.
TILE_MARGIN, TILE_ALIGNMENT = 16, 16
# Neighbors are blended over this many lines, in the middle of their overlap.
BLEND_LINES = 16
# The mask and the cube stay whole.
RESIDENT_BYTES_PER_VOXEL = 9


def plan_tiles(method: Method, system: System, process_count: int) -> list[range]:
    """Return the lines across the dispersion that each tile supplies, without its margins."""
    cross_axis = ROWS + COLUMNS - system.axis
    line_count, length = system.scene_shape[cross_axis], system.scene_shape[system.axis]
    pixel_count, bytes_per_pixel = line_count * length, method.estimate_peak_bytes(system.bands)
    available = get_memory_limit_bytes(method.device, process_count) - OVERHEAD_BYTES
    if pixel_count <= min(MAX_UNTILED_PIXELS, available / bytes_per_pixel):
        return [range(line_count)]
    resident = RESIDENT_BYTES_PER_VOXEL * system.bands
    smallest_fraction = min((TILE_ALIGNMENT + 2 * TILE_MARGIN) / line_count, 1)
    check_memory_available(
        method.label,
        system.scene_shape,
        resident + smallest_fraction * bytes_per_pixel,
        method.device,
        "crop the capture and its mask, or use a machine with more memory",
        process_count,
    )
    tile_pixels = min(TILE_PIXELS, (available - resident * pixel_count) / bytes_per_pixel)
    unit_count = math.ceil(line_count / TILE_ALIGNMENT)
    tile_units = max((tile_pixels / length - 2 * TILE_MARGIN) // TILE_ALIGNMENT, 1)
    tile_count = math.ceil(unit_count / tile_units)
    starts = [TILE_ALIGNMENT * (unit_count * index // tile_count) for index in range(tile_count)]
    return [range(*bounds) for bounds in pairwise([*starts, line_count])]


def get_strip_window(system: System, lines: range) -> Window:
    """Return the index of `lines` in a cube, a mask or a measurement."""
    selected = slice(lines.start, lines.stop)
    return (..., selected, slice(None)) if system.axis == COLUMNS else (..., slice(None), selected)


def solve_tiles(
    solve: Callable[[Window, System], Iterator[Estimate]], system: System, tiles: list[range]
) -> Iterator[Estimate]:
    """Yield a single tile's estimates, or the blend of several tiles' results."""
    if len(tiles) == 1:
        yield from solve((..., slice(None), slice(None)), system)
        return
    mask, line_count = system.sensor_mask, tiles[-1].stop
    release_freed_memory()
    cube = mask.new_zeros(1, system.bands, *system.scene_shape)
    for tile in tiles:
        lines = range(max(tile.start - TILE_MARGIN, 0), min(tile.stop + TILE_MARGIN, line_count))
        centers = torch.arange(lines.start, lines.stop, device=mask.device) + 0.5
        # The difference of two ramps, so that the weights of all tiles sum to 1.
        rising, falling = (
            (0.5 + (centers - edge) / BLEND_LINES).clamp(0, 1)
            for edge in (tile.start or -math.inf, tile.stop if tile.stop < line_count else math.inf)
        )
        window, weights = get_strip_window(system, lines), rising - falling
        if system.axis == COLUMNS:
            weights = weights[:, None]
        cube[window].addcmul_(
            get_final_cube(solve(window, system.with_mask(mask[window]))), weights
        )
    release_freed_memory()
    yield Estimate(cube, 1.0)


def predict_measurement(cube: Tensor, system: System) -> Tensor:
    """Φx, computed in strips so that a large mask is never copied whole."""
    measurement = cube.new_empty(len(cube), *system.sensor_shape)
    for window, strip in system.split_into_strips(MAX_UNTILED_PIXELS):
        measurement[window] = strip.forward(cube[window])
    return measurement
