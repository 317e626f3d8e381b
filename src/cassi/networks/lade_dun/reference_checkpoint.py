"""Reads the checkpoints of the authors' simulation code."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from cassi.errors import InputError
from cassi.networks.lade_dun.architecture import Architecture
from cassi.networks.lade_dun.builder import WEIGHT_SET_COUNT
from cassi.networks.lade_dun.diffusion import compute_noise_schedule
from cassi.networks.lade_dun.network import LadeDun
from cassi.networks.lade_dun.reference_keys import KeyMapping, map_network

_EMBEDDING = "head_PM.embedding.weight"
_FIRST_STAGE_PRIOR = "head_PM.Encoder.0.HIM.temperature"
_REAL_DATA_FUSION = "head_PM.Encoder.0.add.0.weight"
_SCHEDULE = "diffusion.betas"


def is_reference_checkpoint(checkpoint: Any) -> bool:
    """Return whether the authors' training code, in either variant, saved `checkpoint`.

    Args:
        checkpoint: The object that `torch.load` returned.

    Examples:
        >>> is_reference_checkpoint({"state_dict": {}})
        False
    """
    weights = checkpoint.get("model") if isinstance(checkpoint, Mapping) else None
    return isinstance(weights, Mapping) and any(str(key).startswith("head_PM.") for key in weights)


def from_authors(checkpoint: Mapping[str, Any], stages: int | None = None) -> LadeDun:
    """Build a network from the moving-average weights in a checkpoint of the authors' code.

    Args:
        checkpoint: The dictionary that `torch.load` returned, with `model` and `ema`.
        stages: The stage count. Required above 3, since those networks all have the same keys.

    Returns:
        The network, on the CPU, in the checkpoint's phase.

    Raises:
        InputError: If a weight is missing, unknown or misshapen, or `stages` contradicts the keys.

    Examples:
        >>> from_authors({"state_dict": {}})
        Traceback (most recent call last):
        cassi.errors.InputError: This is not a checkpoint from the LADE-DUN authors' training code.
    """
    if not is_reference_checkpoint(checkpoint):
        raise InputError("This is not a checkpoint from the LADE-DUN authors' training code.")
    source_state = checkpoint["model"]
    if _REAL_DATA_FUSION in source_state:
        raise InputError(
            "This checkpoint is of the authors' real-data network (train_code_real), which is a "
            "different architecture. Use one of their simulation checkpoints."
        )
    network = LadeDun(
        _infer_architecture(source_state, stages), phase=2 if _SCHEDULE in source_state else 1
    )
    body = ".0" if any(key.startswith("body_PM.0.") for key in source_state) else ""
    entries = list(map_network(network, body))
    _check_keys(source_state, [entry.key for entry in entries])
    # Phase II freezes this encoder, which leaves it out of the average.
    ema_keys = [e.key for e in entries if network.phase == 1 or not e.key.startswith("gt_le.")]
    weights = {**source_state, **_get_ema_weights(checkpoint, ema_keys)}
    # The only buffers are the projections' sharpness, and theirs is a plain GELU.
    state = {name: torch.ones_like(buffer) for name, buffer in network.named_buffers()}
    shapes = {name: parameter.shape for name, parameter in network.named_parameters()}
    for entry in entries:
        state |= _convert_weight(entry, weights[entry.key], shapes)
    network.load_state_dict(state)
    return network


def _infer_architecture(source_state: Mapping[str, Tensor], stages: int | None) -> Architecture:
    if _FIRST_STAGE_PRIOR in source_state:
        if stages not in (None, WEIGHT_SET_COUNT):
            raise InputError(
                f"This checkpoint has {WEIGHT_SET_COUNT} stages: omit stages={stages}."
            )
        stages = WEIGHT_SET_COUNT
    elif stages is None or stages <= WEIGHT_SET_COUNT:
        raise InputError(
            f"This checkpoint has more than {WEIGHT_SET_COUNT} stages but doesn't record how many. "
            "Pass the count that it was trained with, such as stages=9."
        )
    if _EMBEDDING not in source_state:
        raise _make_mismatch_error(f"it lacks {_EMBEDDING}")
    width, bands = source_state[_EMBEDDING].shape[:2]
    if _SCHEDULE not in source_state:
        return Architecture(bands, stages, width)
    betas = source_state[_SCHEDULE].cpu().float()
    if not torch.allclose(betas, torch.tensor(compute_noise_schedule(len(betas))), atol=1e-5):
        raise _make_mismatch_error("its diffusion has another noise schedule")
    return Architecture(bands, stages, width, diffusion_steps=len(betas))


def _check_keys(source_state: Mapping[str, Tensor], expected: Sequence[str]) -> None:
    # Under "diffusion." are only the schedule and aliases of other weights.
    present = {key for key in source_state if not key.startswith("diffusion.")}
    if missing := sorted(set(expected) - present):
        raise _make_mismatch_error(f"it lacks {missing[0]} ({len(missing)} missing in all)")
    if unknown := sorted(present - set(expected)):
        raise _make_mismatch_error(f"it has {unknown[0]} ({len(unknown)} unknown in all)")


def _get_ema_weights(checkpoint: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Tensor]:
    """Their moving average is a list without names, in the order of the trained parameters."""
    ema_weights = (checkpoint.get("ema") or {}).get("shadow_params", ())
    if len(ema_weights) != len(keys):
        raise _make_mismatch_error(f"it has {len(ema_weights)} averaged weights, not {len(keys)}")
    named = dict(zip(keys, ema_weights, strict=True))
    for key, ema_weight in named.items():
        if ema_weight.shape != checkpoint["model"][key].shape:
            raise _make_mismatch_error(
                f"the averaged weight at the index of {key} has another shape"
            )
    return named


def _convert_weight(
    entry: KeyMapping, weight: Tensor, shapes: Mapping[str, torch.Size]
) -> dict[str, Tensor]:
    used_names = [name for name in entry.names if name]
    if not used_names:
        return {}
    shape = shapes[used_names[0]]
    if weight.numel() != len(entry.names) * shape.numel():
        raise _make_mismatch_error(f"{entry.key} has the shape {[*weight.shape]}")
    chunks = entry.transform(weight).reshape(-1, *shape)
    return {name: chunk for name, chunk in zip(entry.names, chunks, strict=True) if name}


def _make_mismatch_error(reason: str) -> InputError:
    return InputError(
        f"This checkpoint does not match the authors' simulation network: {reason}. "
        "Use a file as their training code saved it."
    )
