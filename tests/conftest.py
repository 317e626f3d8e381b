import json
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import pytest

from cassi.cli import calibrate, evaluate, export, reconstruct, train

COMMANDS = {
    "eval": evaluate.main,
    "train": train.main,
    "reconstruct": reconstruct.main,
    "calibrate": calibrate.main,
    "export": export.main,
}


@dataclass
class Run:
    directory: Path

    @property
    def metrics(self):
        return json.loads((self.directory / "metrics.json").read_text())

    @property
    def psnr(self):
        return self.metrics["mean"]["psnr"]

    def cube(self, name):
        with h5py.File(self.directory / "cubes" / f"{name}.h5") as file:
            return file["cube"][()]

    def checkpoint(self, name="best"):
        return self.directory / "checkpoints" / f"{name}.ckpt"


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASSI_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """Run a command in this process, as its console script does."""

    def run(command, *overrides, directory=None):
        directory = directory or tmp_path_factory.mktemp("run")
        resuming = any(override.startswith("resume=") for override in overrides)
        output = [] if resuming else [f"output_dir={directory}"]
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [f"cassi-{command}", *overrides, *output])
            try:
                COMMANDS[command]()
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)
        return Run(directory)

    return run


@pytest.fixture(scope="session")
def run_cli_expecting_error(cli):
    """The message of a command that must fail without a traceback."""

    def run(command, *overrides, **options):
        with pytest.raises(SystemExit) as stop:
            cli(command, *overrides, **options)
        assert isinstance(stop.value.code, str)
        assert len(stop.value.code.splitlines()) <= 2
        return stop.value.code

    return run


@pytest.fixture(scope="session")
def tiny_training_overrides():
    return (
        "experiment=smoke",
        "stages=2",
        "model.width=8",
        "dataset.bands=6",
        "dataset.training_count=4",
    )


@pytest.fixture(scope="session")
def one_step_training_overrides(tiny_training_overrides):
    """One stage, and one step in each phase."""
    schedule = "schedule.phase1_epochs=1", "schedule.phase2_epochs=1", "schedule.crops_per_epoch=2"
    return *tiny_training_overrides, "stages=1", *schedule


@pytest.fixture(scope="session")
def training_run(cli, tiny_training_overrides):
    return cli("train", *tiny_training_overrides, "system.step=-1")
