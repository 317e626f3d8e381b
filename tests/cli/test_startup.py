"""What a command imports, and how many threads it uses."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pytest
import torch

from cassi.cli.distributed import limit_threads_to_quota
from cassi.cli.entry import configure_threads
from cassi.report.colour_tables import get_heat_palette, get_srgb_responses

LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from cassi.cli.{} import main
main()
"""


def list_imported_modules(module, *arguments):
    command = [sys.executable, "-c", LIST_MODULES.format(module), *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(output.splitlines()[-1].split())


def test_commands_import_only_what_they_use(tmp_path):
    assert "torch" not in list_imported_modules("reconstruct", "--help")
    for get_table in (get_heat_palette, get_srgb_responses):
        get_table.__wrapped__()  # Fills the cache directory.
    rng = np.random.default_rng(0)
    np.save(tmp_path / "mask.npy", rng.random((8, 8)))
    np.save(tmp_path / "shot.npy", rng.random((8, 14)))
    paths = {"measurement": "shot.npy", "system.mask": "mask.npy", "output_dir": "run"}
    overrides = [f"{key}={tmp_path / name}" for key, name in paths.items()]
    modules = list_imported_modules(
        "reconstruct", *overrides, "wavelengths=[450,650]", "check_mask=false"
    )
    unused = "pytorch_lightning torchmetrics wandb matplotlib colour torch._dynamo scipy.stats"
    assert "cassi.networks.ca_dun" in modules and not modules & set(unused.split())
    np.save(tmp_path / "shot.npy", rng.random((8, 62)))
    overrides = *overrides[:2], "model=lade_dun", f"output_dir={tmp_path}/lade_dun"
    modules = list_imported_modules("reconstruct", *overrides, "check_mask=false")
    assert not modules & set(unused.split())
    overrides = "experiment=smoke", "model=tv", "dataset.size=16", f"output_dir={tmp_path}/eval"
    assert not list_imported_modules("evaluate", *overrides) & set(unused.split())


@pytest.mark.parametrize(("variables", "expected"), [({}, [3]), ({"OMP_NUM_THREADS": "64"}, [])])
def test_threads_are_limited_to_the_quota_unless_set(monkeypatch, variables, expected):
    counts = []
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    limit_threads_to_quota()
    assert counts == expected


@pytest.mark.parametrize("variables", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "7"}])
def test_spin_count_is_set_only_without_a_policy(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", dict(variables))
    configure_threads()
    assert os.environ.get("GOMP_SPINCOUNT") == (
        variables.get("GOMP_SPINCOUNT") if variables else "1000"
    )
