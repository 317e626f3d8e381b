import csv
import pickle
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule

from cassi.methods import load_checkpoint
from cassi.training.callbacks import SaveCheckpoints, WarmupWeightAveraging
from cassi.training.crops import _shift_bands


def load_weights(path):
    return load_checkpoint(path).network.state_dict()


def assert_same_weights(first, second):
    torch.testing.assert_close(load_weights(first), load_weights(second), rtol=0, atol=0)


def test_phase_two_trains_everything_but_the_frozen_encoder(training_run):
    first, second = (
        load_weights(training_run.checkpoint("phase1")),
        load_weights(training_run.checkpoint("last")),
    )
    frozen = {key for key in first if key.startswith("truth_encoder.")}
    assert frozen
    assert all(torch.equal(first[key], second[key]) for key in frozen)
    assert sum(not torch.equal(first[key], second[key]) for key in first) > len(first) / 2


def test_phases_run_alone_give_the_same_network(
    cli, run_cli_expecting_error, training_run, tiny_training_overrides
):
    first = cli("train", *tiny_training_overrides, "system.step=-1", "phase=1")
    assert "oracle" in first.metrics["method"]
    with (first.directory / "logs" / "version_0" / "metrics.csv").open() as log:
        assert "val/oracle_psnr" in next(csv.reader(log))
    assert "ground truth" in run_cli_expecting_error("eval", f"ckpt={first.checkpoint()}")
    second = cli(
        "train",
        "experiment=smoke",
        "dataset.training_count=4",
        "dataset.bands=6",
        "phase=2",
        f"ckpt={first.checkpoint('phase1')}",
    )
    assert_same_weights(second.checkpoint("last"), training_run.checkpoint("last"))


def test_checkpoint_needs_no_other_override_and_repeats(cli, training_run):
    runs = [cli("eval", "experiment=smoke", f"ckpt={training_run.checkpoint()}") for _ in range(2)]
    assert runs[0].metrics["method"] == "lade_dun (2 stages)"
    assert runs[0].cube("still_life_1").shape == (6, 48, 48)
    np.testing.assert_array_equal(*(run.cube("still_life_1") for run in runs))


@pytest.mark.parametrize(
    "override",
    [
        "stages=3",
        "system=dd_cassi",
        "system.step=2",
        "system.axis=rows",
        "model.width=12",
        "model.start=tv",
        "dataset.wavelengths=[500,600]",
    ],
)
def test_override_that_contradicts_the_checkpoint_is_refused(
    run_cli_expecting_error, training_run, override
):
    assert "checkpoint" in run_cli_expecting_error(
        "eval", "model=lade_dun", f"ckpt={training_run.checkpoint()}", override
    )


def test_fine_tuning_for_a_custom_mask_and_noise(cli, training_run, tmp_path):
    mask = np.random.default_rng(0).random((40, 50))
    np.save(tmp_path / "mask.npy", mask)
    overrides = (
        f"system.mask={tmp_path / 'mask.npy'}",
        "system.noise.shot_bits=11",
        "dataset.training_count=4",
    )
    run = cli("train", "experiment=smoke", f"ckpt={training_run.checkpoint()}", *overrides)
    np.testing.assert_allclose(load_checkpoint(run.checkpoint()).metadata.mask, mask, rtol=1e-6)
    assert cli("eval", f"ckpt={run.checkpoint()}").cube("still_life_1").shape == (6, 40, 50)


def test_unfolding_from_tv_on_a_double_disperser(cli, one_step_training_overrides):
    run = cli(
        "train",
        *one_step_training_overrides,
        "system=dd_cassi",
        "model.start=tv",
        "hardware.amp=true",
    )
    scored = cli("eval", "experiment=smoke", f"ckpt={run.checkpoint()}")
    assert (scored.metrics["system"], scored.metrics["method"]) == (
        "dd_cassi, random mask",
        "lade_dun (1 stage, from tv)",
    )
    assert (
        scored.psnr
        > cli("eval", "system=dd_cassi", "dataset.size=48", "dataset.bands=6").psnr - 1.5
    )


@pytest.mark.parametrize("stop", [(1, 1), (1, 2), (1, 4), (2, 3)], ids=str)
def test_stopped_run_resumes_to_the_same_weights(
    cli, training_run, tiny_training_overrides, tmp_path, monkeypatch, stop
):
    original = SaveCheckpoints.on_train_batch_end

    def interrupt(self, trainer, module, *arguments):
        if (module.phase, trainer.global_step) == stop:
            signal.raise_signal(signal.SIGTERM)
        original(self, trainer, module, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(SaveCheckpoints, "on_train_batch_end", interrupt)
        cli("train", *tiny_training_overrides, "system.step=-1", directory=tmp_path)
    saved = load_checkpoint(tmp_path / "checkpoints" / "last.ckpt")
    assert (saved.network.phase, saved.step) == stop
    run = cli("train", f"resume={tmp_path}", directory=tmp_path)
    for name in ("last", "best"):
        assert_same_weights(run.checkpoint(name), training_run.checkpoint(name))


def test_killed_run_resumes_to_the_same_weights(
    cli, training_run, tiny_training_overrides, tmp_path
):
    overrides = [
        *tiny_training_overrides,
        "system.step=-1",
        "save_minutes=0",
        f"output_dir={tmp_path}",
    ]
    command = [sys.executable, "-c", "from cassi.cli.train import main; main()", *overrides]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (tmp_path / "checkpoints" / "last.ckpt").exists():
            time.sleep(0.01)
        process.kill()
    assert_same_weights(
        cli("train", f"resume={tmp_path}", directory=tmp_path).checkpoint(),
        training_run.checkpoint(),
    )


def test_full_disk_leaves_the_last_checkpoint(
    cli, run_cli_expecting_error, tiny_training_overrides
):
    resource = pytest.importorskip("resource")
    run = cli("train", *tiny_training_overrides)
    before, limits = run.checkpoint("last").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    # The system then fails each write past that size, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        message = run_cli_expecting_error(
            "train", f"resume={run.directory}", "schedule.phase2_epochs=3"
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "too large" in message
    assert run.checkpoint("last").read_bytes() == before
    assert not list(run.directory.rglob(".partial-*"))


@pytest.mark.parametrize(("key", "value"), [("tokens", 4), ("tokens", 64), ("diffusion_steps", 4)])
def test_prior_sizes_are_configurable(cli, one_step_training_overrides, key, value):
    run = cli("train", *one_step_training_overrides, f"model.{key}={value}")
    assert getattr(load_checkpoint(run.checkpoint()).network.architecture, key) == value
    assert np.isfinite(run.psnr)


def test_divergence_stops_the_run(run_cli_expecting_error, tiny_training_overrides):
    assert "finite" in run_cli_expecting_error(
        "train", *tiny_training_overrides, "schedule.learning_rate=1e30"
    )


def test_weight_average_warms_up():
    callback, trainer = WarmupWeightAveraging(0.3), SimpleNamespace(global_step=0)
    module, expected = LightningModule(), 1.0
    module.layer = torch.nn.Linear(1, 1)
    callback.setup(trainer, module, "fit")
    for n in range(1, 6):
        torch.nn.init.constant_(module.layer.weight, n)
        trainer.global_step = n
        callback.on_train_batch_end(trainer, module)
        decay = min(0.3, (1 + n) / (10 + n))
        expected = decay * expected + (1 - decay) * n
    callback.on_train_end(trainer, module)
    assert module.layer.weight.item() == pytest.approx(expected)


def test_checkpoint_cannot_run_code(run_cli_expecting_error, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    torch.save({"cassi": Payload()}, tmp_path / "a.ckpt")
    for content in ((tmp_path / "a.ckpt").read_bytes(), pickle.dumps(Payload(), 2), b"", b"text"):
        (tmp_path / "b.ckpt").write_bytes(content)
        assert "damaged" in run_cli_expecting_error("eval", f"ckpt={tmp_path / 'b.ckpt'}")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(("stages", "batch_size"), [(3, 4), (4, 1)])
def test_paper_overlay_sets_the_authors_batch(cli, stages, batch_size):
    small = "model.width=4 dataset.bands=2 dataset.size=16 dataset.training_count=2 batches.crop=8"
    short_schedule = "phase=1 schedule.phase1_epochs=1 schedule.crops_per_epoch=4 batches.workers=1"
    run = cli(
        "train",
        "experiment=lade_dun_paper",
        f"stages={stages}",
        *small.split(),
        *short_schedule.split(),
    )
    assert load_checkpoint(run.checkpoint("last")).step == 4 // batch_size


@pytest.mark.parametrize(
    ("shift", "expected"), [(0, [0, 1, 2, 3]), (2, [1, 0, 0, 1]), (-1, [1, 2, 3, 3])]
)
def test_hue_shift_shift_bandses_spectra_and_mirrors_their_ends(shift, expected):
    assert _shift_bands(np.arange(4).reshape(4, 1, 1), shift).flatten().tolist() == expected
