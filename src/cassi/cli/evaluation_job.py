"""The work of `cassi-eval` and `cassi-reconstruct`, and the final scores of `cassi-train`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from cassi.cli.distributed import is_first_process
from cassi.cli.factories import RunInputs, build_method, load_inputs
from cassi.cli.schema import EvalConfig, RunConfig
from cassi.data import files
from cassi.data.captures import CaptureDataset
from cassi.data.files.finding import get_scene_name
from cassi.data.predictions import PredictionDataset
from cassi.data.records import SampleSource
from cassi.data.scenes import SceneDataset
from cassi.data.simulation import SimulatedDataset
from cassi.errors import InputError
from cassi.evaluation.evaluator import Evaluator
from cassi.evaluation.predictions import save_prediction
from cassi.evaluation.stored_scenes import check_stored_scene
from cassi.methods import Method
from cassi.networks.compilation import compile_network
from cassi.report import print_table, write_report
from cassi.runs import results
from cassi.runs.config import read_config, write_config
from cassi.runs.input_digests import InputDigests, compute_weights_digest


def run_evaluation(config: RunConfig) -> None:
    inputs = load_inputs(config)
    if isinstance(config, EvalConfig) and config.predictions:
        if is_first_process():
            _score_predictions(config, config.predictions, inputs)
        return
    checkpoint, dataset = inputs.checkpoint, inputs.dataset
    method = build_method(config.model, config.seed, checkpoint)
    samples: CaptureDataset | SimulatedDataset
    if isinstance(dataset, CaptureDataset):
        samples = dataset
    else:
        fingerprints = checkpoint.metadata.scenes if checkpoint else ()
        samples = SimulatedDataset(
            dataset, inputs.camera, inputs.noise, config.seed, fingerprints, inputs.mask_variation
        )
    digests = compute_input_digests(inputs, samples.names, method)
    if config.resume and (started := results.list_started_scenes(config.output_dir)):
        if stored := read_config(config.output_dir, config.trusted_modules).digests:
            stored.check_unchanged(digests, started, config.output_dir)
        else:
            has_user_weights = config.model.network and checkpoint and not checkpoint.built_in
            for name in started:
                check_stored_scene(
                    config.output_dir, samples, name, method if has_user_weights else None
                )
    if is_first_process():
        write_config(config.output_dir, inputs.document, digests)
    score_samples(config, method, samples, inputs.system_label, config.dataset.name)


def _score_predictions(config: EvalConfig, path: Path, inputs: RunInputs) -> None:
    if not isinstance(inputs.dataset, SceneDataset):
        raise InputError(f"dataset={config.dataset.name} has no ground truth to score against.")
    options = config.predictions_variable, config.predictions_band_axis
    dataset = PredictionDataset(path, inputs.dataset, config.dataset.has_files, *options)
    directory, names, uses_dataset = config.output_dir, list[str](), False
    # A resumed run scores every scene again, so it needs no digests.
    for prediction in dataset.load_predictions():
        if not names:
            write_config(directory, inputs.document, InputDigests({}, {}))
        save_prediction(
            directory, prediction, config.convention, config.paper_ergas, config.formats
        )
        names.append(prediction.name)
        uses_dataset |= prediction.is_from_dataset
    labels = (
        get_scene_name(path),
        "predictions",
        config.dataset.name if uses_dataset else "own ground truth",
    )
    summary = results.build_summary(directory, names, *labels, config.convention, {})
    _publish_summary(config, summary)


def _publish_summary(
    config: RunConfig, summary: results.RunSummary, loggers: list[Any] | None = None
) -> None:
    directory = config.output_dir
    results.save_summary(directory, summary)
    page = write_report(directory)
    # metrics.csv has the scores, and importing Lightning takes longer than a reconstruction.
    if loggers or config.logger.name != "csv":
        from cassi.cli.loggers import build_loggers, log_results

        log_results(loggers or build_loggers(config), summary, directory)
    print_table(summary)
    print(f"Report: {page}")


def compute_input_digests(
    inputs: RunInputs, names: Iterable[str], method: Method | None = None
) -> InputDigests:
    shared = {}
    if inputs.mask_path:
        shared["mask"] = files.compute_digest(inputs.mask_path)
    if inputs.checkpoint:
        shared["checkpoint"] = compute_weights_digest(inputs.checkpoint.network)
    if method:
        shared["method version"] = ".".join(str(each.version) for each in method.list_methods())

    def compute_scene_digest(name: str) -> str:
        try:
            return inputs.dataset.compute_source_digest(name)
        except InputError:  # Loading the scene reports the cause.
            return ""

    return InputDigests(shared, {name: compute_scene_digest(name) for name in names})


def score_samples(
    config: RunConfig,
    method: Method,
    samples: SampleSource,
    system_label: str,
    dataset_label: str,
    loggers: list[Any] | None = None,
) -> None:
    """Write the scenes, the table and the report. A training passes its `loggers`."""
    directory, hardware = config.output_dir, config.hardware
    device = torch.device("cuda" if hardware.accelerator == "gpu" else "cpu")
    if hardware.process_count > 1:
        from cassi.cli.trainer import join_process_group

        device = join_process_group(config)
    method.to(device).use_amp(hardware.amp)
    if hardware.compile:
        for network in (getattr(each, "network", None) for each in method.list_methods()):
            if isinstance(network, torch.nn.Module):
                compile_network(network)
    evaluator = Evaluator(
        method,
        directory,
        config.convention,
        config.paper_ergas,
        config.formats,
        config.save_minutes,
        hardware.devices,
        # Counting would take longer than a lab's reconstruction.
        counts_operations=config.command != "reconstruct",
    )
    failures = evaluator.evaluate_samples(samples, keep_finished=config.command != "train")
    if not is_first_process():
        return
    labels = method.label, system_label, dataset_label, config.convention
    summary = results.build_summary(directory, samples.names, *labels, failures)
    if summary.scenes:
        _publish_summary(config, summary, loggers)
    if failures:
        (name, reason), count = next(iter(failures.items())), len(samples.names)
        prefix = f"{len(failures)} of {count} scenes failed. {name}: " if count > 1 else ""
        raise InputError(prefix + reason)
