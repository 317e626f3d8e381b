"""The work of `cassi-train`."""

import logging
from functools import partial

from cassi.checkpoints.targets import import_target
from cassi.cli.distributed import is_first_process
from cassi.cli.evaluation_job import compute_input_digests, score_samples
from cassi.cli.factories import load_inputs
from cassi.cli.loggers import build_loggers
from cassi.cli.schema import TrainConfig, parse_config
from cassi.cli.trainer import build_trainer
from cassi.data.scenes import SceneDataset
from cassi.errors import InputError, check_choice
from cassi.runs.config import read_config, write_config
from cassi.training.datamodule import TrainingDataModule
from cassi.training.fit import TrainingPlan, prepare_network, train_network
from cassi.training.supervised import SupervisedTrainingModule

logger = logging.getLogger(__name__)


def run_training(config: TrainConfig) -> None:
    if config.dataset.has_captures:
        raise InputError("Training needs ground truth. Give dataset=cave, folder or synthetic.")
    model, hardware, directory = config.model, config.hardware, config.output_dir
    assert model.network is not None
    module_class = SupervisedTrainingModule
    if model.training_module:
        module_class = import_target(model.training_module._target_)  # type: ignore[assignment]
        if not (
            isinstance(module_class, type) and issubclass(module_class, SupervisedTrainingModule)
        ):
            raise InputError("model.training_module must subclass SupervisedTrainingModule.")
    start = None
    if model.start:
        check_choice("A network's model.start", model.start.name, ("tv",))
        start = dict(model.start.method.arguments) if model.start.method else None
    schedule, batches = config.schedule.build(), config.batches.build()
    inputs = load_inputs(config)
    checkpoint, scenes = inputs.checkpoint, inputs.dataset
    assert isinstance(scenes, SceneDataset)
    phases = module_class.select_phases(config.phase, checkpoint.network if checkpoint else None)

    names = scenes.get_training_scene_names()
    digests, earlier = compute_input_digests(inputs, names), config
    if config.resume and any(directory.glob("checkpoints/*.ckpt")):
        stored = read_config(directory, config.trusted_modules)
        if stored.digests:
            if checkpoint and checkpoint.built_in:
                # A later release's built-in weights don't affect a training that has started.
                digests.shared["checkpoint"] = stored.digests.shared["checkpoint"]
            stored.digests.check_unchanged(digests, [*stored.digests.scenes, *names], directory)
        earlier = parse_config(stored.settings)  # type: ignore[assignment]
    data = TrainingDataModule(
        scenes, inputs.camera, inputs.noise, batches, config.seed, schedule.crops_per_epoch
    )
    network, metadata = prepare_network(
        model.name, model.network.to_node(), start, data, checkpoint
    )

    def save_config() -> None:
        if is_first_process():
            write_config(directory, inputs.document, digests)

    loggers = build_loggers(config)
    plan = TrainingPlan(
        module_class=module_class,
        phases=phases,
        module_options={
            "seed": config.seed,
            "optimizer": config.optimizer.bind(),
            "scheduler": config.scheduler.bind(),
            "loss": config.loss.build(),
        },
        schedule=schedule,
        checkpoint_directory=directory / "checkpoints",
        resume=config.resume is not None,
        save_minutes=config.save_minutes,
        checkpoint_stages=config.checkpoint_stages,
        amp=hardware.amp,
        compile=hardware.compile,
        device_type="cuda" if hardware.accelerator == "gpu" else "cpu",
        devices_per_node=hardware.devices,
        node_count=hardware.nodes,
        build_trainer=partial(build_trainer, config, logger=loggers),
        save_config=save_config,
        earlier_schedule=earlier.schedule.build(),
        earlier_process_count=earlier.hardware.process_count,
    )
    method, best_path = train_network(plan, network, metadata, data)
    dataset_label = f"{config.dataset.name}, validation scenes"
    score_samples(config, method, data.validation, inputs.system_label, dataset_label, loggers)
    logger.info("Checkpoint: %s", best_path)
