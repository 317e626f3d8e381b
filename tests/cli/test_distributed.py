"""Several real processes on one machine."""

import csv
import json
import os
import subprocess
import sys

import pytest
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from cassi.methods import load_checkpoint


def start_command(module, *overrides, **environment):
    command = [sys.executable, "-c", f"from cassi.cli.{module} import main; main()", *overrides]
    return subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"} | environment)


def wait_for_processes(*processes):
    try:
        assert [process.wait(300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def read_comparison(directory):
    with (directory / "comparison.csv").open(encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def test_two_processes_give_the_table_that_one_gives(cli, tmp_path):
    overrides = "experiment=smoke", "model=lrsdn", "dataset.test_count=3", "dataset.size=24"
    wait_for_processes(
        start_command("evaluate", *overrides, "hardware.devices=2", f"output_dir={tmp_path}")
    )
    two, one = json.loads((tmp_path / "metrics.json").read_text()), cli("eval", *overrides).metrics
    assert list(two["scenes"]) == list(one["scenes"])
    assert two["mean"]["psnr"] == pytest.approx(one["mean"]["psnr"], abs=1e-2)


def test_two_nodes_train_both_phases_as_two_processes_do(tiny_training_overrides, tmp_path):
    overrides = *tiny_training_overrides, "hardware=cpu"
    wait_for_processes(
        start_command("train", *overrides, "hardware.devices=2", f"output_dir={tmp_path}/devices")
    )
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    overrides = *overrides, "hardware.nodes=2", f"output_dir={tmp_path}/nodes"
    wait_for_processes(
        *(start_command("train", *overrides, NODE_RANK=rank, **rendezvous) for rank in "01")
    )
    devices, nodes = (
        load_checkpoint(tmp_path / run / "checkpoints" / "last.ckpt")
        for run in ("devices", "nodes")
    )
    assert (nodes.network.phase, nodes.step) == (2, 2)
    torch.testing.assert_close(nodes.network.state_dict(), devices.network.state_dict())


@pytest.mark.parametrize(("launcher", "devices"), [("joblib", "1,2"), ("submitit_local", "1,2")])
def test_a_launchers_sweep_comes_back_as_one_table(tmp_path, launcher, devices):
    overrides = "experiment=smoke", "hardware=cpu", "dataset.size=16", f"hardware.devices={devices}"
    wait_for_processes(
        start_command(
            "evaluate", "-m", f"hydra/launcher={launcher}", *overrides, f"output_dir={tmp_path}"
        )
    )
    first, second = read_comparison(tmp_path)
    assert float(first["psnr"]) == pytest.approx(float(second["psnr"]), abs=1e-3)


def test_a_sweep_keeps_its_table_when_a_job_fails(cli, run_cli_expecting_error, tmp_path):
    overrides = "experiment=smoke", "dataset.size=16", "model.rank=4,0,6"
    assert "model.rank" in run_cli_expecting_error("eval", "-m", *overrides, directory=tmp_path)
    assert len(read_comparison(tmp_path)) == 2
    assert "model.rank=0" in (tmp_path / "comparison.md").read_text()
