"""Supervised training of any network."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from cassi.checkpoints.metadata import CheckpointMetadata
from cassi.checkpoints.storage import serialize_metadata
from cassi.data.records import Sample
from cassi.errors import InputError
from cassi.methods.network import NetworkMethod
from cassi.metrics import PSNR
from cassi.training.graphed_loss import GraphedLoss
from cassi.training.losses import CharbonnierLoss
from cassi.training.optimization import FusedAdam, TrainingSchedule, WarmupCosineScheduler


class SupervisedTrainingModule(LightningModule):
    """Train `network(measurement, system)` against the ground truth.

    Args:
        network: The module to train.
        metadata: What checkpoints record; see `TrainingDataModule.build_metadata`.
        seed: The seed of each step's random numbers, with the rank and the step index.
        learning_rate: The optimizer's `lr`.
        optimizer: Called with the trainable named parameters and `lr`.
        scheduler: Called with the optimizer, and with `step_count` and `steps_per_epoch` if it
            has those parameters. It advances at each step.
        loss: Called with the list of estimates and the ground truth; by default, Charbonnier.

    Examples:
        >>> from cassi.networks.ca_dun import CaDun
        >>> metadata = CheckpointMetadata("sd_cassi", "columns", [0, 2, 4, 6], model_name="mine")
        >>> SupervisedTrainingModule(CaDun(widths=(8, 8)), metadata).method.label
        'mine'
    """

    # Whether DDP must search for parameters that receive no gradient.
    find_unused_parameters: ClassVar[bool] = True
    phase = 1
    validation_metric = "val/psnr"
    description = "Training"
    best_checkpoint_names: tuple[str, ...] = ("best",)
    # Each graph keeps a step's activations in memory, so it is part of `hardware.compile`.
    uses_cuda_graphs = False
    graphed_loss: GraphedLoss | None = None

    def __init__(
        self,
        network: nn.Module,
        metadata: CheckpointMetadata,
        seed: int = 0,
        learning_rate: float = TrainingSchedule.learning_rate,
        optimizer: Callable[..., Any] = FusedAdam,
        scheduler: Callable[..., Any] = WarmupCosineScheduler,
        loss: Callable[[list[Tensor], Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.metadata, self.seed = network, metadata, seed
        self.learning_rate, self.loss = learning_rate, loss or CharbonnierLoss()
        self.build_optimizer, self.build_scheduler = optimizer, scheduler
        # Not a submodule: the state dict must hold each weight once.
        self.__dict__["method"] = self.build_method()
        self.train()

    method: NetworkMethod

    def build_method(self) -> NetworkMethod:
        return NetworkMethod(self.network, self.metadata, self.seed)

    @classmethod
    def select_phases(cls, requested: int | str, initial_network: nn.Module | None) -> list[int]:
        if requested != "both":
            raise InputError(f"This model trains in a single phase. Remove phase={requested}.")
        return [1]

    @classmethod
    def create_for_phase(cls, phase: int, network: nn.Module, *args: Any, **kwargs: Any) -> Self:
        return cls(network, *args, **kwargs)

    @classmethod
    def get_epoch_key(cls, phase: int) -> str:
        """Return the `TrainingSchedule` field that holds the epoch count of `phase`."""
        return "epochs"

    def estimate_bytes_per_crop_pixel(self) -> float:
        estimate = getattr(self.network, "training_bytes_per_pixel", self.method.bytes_per_pixel)
        return estimate(len(self.metadata.shifts))

    def on_train_start(self) -> None:
        # DDP ties each parameter's gradient to the default stream, which can't be captured.
        is_single_gpu = self.device.type == "cuda" and self.trainer.world_size == 1
        is_supported = self.method.supports_cuda_graphs and self.metadata.start is None
        if self.uses_cuda_graphs and is_single_gpu and is_supported:
            trainable = [each for each in self.parameters() if each.requires_grad]
            self.graphed_loss = GraphedLoss(self._compute_batch_loss, list(trainable))

    def compute_loss(self, batch: Sample, seed: int) -> Tensor:
        # Dropout then repeats after a resume.
        torch.manual_seed(seed)
        return (self.graphed_loss or self._compute_batch_loss)(batch)

    def _compute_batch_loss(self, batch: Sample, **inputs: Tensor) -> Tensor:
        assert batch.truth is not None
        estimates = self.method.compute_estimates(batch.measurement, batch.system, **inputs)
        return self.loss(estimates, batch.truth)

    def training_step(self, batch: Sample, index: int) -> Tensor:
        entropy = np.random.SeedSequence([self.seed, self.global_rank, self.global_step])
        loss = self.compute_loss(batch, int(entropy.generate_state(1)[0]))
        self.log("train/loss", loss, batch_size=len(batch.measurement))
        return loss

    def validation_step(self, sample: Sample, index: int) -> None:
        # Validation scenes have other sizes, which would each need a compilation.
        with torch.compiler.set_stance("force_eager"):
            cube = sample.system.register_bands(next(self.method.estimates(sample)).cube)
        if not cube.isfinite().all():
            raise make_divergence_error(self.global_step)
        # Every process scores every scene, so no padded sampler can bias the mean.
        psnr = PSNR(sync_on_compute=False).to(cube.device)(cube, sample.truth)
        self.log(self.validation_metric, psnr, batch_size=1, prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> Any:
        trainable = [item for item in self.named_parameters() if item[1].requires_grad]
        if not trainable:
            raise InputError("model.network has no trainable parameters.")
        optimizer, trainer = self.build_optimizer(trainable, lr=self.learning_rate), self.trainer
        step_count = trainer.max_steps
        if step_count < 0:
            step_count = int(trainer.estimated_stepping_batches)
        steps_per_epoch = trainer.val_check_interval
        if not isinstance(steps_per_epoch, int):
            steps_per_epoch = step_count // max(trainer.max_epochs or 0, 1)
        counts = {"step_count": step_count, "steps_per_epoch": max(steps_per_epoch, 1)}
        parameters = inspect.signature(self.build_scheduler).parameters
        scheduler = self.build_scheduler(
            optimizer, **{key: count for key, count in counts.items() if key in parameters}
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_fit_start(self) -> None:
        self.method.to(self.device)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["cassi"] = serialize_metadata(self.metadata)


def make_divergence_error(step: int) -> InputError:
    return InputError(
        f"Non-finite weights or output at step {step}. Reduce schedule.learning_rate or check "
        "dataset.scale. Saved checkpoints are unaffected."
    )
