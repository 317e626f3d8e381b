"""Generated inputs of the benchmark: captures, calibration frames and untrained checkpoints."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from cassi.checkpoints.lade_dun import get_network_config
from cassi.checkpoints.metadata import CheckpointMetadata
from cassi.checkpoints.targets import instantiate_network
from cassi.data.synthetic import generate_scene
from cassi.methods.checkpoints import LoadedCheckpoint
from cassi.networks.lade_dun import Architecture
from cassi.optics import SensorNoise, SingleDisperser

BAND_COUNT, STEP = 28, 2
# A larger scene is mirrored, since generating it would take longer than solving it.
MAX_GENERATED_SIDE = 660
WAVELENGTHS = np.linspace(450, 650, BAND_COUNT)
# Time and memory don't depend on the weights' values.
UNTRAINED_NETWORKS = {
    "lade_dun_9": get_network_config(Architecture(BAND_COUNT, stages=9), phase=2),
    "lrdun": {"_target_": "cassi.networks.lrdun.Lrdun"},
    "dauhst": {"_target_": "cassi.networks.dauhst.Dauhst"},
    "mst": {"_target_": "cassi.networks.mst.Mst"},
}


@dataclass(frozen=True)
class Capture:
    """`directory` has `mask.npy`, and the files of `captures/`."""

    directory: Path
    camera: SingleDisperser
    cube: np.ndarray
    measurement: np.ndarray

    @property
    def overrides(self) -> list[str]:
        paths = {"measurement": "captures", "system.mask": "mask.npy"}
        return [f"{key}={self.directory / name}" for key, name in paths.items()] + ["hardware=cpu"]


def write_captures(directory: Path, shape: tuple[int, int], seed: int, count: int = 1) -> Capture:
    rng = np.random.default_rng(seed)
    camera = SingleDisperser((rng.random(shape) < 0.5).astype(np.float32), STEP)
    system = camera.simulating(BAND_COUNT, *shape)
    (directory / "captures").mkdir(parents=True)
    np.save(directory / "mask.npy", camera.planes[0])
    for index in range(count):
        cube = generate_scene(seed + index, WAVELENGTHS, *np.minimum(shape, MAX_GENERATED_SIDE))
        cube = np.pad(
            cube, [(0, each) for each in (0, *np.subtract(shape, cube.shape[1:]))], "reflect"
        )
        clean = system.forward(torch.from_numpy(cube)[None])
        measurement = SensorNoise(shot_bits=12)(clean, rng)[0].numpy()
        np.save(directory / "captures" / f"shot{index}.npy", measurement)
    return Capture(directory, camera, cube, measurement)


def write_untrained_checkpoint(directory: Path, name: str) -> Path:
    config, shifts = UNTRAINED_NETWORKS[name], [STEP * band for band in range(BAND_COUNT)]
    metadata = CheckpointMetadata(
        "sd_cassi", "columns", shifts, model_name=name, network_config=config
    )
    path = directory / f"{name}.ckpt"
    LoadedCheckpoint(instantiate_network(config, BAND_COUNT), metadata).save_for_sharing(path)
    return path


def write_calibration_frames(directory: Path, shape: tuple[int, int]) -> dict[str, Path]:
    """Return the arguments of `calibrate_camera`, for a field of `shape`."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from calibration.bench.simulator import SimulatedCamera

    camera = SimulatedCamera((shape[0] + 24, shape[1] + 100), field_shape=shape, span=54)
    return camera.write_frames(directory)
