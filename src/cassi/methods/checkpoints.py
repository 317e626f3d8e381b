"""Load a checkpoint as a method, without running untrusted code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cassi.checkpoints.metadata import CheckpointMetadata
from cassi.checkpoints.registry import BUILTIN, BUILTIN_FILES, REFERENCE_READERS
from cassi.checkpoints.storage import deserialize_metadata, serialize_metadata
from cassi.checkpoints.targets import check_targets, instantiate_network
from cassi.errors import InputError
from cassi.methods.lade_dun import LadeDunMethod
from cassi.methods.network import NetworkMethod, is_camera_agnostic
from cassi.networks.lade_dun import LadeDun
from cassi.optics import Camera
from cassi.tensor_files import load_tensors, save_tensors


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A network after `step` optimizer steps of its training phase."""

    network: nn.Module
    metadata: CheckpointMetadata
    step: int = 0
    built_in: bool = False

    @property
    def is_camera_agnostic(self) -> bool:
        """Whether the network declares its own limits, in place of its training camera."""
        return is_camera_agnostic(self.network)

    def check_camera_compatibility(self, camera: Camera, band_count: int) -> None:
        """Raise `InputError` unless the network supports `camera` with `band_count` bands."""
        NetworkMethod(self.network, self.metadata).check_camera_compatibility(camera, band_count)

    def method(self, seed: int = 0) -> NetworkMethod:
        """Return the inference method. `seed` fixes any noise that the network samples."""
        if not isinstance(self.network, LadeDun):
            return NetworkMethod(self.network, self.metadata, seed, self.built_in)
        if self.network.phase == 1:
            raise InputError(
                "This is a Phase I checkpoint, which reads the ground truth. Finish it with "
                "cassi-train phase=2 ckpt=PATH, and use that run's best.ckpt."
            )
        return LadeDunMethod(self.network, self.metadata, seed, self.built_in)

    def save_for_sharing(self, path: Path) -> None:
        """Save the weights in half precision, without the optimizer state or the mask."""
        weights = {
            key: value.half() if value.is_floating_point() else value
            for key, value in self.network.state_dict().items()
        }
        weights = {f"network.{key}": value for key, value in weights.items()}
        record = serialize_metadata(replace(self.metadata, mask=None))
        save_tensors(path, {"cassi": record, "state_dict": weights, "global_step": self.step})


def load_checkpoint(
    path: str | Path = BUILTIN,
    stages: int | None = None,
    trusted_modules: Sequence[str] = (),
    model_name: str | None = None,
) -> LoadedCheckpoint:
    """Load built-in weights, a `cassi-train` checkpoint, or an authors' checkpoint.

    Args:
        path: A checkpoint file, or `builtin`.
        stages: The stage count, for authors' files that do not determine it.
        trusted_modules: The modules outside cassi that the checkpoint may import.
        model_name: The model whose weights `builtin` selects; by default, `lade_dun`.

    Returns:
        The network in evaluation mode, with its metadata. `.method()` runs it.

    Raises:
        InputError: If the file is invalid or names an untrusted module.

    Examples:
        >>> load_checkpoint().method().label
        'lade_dun (built-in weights, 3 stages, from tv)'
    """
    if path == BUILTIN:
        file = BUILTIN_FILES.get(model_name or next(iter(BUILTIN_FILES)))
        if file is None:
            raise InputError(
                f"{model_name} has no built-in weights. Give ckpt=RUN/checkpoints/best.ckpt."
            )
        return replace(load_checkpoint(file), built_in=True)
    if not Path(path).is_file():
        raise InputError(
            f"{path} is not a file. Give a checkpoint, such as RUN/checkpoints/best.ckpt."
        )
    content = load_tensors(path, "Use a checkpoint from cassi-train or from a model's authors.")
    if isinstance(content, dict) and "cassi" in content:
        try:
            return _load_native_checkpoint(content, path, trusted_modules)
        except (KeyError, TypeError, RuntimeError, AttributeError) as error:
            raise InputError(
                f"{path} is incomplete: its weights don't match its network config."
            ) from error
    for read_checkpoint in REFERENCE_READERS if isinstance(content, dict) else ():
        if loaded := read_checkpoint(content, stages):
            return LoadedCheckpoint(loaded[0].eval(), loaded[1])
    raise InputError(f"{path} is not a checkpoint from cassi-train or from a model's authors.")


def _load_native_checkpoint(
    content: dict[str, Any], path: str | Path, trusted_modules: Sequence[str]
) -> LoadedCheckpoint:
    metadata = deserialize_metadata(content["cassi"], path)
    check_targets({"network": metadata.network_config}, path, trusted_modules, "cassi.networks")
    with torch.random.fork_rng([]):
        network = instantiate_network(metadata.network_config, len(metadata.shifts))
    # A loss may have parameters or buffers of its own.
    weights = [item for item in content["state_dict"].items() if not item[0].startswith("loss.")]
    network.load_state_dict({key.removeprefix("network."): value for key, value in weights})
    return LoadedCheckpoint(network.eval(), metadata, content["global_step"])
