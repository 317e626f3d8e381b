"""The name and layout of each of the authors' parameters in our network."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cassi.networks.lade_dun.builder import WEIGHT_SET_COUNT, get_token_counts
from cassi.networks.lade_dun.denoiser import BLOCK_LEVELS
from cassi.networks.lade_dun.diffusion import HIDDEN_LAYER_COUNT
from cassi.networks.lade_dun.encoder import PATCH_SIZE
from cassi.networks.lade_dun.network import LadeDun

_BLOCKS = ("Encoder.0", "Encoder.1", "BottleNeck", "Decoder.0", "Decoder.1")
_Transform = Callable[[Tensor], Tensor]


def _identity(weight: Tensor) -> Tensor:
    return weight


class KeyMapping(NamedTuple):
    """A source parameter, transformed and split by rows into `names`; an empty name skips."""

    key: str
    names: tuple[str, ...]
    transform: _Transform = _identity


def _deinterleave_rows(weight: Tensor) -> Tensor:
    """Their values interleave the two outputs of each channel, where ours are in two halves."""
    return torch.cat([weight[0::2], weight[1::2]])


def _deinterleave_columns(weight: Tensor) -> Tensor:
    return torch.cat([weight[:, 0::2], weight[:, 1::2]], 1)


def _make_unshuffle_transform(pixel_count: int, axis: int) -> _Transform:
    """Their unshuffled channels run by channel and then by pixel, and ours the other way."""
    return lambda w: w.unflatten(axis, (-1, pixel_count)).transpose(axis, axis + 1)


def _map_parameter(key: str, *names: str) -> KeyMapping:
    return KeyMapping(key, names)


def _map_weight(key: str, *names: str, transform: _Transform = _identity) -> KeyMapping:
    return KeyMapping(
        f"{key}.weight", tuple(name and f"{name}.weight" for name in names), transform
    )


def _map_weight_and_bias(key: str, *names: str) -> Iterator[KeyMapping]:
    yield _map_weight(key, *names)
    yield KeyMapping(f"{key}.bias", tuple(name and f"{name}.bias" for name in names))


def _add_prefixes(
    source_prefix: str, target_prefix: str, entries: Iterable[KeyMapping]
) -> Iterator[KeyMapping]:
    for key, names, transform in entries:
        yield KeyMapping(
            source_prefix + key, tuple(name and target_prefix + name for name in names), transform
        )


def _mark_unused(entries: Iterable[KeyMapping]) -> Iterator[KeyMapping]:
    return (KeyMapping(entry.key, ()) for entry in entries)


def map_network(network: LadeDun, body: str) -> Iterator[KeyMapping]:
    """Every parameter, in the order in which their network registers them."""
    yield from _add_prefixes("gt_le.", "truth_encoder.", _map_encoder())
    if network.phase == 2:
        yield from _add_prefixes("net_le_dm.", "condition_encoder.", _map_encoder())
        yield from _map_weight_and_bias("net_d.resmlp.0", "diffusion.first")
        for index in range(HIDDEN_LAYER_COUNT):
            yield from _map_weight_and_bias(
                f"net_d.resmlp.{index + 2}.resmlp.0", f"diffusion.hidden.{index}"
            )
    architecture = network.architecture
    for index, stage in enumerate(("head_{}", "body_{}" + body, "tail_{}")):
        reads_prior = architecture.stages == WEIGHT_SET_COUNT or index == WEIGHT_SET_COUNT - 1
        denoiser = _map_denoiser(get_token_counts(architecture) if reads_prior else None, index > 0)
        yield from _add_prefixes(
            stage.format("GD") + ".", f"stages.{index}.projection.", _map_projection()
        )
        yield from _add_prefixes(stage.format("PM") + ".", f"stages.{index}.denoiser.", denoiser)
    for index in range(2):
        yield from _map_weight_and_bias(f"down_{index + 1}.1", f"pyramid.over_tokens.{index}")
        yield from _map_weight_and_bias(f"down_{index + 1}.3", f"pyramid.over_channels.{index}")


def _map_mobile_block(inputs: _Transform = _identity) -> Iterator[KeyMapping]:
    yield _map_weight("conv1", "expand", transform=inputs)
    yield _map_weight("conv2", "filter")
    yield _map_weight("se.se.1", "excitation.0")
    yield _map_weight("se.se.3", "excitation.2")
    yield _map_weight("conv3", "contract")


def _map_encoder() -> Iterator[KeyMapping]:
    patches = _make_unshuffle_transform(PATCH_SIZE**2, axis=1)
    yield from _add_prefixes("conv1.", "stem.", _map_mobile_block(patches))
    yield _map_weight("conv1.skip.0", "stem.skip", transform=patches)
    for index in range(2):
        yield from _add_prefixes(f"blocks.{index}.0.", f"blocks.{index}.", _map_mobile_block())
    yield from _add_prefixes("conv2.", "last_block.", _map_mobile_block())
    for source_prefix, target_prefix in (
        ("patch_mixer", "token_mlp"),
        ("channel_mixer", "channel_mlp"),
    ):
        for index in (0, 2):
            yield from _map_weight_and_bias(
                f"mlp.{source_prefix}.{index}", f"{target_prefix}.{index}"
            )
    yield from _map_weight_and_bias("mlp.norm1", "token_norm")
    yield from _map_weight_and_bias("mlp.norm2", "channel_norm")
    yield from _map_weight_and_bias("end.0", "widen")


def _map_projection() -> Iterator[KeyMapping]:
    for block in range(2):
        for index in (0, 2, 4):
            yield _map_weight(f"DL.{block}.{index}", f"mask_correction.{block}.{index}")
    yield from _map_weight_and_bias("minus.0", "residual")
    yield _map_weight("DL_grad.0.0", "refine.filter_estimate", "refine.filter_gradient")
    yield _map_weight("DL_grad.0.1", "refine.mix")
    yield _map_weight("DL_grad.1.0", "refine.filter")
    yield _map_weight("DL_grad.1.2", "refine.project")


def _map_denoiser(tokens: Sequence[int] | None, has_fusion: bool) -> Iterator[KeyMapping]:
    yield _map_weight("embedding", "embed")
    for index, (block, level) in enumerate(zip(_BLOCKS, BLOCK_LEVELS, strict=True)):
        yield from _add_prefixes(
            f"{block}.", f"blocks.{index}.", _map_block(tokens[level] if tokens else 0)
        )
    for level in range(2):
        yield _map_weight(f"BlockInteractions.{level}.conv.0", f"skips.{level}.mix")
        yield _map_parameter(f"BlockInteractions.{level}.conv.2.weight", f"skips.{level}.kernel")
    for level in range(2):
        yield _map_weight(
            f"Downs.{level}.down.1.0",
            f"downs.{level}.filter",
            transform=_make_unshuffle_transform(4, 0),
        )
        yield _map_weight(
            f"Downs.{level}.down.1.1",
            f"downs.{level}.mix",
            transform=_make_unshuffle_transform(4, 1),
        )
    for index, level in enumerate((1, 0)):
        yield _map_weight(f"Ups.{index}.up.1.0", f"ups.{level}.filter")
        yield _map_weight(f"Ups.{index}.up.1.1", f"ups.{level}.mix")
    for index, level in enumerate((1, 0)):
        yield _map_parameter(f"fusions.{index}.weight", f"ups.{level}.kernel")
    for index in range(len(_BLOCKS)):
        entries = _add_prefixes(
            f"stage_interactions.{index}.", f"mixes.{index}.", _map_stage_fusion()
        )
        yield from entries if has_fusion else _mark_unused(entries)
    yield _map_weight("mapping", "to_bands")


def _map_stage_fusion() -> Iterator[KeyMapping]:
    yield _map_weight("st_inter_enc", "from_skip")
    yield _map_weight("st_inter_dec", "from_decoded")
    yield _map_weight("phi", "gate")
    yield _map_weight("gamma", "shift")


def _map_block(tokens: int) -> Iterator[KeyMapping]:
    """A Trident block that reads this many tokens. Attention to one needs no queries or keys."""
    filter_attention = iter if tokens > 1 else _mark_unused
    yield _map_parameter("spatial_branch.norm.body.weight", "spatial.norm_weight")
    yield from _add_prefixes("spatial_branch.inception.mb.", "spatial.block.", _map_mobile_block())
    yield _map_weight("spatial_conv", "spatial.project")
    yield _map_weight("spatial_interaction", "spatial.modulation")
    yield from _add_prefixes("spectral_branch.", "spectral.", _map_spectral_flow())
    if tokens:
        yield from filter_attention([_map_parameter("HIM.temperature", "prior.read.temperature")])
        yield _map_weight("HIM.norm_z.body")
        yield from _map_weight_and_bias(
            "HIM.qkv_zl", "prior.read.keys" if tokens > 1 else "", "prior.read.values"
        )
        yield from (_map_weight("HIM.qkv.0"), _map_weight("HIM.qkv.1"))
        yield _map_weight("HIM.project_out.0", "prior.read.doubling")
        yield _map_weight("HIM.project_out.1", "prior.project")
    yield _map_weight("spectral_interaction.0", "spatial.gate_in")
    yield _map_parameter("spectral_interaction.1.body.weight", "spatial.gate_norm_weight")
    yield _map_weight("spectral_interaction.3", "spatial.gate_out")
    if tokens:
        yield from filter_attention(
            _map_downsampling(
                "spec_to_prior_inter", "prior.read.halve_queries", "prior.read.mix_queries"
            )
        )
        yield from _map_weight_and_bias("add_ss.0", "prior.adapt")
        yield from _map_weight_and_bias("add_ssp.0", "prior.fuse")
    yield from _add_prefixes("ffn.module.", "feed_forward.", _map_feed_forward())


def _map_spectral_flow() -> Iterator[KeyMapping]:
    yield _map_parameter("temperature", "attention.temperature")
    yield _map_parameter("norm.body.weight", "norm_weight")
    yield _map_weight("qk.0", "halve_input")
    yield _map_weight("qk.1", "queries.expand", "keys.expand")
    yield from _map_weight_and_bias("spatial_int_down", "halve_modulation")
    yield _map_parameter("qkv_dwconv.weight", "queries.kernel", "keys.kernel")
    yield _map_parameter("qkv_v.0.weight", "values.scale")
    yield _map_parameter("qkv_v.0.bias", "values.shift")
    yield KeyMapping("qkv_v.1.weight", ("values.kernel",), _deinterleave_rows)
    yield from _map_downsampling("qkv_v_down", "halve_values", "mix_values")
    yield _map_weight("project_out.0", "doubling")
    yield _map_weight("project_out.1", "project")


def _map_downsampling(key: str, depthwise_name: str, pointwise_name: str) -> Iterator[KeyMapping]:
    yield _map_weight(f"{key}.0", depthwise_name, transform=_deinterleave_rows)
    yield _map_weight(f"{key}.1", pointwise_name, transform=_deinterleave_columns)


def _map_feed_forward() -> Iterator[KeyMapping]:
    yield _map_parameter("norm.body.weight", "norm_weight")
    yield _map_weight("project_in", "expand_gate", "expand_signal")
    yield _map_weight("dwconv", "filter_gate", "filter_signal")
    yield _map_weight("project_out", "contract")
