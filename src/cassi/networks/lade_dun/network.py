"""The whole network, in either phase of its training."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cassi.errors import InputError
from cassi.networks.lade_dun import builder
from cassi.networks.lade_dun.architecture import Architecture
from cassi.networks.lade_dun.denoiser import LEVEL_COUNT, CrossStageFeatures
from cassi.networks.lade_dun.encoder import LatentEncoder, TokenPyramid
from cassi.networks.lade_dun.layers import to_channels_first, to_channels_last
from cassi.networks.lade_dun.snapshot import ChannelsLastMeasurement
from cassi.networks.lade_dun.stage import Stage
from cassi.optics import System


class LadeDunOutput(NamedTuple):
    """The result of `LadeDun.forward`.

    Attributes:
        cube: The reconstruction, `[batch, bands, rows, columns]`.
        prior: The tokens that guided it, `[batch, tokens, 256]`.
        target_prior: The training target of `prior` in Phase II with `truth`; otherwise None.

    Examples:
        >>> LadeDunOutput._fields
        ('cube', 'prior', 'target_prior')
    """

    cube: Tensor
    prior: Tensor
    target_prior: Tensor | None


class LadeDun(nn.Module):
    """Stages of projection and denoising, guided by a prior of a few tokens.

    In Phase I an encoder makes the prior from the true cube. In Phase II that encoder is frozen,
    and a diffusion conditioned on the measurement learns to predict its output.

    Set `checkpoint_stages` to recompute each stage in the backward pass and save its memory.

    Args:
        architecture: The sizes and ablations.
        phase: The training phase, 1 or 2.

    Raises:
        InputError: If `phase` is neither 1 nor 2.

    Examples:
        >>> system = System.from_scene_mask(torch.rand(1, 3, 8, 10), offsets=(0, 1, 2))
        >>> network = LadeDun(Architecture(bands=3, stages=1, width=4), phase=2)
        >>> network(system.forward(torch.rand(2, 3, 8, 10)), system).cube.shape
        torch.Size([2, 3, 8, 10])
    """

    supports_cuda_graphs = True

    def __init__(self, architecture: Architecture, phase: int) -> None:
        super().__init__()
        if phase not in (1, 2):
            raise InputError(f"LADE-DUN's phase must be 1 or 2, not {phase!r}.")
        self.architecture, self.phase = architecture, phase
        self.checkpoint_stages = False
        self.repeats = builder.get_stage_repeats(architecture)
        self.stages = nn.ModuleList(builder.build_stages(architecture, phase))
        self.pyramid = TokenPyramid(builder.get_token_counts(architecture))
        self.truth_encoder = builder.build_truth_encoder(architecture)
        if phase == 2:
            self.truth_encoder.requires_grad_(False)
            self.condition_encoder = LatentEncoder(architecture.bands, architecture.tokens)
            self.diffusion = builder.build_diffusion(architecture)

    def forward(
        self,
        measurement: Tensor,
        system: System,
        *,
        truth: Tensor | None = None,
        start: Tensor | None = None,
        generator: torch.Generator | None = None,
        noise: Tensor | None = None,
    ) -> LadeDunOutput:
        """Reconstruct a batch of cubes.

        Args:
            measurement: The unscaled y, `[batch, sensor rows, sensor columns]`.
            system: The forward model, with one mask or one per sample.
            truth: The ground truth, `[batch, bands, rows, columns]`. Required in Phase I.
            start: An initial estimate of the same shape, in place of y·2/C in each of C bands.
            generator: The CPU generator of the diffusion's noise.
            noise: The diffusion's noise, `[batch, tokens, 256]`, instead of sampling it.

        Returns:
            The cubes and the priors.

        Raises:
            InputError: If `system.bands` differs from `architecture.bands`.
            ValueError: If a shape does not match `system`, or Phase I has no `truth`.
        """
        snapshot = ChannelsLastMeasurement(measurement, system)
        self._check_inputs(system, len(measurement), truth=truth, start=start)
        normalised = snapshot.normalise_by_mask()
        encoded = None if truth is None else self.truth_encoder(to_channels_last(truth), normalised)
        if self.phase == 2:
            prior, target = self._sample_prior(normalised, encoded, generator, noise), encoded
        elif encoded is None:
            raise ValueError(
                "A network with phase=1 encodes its prior from `truth`, which is None."
            )
        else:
            prior, target = encoded, None
        return LadeDunOutput(self._run_stages(snapshot, start, self.pyramid(prior)), prior, target)

    def second_phase(self) -> "LadeDun":
        """Create the Phase II network that continues from this Phase I network.

        Returns:
            A network with a copy of these weights, and a new condition encoder and diffusion.

        Raises:
            ValueError: If `phase` is already 2.

        Examples:
            >>> LadeDun(Architecture(bands=3, stages=1, width=4), phase=1).second_phase().phase
            2
        """
        if self.phase != 1:
            raise ValueError("second_phase() requires phase=1, but phase is already 2.")
        network = LadeDun(self.architecture, phase=2).to(next(self.parameters()).device)
        network.load_state_dict(network.state_dict() | self.state_dict())
        network.checkpoint_stages = self.checkpoint_stages
        return network

    def _check_inputs(self, system: System, batch: int, **cubes: Tensor | None) -> None:
        if system.bands != self.architecture.bands:
            raise InputError(
                f"This network reconstructs {self.architecture.bands} bands, but the system has "
                f"{system.bands}. Use a network trained for {system.bands} bands."
            )
        expected = [batch, system.bands, *system.scene_shape]
        for name, cube in cubes.items():
            if cube is not None and [*cube.shape] != expected:
                raise ValueError(f"Expected a {name} of shape {expected}, not {[*cube.shape]}.")

    def _sample_prior(
        self,
        normalised: Tensor,
        target: Tensor | None,
        generator: torch.Generator | None,
        noise: Tensor | None,
    ) -> Tensor:
        condition = self.condition_encoder(normalised)
        if noise is None:
            # Drawn on the CPU, so that a seed gives the same noise on every device.
            noise = torch.randn(condition.shape, generator=generator)
        return self.diffusion(condition, noise.to(condition, non_blocking=noise.is_cpu), target)

    def _run_stages(
        self, snapshot: ChannelsLastMeasurement, start: Tensor | None, tokens: list[Tensor]
    ) -> Tensor:
        cube = None if start is None else to_channels_last(start).float().contiguous()
        cross_stage_features: CrossStageFeatures = [None] * LEVEL_COUNT
        for stage, repeats in zip(self.stages, self.repeats, strict=True):
            operator = self._call_with_checkpointing(
                cast(Stage, stage).projection.compute_operator, snapshot
            )
            for _ in range(repeats):
                estimate = (
                    snapshot.broadcast_to_bands() if cube is None else snapshot.to_sensor(cube)
                )
                cube, cross_stage_features = self._call_with_checkpointing(
                    stage, estimate, snapshot, operator, tokens, cross_stage_features
                )
        return to_channels_first(cast(Tensor, cube)).contiguous()

    def _call_with_checkpointing(self, step: Callable[..., Any], *inputs: Any) -> Any:
        if self.checkpoint_stages and torch.is_grad_enabled():
            return checkpoint(step, *inputs, use_reentrant=False, preserve_rng_state=False)
        return step(*inputs)
