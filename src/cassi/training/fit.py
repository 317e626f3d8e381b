"""Run a network's training phases, with checkpoints and resuming."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from cassi.checkpoints.metadata import CheckpointMetadata
from cassi.checkpoints.targets import instantiate_network, list_target_packages
from cassi.errors import InputError
from cassi.memory import check_memory_available
from cassi.methods import NetworkMethod
from cassi.methods.checkpoints import LoadedCheckpoint, load_checkpoint
from cassi.networks.compilation import compile_network
from cassi.training.callbacks import SaveCheckpoints, StepProgress, WarmupWeightAveraging
from cassi.training.datamodule import TrainingDataModule
from cassi.training.optimization import TrainingSchedule
from cassi.training.resuming import TrainingProgress, check_epoch_changes, find_resumable_checkpoint
from cassi.training.supervised import SupervisedTrainingModule

# Logging reads the loss, which synchronizes with a GPU.
LOG_INTERVAL_STEPS = 50


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """What to train, and how."""

    module_class: type[SupervisedTrainingModule]
    phases: Sequence[int]
    # The keyword arguments of `module_class`: seed, optimizer, scheduler and loss.
    module_options: dict[str, Any]
    schedule: TrainingSchedule
    checkpoint_directory: Path
    resume: bool
    save_minutes: float
    checkpoint_stages: bool
    amp: bool
    compile: bool
    device_type: str
    devices_per_node: int
    node_count: int
    # Called with `find_unused_parameters` and the keyword arguments of `Trainer`.
    build_trainer: Callable[..., Trainer]
    # Called once the checks have passed, so that a refused resume leaves config.yaml unchanged.
    save_config: Callable[[], None]
    # From the resumed run's config. Checkpoints of format 1 record neither.
    earlier_schedule: TrainingSchedule
    earlier_process_count: int


def prepare_network(
    model_name: str,
    network_config: dict[str, Any],
    start: dict[str, Any] | None,
    data: TrainingDataModule,
    initial_checkpoint: LoadedCheckpoint | None,
) -> tuple[torch.nn.Module, CheckpointMetadata]:
    """Return the initial network, and the metadata for its checkpoints."""
    data.learned_scenes = initial_checkpoint.metadata.learned_scenes if initial_checkpoint else ()
    metadata = replace(data.build_metadata(model_name, network_config), start=start)
    torch.manual_seed(data.seed)
    if initial_checkpoint is None:
        network, initial = instantiate_network(network_config, data.band_count), metadata
    else:
        network, initial = initial_checkpoint.network, initial_checkpoint.metadata
    checkpoint = LoadedCheckpoint(network, initial)
    checkpoint.check_camera_compatibility(data.camera, data.band_count)
    NetworkMethod(network, initial).check_wavelengths(data.wavelengths)
    if data.batches.camera_variation == "geometry" and not checkpoint.is_camera_agnostic:
        raise InputError(
            "batches.camera_variation=geometry needs a network for any band count, which declares "
            "its limits in check_camera_compatibility. Use batches.camera_variation=mask."
        )
    scenes = initial.scenes + [scene for scene in metadata.scenes if scene not in initial.scenes]
    learned = initial.learned_scenes + metadata.learned_scenes
    return network, replace(
        metadata,
        start=start or initial.start,
        brightness=initial.brightness,
        scenes=scenes,
        validation_indices=[index for index, scene in enumerate(scenes) if scene not in learned],
        network_config=initial.network_config,
    )


def train_network(
    plan: TrainingPlan,
    network: torch.nn.Module,
    metadata: CheckpointMetadata,
    data: TrainingDataModule,
) -> tuple[NetworkMethod, Path]:
    """Train each phase, and return the best weights as a method, with their checkpoint."""
    options: dict[str, Any] = plan.module_options | {"learning_rate": plan.schedule.learning_rate}
    process_count = plan.devices_per_node * plan.node_count
    progress = TrainingProgress(
        plan.schedule,
        data.get_steps_per_epoch(process_count),
        data.get_steps_per_epoch(plan.earlier_process_count),
    )
    saved_path, saved_phase, saved_step = _check_resume(plan, progress, metadata)
    plan.save_config()
    for phase in plan.phases:
        module = plan.module_class.create_for_phase(phase, network, metadata, **options)
        epoch_count = getattr(plan.schedule, module.get_epoch_key(phase))
        step_count = progress.steps_per_epoch * epoch_count
        if (saved_phase, saved_step) < (phase, step_count):
            resume_path = saved_path if saved_phase == phase else None
            _fit_phase(plan, module, data, progress, step_count, resume_path)
        best = plan.checkpoint_directory / f"{module.best_checkpoint_names[0]}.ckpt"
        network = _load_own_checkpoint(best, metadata).network
    return plan.module_class(network, metadata, **options).build_method(), best


def _load_own_checkpoint(path: Path, metadata: CheckpointMetadata) -> LoadedCheckpoint:
    """Trust only the packages from which this run has already built its network."""
    return load_checkpoint(path, trusted_modules=list_target_packages(metadata.network_config))


def _check_resume(
    plan: TrainingPlan, progress: TrainingProgress, metadata: CheckpointMetadata
) -> tuple[Path | None, int, int]:
    """Return the checkpoint to continue, with its phase and its step."""
    if not plan.resume or not (found := find_resumable_checkpoint(plan.checkpoint_directory)):
        return None, 0, 0
    path, content = found
    saved = _load_own_checkpoint(path, metadata)
    phase, step = getattr(saved.network, "phase", 1), progress.convert_step(content)
    names = [{scene["name"] for scene in each.scenes} for each in (saved.metadata, metadata)]
    if changed := sorted(names[0] ^ names[1]):
        raise InputError(
            f"The training scenes differ from those in {path}: {', '.join(changed[:8])}. "
            f"Restore them, or start a new run with ckpt={path}."
        )
    keys = [plan.module_class.get_epoch_key(each) for each in plan.phases if each >= phase]
    earlier = plan.earlier_schedule
    check_epoch_changes(
        content.get("progress", {}).get("schedule", asdict(earlier)), plan.schedule, keys
    )
    if step > progress.steps_per_epoch * getattr(plan.schedule, keys[0]):
        raise InputError(
            f"{path} has trained more than schedule.{keys[0]}={getattr(plan.schedule, keys[0])} "
            "epochs. Remove the override."
        )
    return path, phase, step


def _fit_phase(
    plan: TrainingPlan,
    module: SupervisedTrainingModule,
    data: TrainingDataModule,
    progress: TrainingProgress,
    step_count: int,
    resume_path: Path | None,
) -> None:
    data.phase = module.phase
    module.method.use_amp(plan.amp)
    if plan.compile:
        module.uses_cuda_graphs = True
        compile_network(module.network)
        if isinstance(module.loss, torch.nn.Module) and getattr(
            module.loss, "is_compile_unit", False
        ):
            compile_network(module.loss)
    module.network.checkpoint_stages = plan.checkpoint_stages  # type: ignore[assignment]
    check_memory_available(
        "A training step",
        data.batches.shape,
        data.batches.batch_size * module.estimate_bytes_per_crop_pixel(),
        torch.device(plan.device_type),
        "lower batches.crop or batches.batch_size, or give checkpoint_stages=true",
        plan.devices_per_node,
    )
    directory = plan.checkpoint_directory
    best = [directory / f"{name}.ckpt" for name in module.best_checkpoint_names]
    metric = module.validation_metric if data.split.is_held_out else None
    trainer = plan.build_trainer(
        module.find_unused_parameters,
        max_steps=step_count,
        val_check_interval=progress.steps_per_epoch,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        log_every_n_steps=min(progress.steps_per_epoch, LOG_INTERVAL_STEPS),
        gradient_clip_val=plan.schedule.gradient_clip,
        benchmark=True,
        callbacks=[
            progress,
            WarmupWeightAveraging(plan.schedule.average_decay),
            StepProgress(module.description),
            SaveCheckpoints(directory / "last.ckpt", best, metric, plan.save_minutes),
        ],
    )
    trainer.fit(module, data, ckpt_path=resume_path, weights_only=True)
