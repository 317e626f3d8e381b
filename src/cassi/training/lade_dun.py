"""LADE-DUN's two training phases."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from cassi.checkpoints.lade_dun import get_network_config
from cassi.checkpoints.metadata import CheckpointMetadata
from cassi.data.records import Sample
from cassi.errors import InputError, check_choice
from cassi.methods.lade_dun import LadeDunMethod
from cassi.networks.lade_dun import LadeDun
from cassi.solvers.estimate import Estimate
from cassi.training.supervised import SupervisedTrainingModule

# Measured memory of one stage, for each pixel and each channel of `architecture.width`.
TRAINING_BYTES_PER_CHANNEL = 750
CHECKPOINTED_FRACTION = 0.08


class _OracleMethod(LadeDunMethod):
    """Phase I validation, whose prior is encoded from the ground truth."""

    supports_operation_count = False

    def estimates(self, sample: Sample) -> Iterator[Estimate]:
        assert sample.truth is not None
        output = self.run_network(
            sample.measurement, sample.system, truth=sample.truth, **self.get_fixed_inputs()
        )
        yield Estimate(output.cube, 1.0)


class LadeDunTrainingModule(SupervisedTrainingModule):
    """Train the phase `network.phase`. The arguments are `SupervisedTrainingModule`'s."""

    find_unused_parameters = False
    network: LadeDun
    method: LadeDunMethod

    def __init__(
        self, network: LadeDun, metadata: CheckpointMetadata, *args: Any, **kwargs: Any
    ) -> None:
        config = get_network_config(network.architecture, network.phase)
        super().__init__(network, replace(metadata, network_config=config), *args, **kwargs)
        self.phase, self.description = network.phase, f"Phase {'I' * network.phase}"
        if self.phase == 1:
            self.validation_metric = "val/oracle_psnr"
            self.best_checkpoint_names = ("phase1", "best")

    def build_method(self) -> LadeDunMethod:
        if self.network.phase == 2:
            return LadeDunMethod(self.network, self.metadata, self.seed)
        method = _OracleMethod(self.network, self.metadata, self.seed)
        method.label = f"{method.label[:-1]}, Phase I: an oracle that reads the ground truth)"
        return method

    @classmethod
    def select_phases(cls, requested: int | str, initial_network: Any) -> list[int]:
        check_choice("phase", requested, ("both", 1, 2))
        if requested == 2 and initial_network is None:
            raise InputError("Phase II starts from Phase I. Give ckpt=RUN/checkpoints/phase1.ckpt.")
        if initial_network is not None and initial_network.phase == 2:
            if requested == 1:
                raise InputError("This checkpoint is past Phase I. Give phase=2 to fine-tune it.")
            return [2]
        return [1, 2] if requested == "both" else [int(requested)]

    @classmethod
    def create_for_phase(cls, phase: int, network: Any, *args: Any, **kwargs: Any) -> Self:
        if network.phase < phase:
            torch.manual_seed(kwargs["seed"] + 1)
            network = network.second_phase()
        return cls(network, *args, **kwargs)

    @classmethod
    def get_epoch_key(cls, phase: int) -> str:
        return f"phase{phase}_epochs"

    def estimate_bytes_per_crop_pixel(self) -> float:
        architecture = self.network.architecture
        stored_stages: float = architecture.stages
        if self.network.checkpoint_stages:
            stored_stages = 1 + CHECKPOINTED_FRACTION * architecture.stages
        activations = stored_stages * TRAINING_BYTES_PER_CHANNEL * architecture.width
        return super().estimate_bytes_per_crop_pixel() + activations

    def compute_loss(self, batch: Sample, seed: int) -> Tensor:
        batch_size = len(batch.measurement)
        self.log("phase", float(self.phase), batch_size=batch_size)
        noise = self.method.sample_noise(batch_size, seed).to(self.device, non_blocking=True)
        return (self.graphed_loss or self._compute_batch_loss)(batch, noise=noise)

    def _compute_batch_loss(self, batch: Sample, **inputs: Tensor) -> Tensor:
        assert batch.truth is not None
        output = self.method.run_network(
            batch.measurement, batch.system, truth=batch.truth, **inputs
        )
        loss = self.loss([output.cube], batch.truth)
        if output.target_prior is not None:
            loss = loss + self.loss([output.prior], output.target_prior)
        return loss
